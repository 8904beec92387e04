"""Firth's objective: the log-loss, less half the log-determinant of the Fisher information."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from logitkit.engine.likelihoods import Point
from logitkit.engine.likelihoods.likelihood import Likelihood
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.cholesky import invert_cholesky


@dataclass
class Firth:
    """Its Hessian is the information, plus an approximation to that of the penalty."""

    likelihood: Likelihood
    done: float = 0.0  # work, in all its evaluations so far

    hessian_cost = 0.0
    exact_hessian = False
    kinks = None

    @property
    def magnitudes(self) -> Array:
        return self.likelihood.magnitudes

    @cached_property
    def work(self) -> float:
        """Return the multiplications in one evaluation. A core does about 2e10 in a second."""
        base = self.likelihood
        count, stored = base.response.predictors, base.size / base.rows
        pairs = count * (count + 1) / 2 + len(base.response.thresholds) / 2
        small = base.rows * base.width**2 < 1.5e8  # and so written out in full
        by_row = 2 * (base.width if small else stored) ** 2 + 90 * stored + 800
        passes = pairs * (base.rows * by_row + 6e5) * (1 if base.blocks.in_memory else 4)
        return float(
            passes
            + base.overhead
            + 3e6
            + 2.5 * len(base.magnitudes) ** 3
            + 300 * len(base.magnitudes) ** 2
        )

    def at(self, theta: Array, hessian: bool = False) -> Point:
        """Return the penalised loss, its gradient and its approximate Hessian (Firth, 1993)."""
        base, total = self.likelihood, self.likelihood.weight
        self.done += self.work
        plain = base.at(theta, hessian=True, expected=True)
        assert isinstance(plain.hessian, np.ndarray)
        try:
            root = invert_cholesky(plain.hessian * total)
        except np.linalg.LinAlgError:
            return plain._replace(loss=np.inf)
        of_block = base.bind_jeffreys(theta, base.pad(root.T @ root))
        gradient, curvature = base.blocks.reduce(of_block)
        return Point(
            theta,
            plain.loss + np.log(root.diagonal()).sum() / total,
            plain.gradient + base.restrict(gradient) / total,
            plain.hessian + (0 if curvature is None else base.restrict(curvature) / total),
        )


@dataclass
class FixedFirth(Firth):
    """A marginal likelihood, with the ordinary model's penalty on the fixed effects."""

    @cached_property
    def work(self) -> float:
        return 12 * Firth(self.likelihood.by_rows).work + self.likelihood.overhead

    def at(self, theta: Array, hessian: bool = False) -> Point:
        self.done += self.work
        point, rows = self.likelihood.at(theta, hessian=True), self.likelihood.by_rows
        fixed, padding = theta[: len(rows.magnitudes)], (0, self.likelihood.random_effects)
        plain, penalised = rows.at(fixed, hessian=True, expected=True), Firth(rows).at(fixed)
        if plain.loss == np.inf:
            return point
        added = np.asarray(penalised.hessian) - np.asarray(plain.hessian)
        return Point(
            theta,
            point.loss + penalised.loss - plain.loss,
            point.gradient + np.pad(penalised.gradient - plain.gradient, padding),
            np.asarray(point.hessian) + np.pad(added, padding),
            point.noise,
        )
