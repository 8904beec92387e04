"""Solve generalised estimating equations by Fisher scoring, from the fit of independent rows."""

from dataclasses import replace
from functools import partial

import numpy as np

from logitkit import progress
from logitkit.engine.blocks.block import Block, take
from logitkit.engine.blocks.runs import Runs, arrange_by_group
from logitkit.engine.blocks.source import Source
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.columns import Columns
from logitkit.engine.linalg.matrix import Matrix
from logitkit.engine.optimize.curvature import Factored
from logitkit.engine.optimize.maximum_likelihood import Optimum
from logitkit.engine.optimize.newton import TOLERANCE, Solution
from logitkit.engine.optimize.problem import Problem
from logitkit.errors import InputError, quote
from logitkit.features.gee.equations import EstimatingEquations, compute_residuals
from logitkit.features.gee.working_correlation import (
    Autoregressive,
    Exchangeable,
    WorkingCorrelation,
)
from logitkit.messages import option
from logitkit.model.results import Correlation
from logitkit.options import Sampling
from logitkit.tables.io.cells import format_location

_MARGIN = 0.999  # of the way to a singular correlation matrix, within which α must lie
_NEGATIVE_MARGIN = 0.9  # the same below 0, where the largest cluster would outweigh the rest


def solve_estimating_equations(
    problem: Problem, ordinary: Optimum, sampling: Sampling
) -> tuple[Optimum, Correlation]:
    """Return the solution, and the working correlation. Where that has no valid estimate, it is
    held at 0, which leaves the estimates consistent."""
    if ordinary.separation:
        raise InputError(
            "The estimating equations have no finite solution, as the outcome is separated. "
            f"Leave out {option('correlation')} to see which terms separate it, and get Firth's "
            "estimate."
        )
    blocks, correlation = _arrange_clusters(problem.blocks, sampling)
    largest = max(blocks.each(lambda block: Runs.of(block).sums(block.w).max()))
    if largest <= 1:
        raise InputError(
            f"Every cluster of {quote(str(sampling.cluster))} has one row, so there is no "
            "correlation to estimate. Name the column that rows share."
        )
    equations = replace(problem, blocks=blocks).likelihood(ordinary.basis, EstimatingEquations)
    assert isinstance(equations, EstimatingEquations)
    equations, start = replace(equations, correlation=correlation), ordinary.solution.theta
    with progress.stage("estimating equations"):
        found = _iterate(equations, start, _NEGATIVE_MARGIN * correlation.find_least(largest))
    equations, theta = found or (equations, start)
    point = equations.at(theta, hessian=True)
    curvature, converged = Factored(np.asarray(point.hessian)), ordinary.solution.converged
    solution = Solution(point, 0 * theta, curvature, converged, ordinary.solution.costs)
    optimum = Optimum(ordinary.basis, equations, equations, solution, point, None, ordinary.null)
    return optimum, Correlation(str(sampling.correlation), found and equations.correlation.alpha)


def _iterate(
    equations: EstimatingEquations, theta: Array, least: float
) -> tuple[EstimatingEquations, Array] | None:
    """Return the equations at the last α, and their root; None if α leaves its range or cycles."""
    size, curvature = np.inf, None
    for _ in range(100):
        correlation, b = equations.correlation, equations.split(theta).coefficients
        (sums, counts), squares = equations.blocks.reduce(partial(_sum_pairs, correlation, b))
        alpha = correlation.estimate(sums / (squares / equations.weight), counts)
        if not least < alpha < _MARGIN:
            return None
        equations = replace(equations, correlation=replace(correlation, alpha=alpha))
        point = equations.at(theta, hessian=size > 0.03)
        curvature = curvature if point.hessian is None else Factored(np.asarray(point.hessian))
        assert curvature is not None
        step = curvature.solve(point.gradient)
        theta, size = theta - step, float(np.abs(step) @ equations.magnitudes)
        if size < 10 * TOLERANCE:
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
