"""Firth's objective: the log-loss, less half the log-determinant of the Fisher information."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from logitkit.blocks import Array
from logitkit.blocks.block import Block
from logitkit.blocks.matrix import Explicit, Matrix
from logitkit.objective import Point, rows
from logitkit.objective.factor import inverse_root
from logitkit.objective.likelihood import Likelihood


@dataclass
class Firth:
    """The extra term acts as if each row also held half its leverage as a count of each class.

    The Hessian given is that of the data with these counts. It is not the exact one, but unlike
    the information alone it is right for a row of leverage 1, such as a level seen once.
    """

    likelihood: Likelihood
    done: float = 0.0  # work, in all its evaluations so far

    hessian_cost = 0.0
    exact_hessian = False
    lasso = None

    @property
    def reach(self) -> Array:
        return self.likelihood.reach

    @cached_property
    def work(self) -> float:
        """Of one evaluation, counted in multiplications. A core does about 2e10 in a second."""
        base = self.likelihood
        pairs, stored = base.classes * (base.classes - 1) / 2, base.size / base.rows
        small = base.rows * base.width**2 < 1.5e8  # and so written out in full
        by_row = 2 * (base.width if small else stored) ** 2 + 90 * stored + 800
        passes = pairs * (base.rows * by_row + 6e5) * (1 if base.blocks.in_memory else 4)
        return float(passes + 3e6 + 2.5 * len(base.reach) ** 3 + 300 * len(base.reach) ** 2)

    def at(self, theta: Array, hessian: bool = False) -> Point:
        base, total = self.likelihood, self.likelihood.weight
        self.done += self.work
        plain = base.at(theta, hessian=True)
        assert isinstance(plain.hessian, np.ndarray)
        try:
            root = inverse_root(plain.hessian * total)
        except np.linalg.LinAlgError:
            return plain._replace(loss=np.inf)
        extra = partial(_extra_counts, base.coefficients(theta), base.padded(root.T @ root))
        gradient, curvature = base.blocks.reduce(extra)
        return Point(
            theta,
            plain.loss + np.log(root.diagonal()).sum() / total,
            plain.gradient + base.restricted(gradient.reshape(-1)) / total,
            plain.hessian + (0 if curvature is None else base.restricted(curvature) / total),
        )


@np.errstate(over="ignore", invalid="ignore")
def _extra_counts(b: Array, covariance: Array, block: Block[Matrix]) -> tuple[Array, Array | None]:
    p = rows.probabilities(rows.log_odds(block, b))
    counts = np.zeros_like(p)
    for j, later, variance in rows.pair_variances(block.x, covariance):
        counts[[j, later]] += block.weighted(p[j] * p[later] * np.maximum(variance, 0)) / 2
    leverage = counts.sum(axis=0)
    gradient = block.x.transposed_times((leverage * p - counts)[1:])
    felt = np.flatnonzero(leverage > 0.01 * block.w)  # the others' counts bend nothing
    if not len(felt):
        return gradient, None
    x = block.x
    if len(felt) * x.width < 4 * x.rows:
        x, p, leverage = Explicit(x.array(felt)), p[:, felt], leverage[felt]
    return gradient, rows.information(x, len(p), rows.pair_weights(p, leverage))
