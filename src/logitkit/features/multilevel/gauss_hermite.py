"""Adaptive Gauss–Hermite quadrature: over one grouping's few effects, or two nested intercepts.

The rule is the product of one in each dimension, centred and scaled on the group's posterior, which
expectation propagation gives. Of two nested groupings, each inner group is integrated at each node
of its outer group. The outer group's likelihood at that node is the product of those integrals.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from logitkit.engine.blocks.runs import Batch
from logitkit.engine.linalg import Array
from logitkit.features.multilevel.posterior_sums import GroupsAtNodes, Integral, PosteriorSums
from logitkit.features.multilevel.propagation import PieceModel, Sweep, find_normal_rule

_BATCH = 60_000  # rows times nodes, so that a batch's arrays stay in the cache
_SQUARED_RADII = (36, 150)  # the least and the greatest, beyond which a rule's corners are left out

# An outer group has more rows, so its posterior is nearer to normal, and its rule grows more slowly
# than the inner one. The fit adds points until the estimates settle, so these set only the cost.
_LEAST_OUTER_POINTS = 3
_INNER_POINTS_PER_OUTER = 4


@cache
def _build_rule(points: int, dimensions: int) -> tuple[Array, Array]:
    """Return the nodes, (dimensions, nodes), and the logs of their weights over the normal density.
    The far corners weigh next to nothing, and are left out."""
    nodes, weights = find_normal_rule(points)
    places = np.indices((points,) * dimensions).reshape(dimensions, points**dimensions)
    squares = (nodes[places] ** 2).sum(axis=0)
    is_kept = squares <= np.clip(nodes[0] ** 2 + 5, *_SQUARED_RADII)
    log_weights = np.log(weights)[places].sum(axis=0) + squares / 2
    return nodes[places][:, is_kept], log_weights[is_kept]


class _InnerGroups(NamedTuple):
    """A batch of the largest grouping's groups, integrated at each outer node."""

    at_nodes: GroupsAtNodes  # whose shares are still those given the outer node
    log_likelihoods: Array  # (groups, outer nodes)

    def weigh_by(self, outer_shares: Array) -> GroupsAtNodes:
        """Return the groups with each node's whole posterior, given that of the outer nodes."""
        given_outer = self.at_nodes.shares.reshape(*outer_shares.shape, -1)
        shares = (given_outer * outer_shares[..., None]).reshape(len(outer_shares), -1)
        return self.at_nodes._replace(shares=shares)


def _normalise(logs: Array) -> tuple[Array, Array]:
    """Return the log of the total of some terms along the last axis, and each one's share of it."""
    largest = logs.max(axis=-1, keepdims=True)
    shares = np.exp(logs - largest)
    total = shares.sum(axis=-1, keepdims=True)
    return (largest + np.log(total))[..., 0], shares / total


def integrate(model: PieceModel, sweep: Sweep, points: int, x: Array | None) -> Integral:
    """Return the likelihood of a piece by so many `points` for each effect, with its Hessian if the
    design matrix `x` is given.

    With one grouping there is no outer effect. The outer rule then has no dimension and a single
    node of weight 1, so the same code serves.
    """
    piece, loadings = model.piece, model.loadings
    inner_effects = piece.first  # the number that the largest grouping has
    outer_effects = len(loadings) - inner_effects
    inner_nodes, inner_log_weights = _build_rule(points, inner_effects)
    outer_points = _LEAST_OUTER_POINTS + points // _INNER_POINTS_PER_OUTER
    outer_nodes, outer_log_weights = _build_rule(outer_points, outer_effects)
    outer_count = len(outer_log_weights)
    nodes = np.vstack(
        [np.tile(inner_nodes, outer_count), outer_nodes.repeat(len(inner_log_weights), axis=1)]
    )
    order, runs = piece.by_size

    def integrate_inner(batch: Batch) -> _InnerGroups:
        rows = order[batch.rows]
        weights, first_rows = piece.w[rows] * batch.real, rows[:, 0]
        # An upper triangular root, so that an outer effect is the same for all its inner groups.
        root = np.linalg.cholesky(sweep.covariances[::-1, ::-1, first_rows].T)[:, ::-1, ::-1]
        u = sweep.means[:, first_rows].T[..., None] + root @ nodes
        log_odds = np.moveaxis(loadings[:, rows], 0, -1) @ u + model.fixed[rows][..., None]
        losses, scores = model.response.losses(log_odds[None], piece.y[rows][..., None])
        inner_u = u[:, :inner_effects]
        log_prior = -np.einsum("gkq,gkq->gq", inner_u, inner_u) / 2
        log_jacobian = np.log(np.einsum("gkk->gk", root)[:, :inner_effects]).sum(axis=1)
        logs = log_prior - (weights[:, None] @ losses)[:, 0] + log_jacobian[:, None]
        totals, shares = _normalise(logs.reshape(len(rows), outer_count, -1) + inner_log_weights)
        at_nodes = GroupsAtNodes(rows, weights, u, log_odds, scores, shares.reshape(len(rows), -1))
        return _InnerGroups(at_nodes, totals)

    batches = map(integrate_inner, runs.batches(1, _BATCH // nodes.shape[1]))
    sums = PosteriorSums(model.response, model.structure, piece.y, piece.z, x)
    if outer_effects:
        return _integrate_outer(model, sweep, outer_nodes, outer_log_weights, list(batches), sums)
    loss = 0.0
    for groups in batches:
        loss -= groups.log_likelihoods.sum()
        sums.add(groups.at_nodes)
    return sums.finish(loss)


def _integrate_outer(
    model: PieceModel,
    sweep: Sweep,
    nodes: Array,
    log_weights: Array,
    batches: list[_InnerGroups],
    sums: PosteriorSums,
) -> Integral:
    """Return the likelihood of nested intercepts, given the inner integrals at each outer node."""
    outer_group_of = model.piece.codes[-1]
    first_rows = np.unique(outer_group_of, return_index=True)[1]
    sd = np.sqrt(sweep.covariances[-1, -1, first_rows, None])
    u = sweep.means[-1, first_rows, None] + sd * nodes
    logs = log_weights + np.log(sd) - u**2 / 2
    for groups in batches:
        np.add.at(logs, outer_group_of[groups.at_nodes.rows[:, 0]], groups.log_likelihoods)
    log_likelihoods, outer_shares = _normalise(logs)
    # Inner groups are independent given their outer effect, and covary through it. So the variance
    # of their sum adds that of the sum of their means given it, less those of each one's own mean.
    summed_means = np.zeros((*outer_shares.shape, len(sums.hessian)))
    for groups in batches:
        owners = outer_group_of[groups.at_nodes.rows[:, 0]]
        deviations = sums.add(groups.weigh_by(outer_shares[owners]))
        if deviations is not None:
            given_outer = groups.at_nodes.shares.reshape(len(owners), len(log_weights), -1)
            by_node = deviations.reshape(*deviations.shape[:2], *given_outer.shape[1:])
            means = (by_node.swapaxes(1, 2) @ given_outer[..., None])[..., 0]
            means *= np.sqrt(outer_shares[owners])[..., None]
            sums.hessian += np.tensordot(means, means, ((0, 1), (0, 1)))
            np.add.at(summed_means, owners, means)
    sums.hessian -= np.tensordot(summed_means, summed_means, ((0, 1), (0, 1)))
    return sums.finish(-log_likelihoods.sum())
