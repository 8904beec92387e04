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
    """A penalised fit, as plain data. `by_class` has the design's coefficients for every class, the
    first included, and `costs` the objective at each step."""

    by_class: Array
    thresholds: Array
    loss: float  # without the penalty
    converged: bool
    costs: list[float]
    stopped: Stop | None
    held: Array | None  # the columns that a sign constraint keeps at 0


def follow_path(
    shrinkage: Shrinkage, strengths: Sequence[float] | Array, effort: Effort = EXACT
) -> Iterator[Shrunk]:
    """Yield the penalised fit at each of the strengths, which must not rise."""
    smaller: Reduction | RowSpace | None
    if costs.prefers_row_space(shrinkage.problem) and shrinkage.penalises_every_column:
        smaller, effort = RowSpace(shrinkage), replace(effort, start=None)
    elif (smaller := Reduction.of(shrinkage)) and effort.start is not None:
        effort = replace(effort, start=smaller.narrow(effort.start))
    shrinkage = smaller.shrinkage if smaller else shrinkage
    walk = follow_lasso if shrinkage.l1_ratio else follow_ridge
    fits = walk(shrinkage, list(map(float, strengths)), effort)
    for strength, (theta, objective, solution) in zip(strengths, fits, strict=True):
        by_class = shrinkage.basis.coefficients(shrinkage.spread @ theta)
        yield Shrunk(
            smaller.widen(by_class) if smaller else by_class,
            theta[0, len(shrinkage.basis.free) :].copy(),
            solution.point.loss - objective.penalty(solution.point.theta),
            solution.converged,
            solution.costs,
            effort.find_stop(solution),
            shrinkage.find_held(theta, strength),
        )
