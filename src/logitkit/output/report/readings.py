"""The strongest variables, as sentences."""

from collections.abc import Iterator

import numpy as np

from logitkit import formatting
from logitkit.engine.covariance.distributions import compute_joint_p
from logitkit.engine.linalg import Array
from logitkit.errors import format_list
from logitkit.model.analysis import Analysis
from logitkit.model.equation import Equation
from logitkit.model.formula.axes import MOST_AXES, Axis, find_axes
from logitkit.model.formula.values import Values, build_columns
from logitkit.model.formula.variables import Number, format_value
from logitkit.model.odds import Odds, list_odds_ratios
from logitkit.model.results import Results
from logitkit.output.plots.slices import typical
from logitkit.output.report import findings

_MUCH_STEEPER = 2  # how many times its change between the quartiles a curve's tail must pass


def interpret(fit: Analysis) -> list[str]:
    """Return a sentence on each of up to five variables that are clearly at work, the strongest
    first."""
    equation, results = fit.equation, fit.results
    if len(equation.design.terms) > 20 * MOST_AXES or not fit.sample:
        return []
    rows = [list_odds_ratios(equation, results, c) for c in equation.compared]
    ranked = sorted(_rank_variables(fit), key=lambda pair: -pair[0])
    sentences = [said for _, axis in ranked[:5] if (said := _interpret_variable(fit, axis, rows))]
    if sentences:
        sentences += _list_caveats(equation, results)
    sentences += findings.describe_failed_assumption(results)
    sentences += findings.advise_on_failed_assumption(results)
    if results.restrictions.held:
        sentences.append(
            f"A sign constraint holds {format_list(results.restrictions.held)} at no effect."
        )
    for record in results.records:
        sentences += record.interpret(equation, results)
    return sentences


def _list_caveats(equation: Equation, results: Results) -> list[str]:
    said = ["Each comparison holds the other variables constant."] * (
        len(equation.design.variables) > 1
    )
    said += ["The ratios are conditional on the random effects."] * bool(equation.groupings)
    if not results.converged:
        said.append("These figures are from where the fit stopped, short of the optimum.")
    elif results.penalty:
        said.append("The penalty shrinks every effect.")
    return [" ".join(said)] if said else []


def list_key_figures(equation: Equation, results: Results) -> list[tuple[str, str]]:
    """Return the names and the values of the few figures that open a report."""
    figures, counts = [("Rows", f"{results.rows.used:,}")], equation.outcome.target.counts
    if equation.binary and not equation.sampling.weights:
        name = (
            "Successes"
            if equation.outcome.trials
            else f"{equation.outcome.target.name} = {equation.classes[1]}"
        )
        figures.append((name, f"{counts[1] / sum(counts):.1%}"))
    if groups := results.sample.groups:
        figures.append(
            ("Matched sets" if equation.sampling.matched else "Groups", f"{groups.count:,}")
        )
    judged = results.validation.cv or results.validation.bootstrap or results.validation.metrics
    rows = (
        "held out"
        if results.validation.cv
        else "corrected"
        if results.validation.bootstrap
        else "training"
    )
    if judged and judged.auc is not None:
        measure = "Concordance" if equation.sampling.matched else "AUC"
        figures.append((f"{measure}, {rows}", f"{judged.auc:.3f}"))
    if results.validation.cutoffs and judged and judged.auc and results.validation.ks:
        ranking = [
            (f"Gini, {rows}", f"{2 * judged.auc - 1:.3f}"),
            ("KS, training", f"{results.validation.ks:.3f}"),
        ]
        return [*figures, *ranking, ("Variables", f"{len(equation.design.terms):,}")]
    # Accuracy says little where nearly every row is of one class.
    if (
        judged
        and judged.accuracy
        and max(counts) < 0.75 * sum(counts)
        and not (groups or findings.is_for_paper(results))
    ):
        figures.append((f"Accuracy, {rows}", f"{judged.accuracy:.1%}"))
    return figures


def _rank_variables(fit: Analysis) -> Iterator[tuple[float, Axis]]:
    """Wald's χ² less its degrees of freedom; without errors, how far it moves the log-odds."""
    design, table = fit.equation.design, fit.results.coefficients
    places = {term: j for j, term in enumerate(table.terms)}
    for axis in find_axes(design).values():
        part, at = design.of_terms(axis.terms)
        if fit.root is None:
            b = fit.equation.coefficients[:, at]
            z = np.hstack([build_columns(part, Values.of(rows)).times(b) for rows in fit.sample])
            if spread := float(z.std(axis=1).max()):
                yield spread, axis
            continue
        own = [places[name] for j in at if (name := design.names[j]) in places]
        root, se = fit.root[..., own].reshape(len(fit.root), -1), table.se[:, own].ravel()
        if own and (se > 0).all():
            whitened = np.linalg.lstsq((root / se).T, table.estimate[:, own].ravel() / se)[0]
            p = compute_joint_p(float(whitened @ whitened), len(se))
            profiled = table.p[:, own][table.profiled[:, own] > 0]
            if min([p, *profiled * len(se)]) < 1 - fit.results.level:
                yield float(whitened @ whitened - len(se)), axis


