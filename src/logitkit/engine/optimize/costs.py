"""Which way to solve a penalised problem: the one cost model, from its sizes alone.

Costs are counted in *products*: of the Hessian with a vector, or about one pass over the rows. A
Hessian is *written out* if it is formed as a matrix and factored, and *implicit* if it is only
multiplied by. A problem's `size` is the count of the numbers that its design matrix stores.

The constants choose between methods that seek the same minimum.
"""

from math import inf
from typing import NamedTuple

from logitkit.engine.likelihoods.likelihood import Likelihood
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


# With fewer stored values than this for each column, most columns are empty, not singletons.
_MIN_VALUES_PER_COLUMN = 0.5
# With more than this, few columns are likely to store just one.
_MAX_VALUES_PER_COLUMN = 20


def may_have_singletons(rows: int, columns: int, size: int) -> bool:
    """Return whether enough columns may store just one value to repay the passes that find them."""
    return rows < columns and _MIN_VALUES_PER_COLUMN < size / columns < _MAX_VALUES_PER_COLUMN
