"""The exact likelihood where it factors: over one grouping's few effects, or two nested intercepts.

It is Gauss–Hermite's rule in each dimension, centred and scaled on the group's posterior. An inner
group is integrated at each node of its outer group.
"""

from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

import numpy as np

from logitkit.engine.blocks.runs import Batch
from logitkit.engine.linalg import Array
from logitkit.features.multilevel.propagation import Given, Sweep, find_normal_rule


@cache
def _build_rule(points: int, dimensions: int) -> tuple[Array, Array]:
    """Return nodes, (dimensions, count), and the logs of their weights over the normal density. The
    far corners are left out."""
    nodes, weights = find_normal_rule(points)
    at = np.indices((points,) * dimensions).reshape(dimensions, points**dimensions)
    squares = (nodes[at] ** 2).sum(axis=0)
    kept = squares <= np.clip(nodes[0] ** 2 + 5, 36, 150)
    return nodes[at][:, kept], (np.log(weights)[at].sum(axis=0) + squares / 2)[kept]


class _Groups(NamedTuple):
    """A batch of the largest grouping's groups, padded to one size, at all the nodes.

    `rows` and `w` are (groups, rows), `u` (groups, effects, nodes), and `z` (groups, rows, nodes).
    `logs` has the likelihood at each outer node, and `shares` the posterior of the inner nodes
    there.
    """

    rows: Array
    w: Array
    u: Array
    z: Array
    scores: Array
    logs: Array
    shares: Array


def _normalise(logs: Array) -> tuple[Array, Array]:
    """Return the log of the total along the last axis, and the shares of it."""
    shares = np.exp(logs - (top := logs.max(axis=-1, keepdims=True)))
    total = shares.sum(axis=-1, keepdims=True)
    return (top + np.log(total))[..., 0], shares / total


