"""Solve generalised estimating equations by Fisher scoring, from the fit of independent rows."""

from dataclasses import dataclass, fields, replace
from functools import partial
from statistics import fmean
from typing import cast

import numpy as np

from logitkit import progress
from logitkit.engine.blocks.block import Block, take
from logitkit.engine.blocks.runs import Runs, arrange_by_group
from logitkit.engine.blocks.source import Source
from logitkit.engine.likelihoods.likelihood import Independent, Likelihood
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.columns import Columns
from logitkit.engine.linalg.matrix import Matrix
from logitkit.engine.optimize.curvature import Factored
from logitkit.engine.optimize.maximum_likelihood import Optimum
from logitkit.engine.optimize.newton import TOLERANCE, Solution
from logitkit.errors import InputError, quote
from logitkit.features.gee.equations import EstimatingEquations, compute_residuals
from logitkit.features.gee.record import Correlation, GeeRecord
from logitkit.features.gee.working_correlation import (
    Autoregressive,
    Exchangeable,
    WorkingCorrelation,
)
from logitkit.messages import option
from logitkit.model.fitting.dependence import Dependence, FittedDependence
from logitkit.model.fitting.estimate import Estimate
from logitkit.model.results import Uncertainty
from logitkit.options import Sampling
from logitkit.tables.io.cells import format_location

# The correlation α must be below this, as the correlation matrix is singular at 1.
_GREATEST_ALPHA = 0.999

# A negative α may go this share of the way to where the largest cluster's matrix is singular.
# Nearer to that, the one cluster would outweigh the rest.
_NEGATIVE_MARGIN = 0.9

# The most steps of Fisher scoring.
_MOST_STEPS = 100

# The information is computed again after a step that may have moved some log-odds by more than
# this. After a smaller step, the last one is used again.
_FRESH_INFORMATION_MOVE = 0.03

# The equations are solved when a step moves no log-odds by as much as this.
_CONVERGED_MOVE = 10 * TOLERANCE


@dataclass(frozen=True, kw_only=True)
class FittedCorrelation(FittedDependence):
    """The working correlation that a fit ended with."""

    correlation: Correlation

    def choose_residual_likelihood(self, likelihood: Likelihood) -> Likelihood:
        """Return the likelihood of the same rows as if they were independent. Its scores are each
        row's own residual, whereas the equations' scores mix those of a cluster's rows."""
        return Independent(
            **{each.name: getattr(likelihood, each.name) for each in fields(Likelihood)}
        )

    def pool(self, estimates: list[Estimate]) -> "FittedCorrelation":
        """Return the mean of the correlations, in which one that has no estimate counts as 0."""
        if self.correlation.estimate is None:
            return self
        fits = (cast(FittedCorrelation, each.dependence) for each in estimates)
        mean = fmean(fit.correlation.estimate or 0 for fit in fits)
        return replace(self, correlation=Correlation(self.correlation.structure, mean))

    def make_record(
        self, estimate: Estimate, optimum: Optimum | None, level: float, errors: Uncertainty
    ) -> GeeRecord:
        return GeeRecord(self.correlation)


class CorrelatedRows(Dependence):
    """The rows of a cluster have a working correlation, by which their residuals are weighted."""

    estimator = "gee"
    alpha: float | None = None  # the working correlation, once it has a valid estimate

    def maximise_start(self, held: Array, covariance: bool) -> Optimum:
        """Return the fit of independent rows, or refuse separated data."""
        start = super().maximise_start(held, covariance)
        if start.separation:
            raise InputError(
                "The estimating equations have no finite solution, as the outcome is separated. "
                f"Leave out {option('correlation')} to see which terms separate it, and get "
                "Firth's estimate."
            )
        return start

    def maximise_whole(self, start: Optimum, held: Array, covariance: bool) -> Optimum:
        """Return the root of the equations. Where the working correlation has no valid estimate, it
        is held at 0, which leaves the estimates consistent."""
        sampling = self.training.dataset.plan.sampling
        blocks, correlation = _arrange_clusters(self.problem.blocks, sampling)
        largest_cluster = max(blocks.each(lambda block: Runs.of(block).sums(block.w).max()))
        if largest_cluster <= 1:
            raise InputError(
                f"Every cluster of {quote(str(sampling.cluster))} has one row, so there is no "
                "correlation to estimate. Name the column that rows share."
            )
        make_equations = partial(EstimatingEquations, correlation=correlation)
        equations = replace(self.problem, blocks=blocks).likelihood(start.basis, make_equations)
        assert isinstance(equations, EstimatingEquations)
        theta = start.solution.theta  # the root of the equations at α = 0
        least_alpha = _NEGATIVE_MARGIN * correlation.find_least(largest_cluster)
        with progress.stage("estimating equations"):
            if solved := _solve_by_scoring(equations, theta, least_alpha):
                equations, theta = solved
                self.alpha = equations.correlation.alpha
        point = equations.at(theta, hessian=True)
        solution = Solution(
            point=point,
            step=np.zeros_like(theta),
            curvature=Factored(np.asarray(point.hessian)),
            converged=start.solution.converged,
            costs=start.solution.costs,
        )
        return Optimum.without_penalty(start.basis, equations, solution, start.null)

    def describe(self, start: Optimum, optimum: Optimum, is_tested: bool) -> FittedCorrelation:
        structure = str(self.training.dataset.plan.sampling.correlation)
        return FittedCorrelation(correlation=Correlation(structure, self.alpha))


