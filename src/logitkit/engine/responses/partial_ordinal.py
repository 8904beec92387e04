"""Ordered classes with a linear predictor for each cut: logit P(Y > k) = z_k.

A row's loss has the form in `ordinal`: two binary outcomes, and a term in the gap between the
log-odds at the cuts below and above its class. Here each row has its own gaps.

Nothing keeps the z_k in order. A row where two of them cross has no distribution over the classes.
Its likelihood is still defined if the two cuts of its own class are in order.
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

# Added to a probability so that its log is finite.
_TINY = 1e-300


def _pad(z: Array) -> Array:
    """Return the log-odds between ∞ and −∞, so that class c lies between entries c and c + 1."""
    return np.pad(z, ((1, 1), (0, 0)), constant_values=((np.inf, -np.inf), (0, 0)))


@np.errstate(all="ignore")
def _differentiate_gaps(gaps: Array) -> tuple[Array, Array]:
    """Return the derivative of log(1 − e^−gap), and minus its second derivative. Both are 0 where
    the cuts cross."""
    slopes = np.where(gaps > 0, 1 / np.expm1(gaps), 0)
    return slopes, slopes * (1 + slopes)


class PartialOrdinal(Response):
    """Ordered classes whose odds need not be proportional.

    It is fitted by Newton's method from the proportional-odds optimum. It supports neither
    penalties nor proofs of separation.
    """

    name = "partial ordinal"

    def __init__(self, classes: int, thresholds: Array | None = None) -> None:
        super().__init__(classes)
        self.predictors = classes - 1

    def start(self, counts: Array) -> Array:
        intercept, *thresholds = Ordinal(self.classes).start(counts)[0]
        return np.asarray(intercept - np.array([0, *thresholds])[:, None])

    def find_crossed(self, z: Array) -> Array:
        return np.asarray((np.diff(z, axis=0) > 0).any(axis=0))

    @np.errstate(over="ignore")
    def probabilities(self, z: Array) -> Array:
        """A class whose cuts cross gets 0."""
        padded = _pad(z)
        below, above = padded[:-1], padded[1:]
        return np.asarray(sigmoid(below) * sigmoid(-above) * -np.expm1(above - below).clip(max=0))

    def class_log_odds(self, z: Array, c: int) -> tuple[Array, Array]:
        """The derivative of logit p is that of log p over 1 − p, which is the sum of the tails."""
        loss, scores = self.losses(z, np.full(z.shape[1], c))
        padded = _pad(z)
        rest = sigmoid(-padded[c]) + sigmoid(padded[c + 1]) + _TINY
        return -loss - np.log(rest), -scores / rest

    def splits(self, z: Array, y: Array) -> Iterator[tuple[Array, Array]]:
        return ((at_cut, y > k) for k, at_cut in enumerate(z))

    def export(self, z: Sequence[Any], share: Callable[[list[Any]], Any]) -> Iterator[Any]:
        above = [share([at_cut * -1.0]) for at_cut in z]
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
        """Return an array of shape (cuts, rows) that has each row's two values at the cuts below
        and above its class, and 0 at its other cuts."""
        cuts = np.arange(self.predictors)[:, None]
        return np.asarray(below * (y == cuts + 1) + above * (y == cuts))

    @np.errstate(all="ignore")
    def losses(self, z: Array, y: Array) -> tuple[Array, Array]:
        below, above = self._read_sides(z, y)
        gaps = below - above
        binary_losses, tails = softplus(np.array([-below, above]))
        gap_slopes = _differentiate_gaps(gaps)[0]
        losses = binary_losses.sum(axis=0) - np.log(-np.expm1(-gaps.clip(0)))
        return losses, self._place_by_cut(-tails[0] - gap_slopes, tails[1] + gap_slopes, y)

    @np.errstate(all="ignore")
    def sum_block(self, b: Array, hessian: bool, expected: bool, block: Block[Matrix]) -> Sums:
        z = compute_log_odds(block, b)
        losses, scores = self.losses(z, block.y)
        loss = float(losses @ block.w)
        gradient = self.gradient(block.weighted(scores), block.x)
        if not hessian:
            return loss, gradient, None
        if expected:
            class_shares = self.probabilities(z)
        else:
            class_shares = np.arange(self.classes)[:, None] == block.y
        return loss, gradient, self._information(block.x, z, class_shares * block.w)

    def _information(self, x: Matrix, z: Array, class_weights: Array) -> Array:
        """Return the Hessian for rows that have these weights in each class, (classes, rows).

        A cut has curvature from the binary outcomes and the gaps of the two classes beside it. Only
        a gap ties two cuts together, so the Hessian is block-tridiagonal.
        """
        in_gaps = class_weights * _differentiate_gaps(-np.diff(_pad(z), axis=0))[1]
        at_cuts = (class_weights[:-1] + class_weights[1:]) * sigmoid(z) * sigmoid(-z)
        cuts = np.arange(self.predictors)
        lower, upper = cuts[:-1], cuts[1:]
        blocks = np.zeros((self.predictors, x.width, self.predictors, x.width))
        blocks[cuts, :, cuts] = x.grams(at_cuts + in_gaps[:-1] + in_gaps[1:])
        blocks[upper, :, lower] = blocks[lower, :, upper] = -x.grams(in_gaps[1:-1])
        return blocks.reshape(self.predictors * x.width, -1)

    def leverages(self, z: Array, covariance: Array, x: Matrix) -> Array:
        """Return tr(covariance × the row's information), divided by the number of predictors.

        That information is Σ p_c ggᵀ, where g is the gradient that the row would have in class c.
        """
        by_class = (
            p * self.variances(self.losses(z, np.full(len(p), c))[1], covariance, x)
            for c, p in enumerate(self.probabilities(z))
        )
        return np.asarray(sum(by_class) / self.predictors)

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("Penalties and proofs of separation need proportional odds.")

    block_hessian = jeffreys = margins = rates = _refuse
    constraint_weights = constraint_scores = constraint_gram = _refuse
