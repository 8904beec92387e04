"""Means over the rows of probabilities and of their slopes, with their gradients."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from logitkit.engine.blocks.block import Block
from logitkit.engine.covariance.sandwich import ScoreVariance
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.matrix import Explicit, Matrix
from logitkit.engine.responses import Response
from logitkit.engine.responses.binary import Binary, sigmoid
from logitkit.model.equation import Equation
from logitkit.model.formula.axes import Axis
from logitkit.model.formula.outcome import Encoded
from logitkit.model.formula.terms import Design
from logitkit.model.formula.values import Values, build_columns
from logitkit.model.preparation.training import Training

Ask = tuple[Axis, list[float] | None]  # the mean probability at each value; or else the mean slope


def average_predictions(
    training: Training, equation: Equation, asks: list[Ask], design: ScoreVariance | None
) -> list[Array]:
    """Return for each request the mean over the rows and then its gradient, shape (values, classes,
    1 + parameters).

    Given the sampling `design`, the last axis goes on with a root of the means' covariance from the
    sampling of the rows, which is uncorrelated with the estimate's where the model holds.
    """
    weight = training.problem.counts.sum()
    means = [total / weight for total in training.rows.reduce(partial(_sum_block, equation, asks))]
    if design is None or not asks:
        return means
    widest = max(m[..., 0].size for m in means)
    for k, (ask, mean) in enumerate(zip(asks, means, strict=True)):
        root = _estimate_sampling_root(training, design, equation, ask, mean[..., 0]) / weight
        root = np.pad(root, ((0, 0), (0, widest - len(root)))).reshape(*mean.shape[:2], -1)
        means[k] = np.concatenate([mean, root], axis=-1)
    return means


def _estimate_sampling_root(
    training: Training, design: ScoreVariance, equation: Equation, ask: Ask, means: Array
) -> Array:
    """Return L, where LLᵀ is the covariance of the totals of the rows' predictions."""

    def centre(encoded: Encoded) -> Block[Matrix]:
        (rows,), (axis, settings) = _prepare_rows(equation, [ask], encoded), ask
        if settings is not None:
            by_row = np.vstack([rows.move(axis, value).probabilities for value in settings])
        elif rows.has_random_slope:
            below, above, step = rows.straddle(axis)
            by_row = (above.probabilities - below.probabilities) / step
        else:
            rates = rows.differentiate_columns(axis).times(rows.b)
            by_row = (rows.derivatives(rows.z)[:, : len(rates)] * rates).sum(axis=1) / rows.w
        return encoded.block.with_x(Explicit(np.nan_to_num(by_row.T - means.ravel())))

    blocks = training.rows.map(centre)
    sizes, axes = np.linalg.eigh(
        design.estimate(blocks, Binary(2), lambda k: np.ones((1, len(k.y))))
    )
    return np.asarray(axes * np.sqrt(sizes.clip(0)))


