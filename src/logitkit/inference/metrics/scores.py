"""How well log-odds predict classes, from sums and histograms that merge."""

from typing import NamedTuple

import numpy as np

from logitkit.engine.covariance.distributions import find_critical_value
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.histogram import Histogram
from logitkit.engine.responses.binary import sigmoid
from logitkit.engine.responses.response import Distribution
from logitkit.model.validation import Metrics


class Scores(NamedTuple):
    """Weighted sums. `ranks` has the log-odds of each of the response's two-way splits, weighted by
    the rows on either side of it. Matched sets have `pairs`: of an event and a non-event in one
    set, the count in the right order and the count of all."""

    loss: float
    brier: float
    confusion: Array
    ranks: tuple[Histogram, ...]
    pairs: Array | None = None


def classify(p: Array, threshold: float) -> Array:
    """Return each row's predicted class, (rows,), from probabilities of shape (classes, rows)."""
    return np.asarray((p[1] >= threshold).view(np.uint8) if len(p) == 2 else p.argmax(axis=0))


def sum_scores(
    response: Distribution,
    z: Array,
    y: Array,
    weights: Array | None,
    bounded: bool,
    threshold: float = 0.5,
) -> Scores:
    """Return the sums behind the metrics, for one block. With `bounded`, the histograms of the
    log-odds are binned so as to keep to a fixed size."""
    classes, p, (losses, residuals) = (
        response.classes,
        response.probabilities(z),
        response.losses(z, y),
    )
    squares = (
        residuals[0] ** 2
        if classes == 2
        else ((p - (np.arange(classes)[:, None] == y)) ** 2).sum(axis=0)
    )
    cells = np.bincount(y * np.intp(classes) + classify(p, threshold), weights, classes**2)
    ranks = []
    for log_odds, events in response.splits(z, y):
        # Equal rows must tie, wherever in a block their sums were rounded.
        level = np.round(log_odds.clip(-1e9, 1e9) * 2.0**36) / 2.0**36
        sides = np.array([~events, events])
        ranks.append(Histogram.of(level, sides if weights is None else sides * weights, bounded))
    loss, brier = (v.sum() if weights is None else v @ weights for v in (losses, squares))
    return Scores(
        float(loss), float(brier), cells.reshape(classes, classes).astype(float), tuple(ranks)
    )


def compute_metrics(
    totals: Scores, level: float | None, conventional: bool = False, dispersion: float = 1
) -> Metrics:
    """Return the metrics. With several classes, the AUC and average precision are means over the
    dichotomies.

    `level` is that of DeLong's interval, which needs rows that are independent. It is on the
    logit scale, unless it is `conventional`. Its variance is multiplied by the `dispersion`.
    """
    weight = totals.confusion.sum()
    ranked = [_Ranked.of(h) for h in totals.ranks if h.bins[1].any(axis=1).all()]
    auc, error, precision = (
        float(np.mean([r[k] for r in ranked])) if ranked else None for k in range(3)
    )
    interval = None
    if totals.pairs is not None:
        auc, error, precision = float(totals.pairs[0] / totals.pairs[1]), None, None
    if auc is not None and level and len(totals.ranks) == 1 and ranked[0].variance >= 0:
        margin = find_critical_value(level) * (dispersion * ranked[0].variance) ** 0.5
        interval = (max(auc - margin, 0.0), min(auc + margin, 1.0))
        if 0 < auc < 1 and not conventional:
            logits = np.log(auc / (1 - auc)) + np.array([-margin, margin]) / (auc * (1 - auc))
            interval = tuple(sigmoid(logits).tolist())
    return Metrics(
        log_loss=float(totals.loss / weight),
        brier=float(totals.brier / weight),
        accuracy=float(totals.confusion.trace() / weight),
        auc=auc,
        auc_ci=interval,
        auc_error=error or 0.0,
        average_precision=precision,
        confusion=totals.confusion.tolist(),
    )


class _Ranked(NamedTuple):
    auc: float
    error: float
    precision: float
    variance: float

    @classmethod
    def of(cls, ranks: Histogram) -> "_Ranked":
        """DeLong's placements: the share of the other class that each row outranks."""
        others, events = ranks.bins[1]
        lower, lower_events = np.cumsum(others), np.cumsum(events)
        n, m, at = lower[-1], lower_events[-1], np.flatnonzero(events)
        others_tied, events_at = others[at], events[at]
        beaten = (lower[at] - others_tied / 2) / n
        auc, variance = events_at @ beaten / m, -1.0
        if min(m, n) > 1:
            gaps = (lower_events - events / 2) * (1 / m) + (auc - 1)
            variance = events_at @ (beaten - auc) ** 2 / (m * (m - 1))
            variance += others @ (gaps * gaps) / (n * (n - 1))
        true, false = m - lower_events[at] + events_at, n - lower[at] + others_tied
        precision = events_at @ (true / (true + false)) / m
        error = events_at @ others_tied / (2 * m * n) if ranks.dropped else 0.0
        return cls(float(auc), float(error), float(precision), float(variance))
