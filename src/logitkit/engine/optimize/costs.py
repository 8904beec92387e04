"""Which way to solve a penalised problem: the one cost model, from its sizes alone.

Costs are counted in *products*: of the Hessian with a vector, or about one pass over the rows.
"""

from math import inf, log
from typing import NamedTuple

from logitkit.engine.likelihoods.likelihood import Likelihood
from logitkit.engine.linalg.sparse import MIN_COMPILED_VALUES
from logitkit.engine.optimize.problem import Problem

SWEEPS = 5_000  # after which coordinate descent is crawling, and the active-set method takes over
WRITTEN_OUT = 1_500  # parameters, past which a Hessian is never written out
_PRODUCTS = 7  # that an iterative method takes to match one of Newton's steps
_MOST_CLASSES = 60  # for a written Hessian, which takes a Gram matrix for each pair
_WIDEST_GRAM = 4_000  # columns


def can_be_written(likelihood: Likelihood, parameters: int) -> bool:
    """Return whether the Hessian is small enough to be written out."""
    return parameters <= WRITTEN_OUT and likelihood.response.predictors < _MOST_CLASSES


def is_implicit(likelihood: Likelihood, parameters: int, lasso: bool) -> bool:
    """Return whether the Hessian is better multiplied by than written out.

    With very many rows for each parameter it is written out for a sample, which costs little.
    """
    if not can_be_written(likelihood, parameters):
        return True
    cheap = lasso or likelihood.rows >= 1000 * parameters
    return not cheap and likelihood.hessian_cost > _PRODUCTS


def prefers_coordinates(likelihood: Likelihood) -> bool:
    """Return whether a lasso's sweeps over sparse columns cost less than factoring their
    Hessian."""
    parameters = len(likelihood.magnitudes)
    fits = likelihood.blocks.in_memory and not len(likelihood.response.thresholds)
    if likelihood.dense:  # whose Hessian has a Gram matrix for each pair of classes
        return (
            fits
            and likelihood.response.predictors > 1
            and likelihood.rows < 500
            and parameters > 200
        )
    return fits and parameters > 100 and parameters**3 > 200 * likelihood.size


def choose_lasso_strides(swept: bool) -> tuple[float, int]:
    """Return the factor by which a strength may fall at once, and the idle columns to keep at hand.

    The active-set method pays for each term that enters, and coordinate descent hardly does.
    """
    return (12, 300) if swept else (2, 20)


def limit_products(likelihood: Likelihood, parameters: int) -> float:
    """Return the products after which a problem seems ill-conditioned, and written out after
    all."""
    return 10 * likelihood.hessian_cost if can_be_written(likelihood, parameters) else inf


class Gram(NamedTuple):
    """A preconditioner from a Gram matrix of so many `rows`, to which each class adds `rank` of its
    own."""

    rows: int
    rank: int
    cost: float


def choose_gram(likelihood: Likelihood, budget: float) -> Gram | None:
    """Return the best Gram matrix that costs at most about `budget` passes, or None."""
    columns, rows, classes = (
        len(likelihood.free),
        likelihood.rows,
        likelihood.response.predictors + 1,
    )
    if columns > min(_WIDEST_GRAM, 2 * rows):
        return None
    # In multiplications at the pace of a matrix product, which sparse or few vectors fall short of.
    one_pass = 2 * likelihood.size * max(classes, 8) * (1 if likelihood.dense else 8)
    if (1 if likelihood.dense else 4) * max(classes, 8) * columns**2 > one_pass:
        return None
    sample = min(3 * columns, rows) if likelihood.dense and columns > 200 else rows
    gram = sample * columns**2 / 2 if likelihood.dense else 30 * likelihood.size**2 / rows
    cost = 2 + (gram + columns**3) / one_pass
    if cost > budget:
        return None
    by_class = classes > 2 and likelihood.dense and likelihood.blocks.in_memory
    rank = min(3 * rows // (2 * classes), max(columns // 2, 128), rows)
    more = (rows * columns**2 + 2 * classes * rank**2 * columns) / one_pass
    if not by_class or rows * columns > 2**25 or cost + more > budget:
        return Gram(sample, 0, cost)
    return Gram(sample, rank, cost + more)


class Renewal:
    """When a new preconditioner pays. While the loss falls steeply the curvature is soon out of
    date, so the best one waits until it has settled."""

    def __init__(self) -> None:
        self.age = self.total = self.since = 0
        self.first, self.is_settled = 1.0, False

    def choose_budget(self, losses: list[float], cost: float | None, remaining: float) -> float:
        """Return the passes to spend on one at this step, or 0. The present one, if any, had this
        `cost`, and the bound must still fall by the factor `remaining`."""
        self.age, self.total = self.age + 1, self.total + 1
        if len(losses) == 1 or self.age == 1:
            self.first, self.since = remaining, self.total - 1
        is_flat = len(losses) > 2 and losses[-2] - losses[-1] < 0.02 * losses[-1]
        settles, self.is_settled = is_flat and not self.is_settled, is_flat or self.is_settled
        rate = log(self.first / remaining) / (self.total - self.since)
        steps_left = log(remaining) / max(rate, 1e-9)
        if cost is not None:
            is_stale = self.age >= max(cost, 0.4 * len(losses)) and len(losses) > 2
            if not ((settles and steps_left > 8) or (is_stale and steps_left > cost + 5)):
                return 0
        self.age = 0
        return min(300, max(2 * steps_left, 4)) if self.is_settled else 4 * len(losses)


def prefers_single(likelihood: Likelihood) -> bool:
    """Return whether a float32 copy repays itself, which it does not against a fused kernel."""
    fused = likelihood.response.predictors == 1 and all(likelihood.blocks.each(lambda k: k.x.fuses))
    return not fused


def is_certified(likelihood: Likelihood, lasso: bool = False) -> bool:
    """Return whether a penalised fit is so large that it stops on a bound."""
    work = likelihood.size * min(likelihood.response.predictors, 10)
    return work > (5e5 if likelihood.dense else 5e4 if lasso else 1e5)


def prefers_row_space(problem: Problem) -> bool:
    """Return whether a ridge is better fitted to XXᵀ, whose cost is that of rows / 32 products."""
    width, blocks = len(problem.moments.mean), problem.blocks
    wide = 3 * problem.rows < width and problem.rows < 1_500 and problem.size > 10_000
    return wide and blocks.in_memory and all(blocks.each(lambda block: block.x.sparse is None))


def prefers_dual(problem: Problem, stiffness: float) -> bool:
    """Return whether a ridge is better fitted a row at a time. That pays where rows share few
    columns, unless each pulls so hard on its own that they undo one another: the `stiffness` is
    the change in a row's log-odds that its own residual makes."""
    width, blocks = len(problem.moments.mean), problem.blocks
    large = problem.size * problem.response.predictors > MIN_COMPILED_VALUES
    wide = width > problem.rows * (0.15 if stiffness > 3 else 1)
    if not (large and wide and blocks.in_memory and stiffness < 300):
        return False
    return all(blocks.each(lambda block: not block.x.dense.size and block.offset is None))


def has_lone_columns(rows: int, columns: int, size: int) -> bool:
    """Return whether enough columns may store just one value to repay the passes that find them."""
    return rows < columns and 0.5 < size / columns < 20
