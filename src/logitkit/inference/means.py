"""Means over the rows of probabilities and of their slopes, with their gradients.

Let p be a class's probability, and z = xᵀβ a row's log-odds. For the delta method, the mean of p
with a variable set to some value needs the gradient

    ∂p/∂β = p′(z) x,

where x is the row at that value. A slope along a variable v is ∂p/∂v = p′(z) ż, with ẋ = ∂x/∂v and
ż = ẋᵀβ. By the product rule, its gradient is

    p″(z) ż x + p′(z) ẋ.

With several linear predictors, z is a vector and the products are sums over it. With random
effects, p is averaged over their distribution.
"""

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

# The width of a central difference along a variable, as a share of its range.
_RELATIVE_STEP = 1e-5
# A step along the imaginary axis, as a share of the range. Nothing cancels, so it can be tiny.
_RELATIVE_COMPLEX_STEP = 1e-20
# The step to each side, in log-odds, of the central difference that gives p″ to about ten digits.
_LOG_ODDS_STEP = 2e-5
# The floor under |ż|, by which that step is divided.
_MIN_RATE = 1e-200


class Request(NamedTuple):
    """One mean that is wanted, or one for each of several values."""

    axis: Axis
    # The values to set it to, for the mean probability at each; or None, for the mean slope.
    values: list[float] | None


def average_predictions(
    training: Training,
    equation: Equation,
    requests: list[Request],
    score_variance: ScoreVariance | None,
) -> list[Array]:
    """Return for each request an array of shape (values, classes, 1 + parameters).

    Along the last axis come the mean over the rows, and then its gradient. A slope has one "value".

    The rows are themselves a sample, which adds to a mean's variance. Given the sampling design's
    `score_variance`, the last axis goes on with a root of that further covariance. It is
    uncorrelated with the estimate's where the model holds.
    """
    weight = training.problem.counts.sum()
    totals = training.rows.reduce(partial(_sum_block, equation, requests))
    means = [total / weight for total in totals]
    if score_variance is None or not requests:
        return means
    # The roots are padded with zeros to one width, so that the results can be stacked.
    widest = max(mean[..., 0].size for mean in means)
    for k, (request, mean) in enumerate(zip(requests, means, strict=True)):
        root = _estimate_sampling_root(training, score_variance, equation, request, mean[..., 0])
        padded = np.pad(root / weight, ((0, 0), (0, widest - len(root))))
        means[k] = np.concatenate([mean, padded.reshape(*mean.shape[:2], -1)], axis=-1)
    return means


def _estimate_sampling_root(
    training: Training,
    score_variance: ScoreVariance,
    equation: Equation,
    request: Request,
    means: Array,
) -> Array:
    """Return L, where LLᵀ is the covariance of the weighted totals of the centred predictions.

    `means` has the shape (values, classes), and L has a row and a column for each of its entries.
    `score_variance` gives the covariance of Σ w s x, for the rows' scores s and columns x. So it is
    handed the centred predictions as the columns, with scores of 1.
    """
    axis, values = request

    def centre_predictions(encoded: Encoded) -> Block[Matrix]:
        (rows,) = _prepare_rows(equation, [request], encoded)
        if values is not None:
            by_row = np.vstack([rows.move(axis, value).probabilities for value in values])
        elif rows.has_random_slope:
            below, above, step = rows.straddle(axis)
            by_row = (above.probabilities - below.probabilities) / step
        else:
            rates = rows.differentiate_columns(axis).times(rows.b)
            by_row = (rows.derivatives(rows.z)[:, : len(rates)] * rates).sum(axis=1) / rows.w
        # A row with no weight has a slope of 0 / 0, and adds nothing to a total.
        return encoded.block.with_x(Explicit(np.nan_to_num(by_row.T - means.ravel())))

    def unit_scores(block: Block[Matrix]) -> Array:
        return np.ones((1, len(block.y)))

    blocks = training.rows.map(centre_predictions)
    covariance = score_variance.estimate(blocks, Binary(2), unit_scores)
    eigenvalues, eigenvectors = np.linalg.eigh(covariance)
    return np.asarray(eigenvectors * np.sqrt(eigenvalues.clip(0)))