def integrate(
    given: Given, sweep: Sweep, points: int, x: Array | None
) -> tuple[float, Array, Array | None]:
    """Return the loss and the rows' scores; and given the design matrix `x`, the Hessian without
    the thresholds' own term. That is its posterior mean less the score's variance (Louis, 1982)."""
    piece, a, k = given.piece, given.loadings, given.piece.first
    inner, inner_logs = _build_rule(points, k)
    outer, outer_logs = _build_rule(points // 4 + 3, len(a) - k)
    nodes = np.vstack([np.tile(inner, len(outer_logs)), outer.repeat(len(inner_logs), axis=1)])
    order, runs = piece.by_size

    def evaluate(batch: Batch) -> _Groups:
        rows = order[batch.rows]
        w, first = piece.w[rows] * batch.real, rows[:, 0]
        # An upper triangle, so that an outer effect is the same for all its inner groups.
        root = np.linalg.cholesky(sweep.covariances[::-1, ::-1, first].T)[:, ::-1, ::-1]
        u = sweep.means[:, first].T[..., None] + root @ nodes
        z = np.moveaxis(a[:, rows], 0, -1) @ u + given.fixed[rows][..., None]
        losses, scores = given.response.losses(z[None], piece.y[rows][..., None])
        logs = -(w[:, None] @ losses)[:, 0] - np.einsum("gkq,gkq->gq", u[:, :k], u[:, :k]) / 2
        logs += np.log(np.einsum("gkk->gk", root)[:, :k]).sum(axis=1, keepdims=True)
        by_outer = logs.reshape(len(rows), len(outer_logs), -1) + inner_logs
        return _Groups(rows, w, u, z, scores, *_normalise(by_outer))

    batches: Iterable[_Groups] = map(evaluate, runs.batches(1, 60_000 // nodes.shape[1]))
    sums = _Sums(given, x, len(outer_logs))
    if not len(outer):
        for groups in batches:
            sums.loss -= groups.logs.sum()
            sums.add(groups, np.ones_like(groups.logs))
        return sums.finish()
    batches, codes = list(batches), piece.codes[-1]
    first = np.unique(codes, return_index=True)[1]
    sd = np.sqrt(sweep.covariances[-1, -1, first, None])
    logs = outer_logs + np.log(sd) - (sweep.means[-1, first, None] + sd * outer) ** 2 / 2
    for groups in batches:
        np.add.at(logs, codes[groups.rows[:, 0]], groups.logs)
    totals, shares = _normalise(logs)
    sums.loss -= totals.sum()
    for groups in batches:
        sums.add(groups, shares[codes[groups.rows[:, 0]]])
    return sums.finish()


class _Sums:
    """Posterior means over the nodes, added up batch by batch."""

    def __init__(self, given: Given, x: Array | None, outer_nodes: int) -> None:
        self.given, self.x, self.loss = given, x, 0.0
        count = len(given.response.thresholds) + len(given.entries)
        self.scores = np.empty((1 + count, len(given.fixed)))
        size = 0 if x is None else x.shape[1] + count
        self.hessian = np.zeros((size, size))
        self.by_outer = np.zeros((given.piece.others, outer_nodes, size))

    def add(self, groups: _Groups, outer_shares: Array) -> None:
        (_, _, rows, columns), real = self.given.structure, groups.w > 0
        shares = (groups.shares * outer_shares[..., None]).reshape(len(real), 1, -1)
        times_u = np.concatenate([shares, shares * groups.u], axis=1).swapaxes(1, 2)
        z = np.moveaxis(self.given.piece.z[:, groups.rows], 0, -1)[..., rows]
        means = groups.scores @ times_u
        in_factor = np.moveaxis(z * means[0][..., 1 + columns], -1, 0)
        self.scores[:, groups.rows[real]] = np.concatenate([means[..., 0], in_factor])[:, real]
        if self.x is not None:
            self._add_curvatures(groups, self.x[groups.rows], z, times_u)
            self._subtract_variances(groups, self.x[groups.rows], z, shares, outer_shares)

    def _add_curvatures(self, groups: _Groups, x: Array, z: Array, times_u: Array) -> None:
        given, columns, width = self.given, self.given.structure.columns, x.shape[-1]
        y, w, k = given.piece.y[groups.rows][..., None], groups.w[..., None], -len(columns)
        curvatures = given.response.curvatures(groups.z[None], y, groups.scores)
        means, h = (curvatures @ times_u) * w, np.zeros_like(self.hessian)
        plain, in_factor = np.moveaxis(means[..., 0], 0, -1), z * means[..., 1 + columns]
        with_columns = np.concatenate([x * plain[..., :1], plain[..., 1:], in_factor[0]], axis=-1)
        h[:, :width] = np.tensordot(with_columns, x, ((0, 1), (0, 1)))
        h[width:k, width:k] = -np.diag(plain[..., 1:].sum(axis=(0, 1)))
        h[k:, width:k] = in_factor[1:].sum(axis=(1, 2)).T
        for p, column in enumerate(columns):
            squares = curvatures[0] @ (times_u[..., 1:] * groups.u[:, column, :, None])
            h[k + p, k:] = (w * z[..., p, None] * z * squares[..., columns]).sum(axis=(0, 1))
        self.hessian += np.tril(h) + np.tril(h, -1).T

    def _subtract_variances(
        self, groups: _Groups, x: Array, z: Array, shares: Array, outer_shares: Array
    ) -> None:
        columns, width, size = self.given.structure.columns, x.shape[-1], len(self.hessian)
        w, cuts = groups.w[..., None], len(groups.scores) - 1
        by_row = np.concatenate([x, np.zeros((*x.shape[:2], cuts)), z], axis=-1) * w
        join = np.matmul if x.shape[1] > 1 else np.multiply  # BLAS is slow at outer products
        gradients = join(by_row.swapaxes(1, 2), groups.scores[0])  # (groups, parameters, nodes)
        in_thresholds = (w.swapaxes(1, 2) @ groups.scores[1:])[:, :, 0]
        gradients[:, width : width + cuts] = in_thresholds.swapaxes(0, 1)
        gradients[:, width + cuts :] *= groups.u[:, columns]
        gradients -= gradients @ shares.swapaxes(1, 2)
        self.hessian -= ((gradients * shares) @ gradients.swapaxes(1, 2)).sum(axis=0)
        if len(self.by_outer):  # inner groups covary through their outer one
            by_node = gradients.reshape(len(x), size, *groups.shares.shape[1:])
            own = (by_node.swapaxes(1, 2) @ groups.shares[..., None])[..., 0]
            own *= np.sqrt(outer_shares)[..., None]
            self.hessian += np.tensordot(own, own, ((0, 1), (0, 1)))
            np.add.at(self.by_outer, self.given.piece.codes[-1, groups.rows[:, 0]], own)

    def finish(self) -> tuple[float, Array, Array | None]:
        """Return the loss, the scores and any Hessian."""
        shared = np.tensordot(self.by_outer, self.by_outer, ((0, 1), (0, 1)))
        return self.loss, self.scores, None if self.x is None else self.hessian - shared
