"""How well log-odds predict classes, from sums and histograms that merge.

The AUC and its variance come from DeLong's placements. Among m events and n non-events, an event's
placement is the share of the non-events that score lower, and a non-event's is the share of the
events that score higher. A tie counts as half. In either class the mean placement is the AUC, and

    variance = Σ_events (placement − AUC)² / (m (m − 1))
             + Σ_non-events (placement − AUC)² / (n (n − 1)).
"""

from typing import NamedTuple

import numpy as np

from logitkit.engine.covariance.distributions import find_critical_value
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.histogram import Histogram
from logitkit.engine.responses.binary import sigmoid
from logitkit.engine.responses.response import Distribution
from logitkit.model.validation import Metrics

# Log-odds are rounded to a multiple of 1 / this, so that equal rows tie even if their sums were
# rounded differently in different parts of a block. A power of 2 scales them exactly.
_TIE_SCALE = 2.0**36
# Log-odds are first clipped to this size, so that the scaling cannot overflow.
_LARGEST_LOG_ODDS = 1e9
# Stands for the variance of an AUC that has too few rows to estimate one.
_NO_VARIANCE = -1.0


class Scores(NamedTuple):
    """The weighted sums over rows from which the metrics are computed. They merge across blocks.

    Attributes:
        loss: The sum of the log-losses.
        brier: The sum of the probabilities' squared errors.
        confusion: The weight of each observed and predicted class, (observed, predicted).
        ranks: For each of the response's two-way splits, the histogram of its log-odds, with the
            weights of the non-events and of the events. A binary response has one split.
        pairs: For matched sets, the counts of concordant pairs and of all pairs of an event and a
            non-event in one set, shape (2,). Otherwise None.
    """

    loss: float
    brier: float
    confusion: Array
    ranks: tuple[Histogram, ...]
    pairs: Array | None = None


def classify(p: Array, threshold: float) -> Array:
    """Return each row's predicted class, (rows,), from probabilities of shape (classes, rows).

    The threshold applies to two classes. With more, the likeliest is predicted.
    """
    return np.asarray((p[1] >= threshold).view(np.uint8) if len(p) == 2 else p.argmax(axis=0))


def sum_scores(
    response: Distribution,
    z: Array,
    y: Array,
    weights: Array | None,
    bounded: bool,
    threshold: float = 0.5,
) -> Scores:
    """Return the sums behind the metrics, for one block.

    `z` has the linear predictors, shape (predictors, rows), and `y` the classes' codes. With
    `bounded`, the histograms of the log-odds are binned so as to keep to a fixed size.
    """
    classes = response.classes
    p = response.probabilities(z)
    losses, residuals = response.losses(z, y)
    if classes == 2:
        squared_errors = residuals[0] ** 2
    else:
        indicators = np.arange(classes)[:, None] == y
        squared_errors = ((p - indicators) ** 2).sum(axis=0)
    # The codes may be single bytes, so their product is taken in a wider type.
    cell_of_row = y * np.intp(classes) + classify(p, threshold)
    confusion = np.bincount(cell_of_row, weights, classes**2).reshape(classes, classes)
    ranks = []
    for log_odds, is_event in response.splits(z, y):
        clipped = log_odds.clip(-_LARGEST_LOG_ODDS, _LARGEST_LOG_ODDS)
        rounded = np.round(clipped * _TIE_SCALE) / _TIE_SCALE
        by_class = np.array([~is_event, is_event])
        if weights is not None:
            by_class = by_class * weights
        ranks.append(Histogram.of(rounded, by_class, bounded))
    return Scores(
        loss=float(losses.sum() if weights is None else losses @ weights),
        brier=float(squared_errors.sum() if weights is None else squared_errors @ weights),
        confusion=confusion.astype(float),
        ranks=tuple(ranks),
    )


