"""Unordered classes. Each but the first has its log-odds against the first."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np

from logitkit.engine.blocks.block import Block
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.matrix import Explicit, Matrix
from logitkit.engine.responses.response import BlockHessian, Response, Sums, compute_log_odds


class Multinomial(Response):
    """A row's constraints are the log-odds of its own class against each other one."""

    name = "multinomial"

    def __init__(self, classes: int, thresholds: Array | None = None) -> None:
        super().__init__(classes)
        self.predictors = classes - 1

    def start(self, counts: Array) -> Array:
        return np.asarray(np.log(counts[1:] / counts[0])[:, None])

    def probabilities(self, z: Array) -> Array:
        """No exponent is above 0, so nothing overflows and nothing is clipped."""
        e = _subtract_maximum(z)
        np.exp(e, out=e)
        e *= 1 / e.sum(axis=0)
        return e

    def class_log_odds(self, z: Array, c: int) -> tuple[Array, Array]:
        others = prepend_reference(z)
        observed, others[c] = others[c].copy(), -np.inf
        rest = np.logaddexp.reduce(others)
        slopes = -np.exp(others - rest)
        slopes[c] = 1
        return observed - rest, slopes[1:]

    def splits(self, z: Array, y: Array) -> Iterator[tuple[Array, Array]]:
        p = self.probabilities(z)
        likely = p > 0.5
        others = p.sum(axis=0, where=~likely)  # 1 − p, for the class that would lose its digits
        for c, own in enumerate(p):
            with np.errstate(divide="ignore"):
                odds = np.log(own) - np.log(np.where(likely[c], others, 1 - own))
            yield odds, y == c

    def export(self, z: Sequence[Any], share: Callable[[list[Any]], Any]) -> Iterator[Any]:
        """p_c = 1 / Σ exp(z_l − z_c), which keeps the digits of a tiny probability."""
        yield share(list(z))
        for mine in z:
            yield share([mine * -1.0, *(other - mine for other in z if other is not mine)])

    def losses(self, z: Array, y: Array) -> tuple[Array, Array]:
        """The scores are p − y. 1 − p is formed as the sum of the other classes' shares."""
        e = _subtract_maximum(z)
        flat, at = e.reshape(-1), y * np.intp(len(y)) + np.arange(len(y))
        observed = flat[at]
        np.exp(e, out=e)
        flat[at] = 0
        others = e.sum(axis=0)
        total = others + np.exp(observed)
        flat[at] = -others
        e[1:] *= 1 / total
        return np.log(total) - observed, e[1:]

    def _loss_and_gradient(self, b: Array, block: Block[Matrix]) -> tuple[float, Array, Array]:
        z = compute_log_odds(block, b)
        losses, scores = self.losses(z, block.y)
        gradient = block.x.transposed_times(block.weighted(scores))
        return float(block.weighted(losses).sum()), gradient.reshape(-1), z

    @np.errstate(over="ignore", invalid="ignore")  # a trial step may be far too long
    def sum_block(self, b: Array, hessian: bool, expected: bool, block: Block[Matrix]) -> Sums:
        loss, gradient, z = self._loss_and_gradient(b, block)
        if not hessian:
            return loss, gradient, None
        return loss, gradient, self._information(block.x, self.probabilities(z), block.weights)

    def _information(self, x: Matrix, p: Array, weights: Array | None) -> Array:
        """A row's curvature is a sum over pairs of classes j < l, with weights p_j p_l."""
        return self._by_pairs(
            x, lambda j: p[j + 1 :] * (p[j] if weights is None else p[j] * weights)
        )

    def _by_pairs(self, x: Matrix, weights: Callable[[int], Array]) -> Array:
        """Σ over pairs of (e_j − e_l)(e_j − e_l)ᵀ ⊗ XᵀWX. `weights(j)` has W for each l > j."""
        if self.classes == 2:
            return np.asarray(x.grams(weights(0))[0])
        result = np.zeros((self.predictors, x.width, self.predictors, x.width))
        for j in range(self.predictors):
            for later, gram in enumerate(x.grams(weights(j)), j):
                result[later, :, later] += gram
                if j:
                    result[j - 1, :, j - 1] += gram
                    result[j - 1, :, later] = result[later, :, j - 1] = -gram
        return result.reshape(self.predictors * x.width, -1)

    def _pair_variances(self, x: Matrix, covariance: Array) -> Iterator[tuple[int, int, Array]]:
        """For each pair of classes, the variance of each row's log-odds between them."""
        c = covariance.reshape(self.predictors, x.width, self.predictors, x.width)
        for b in range(self.predictors):
            yield 0, b + 1, x.quadratic(c[b, :, b])
            for a in range(b):
                yield a + 1, b + 1, x.quadratic(c[a, :, a] + c[b, :, b] - c[a, :, b] - c[b, :, a])

    def block_hessian(self, b: Array, block: Block[Matrix]) -> BlockHessian:
        x, exact = block.x, self.probabilities(compute_log_odds(block, b))
        own = block.weighted(exact * (1 - exact))
        weighted = block.weighted(exact).astype(exact.dtype, copy=False)
        likeliest = cache(lambda: (exact.argmax(axis=0), np.arange(x.rows)))

        def times(v: Array) -> Array:
            change = np.ascontiguousarray(x.times(v))
            change -= change[likeliest()]  # or a probability near 1 would cancel its own digits
            change -= np.einsum("ki,ki->i", exact, change)
            change *= weighted
            return x.transposed_times(change)

        return BlockHessian(times, own, coupling=exact)

    @np.errstate(over="ignore", invalid="ignore")
    def jeffreys(
        self, b: Array, covariance: Array, block: Block[Matrix]
    ) -> tuple[Array, Array | None]:
        """The penalty acts as if each row also held half its leverage as a count of each class.

        The Hessian given is that of these counts. It is not exact, but unlike the information
        alone it is right for a row of leverage 1, such as a level seen once.
        """
        x, p = block.x, self.probabilities(compute_log_odds(block, b))
        counts = np.zeros_like(p)
        for j, later, variance in self._pair_variances(x, covariance):
            counts[[j, later]] += block.weighted(p[j] * p[later] * np.maximum(variance, 0)) / 2
        leverage = counts.sum(axis=0)
        gradient = self.gradient((leverage * p - counts)[1:], x)
        felt = np.flatnonzero(leverage > 0.01 * block.w)  # the others' counts bend nothing
        if not len(felt):
            return gradient, None
        if len(felt) * x.width < 4 * x.rows:
            x, p, leverage = Explicit(x.array(felt)), p[:, felt], leverage[felt]
        return gradient, self._information(x, p, leverage)

    def leverages(self, z: Array, covariance: Array, x: Matrix) -> Array:
        p, pairs = self.probabilities(z), self._pair_variances(x, covariance)
        return np.asarray(sum(p[j] * p[k] * variance for j, k, variance in pairs) / self.predictors)

    def _is_observed(self, y: Array) -> Array:
        return np.asarray(np.arange(self.classes)[:, None] == y)

    def margins(self, z: Array, y: Array) -> Array:
        z = prepend_reference(z)
        return np.where(self._is_observed(y), np.nan, z[y, np.arange(len(y))] - z)

    def constraint_weights(self, z: Array, y: Array) -> Array:
        return np.asarray(self.probabilities(z) * ~self._is_observed(y))

    def rates(self, z: Array, y: Array, change: Array, thresholds: Array) -> Array:
        p, change = self.probabilities(z), prepend_reference(change)
        return np.where(p > 0, change - (p * change).sum(axis=0), 0)

    def constraint_scores(self, shares: Array, y: Array) -> Array:
        return np.asarray((self._is_observed(y) * shares.sum(axis=0) - shares)[1:])

    def constraint_gram(self, weights: Array, x: Matrix, y: Array) -> Array:
        seen = self._is_observed(y)
        return self._by_pairs(x, lambda j: seen[j] * weights[j + 1 :] + seen[j + 1 :] * weights[j])

    def constraint_variances(self, covariance: Array, x: Matrix, y: Array) -> Array:
        result = np.zeros((self.classes, len(y)))
        for j, later, variance in self._pair_variances(x, covariance):
            result[j] += variance * (y == later)
            result[later] += variance * (y == j)
        return result


def prepend_reference(z: Array) -> Array:
    """Put the first class's zeros before the others' log-odds, or coefficients."""
    return np.concatenate([np.zeros((1, *z.shape[1:])), z])


def _subtract_maximum(z: Array) -> Array:
    shifted = np.empty((len(z) + 1, z.shape[1]), z.dtype)
    np.negative(z.max(axis=0, initial=0), out=shifted[0])
    np.add(z, shifted[0], out=shifted[1:])
    # Subnormal numbers are slow, and float32 only steers.
    return np.maximum(shifted, -60, out=shifted) if z.dtype == np.float32 else shifted
