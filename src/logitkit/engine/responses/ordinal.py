"""Ordered classes with proportional odds: logit P(Y > k) = z − cut_k, where the first cut is 0.

With a and b for those log-odds at the cuts below and above a class, its probability is

    σ(a) − σ(b) = σ(a) σ(−b) (1 − e^−gap),    where gap = a − b and σ is the sigmoid.

The product keeps the digits that the difference would lose. It also makes a row's loss

    softplus(−a) + softplus(b) − log(1 − e^−gap),

which is that of two binary outcomes, and a term that depends only on the thresholds. The *tails* of
a row are σ(−a) and σ(b): the probabilities of a lower and of a higher class than its own.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from logitkit.engine.blocks.block import Block
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.matrix import Matrix
from logitkit.engine.responses.binary import sigmoid, softplus
from logitkit.engine.responses.response import BlockHessian, CumulativeLogit, Sums, compute_log_odds

# If no pseudo-count of Firth's penalty is above this, the penalty's Hessian is left out.
_NEGLIGIBLE_COUNT = 0.01

# A floor that keeps a divisor from being 0.
_TINY = 1e-300


class Ordinal(CumulativeLogit):
    """The proportional-odds response. A row's constraints are a and −b.

    Attributes:
        thresholds: The cuts after the first, shape (classes − 2,).
        cuts: All the cuts, shape (classes − 1,).
        edges: The cuts between −∞ and ∞, so that class c lies between edges c and c + 1.
        gap_share: 1 − e^−gap for each class, shape (classes,). It is 1 for the two end classes.
        gap_slope: The derivative of log(gap_share) in the gap, shape (classes,).
        gap_curvature: Minus the second derivative of the same, shape (classes,).
    """

    name = "ordinal"

    def __init__(self, classes: int, thresholds: Array | None = None) -> None:
        super().__init__(classes, np.arange(1.0, classes - 1) if thresholds is None else thresholds)
        self.cuts = np.append(0, self.thresholds)
        self.edges = np.concatenate([[-np.inf], self.cuts, [np.inf]])
        gaps = np.diff(self.edges)
        self.is_valid = bool((gaps > 0).all())
        # Cuts out of order have an infinite loss, so their derivatives need only be finite.
        self.gap_share = -np.expm1(-np.where(gaps > 0, gaps, 1))
        self.gap_slope = np.exp(-np.abs(gaps)) / self.gap_share
        self.gap_curvature = self.gap_slope / self.gap_share

    def start(self, counts: Array) -> Array:
        above_cut = np.cumsum(counts[:0:-1])[::-1]
        below_cut = np.cumsum(counts[:-1])
        log_odds = np.log(above_cut / below_cut)
        intercept = log_odds[0]  # as the first cut is 0
        return np.append(intercept, intercept - log_odds[1:])[None]

    def probabilities(self, z: Array) -> Array:
        log_odds = z - self.cuts[:, None]
        p = np.repeat(self.gap_share[:, None], z.shape[1], axis=1)
        p[1:] *= sigmoid(log_odds)
        p[:-1] *= sigmoid(-log_odds)
        return p

    def class_log_odds(self, z: Array, c: int) -> tuple[Array, Array]:
        """They are log p_c − log(1 − p_c), where 1 − p_c is the sum of the two tails.

        The log of a tail is −softplus(m) for its constraint m, and so has the derivative −σ(m).
        """
        y = np.full(z.shape[1], c)
        loss, scores = self.losses(z, y)
        minus_log_tails, slopes = softplus(self._edge_log_odds(z, y))
        log_rest = np.logaddexp(-minus_log_tails[0], -minus_log_tails[1])
        shares_of_rest = np.exp(-minus_log_tails - log_rest)
        return -loss - log_rest, self.constraint_scores(shares_of_rest * slopes, y) - scores

    def splits(self, z: Array, y: Array) -> Iterator[tuple[Array, Array]]:
        return ((z[0] - cut, y > k) for k, cut in enumerate(self.cuts))

    def export(self, z: Sequence[Any], share: Callable[[list[Any]], Any]) -> Iterator[Any]:
        log_odds = [z[0] - cut for cut in self.cuts.tolist()]
        above = [share([at_cut * -1.0]) for at_cut in log_odds]
        below = [share([at_cut]) for at_cut in log_odds]
        yield below[0]
        for c in range(1, self.classes - 1):
            yield above[c - 1] * below[c] * float(self.gap_share[c])
        yield above[-1]

    def report(self, b: Array, thresholds: Array) -> tuple[Array, Array]:
        """Return them as in logit P(Y ≤ k) = threshold_k − x·β, with no intercept."""
        cuts = np.concatenate([np.zeros((*thresholds.shape[:-1], 1)), thresholds], axis=-1)
        return b[..., 1:], cuts - b[..., 0, :1]

    def _edge_log_odds(self, z: Array, y: Array) -> Array:
        """Return a and −b, shape (2, rows). Each is ∞ where the class has no cut on that side."""
        return np.array([z[0] - self.edges.take(y), self.edges[1:].take(y) - z[0]])

    def _by_cut(self, below: Array, above: Array, y: Array) -> Array:
        """Return an array of shape (cuts, rows) that has each row's two values at the cuts below
        and above its class, and 0 at its other cuts."""
        rows = below.size
        # Fill a flat table of shape (edges, rows), then drop the two infinite edges.
        lower_edges = np.broadcast_to(y * np.intp(rows), below.shape).ravel() + np.arange(rows)
        table = np.zeros((self.classes + 1) * rows)
        table[lower_edges] = below.ravel()
        table[lower_edges + rows] = above.ravel()
        return table.reshape(self.classes + 1, *below.shape)[1:-1]

    @staticmethod
    def _as_scores(by_cut: Array) -> Array:
        """Return the derivatives in z and the thresholds, from those in the log-odds at each cut.

        z raises the log-odds at every cut, and a threshold lowers those at its own. The first cut
        is fixed, so z takes its place in the array.
        """
        scores = -by_cut
        scores[0] = by_cut.sum(axis=0)
        return scores

    def losses(self, z: Array, y: Array) -> tuple[Array, Array]:
        binary_losses, tails = softplus(-self._edge_log_odds(z, y))
        gap_slope = self.gap_slope.take(y)
        losses = binary_losses[0] + binary_losses[1] - np.log(self.gap_share).take(y)
        by_cut = self._by_cut(-tails[0] - gap_slope, tails[1] + gap_slope, y)
        return losses, self._as_scores(by_cut)

    def curvatures(self, z: Array, y: Array, scores: Array) -> Array:
        """z does not change the gap, so only the two binary outcomes contribute."""
        tails = self.constraint_weights(z, y)
        below, above = tails * (1 - tails)
        return self._as_scores(self._by_cut(below, above, y))

    def threshold_hessian(self, crossed: Array, block: Block[Matrix]) -> Array:
        """A binary outcome depends on z − cut, so its curvature in the cut is minus `crossed`."""
        counts = np.bincount(block.y, block.weights, self.classes)
        return np.asarray(self._gap_hessian(counts * self.gap_curvature) - np.diag(crossed))

    @np.errstate(over="ignore", invalid="ignore")  # a trial step may be far too long
    def sum_block(self, b: Array, hessian: bool, expected: bool, block: Block[Matrix]) -> Sums:
        """The thresholds' derivatives are summed by class, which is quicker than from `losses`."""
        x, y = block.x, block.y
        z = compute_log_odds(block, b)
        binary_losses, tails = softplus(-self._edge_log_odds(z, y))
        counts = np.bincount(y, block.weights, self.classes)
        loss = block.weighted(binary_losses).sum() - counts @ np.log(self.gap_share)

        # A class's loss rises with its lower cut by the first of these, and falls with its upper
        # cut by the second. Cut k is the lower cut of class k + 1, and the upper cut of class k.
        weighted_tails = block.weighted(tails)
        in_lower_cut, in_upper_cut = (
            np.bincount(y, tail, self.classes) + counts * self.gap_slope for tail in weighted_tails
        )
        by_column = x.transposed_times(weighted_tails[1:] - weighted_tails[:1])
        gradient = np.append(by_column, in_lower_cut[2:] - in_upper_cut[1:-1])

        information = None
        if hessian and expected:
            at_cuts, in_gaps = (block.weighted(each) for each in self.expected_weights(z))
            information = self._information(x, at_cuts, in_gaps.sum(axis=1))
        elif hessian:
            curvatures = weighted_tails * (1 - tails)
            at_cuts = self._by_cut(curvatures[0], curvatures[1], y)
            information = self._information(x, at_cuts, counts * self.gap_curvature)
        return float(loss) if self.is_valid else np.inf, gradient, information

    def expected_weights(self, z: Array) -> tuple[Array, Array]:
        """Return each row's Fisher information for the log-odds at each cut, (cuts, rows), and for
        the gap between each class's cuts, (classes, rows).

        A cut has the curvature σ(1 − σ) = e / (1 + e)² if the row is in a class next to it.
        """
        p = self.probabilities(z)
        e = np.exp(-np.abs(z - self.cuts[:, None]))
        return (p[:-1] + p[1:]) * e / (1 + e) ** 2, p * self.gap_curvature[:, None]

    def _information(self, x: Matrix, at_cuts: Array, in_gaps: Array) -> Array:
        """Return the Hessian in the coefficients and the thresholds, by the chain rule.

        `at_cuts`, (cuts, rows), has the curvature in the log-odds at each cut. `in_gaps`,
        (classes,), has the total curvature in each class's gap.
        """
        result = np.empty((x.width + len(self.thresholds),) * 2)
        result[: x.width, : x.width] = x.grams(at_cuts.sum(axis=0)[None])[0]
        if len(self.thresholds):
            with_columns = -x.transposed_times(at_cuts[1:])
            among_thresholds = self._gap_hessian(in_gaps) + np.diag(at_cuts[1:].sum(axis=1))
            border = np.hstack([with_columns, among_thresholds])
            result[x.width :] = border
            result[:, x.width :] = border.T
        return result

    @property
    def _gap_jacobian(self) -> Array:
        """Return the derivatives of the finite gaps, shape (classes − 2, thresholds)."""
        return np.eye(len(self.thresholds)) - np.eye(len(self.thresholds), k=-1)

    def _gap_hessian(self, curvatures: Array) -> Array:
        """Return the Hessian in the thresholds, given the curvature in each class's gap."""
        return np.asarray(self._gap_jacobian.T * curvatures[1:-1] @ self._gap_jacobian)

    def block_hessian(self, b: Array, block: Block[Matrix]) -> BlockHessian:
        x, y = block.x, block.y
        tails = self.constraint_weights(compute_log_odds(block, b), y)
        curvatures = block.weighted(tails * (1 - tails))
        counts = np.bincount(y, block.weights, self.classes)
        gap_hessian = self._gap_hessian(counts * self.gap_curvature)

        def times(v: Array) -> Array:
            # The constraints are linear, so their values at v are their changes along v.
            thresholds = v[0, x.width :].astype(float)
            margins = self.with_thresholds(thresholds).margins(x.times(v[:, : x.width]), y)
            changes = np.nan_to_num(margins)
            result = self.gradient(self.constraint_scores(curvatures * changes, y), x)
            result[x.width :] += gap_hessian @ thresholds
            return result[None]

        at_cuts = self._by_cut(curvatures[0], curvatures[1], y)
        return BlockHessian(
            times,
            lambda: curvatures.sum(axis=0)[None],
            of_thresholds=at_cuts[1:].sum(axis=1) + gap_hessian.diagonal(),
        )

    def jeffreys(
        self, b: Array, covariance: Array, block: Block[Matrix]
    ) -> tuple[Array, Array | None]:
        """The gradient is that of −½ tr(covariance × information), with the covariance fixed.

        A row's part in that trace is Σ p_c D_c, where D_c is the same trace for the Hessian of a
        row in class c. D_c sums curvature × variance over the class's two cuts and its gap. So the
        log-odds at a cut act in three ways: on the probabilities of the classes beside it, on the
        cut's curvature, and on the curvatures of those classes' gaps.

        The Hessian returned treats the trace at each cut as a count of binary outcomes there.
        """
        x = block.x
        z = compute_log_odds(block, b)
        cut_variances, gap_variances = self._cut_and_gap_variances(x, covariance)
        p = self.probabilities(z)
        log_odds = z - self.cuts[:, None]
        above = sigmoid(log_odds)
        below = sigmoid(-log_odds)

        at_cuts = above * below * cut_variances.clip(0)
        in_gaps = (self.gap_curvature * gap_variances)[:, None]
        traces = np.pad(at_cuts, ((1, 0), (0, 0))) + np.pad(at_cuts, ((0, 1), (0, 0))) + in_gaps
        counts = (p[:-1] + p[1:]) * at_cuts

        through_probabilities = above * below * np.diff(traces, axis=0)
        through_cuts = counts * (below - above)
        # The derivative of log(gap_curvature) in the gap is −(1 + 2 gap_slope).
        through_gaps = np.diff(p * in_gaps * (1 + 2 * self.gap_slope[:, None]), axis=0)
        slopes = through_probabilities + through_cuts - through_gaps
        gradient = self.gradient(self._as_scores(block.weighted(slopes / -2)), x)
        if not (counts > _NEGLIGIBLE_COUNT).any():
            return gradient, None
        curvatures = block.weighted(counts * above * below)
        return gradient, self._information(x, curvatures, in_gaps=np.zeros(self.classes))

    def _cut_and_gap_variances(self, x: Matrix, covariance: Array) -> tuple[Array, Array]:
        """Return the variance of each row's z − cut, shape (cuts, rows), and of each class's gap,
        shape (classes,). The two infinite gaps get 0."""
        width = x.width
        at_cuts = np.tile(x.quadratic(covariance[:width, :width]), (len(self.cuts), 1))
        if len(self.thresholds):
            with_z = x.times(covariance[width:, :width])
            at_cuts[1:] += covariance.diagonal()[width:, None] - 2 * with_z
        jacobian = self._gap_jacobian
        in_gaps = ((jacobian @ covariance[width:, width:]) * jacobian).sum(axis=1)
        return at_cuts, np.pad(in_gaps, 1)

    def leverages(self, z: Array, covariance: Array, x: Matrix) -> Array:
        """Return a row's information times the variance of its log-odds, as for a binary outcome.

        The row's log-odds are here the mean of those at the cuts, weighted by their information.
        """
        weights = self.expected_weights(z)[0]
        total = np.maximum(weights.sum(axis=0), _TINY)
        return np.asarray(self.variances(self._as_scores(weights), covariance, x) / total)

    def margins(self, z: Array, y: Array) -> Array:
        return np.where([y > 0, y < self.classes - 1], self._edge_log_odds(z, y), np.nan)

    def constraint_weights(self, z: Array, y: Array) -> Array:
        """Return the tails, shape (2, rows)."""
        return sigmoid(-self._edge_log_odds(z, y))

    def rates(self, z: Array, y: Array, change: Array, thresholds: Array) -> Array:
        """The gap is a third constraint, the sum of the other two, whose weight is `gap_slope`.

        In its own constraint, the log of a tail has the derivative tail − 1, and the log of
        `gap_slope` has the derivative −1 / `gap_share`.
        """
        changes = np.nan_to_num(self.with_thresholds(thresholds).margins(change, y))
        tails = self.constraint_weights(z, y)
        of_tails = np.where(tails > 0, (tails - 1) * changes, 0)
        of_gaps = np.where(self.gap_slope > 0, -1 / self.gap_share, 0).take(y) * changes.sum(axis=0)
        return np.vstack([of_tails, of_gaps])

    def constraint_scores(self, shares: Array, y: Array) -> Array:
        return self._as_scores(self._by_cut(shares[0], -shares[1], y))

    def constraint_gram(self, weights: Array, x: Matrix, y: Array) -> Array:
        at_cuts = self._by_cut(weights[0], weights[1], y)
        return self._information(x, at_cuts, in_gaps=np.zeros(self.classes))
