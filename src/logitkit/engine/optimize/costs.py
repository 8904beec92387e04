"""Which way to solve a penalised problem: the one cost model, from its sizes alone.

Costs are counted in *products*: of the Hessian with a vector, or about one pass over the rows. A
Hessian is *written out* if it is formed as a matrix and factored, and *implicit* if it is only
multiplied by. A problem's `size` is the count of the numbers that its design matrix stores.

The constants choose between methods that seek the same minimum.
"""

from math import inf, log
from typing import NamedTuple

from logitkit.engine.likelihoods.likelihood import Likelihood
from logitkit.engine.linalg.sparse import MIN_COMPILED_VALUES
from logitkit.engine.optimize.problem import Problem

# After this many sweeps coordinate descent is crawling, and the active-set method takes over.
MAX_SWEEPS = 5_000

# A Hessian of more parameters than this is never written out.
MAX_WRITTEN_PARAMETERS = 1_500
# Nor is one of more classes than this, as it takes a Gram matrix for each pair of them.
_MAX_WRITTEN_CLASSES = 60
# An iterative method takes about this many products to match one of Newton's steps.
_PRODUCTS_PER_NEWTON_STEP = 7
# From this many rows for each parameter, the Hessian of a sample of the rows is cheap and enough.
_SAMPLED_ROWS_PER_PARAMETER = 1000
# An implicit Hessian is given up once its products have cost as much as this many written ones.
_PATIENCE_IN_HESSIANS = 10


def can_be_written(likelihood: Likelihood, parameters: int) -> bool:
    """Return whether the Hessian is small enough to be written out."""
    classes = likelihood.response.predictors + 1
    return parameters <= MAX_WRITTEN_PARAMETERS and classes <= _MAX_WRITTEN_CLASSES


def is_implicit(likelihood: Likelihood, parameters: int, lasso: bool) -> bool:
    """Return whether the Hessian is better multiplied by than written out.

    Writing it out costs little under a lasso, which factors only the terms that it keeps, and with
    very many rows for each parameter, where it is written out for a sample.
    """
    if not can_be_written(likelihood, parameters):
        return True
    is_cheap = lasso or likelihood.rows >= _SAMPLED_ROWS_PER_PARAMETER * parameters
    return not is_cheap and likelihood.hessian_cost > _PRODUCTS_PER_NEWTON_STEP


def limit_products(likelihood: Likelihood, parameters: int) -> float:
    """Return the products after which a Hessian seems ill-conditioned, and is written out."""
    if not can_be_written(likelihood, parameters):
        return inf
    return _PATIENCE_IN_HESSIANS * likelihood.hessian_cost


# Coordinate descent on dense columns needs more parameters than this.
_DENSE_SWEPT_PARAMETERS = 200
# It also needs fewer rows than this.
_DENSE_SWEPT_ROWS = 500
# Coordinate descent on sparse columns needs more parameters than this.
_SPARSE_SWEPT_PARAMETERS = 100
# It also needs factoring, at parameters³ operations, to cost more than this many sweeps.
_SWEEPS_PER_FACTORING = 200


def prefers_coordinates(likelihood: Likelihood) -> bool:
    """Return whether a lasso's sweeps over the columns cost less than factoring their Hessian."""
    parameters = len(likelihood.magnitudes)
    if not likelihood.blocks.in_memory or len(likelihood.response.thresholds):
        return False
    if likelihood.dense:
        # Only a multinomial Hessian is dear enough: it has a Gram matrix for each pair of classes.
        return (
            likelihood.response.predictors > 1
            and likelihood.rows < _DENSE_SWEPT_ROWS
            and parameters > _DENSE_SWEPT_PARAMETERS
        )
    return (
        parameters > _SPARSE_SWEPT_PARAMETERS
        and parameters**3 > _SWEEPS_PER_FACTORING * likelihood.size
    )


class LassoStrides(NamedTuple):
    """How boldly a lasso moves along its path.

    Attributes:
        strength_ratio: The greatest factor by which the strength may fall at once.
        growth: A new working set has this many times the columns that it is known to need.
        spare_columns: It then has this many more.
    """

    strength_ratio: float
    growth: float
    spare_columns: int


# The active-set method pays for each term that enters, and coordinate descent hardly does.
_ACTIVE_SET_STRIDES = LassoStrides(strength_ratio=2, growth=2, spare_columns=20)
_COORDINATE_STRIDES = LassoStrides(strength_ratio=12, growth=1.5, spare_columns=300)


def choose_lasso_strides(swept: bool) -> LassoStrides:
    """Return the strides for coordinate descent if `swept`, or else for the active-set method."""
    return _COORDINATE_STRIDES if swept else _ACTIVE_SET_STRIDES


class GramPlan(NamedTuple):
    """A plan for a preconditioner that is built from a Gram matrix, which the classes share.

    Attributes:
        rows: About how many of the rows go into the Gram matrix.
        rank: How many of its most curved rows each class adds to that, or 0 for none.
        cost: The passes that it takes to build.
    """

    rows: int
    rank: int
    cost: float


