"""The sections on how well a model predicts."""

from collections.abc import Mapping, Sequence

from logitkit.document import Grid, Section
from logitkit.errors import format_count
from logitkit.formatting import format_estimate, format_interval, format_percent
from logitkit.model.equation import Equation
from logitkit.model.results import Results
from logitkit.model.validation import Corrected, Cutoff, Metrics
from logitkit.output.report import findings


def tabulate_metrics(
    equation: Equation,
    columns: Mapping[str, Metrics | Corrected],
    level: float,
    ks: Sequence[float | None] | None,
    classifies: bool,
) -> Grid:
    """Return a column of figures for each of some rows. A scorecard's have their `ks`, as far as
    that is known. Accuracy and average precision are only for a model that `classifies`."""
    several = " (mean over the cuts)" if equation.ordinal else " (each class against the rest)"
    names = {"log_loss": "Log-loss", "brier": "Brier score", "accuracy": "Accuracy"}
    names |= {
        "auc": "AUC" + several * (not equation.binary),
        "average_precision": "Average precision",
    }
    names |= {
        "calibration_slope": "Calibration slope (ideal 1)",
        "calibration_intercept": "Calibration intercept (ideal 0)",
        "observed_expected": "Observed over expected (ideal 1)",
    }
    if equation.sampling.matched:
        names = {"log_loss": "Log-loss", "brier": "Brier score", "auc": "Concordance in a set"}
    rows = []
    if not classifies:
        names = {
            key: name for key, name in names.items() if key not in ("accuracy", "average_precision")
        }
    if ks is not None:
        ginis = (m.auc and 2 * m.auc - 1 for m in columns.values())
        known = [*ks, *[None] * len(columns)][: len(columns)]
        rows = [["Gini", *map(format_estimate, ginis)], ["KS", *map(format_estimate, known)]]
    for key, name in names.items():

        def write(value: float | None, key: str = key) -> str:
            if value is not None and key == "accuracy" and value == value:
                return f"{value:.3f}"
            return format_estimate(value and round(value, 4) if "intercept" in key else value)

        rows.append([name, *(write(getattr(m, key, None)) for m in columns.values())])
        limits = (getattr(m, f"{key}_ci", None) or (None, None) for m in columns.values())
        of = "AUC, " if key == "auc" else "  "
        rows.append(
            [
                f"{of}{format_percent(level)} interval",
                *(format_interval(*map(write, each)) for each in limits),
            ]
        )
    return Grid(["Measure", *columns], [row for row in rows if any(row[1:])])


def describe_quality(equation: Equation, results: Results) -> Section:
    columns: dict[str, Metrics] = (
        {"Training rows": results.validation.metrics} if results.validation.metrics else {}
    )
    columns |= (
        {f"Held out, {results.validation.cv.folds} folds": results.validation.cv}
        if results.validation.cv
        else {}
    )
    shown: dict[str, Metrics | Corrected] = {**columns}
    shown |= {"Corrected": results.validation.bootstrap} if results.validation.bootstrap else {}
    ks = [results.validation.ks] if results.validation.cutoffs else None
    classifies = not (ks or findings.is_for_paper(results))
    items: list[str | Grid] = (
        [tabulate_metrics(equation, shown, results.level, ks, classifies)] if shown else []
    )
    items += (
        [_describe_resamples(results.validation.bootstrap)] if results.validation.bootstrap else []
    )
    aic = "" if results.aic is None else f", AIC {format_estimate(results.aic)}"
    if results.uncertainty.imputations:
        own = " of the training rows" * bool(results.validation.cv or results.validation.bootstrap)
        items.append(f"Each measure{own} is a mean over the completed tables.")
        if own:
            items.append("Rows that judge a fit are imputed without their outcome.")
    elif results.loglik is not None:
        items.append(f"Log-likelihood {format_estimate(results.loglik)}{aic}.")
    if results.uncertainty.dispersion is not None:
        items.append(
            f"Dispersion {results.uncertainty.dispersion:.2f}: Pearson's chi-squared over its df."
        )
    if equation.groupings and columns:
        items.append("Rows are judged as if their group were new.")
    if results.validation.cv and results.validation.cv.unscored:
        items.append(
            f"{format_count(results.validation.cv.unscored, 'held-out row')} not scored, for an "
            "unseen level."
        )
    if error := max((column.auc_error for column in columns.values()), default=0):
        items.append(f"The AUC is from a histogram, and is within {error:.1g} of the exact one.")
    return Section("Quality of the fit", items)


def _describe_resamples(figures: Corrected) -> str:
    counts = {
        "separated, and fitted by Firth's method": figures.separated,
        "without some level, and judged on the rows that they can score": figures.incomplete,
        "failed, and left out": figures.failed,
    }
    notable = "".join(f"; {count:,} {words}" for words, count in counts.items() if count)
    return f"Corrected for optimism by {format_count(figures.resamples, 'resample')}{notable}."


def describe_cutoffs(cutoffs: list[Cutoff], title: str) -> Section:
    """Return the table of what approving from each score up would do."""
    rows = [
        [
            f"{c.points:,}",
            *(
                "" if v is None else f"{v:.1%}"
                for v in (c.approved, c.event_rate, c.events_declined)
            ),
        ]
        for c in cutoffs
    ]
    head = ["Points from", "Approved", "Their event rate", "Of all events, declined"]
    return Section(title, [Grid(head, rows).without_blanks()])
