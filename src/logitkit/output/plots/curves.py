"""A curved variable's odds ratio against a reference value."""

import numpy as np
from matplotlib.axes import Axes

from logitkit.engine.covariance.distributions import find_critical_value
from logitkit.engine.linalg import Array
from logitkit.errors import format_list, refuse_unknown
from logitkit.model.analysis import Analysis
from logitkit.model.formula.axes import Axis, find_axes, find_modifiers
from logitkit.model.formula.values import Values, build_columns
from logitkit.model.formula.variables import Number, format_value
from logitkit.output.plots import style
from logitkit.output.plots.slices import typical
from logitkit.output.plots.style import NotApplicable, text

_MOST_LINES = 6


def list_curved(fit: Analysis) -> dict[str, Axis]:
    """Return the numbers whose log-odds are no straight line, by name."""
    design = fit.equation.design
    axes = () if design.plain else find_axes(design).values()
    return {a.name: a for a in axes if isinstance(a.variable, Number) and not (a.levels or a.unit)}


def _choose_range(fit: Analysis, number: Number) -> tuple[Array, float, Array]:
    """Return the values to draw, a round one near the median, and some that were observed."""
    seen = np.concatenate([[], *(table.number(number.name) for table in fit.sample)])
    seen, shares = seen[~np.isnan(seen)], fit.results.sample.variable_shares.get(number.name)
    low, middle, high = number.low, number.mean, number.high
    if len(seen):
        low, middle, high = np.quantile(seen, [0.01, 0.5, 0.99])
    elif shares and shares.edges:
        middle = float(np.median(shares.edges))
    low, high = (low, high) if low < high else (number.low, number.high)
    rounded = round(
        float(middle), 1 - int(np.floor(np.log10(min(high - low, abs(middle) or 1e300))))
    )
    return np.linspace(low, high, 200), rounded, seen[(low <= seen) & (seen <= high)][:1_000]


def curve(
    fit: Analysis,
    ax: Axes | None = None,
    variable: str | None = None,
    reference: float | None = None,
) -> Axes:
    """The odds ratio along a curved variable, with its band. The `reference` is by default the
    second value of the variable's first contrast, or else its median."""
    fit = Analysis.of(fit)
    equation, results, curved = fit.equation, fit.results, list_curved(fit)
    if not curved:
        raise NotApplicable("This plot needs a spline, a power or a log in the formula.")
    if (name := variable or next(iter(curved))) not in curved:
        raise refuse_unknown("curved variable", name, curved)
    axis, label = curved[name], text(results.labels.get(name, name))
    assert isinstance(axis.variable, Number)
    grid, middle, seen = _choose_range(fit, axis.variable)
    asked = [
        c.change.values[1]
        for c in results.estimates.get("contrasts", [])
        if c.variable == name and c.change.values
    ]
    if reference is None:
        reference = float(asked[0]) if asked and axis.variable.type.kind != "date" else middle
    part, at = equation.design.of_terms(axis.terms)
    held = {n: typical(v) for n, v in part.variables.items() if n != name}
    others = find_modifiers(axis, find_axes(equation.design))
    by = next((a for a in others if 1 < len(a.levels or ()) <= _MOST_LINES), None)
    settings = {v: {by.key: k} for k, v in enumerate(by.levels or ())} if by else {"": {}}
    ax, drawn = style.axes(ax), 0
    for level, setting in settings.items():
        given = held | setting | {name: np.append(grid, reference)}
        x = build_columns(part, Values(len(grid) + 1, None, given)).matrix().array(slice(None))
        x = x[:-1, 1:] - x[-1, 1:]
        for c, b in enumerate(equation.coefficients):
            if c and not (equation.by_class or name in equation.nominal):
                break
            of_class = equation.classes[c + 1] + " or higher" * bool(equation.nominal)
            words = [level, of_class * (equation.by_class or name in equation.nominal)]
            ax.plot(
                grid,
                np.exp(x @ b[at]),
                linewidth=1.8,
                label=text(", ".join(filter(None, words))),
                **style.line(drawn),
            )
            if equation.root is not None and not np.isnan(results.coefficients.se).any():
                se = np.linalg.norm(equation.root[:, c, at] @ x.T, axis=0)
                margin = _find_quantile(fit, name) * se * np.array([[-1], [1]])
                ax.fill_between(
                    grid,
                    *np.exp(x @ b[at] + margin),
                    color=style.colour(drawn),
                    alpha=0.15,
                    linewidth=0,
                )
            drawn += 1
    ax.axhline(1, color=style.GREY, linewidth=0.8, linestyle=":")
    ax.plot(reference, 1, "o", color="black", markersize=4)
    ax.plot(
        seen, 0 * seen + 0.012, "|", color=style.GREY, alpha=0.3, transform=ax.get_xaxis_transform()
    )
    ax.set_yscale("log")
    style.mark_ratios(ax.yaxis, float(np.ptp(np.log(ax.get_ylim()))))
    note = f"Against {label} = {format_value(axis.variable, reference)}"
    note += f", with its {100 * results.level:g}% band." if ax.collections else "."
    if fixed := [text(n) for n in held if not by or n not in by.factor.variables]:
        note += f" At the mean or commonest level of {format_list(fixed)}."
    legend = (text(results.labels.get(by.name, by.name)) if by else "") if drawn > 1 else None
    return style.finish(ax, f"Odds ratio by {label}", label, "Odds ratio (log scale)", note, legend)


def _find_quantile(fit: Analysis, name: str) -> float:
    """Return the critical value at the fewest degrees of freedom of the variable's odds ratios."""
    own = [
        each.df
        for each in fit.results.estimates.get("odds_ratios", [])
        if each.variable == name and each.df
    ]
    return find_critical_value(fit.results.level, min(own, default=fit.results.uncertainty.df))
