"""The data and the model in the data's own units."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, to_rgb
from matplotlib.ticker import MaxNLocator

from logitkit.engine.linalg import Array
from logitkit.model.analysis import Analysis
from logitkit.model.formula.variables import Category, Number
from logitkit.output.plots import style
from logitkit.output.plots.sample import Sample
from logitkit.output.plots.slices import Slices
from logitkit.output.plots.style import NotApplicable, text

_LEVELS = 20  # of a category that a plot shows


def data(
    fit: Any,
    ax: Axes | None = None,
    features: list[str] | None = None,
    *,
    formula: str | None = None,
    y: Any = None,
    **options: Any,
) -> Axes:
    """The rows by class, over one or two numeric variables.

    In place of a fit it takes any table, with `logitkit.fit`'s keywords for reading one. It then
    shows the first two numeric columns, unless `features` are named.
    """
    fit = Analysis.of(fit)
    if isinstance(fit, Analysis) and not fit.sample:
        raise NotApplicable("This plot needs rows: a table, or a fit without covariance=False.")
    if isinstance(fit, Analysis) and (formula or y is not None or options):
        raise NotApplicable("A fit has read its rows already. Give just the axes and the features.")
    slices = Slices(fit) if isinstance(fit, Analysis) else Sample.of(fit, formula, y, options)
    numbers, target = slices.numbers(features), text(slices.outcome.target.name)
    if not numbers:
        return _draw_level_shares(slices, ax)
    ax = style.axes(ax)
    if len(numbers) == 2:
        _scatter(ax, slices, *map(slices.observed, numbers))
        return style.finish(
            ax, "The data", label_axis(numbers[0]), label_axis(numbers[1]), slices.sampled, target
        )
    grouped = slices.outcome.trials
    jitter = np.random.default_rng(0).uniform(-0.2, 0.2, len(slices.outcomes))
    _scatter(ax, slices, slices.observed(numbers[0]), slices.outcomes + (0 if grouped else jitter))
    if not grouped:
        ax.set_yticks(range(len(slices.outcome.classes)), map(text, slices.outcome.classes))
    return style.finish(
        ax,
        "The data",
        label_axis(numbers[0]),
        f"Share of {target}" if grouped else target,
        slices.sampled,
    )


def boundary(fit: Analysis, ax: Axes | None = None, features: list[str] | None = None) -> Axes:
    """Where the predicted class changes; along a single variable, the S-curve."""
    slices, equation = Slices(fit), fit.equation
    numbers = slices.numbers(features)
    if not numbers:
        raise NotApplicable("A boundary needs a numeric variable.")
    ax, target = style.axes(ax), text(equation.outcome.target.name)
    note = text(f"{slices.held([n.name for n in numbers])} {slices.sampled}", 300)
    if len(numbers) == 1:
        _draw_curves(ax, slices, numbers[0])
        if equation.binary:
            ax.axhline(0.5, color=style.GREY, linewidth=0.8, linestyle=":")
            _scatter(ax, slices, slices.observed(numbers[0]), slices.outcomes)
        return style.finish(
            ax, "Fitted probability", label_axis(numbers[0]), _name_probability(fit), note, target
        )
    x, y = np.meshgrid(*(find_span(slices, number, 250, 0.05) for number in numbers))
    p = slices.probabilities({numbers[0].name: x.ravel(), numbers[1].name: y.ravel()})
    p, title = p.reshape(-1, *x.shape), "Decision boundary"
    if equation.binary:
        shades = LinearSegmentedColormap.from_list("", ["#9CC8E1", "#FFFFFF", "#F0BE98"])
        low, high = float(np.nanmin(p[1])), float(np.nanmax(p[1]))
        if low < 0.5 < high:
            levels, ticks = np.linspace(0, 1, 21), np.linspace(0, 1, 5)
        else:  # one class is predicted everywhere, so the shades span what is there
            title, shades = "Fitted probability", shades.from_list("", ["#FFFFFF", "#E59A62"])
            levels = ticks = np.asarray(MaxNLocator(8).tick_values(low, high + 1e-12))
        filled = ax.contourf(x, y, p[1], levels, cmap=shades)
        bar = ax.figure.colorbar(filled, ax=ax, ticks=ticks, aspect=30)
        style.finish(bar.ax, "", "", _name_probability(fit))
    else:
        tints = np.array([to_rgb(style.colour(k)) for k in range(len(p))])[p.argmax(axis=0)]
        picture = 1 - 0.4 * p.max(axis=0)[..., None] * (1 - tints)
        ax.imshow(
            picture, extent=(x.min(), x.max(), y.min(), y.max()), origin="lower", aspect="auto"
        )
    with np.errstate(divide="ignore"):
        logs = np.log(p).clip(-745)
    for k in np.unique(p.argmax(axis=0))[1:]:
        lead = logs[k] - np.delete(logs, k, axis=0).max(axis=0)
        ax.contour(x, y, lead, [0], colors="black", linewidths=1.4)
    _scatter(ax, slices, *map(slices.observed, numbers))
    ax.set(xlim=(x.min(), x.max()), ylim=(y.min(), y.max()))
    return style.finish(ax, title, label_axis(numbers[0]), label_axis(numbers[1]), note, target)


def effects(fit: Analysis, ax: Axes | None = None, variable: str | None = None) -> Axes:
    """The predicted probability along one variable (by default the strongest), with its band."""
    slices, equation = Slices(fit), fit.equation
    if not slices.ranked:
        raise NotApplicable("The model has no variables.")
    chosen, ax = slices.named(variable) if variable else slices.ranked[0], style.axes(ax)
    shown, legend = [chosen.name], None if equation.binary else ""
    if isinstance(chosen, Number) and not chosen.binary:
        if by := equation.binary and _find_modifier(slices, chosen):
            shown, legend = [chosen.name, by[0]], text(fit.results.labels.get(by[0], by[0]))
        _draw_curves(ax, slices, chosen, by or None)
        ax.plot(
            rug := slices.observed(chosen)[:500],
            np.zeros(len(rug)),
            "|",
            color=style.GREY,
            alpha=0.4,
        )
    else:
        levels = chosen.levels if isinstance(chosen, Category) else ["0", "1"]
        codes = _find_commonest(chosen) if isinstance(chosen, Category) else np.arange(2)
        codes = slices.supported(chosen.name, codes)
        p, band = slices.probabilities({chosen.name: codes}), slices.band({chosen.name: codes})
        for k in range(equation.binary, len(p)):
            at = np.arange(len(codes)) + (0 if equation.binary else 0.5 * (k / (len(p) - 1) - 0.5))
            bars = None if band is None else np.abs(band[:, k] - p[k])
            look = {"color": "black", "marker": "o"} if equation.binary else style.dots(k)
            ax.errorbar(at, p[k], bars, linestyle="", label=text(equation.classes[k]), **look)
        _set_level_ticks(ax, [levels[code] for code in codes])
    top = min(max(ax.dataLim.y1, 1e-6) * 1.15, 1) if ax.dataLim.y1 < 0.6 else 1
    ax.set_ylim(-0.03 * top, 1.03 * top)
    name = label_axis(chosen, fit.results.labels)
    style.finish(
        ax,
        f"Along {text(chosen.name)}",
        name,
        _name_probability(fit),
        text(slices.held(shown), 300),
        None if shown[1:] else legend,
    )
    if shown[1:]:
        ax.legend(title=legend, fontsize=8, title_fontsize=8)
        style.cover_all(ax)
    return ax


def _find_modifier(slices: Slices, number: Number) -> tuple[str, list[str]] | None:
    """A variable with a few levels that the number interacts with, and those levels."""
    for other in slices.design.part([number.name])[0].variables.values():
        levels = other.levels if isinstance(other, Category) else ["0", "1"] * other.binary
        if 1 < len(levels) <= 5:
            return other.name, levels
    return None


def label_axis(variable: Number | Category, labels: Mapping[str, str] = {}) -> str:
    return text(labels.get(variable.name, variable.name)) + (
        " (days from 1970)" if variable.type.kind == "date" else ""
    )


def _name_probability(fit: Analysis) -> str:
    outcome = fit.equation.outcome
    if outcome.trials or not fit.equation.binary:
        return "Probability"
    return f"P({text(outcome.target.name, 24)} = {text(outcome.classes[1], 24)})"


def find_span(slices: Slices, number: Number, count: int, margin: float = 0) -> Array:
    """Across the rows drawn, but for far outliers, and not to where a log would not exist."""
    values = slices.observed(number)
    values = np.append(
        values[~np.isnan(values)], [] if len(values) > 100 else [number.low, number.high]
    )
    low, inner_low, inner_high, high = np.quantile(
        values if len(values) else [0], [0, 0.01, 0.99, 1]
    )
    if reach := 3 * (inner_high - inner_low):
        low, high = max(low, inner_low - reach), min(high, inner_high + reach)
    low, high = (low, high) if low < high else (number.low, number.high)
    logged = any(
        (f.kind == "log" or f.expression) and number.name in f.variables
        for f in slices.design.factors
    )
    extra = margin * (high - low)
    return np.linspace(low if logged else low - extra, high + extra, count)


def _scatter(ax: Axes, slices: Sample, x: Array, y: Array) -> None:
    if not len(x):
        return
    classes, outcomes = slices.outcome.classes, slices.outcomes
    size, alpha = (32, 0.95) if len(x) <= 500 else (9, 0.6)
    for k in (
        np.argsort(slices.outcome.target.counts)[::-1] if len(x) > 500 else range(len(classes))
    ):
        in_class = np.round(outcomes) == k
        label = f"mostly {classes[k]}" if slices.outcome.trials else text(classes[k])
        ax.scatter(
            x[in_class],
            y[in_class],
            size,
            alpha=alpha,
            edgecolors="white",
            linewidths=0.3,
            label=label,
            zorder=3,
            **style.dots(k),
        )


def _draw_curves(
    ax: Axes, slices: Slices, number: Number, by: tuple[str, list[str]] | None = None
) -> None:
    """One for each class, or for each level of the variable that they are `by`."""
    equation, x = slices.equation, find_span(slices, number, 200)
    for code, level in enumerate(by[1] if by else [""]):
        given = {number.name: x} | ({by[0]: code} if by else {})
        p, band = slices.probabilities(given), slices.band(given)
        for k in range(equation.binary, len(p)):
            look: dict[str, Any] = style.line(code if by else k)
            look |= {"label": text(level or equation.classes[k])}
            look = {"color": "black"} if equation.binary and not by else look
            ax.plot(x, p[k], linewidth=1.8, **look)
            if band is not None:
                ax.fill_between(x, *band[:, k], color=look["color"], alpha=0.13, linewidth=0)
    ax.locator_params(axis="x", nbins=5)
    ax.set_xlim(x[0] - 0.03 * np.ptp(x), x[-1] + 0.03 * np.ptp(x))


def _find_commonest(category: Category) -> Array:
    return np.sort(np.argsort(np.negative(category.counts), kind="stable")[:_LEVELS])


def _set_level_ticks(ax: Axes, levels: list[str]) -> None:
    crowded = len(levels) * max(map(len, levels), default=0) > 30
    labels = [text(level, 18) for level in levels]
    ax.set_xticks(
        range(len(levels)),
        labels,
        rotation=40 * crowded,
        ha="right" if crowded else "center",
        rotation_mode="anchor",
    )
    ax.set_xlim(-0.6, len(levels) - 0.4)


def _draw_level_shares(slices: Sample, ax: Axes | None) -> Axes:
    category = next((v for v in slices.ranked if isinstance(v, Category)), None)
    if category is None:
        raise NotApplicable("The model has no variables.")
    ax, codes = style.axes(ax), _find_commonest(category)
    counts = np.array(slices.counts[category.name])[:, codes]
    for k, (heights, top) in enumerate(zip(counts, counts.cumsum(axis=0), strict=True)):
        label, hatch = text(slices.outcome.classes[k]), ["", "//", "..", "xx"][k % 4]
        ax.bar(
            range(len(codes)),
            heights,
            bottom=top - heights,
            color=style.colour(k),
            edgecolor="white",
            hatch=hatch,
            label=label,
        )
    _set_level_ticks(ax, [category.levels[code] for code in codes])
    return style.finish(
        ax, "The data", text(category.name), "Rows", "", text(slices.outcome.target.name)
    )
