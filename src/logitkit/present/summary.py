"""The sections of a fit's summary, and of an evaluation's."""

from collections.abc import Iterator

import numpy as np

from logitkit.blocks import Array
from logitkit.errors import counted, listed
from logitkit.model.equation import Equation
from logitkit.model.results import (
    Coefficients,
    Diagnostics,
    Metrics,
    PenaltyUsed,
    Performance,
    Results,
    Test,
)
from logitkit.present import figures, findings
from logitkit.present.document import Grid, Section
from logitkit.present.figures import between, estimate, odds_ratio, p_value, percent
from logitkit.present.groups import variation

_ALL_UP_TO, _LARGEST = 200, 30  # terms shown


def opening(equation: Equation, results: Results) -> list[Section]:
    """The warnings, and what was fitted to which rows."""
    basics = [
        findings.rows(equation, results),
        *findings.groups(equation, results),
        findings.method(results),
        *findings.references(equation),
    ]
    return [
        Section("", [*findings.warnings(equation, results)], urgent=True),
        Section(
            f"{findings.MODELS[equation.family_name]} regression for {findings.event(equation)}",
            [*basics, *findings.notes(equation, results)],
        ),
    ]


def body(equation: Equation, results: Results) -> Iterator[Section]:
    for c in range(len(equation.coefficients)):
        against = (
            f" for {equation.classes[c + 1]} against {equation.classes[0]}" * equation.by_class
        )
        items = [*_coefficients(results, c), *findings.direction(equation)]
        yield Section(f"Estimates{against}", items if results.coefficients.terms else ["No terms."])
    if results.thresholds:
        yield _thresholds(results.thresholds, results.level)
    if results.proportional_odds:
        yield _proportional_odds(results.proportional_odds)
    elif results.errors and equation.ordinal and not equation.binary and equation.design.terms:
        yield Section("", ["Proportional odds are not tested, with so many terms and classes."])
    yield from variation(equation, results)
    if results.tests is not None:
        yield tests(results.tests, "Tests of each variable, with every term that it is in")
    if results.effects is not None:
        yield _effects(results)
    if results.penalty:
        yield from _choices(results.penalty)
    yield _quality(equation, results)
    if results.diagnostics:
        yield from _diagnostics(results.diagnostics, equation.ordinal)


def _shown(results: Results, c: int) -> Array:
    table = results.coefficients
    sizes = np.abs(table.estimate[c] / np.where(table.se[c] > 0, table.se[c], 1))
    rows = (
        np.flatnonzero(sizes)
        if results.penalty and (sizes == 0).sum() > _LARGEST
        else np.arange(len(sizes))
    )
    if len(rows) <= _ALL_UP_TO:
        return rows
    sizes[0] = np.inf
    return np.argsort(-sizes, kind="stable")[: _LARGEST + 1]


def _coefficients(results: Results, c: int) -> Iterator[str | Grid]:
    table, shown = results.coefficients, _shown(results, c)
    mixed = table.profiled.any() and not table.profiled.all()
    rows = []
    for j in shown:
        name, b = table.terms[j], table.estimate[c, j]
        odds = [odds_ratio(b), between(odds_ratio(table.low[c, j]), odds_ratio(table.high[c, j]))]
        marked = name + " *" if mixed and table.profiled[c, j] else name
        figures_ = [estimate(b), estimate(table.se[c, j]), p_value(table.p[c, j])]
        rows.append([marked, *figures_, *(["", ""] if name == "Intercept" else odds)])
    head = ["Term", "Estimate", "Std err", "p", "Odds ratio", f"{percent(results.level)} interval"]
    yield Grid(head, rows).without_blanks()
    if len(shown) < len(table.terms):
        zeros = int((table.estimate[c] == 0).sum())
        largest = len(shown) + zeros < len(table.terms)
        which = (
            "largest" + (" in standard errors" if results.errors else "")
            if largest
            else "that are not 0"
        )
        of_all = (
            f"Of {len(table.terms):,} terms, {zeros:,} are 0. "
            if zeros
            else f"{len(table.terms):,} terms. "
        )
        yield f"{of_all}Shown: the {len(shown)} {which}. --json has them all."
    if table.profiled[c].any():
        kind = "penalised profile likelihood" if results.method == "firth" else "profile likelihood"
        yield (
            f"* p and interval by {kind}; the others are Wald's."
            if mixed
            else f"p-values and intervals are by {kind}."
        )