def _solve_by_scoring(
    equations: EstimatingEquations, theta: Array, least_alpha: float
) -> tuple[EstimatingEquations, Array] | None:
    """Return the equations at the last α, and their root.

    Each round estimates α from the moments of Pearson's residuals, and then takes one step of
    Fisher scoring at that α. The result is None if α leaves its range, or the steps never settle.
    """
    move = np.inf  # a bound on how far the last step moved any row's log-odds
    information = None
    for _ in range(_MOST_STEPS):
        correlation = equations.correlation
        sum_moments = partial(_sum_moments, correlation, equations.split(theta).coefficients)
        (products, pair_counts), squares = equations.blocks.reduce(sum_moments)
        residual_variance = squares / equations.weight
        alpha = correlation.estimate(products / residual_variance, pair_counts)
        if not least_alpha < alpha < _GREATEST_ALPHA:
            return None
        equations = replace(equations, correlation=replace(correlation, alpha=alpha))

        point = equations.at(theta, hessian=move > _FRESH_INFORMATION_MOVE)
        if point.hessian is not None:
            information = Factored(np.asarray(point.hessian))
        assert information is not None
        step = information.solve(point.gradient)
        theta = theta - step
        move = float(np.abs(step) @ equations.magnitudes)
        if move < _CONVERGED_MOVE:
            return equations, theta
    return None


def _sum_moments(
    correlation: WorkingCorrelation, coefficients: Array, block: Block[Matrix]
) -> tuple[Array, float]:
    """Return the residuals' sums over pairs, as `sum_pairs` gives them, and their sum of
    squares."""
    _, (residuals,) = compute_residuals(coefficients, block)
    return correlation.sum_pairs(residuals, block), float(block.w @ residuals**2)


def _arrange_clusters(
    blocks: Source[Block[Columns]], sampling: Sampling
) -> tuple[Source[Block[Columns]], WorkingCorrelation]:
    """Return blocks of whole clusters, and their working correlation at α = 0.

    It is AR(1) if the rows have times, and otherwise exchangeable. The *visits* are the distinct
    times of all the clusters, in order, and count as equally spaced.
    """
    blocks = arrange_by_group(blocks)
    if not sampling.time:
        return blocks, Exchangeable()
    times_by_block = blocks.each(lambda block: np.unique(np.asarray(block.times)))
    visits = np.unique(np.concatenate(list(times_by_block)))
    ordered = blocks.map(partial(_sort_by_visit, visits, sampling)).keep()
    return ordered, Autoregressive(visits=len(visits))


def _sort_by_visit(visits: Array, sampling: Sampling, block: Block[Columns]) -> Block[Columns]:
    """Return the block with each cluster's rows in order of time, and with the numbers of their
    visits as their times. Refuse a cluster that has two rows for one visit."""
    runs = Runs.of(block)
    cluster_of_row = np.arange(len(runs.keys)).repeat(runs.sizes)
    visit_of_row = np.searchsorted(visits, np.asarray(block.times))
    sort_keys = cluster_of_row * len(visits) + visit_of_row
    order = sort_keys.argsort(kind="stable")
    ties = np.flatnonzero(np.diff(sort_keys[order]) == 0)
    if len(ties):
        repeated_row = order[ties[0] + 1]
        raise InputError(
            f"A cluster of {quote(str(sampling.cluster))} has the same "
            f"{quote(str(sampling.time))} twice, as at "
            f"{format_location(block.place, block.lines[repeated_row])}. If the ids repeat "
            f"between sites, name both columns, as in {option('cluster', 'site:id')}."
        )
    return take(replace(block, times=visit_of_row), order)
