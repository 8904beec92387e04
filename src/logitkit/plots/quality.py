"""How well the probabilities rank the rows, and whether they mean what they say."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes

from logitkit.blocks.histogram import Histogram
from logitkit.inference.calibration import groups
from logitkit.model.analysis import Analysis, Evaluated
from logitkit.plots import style
from logitkit.plots.style import NotApplicable, text


def _classes(fit: Analysis | Evaluated) -> Iterator[tuple[int, str, Histogram]]:
    if not fit.ranks:
        raise NotApplicable("This plot needs a fit made without covariance=False.")
    names = fit.equation.classes[fit.equation.binary :]
    if fit.equation.ordinal:
        names = [f"above {name}" for name in fit.equation.classes[:-1]]
    pairs = enumerate(zip(names, fit.ranks, strict=True))
    return ((k, text(name), ranks) for k, (name, ranks) in pairs if ranks.bins[1].sum(axis=1).all())


def _note(fit: Analysis | Evaluated) -> str:
    rows = "On the training rows" if isinstance(fit, Analysis) else "On the rows evaluated"
    splits = ", at each cut." if fit.equation.ordinal else ", each class against the rest."
    return rows + ("." if fit.equation.binary else splits)


def roc(fit: Analysis | Evaluated, ax: Axes | None = None) -> Axes:
    """Events found against false alarms, at every threshold."""
    if fit.equation.sampling.matched:
        raise NotApplicable("Rows of different matched sets cannot be ranked.")
    classes, ax = _classes(fit), style.axes(ax)
    ax.plot([0, 1], [0, 1], color=style.GREY, linewidth=0.8, linestyle=":")
    for k, name, ranks in classes:
        totals = np.pad(ranks.bins[1][:, ::-1].cumsum(axis=1), ((0, 0), (1, 0)))
        false, true = totals / totals[:, -1:]
        drawn = np.unique(
            np.searchsorted(false + true, np.linspace(0, 2, 4_000)).clip(max=len(true) - 1)
        )
        label = f"{'' if fit.equation.binary else name + ': '}AUC {np.trapezoid(true, false):.3f}"
        ax.plot(false[drawn], true[drawn], linewidth=1.8, label=label, **style.line(k))
    return style.finish(
        ax, "ROC curve", "False positive rate", "True positive rate", _note(fit), ""
    )


def calibration(fit: Analysis | Evaluated, ax: Axes | None = None) -> Axes:
    """The share of events against the mean probability, in groups of equal size."""
    classes, ax, top = _classes(fit), style.axes(ax), 0.0
    bars = fit.results.metrics and fit.results.metrics.auc_ci  # both need independent rows
    for k, name, ranks in classes:
        weight, expected, seen = groups(ranks).T
        middle = (seen * weight + 1.92) / (weight + 3.84)  # Wilson's 95% interval
        half = 1.96 * np.sqrt(seen * (1 - seen) * weight + 0.96) / (weight + 3.84)
        if bars:
            ax.vlines(expected, middle - half, middle + half, color=style.colour(k), alpha=0.45)
        ax.plot(expected, seen, linewidth=1, markersize=5, label=name, **style.dots(k))
        top = max(top, expected.max(), seen.max())
    ax.plot([0, top], [0, top], color=style.GREY, linewidth=0.8, linestyle=":")
    note = _note(fit) + (" Bars are 95% intervals." if bars else "")
    legend = None if fit.equation.binary else ""
    return style.finish(
        ax, "Calibration", "Mean predicted probability", "Observed share", note, legend
    )
