"""The sections of an evaluation on new rows."""

from collections.abc import Iterator

from logitkit import formatting
from logitkit.document import Grid, Section
from logitkit.errors import format_count
from logitkit.formatting import format_estimate, format_interval, format_percent
from logitkit.messages import option
from logitkit.model.equation import Equation
from logitkit.model.performance import Drift, PairedAucs, Performance, Segment
from logitkit.model.validation import HeldOut, Metrics
from logitkit.output.report import findings
from logitkit.output.report.quality import describe_cutoffs, tabulate_metrics

_MOST_DRIFTS, _MOST_EXPLAINED = 30, 6


def describe_evaluation(equation: Equation, performance: Performance) -> list[Section]:
    """Return the warnings, the rows, and then the figures. Those on ranking and stability come
    first
    only for a scorecard."""
    basics = [
        f"Rows: {performance.used:,} scored of {performance.read:,} read.",
        *performance.notes,
    ]
    sections = [
        Section("", [*list_warnings(performance)], urgent=True),
        Section(f"Evaluation of a model for {findings.describe_event(equation, {})}", [*basics]),
    ]
    credit, clinical = list(_describe_stability(performance.stability or [])), []
    if performance.cutoffs:
        credit.append(describe_cutoffs(performance.cutoffs, "Cut-offs"))
    if metrics := performance.metrics:
        sections.append(_describe_metrics(equation, performance, metrics))
        clinical = [*_describe_calibration(performance), _describe_confusion(performance, metrics)]
        credit += _describe_gains(performance)
    sections += (
        [_describe_segments(performance.by, bool(performance.cutoffs))] if performance.by else []
    )
    return sections + (credit + clinical if performance.cutoffs else clinical + credit)


def list_warnings(performance: Performance) -> list[str]:
    """Return a sentence if the model has lost a tenth of its Gini since its development."""
    new, old = performance.metrics, performance.development
    if not (
        new and old and new.auc is not None and old.auc and 0.9 * (old.auc - 0.5) > new.auc - 0.5
    ):
        return []
    name, figures = "AUC", [old.auc, new.auc]
    if performance.cutoffs:
        name, figures = "Gini", [2 * auc - 1 for auc in figures]
    said = f"The {name} has fallen from {figures[0]:.2f} in development to {figures[1]:.2f}"
    if new.auc_ci and new.auc_ci[1] >= old.auc:
        return [f"{said}, though with so few events that may be chance."]
    is_stable = performance.stability and "shifted" not in performance.stability[0].verdict
    return [
        f"{said}{', which is more than chance explains' * bool(new.auc_ci)}."
        + " The scores are distributed as before, but tell less of the outcome." * bool(is_stable)
    ]


def _describe_metrics(equation: Equation, performance: Performance, metrics: Metrics) -> Section:
    columns, ks = {"These rows": metrics}, [performance.ks]
    if old := performance.development:
        columns["Development" + ", held out" * isinstance(old, HeldOut)] = old
        ks.append(performance.development_ks)
    notes = []
    if performance.with_group_effects:
        columns["With groups' effects"] = performance.with_group_effects
        notes.append(
            "Rows are judged as if their group were new, as in development. The last column uses "
            "the effects of the groups that the model knows, as predict does. It is too good if "
            "the model was fitted to these same rows."
        )
    card_ks = ks if performance.cutoffs else None
    grid = tabulate_metrics(equation, columns, performance.level, card_ks, not equation.binary)
    return Section("", [grid, *notes])


def _describe_segments(segments: list[Segment], is_card: bool) -> Section:
    def list_figures(each: Segment) -> list[str]:
        m, drift = each.metrics, each.stability
        auc, limits = (m.auc, m.auc_ci or ()) if m else (None, ())
        ranking = [f"{2 * v - 1 if is_card else v:.3f}" for v in (auc, *limits) if v is not None]
        return [
            f"{each.rows:,}",
            "" if each.event_rate is None else f"{each.event_rate:.1%}",
            "".join(ranking[:1]),
            " to ".join(ranking[1:]),
            f"{m.observed_expected:.2f}" if m and m.observed_expected else "",
            f"{drift.psi:.3f}" if drift and drift.verdict != "within chance" else "",
        ]

    head = ["Group", "Rows", "Event rate", "Gini" if is_card else "AUC", "Interval", "O/E", "PSI"]
    grid = Grid(head, [[each.group, *list_figures(each)] for each in segments]).without_blanks()
    key = "O/E is the events observed over those expected. " * ("O/E" in grid.head)
    return Section(
        "By group",
        [
            grid,
            *[
                f"{key}PSI is the score's, against all the training rows, in rows with or without "
                "an outcome; it is blank where chance explains it."
            ]
            * ("PSI" in grid.head),
        ],
    )


