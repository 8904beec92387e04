"""Unordered classes: p_c = exp(z_c) / Σ exp(z_l), where the reference class has z_0 = 0.

The Hessian of a row's loss in z is diag(p) − ppᵀ. Here it is mostly written as a sum over pairs of
classes, Σ_{j<l} p_j p_l (e_j − e_l)(e_j − e_l)ᵀ, for the unit vectors e. Every weight in that sum
is positive, so no digits cancel when a probability is near 1.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np

from logitkit.engine.blocks.block import Block
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.matrix import Explicit, Matrix
from logitkit.engine.responses.response import BlockHessian, Response, Sums, compute_log_odds

# Rows with no more leverage than this, for a unit weight, add little to the Hessian of Firth's
# penalty and may be left out of it.
_NEGLIGIBLE_LEVERAGE = 0.01

# The other rows are copied out if that makes fewer than this many numbers per row of the block.
_COPIED_ENTRIES_PER_ROW = 4

# The floor on exponents in float32, which keeps probabilities clear of the slow subnormal numbers.
# That precision only steers the solver, so the floor does not move the estimate.
_LEAST_FLOAT32_EXPONENT = -60


class Multinomial(Response):
    """Unordered classes, with a linear predictor for each class but the first.

    A row's constraints are the log-odds of its observed class against each other class. There is a
    slot for every class, and a row does not use that of its observed class.
    """

    name = "multinomial"

    def __init__(self, classes: int, thresholds: Array | None = None) -> None:
        super().__init__(classes)
        self.predictors = classes - 1

    def start(self, counts: Array) -> Array:
        return np.asarray(np.log(counts[1:] / counts[0])[:, None])

    def probabilities(self, z: Array) -> Array:
        """No exponent is above 0, so nothing overflows."""
        p = _subtract_maximum(z)
        _exponentiate(p)
        p *= 1 / p.sum(axis=0)
        return p

    def class_log_odds(self, z: Array, c: int) -> tuple[Array, Array]:
        """They are z_c − log Σ exp(z_l), with the sum over the other classes l."""
        others = prepend_reference(z)
        of_class = others[c].copy()
        others[c] = -np.inf
        of_rest = np.logaddexp.reduce(others)
        slopes = -np.exp(others - of_rest)
        slopes[c] = 1
        return of_class - of_rest, slopes[1:]

    def splits(self, z: Array, y: Array) -> Iterator[tuple[Array, Array]]:
        """Yield each class against the rest."""
        probabilities = self.probabilities(z)
        # At most one class is above ½. For it, 1 − p would lose digits, so the others are summed.
        is_dominant = probabilities > 0.5
        sum_of_others = probabilities.sum(axis=0, where=~is_dominant)
        for c, p in enumerate(probabilities):
            with np.errstate(divide="ignore"):
                log_odds = np.log(p) - np.log(np.where(is_dominant[c], sum_of_others, 1 - p))
            yield log_odds, y == c

    def export(self, z: Sequence[Any], share: Callable[[list[Any]], Any]) -> Iterator[Any]:
        """p_c = 1 / Σ exp(z_l − z_c), which keeps the digits of a tiny probability."""
        yield share(list(z))
        for z_c in z:
            yield share([z_c * -1.0, *(z_l - z_c for z_l in z if z_l is not z_c)])

    def losses(self, z: Array, y: Array) -> tuple[Array, Array]:
        """The loss is log Σ exp(z_l) − z_y, and the scores are p − y.

        The observed class's score, p − 1, is formed as minus the sum of the other classes'
        probabilities, so that it keeps its digits. One array holds each stage in turn.
        """
        work = _subtract_maximum(z)
        flat = work.reshape(-1)
        observed = y * np.intp(len(y)) + np.arange(len(y))  # the index in `flat` of a row's class
        observed_exponent = flat[observed]
        _exponentiate(work)
        flat[observed] = 0
        sum_of_others = work.sum(axis=0)
        excess = sum_of_others + np.expm1(
            observed_exponent
        )  # the total less 1, with all its digits
        flat[observed] = -sum_of_others
        work[1:] *= 1 / (1 + excess)
        return np.log1p(excess) - observed_exponent, work[1:]

    def _loss_and_gradient(self, b: Array, block: Block[Matrix]) -> tuple[float, Array, Array]:
        """Return the block's weighted loss, its gradient, and the linear predictors."""
        z = compute_log_odds(block, b)
        losses, scores = self.losses(z, block.y)
        gradient = block.x.transposed_times(block.weighted(scores))
        return float(block.weighted(losses).sum()), gradient.reshape(-1), z

    @np.errstate(over="ignore", invalid="ignore")  # a trial step may be far too long
    def sum_block(self, b: Array, hessian: bool, expected: bool, block: Block[Matrix]) -> Sums:
        """The link is canonical, so the observed and the expected information are the same."""
        loss, gradient, z = self._loss_and_gradient(b, block)
        if not hessian:
            return loss, gradient, None
        return loss, gradient, self._information(block.x, self.probabilities(z), block.weights)

    def _information(self, x: Matrix, p: Array, weights: Array | None) -> Array:
        """Return the information, in which each pair of classes j < l has the weight p_j p_l."""

        def pair_weights(j: int) -> Array:
            return np.asarray(p[j + 1 :] * (p[j] if weights is None else p[j] * weights))

        return self._sum_over_pairs(x, pair_weights)

    def _sum_over_pairs(self, x: Matrix, pair_weights: Callable[[int], Array]) -> Array:
        """Return Σ (e_j − e_l)(e_j − e_l)ᵀ ⊗ XᵀWX over the pairs of classes j < l.

        `pair_weights(j)` has the diagonal of W for each l > j, shape (classes − j − 1, rows). Class
        c has predictor c − 1. The reference class has none, so its part of each pair is left out.
        """
        if self.classes == 2:
            return np.asarray(x.grams(pair_weights(0))[0])
        result = np.zeros((self.predictors, x.width, self.predictors, x.width))
        for j in range(self.predictors):
            earlier = j - 1  # the predictor of class j, as `later` is that of class l
            for later, gram in enumerate(x.grams(pair_weights(j)), start=j):
                result[later, :, later] += gram
                if j > 0:
                    result[earlier, :, earlier] += gram
                    result[earlier, :, later] = result[later, :, earlier] = -gram
        return result.reshape(self.predictors * x.width, -1)

    def _pair_variances(self, x: Matrix, covariance: Array) -> Iterator[tuple[int, int, Array]]:
        """Yield each pair of classes j < l, with the variance of every row's z_l − z_j."""
        blocks = covariance.reshape(self.predictors, x.width, self.predictors, x.width)
        for b in range(self.predictors):
            yield 0, b + 1, x.quadratic(blocks[b, :, b])
            for a in range(b):
                contrast = blocks[a, :, a] + blocks[b, :, b] - blocks[a, :, b] - blocks[b, :, a]
                yield a + 1, b + 1, x.quadratic(contrast)

    def block_hessian(self, b: Array, block: Block[Matrix]) -> BlockHessian:
        """For a change d in a row's z, with every class's, (diag(p) − ppᵀ)d is p(d − pᵀd)."""
        x = block.x
        p = self.probabilities(compute_log_odds(block, b))
        index_likeliest_class = cache(lambda: (p.argmax(axis=0), np.arange(x.rows)))

        def times(v: Array) -> Array:
            change = np.ascontiguousarray(x.times(v))
            # A shift common to all classes has no effect. This one keeps d − pᵀd from cancelling
            # for a class whose probability is near 1.
            change -= change[index_likeliest_class()]
            change -= np.einsum("ki,ki->i", p, change)
            change *= p
            return x.transposed_times(block.weighted(change))

        return BlockHessian(times, lambda: block.weighted(p * (1 - p)), coupling=p)

    @np.errstate(over="ignore", invalid="ignore")
    def jeffreys(
        self, b: Array, covariance: Array, block: Block[Matrix]
    ) -> tuple[Array, Array | None]:
        """The penalty has the gradient of pseudo-counts that add up to each row's leverage.

        That leverage is Σ p_j p_l Var(z_l − z_j) over the pairs of classes, and each term is split
        equally between its two classes. With two classes, each gets half of the row's leverage.

        The Hessian returned is that of these counts. It is not exact, but unlike the information
        alone it is right for a row of leverage 1, such as a level seen once.
        """
        x = block.x
        p = self.probabilities(compute_log_odds(block, b))
        counts = np.zeros_like(p)
        for j, later, variance in self._pair_variances(x, covariance):
            counts[[j, later]] += block.weighted(p[j] * p[later] * np.maximum(variance, 0)) / 2
        leverage = counts.sum(axis=0)
        gradient = self.gradient((leverage * p - counts)[1:], x)
        influential = np.flatnonzero(leverage > _NEGLIGIBLE_LEVERAGE * block.w)
        if not len(influential):
            return gradient, None
        if len(influential) * x.width < _COPIED_ENTRIES_PER_ROW * x.rows:
            x = Explicit(x.array(influential))
            p = p[:, influential]
            leverage = leverage[influential]
        return gradient, self._information(x, p, leverage)

    def leverages(self, z: Array, covariance: Array, x: Matrix) -> Array:
        """Return the mean of the diagonal of each row's block of the hat matrix."""
        p = self.probabilities(z)
        pairs = self._pair_variances(x, covariance)
        return np.asarray(sum(p[j] * p[k] * variance for j, k, variance in pairs) / self.predictors)

    def _is_observed(self, y: Array) -> Array:
        """Return the indicator of each row's class, shape (classes, rows)."""
        return np.asarray(np.arange(self.classes)[:, None] == y)

    def margins(self, z: Array, y: Array) -> Array:
        z = prepend_reference(z)
        return np.where(self._is_observed(y), np.nan, z[y, np.arange(len(y))] - z)

    def constraint_weights(self, z: Array, y: Array) -> Array:
        return np.asarray(self.probabilities(z) * ~self._is_observed(y))

    def rates(self, z: Array, y: Array, change: Array, thresholds: Array) -> Array:
        """Along a change d in z, log p_c has the derivative d_c − pᵀd."""
        p = self.probabilities(z)
        change = prepend_reference(change)
        return np.where(p > 0, change - (p * change).sum(axis=0), 0)

    def constraint_scores(self, shares: Array, y: Array) -> Array:
        """The constraint in slot c is z_y − z_c, so its share goes to class y and from class c."""
        return np.asarray((self._is_observed(y) * shares.sum(axis=0) - shares)[1:])

    def constraint_gram(self, weights: Array, x: Matrix, y: Array) -> Array:
        """A pair of classes is a constraint in the rows of either class, in the other's slot."""
        is_observed = self._is_observed(y)

        def pair_weights(j: int) -> Array:
            return np.asarray(is_observed[j] * weights[j + 1 :] + is_observed[j + 1 :] * weights[j])

        return self._sum_over_pairs(x, pair_weights)

    def constraint_variances(self, covariance: Array, x: Matrix, y: Array) -> Array:
        result = np.zeros((self.classes, len(y)))
        for j, later, variance in self._pair_variances(x, covariance):
            result[j] += variance * (y == later)
            result[later] += variance * (y == j)
        return result


def prepend_reference(z: Array) -> Array:
    """Put the reference class's zeros before the other classes' log-odds or coefficients."""
    return np.concatenate([np.zeros((1, *z.shape[1:])), z])


def _subtract_maximum(z: Array) -> Array:
    """Return every class's z, with the reference's 0, less the row's greatest: (classes, rows)."""
    shifted = np.empty((len(z) + 1, z.shape[1]), z.dtype)
    np.negative(z.max(axis=0, initial=0), out=shifted[0])
    np.add(z, shifted[0], out=shifted[1:])
    return shifted


def _exponentiate(exponents: Array) -> None:
    """Replace the exponents by their exponentials, with a floor in float32."""
    if exponents.dtype == np.float32:
        np.maximum(exponents, _LEAST_FLOAT32_EXPONENT, out=exponents)
    np.exp(exponents, out=exponents)