class _Rows(NamedTuple):
    """A block of rows, with the *part* of the model that uses one axis.

    Only that part's columns have to be built again when the axis changes.

    Attributes:
        equation: The whole model.
        effect_covariates: What each random effect multiplies, shape (effects, rows).
        values: The rows' variables.
        x: The whole design matrix, at the rows' observed values.
        w: The rows' weights, shape (rows,).
        z: The log-odds at `values`, shape (predictors, rows).
        part: The design of just the terms that use the axis.
        columns: The indexes of those terms' columns in the whole design.
        b: Their coefficients after an intercept of 0, shape (predictors, 1 + columns).
    """

    equation: Equation
    effect_covariates: Array
    values: Values
    x: Matrix
    w: Array
    z: Array
    part: Design
    columns: list[int]
    b: Array

    @property
    def response(self) -> Response:
        return self.equation.response

    @property
    def probabilities(self) -> Array:
        """Return the probabilities, averaged over any random effects, shape (classes, rows)."""
        return self.equation.average_over(self.effect_covariates).probabilities(self.z)

    @property
    def has_random_slope(self) -> bool:
        """Return whether a random effect multiplies any of the part's columns."""
        return bool(self.equation.loadings[:, self.columns].any())

    def move(self, axis: Axis, to: float | Array) -> "_Rows":
        """Return the rows with the axis set to one value, or to one each. `x` stays as it was."""
        values = self.values.setting(axis.key, to)
        # The log-odds and the effects' covariates are both linear in the part's columns.
        loadings = np.pad(self.equation.loadings[:, self.columns], ((0, 0), (1, 0)))
        stacked = np.vstack([self.b, loadings])
        change = self.build_part(values).times(stacked) - self.build_part(self.values).times(
            stacked
        )
        z_change, covariate_change = np.split(change, [len(self.b)])
        return self._replace(
            values=values,
            z=self.z + z_change,
            effect_covariates=self.effect_covariates + covariate_change,
        )

    def straddle(self, axis: Axis) -> tuple["_Rows", "_Rows", float]:
        """Return the rows a little lower and a little higher on an axis, and the step between."""
        observed = self.values.along(axis, self.part.variables)
        step = _RELATIVE_STEP * _measure_range(observed)
        return self.move(axis, observed - step / 2), self.move(axis, observed + step / 2), step

    def build_part(self, values: Values, to_real: Callable[[Any], Any] = np.real) -> Matrix:
        """Return the part's design matrix at these values. `to_real` is applied to each column."""
        return build_columns(self.part, values, to_real).matrix()

    def differentiate_columns(self, axis: Axis) -> Matrix:
        """Return ẋ, the derivatives of the part's columns along the axis.

        They are by the complex step, f′(v) = Im f(v + ih) / h, which is exact to rounding for a
        tiny h (Squire and Trapp, 1998).
        """
        observed = self.values.along(axis, self.part.variables)
        step = _RELATIVE_COMPLEX_STEP * _measure_range(observed)
        stepped = self.values.setting(axis.key, observed + 1j * step)
        return self.build_part(stepped, to_real=lambda column: np.imag(column) / step)

    def derivatives(self, z: Array) -> Array:
        """Return w p′(z) for each class, shape (classes, scores, rows).

        The *scores* are the linear predictors and then any ancillary parameters. If a class's
        log-odds against the rest are u, then p = σ(u) and p′ = σ(u) σ(−u) u′.
        """
        population = self.equation.average_over(self.effect_covariates)
        by_class = (population.class_log_odds(z, c) for c in range(self.response.classes))
        return np.array([self.w * sigmoid(u) * sigmoid(-u) * u_prime for u, u_prime in by_class])

    def sum_gradients(self, derivatives: Array) -> Array:
        """Return the sum over the rows of `derivatives` times x, shape (classes, parameters)."""
        return np.array([self.response.gradient(of_class, self.x) for of_class in derivatives])

    def sum_part_gradients(self, derivatives: Array, matrix: Matrix) -> list[Array]:
        """Return for each class the same sum, for a `matrix` that has just the part's columns.

        Each belongs at the `part_parameters` of a whole gradient.
        """
        predictors = self.response.predictors
        return [
            matrix.transposed_times(of_class[:predictors])[:, 1:].ravel()
            for of_class in derivatives
        ]

    @property
    def part_parameters(self) -> Array:
        """Return the indexes of the part's coefficients among the parameters."""
        predictor_starts = self.x.width * np.arange(self.response.predictors)
        return np.asarray((predictor_starts[:, None] + np.array(self.columns, int)).ravel())


