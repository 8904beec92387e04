"""Metrics for decisions made by thresholding a binary model's probabilities."""

import numpy as np

from logitkit.engine.covariance.distributions import find_critical_value
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.histogram import Histogram
from logitkit.inference.metrics.calibration import group_by_decile
from logitkit.model.performance import Benefit, Gain, Rate
from logitkit.model.validation import Cutoff


def compute_rates(confusion: Array, level: float | None) -> dict[str, Rate]:
    """Return the sensitivity, specificity and predictive values, by name.

    `confusion` has shape (2, 2), observed by predicted. Each rate has a Wilson interval at the
    confidence `level`, unless that is None.
    """
    (true_negative, false_positive), (false_negative, true_positive) = confusion.tolist()
    pairs = {
        "sensitivity": (true_positive, false_negative),
        "specificity": (true_negative, false_positive),
        "positive_predictive_value": (true_positive, false_positive),
        "negative_predictive_value": (true_negative, false_negative),
    }
    return {
        name: _estimate_proportion(right, right + wrong, level)
        for name, (right, wrong) in pairs.items()
    }


def _estimate_proportion(count: float, total: float, level: float | None) -> Rate:
    """Return a proportion with the score interval of Wilson (1927)."""
    if not (total and level):
        return Rate(count / total if total else None, None)
    z = find_critical_value(level)
    centre = count + z * z / 2
    half_width = z * (count * (1 - count / total) + z * z / 4) ** 0.5
    low, high = ((centre + sign * half_width) / (total + z * z) for sign in (-1, 1))
    return Rate(count / total, (max(low, 0.0), min(high, 1.0)))


def compute_decision_curve(ranks: Histogram, thresholds: Array) -> list[Benefit]:
    """Return the net benefit of treating the rows whose risk is at or above each threshold.

    Net benefit is (TP − FP × t / (1 − t)) / n at threshold t (Vickers and Elkin, 2006). `ranks` is
    the histogram of the log-odds, by class.
    """
    (values, weights), odds = ranks.bins, thresholds / (1 - thresholds)
    above = np.pad(weights[:, ::-1].cumsum(axis=1)[:, ::-1], ((0, 0), (0, 1))) / weights.sum()
    false_positives, true_positives = above[:, np.searchsorted(values, np.log(odds) - 1e-10)]
    net_benefit = true_positives - odds * false_positives
    treat_all = above[1, 0] - odds * above[0, 0]
    columns = (thresholds, net_benefit, treat_all)
    return [Benefit(*row) for row in np.transpose(columns).tolist()]


def compute_gains(ranks: Histogram) -> list[Gain]:
    """Return the gains and lift table: one row for each decile of risk, the highest first."""
    rows, _, rate = group_by_decile(ranks)[::-1].T
    events = rows * rate
    captured = events.cumsum() / events.sum()
    lift = rate * rows.sum() / events.sum()
    columns = (rows, events, rate, captured, lift)
    return [Gain(*row) for row in np.transpose(columns).tolist()]


def compute_kolmogorov_smirnov(ranks: Histogram) -> float:
    """Return the largest distance between the two classes' empirical CDFs of the score."""
    non_events, events = ranks.bins[1].cumsum(axis=1)
    return float(np.abs(non_events / non_events[-1] - events / events[-1]).max())


def compute_cutoffs(points: Histogram, labelled: bool = True) -> list[Cutoff]:
    """Return what approving the rows with at least so many points would do, at up to twenty round
    numbers. `points` is by class."""
    values, weights = points.bins
    above = weights[:, ::-1].cumsum(axis=1)[:, ::-1]
    approved = above.sum(axis=0) / weights.sum()
    span = values[approved >= 0.01][-1] - values[approved >= 0.99][-1]
    step = next(s * 10**k for k in range(20) for s in (1, 2, 5) if span <= 18 * s * 10**k)
    low, high = values[approved >= 0.99][-1] // step, values[approved >= 0.01][-1] // step
    cutoffs = np.arange(int(low), int(high) + 1) * step
    return [
        Cutoff(
            int(cutoff),
            float(approved[k]),
            float(above[1, k] / above[:, k].sum()) if labelled else None,
            float(1 - above[1, k] / above[1, 0]) if labelled and above[1, 0] else None,
        )
        for cutoff, k in zip(cutoffs, np.searchsorted(values, cutoffs), strict=True)
    ]