def _describe_stability(drifts: list[Drift]) -> Iterator[Section]:
    if not drifts:
        return
    ranked = [drifts[0], *sorted(drifts[1:], key=lambda each: -each.psi)[:_MOST_DRIFTS]]
    rows = [[each.term, f"{each.psi:.3f}", each.verdict] for each in ranked]
    title = "Population stability against the training rows: under 0.1 is stable"
    yield Section(title, [Grid(["Of", "PSI", ""], rows)])
    rows = []
    for drift in [each for each in ranked if "shifted" in each.verdict][:_MOST_EXPLAINED]:
        rows.append([drift.term + ", as a probability" * (drift is drifts[0]), "", "", ""])
        rows += [
            [f"  {each.band}", f"{each.training:.1%}", f"{each.new:.1%}", f"{each.psi:.3f}"]
            for each in sorted(drift.bands, key=lambda each: -each.psi)[:3]
            if each.psi > drift.psi / 10
        ]
    if rows:
        yield Section(
            "The bands that drive the shifts",
            [Grid(["Band", "Training", "These rows", "PSI"], rows)],
        )


def _describe_confusion(performance: Performance, metrics: Metrics) -> Section:
    classes, line = performance.classes, performance.threshold
    rows = [
        [name, *map(formatting.format_weight, row)]
        for name, row in zip(classes, metrics.confusion, strict=True)
    ]
    items: list[str | Grid] = [Grid(["Observed", *(f"Predicted {c}" for c in classes)], rows)]
    rates = [
        [
            name.replace("_", " ").capitalize(),
            f"{rate.estimate:.3f}",
            format_interval(*(f"{v:.3f}" for v in rate.ci)) if rate.ci else "",
        ]
        for name, rate in performance.at_threshold.items()
        if rate.estimate is not None
    ]
    if rates:
        items.append(
            Grid(
                ["Measure", "Estimate", f"{format_percent(performance.level)} interval"], rates
            ).without_blanks()
        )
    if rates and metrics.average_precision is not None and not performance.cutoffs:
        items.append(
            f"Accuracy {metrics.accuracy:.3f}. Average precision, over all thresholds, "
            f"{metrics.average_precision:.3f}."
        )
    if performance.cost is not None:
        items.append(
            f"The mean cost for a row is {format_estimate(performance.cost)}. To predict at this "
            f"threshold, give {option('threshold', float(f'{line:.6g}'), command='predict')}"
        )
    return Section(
        "Confusion matrix" + ("" if line is None else f" at threshold {line:.6g}"), items
    )


def _describe_gains(performance: Performance) -> Iterator[Section]:
    if gains := [
        [
            str(k),
            *map(formatting.format_weight, (g.rows, round(g.events, 6))),
            f"{g.captured:.1%}",
            f"{g.lift:.2f}",
        ]
        for k, g in enumerate(performance.gains, 1)
    ]:
        grid = Grid(["Rank", "Count", "Events", "Of all events so far", "Lift"], gains)
        yield Section("Gains, from the highest risks to the lowest", [grid])


def _describe_calibration(performance: Performance) -> Iterator[Section]:
    if groups := [
        [str(k), formatting.format_weight(n), format_estimate(p), format_estimate(seen)]
        for k, (n, p, seen) in enumerate(performance.calibration, 1)
    ]:
        grid = Grid(["Group", "Count", "Mean probability", "Share of events"], groups)
        yield Section("Calibration, from the lowest risks to the highest", [grid])
    rare = performance.decision_curve and performance.decision_curve[0].treat_all < 0.02
    shown = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05) if rare else (0.01, 0.05, 0.1, 0.2, 0.3, 0.5)
    if benefits := [
        [f"{each.threshold:g}", f"{each.model:.4f}", f"{each.treat_all:.4f}"]
        for each in performance.decision_curve
        if each.threshold in shown
    ]:
        grid = Grid(["Threshold", "By the model", "Treating all"], benefits)
        yield Section("Net benefit, where treating none has 0", [grid])


def describe_paired(test: PairedAucs, names: list[str]) -> Section:
    grid = Grid(
        ["Model", "AUC"],
        [[name, format_estimate(auc)] for name, auc in zip(names, test.aucs, strict=True)],
    )
    limits = (
        f"{format_percent(test.level)} interval {format_interval(*map(format_estimate, test.ci))}"
    )
    p = formatting.format_p_clause(test.p or 0)
    said = f"The second less the first is {format_estimate(test.difference)} ({limits}), {p}."
    return Section(f"DeLong's paired test, on {format_count(test.rows, 'row')}", [grid, said])
