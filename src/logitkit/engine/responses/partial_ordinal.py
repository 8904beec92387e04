"""Ordered classes with a linear predictor for each cut: logit P(Y > k) = z_k.

Nothing keeps those in order. A row where they cross has no probabilities, though its own class
may have a likelihood.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NoReturn

import numpy as np

from logitkit.engine.blocks.block import Block
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.matrix import Matrix
from logitkit.engine.responses.binary import sigmoid, softplus
from logitkit.engine.responses.ordinal import Ordinal
from logitkit.engine.responses.response import Response, Sums, compute_log_odds


def _pad(z: Array) -> Array:
    """Return the log-odds with those of the cuts beyond either end, (classes + 1, rows)."""
    return np.pad(z, ((1, 1), (0, 0)), constant_values=((np.inf, -np.inf), (0, 0)))


@np.errstate(all="ignore")
def _differentiate_gaps(gaps: Array) -> tuple[Array, Array]:
    """Return minus the first, and the second derivative of −log(1 − e^−gap); 0 where cuts cross."""
    slopes = np.where(gaps > 0, 1 / np.expm1(gaps), 0)
    return slopes, slopes * (1 + slopes)


class PartialOrdinal(Response):
    """It is fitted from the proportional-odds optimum, by Newton's method with no penalty."""

    name = "partial ordinal"

    def __init__(self, classes: int, thresholds: Array | None = None) -> None:
        super().__init__(classes)
        self.predictors = classes - 1

    def start(self, counts: Array) -> Array:
        first, *gaps = Ordinal(self.classes).start(counts)[0]
        return np.asarray(first - np.array([0, *gaps])[:, None])

    def find_crossed(self, z: Array) -> Array:
        return np.asarray((np.diff(z, axis=0) > 0).any(axis=0))

    @np.errstate(over="ignore")
    def probabilities(self, z: Array) -> Array:
        """A class whose cuts cross gets 0."""
        below, above = _pad(z)[:-1], _pad(z)[1:]
        return np.asarray(sigmoid(below) * sigmoid(-above) * -np.expm1(above - below).clip(max=0))

    def class_log_odds(self, z: Array, c: int) -> tuple[Array, Array]:
        loss, scores = self.losses(z, np.full(z.shape[1], c))
        rest = sigmoid(-_pad(z)[c]) + sigmoid(_pad(z)[c + 1]) + 1e-300
        return -loss - np.log(rest), -scores / rest

    def splits(self, z: Array, y: Array) -> Iterator[tuple[Array, Array]]:
        return ((at_cut, y > k) for k, at_cut in enumerate(z))

    def export(self, z: Sequence[Any], share: Callable[[list[Any]], Any]) -> Iterator[Any]:
        above = [share([t * -1.0]) for t in z]
        yield share([z[0]])
        yield from (this - higher for this, higher in pairwise(above))
        yield above[-1]

    def report(self, b: Array, thresholds: Array) -> tuple[Array, Array]:
        """Return them as in logit P(Y ≤ k) = threshold_k − x·β_k, with no intercept."""
        return b[..., 1:], -b[..., 0]

    def _read_sides(self, z: Array, y: Array) -> Array:
        """Return the log-odds at the cuts below and above each row's class, (2, rows)."""
        return np.take_along_axis(_pad(z), np.array([y, y + np.intp(1)]), 0)

    def _place_by_cut(self, below: Array, above: Array, y: Array) -> Array:
        cuts = np.arange(self.predictors)[:, None]
        return np.asarray(below * (y == cuts + 1) + above * (y == cuts))

    @np.errstate(all="ignore")
    def losses(self, z: Array, y: Array) -> tuple[Array, Array]:
        below, above = self._read_sides(z, y)
        (losses, wrong), gaps = softplus(np.array([-below, above])), below - above
        slopes = _differentiate_gaps(gaps)[0]
        total = losses.sum(axis=0) - np.log(-np.expm1(-gaps.clip(0)))
        return total, self._place_by_cut(-wrong[0] - slopes, wrong[1] + slopes, y)

    @np.errstate(all="ignore")
    def sum_block(self, b: Array, hessian: bool, expected: bool, block: Block[Matrix]) -> Sums:
        x, z = block.x, compute_log_odds(block, b)
        losses, scores = self.losses(z, block.y)
        loss, gradient = float(losses @ block.w), self.gradient(block.weighted(scores), x)
        if not hessian:
            return loss, gradient, None
        seen = self.probabilities(z) if expected else np.arange(self.classes)[:, None] == block.y
        shares, k = seen * block.w, np.arange(self.predictors)
        in_gaps = shares * _differentiate_gaps(-np.diff(_pad(z), axis=0))[1]
        at_cuts = (shares[:-1] + shares[1:]) * sigmoid(z) * sigmoid(-z)
        curvature = np.zeros((self.predictors, x.width) * 2)  # tridiagonal in the cuts
        curvature[k, :, k] = x.grams(at_cuts + in_gaps[:-1] + in_gaps[1:])
        curvature[k[1:], :, k[:-1]] = curvature[k[:-1], :, k[1:]] = -x.grams(in_gaps[1:-1])
        return loss, gradient, curvature.reshape(len(gradient), -1)

    def leverages(self, z: Array, covariance: Array, x: Matrix) -> Array:
        by_class = (
            p * self.variances(self.losses(z, np.full(len(p), c))[1], covariance, x)
            for c, p in enumerate(self.probabilities(z))
        )
        return np.asarray(sum(by_class) / self.predictors)

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("Penalties and proofs of separation need proportional odds.")

    block_hessian = jeffreys = margins = rates = _refuse
    constraint_weights = constraint_scores = constraint_gram = _refuse
