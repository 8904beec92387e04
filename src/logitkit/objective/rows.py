"""The likelihood of each row. Log-odds `z` are (classes − 1, rows), against the first class."""

from collections.abc import Callable, Iterator

import numpy as np

from logitkit.blocks import Array
from logitkit.blocks.block import Block
from logitkit.blocks.matrix import Matrix


def log_odds(block: Block[Matrix], coefficients: Array) -> Array:
    z = block.x.times(coefficients)
    return z if block.offset is None else z + block.offset


def with_reference(z: Array) -> Array:
    return np.concatenate([np.zeros((1, *z.shape[1:])), z])


def probabilities(z: Array) -> Array:
    """(classes, rows). No exponent is above 0, so nothing overflows and nothing is clipped."""
    e = _shifted(z)
    np.exp(e, out=e)
    e *= 1 / e.sum(axis=0)
    return e


def _shifted(z: Array) -> Array:
    shifted = np.empty((len(z) + 1, z.shape[1]))
    np.negative(z.max(axis=0, initial=0), out=shifted[0])
    np.add(z, shifted[0], out=shifted[1:])
    return shifted


def losses(z: Array, y: Array) -> tuple[Array, Array]:
    """Each row's log-loss, and its derivative p − y by each of the log-odds.

    1 − p is always formed as the sum of the other classes' shares, which keeps its digits.
    """
    if len(z) == 1:
        sign = 1.0 - 2.0 * y
        against = sign * z[0]
        e = np.exp(-np.abs(against))
        wrong = np.maximum(e, against > 0) / (1 + e)
        return np.log1p(e) + np.maximum(against, 0), (sign * wrong)[None]
    e = _shifted(z)
    flat, observed = e.reshape(-1), y * np.intp(len(y)) + np.arange(len(y))
    own = flat[observed]
    np.exp(e, out=e)
    flat[observed] = 0
    others = e.sum(axis=0)
    total = others + np.exp(own)
    flat[observed] = -others
    e[1:] *= 1 / total
    return np.log(total) - own, e[1:]


def pair_weights(p: Array, weights: Array | None) -> Callable[[int], Array]:
    """A row's curvature is a sum over pairs of classes j < l, with weights p_j p_l."""
    return lambda j: p[j + 1 :] * (p[j] if weights is None else p[j] * weights)


def information(x: Matrix, classes: int, pairs: Callable[[int], Array]) -> Array:
    """Σ over pairs of (e_j − e_l)(e_j − e_l)ᵀ ⊗ XᵀWX. `pairs(j)` has the weights for each l > j."""
    if classes == 2:
        return np.asarray(x.grams(pairs(0))[0])
    result = np.zeros((classes - 1, x.width, classes - 1, x.width))
    for j in range(classes - 1):
        for later, gram in enumerate(x.grams(pairs(j)), j):
            result[later, :, later] += gram
            if j:
                result[j - 1, :, j - 1] += gram
                result[j - 1, :, later] = result[later, :, j - 1] = -gram
    return result.reshape((classes - 1) * x.width, -1)


def pair_variances(x: Matrix, covariance: Array) -> Iterator[tuple[int, int, Array]]:
    """For each pair of classes, the variance of every row's log-odds of one against the other."""
    k = len(covariance) // x.width
    c = covariance.reshape(k, x.width, k, x.width)
    for b in range(k):
        yield 0, b + 1, x.quadratic(c[b, :, b])
        for a in range(b):
            yield a + 1, b + 1, x.quadratic(c[a, :, a] + c[b, :, b] - c[a, :, b] - c[b, :, a])
