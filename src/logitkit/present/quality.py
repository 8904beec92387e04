"""The sections on how well a model predicts."""

from logitkit import figures
from logitkit.errors import counted
from logitkit.figures import between, estimate, percent
from logitkit.model.equation import Equation
from logitkit.model.results import Metrics, Performance, Results
from logitkit.present import findings
from logitkit.present.document import Grid, Section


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


def quality(equation: Equation, results: Results) -> Section:
    columns: dict[str, Metrics] = {"Training rows": results.metrics} if results.metrics else {}
    columns |= {f"Held out, {results.cv.folds} folds": results.cv} if results.cv else {}
    items: list[str | Grid] = [_metric_grid(equation, columns, results.level)] if columns else []
    aic = "" if results.aic is None else f", AIC {estimate(results.aic)}"
    items.append(f"Log-likelihood {estimate(results.loglik)}{aic}.")
    if results.dispersion is not None:
        items.append(f"Dispersion {results.dispersion:.2f}: Pearson's chi-squared over its df.")
    if results.random and columns:
        items.append("Rows are judged as if their group were new.")
    if results.cv and results.cv.unscored:
        items.append(
            f"{counted(results.cv.unscored, 'held-out row')} not scored, for an unseen level."
        )
    if error := max((column.auc_error for column in columns.values()), default=0):
        items.append(f"The AUC is from a histogram, and is within {error:.1g} of the exact one.")
    return Section("Quality of the fit", items)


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
        Section(f"Evaluation of a model for {findings.event(equation, {})}", [*basics]),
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
