"""What the basic operations of a solver cost on one problem, so that methods can be compared.

Costs are in nominal nanoseconds. They were measured once, on one core, and only their ratios
matter. No clock is ever read, so the same problem takes the same steps on every machine.
"""

from dataclasses import dataclass
from typing import Self

from logitkit.engine.likelihoods.likelihood import Likelihood

# A multiplication and an addition, within a large product of dense matrices.
MULTIPLY = 1 / 60
# Reading one entry of a large matrix, to multiply a vector by it.
READ = 0.15
# The calls of one step, whatever the size of the problem.
_STEP_OVERHEAD = 200_000
# In a pass, a stored value costs the first number, and the second for each linear predictor.
_DENSE_VALUE = 0.5, 0.03
_SPARSE_VALUE = 1.5, 0.2
# Reading a value that is on disk, or on another machine.
_FETCHED_VALUE = 40
# In coordinate descent, a value costs this for each class. A dense one must first be stored
# sparsely.
_DENSE_COORDINATE_VALUE = 4
_SPARSE_COORDINATE_VALUE = 1
# A row's probability of one class, and its part in the loss.
_PROBABILITY = 6
# The arithmetic of one step on one parameter, with the memory of L-BFGS.
_PARAMETER = 15
# Reaching a row out of order, with its draw.
_RANDOM_VISIT = 12
# Weighing a row, to decide whether it joins a sample.
_WEIGHING = 8
# Copying a dense value into a sample.
_COPYING = 1
# Adding a product of two sparse values to its place in a Gram matrix.
_SCATTERED_PRODUCT = 1.5
# Clearing, mirroring and adding up an entry of a Gram matrix.
_GRAM_ENTRY = 2
# The calls that form a Gram matrix, and those for each of its columns in factoring it.
_GRAM_OVERHEAD = 60_000
_COLUMN_OVERHEAD = 1_000

# A solver may use this many bytes beyond the data, or this many times the data's size if more.
_LEAST_MEMORY = 600e6
_MEMORY_PER_DATA = 3
# A value takes this many bytes in float32, which is the least that the data can be stored in.
_VALUE_BYTES = 4
# L-BFGS and the points of a line search hold about this many bytes for each parameter.
_PARAMETER_BYTES = 200
# This share of the memory is left for what the threads hold while they work.
_SCRATCH_SHARE = 0.15


@dataclass(frozen=True)
class Workload:
    """The sizes of a problem.

    Attributes:
        rows: The number of rows.
        columns: The number of columns that are fitted, with the intercept's.
        classes: The number of classes that have their own coefficients: 1 unless multinomial.
        size: The count of the numbers that the design matrix stores.
        is_dense: Whether at least half of its cells are stored.
        in_memory: Whether any row can be read at any time.
    """

    rows: int
    columns: int
    classes: int
    size: int
    is_dense: bool
    in_memory: bool

    @classmethod
    def of(cls, likelihood: Likelihood) -> Self:
        """Return the sizes of a likelihood of independent rows."""
        predictors = likelihood.response.predictors
        return cls(
            rows=likelihood.rows,
            columns=len(likelihood.free),
            classes=predictors + 1 if predictors > 1 else 1,
            size=likelihood.size,
            is_dense=likelihood.dense,
            in_memory=likelihood.blocks.in_memory,
        )

    @property
    def parameters(self) -> int:
        """Return the count of all the classes' coefficients."""
        return self.classes * self.columns

    @property
    def pass_cost(self) -> float:
        """Return the cost of the loss and its gradient, or of a product with the Hessian."""
        fixed, per_class = _DENSE_VALUE if self.is_dense else _SPARSE_VALUE
        fixed += 0 if self.in_memory else _FETCHED_VALUE
        of_products = self.size * (fixed + per_class * self.classes)
        return of_products + self.rows * (self.classes + 1) * _PROBABILITY

    @property
    def step_cost(self) -> float:
        """Return the cost of a step of L-BFGS or of conjugate gradients, but for
        preconditioning."""
        return self.pass_cost + self.parameters * _PARAMETER + _STEP_OVERHEAD

    @property
    def sweep_cost(self) -> float:
        """Return the cost of a sweep of dual ascent, which visits the rows in a random order."""
        return self.pass_cost + self.rows * _RANDOM_VISIT + _STEP_OVERHEAD

    @property
    def coordinate_sweep_cost(self) -> float:
        """Return the cost of a sweep of coordinate descent, with its share of the preparation."""
        per_value = _DENSE_COORDINATE_VALUE if self.is_dense else _SPARSE_COORDINATE_VALUE
        return self.classes * self.size * per_value + _STEP_OVERHEAD

    def compute_gram_cost(self, sample_size: float) -> float:
        """Return the cost of one weighted Gram matrix, from a sample of this many rows."""
        if self.is_dense:
            per_row = self.columns * _COPYING + self.columns**2 / 2 * MULTIPLY
        else:
            row_length = self.size / self.rows
            per_row = row_length**2 / 2 * _SCATTERED_PRODUCT
        fixed = _GRAM_OVERHEAD + self.rows * _WEIGHING + self.columns**2 * _GRAM_ENTRY
        return fixed + min(sample_size, self.rows) * per_row

    @property
    def spare_memory(self) -> float:
        """Return the bytes that a preconditioner may take.

        Of the solver's allowance, some goes to a float32 copy of the rows, to the rows' class
        probabilities, and to the vectors of parameters.
        """
        data = self.size * _VALUE_BYTES if self.in_memory else 0
        probabilities = self.rows * self.classes * _VALUE_BYTES if self.in_memory else 0
        allowance = max(_LEAST_MEMORY, _MEMORY_PER_DATA * data) * (1 - _SCRATCH_SHARE)
        return allowance - data - probabilities - self.parameters * _PARAMETER_BYTES


def compute_root_cost(order: float) -> float:
    """Return the cost of the inverse of the Cholesky factor of a matrix with this many rows."""
    return order**3 * MULTIPLY + order * _COLUMN_OVERHEAD
