"""Ordered classes with proportional odds: logit P(Y > k) = z − cut_k, where the first cut is 0.

With a and b for those log-odds at the cuts below and above a class, its probability is
g(a) g(−b) (1 − e^(b − a)). So a row's loss is that of two binary outcomes, and a term in the gap
between the cuts. No probability is formed as a difference.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from logitkit.engine.blocks.block import Block
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.matrix import Matrix
from logitkit.engine.responses.binary import sigmoid, softplus
from logitkit.engine.responses.response import BlockHessian, CumulativeLogit, Sums, compute_log_odds


class Ordinal(CumulativeLogit):
    """The thresholds are the cuts after the first. A row's constraints are a and −b."""

    name = "ordinal"

    def __init__(self, classes: int, thresholds: Array | None = None) -> None:
        super().__init__(classes, np.arange(1.0, classes - 1) if thresholds is None else thresholds)
        self.cuts = np.append(0, self.thresholds)
        self.edges = np.concatenate([[-np.inf], self.cuts, [np.inf]])
        # For each class. Cuts out of order have an infinite loss, and any finite derivatives.
        gaps = np.diff(self.edges)
        self.is_valid = bool((gaps > 0).all())
        self.gap_share = -np.expm1(-np.where(gaps > 0, gaps, 1))
        self.gap_slope = np.exp(-np.abs(gaps)) / self.gap_share
        self.gap_curvature = self.gap_slope / self.gap_share

    def start(self, counts: Array) -> Array:
        odds = np.log(np.cumsum(counts[:0:-1])[::-1] / np.cumsum(counts[:-1]))
        return np.append(odds[0], odds[0] - odds[1:])[None]

    def probabilities(self, z: Array) -> Array:
        p, odds = np.repeat(self.gap_share[:, None], z.shape[1], axis=1), z - self.cuts[:, None]
        p[1:] *= sigmoid(odds)
        p[:-1] *= sigmoid(-odds)
        return p

    def class_log_odds(self, z: Array, c: int) -> tuple[Array, Array]:
        y = np.full(z.shape[1], c)
        (loss, scores), margins = self.losses(z, y), self._edge_log_odds(z, y)
        surprise, sure = softplus(margins)
        rest = np.logaddexp(-surprise[0], -surprise[1])  # of the classes below, and those above
        beyond = np.exp(-surprise - rest)
        return -loss - rest, self.constraint_scores(beyond * sure, y) - scores

    def splits(self, z: Array, y: Array) -> Iterator[tuple[Array, Array]]:
        return ((z[0] - cut, y > k) for k, cut in enumerate(self.cuts))

    def export(self, z: Sequence[Any], share: Callable[[list[Any]], Any]) -> Iterator[Any]:
        odds = [z[0] - cut for cut in self.cuts.tolist()]
        above, below = [share([t * -1.0]) for t in odds], [share([t]) for t in odds]
        yield below[0]
        for c in range(1, self.classes - 1):
            yield above[c - 1] * below[c] * float(self.gap_share[c])
        yield above[-1]

    def report(self, b: Array, thresholds: Array) -> tuple[Array, Array]:
        """Return them as in logit P(Y ≤ k) = threshold_k − x·β, with no intercept."""
        cuts = np.concatenate([np.zeros((*thresholds.shape[:-1], 1)), thresholds], axis=-1)
        return b[..., 1:], cuts - b[..., 0, :1]

    def _edge_log_odds(self, z: Array, y: Array) -> Array:
        """Return a and −b, (2, rows), which are infinite at either end of the classes."""
        return np.array([z[0] - self.edges.take(y), self.edges[1:].take(y) - z[0]])

    def _by_cut(self, below: Array, above: Array, y: Array) -> Array:
        """Return (cuts, rows), from each row's values at the cuts below and above its class."""
        rows = below.size
        at = np.broadcast_to(y * np.intp(rows), below.shape).ravel() + np.arange(rows)
        table = np.zeros((self.classes + 1) * rows)
        table[at], table[at + rows] = below.ravel(), above.ravel()
        return table.reshape(self.classes + 1, *below.shape)[1:-1]

    @staticmethod
    def _as_scores(by_cut: Array) -> Array:
        """Return scores, from the derivatives in the log-odds at each cut."""
        scores = -by_cut
        scores[0] = by_cut.sum(axis=0)
        return scores

    def losses(self, z: Array, y: Array) -> tuple[Array, Array]:
        (losses, wrong), slope = softplus(-self._edge_log_odds(z, y)), self.gap_slope.take(y)
        total = losses[0] + losses[1] - np.log(self.gap_share).take(y)
        return total, self._as_scores(self._by_cut(-wrong[0] - slope, wrong[1] + slope, y))

    def curvatures(self, z: Array, y: Array, scores: Array) -> Array:
        beyond = self.constraint_weights(z, y)
        below, above = beyond * (1 - beyond)
        return self._as_scores(self._by_cut(below, above, y))

    def threshold_hessian(self, crossed: Array, block: Block[Matrix]) -> Array:
        counts = np.bincount(block.y, block.weights, self.classes)
        return np.asarray(self._of_gaps(counts * self.gap_curvature) - np.diag(crossed))

    @np.errstate(over="ignore", invalid="ignore")  # a trial step may be far too long
    def sum_block(self, b: Array, hessian: bool, expected: bool, block: Block[Matrix]) -> Sums:
        x, y, z = block.x, block.y, compute_log_odds(block, b)
        losses, wrong = softplus(-self._edge_log_odds(z, y))
        counts, weighted = np.bincount(y, block.weights, self.classes), block.weighted(wrong)
        loss = block.weighted(losses).sum() - counts @ np.log(self.gap_share)
        below, above = (
            np.bincount(y, side, self.classes) + counts * self.gap_slope for side in weighted
        )
        by_column = x.transposed_times(weighted[1:] - weighted[:1])
        gradient, curvature = np.append(by_column, below[2:] - above[1:-1]), None
        if hessian and expected:
            at_cuts, in_gaps = (block.weighted(each) for each in self.expected_weights(z))
            curvature = self._information(x, at_cuts, in_gaps.sum(axis=1))
        elif hessian:
            curvatures = weighted * (1 - wrong)
            curvature = self._information(
                x, self._by_cut(curvatures[0], curvatures[1], y), counts * self.gap_curvature
            )
        return float(loss) if self.is_valid else np.inf, gradient, curvature

    def expected_weights(self, z: Array) -> tuple[Array, Array]:
        """Return each row's Fisher information for the log-odds at each cut, (cuts, rows), and for
        the gap between each class's cuts, (classes, rows)."""
        p, e = self.probabilities(z), np.exp(-np.abs(z - self.cuts[:, None]))
        return (p[:-1] + p[1:]) * e / (1 + e) ** 2, p * self.gap_curvature[:, None]

    def _information(self, x: Matrix, at_cuts: Array, in_gaps: Array) -> Array:
        """Return the information, from weights by cut and row, and by class."""
        result = np.empty((x.width + len(self.thresholds),) * 2)
        result[: x.width, : x.width] = x.grams(at_cuts.sum(axis=0)[None])[0]
        if len(self.thresholds):
            edge = np.hstack(
                [
                    -x.transposed_times(at_cuts[1:]),
                    self._of_gaps(in_gaps) + np.diag(at_cuts[1:].sum(axis=1)),
                ]
            )
            result[x.width :], result[:, x.width :] = edge, edge.T
        return result

    @property
    def _gaps(self) -> Array:
        """(middle classes, thresholds): each one's gap, as a function of the thresholds."""
        return np.eye(len(self.thresholds)) - np.eye(len(self.thresholds), k=-1)

    def _of_gaps(self, weights: Array) -> Array:
        return np.asarray(self._gaps.T * weights[1:-1] @ self._gaps)

    def block_hessian(self, b: Array, block: Block[Matrix]) -> BlockHessian:
        x, y, wrong = block.x, block.y, self.constraint_weights(compute_log_odds(block, b), block.y)
        curvatures = block.weighted(wrong * (1 - wrong))
        gaps = self._of_gaps(np.bincount(y, block.weights, self.classes) * self.gap_curvature)

        def times(v: Array) -> Array:
            thresholds = v[0, x.width :].astype(float)
            change = np.nan_to_num(
                self.with_thresholds(thresholds).margins(x.times(v[:, : x.width]), y)
            )
            result = self.gradient(self.constraint_scores(curvatures * change, y), x)
            result[x.width :] += gaps @ thresholds
            return result[None]

        of_cuts = self._by_cut(curvatures[0], curvatures[1], y)[1:].sum(axis=1) + gaps.diagonal()
        return BlockHessian(times, curvatures.sum(axis=0)[None], of_cuts)

    def jeffreys(
        self, b: Array, covariance: Array, block: Block[Matrix]
    ) -> tuple[Array, Array | None]:
        """The derivative of tr(covariance × information) with the covariance held. That trace is
        Σ p_c D_c, where D_c is the same trace of the Hessian of a row in class c."""
        x, z, width = block.x, compute_log_odds(block, b), block.x.width
        variances = np.tile(x.quadratic(covariance[:width, :width]), (len(self.cuts), 1))
        if len(self.thresholds):
            variances[1:] += covariance.diagonal()[width:, None] - 2 * x.times(
                covariance[width:, :width]
            )
        of_gaps = np.pad(((self._gaps @ covariance[width:, width:]) * self._gaps).sum(axis=1), 1)
        odds, p = z - self.cuts[:, None], self.probabilities(z)
        above, below = sigmoid(odds), sigmoid(-odds)
        at_cuts = above * below * variances.clip(0)
        in_gaps = (self.gap_curvature * of_gaps)[:, None]
        traces = np.pad(at_cuts, ((1, 0), (0, 0))) + np.pad(at_cuts, ((0, 1), (0, 0))) + in_gaps
        counts = (p[:-1] + p[1:]) * at_cuts
        shrinking = p * in_gaps * (1 + 2 * self.gap_slope[:, None])
        slopes = (
            above * below * np.diff(traces, axis=0)
            + counts * (below - above)
            - np.diff(shrinking, axis=0)
        )
        gradient = self.gradient(self._as_scores(block.weighted(slopes / -2)), x)
        if not (counts > 0.01).any():
            return gradient, None
        return gradient, self._information(
            x, block.weighted(counts * above * below), np.zeros(self.classes)
        )

    def leverages(self, z: Array, covariance: Array, x: Matrix) -> Array:
        """On the row's log-odds, taken as a mean over the cuts by their information."""
        weights = self.expected_weights(z)[0]
        total = np.maximum(weights.sum(axis=0), 1e-300)
        return np.asarray(self.variances(self._as_scores(weights), covariance, x) / total)

    def margins(self, z: Array, y: Array) -> Array:
        return np.where([y > 0, y < self.classes - 1], self._edge_log_odds(z, y), np.nan)

    def constraint_weights(self, z: Array, y: Array) -> Array:
        return sigmoid(-self._edge_log_odds(z, y))

    def rates(self, z: Array, y: Array, change: Array, thresholds: Array) -> Array:
        """The gap between a row's cuts is a third constraint, which the other two imply."""
        moves, wrong = (
            np.nan_to_num(self.with_thresholds(thresholds).margins(change, y)),
            self.constraint_weights(z, y),
        )
        of_gaps = np.where(self.gap_slope > 0, -1 / self.gap_share, 0).take(y) * moves.sum(axis=0)
        return np.vstack([np.where(wrong > 0, (wrong - 1) * moves, 0), of_gaps])

    def constraint_scores(self, shares: Array, y: Array) -> Array:
        return self._as_scores(self._by_cut(shares[0], -shares[1], y))

    def constraint_gram(self, weights: Array, x: Matrix, y: Array) -> Array:
        return self._information(x, self._by_cut(weights[0], weights[1], y), np.zeros(self.classes))
