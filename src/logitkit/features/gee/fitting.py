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
from logitkit.engine.optimize.newton import TOLERANCE, Effort, Solution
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

_MARGIN = 0.999  # of the way to a singular correlation matrix, within which α must lie
_NEGATIVE_MARGIN = 0.9  # the same below 0, where the largest cluster would outweigh the rest
_MOST_STEPS = 100
_FRESH_INFORMATION = 0.03  # the move in log-odds above which the information is computed again


@dataclass(frozen=True, kw_only=True)
class FittedCorrelation(FittedDependence):
    correlation: Correlation

    def choose_residual_likelihood(self, likelihood: Likelihood) -> Likelihood:
        """The equations' own scores mix the residuals of a cluster's rows."""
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

    def maximise_start(self, held: Array, covariance: bool, effort: Effort) -> Optimum:
        """Return the fit of independent rows, or refuse separated data."""
        start = super().maximise_start(held, covariance, effort)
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
        largest = max(blocks.each(lambda block: Runs.of(block).sums(block.w).max()))
        if largest <= 1:
            raise InputError(
                f"Every cluster of {quote(str(sampling.cluster))} has one row, so there is no "
                "correlation to estimate. Name the column that rows share."
            )
        kind = partial(EstimatingEquations, correlation=correlation)
        equations = replace(self.problem, blocks=blocks).likelihood(start.basis, kind)
        assert isinstance(equations, EstimatingEquations)
        theta, least_alpha = (
            start.solution.theta,
            _NEGATIVE_MARGIN * correlation.find_least(largest),
        )
        with progress.stage("estimating equations"):
            if solved := _solve_by_scoring(equations, theta, least_alpha):
                equations, theta = solved
                self.alpha = equations.correlation.alpha
        point = equations.at(theta, hessian=True)
        information, no_step = Factored(np.asarray(point.hessian)), np.zeros_like(theta)
        solution = Solution(
            point, no_step, information, start.solution.converged, start.solution.costs
        )
        return Optimum(start.basis, equations, equations, solution, point, None, start.null)

    def describe(self, start: Optimum, optimum: Optimum, is_tested: bool) -> FittedCorrelation:
        structure = str(self.training.dataset.plan.sampling.correlation)
        return FittedCorrelation(correlation=Correlation(structure, self.alpha))


def _solve_by_scoring(
    equations: EstimatingEquations, theta: Array, least_alpha: float
) -> tuple[EstimatingEquations, Array] | None:
    """Return the equations at the last α, and their root; None if α leaves its range or cycles.

    Each round estimates α from the moments of Pearson's residuals, and then takes one step of
    Fisher scoring at that α.
    """
    move, information = np.inf, None
    for _ in range(_MOST_STEPS):
        correlation, b = equations.correlation, equations.split(theta).coefficients
        (products, pairs), squares = equations.blocks.reduce(partial(_sum_pairs, correlation, b))
        residual_variance = squares / equations.weight
        alpha = correlation.estimate(products / residual_variance, pairs)
        if not least_alpha < alpha < _MARGIN:
            return None
        equations = replace(equations, correlation=replace(correlation, alpha=alpha))
        point = equations.at(theta, hessian=move > _FRESH_INFORMATION)
        if point.hessian is not None:
            information = Factored(np.asarray(point.hessian))
        assert information is not None
        step = information.solve(point.gradient)
        theta = theta - step
        move = float(np.abs(step) @ equations.magnitudes)
        if move < 10 * TOLERANCE:
            return equations, theta
    return None


def _sum_pairs(
    correlation: WorkingCorrelation, b: Array, block: Block[Matrix]
) -> tuple[Array, float]:
    residuals = compute_residuals(b, block)[1][0]
    return correlation.sum_pairs(residuals, block), float(block.w @ residuals**2)


def _arrange_clusters(
    blocks: Source[Block[Columns]], sampling: Sampling
) -> tuple[Source[Block[Columns]], WorkingCorrelation]:
    """Return blocks of whole clusters, and a working correlation of the kind that is asked for."""
    blocks = arrange_by_group(blocks)
    if not sampling.time:
        return blocks, Exchangeable()
    visits = np.unique(np.concatenate(list(blocks.each(lambda k: np.unique(np.asarray(k.times))))))
    ordered = blocks.map(partial(_sort_by_visit, visits, sampling)).keep()
    return ordered, Autoregressive(visits=len(visits))


def _sort_by_visit(visits: Array, sampling: Sampling, block: Block[Columns]) -> Block[Columns]:
    runs, times = Runs.of(block), np.searchsorted(visits, np.asarray(block.times))
    keys = np.arange(len(runs.keys)).repeat(runs.sizes) * len(visits) + times
    order = keys.argsort(kind="stable")
    if len(tied := np.flatnonzero(np.diff(keys[order]) == 0)):
        raise InputError(
            f"A cluster of {quote(str(sampling.cluster))} has the same "
            f"{quote(str(sampling.time))} twice, as at "
            f"{format_location(block.place, block.lines[order[tied[0] + 1]])}. If the ids repeat "
            f"between sites, name both columns, as in {option('cluster', 'site:id')}."
        )
    return take(replace(block, times=times), order)