# No preconditioner is a Gram matrix of more columns than this.
_MAX_GRAM_COLUMNS = 4_000
# A product with fewer vectors than this takes about as long as one with this many.
_MIN_VECTORS = 8
# In a pass over the rows, a sparse value takes as long as this many dense ones.
_SPARSE_PASS_SLOWDOWN = 8
# In a Gram matrix, a product of two sparse values takes as long as this many dense ones.
_SPARSE_GRAM_SLOWDOWN = 30
# With sparse columns, applying the preconditioner must be this many times cheaper than usual.
_SPARSE_APPLICATION_MARGIN = 4
# The Gram matrix of more dense columns than this is taken from a sample of the rows.
_SAMPLED_GRAM_COLUMNS = 200
# That sample has this many rows for each column.
_GRAM_ROWS_PER_COLUMN = 3
# Any Gram matrix costs this many passes beyond its own arithmetic.
_GRAM_OVERHEAD = 2
# A class's correction may have this rank, or half the number of columns if that is more.
_BASE_RANK_LIMIT = 128
# The corrections need a copy of the design matrix, which may have at most this many cells.
_MAX_COPIED_CELLS = 2**25


def choose_gram(likelihood: Likelihood, budget: float) -> GramPlan | None:
    """Return the best Gram matrix that costs at most about `budget` passes, or None.

    Work is counted in multiplications at the pace of a dense matrix product, and then in passes.
    """
    columns = len(likelihood.free)
    rows = likelihood.rows
    classes = likelihood.response.predictors + 1
    if columns > min(_MAX_GRAM_COLUMNS, 2 * rows):
        return None

    vectors = max(classes, _MIN_VECTORS)
    pass_work = 2 * likelihood.size * vectors  # for X v, and then Xᵀ r
    application_work = vectors * columns**2
    if not likelihood.dense:
        pass_work *= _SPARSE_PASS_SLOWDOWN
        application_work *= _SPARSE_APPLICATION_MARGIN
    if application_work > pass_work:  # it is applied at every step, so it would not pay
        return None

    sample_rows = rows
    if likelihood.dense:
        if columns > _SAMPLED_GRAM_COLUMNS:
            sample_rows = min(_GRAM_ROWS_PER_COLUMN * columns, rows)
        gram_work = sample_rows * columns**2 / 2
    else:  # each row multiplies its size / rows values in pairs
        gram_work = _SPARSE_GRAM_SLOWDOWN * likelihood.size**2 / rows
    cost = _GRAM_OVERHEAD + (gram_work + columns**3) / pass_work
    if cost > budget:
        return None

    # Each class's correction takes up to one and a half times its even share of the rows.
    rank = min(3 * rows // (2 * classes), max(columns // 2, _BASE_RANK_LIMIT), rows)
    correction_cost = (rows * columns**2 + 2 * classes * rank**2 * columns) / pass_work
    can_correct = classes > 2 and likelihood.dense and likelihood.blocks.in_memory
    if not can_correct or rows * columns > _MAX_COPIED_CELLS or cost + correction_cost > budget:
        return GramPlan(rows=sample_rows, rank=0, cost=cost)
    return GramPlan(rows=sample_rows, rank=rank, cost=cost + correction_cost)


# The loss has settled once a step lowers it by less than this share.
_SETTLED_FALL = 0.02
# When it settles, the preconditioner is renewed if more steps than this seem to remain.
_STEPS_WORTH_RENEWING = 8
# A preconditioner is stale once it has served for its cost, and for this share of all the steps.
_STALE_SHARE = 0.4
# A stale one is renewed if the steps that seem to remain exceed its cost by this many.
_RENEWAL_MARGIN = 5
# Until the loss settles, the budget is this many passes for each step so far.
_EARLY_BUDGET_PER_STEP = 4
# After that, it is this many passes for each step that seems to remain.
_SETTLED_BUDGET_PER_STEP = 2
# That budget is at least this many passes.
_MIN_BUDGET = 4
# And it is at most this many.
_MAX_BUDGET = 300
# A bound that is not falling is taken to fall at this rate, so that the steps left are finite.
_MIN_RATE = 1e-9


class Renewal:
    """Decides when a new preconditioner pays for itself, and how much to spend on it.

    While the loss falls steeply the curvature is soon out of date, so the best one waits until the
    loss has settled.

    Attributes:
        age: The steps since the last preconditioner was built.
        steps: The steps in all, over every strength.
        baseline_step: The step from which the rate of convergence is measured.
        baseline_remaining: The factor by which the bound still had to fall at that step.
        is_settled: Whether the loss has settled, at this step or any before it.
    """

    def __init__(self) -> None:
        self.age = 0
        self.steps = 0
        self.baseline_step = 0
        self.baseline_remaining = 1.0
        self.is_settled = False

    def choose_budget(self, losses: list[float], cost: float | None, remaining: float) -> float:
        """Count a step, and return the passes to spend on a new preconditioner, or 0 for none.

        `losses` has the loss at each point of this fit. The present preconditioner, if any, had
        this `cost`. The bound on the gap must still fall by the factor `remaining`.
        """
        self.age += 1
        self.steps += 1
        if len(losses) == 1 or self.age == 1:  # a new fit or preconditioner has a new rate
            self.baseline_remaining = remaining
            self.baseline_step = self.steps - 1

        has_history = len(losses) > 2
        is_flat = has_history and losses[-2] - losses[-1] < _SETTLED_FALL * losses[-1]
        has_just_settled = is_flat and not self.is_settled
        self.is_settled = is_flat or self.is_settled

        # Suppose that the bound goes on falling by the same factor at each step.
        rate = log(self.baseline_remaining / remaining) / (self.steps - self.baseline_step)
        steps_left = log(remaining) / max(rate, _MIN_RATE)

        if cost is not None:
            is_stale = has_history and self.age >= max(cost, _STALE_SHARE * len(losses))
            pays_on_settling = has_just_settled and steps_left > _STEPS_WORTH_RENEWING
            pays_as_stale = is_stale and steps_left > cost + _RENEWAL_MARGIN
            if not (pays_on_settling or pays_as_stale):
                return 0
        self.age = 0
        if self.is_settled:
            return min(_MAX_BUDGET, max(_SETTLED_BUDGET_PER_STEP * steps_left, _MIN_BUDGET))
        return _EARLY_BUDGET_PER_STEP * len(losses)


def prefers_single(likelihood: Likelihood) -> bool:
    """Return whether a float32 copy repays itself, which it does not against a fused kernel."""
    is_binary = likelihood.response.predictors == 1
    return not (is_binary and all(likelihood.blocks.each(lambda block: block.x.fuses)))


# A fit's work is its size times its linear predictors, of which at most this many count.
_MAX_COUNTED_PREDICTORS = 10
# A fit to dense columns stops on a bound if its work is more than this.
_CERTIFIED_DENSE_WORK = 5e5
# The same for a lasso on sparse columns.
_CERTIFIED_SPARSE_LASSO_WORK = 5e4
# The same for a ridge on sparse columns.
_CERTIFIED_SPARSE_RIDGE_WORK = 1e5


def is_certified(likelihood: Likelihood, lasso: bool = False) -> bool:
    """Return whether a penalised fit is so large that it stops on a bound.

    The bound is on how far the objective is above its minimum. A smaller fit goes on until Newton's
    step is negligible.
    """
    work = likelihood.size * min(likelihood.response.predictors, _MAX_COUNTED_PREDICTORS)
    if likelihood.dense:
        return work > _CERTIFIED_DENSE_WORK
    if lasso:
        return work > _CERTIFIED_SPARSE_LASSO_WORK
    return work > _CERTIFIED_SPARSE_RIDGE_WORK


# A fit in the row space needs more than this many columns for each row.
_ROW_SPACE_COLUMNS_PER_ROW = 3
# It needs fewer rows than this, as forming XXᵀ costs about rows / 32 products.
_ROW_SPACE_MAX_ROWS = 1_500
# It needs more stored values than this, to repay setting up a second problem.
_ROW_SPACE_MIN_SIZE = 10_000


def prefers_row_space(problem: Problem) -> bool:
    """Return whether a ridge is better fitted to XXᵀ: if it has few rows and many dense columns."""
    width = len(problem.moments.mean)
    return (
        _ROW_SPACE_COLUMNS_PER_ROW * problem.rows < width
        and problem.rows < _ROW_SPACE_MAX_ROWS
        and problem.size > _ROW_SPACE_MIN_SIZE
        and problem.blocks.in_memory
        and all(problem.blocks.each(lambda block: block.x.sparse is None))
    )


# Dual ascent needs more columns than rows, unless the stiffness is above this.
_MODERATE_STIFFNESS = 3
# Then it needs only this many columns for each row.
_STIFF_COLUMNS_PER_ROW = 0.15
# From this stiffness on, the rows undo one another's moves.
_MAX_STIFFNESS = 300


def prefers_dual(problem: Problem, stiffness: float) -> bool:
    """Return whether a ridge is better fitted a row at a time, by dual coordinate ascent.

    That pays where rows share few columns, unless each pulls so hard on the slopes that they undo
    one another. The `stiffness` is the change in a typical row's log-odds per unit of its own
    residual. The method takes only sparse columns, and no offset.
    """
    width = len(problem.moments.mean)
    columns_per_row = _STIFF_COLUMNS_PER_ROW if stiffness > _MODERATE_STIFFNESS else 1
    is_wide = width > problem.rows * columns_per_row
    is_large = problem.size * problem.response.predictors > MIN_COMPILED_VALUES
    if not (is_large and is_wide and problem.blocks.in_memory and stiffness < _MAX_STIFFNESS):
        return False
    return all(problem.blocks.each(lambda block: not block.x.dense.size and block.offset is None))


# With fewer stored values than this for each column, most columns are empty, not singletons.
_MIN_VALUES_PER_COLUMN = 0.5
# With more than this, few columns are likely to store just one.
_MAX_VALUES_PER_COLUMN = 20


def may_have_singletons(rows: int, columns: int, size: int) -> bool:
    """Return whether enough columns may store just one value to repay the passes that find them."""
    return rows < columns and _MIN_VALUES_PER_COLUMN < size / columns < _MAX_VALUES_PER_COLUMN
