"""Whether probabilities mean what they say, from a histogram of log-odds by outcome."""

import numpy as np
from msgspec.structs import replace

from logitkit.blocks import Array
from logitkit.blocks.block import Block
from logitkit.blocks.columns import Columns
from logitkit.blocks.histogram import Histogram
from logitkit.families.binomial import Binomial, sigmoid
from logitkit.inference.metrics import Scores
from logitkit.model.results import Metrics
from logitkit.solvers.problem import Problem
from logitkit.solvers.unpenalised import maximum_likelihood
from logitkit.sources.memory import Memory


def calibrated(metrics: Metrics, scores: Scores) -> Metrics:
    """Add the slope of the outcome on the log-odds, and the intercept with that slope held at 1.

    They are 1 and 0 for true probabilities.
    """
    values, weights = scores.ranks[0].bins
    if len(scores.ranks) > 1 or not weights.sum(axis=1).all():
        return metrics
    at, y = np.nonzero(weights.T)
    z = values[at]

    def last_coefficient(x: Array, offset: Array | None) -> float | None:
        block = Block(Columns(x), y.astype(np.uint8), weights[y, at], offset, None, at, "")
        precision = np.full(1 + x.shape[1], 1e-13)
        optimum = maximum_likelihood(
            Problem.of(Memory([block]), Binomial(2), True), precision, exact=False
        )
        exists = optimum.solution.converged and not len(optimum.basis.aliased)
        return float(optimum.coefficients[0, -1]) if exists else None

    return replace(
        metrics,
        calibration_slope=last_coefficient(z[:, None], None),
        calibration_intercept=last_coefficient(np.empty((len(z), 0)), z),
    )


def groups(ranks: Histogram, count: int = 10) -> Array:
    """(weight, mean probability, share of events) for groups of about equal weight."""
    values, (others, events) = ranks.bins
    weights = others + events
    group = ((np.cumsum(weights) - weights / 2) / weights.sum() * count).astype(int)
    p = sigmoid(values)
    total, expected, seen = (np.bincount(group, v) for v in (weights, weights * p, events))
    used = total > 0
    return np.array([total[used], expected[used] / total[used], seen[used] / total[used]]).T