class _Rows(NamedTuple):
    """Some rows, and the part of the model that one variable is in: columns `at`, with `b`.
    `multiplied` has what each random effect multiplies."""

    equation: Equation
    multiplied: Array
    values: Values
    x: Matrix
    w: Array
    z: Array
    design: Design
    at: list[int]
    b: Array

    @property
    def response(self) -> Response:
        return self.equation.response

    @property
    def probabilities(self) -> Array:
        return self.equation.average_over(self.multiplied).probabilities(self.z)

    @property
    def has_random_slope(self) -> bool:
        return bool(self.equation.loadings[:, self.at].any())

    def move(self, axis: Axis, to: Any) -> "_Rows":
        """Return the rows with the variable at these values. `x` stays as it was."""
        values = self.values.setting(axis.key, to)
        loadings = np.pad(self.equation.loadings[:, self.at], ((0, 0), (1, 0)))
        both = np.vstack([self.b, loadings])
        change = self.matrix(values).times(both) - self.matrix(self.values).times(both)
        in_z, in_effects = np.split(change, [len(self.b)])
        return self._replace(
            values=values, z=self.z + in_z, multiplied=self.multiplied + in_effects
        )

    def straddle(self, axis: Axis) -> tuple["_Rows", "_Rows", float]:
        """Return the rows a little lower and higher along a variable, and the distance between."""
        x = self.values.along(axis, self.design.variables)
        step = 1e-5 * float(np.ptp(x) if len(x) and np.ptp(x) else 1)
        return self.move(axis, x - step / 2), self.move(axis, x + step / 2), step

    def matrix(self, values: Values, part: Callable[[Any], Any] = np.real) -> Matrix:
        return build_columns(self.design, values, part).matrix()

    def differentiate_columns(self, axis: Axis) -> Matrix:
        """Return the columns' exact derivatives in a variable, from a step along the imaginary
        axis (Squire and Trapp, 1998)."""
        x = self.values.along(axis, self.design.variables)
        step = 1e-20 * (np.ptp(x) if len(x) and np.ptp(x) else 1)
        return self.matrix(
            self.values.setting(axis.key, x + 1j * step), lambda c: np.imag(c) / step
        )

    def derivatives(self, z: Array) -> Array:
        """Return the weighted derivatives of each probability, (classes, scores, rows)."""
        population = self.equation.average_over(self.multiplied)
        by_class = (population.class_log_odds(z, c) for c in range(self.response.classes))
        return np.array(
            [self.w * sigmoid(odds) * sigmoid(-odds) * slopes for odds, slopes in by_class]
        )

    def gradients(self, derivatives: Array, through: Array, part: Matrix, kept: float) -> Array:
        """Return (classes, parameters). The variable's columns count `kept` times as they are, and
        once as those of `part`, with the derivatives `through`."""
        count = self.response.predictors
        result = np.array([self.response.gradient(each, self.x) for each in derivatives])
        at = (self.x.width * np.arange(count)[:, None] + np.array(self.at, int)).ravel()
        added = [part.transposed_times(each[:count])[:, 1:].ravel() for each in through]
        result[:, at] = kept * result[:, at] + added
        return result


def _prepare_rows(equation: Equation, asks: list[Ask], encoded: Encoded) -> Iterator[_Rows]:
    design, block, values = equation.design, encoded.block, Values.of(encoded.table)
    x, z = block.x.matrix(), equation.log_odds(values, block.x)
    for axis, _ in asks:
        part, at = design.of_terms(axis.terms)
        b = np.pad(equation.coefficients[:, at], ((0, 0), (1, 0)))
        yield _Rows(equation, equation.read_effects(block.x), values, x, block.w, z, part, at, b)


def _sum_block(equation: Equation, asks: list[Ask], encoded: Encoded) -> tuple[Array, ...]:
    totals = []
    for (axis, settings), rows in zip(asks, _prepare_rows(equation, asks, encoded), strict=True):
        if settings is not None:
            totals.append(np.array([_sum_probabilities(rows.move(axis, v)) for v in settings]))
        elif rows.has_random_slope:  # the effects' spread then changes along the variable too
            below, above, step = rows.straddle(axis)
            totals.append((_sum_probabilities(above) - _sum_probabilities(below))[None] / step)
        else:
            totals.append(_sum_slopes(rows, axis)[None])
    return tuple(totals)


def _sum_probabilities(rows: _Rows) -> Array:
    derivatives = rows.derivatives(rows.z)
    gradients = rows.gradients(derivatives, derivatives, rows.matrix(rows.values), 0)
    return np.column_stack([rows.probabilities @ rows.w, gradients])


def _sum_slopes(rows: _Rows, axis: Axis) -> Array:
    """Return the total slope of each probability, and its gradient. The probabilities' second
    derivatives are central differences, good to ten digits."""
    slopes = rows.differentiate_columns(axis)
    rates, first = slopes.times(rows.b), rows.derivatives(rows.z)
    h = 2e-5 / np.maximum(np.abs(rates).max(axis=0), 1e-200)
    second = (rows.derivatives(rows.z + h * rates) - rows.derivatives(rows.z - h * rates)) / (2 * h)
    totals = (first[:, : len(rates)] * rates).sum(axis=(1, 2))
    return np.column_stack([totals, rows.gradients(second, first, slopes, 1)])