def _measure_range(values: Array) -> float:
    """Return the range of some values, or 1 if they are all equal or there are none."""
    return float(np.ptp(values) or 1) if len(values) else 1.0


def _prepare_rows(equation: Equation, requests: list[Request], encoded: Encoded) -> Iterator[_Rows]:
    """Yield the block's rows once for each request, with the part that uses its axis."""
    block = encoded.block
    values = Values.of(encoded.table)
    x = block.x.matrix()
    z = equation.log_odds(values, block.x)
    for request in requests:
        part, columns = equation.design.of_terms(request.axis.terms)
        yield _Rows(
            equation=equation,
            effect_covariates=equation.read_effects(block.x),
            values=values,
            x=x,
            w=block.w,
            z=z,
            part=part,
            columns=columns,
            b=np.pad(equation.coefficients[:, columns], ((0, 0), (1, 0))),
        )


def _sum_block(equation: Equation, requests: list[Request], encoded: Encoded) -> tuple[Array, ...]:
    """Return each request's weighted totals in a block, shape (values, classes, 1 + parameters)."""
    totals = []
    prepared = _prepare_rows(equation, requests, encoded)
    for (axis, values), rows in zip(requests, prepared, strict=True):
        if values is not None:
            totals.append(
                np.array([_sum_probabilities(rows.move(axis, value)) for value in values])
            )
        elif rows.has_random_slope:
            # The effects' variance changes along the axis too, which a central difference includes.
            below, above, step = rows.straddle(axis)
            totals.append((_sum_probabilities(above) - _sum_probabilities(below))[None] / step)
        else:
            totals.append(_sum_slopes(rows, axis)[None])
    return tuple(totals)


def _sum_probabilities(rows: _Rows) -> Array:
    """Return each class's total probability and its gradient, shape (classes, 1 + parameters)."""
    derivatives = rows.derivatives(rows.z)
    gradients = rows.sum_gradients(derivatives)
    # `rows.x` has the observed values, so the part's entries are replaced by those at the new ones.
    moved_part = rows.build_part(rows.values)
    gradients[:, rows.part_parameters] = rows.sum_part_gradients(derivatives, moved_part)
    return np.column_stack([rows.probabilities @ rows.w, gradients])


def _sum_slopes(rows: _Rows, axis: Axis) -> Array:
    """Return each class's total slope and its gradient, shape (classes, 1 + parameters)."""
    column_rates = rows.differentiate_columns(axis)  # ẋ
    rates = column_rates.times(rows.b)  # ż
    first = rows.derivatives(rows.z)  # w p′
    # w p″ ż is the derivative of w p′ in the direction ż, which is found by a central difference.
    h = _LOG_ODDS_STEP / np.maximum(np.abs(rates).max(axis=0), _MIN_RATE)
    second = (rows.derivatives(rows.z + h * rates) - rows.derivatives(rows.z - h * rates)) / (2 * h)
    totals = (first[:, : len(rates)] * rates).sum(axis=(1, 2))
    gradients = rows.sum_gradients(second)
    gradients[:, rows.part_parameters] += rows.sum_part_gradients(first, column_rates)
    return np.column_stack([totals, gradients])
