"""Firth's objective: the log-loss, less half the log-determinant of the Fisher information."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from logitkit.blocks import Array
from logitkit.blocks.block import Block
from logitkit.blocks.matrix import Matrix
from logitkit.objective import Point, rows
from logitkit.objective.factor import inverse_root
from logitkit.objective.likelihood import Likelihood


@dataclass(frozen=True)
class Firth:
    """The extra term acts as if each row also held half its leverage as a count of each class.

    The Hessian given is that of the data with these counts. It is not the exact one, but unlike
    the information alone it is right for a row of leverage 1, such as a level seen once.
    """

    likelihood: Likelihood

    hessian_cost = 0.0
    exact_hessian = False
    lasso = None

    @property
    def reach(self) -> Array:
        return self.likelihood.reach

    def at(self, theta: Array, hessian: bool = False) -> Point:
        base, total = self.likelihood, self.likelihood.weight
        plain = base.at(theta, hessian=True)
        assert isinstance(plain.hessian, np.ndarray)
        try:
            root = inverse_root(plain.hessian * total)
        except np.linalg.LinAlgError:
            return Point(theta, np.inf, plain.gradient)
        extra = partial(
            _extra_counts, base.coefficients(theta), base.padded(root.T @ root), hessian
        )
        gradient, curvature = base.blocks.reduce(extra)
        return Point(
            theta,
            plain.loss + np.log(root.diagonal()).sum() / total,
            plain.gradient + base.restricted(gradient.reshape(-1)) / total,
            None if curvature is None else plain.hessian + base.restricted(curvature) / total,
        )


@np.errstate(over="ignore", invalid="ignore")
def _extra_counts(
    b: Array, covariance: Array, hessian: bool, block: Block[Matrix]
) -> tuple[Array, Array | None]:
    p = rows.probabilities(rows.log_odds(block, b))
    counts = np.zeros_like(p)
    for j, later, variance in rows.pair_variances(block.x, covariance):
        counts[[j, later]] += block.weighted(p[j] * p[later] * np.maximum(variance, 0)) / 2
    leverage = counts.sum(axis=0)
    gradient = block.x.transposed_times((leverage * p - counts)[1:])
    pairs = rows.pair_weights(p, leverage)
    return gradient, rows.information(block.x, len(p), pairs) if hessian else None
