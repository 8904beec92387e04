"""Whether probabilities mean what they say, from a histogram of log-odds by outcome."""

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


def add_calibration(
    metrics: Metrics, scores: Scores, level: float | None = None, dispersion: float = 1
) -> Metrics:
    """Add the slope of the outcome on the log-odds, the intercept with that slope held at 1, and
    the events observed over those expected. They are 1, 0 and 1 for true probabilities. With a
    `level`, each has Wald's interval, the last on the log scale, with its variance multiplied by
    the `dispersion`."""
    values, weights = scores.ranks[0].bins
    if len(scores.ranks) > 1 or not weights.sum(axis=1).all():
        return metrics
    slope, intercept = fit_calibration_lines(values[None], weights[None])[0].tolist()
    rows, events = weights.sum(axis=0), weights[1].sum()
    ratio = float(events / max(rows @ sigmoid(values), 1e-300))
    figures = {"calibration_slope": slope, "calibration_intercept": intercept}
    metrics = replace(
        metrics, **{name: keep_finite(v) for name, v in figures.items()}, observed_expected=ratio
    )
    if not level:
        return metrics
    z = find_critical_value(level) * np.sqrt(dispersion) * np.array([-1, 1])
    limits = {"observed_expected_ci": ratio * np.exp(z * np.sqrt(1 / events - 1 / rows.sum()))}
    with np.errstate(all="ignore"):
        p = sigmoid(values + intercept)
        limits["calibration_intercept_ci"] = intercept + z / np.sqrt(rows @ (p * (1 - p)))
        if np.isfinite(slope):
            line = slope * values
            p = sigmoid(
                line
                + fit_batch(np.ones((1, 1, len(line))), line, weights[None], np.zeros(1), 200)[0]
            )
            information = rows * p * (1 - p)
            spread = (values - information @ values / information.sum()) ** 2
            limits["calibration_slope_ci"] = slope + z / np.sqrt(information @ spread)
    return replace(
        metrics, **{n: tuple(v.tolist()) for n, v in limits.items() if np.isfinite(v).all()}
    )


def fit_calibration_lines(z: Array, weights: Array) -> Array:
    """Return calibration slopes and intercepts, (fits, 2), from log-odds (fits, rows) and weights
    (fits, 2, rows). Where the classes do not overlap, the slope is NaN."""
    lowest, highest = (
        np.where(weights > 0, sign * z[:, None], np.inf).min(axis=2) for sign in (1, -1)
    )
    overlap = (lowest < -highest[:, ::-1]).all(axis=1)
    x = np.stack(
        [np.ones(z.shape), z - np.median(z[:, :: z.shape[1] // 9 + 1], 1, keepdims=True)], 1
    )
    slopes = np.full(len(z), np.nan)
    if overlap.any():
        slopes[overlap] = (
            1 + fit_batch(x[overlap], z[overlap], weights[overlap], np.zeros(2), 200)[:, 1]
        )
    return np.column_stack([slopes, fit_batch(x[:, :1], z, weights, np.zeros(1), 200)])


def fit_calibration_curve(ranks: Histogram, level: float) -> Array | None:
    """Return the predicted risk, the observed risk and its two limits, shape (4, points), from a
    logistic regression on a restricted cubic spline of the log-odds. It spans the 1st to the 99th
    percentile. None if the rows are too few."""
    values, weights = ranks.bins
    together = Histogram.of(values, weights.sum(axis=0)[None], False)
    shares = [0.1, 0.5, 0.9] if weights.sum(axis=1).min() < 100 else [0.05, 0.275, 0.5, 0.725, 0.95]
    knots = tuple(np.unique(together.quantiles(np.array(shares))).tolist())
    if len(values) < 10 or len(knots) < 3:
        return None
    spline = Design({"z": Number("z", 0, 0, 0)}, [(Factor("z", "spline", knots=knots),)])
    low, high = together.quantiles(np.array([0.01, 0.99]))
    grid = np.linspace(low, high, 100)
    x, along = (build_columns(spline, Values(len(z), None, {"z": z})).dense for z in (values, grid))
    at, y = np.nonzero(weights.T)
    block = Block(Columns(x[at]), y.astype(np.uint8), weights[y, at], None, None, at, "")
    problem = Problem.of(Memory([block]), Binary(2), True)
    with refuse_undecided_separation():
        optimum = maximise_likelihood(problem, np.full(len(knots), 1e-13), exact=True)
    if not optimum.solution.converged:
        return None
    rows = np.column_stack([np.ones(len(grid)), along])
    spread = optimum.basis.coefficients(optimum.information_root) @ rows.T
    z, margin = (
        rows @ optimum.coefficients[0],
        find_critical_value(level) * np.linalg.norm(spread, axis=0),
    )
    return sigmoid(np.array([grid, z, z - margin, z + margin]))


def group_by_decile(ranks: Histogram) -> Array:
    """Return the weight, the mean probability and the event rate in each decile of risk, shape
    (deciles, 3)."""
    values, (others, events) = ranks.bins
    weights, group, p = others + events, ranks.tenths, sigmoid(values)
    total, expected, seen = (np.bincount(group, v) for v in (weights, weights * p, events))
    used = total > 0
    return np.array([total[used], expected[used] / total[used], seen[used] / total[used]]).T
