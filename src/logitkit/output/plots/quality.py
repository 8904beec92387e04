"""How well the probabilities rank the rows, and whether they mean what they say."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes

from logitkit.engine.linalg.histogram import Histogram
from logitkit.engine.responses.binary import sigmoid
from logitkit.formatting import label_level
from logitkit.inference.metrics.calibration import fit_calibration_curve, group_by_decile
from logitkit.inference.metrics.decisions import compute_decision_curve
from logitkit.model.analysis import Analysis, Evaluated
from logitkit.model.validation import Metrics
from logitkit.output.plots import style
from logitkit.output.plots.style import NotApplicable, text


def _get_ranks(fit: Analysis | Evaluated) -> tuple[Histogram, ...]:
    """On rows that were held out, where there are any."""
    return fit.held_out or fit.ranks if isinstance(fit, Analysis) else fit.ranks


def _name_classes(fit: Analysis | Evaluated) -> Iterator[tuple[int, str, Histogram]]:
    if not Analysis.of(fit).ranks:
        raise NotApplicable(
            "This plot needs labelled rows: an evaluation, or a fit without covariance=False."
        )
    names = fit.equation.classes[fit.equation.binary :]
    if fit.equation.ordinal:
        names = [f"above {name}" for name in fit.equation.classes[:-1]]
    pairs = enumerate(zip(names, _get_ranks(fit), strict=True))
    return ((k, text(name), ranks) for k, (name, ranks) in pairs if ranks.bins[1].sum(axis=1).all())


def _note(fit: Analysis | Evaluated) -> str:
    rows = "On the rows evaluated"
    if isinstance(fit, Analysis):
        rows = "On held-out rows" if fit.held_out else "On the training rows"
    splits = ", at each cut." if fit.equation.ordinal else ", each class against the rest."
    return rows + ("." if fit.equation.binary else splits)


def roc(fit: Analysis | Evaluated, ax: Axes | None = None) -> Axes:
    """Events found against false alarms, at every threshold."""
    if fit.equation.sampling.matched:
        raise NotApplicable("Rows of different matched sets cannot be ranked.")
    classes, ax = _name_classes(fit), style.axes(ax)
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
    """The share of events against the probability: a smooth curve, and a point for each tenth."""
    classes, ax, top = _name_classes(fit), style.axes(ax), 0.0
    own_metrics = (
        fit.results.validation.metrics if isinstance(fit, Analysis) else fit.results.metrics
    )
    banded = bool(own_metrics and own_metrics.auc_ci)  # both need independent rows
    for k, name, ranks in classes:
        (_, expected, seen), smooth = (
            group_by_decile(ranks).T,
            fit_calibration_curve(ranks, fit.results.level),
        )
        ax.plot(expected, seen, linestyle="", markersize=4, label=name, **style.dots(k))
        top = max(top, expected.max(), seen.max())
        if smooth is not None:
            ax.plot(*smooth[:2], linewidth=1.8, **style.line(k))
            top = max(top, smooth[0].max())
        if smooth is not None and banded:
            ax.fill_between(smooth[0], *smooth[2:], color=style.colour(k), alpha=0.15, linewidth=0)
    ax.plot([0, top], [0, top], color=style.GREY, linewidth=0.8, linestyle=":")
    if fit.equation.binary:
        labels = fit.results.labels if isinstance(fit, Analysis) else {}
        target = fit.equation.outcome.target.name
        _draw_risks(
            ax,
            _get_ranks(fit)[0],
            top,
            [label_level(labels, target, c) for c in fit.equation.classes],
        )
    metrics = fit.results.validation.cv if isinstance(fit, Analysis) else fit.results.metrics
    if metrics and (lines := list(_describe_calibration(metrics))):
        ax.text(0.03, 0.97, "\n".join(lines), transform=ax.transAxes, va="top", fontsize=9)
    band = f", with its {100 * fit.results.level:g}% band" * banded
    note = f"{_note(fit)} Points are deciles of risk; the curve is a spline{band}."
    legend = None if fit.equation.binary else ""
    return style.finish(
        ax, "Calibration", "Predicted probability", "Observed proportion", note, legend
    )


def _draw_risks(ax: Axes, ranks: Histogram, top: float, classes: list[str]) -> None:
    """Draw the distribution of the risks under the curve: events upwards, the others downwards."""
    (values, weights), edges, base = ranks.bins, np.linspace(0, top, 81), -0.11 * top
    counts = np.array(
        [np.histogram(sigmoid(values).clip(max=top), edges, weights=w)[0] for w in weights]
    )
    heights = counts / max(counts.max(), 1e-300) * 0.08 * top * [[-1], [1]]
    for k, own in enumerate(heights):
        ax.vlines(
            (edges[1:] + edges[:-1]) / 2, base, base + own, color=style.colour(k), linewidth=2
        )
        ax.annotate(
            text(classes[k], 14),
            (top, base),
            (4, 1 if k else -9),
            textcoords="offset points",
            fontsize=8,
            color=style.colour(k),
        )
    ax.set_yticks([tick for tick in ax.get_yticks() if 0 <= tick <= min(1.05 * top, 1)])
    ax.set_xlim(-0.03 * top, 1.08 * top)


def _describe_calibration(metrics: Metrics) -> Iterator[str]:
    names = {
        "calibration_slope": "Slope",
        "calibration_intercept": "Intercept",
        "observed_expected": "O/E",
        "auc": "AUC",
    }
    for key, name in names.items():
        if (value := getattr(metrics, key)) is not None:
            limits = getattr(metrics, f"{key}_ci")
            yield f"{name} {value:z.2f}" + (
                " ({:z.2f} to {:z.2f})".format(*limits) if limits else ""
            )


def decision(fit: Analysis | Evaluated, ax: Axes | None = None) -> Axes:
    """The net benefit of treating by the model at each threshold, against treating all or none."""
    classes = list(_name_classes(fit))
    if fit.equation.sampling.matched or not (fit.equation.binary and classes):
        raise NotApplicable("A decision curve needs absolute risks of two classes.")
    ax, ranks = style.axes(ax), classes[0][2]
    values, weights = ranks.bins
    top = sigmoid(values[np.searchsorted(weights.sum(axis=0).cumsum(), 0.995 * weights.sum())])
    thresholds = np.linspace(0.005, 1, 200) * min(max(1.1 * float(top), 1e-6), 0.95)
    model, everyone = np.transpose(
        [(b.model, b.treat_all) for b in compute_decision_curve(ranks, thresholds)]
    )
    ax.plot(thresholds, model, linewidth=1.8, label="By the model", **style.line(0))
    ax.plot(thresholds, everyone, linewidth=1.2, label="Treat all", **style.line(1))
    ax.axhline(0, color=style.GREY, linewidth=1, linestyle=":", label="Treat none")
    ax.set_ylim(np.array([-0.15, 1.08]) * weights[1].sum() / weights.sum())
    return style.finish(
        ax, "Decision curve", "Threshold probability", "Net benefit", _note(fit), ""
    )


def stability(evaluation: Evaluated, ax: Axes | None = None) -> Axes:
    """The population stability index of the score, and of the variables that have moved most."""
    if not (drifts := getattr(evaluation.results, "stability", None)):
        raise NotApplicable(
            "This plot needs an evaluation of a model that has its training shares."
        )
    ax, shown = style.axes(ax), [drifts[0], *sorted(drifts[1:], key=lambda each: -each.psi)[:19]]
    colours = [style.colour(int("shifted" in each.verdict)) for each in shown]
    ax.barh(range(len(shown)), [each.psi for each in shown], 0.6, color=colours)
    ax.set_yticks(range(len(shown)), [text(each.term, 28) for each in shown], fontsize=9)
    ax.invert_yaxis()
    for bound in (0.1, 0.25):
        ax.axvline(bound, color=style.GREY, linewidth=0.8, linestyle=":")
    note = "Against the training rows. Under 0.1 is stable, and over 0.25 a large shift."
    return style.finish(ax, "Population stability", "PSI", "", note)