def tests(
    results: list[Test], title: str, blank: str = "aliased, or has no valid robust errors"
) -> Section:
    rows = [
        [test.term, str(test.df), estimate(test.statistic), p_value(test.p)] for test in results
    ]
    statistic = "F" if results and results[0].test.endswith(" F") else "Chi-squared"
    items: list[str | Grid] = [Grid(["Variable", "df", statistic, "p"], rows)]
    if any(test.p is None for test in results):
        items.append(f"Blank: the variable is {blank}.")
    return Section(f"{title} ({results[0].test})" if results else title, items)


def _thresholds(table: Coefficients, level: float) -> Section:
    rows = [
        [name, estimate(value), estimate(se), between(estimate(low), estimate(high))]
        for name, value, se, low, high in zip(
            table.terms,
            *(each[0] for each in (table.estimate, table.se, table.low, table.high)),
            strict=True,
        )
    ]
    grid = Grid(["Cut", "Threshold", "Std err", f"{percent(level)} interval"], rows)
    return Section(
        "Thresholds: the log-odds of being below each cut, with every term at 0",
        [grid.without_blanks()],
    )


def _proportional_odds(results: list[Test]) -> Section:
    section = tests(
        results,
        "Is each odds ratio the same at every cut?",
        "separated, aliased or too finely divided to test",
    )
    if doubted := listed(test.term for test in results if test.p is not None and test.p < 0.05):
        section.items.append(
            f"The odds ratio of {doubted} seems to differ between the cuts, and is then only an "
            "average. To see how, fit without --ordinal."
        )
    return section


def _effects(results: Results) -> Section:
    rows = [
        [
            f"{effect.term} on {effect.of_class}" if effect.of_class else effect.term,
            *map(estimate, (effect.estimate, effect.se)),
            p_value(effect.p),
            between(*map(estimate, effect.ci or (None, None))),
        ]
        for effect in results.effects or []
    ]
    head = ["Variable", "Effect", "Std err", "p", f"{percent(results.level)} interval"]
    items: list[str | Grid] = [Grid(head, rows).without_blanks()]
    if any(effect.estimate is None for effect in results.effects or []):
        items.append("Blank: the data cannot tell this effect, as a term that it needs is aliased.")
    return Section("Average marginal effects on the probability", items)


def _choices(penalty: PenaltyUsed) -> Iterator[Section]:
    if penalty.degrees:
        rows = [
            [str(c.degree), f"{c.log_loss:.4f}", f"{c.se:.4f}", f"{c.strength:.3g}"]
            for c in penalty.degrees
        ]
        grid = Grid(["Degree", "Held-out log-loss", "Std err", "Best strength"], rows)
        rule = "Chosen: the lowest degree within one standard error of the best."
        yield Section("Choice of degree, by cross-validation", [grid, rule])
    if penalty.strength_1se is not None and not penalty.degrees:
        named = {
            "Least log-loss (used)": penalty.strength,
            "Within one std err": penalty.strength_1se,
        }
        rows = [
            [name, f"{c.strength:.3g}", f"{c.log_loss:.4f}", f"{c.se:.4f}"]
            for name, strength in named.items()
            for c in penalty.strengths
            if c.strength == strength
        ]
        grid = Grid(["Choice", "Strength", "Held-out log-loss", "Std err"], rows)
        yield Section("Choice of strength, by cross-validation", [grid])


def _metric_grid(equation: Equation, columns: dict[str, Metrics], level: float) -> Grid:
    def figures_of(m: Metrics) -> dict[str, str]:
        several = " (mean over the cuts)" if equation.ordinal else " (each class against the rest)"
        several *= not equation.binary
        if equation.sampling.matched:
            named = {"Log-loss": m.log_loss, "Brier score": m.brier, "Concordance in a set": m.auc}
            return {name: estimate(value) for name, value in named.items()}
        return {
            "Log-loss": estimate(m.log_loss),
            "Brier score": estimate(m.brier),
            "Accuracy": f"{m.accuracy:.3f}",
            f"AUC{several}": estimate(m.auc),
            f"AUC, {percent(level)} interval": between(*map(estimate, m.auc_ci or (None, None))),
            "Average precision": estimate(m.average_precision),
            "Calibration slope (ideal 1)": estimate(m.calibration_slope),
            "Calibration intercept (ideal 0)": estimate(
                None if m.calibration_intercept is None else round(m.calibration_intercept, 4)
            ),
        }

    by_column = list(map(figures_of, columns.values()))
    rows = [[name, *(column[name] for column in by_column)] for name in by_column[0]]
    return Grid(["Measure", *columns], [row for row in rows if any(row[1:])])


