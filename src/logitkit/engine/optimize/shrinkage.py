"""The one definition of a penalty's scale, and the strengths that are worth trying."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from logitkit.engine.likelihoods import Point
from logitkit.engine.likelihoods.likelihood import Likelihood
from logitkit.engine.linalg import Array
from logitkit.engine.optimize import costs
from logitkit.engine.optimize.basis import Basis
from logitkit.engine.optimize.newton import minimise
from logitkit.engine.optimize.problem import Problem
from logitkit.engine.penalties.penalized import Penalised, make_symmetric_basis

ALL = slice(None)


@dataclass(frozen=True)
class Shrinkage:
    """`factors`, and any `signs` that are required, have one for each column of the design.

    Parameters are (groups, free columns + thresholds)."""

    problem: Problem
    l1_ratio: float
    standardize: bool
    factors: Array
    signs: Array | None = None

    @cached_property
    def basis(self) -> Basis:
        """Return the solver's columns. Those that are mostly 0 keep any ordinary unit, which spares
        work in every product."""
        moments = self.problem.moments
        basis = Basis.robust(moments, self.problem.intercept, self.problem.varying)
        as_stored = ~moments.spreads.any(axis=0) & (basis.scale > 1e-3) & (basis.scale < 1e3)
        scale = np.where(as_stored, 1, basis.scale)
        if (
            not (self.standardize or self.l1_ratio)
            and scale.min(initial=1) < 1e-6
            and self.factors.all()
        ):
            scale = scale.clip(
                min(np.median(scale), 1) / 1e3
            )  # or the ridge would overflow float32
        return Basis.of(moments, basis.centre, scale, basis.free)

    @cached_property
    def likelihood(self) -> Likelihood:
        return self.problem.likelihood(self.basis)

    @cached_property
    def spread(self) -> Array:
        """Return the matrix that turns parameters into every class's coefficients, (classes,
        groups)."""
        return make_symmetric_basis(self.problem.response.predictors + 1, self.l1_ratio > 0)

    def weights_in(self, basis: Basis) -> tuple[Array, Array]:
        """Return the ridge's and the lasso's, at strength 1, for the free columns of a basis."""
        units = np.append(0, (self.problem.moments.sd if self.standardize else 1) / basis.scale)
        ridge, lasso = (self.factors * units**power for power in (2, 1))
        ridge, lasso = (
            np.append(w[basis.free], 0 * self.problem.response.thresholds) for w in (ridge, lasso)
        )
        return (1 - self.l1_ratio) * ridge, self.l1_ratio * lasso

    @cached_property
    def weights(self) -> tuple[Array, Array]:
        """Return the ridge's and the lasso's weights in the solver's columns, at strength 1."""
        return self.weights_in(self.basis)

    @cached_property
    def parameter_signs(self) -> Array | None:
        """Return the sign that each parameter must keep to, or 0; None if there are no bounds."""
        if self.signs is None:
            return None
        return np.pad(self.signs[self.basis.free], (0, len(self.problem.response.thresholds)))

    def clip(self, theta: Array) -> Array:
        """Return the nearest parameters that are within their bounds."""
        signs = self.parameter_signs
        return theta if signs is None else np.where(theta * signs < 0, 0, theta)

    def find_held(self, theta: Array, strength: float) -> Array | None:
        """Return the design's columns that their bounds keep at 0, where a lasso alone would
        not."""
        if (signs := self.parameter_signs) is None:
            return None
        pull = self.likelihood.at(theta[0]).gradient * signs
        held = (theta[0] == 0) & (pull > strength * self.weights[1])
        return np.asarray(self.basis.free[held[: len(self.basis.free)]])

    def objective(
        self, strength: float, likelihood: Likelihood, working_set: Array | slice = ALL
    ) -> Penalised:
        """Return the penalised objective at a strength, for a likelihood of the `working_set`."""
        ridge, lasso = (strength * weights[working_set] for weights in self.weights)
        implicit = costs.is_implicit(likelihood, ridge.size * len(self.spread.T), self.l1_ratio > 0)
        signs = None if self.parameter_signs is None else self.parameter_signs[working_set]
        absolute = lasso if self.l1_ratio else None
        return Penalised(likelihood, self.spread, ridge, absolute, implicit, signs=signs)

    @cached_property
    def penalises_every_column(self) -> bool:
        """Return whether it is a ridge on every column but the intercept, with no bounds."""
        ridge = self.weights[0][int(self.problem.intercept) : len(self.basis.free)]
        return bool(self.signs is None and not self.l1_ratio and len(ridge) and ridge.all())

    @property
    def is_strongly_convex(self) -> bool:
        """Return whether a ridge holds every parameter but the intercepts."""
        return self.penalises_every_column and not len(self.problem.response.thresholds)

    @cached_property
    def inverse_ridge(self) -> Array:
        """Return 1 / the ridge's weight on each parameter at strength 1; 0 where there is none."""
        ridge = self.weights[0]
        return np.asarray(np.divide(1, ridge, np.zeros_like(ridge), where=ridge > 0))

    @cached_property
    def mean_square(self) -> float:
        """Return a row's mean squared length, in units where the ridge is 1 at strength 1."""
        basis, moments = self.basis, self.problem.moments
        squares = moments.squares / moments.weight + (moments.mean - basis.centre) ** 2
        return float(self.inverse_ridge @ np.append(1, squares / basis.scale**2)[basis.free])

    def bound_gap(self, strength: float, point: Point) -> float:
        """Return how far a ridge's objective can be above its minimum, as a share of itself.

        By strong convexity that is Σ g²/2λ over the slopes. A free intercept's gradient counts as
        the change in theirs that removing it would make, and by its own curvature.
        """
        inverse, reach = self.inverse_ridge, self.mean_square**0.5
        squares = np.square(point.gradient).reshape(-1, len(inverse))
        intercepts = float(squares[:, 0].sum()) * self.problem.intercept
        slopes = float((squares @ inverse).sum()) ** 0.5 + reach * intercepts**0.5
        gap = slopes**2 / (2 * strength) + intercepts * len(self.spread) / point.loss
        return float(gap / point.loss) + 1e-300

    def within(self, working_set: Array) -> Likelihood:
        """Return the likelihood of a copy of some of the free columns."""
        if working_set.all():
            return self.likelihood
        basis, free = self.basis, self.basis.free[working_set[: len(self.basis.free)]]
        at = free[free > 0] - 1
        narrow_free = np.arange(len(at) + 1)[len(at) + 1 - len(free) :]
        narrow = Basis(
            basis.centre[at], basis.scale[at], basis.magnitudes[np.append(0, at + 1)], narrow_free
        )
        blocks = self.problem.select_columns(at)
        size = self.problem.size * len(at) // len(basis.magnitudes)
        size = blocks.reduce(lambda block: block.x.size) if blocks.in_memory else size
        return replace(self.problem, blocks=blocks, size=size).likelihood(narrow)

    def start(self, by_class: Array | None = None) -> Array:
        """Return the parameters for these coefficients of the design; by default, the intercepts
        alone."""
        if by_class is not None:
            theta = self.spread.T @ self.basis.parameters(by_class)
            if len(theta) == len(by_class):  # the first class's intercept is held at 0
                theta[:, 0] -= theta[0, 0] * self.problem.intercept
            return np.asarray(theta)
        start = self.problem.start(self.basis)
        if self.spread.shape[1] > len(start):
            return np.vstack([np.zeros_like(start[0]), start])
        return np.asarray(np.linalg.inv(self.spread[1:] - self.spread[0]) @ start)

    def gradient_sizes(self, theta: Array) -> Array:
        """Return the log-loss's steepest allowed descent along each column, over the classes."""
        gradient = self.objective(0, self.likelihood).at(theta.ravel()).gradient
        return np.asarray(np.abs(self.clip(-gradient.reshape(theta.shape))).max(axis=0))

    def screen(self, wide: Array, within: Penalised, theta: Array) -> Array:
        """Return the `gradient_sizes` at `wide`, which is the fit `theta` `within` a working set.
        The scores come from that, which spares half of the pass."""
        whole, narrow = self.likelihood, within.likelihood
        fused = len(wide) == 1 and all(whole.blocks.each(lambda block: block.x.fuses))
        if fused or not whole.blocks.in_memory or len(whole.response.thresholds):
            return self.gradient_sizes(wide)
        scores = narrow.bind_scores(within.differences(theta))
        pairs = zip(
            *(each.blocks.each(lambda block: block) for each in (narrow, whole)), strict=True
        )
        gradient: Any = sum(
            whole.blocks.share(
                lambda pair: pair[1].x.transposed_times(pair[0].weighted(scores(pair[0]))),
                list(pairs),
            )
        )
        descent = within.mixing.T @ gradient[:, whole.free] / -whole.weight
        return np.asarray(np.abs(self.clip(descent)).max(axis=0))

    @cached_property
    def null(self) -> tuple[Array, Array]:
        """Return the fit of the unpenalised columns alone, and its `gradient_sizes`."""
        unpenalised, theta = (self.weights[0] == 0) & (self.weights[1] == 0), self.start()
        if unpenalised.any():
            objective = self.objective(1, self.within(unpenalised), unpenalised)
            solution = minimise(objective, theta[:, unpenalised].ravel(), iterations=50)
            theta[:, unpenalised] = solution.theta.reshape(len(theta), -1)
        return theta, self.gradient_sizes(theta)

    def greatest(self) -> float:
        """Return the strength at which a lasso keeps no term, or a ridge keeps next to nothing."""
        if not self.l1_ratio and not self.standardize:  # a ridge acts by the squares of the units
            return float(100 * max(self.problem.moments.sd.max(initial=0) ** 2, 1e-12))
        unit = replace(self, l1_ratio=1.0).weights_in(self.basis)[1]
        slopes = self.null[1][unit > 0] / unit[unit > 0]
        return max(float(slopes.max(initial=0)), 1e-12) * (1 + 1e-9) / max(self.l1_ratio, 0.01)

    def grid(self, count: int = 100) -> Array:
        """Return strengths that fall evenly on a log scale, as far as the data can inform them.

        A ridge lets go more slowly than a lasso, so the nearer to one, the longer the fall.
        """
        ridge_like = float(np.clip(10 * self.l1_ratio, 0.01, 1))
        wide = len(self.basis.free) > max(self.problem.rows, self.problem.counts.sum())
        span = 1e-2 * ridge_like**2 if wide else 1e-4 * ridge_like**1.5
        return self.greatest() * np.geomspace(1, span, count)
