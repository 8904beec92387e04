"""The one definition of a penalty's scale, and the strengths that are worth trying.

A penalised fit minimises the weighted mean log-loss plus

    strength × Σⱼ factorⱼ ((1 − l1_ratio) (uⱼβⱼ)² / 2 + l1_ratio |uⱼβⱼ|)

over the slopes β. The unit uⱼ is column j's standard deviation if the penalty is standardised, and
otherwise 1. The solver's columns are divided by a scale, so its parameters are θⱼ = βⱼ × scaleⱼ.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from logitkit.engine.blocks.block import Block
from logitkit.engine.likelihoods import Point
from logitkit.engine.likelihoods.likelihood import Likelihood
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.matrix import Matrix
from logitkit.engine.optimize import costs
from logitkit.engine.optimize.basis import Basis
from logitkit.engine.optimize.newton import minimise
from logitkit.engine.optimize.problem import Problem
from logitkit.engine.penalties.penalized import Penalised, make_symmetric_basis

ALL = slice(None)

# A column that is mostly 0 is left unscaled if its scale is above this.
_MIN_ORDINARY_SCALE = 1e-3
# Its scale must also be below this.
_MAX_ORDINARY_SCALE = 1e3
# An unstandardised ridge's weight is 1 / scale², which a scale under this may put beyond float32.
_TINY_SCALE = 1e-6
# Every scale is then raised to within this factor of their median, or of 1 if that is less.
_MAX_SCALE_RATIO = 1e3
# This is added to the bound on the gap, so that it has a logarithm.
_TINY = 1e-300
# The most steps for the fit of the unpenalised columns, which may be separated and never converge.
_NULL_ITERATIONS = 50

# No path starts from a gradient or a variance less than this, so that its strengths are positive.
_MIN_PATH_START = 1e-12
# A lasso's greatest strength is multiplied by this, so that rounding lets no term in.
_ROUNDING_MARGIN = 1 + 1e-9
# No strength makes a ridge's slopes 0, so its path starts where that of this l1_ratio would.
_MIN_L1_RATIO = 0.01
# An unstandardised ridge's path starts at this many times the greatest variance of a column.
_RIDGE_START_PER_VARIANCE = 100
# A lasso's path ends at this share of its greatest strength.
_PATH_END = 1e-4
# With more columns than observations it ends at this share, as weaker fits only interpolate.
_WIDE_PATH_END = 1e-2
# The path is longer for an l1_ratio under 1 / this.
_LASSO_LIKENESS_PER_L1_RATIO = 10
# It is longest where the product of the two is at most this, as it is for a ridge.
_MIN_LASSO_LIKENESS = 0.01


@dataclass(frozen=True)
class Shrinkage:
    """A problem with a penalty whose strength is not yet chosen.

    The parameters `theta` have shape (groups, free columns + thresholds). A binary response has one
    group, and `spread` turns the groups into classes.

    Attributes:
        problem: The rows and the response.
        l1_ratio: The lasso's share of the penalty: 0 for a ridge, and 1 for a lasso.
        standardize: Whether each slope is penalised in units of its column's standard deviation.
        factors: Each column's penalty factor, shape (columns,), where the intercept is column 0.
        signs: The sign that each column's coefficient must have, or 0 for either, shape (columns,);
            None if there are no constraints.
    """

    problem: Problem
    l1_ratio: float
    standardize: bool
    factors: Array
    signs: Array | None = None

    @cached_property
    def basis(self) -> Basis:
        """Return the solver's columns, which are centred and scaled robustly.

        Those that are mostly 0 keep any ordinary unit, which spares work in every product.
        """
        moments = self.problem.moments
        basis = Basis.robust(moments, self.problem.intercept, self.problem.varying)
        is_mostly_zero = ~moments.spreads.any(axis=0)
        is_ordinary = (basis.scale > _MIN_ORDINARY_SCALE) & (basis.scale < _MAX_ORDINARY_SCALE)
        scale = np.where(is_mostly_zero & is_ordinary, 1, basis.scale)
        is_raw_ridge = not (self.standardize or self.l1_ratio)
        if is_raw_ridge and scale.min(initial=1) < _TINY_SCALE and self.factors.all():
            scale = scale.clip(min(np.median(scale), 1) / _MAX_SCALE_RATIO)
        return Basis.of(moments, basis.centre, scale, basis.free)

    @cached_property
    def likelihood(self) -> Likelihood:
        """Return the likelihood of all the solver's columns."""
        return self.problem.likelihood(self.basis)

    @cached_property
    def spread(self) -> Array:
        """Return the matrix that turns groups of parameters into classes, (classes, groups)."""
        return make_symmetric_basis(self.problem.response.predictors + 1, self.l1_ratio > 0)

    def weights_in(self, basis: Basis) -> tuple[Array, Array]:
        """Return the ridge's and the lasso's weights on a basis's parameters, at strength 1.

        Each has shape (free columns + thresholds,), and is 0 for the intercept and the thresholds.
        """
        penalty_units = self.problem.moments.sd if self.standardize else 1
        units = np.append(0, penalty_units / basis.scale)  # uβ = θ × u / scale
        on_thresholds = 0 * self.problem.response.thresholds
        ridge = np.append((self.factors * units**2)[basis.free], on_thresholds)
        lasso = np.append((self.factors * units)[basis.free], on_thresholds)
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
        """Return the design's columns that their bounds keep at 0; None if there are no bounds.

        Those are the ones whose gradient pulls across the bound harder than a lasso alone could
        resist.
        """
        signs = self.parameter_signs
        if signs is None:
            return None
        pull_across_bound = self.likelihood.at(theta[0]).gradient * signs
        at_bound = (theta[0] == 0) & (pull_across_bound > strength * self.weights[1])
        return np.asarray(self.basis.free[at_bound[: len(self.basis.free)]])

    def objective(
        self, strength: float, likelihood: Likelihood, working_set: Array | slice = ALL
    ) -> Penalised:
        """Return the penalised objective at a strength, for a likelihood of the `working_set`."""
        ridge, lasso = (strength * weights[working_set] for weights in self.weights)
        signs = self.parameter_signs
        return Penalised(
            likelihood,
            self.spread,
            ridge,
            absolute=lasso if self.l1_ratio else None,
            implicit=costs.is_implicit(likelihood, lasso=self.l1_ratio > 0),
            signs=None if signs is None else signs[working_set],
        )

    @cached_property
    def penalises_every_column(self) -> bool:
        """Return whether it is a ridge on every column but the intercept, with no bounds."""
        first_slope = int(self.problem.intercept)
        ridge = self.weights[0][first_slope : len(self.basis.free)]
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
        about_centre = moments.squares / moments.weight + (moments.mean - basis.centre) ** 2
        by_column = np.append(1, about_centre / basis.scale**2)
        return float(self.inverse_ridge @ by_column[basis.free])

    def bound_gap(self, strength: float, point: Point) -> float:
        """Return how far a ridge's objective can be above its minimum, as a share of itself.

        In units where the ridge is λ for every slope, strong convexity bounds the gap by ‖g‖² / 2λ.
        A free intercept has no ridge, so its gradient g₀ is counted twice over. Removing it would
        change the slopes' gradient by about |g₀| times a row's length, which is added to ‖g‖. And
        it would gain g₀² / 2h, where its curvature h is taken to be loss / (2 × classes).
        """
        squares = np.square(point.gradient).reshape(-1, len(self.inverse_ridge))
        intercept_squares = float(squares[:, 0].sum()) if self.problem.intercept else 0.0
        slope_norm = float((squares @ self.inverse_ridge).sum()) ** 0.5
        slope_norm += self.mean_square**0.5 * intercept_squares**0.5
        classes = len(self.spread)
        gap = slope_norm**2 / (2 * strength) + intercept_squares * classes / point.loss
        return float(gap / point.loss) + _TINY

    def within(self, working_set: Array) -> Likelihood:
        """Return the likelihood of a copy of the free columns that the mask `working_set` marks."""
        if working_set.all():
            return self.likelihood
        basis = self.basis
        chosen = basis.free[working_set[: len(basis.free)]]
        columns = chosen[chosen > 0] - 1  # as they are stored, without the intercept
        has_intercept = len(chosen) > len(columns)
        narrow_basis = Basis(
            centre=basis.centre[columns],
            scale=basis.scale[columns],
            magnitudes=basis.magnitudes[np.append(0, columns + 1)],
            free=np.arange(0 if has_intercept else 1, len(columns) + 1),
        )
        blocks = self.problem.select_columns(columns)
        if blocks.in_memory:
            size = blocks.reduce(lambda block: block.x.size)
        else:  # an estimate spares a pass
            size = self.problem.size * len(columns) // len(basis.magnitudes)
        return replace(self.problem, blocks=blocks, size=size).likelihood(narrow_basis)

    def start(self, by_class: Array | None = None) -> Array:
        """Return the parameters for the design's coefficients `by_class`, (classes, columns).

        By default, return those of the fit of the intercepts alone.
        """
        if by_class is not None:
            theta = self.spread.T @ self.basis.parameters(by_class)
            has_group_per_class = len(theta) == len(by_class)
            if has_group_per_class and self.problem.intercept:
                theta[:, 0] -= theta[0, 0]  # the first class's intercept is fixed at 0
            return np.asarray(theta)

        against_first_class = self.problem.start(self.basis)
        has_group_per_class = self.spread.shape[1] > len(against_first_class)
        if has_group_per_class:
            return np.vstack([np.zeros_like(against_first_class[0]), against_first_class])
        mixing = self.spread[1:] - self.spread[0]  # from groups to log-odds against the first class
        return np.asarray(np.linalg.inv(mixing) @ against_first_class)

    def gradient_sizes(self, theta: Array) -> Array:
        """Return the log-loss's steepest allowed descent along each column, over the classes.

        A lasso keeps a column at 0 for as long as this is at most the column's weight in it.
        """
        gradient = self.objective(0, self.likelihood).at(theta.ravel()).gradient
        return np.asarray(np.abs(self.clip(-gradient.reshape(theta.shape))).max(axis=0))

    def screen(self, theta: Array, narrow_objective: Penalised, narrow_theta: Array) -> Array:
        """Return `gradient_sizes(theta)`, where `theta` is 0 outside a working set.

        `narrow_objective` and `narrow_theta` are the objective and the parameters of that set. The
        gradient is Xᵀ scores, and the working set alone gives the rows' scores, which spares half
        of the pass. A fused kernel reads the rows only once in any case.
        """
        whole, narrow = self.likelihood, narrow_objective.likelihood
        is_fused = len(theta) == 1 and all(whole.blocks.each(lambda block: block.x.fuses))
        if is_fused or not whole.blocks.in_memory or len(whole.response.thresholds):
            return self.gradient_sizes(theta)
        compute_scores = narrow.bind_scores(narrow_objective.differences(narrow_theta))

        def sum_scores(pair: tuple[Block[Matrix], Block[Matrix]]) -> Array:
            narrow_block, whole_block = pair
            scores = narrow_block.weighted(compute_scores(narrow_block))
            return whole_block.x.transposed_times(scores)

        whole.meter.count(whole.size)
        narrow_blocks = narrow.blocks.each(lambda block: block)
        whole_blocks = whole.blocks.each(lambda block: block)
        pairs = list(zip(narrow_blocks, whole_blocks, strict=True))
        gradient: Any = sum(whole.blocks.share(sum_scores, pairs))
        descent = narrow_objective.mixing.T @ gradient[:, whole.free] / -whole.weight
        return np.asarray(np.abs(self.clip(descent)).max(axis=0))

    @cached_property
    def null(self) -> tuple[Array, Array]:
        """Return the fit of the unpenalised columns alone, and its `gradient_sizes`."""
        ridge, lasso = self.weights
        unpenalised = (ridge == 0) & (lasso == 0)
        theta = self.start()
        if unpenalised.any():
            objective = self.objective(1, self.within(unpenalised), unpenalised)
            start = theta[:, unpenalised].ravel()
            solution = minimise(objective, start, iterations=_NULL_ITERATIONS)
            theta[:, unpenalised] = solution.theta.reshape(len(theta), -1)
        return theta, self.gradient_sizes(theta)

    def greatest(self) -> float:
        """Return the strength at which a lasso keeps no term, or a ridge keeps next to nothing.

        A column enters when strength × l1_ratio × its weight falls below its gradient at the `null`
        fit.
        """
        if not self.l1_ratio and not self.standardize:  # a ridge acts by the squares of the units
            variance = self.problem.moments.sd.max(initial=0) ** 2
            return float(_RIDGE_START_PER_VARIANCE * max(variance, _MIN_PATH_START))
        _, lasso_weights = replace(self, l1_ratio=1.0).weights_in(self.basis)
        _, gradient_sizes = self.null
        penalised = lasso_weights > 0
        entry_strengths = gradient_sizes[penalised] / lasso_weights[penalised]
        first_entry = max(float(entry_strengths.max(initial=0)), _MIN_PATH_START)
        return first_entry * _ROUNDING_MARGIN / max(self.l1_ratio, _MIN_L1_RATIO)

    def grid(self, count: int = 100) -> Array:
        """Return strengths that fall evenly on a log scale, as far as the data can inform them.

        A ridge lets go more slowly than a lasso, so the nearer the penalty is to a ridge, the
        longer the fall. A ridge's is 1e-7, or 1e-6 with more columns than observations.
        """
        likeness = _LASSO_LIKENESS_PER_L1_RATIO * self.l1_ratio
        lasso_likeness = float(np.clip(likeness, _MIN_LASSO_LIKENESS, 1))
        observations = max(self.problem.rows, self.problem.counts.sum())
        if len(self.basis.free) > observations:
            end = _WIDE_PATH_END * lasso_likeness**2
        else:
            end = _PATH_END * lasso_likeness**1.5
        return self.greatest() * np.geomspace(1, end, count)