def _quality(equation: Equation, results: Results) -> Section:
    columns: dict[str, Metrics] = {"Training rows": results.metrics} if results.metrics else {}
    columns |= {f"Held out, {results.cv.folds} folds": results.cv} if results.cv else {}
    items: list[str | Grid] = [_metric_grid(equation, columns, results.level)] if columns else []
    aic = "" if results.aic is None else f", AIC {estimate(results.aic)}"
    items.append(f"Log-likelihood {estimate(results.loglik)}{aic}.")
    if results.random and columns:
        items.append("Rows are judged as if their group were new.")
    if results.cv and results.cv.unscored:
        items.append(
            f"{counted(results.cv.unscored, 'held-out row')} not scored, for an unseen level."
        )
    if error := max((column.auc_error for column in columns.values()), default=0):
        items.append(f"The AUC is from a histogram, and is within {error:.1g} of the exact one.")
    return Section("Quality of the fit", items)


def _diagnostics(checks: Diagnostics, ordinal: bool) -> Iterator[Section]:
    named = {"McFadden": checks.mcfadden, "Nagelkerke": checks.nagelkerke, "Tjur": checks.tjur}
    shares = ", ".join(f"{name} {value:.3f}" for name, value in named.items() if value is not None)
    items: list[str | Grid] = [f"Pseudo-R-squared on the training rows: {shares}."]
    if checks.events_per_term is not None:
        rarer = "on the smaller side of the most even cut" if ordinal else "of the rarest class"
        few = (
            " Under 10, a model often fits noise: judge it with --cv."
            if checks.events_per_term < 10
            else ""
        )
        items.append(f"Events ({rarer}) for each term: {checks.events_per_term:,.1f}.{few}")
    yield Section("Diagnostics", items)
    if len(checks.inflation) > 1:
        worst = sorted(checks.inflation, key=lambda each: -((each.vif or np.inf) ** (1 / each.df)))
        rows = [
            [
                each.term,
                str(each.df),
                estimate(each.vif),
                estimate(each.vif and each.vif ** (1 / each.df)),
            ]
            for each in worst[:_LARGEST]
        ]
        hint = "Above 5 to 10 for each column, a term overlaps much with the others."
        yield Section(
            "Variance inflation",
            [Grid(["Term", "Columns", "Factor", "For each column"], rows), hint],
        )
    rows = [[each.row, estimate(each.cook), estimate(each.leverage)] for each in checks.influential]
    yield Section("Most influential rows", [Grid(["Row", "Cook's distance", "Leverage"], rows)])


def evaluation(equation: Equation, performance: Performance) -> list[Section]:
    basics = [
        f"Rows: {performance.used:,} scored of {performance.read:,} read.",
        *performance.notes,
    ]
    confusion = [
        [name, *map(figures.count, row)]
        for name, row in zip(performance.classes, performance.metrics.confusion, strict=True)
    ]
    items: list[str | Grid] = [
        Grid(["Observed", *(f"Predicted {c}" for c in performance.classes)], confusion)
    ]
    if performance.cost is not None:
        items.append(
            f"The mean cost for a row is {estimate(performance.cost)}. To predict at this "
            f"threshold, give predict --threshold {performance.threshold:.6g}"
        )
    groups = [
        [str(k), figures.count(n), estimate(p), estimate(seen)]
        for k, (n, p, seen) in enumerate(performance.calibration, 1)
    ]
    calibration = Grid(["Group", "Count", "Mean probability", "Share of events"], groups)
    return [
        Section(f"Evaluation of a model for {findings.event(equation)}", [*basics]),
        Section(
            "", [_metric_grid(equation, {"These rows": performance.metrics}, performance.level)]
        ),
        Section(
            "Confusion matrix"
            + (f" at threshold {performance.threshold:.6g}" if equation.binary else ""),
            items,
        ),
        Section("Calibration, from the lowest risks to the highest", [calibration])
        if groups
        else Section(""),
    ]
