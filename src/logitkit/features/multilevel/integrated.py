"""The marginal likelihood of a model with a normal random intercept."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from logitkit.engine.blocks.block import Block
from logitkit.engine.blocks.runs import Runs
from logitkit.engine.likelihoods.likelihood import OfBlock
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.matrix import Matrix
from logitkit.engine.responses.response import CumulativeLogit, Sums, compute_log_odds
from logitkit.features.multilevel.marginal import Marginal
from logitkit.features.multilevel.quadrature import Integrands, Rule


class Integrated(Marginal):
    """One intercept for each group, whose standard deviation is the last parameter."""

    hessian_cost = 0.0

    def bind(self, theta: Array) -> "GroupModel":
        """Return the model at `theta`."""
        response, b = self.unpack(theta)
        assert isinstance(response, CumulativeLogit)
        return GroupModel(response, b, float(theta[-1]))

    def bind_sums(self, theta: Array, hessian: bool, expected: bool) -> OfBlock[Sums]:
        return partial(self.bind(theta).sum_block, hessian)

    def bind_scores(self, theta: Array) -> OfBlock[Array]:
        return self.bind(theta).score_rows


class GroupModel(NamedTuple):
    """A response whose linear predictor is x·b + sd × u, with a standard normal u for each group.

    So the standard deviation is the coefficient of u, and its score is u times the intercept's.
    """

    response: CumulativeLogit
    b: Array
    sd: float

    @np.errstate(over="ignore", invalid="ignore")
    def sum_block(self, hessian: bool, block: Block[Matrix]) -> Sums:
        """Return the loss, its gradient and any Hessian. The Hessian is the posterior mean of that
        given u, less the posterior variance of the score (Louis, 1982)."""
        x, count = block.x, 2 + len(self.response.thresholds)
        loss, scores, curvatures = 0.0, np.empty((count, x.rows)), np.empty((2 * count - 1, x.rows))
        score_variance = np.zeros((x.width + count - 1,) * 2)
        for groups in self._batch(block):
            rule, (_, span, _, real) = groups.choose_rule(), groups.batch
            loss -= rule.log_likelihoods.sum()
            scores[:, span] = _average_scores(rule)[:, real]
            if hessian:
                means = rule.average(groups.curvatures(rule), 3)[:, :, real]
                curvatures[:, span] = np.vstack([means[0], means[1], means[2, :1]])
                score_variance += _sum_score_variances(groups, rule, x)
        gradient = self.response.gradient(block.weighted(scores), x)
        if not hessian:
            return loss, gradient, None
        return loss, gradient, self._sum_hessians(curvatures, block) - score_variance

    def _sum_hessians(self, curvatures: Array, block: Block[Matrix]) -> Array:
        """Return the posterior mean of the Hessian given u. `curvatures` has each row's means of
        the response's curvatures, then of those times u, then of the first times u²."""
        x, weighted = block.x, block.weighted(curvatures)
        plain, times_u = np.split(weighted[:-1], 2)
        with_columns = x.transposed_times(np.vstack([plain[1:], times_u[:1]]))
        among_thresholds = self.response.threshold_hessian(plain[1:].sum(axis=1), block)
        with_sd = times_u[1:].sum(axis=1, keepdims=True)
        ancillary = np.block([[among_thresholds, with_sd], [with_sd.T, weighted[-1].sum()]])
        return np.block([[x.grams(plain[:1])[0], with_columns.T], [with_columns, ancillary]])

    def score_rows(self, block: Block[Matrix]) -> Array:
        """Return the posterior means of the rows' scores, shape (thresholds + 2, rows)."""
        scores = np.empty((2 + len(self.response.thresholds), len(block.y)))
        for groups in self._batch(block):
            _, span, _, real = groups.batch
            scores[:, span] = _average_scores(groups.choose_rule())[:, real]
        return scores

    def predict_effects(self, block: Block[Matrix]) -> list[tuple[Array, Array, Array]]:
        """Return the groups' keys, their conditional modes of u, (groups, 1), and the variances of
        those, (groups, 1, 1)."""
        found = [np.hstack(groups.find_modes(1e-7)) for groups in self._batch(block)]
        modes, widths = np.hsplit(np.vstack([np.empty((0, 2)), *found]), 2)
        return [(Runs.of(block).keys, modes, widths[..., None] ** 2)]

    def _batch(self, block: Block[Matrix]) -> Iterator[Integrands]:
        z, w = compute_log_odds(block, self.b)[0], block.w
        for batch in Runs.of(block).batches(1, 6_000 // (self.response.classes - 1)):
            rows = batch.rows
            by_row = z[rows][..., None], block.y[rows][..., None], w[rows] * batch.real
            yield Integrands(batch, self.response, self.sd, *by_row)


def _average_scores(rule: Rule) -> Array:
    """Return the posterior means of the scores in z, the thresholds and the standard deviation,
    shape (thresholds + 2, groups, rows)."""
    plain, times_u = rule.average(rule.scores, 2)
    return np.concatenate([plain, times_u[:1]])


def _sum_score_variances(groups: Integrands, rule: Rule, x: Matrix) -> Array:
    """Return the sum over the groups of the posterior covariance of their gradients given u."""
    _, span, rows, _ = groups.batch
    weighted_rows = x.array(span)[rows - span.start] * groups.w[..., None]
    size = x.width + len(rule.scores)
    gradients = np.empty((*rule.nodes.shape, size))  # (groups, points, parameters)
    np.matmul(rule.scores[0].swapaxes(1, 2), weighted_rows, out=gradients[..., : x.width])
    gradients[..., x.width : -1] = np.moveaxis(groups.total(rule.scores[1:]), 0, -1)
    gradients[..., -1] = gradients[..., 0] * rule.nodes  # the first column is all ones
    gradients -= rule.shares[:, None] @ gradients
    gradients *= np.sqrt(rule.shares)[..., None]
    flat = gradients.reshape(-1, size)
    return np.asarray(flat.T @ flat)