def compute_metrics(
    totals: Scores, level: float | None, conventional: bool = False, dispersion: float = 1
) -> Metrics:
    """Return the metrics from their sums.

    With several classes, the AUC and average precision are means over those two-way splits that
    have rows on both sides.

    `level` is that of DeLong's interval, which needs rows that are independent. It is on the
    logit scale, unless it is `conventional`. Its variance is multiplied by the `dispersion`.
    """
    total_weight = totals.confusion.sum()
    splits = [_Discrimination.of(h) for h in totals.ranks if h.bins[1].any(axis=1).all()]
    auc = average_precision = None
    binning_error = 0.0
    if totals.pairs is not None:
        concordant, pairs = totals.pairs
        auc = float(concordant / pairs)
    elif splits:
        auc = float(np.mean([split.auc for split in splits]))
        binning_error = float(np.mean([split.binning_error for split in splits]))
        average_precision = float(np.mean([split.average_precision for split in splits]))
    interval = None
    if auc is not None and level and len(totals.ranks) == 1 and splits[0].variance >= 0:
        margin = find_critical_value(level) * (dispersion * splits[0].variance) ** 0.5
        interval = _find_auc_interval(auc, margin, conventional)
    return Metrics(
        log_loss=float(totals.loss / total_weight),
        brier=float(totals.brier / total_weight),
        accuracy=float(totals.confusion.trace() / total_weight),
        auc=auc,
        auc_ci=interval,
        auc_error=binning_error,
        average_precision=average_precision,
        confusion=totals.confusion.tolist(),
    )


def _find_auc_interval(auc: float, margin: float, conventional: bool) -> tuple[float, float]:
    """Return AUC ± margin, or its counterpart on the logit scale, which stays inside (0, 1).

    By the delta method, the margin of logit(AUC) is margin / (AUC (1 − AUC)).
    """
    if conventional or not 0 < auc < 1:
        return max(auc - margin, 0.0), min(auc + margin, 1.0)
    logits = np.log(auc / (1 - auc)) + np.array([-margin, margin]) / (auc * (1 - auc))
    low, high = sigmoid(logits).tolist()
    return low, high


class _Discrimination(NamedTuple):
    """How well the log-odds of one two-way split rank its events above its non-events.

    Attributes:
        auc: The area under the ROC curve.
        binning_error: The most by which a binned histogram can have changed the AUC.
        average_precision: The mean, over the events, of the precision at that event's score.
        variance: DeLong's variance of the AUC, or _NO_VARIANCE.
    """

    auc: float
    binning_error: float
    average_precision: float
    variance: float

    @classmethod
    def of(cls, ranks: Histogram) -> "_Discrimination":
        """Return the figures from a histogram by class, with the module's formulas."""
        non_events, events = ranks.bins[1]
        non_events_up_to = np.cumsum(non_events)
        events_up_to = np.cumsum(events)
        n = non_events_up_to[-1]
        m = events_up_to[-1]
        # Sums over the events need only the bins that have any.
        event_bins = np.flatnonzero(events)
        event_weights = events[event_bins]
        tied_non_events = non_events[event_bins]

        placements = (non_events_up_to[event_bins] - tied_non_events / 2) / n
        auc = event_weights @ placements / m
        variance = _NO_VARIANCE
        if min(m, n) > 1:
            # A non-event's placement is 1 − the share of events below it. This is AUC − that.
            deviations = (events_up_to - events / 2) * (1 / m) + (auc - 1)
            variance = event_weights @ (placements - auc) ** 2 / (m * (m - 1))
            variance += non_events @ (deviations * deviations) / (n * (n - 1))

        true_positives = m - events_up_to[event_bins] + event_weights
        false_positives = n - non_events_up_to[event_bins] + tied_non_events
        precisions = true_positives / (true_positives + false_positives)
        # A pair that shares a bin counts as 1/2, but may truly count as 0 or 1.
        binning_error = event_weights @ tied_non_events / (2 * m * n) if ranks.dropped else 0.0
        return cls(
            auc=float(auc),
            binning_error=float(binning_error),
            average_precision=float(event_weights @ precisions / m),
            variance=float(variance),
        )