def _interpret_variable(fit: Analysis, axis: Axis, by_class: list[list[Odds]]) -> str:
    equation, results, labels = fit.equation, fit.results, fit.results.labels
    own = [
        (c, r)
        for c, rows in enumerate(by_class)
        for r in rows
        if r.variable == axis.name and r.kind == "ratio"
    ]
    if not own:
        return ""
    c, row = max(own, key=lambda pair: pair[1].strength)
    name, values, step = labels.get(axis.name, axis.name), _describe_observed(fit, axis), 1.0
    change = f"for {name} {row.compared}"
    if row.change.doubling:
        change = f"for each doubling of {name}"
    elif unit := row.change.unit:
        step = _choose_step(values) if unit == 1 else 1
        days = " days" * bool(axis.variable and axis.variable.type.kind == "date")
        change = f"for each rise of {step * unit:,.10g}{days} in {name}"
    elif row.change.values:
        change = f"at {name} = {row.change.values[0]} as at {row.change.values[1]}"
    if axis.levels == ["no", "yes"] and not axis.variable:
        change = f"with {name} as without"
    of = f"The odds of {equation.classes[c + 1]}" if equation.by_class else "The odds"
    target = equation.outcome.target.name
    of += f" of a higher {labels.get(target, target)}" * equation.ordinal

    def ratio(each: Odds) -> str:
        estimate, low, high = (step * figure for figure in each.figures.with_limits)
        value, limits = formatting.format_ratios(estimate, low, high)
        limits = limits and f" ({formatting.format_percent(results.level)} interval {limits})"
        return f"{value} times as high{limits}"

    said, turn = f"{of} are {ratio(row)} {change}", _find_turn(fit, axis, c, values, name)
    alike = [r for k, r in own if k == c and r.compared == row.compared]
    if turn and len(alike) > 1:  # no one ratio would tell it
        return f"{turn}Its shape depends on the other variables."
    if len(alike) > 1:
        first, *_, last = sorted(alike, key=lambda each: each.figures.estimate or 0)
        said = f"{of} are {ratio(first)} {change} where {first.held(labels)}"
        said += f", and {ratio(last)} where {last.held(labels)}"
    elif row.at:
        said += f" where {row.held(labels)}"
    if not turn:
        turn = _describe_tails(fit, axis, c, values, name)
    said += f" within the same {equation.sampling.group_name}" * equation.sampling.matched
    at = equation.design.columns_of(axis.terms)
    infinite = {each.term for each in results.separation.infinite} if results.separation else set()
    if infinite.intersection(equation.design.names[j] for j in at):
        said += ". It separates the outcome, so trust the direction and not the size"
    return f"{turn}{said}."


def _describe_observed(fit: Analysis, axis: Axis) -> Array:
    variables = fit.equation.design.variables
    return np.concatenate([Values.of(table).along(axis, variables) for table in fit.sample])


def _choose_step(values: Array) -> float:
    """Return a power of ten near the spread of the values, and at least 1 if they are whole."""
    step = 10.0 ** np.floor(np.log10(1.5 * values.std() or 1))
    return float(step if (values % 1).any() else max(step, 1))


def _trace_curve(fit: Analysis, axis: Axis, c: int, grid: Array) -> Array:
    """Return a variable's part of the log-odds at these values, with the others at typical ones."""
    part, at = fit.equation.design.of_terms(axis.terms)
    given = {n: typical(v) for n, v in part.variables.items()} | {axis.key: grid}
    columns = build_columns(part, Values(len(grid), None, given))
    return np.asarray(columns.times(fit.equation.coefficients[c : c + 1, at])[0])


def _format_near(variable: Number, value: float, grid: Array) -> str:
    decimals = 1 - int(np.floor(np.log10(np.ptp(grid))))
    return format_value(variable, round(float(value), decimals))


def _find_turn(fit: Analysis, axis: Axis, c: int, values: Array, name: str) -> str:
    """Return where a curve turns, which one comparison along it would hide."""
    if axis.levels or axis.unit or not isinstance(axis.variable, Number):
        return ""
    grid = np.linspace(np.quantile(values, 0.05), np.quantile(values, 0.95), 41)
    z = _trace_curve(fit, axis, c, grid)
    for word, curve in (("lowest", z), ("highest", -z)):
        if min(curve[0], curve[-1]) - curve.min() > 0.15 * np.ptp(z):
            near = _format_near(axis.variable, grid[curve.argmin()], grid)
            return f"The odds follow a curve in {name}, and are {word} near {near}. "
    return ""


def _describe_tails(fit: Analysis, axis: Axis, c: int, values: Array, name: str) -> str:
    """Return where a curve changes most, if that is not between the quartiles that are compared."""
    if axis.levels or axis.unit or not isinstance(axis.variable, Number):
        return ""
    grid = np.quantile(values, [0.05, 0.25, 0.75, 0.95])
    changes = np.diff(_trace_curve(fit, axis, c, grid))
    steepest = int(np.abs(changes).argmax())
    if abs(changes[steepest]) <= _MUCH_STEEPER * abs(changes[1]):
        return ""
    low, high = (_format_near(axis.variable, end, grid) for end in grid[steepest : steepest + 2])
    return (
        f"The odds follow a curve in {name}. They change most from {low} to {high}, where they "
        f"{'rise' if changes[steepest] > 0 else 'fall'} by a factor of "
        f"{formatting.format_odds_ratio(abs(changes[steepest]))}. "
    )
