"""Whether probabilities mean what they say, from a histogram of log-odds by outcome.

With z a row's predicted log-odds, calibration is measured by logistic regressions of the outcome:

    logit P(y = 1) = a + b z        b is the calibration slope
    logit P(y = 1) = a + z          a is the calibration intercept
    logit P(y = 1) = spline(z)      the calibration curve

True probabilities have a slope of 1, an intercept of 0, and as many events observed as expected.
"""

import numpy as np
from msgspec.structs import replace

from logitkit.engine.blocks.block import Block
from logitkit.engine.blocks.memory import Memory
from logitkit.engine.covariance.distributions import find_critical_value
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.columns import Columns
from logitkit.engine.linalg.histogram import Histogram
from logitkit.engine.optimize.batched import fit_batch
from logitkit.engine.optimize.maximum_likelihood import maximise_likelihood
from logitkit.engine.optimize.problem import Problem
from logitkit.engine.responses.binary import Binary, sigmoid
from logitkit.inference.metrics.scores import Scores
from logitkit.model.fitting.undecided import refuse_undecided_separation
from logitkit.model.formula.terms import Design, Factor
from logitkit.model.formula.values import Values, build_columns
from logitkit.model.formula.variables import Number
from logitkit.model.record import keep_finite
from logitkit.model.validation import Metrics

# The most steps that the regression for a slope or an intercept may take.
_ITERATIONS = 200
# The floor on the expected number of events, which keeps observed / expected finite.
_LEAST_EXPECTED = 1e-300
# The log-odds are centred at the median of at most this many evenly spaced rows.
_CENTRING_ROWS = 9
# The curve's spline has five knots if each class has at least this weight, and otherwise three.
_WEIGHT_FOR_FIVE_KNOTS = 100
# The quantiles of the log-odds at which the knots lie.
_THREE_KNOTS = (0.1, 0.5, 0.9)
_FIVE_KNOTS = (0.05, 0.275, 0.5, 0.725, 0.95)
# No curve is fitted to fewer distinct log-odds than this.
_FEWEST_VALUES = 10
# The number of points at which the curve is evaluated.
_CURVE_POINTS = 100
# The relative error that the solver is to assume in the spline's columns.
_COLUMN_PRECISION = 1e-13


def add_calibration(
    metrics: Metrics, scores: Scores, level: float | None = None, dispersion: float = 1
) -> Metrics:
    """Return the metrics with the calibration slope, intercept and observed / expected added.

    They are added only for two classes, both of which occur. With a confidence `level`, each has a
    Wald interval, whose variance is multiplied by the `dispersion`.
    """
    log_odds, weights = scores.ranks[0].bins
    if len(scores.ranks) > 1 or not weights.sum(axis=1).all():
        return metrics
    slope, intercept = fit_calibration_lines(log_odds[None], weights[None])[0].tolist()
    bin_weights = weights.sum(axis=0)
    observed = weights[1].sum()
    expected = bin_weights @ sigmoid(log_odds)
    ratio = float(observed / max(expected, _LEAST_EXPECTED))
    metrics = replace(
        metrics,
        calibration_slope=keep_finite(slope),
        calibration_intercept=keep_finite(intercept),
        observed_expected=ratio,
    )
    if not level:
        return metrics

    quantiles = find_critical_value(level) * np.sqrt(dispersion) * np.array([-1, 1])
    # The expected count is taken as fixed. The log of a binomial count O of n has variance
    # 1/O − 1/n, by the delta method.
    log_ratio_se = np.sqrt(1 / observed - 1 / bin_weights.sum())
    intervals = {"observed_expected_ci": ratio * np.exp(quantiles * log_ratio_se)}
    with np.errstate(all="ignore"):
        p = sigmoid(log_odds + intercept)
        information = bin_weights @ (p * (1 - p))
        intervals["calibration_intercept_ci"] = intercept + quantiles / np.sqrt(information)
        if np.isfinite(slope):
            information = _compute_slope_information(log_odds, weights, slope)
            intervals["calibration_slope_ci"] = slope + quantiles / np.sqrt(information)
    finite = {name: tuple(ci.tolist()) for name, ci in intervals.items() if np.isfinite(ci).all()}
    return replace(metrics, **finite)


def _compute_slope_information(log_odds: Array, weights: Array, slope: float) -> float:
    """Return 1 / the variance of the calibration slope, allowing for its line's intercept.

    That is Σ v (z − z̄)², where v = w p (1 − p) on the fitted line and z̄ is the mean of z weighted
    by v. The line's intercept is recovered by a fit with slope × z as the offset.
    """
    offset = slope * log_odds
    ones = np.ones((1, 1, len(offset)))
    intercept = fit_batch(ones, offset, weights[None], np.zeros(1), _ITERATIONS)[0]
    p = sigmoid(offset + intercept)
    variances = weights.sum(axis=0) * p * (1 - p)
    mean = variances @ log_odds / variances.sum()
    return float(variances @ (log_odds - mean) ** 2)


