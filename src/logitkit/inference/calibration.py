"""Whether probabilities mean what they say, from a histogram of log-odds by outcome."""

import numpy as np
from msgspec.structs import replace

from logitkit.blocks import Array
from logitkit.blocks.block import Block
from logitkit.blocks.columns import Columns
from logitkit.blocks.histogram import Histogram
from logitkit.design.terms import Design, Factor
from logitkit.design.values import Values, columns
from logitkit.design.variables import Number
from logitkit.families.binomial import Binomial, sigmoid
from logitkit.inference.distributions import quantile
from logitkit.inference.metrics import Scores
from logitkit.model.results import Metrics
from logitkit.solvers.problem import Problem
from logitkit.solvers.unpenalised import Optimum, maximum_likelihood
from logitkit.sources.memory import Memory


def calibrated(metrics: Metrics, scores: Scores) -> Metrics:
    """Add the slope of the outcome on the log-odds, and the intercept with that slope held at 1.

    They are 1 and 0 for true probabilities.
    """
    values, weights = scores.ranks[0].bins
    if len(scores.ranks) > 1 or not weights.sum(axis=1).all():
        return metrics

    def last_coefficient(x: Array, offset: Array | None) -> float | None:
        optimum = _fitted(x, offset, weights)
        return None if optimum is None else float(optimum.coefficients[0, -1])

    return replace(
        metrics,
        calibration_slope=last_coefficient(values[:, None], None),
        calibration_intercept=last_coefficient(np.empty((len(values), 0)), values),
    )


def _fitted(x: Array, offset: Array | None, weights: Array, exact: bool = False) -> Optimum | None:
    """The logistic regression on rows that have these weights in each class, if there is one."""
    at, y = np.nonzero(weights.T)
    known = None if offset is None else offset[at]
    block = Block(Columns(x[at]), y.astype(np.uint8), weights[y, at], known, None, at, "")
    problem = Problem.of(Memory([block]), Binomial(2), True)
    optimum = maximum_likelihood(problem, np.full(1 + x.shape[1], 1e-13), exact)
    return optimum if optimum.solution.converged and not len(optimum.basis.aliased) else None


def curve(ranks: Histogram, level: float) -> Array | None:
    """(predicted, observed, low and high, points) over all but the outer hundredths of the rows:
    a logistic regression on a restricted cubic spline of the log-odds. None if they are too few."""
    values, weights = ranks.bins
    together = Histogram.of(values, weights.sum(axis=0)[None], False)
    shares = [0.1, 0.5, 0.9] if weights.sum(axis=1).min() < 100 else [0.05, 0.275, 0.5, 0.725, 0.95]
    knots = tuple(np.unique(together.quantiles(np.array(shares))).tolist())
    if len(values) < 10 or len(knots) < 3:
        return None
    spline = Design({"z": Number("z", 0, 0, 0)}, [(Factor("z", "spline", knots=knots),)])
    low, high = together.quantiles(np.array([0.01, 0.99]))
    grid = np.linspace(low, high, 100)
    x, along = (columns(spline, Values(len(z), None, {"z": z})).dense for z in (values, grid))
    if (optimum := _fitted(x, None, weights, exact=True)) is None:
        return None
    rows = np.column_stack([np.ones(len(grid)), along])
    spread = optimum.basis.coefficients(optimum.information_root) @ rows.T
    z, margin = rows @ optimum.coefficients[0], quantile(level) * np.linalg.norm(spread, axis=0)
    return sigmoid(np.array([grid, z, z - margin, z + margin]))


def groups(ranks: Histogram, count: int = 10) -> Array:
    """(weight, mean probability, share of events) for groups of about equal weight."""
    values, (others, events) = ranks.bins
    weights = others + events
    group = ((np.cumsum(weights) - weights / 2) / weights.sum() * count).astype(int)
    p = sigmoid(values)
    total, expected, seen = (np.bincount(group, v) for v in (weights, weights * p, events))
    used = total > 0
    return np.array([total[used], expected[used] / total[used], seen[used] / total[used]]).T
