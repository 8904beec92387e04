"""The derivatives of a marginal likelihood, from any rule of quadrature over the effects u.

By Fisher's identity, the gradient is the posterior mean of the gradient given u. By Louis's (1982),
the Hessian is the posterior mean of the Hessian given u, less the posterior variance of that
gradient. Given u, a row's log-odds are η = x·b + z·Λu, so the entry Λᵣ꜀ is just the coefficient of
the column zᵣu꜀.

The parameters are in the order b, the thresholds, and the entries of Λ.
"""

from typing import NamedTuple

import numpy as np

from logitkit.engine.linalg import Array
from logitkit.engine.responses.response import CumulativeLogit
from logitkit.features.multilevel.structure import Structure


class GroupsAtNodes(NamedTuple):
    """Some groups, padded to one size, at every node of a rule."""

    rows: Array  # (groups, rows): their places among the rows of the sums
    weights: Array  # (groups, rows), which are 0 for the padding
    u: Array  # (groups, effects, nodes)
    log_odds: Array  # (groups, rows, nodes)
    scores: Array  # (1 + thresholds, groups, rows, nodes): of the loss, in η and each threshold
    shares: Array  # (groups, nodes): the posterior probability of each node


class Integral(NamedTuple):
    """The marginal likelihood of some rows."""

    loss: float
    scores: Array  # (1 + thresholds + entries, rows): posterior means, for unit weights
    hessian: Array | None  # without the thresholds' own term, which does not depend on u


class PosteriorSums:
    """Adds up the posterior means and variances, one batch of groups at a time."""

    def __init__(
        self, response: CumulativeLogit, structure: Structure, y: Array, z: Array, x: Array | None
    ) -> None:
        """`z`, (effects, rows), is what each effect multiplies. The Hessian is found only if the
        design matrix `x`, (rows, columns), is given."""
        self.response, self.structure, self.y, self.z, self.x = response, structure, y, z, x
        ancillary = len(response.thresholds) + len(structure.rows)
        self.scores = np.empty((1 + ancillary, len(y)))
        parameters = 0 if x is None else x.shape[1] + ancillary
        self.hessian = np.zeros((parameters, parameters))

    def add(self, groups: GroupsAtNodes) -> Array | None:
        """Add some groups. For the Hessian, return how far each one's gradient at each node lies
        from its posterior mean, shape (groups, parameters, nodes)."""
        shares = groups.shares[:, None]
        # A product with this gives a posterior mean, and then the means times each element of u.
        averaging = np.concatenate([shares, shares * groups.u], axis=1).swapaxes(1, 2)
        z_of_entries = self.z[self.structure.rows].T[groups.rows]  # (groups, rows, entries)
        means = groups.scores @ averaging
        in_entries = z_of_entries * means[0][..., 1 + self.structure.columns]
        by_row = np.concatenate([means[..., 0], np.moveaxis(in_entries, -1, 0)])
        is_real = groups.weights > 0
        self.scores[:, groups.rows[is_real]] = by_row[:, is_real]
        if self.x is None:
            return None
        x = self.x[groups.rows]
        self.hessian += self._average_hessians(groups, x, z_of_entries, averaging)
        deviations = self._compute_gradients(groups, x, z_of_entries)
        deviations -= deviations @ averaging[..., :1]
        weighted = (deviations * np.sqrt(shares)).swapaxes(0, 1).reshape(len(self.hessian), -1)
        self.hessian -= weighted @ weighted.T
        return deviations

    def _average_hessians(
        self, groups: GroupsAtNodes, x: Array, z_of_entries: Array, averaging: Array
    ) -> Array:
        """Return the posterior mean of the Hessian given u, summed over the groups."""
        columns, weights = self.structure.columns, groups.weights[..., None]
        y = self.y[groups.rows][..., None]
        # The derivatives in η of the scores in η and in each threshold.
        curvatures = self.response.curvatures(groups.log_odds[None], y, groups.scores)
        means = (curvatures @ averaging) * weights
        plain = np.moveaxis(means[..., 0], 0, -1)  # (groups, rows, 1 + thresholds)
        with_entries = z_of_entries * means[..., 1 + columns]
        of_b, of_entries = slice(x.shape[-1]), slice(-len(columns), None)
        of_thresholds = slice(x.shape[-1], -len(columns))
        lower = np.zeros_like(self.hessian)
        in_log_odds = np.concatenate([x * plain[..., :1], plain[..., 1:], with_entries[0]], axis=-1)
        lower[:, of_b] = in_log_odds.reshape(-1, len(lower)).T @ x.reshape(-1, x.shape[-1])
        # A threshold enters only as its distance from η, which reverses the sign.
        lower[of_thresholds, of_thresholds] = -np.diag(plain[..., 1:].sum(axis=(0, 1)))
        lower[of_entries, of_thresholds] = with_entries[1:].sum(axis=(1, 2)).T
        for entry, column in enumerate(columns):
            times_squares = curvatures[0] @ (averaging[..., 1:] * groups.u[:, column, :, None])
            products = z_of_entries[..., entry, None] * z_of_entries * times_squares[..., columns]
            lower[entry - len(columns), of_entries] = (weights * products).sum(axis=(0, 1))
        return np.tril(lower) + np.tril(lower, -1).T

    def _compute_gradients(self, groups: GroupsAtNodes, x: Array, z_of_entries: Array) -> Array:
        """Return each group's gradient at each node, shape (groups, parameters, nodes)."""
        weights, width, cuts = groups.weights[..., None], x.shape[-1], len(groups.scores) - 1
        no_thresholds = np.zeros((*x.shape[:2], cuts))
        multipliers = np.concatenate([x, no_thresholds, z_of_entries], axis=-1) * weights
        sum_over_rows = np.matmul if x.shape[1] > 1 else np.multiply  # BLAS is slow for one row
        gradients = sum_over_rows(multipliers.swapaxes(1, 2), groups.scores[0])
        in_thresholds = (weights.swapaxes(1, 2) @ groups.scores[1:])[:, :, 0]
        gradients[:, width : width + cuts] = in_thresholds.swapaxes(0, 1)
        gradients[:, width + cuts :] *= groups.u[:, self.structure.columns]
        return np.asarray(gradients)

    def finish(self, loss: float) -> Integral:
        """Return the sums, with the loss that the rule gave."""
        return Integral(float(loss), self.scores, None if self.x is None else self.hessian)