def fit_calibration_lines(z: Array, weights: Array) -> Array:
    """Return each fit's calibration slope and intercept, shape (fits, 2).

    `z` has the log-odds, shape (fits, rows). `weights` has shape (fits, 2, rows): the non-events',
    then the events'. The slope is NaN where the classes do not overlap, as no finite one exists.
    """
    lowest = np.where(weights > 0, z[:, None], np.inf).min(axis=2)
    highest = np.where(weights > 0, z[:, None], -np.inf).max(axis=2)
    # The classes overlap if the lowest score of each is under the highest of the other.
    overlap = (lowest < highest[:, ::-1]).all(axis=1)
    # Centring does not change the slope, so any value near the middle will do.
    stride = z.shape[1] // _CENTRING_ROWS + 1
    centre = np.median(z[:, ::stride], axis=1, keepdims=True)
    x = np.stack([np.ones(z.shape), z - centre], axis=1)
    slopes = np.full(len(z), np.nan)
    if overlap.any():
        # With z as the offset too, the coefficient of z is the slope's excess over 1.
        lines = fit_batch(x[overlap], z[overlap], weights[overlap], np.zeros(2), _ITERATIONS)
        slopes[overlap] = 1 + lines[:, 1]
    intercepts = fit_batch(x[:, :1], z, weights, np.zeros(1), _ITERATIONS)
    return np.column_stack([slopes, intercepts])


def fit_calibration_curve(ranks: Histogram, level: float) -> Array | None:
    """Return the predicted risk, the observed risk and its two limits, shape (4, points).

    The observed risk is from a logistic regression on a restricted cubic spline of the log-odds.
    The points span their 1st to 99th percentile. Return None if the distinct log-odds are too few,
    or the regression does not converge.
    """
    log_odds, weights = ranks.bins
    pooled = Histogram.of(log_odds, weights.sum(axis=0)[None], bounded=False)
    is_small = weights.sum(axis=1).min() < _WEIGHT_FOR_FIVE_KNOTS
    knot_quantiles = np.array(_THREE_KNOTS if is_small else _FIVE_KNOTS)
    knots = tuple(np.unique(pooled.quantiles(knot_quantiles)).tolist())
    if len(log_odds) < _FEWEST_VALUES or len(knots) < len(_THREE_KNOTS):
        return None

    # The histogram's bin and class of each cell that has any weight make one row of the fit.
    bins, y = np.nonzero(weights.T)
    block = Block(
        x=Columns(_build_spline(log_odds, knots)[bins]),
        y=y.astype(np.uint8),
        weights=weights[y, bins],
        offset=None,
        clusters=None,
        lines=bins,
        place="",
    )
    problem = Problem.of(Memory([block]), Binary(2), intercept=True)
    with refuse_undecided_separation():
        optimum = maximise_likelihood(problem, np.full(len(knots), _COLUMN_PRECISION), exact=True)
    if not optimum.solution.converged:
        return None

    low, high = pooled.quantiles(np.array([0.01, 0.99]))
    grid = np.linspace(low, high, _CURVE_POINTS)
    x = np.column_stack([np.ones(len(grid)), _build_spline(grid, knots)])
    fitted = x @ optimum.coefficients[0]
    # With RᵀR the coefficients' covariance, the standard error of xᵀb is ‖Rx‖.
    covariance_root = optimum.basis.coefficients(optimum.information_root)
    margin = find_critical_value(level) * np.linalg.norm(covariance_root @ x.T, axis=0)
    return sigmoid(np.array([grid, fitted, fitted - margin, fitted + margin]))


def _build_spline(z: Array, knots: tuple[float, ...]) -> Array:
    """Return the columns of a restricted cubic spline of z, shape (rows, knots − 1)."""
    variable = Number("z", low=0, high=0, mean=0)
    design = Design({"z": variable}, [(Factor("z", "spline", knots=knots),)])
    return build_columns(design, Values(len(z), None, {"z": z})).dense


def group_by_decile(ranks: Histogram) -> Array:
    """Return the weight, mean probability and event rate in each decile of risk, (deciles, 3).

    Tied rows stay together, so a decile may be empty. It is then left out.
    """
    log_odds, (non_events, events) = ranks.bins
    weights = non_events + events
    deciles = ranks.tenths
    total = np.bincount(deciles, weights)
    expected = np.bincount(deciles, weights * sigmoid(log_odds))
    observed = np.bincount(deciles, events)
    used = total > 0
    return np.array([total[used], expected[used] / total[used], observed[used] / total[used]]).T
