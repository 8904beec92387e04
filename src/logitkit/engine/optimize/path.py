"""Penalised fits along falling strengths, each starting from those before it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from logitkit.engine.linalg import Array
from logitkit.engine.optimize import costs
from logitkit.engine.optimize.lasso import follow_lasso
from logitkit.engine.optimize.newton import EXACT, Effort, Stop
from logitkit.engine.optimize.reduction import Reduction
from logitkit.engine.optimize.ridge import follow_ridge
from logitkit.engine.optimize.row_space import RowSpace
from logitkit.engine.optimize.shrinkage import Shrinkage


class Shrunk(NamedTuple):
    """A penalised fit, as plain data.

    Attributes:
        by_class: The design's coefficients for every class, the first included, shape (classes,
            columns).
        thresholds: An ordinal response's parameters for its thresholds; otherwise empty.
        loss: The mean log-loss, without the penalty.
        converged: Whether the solver met its stopping rule.
        costs: The penalised objective at each step.
        passes: The passes over the rows that it took, after the fit before it.
        stopped: The user's limit that ended the fit before the optimum, if one did.
        held: The columns that a sign constraint keeps at 0; None if there are no constraints.
    """

    by_class: Array
    thresholds: Array
    loss: float
    converged: bool
    costs: list[float]
    passes: int
    stopped: Stop | None
    held: Array | None


def follow_path(
    shrinkage: Shrinkage, strengths: Sequence[float] | Array, effort: Effort = EXACT
) -> Iterator[Shrunk]:
    """Yield the penalised fit at each of the strengths, which must not rise."""
    problem = shrinkage.problem.densify_full_columns()
    if problem is not shrinkage.problem:
        shrinkage = replace(shrinkage, problem=problem)
    smaller, effort = _find_smaller_problem(shrinkage, effort)
    if smaller:
        shrinkage = smaller.shrinkage
    follow = follow_lasso if shrinkage.l1_ratio else follow_ridge
    fits = follow(shrinkage, list(map(float, strengths)), effort)
    meter = shrinkage.problem.meter
    for strength in strengths:
        with meter.allow(effort.passes):
            theta, objective, solution = next(fits)
        meter.report(f"objective {solution.point.loss:.10g}, the last at strength {strength:.3g}")
        by_class = shrinkage.basis.coefficients(shrinkage.spread @ theta)
        yield Shrunk(
            by_class=smaller.widen(by_class) if smaller else by_class,
            thresholds=theta[0, len(shrinkage.basis.free) :].copy(),
            loss=solution.point.loss - objective.penalty(solution.point.theta),
            converged=solution.converged,
            costs=solution.costs,
            passes=meter.whole_passes,
            stopped=effort.find_stop(solution, meter),
            held=shrinkage.find_held(theta, strength),
        )


def _find_smaller_problem(
    shrinkage: Shrinkage, effort: Effort
) -> tuple[Reduction | RowSpace | None, Effort]:
    """Return an equivalent problem in fewer columns, if one pays, and the `effort` for it.

    The effort's start is put in the smaller problem's columns.
    """
    smaller: Reduction | RowSpace | None
    if costs.prefers_row_space(shrinkage.problem) and shrinkage.penalises_every_column:
        smaller = RowSpace(shrinkage)
    else:
        smaller = Reduction.of(shrinkage)
    if smaller and effort.start is not None:
        effort = replace(effort, start=smaller.narrow(effort.start))
    return smaller, effort
