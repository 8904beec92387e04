"""A scorecard's pictures: each variable's bands, and the score by outcome."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from logitkit.errors import refuse_unknown
from logitkit.features.scorecards.evidence import compute_information_value
from logitkit.model.analysis import Analysis, Evaluated
from logitkit.output.plots import style
from logitkit.output.plots.plot import Panels, Plot
from logitkit.output.plots.style import NotApplicable, text


def rank_binned(fit: Analysis) -> dict[str, float]:
    """Return the information value of each variable that has bands, the greatest first."""
    counts = fit.results.sample.counts
    names = [name for name in fit.equation.design.binned if name in counts]
    values = {name: compute_information_value(np.array(counts[name])) for name in names}
    return dict(sorted(values.items(), key=lambda pair: -pair[1]))


def bands(fit: Analysis, ax: Axes | None = None, variable: str | None = None) -> Axes:
    """The event rate in each band of a variable, by default the one that tells most."""
    if not (values := rank_binned(fit := Analysis.of(fit))):
        raise NotApplicable("This plot needs a model with bins().")
    if (name := variable or next(iter(values))) not in values:
        raise refuse_unknown("banded variable", name, values)
    factor, counts = fit.equation.design.binned[name], np.array(fit.results.sample.counts[name])
    levels, rows = factor.levels(fit.equation.design.variables[factor.variable]), counts.sum(axis=0)
    rates, places = counts[1] / rows.clip(1e-300), np.arange(len(levels))
    is_special = (places > len(factor.edges)) & (factor.kind == "bands")
    ax, colours = style.axes(ax), np.where(is_special, style.COLOURS[-1], style.colour(0))
    bars = ax.barh(places, rates, 0.7, color=colours)
    ax.bar_label(bars, list(map("{:.1%}".format, rates)), padding=3, fontsize=8)
    shares = (f"{share:.0%}" if share > 0.005 else "<1%" for share in rows / rows.sum())
    ax.axvline(counts[1].sum() / rows.sum(), color=style.GREY, linewidth=0.8, linestyle=":")
    ax.set_yticks(
        places, [f"{text(v, 22)} ({s})" for v, s in zip(levels, shares, strict=True)], fontsize=9
    )
    ax.set(xlim=(0, 1.22 * rates.max()), ylim=(len(levels) - 0.4, -0.6))
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.locator_params(axis="x", nbins=4)
    title = text(fit.results.labels.get(name, name), 28)
    return style.finish(
        ax, title, "Event rate", "", f"IV {values[name]:.3f}. In brackets: share of rows."
    )


def scores(fit: Analysis | Evaluated, ax: Axes | None = None) -> Axes:
    """The distribution of the points, for the events and for the other rows."""
    if (points := Analysis.of(fit).points) is None:
        raise NotApplicable("This plot needs a scorecard's fit or evaluation.")
    ax, (values, weights) = style.axes(ax), points.bins
    step = np.ceil((np.ptp(values) + 1) / 30)
    edges, has_events = np.arange(values[0], values[-1] + step + 1, step) - 0.5, weights[1].any()
    for k in np.flatnonzero(weights.any(axis=1)).tolist():
        shares = np.histogram(values, edges, weights=weights[k] / weights[k].sum())[0]
        ax.stairs(shares, edges, fill=True, color=style.colour(k), alpha=0.15)
        ax.stairs(
            shares, edges, linewidth=1.6, label=text(fit.equation.classes[k]), **style.line(k)
        )
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ks = fit.results.ks if isinstance(fit, Evaluated) else fit.results.validation.ks
    note = "" if ks is None else f"KS {ks:.3f}."
    share = "Share of each outcome's rows" if has_events else "Share of the rows"
    return style.finish(
        ax,
        "Distribution of the score",
        "Points",
        share,
        note,
        text(fit.equation.outcome.target.name) if has_events else None,
    )


PLOTS = [
    Plot(scores, "The less the outcomes overlap, the better a cut-off parts them."),
    Plot(
        bands,
        "Each band's event rate, beside the overall one. Special codes are grey.",
        panels=Panels(
            lambda fit: [(name,) for name in rank_binned(fit)],
            most=45,
            across=3,
            width=4.2,
            height=2.9,
        ),
    ),
]
