"""Find combinations of levels whose probability is not estimable from the training rows.

Where a cell of an interaction is empty, or one category is nested in another, some columns are
collinear. A row of an unseen combination would get a probability that depends on which were
dropped.
"""

from functools import partial

import numpy as np
from msgspec.structs import replace

from logitkit.engine.blocks.source import Source
from logitkit.engine.linalg import Array
from logitkit.model.formula.terms import Design
from logitkit.model.formula.values import Values, build_columns
from logitkit.tables.table import Table

# A row is estimable if its product with the `unsupported` coefficients is within this of 0.
TOLERANCE = 1e-5
# An eigenvalue below this counts as 0, in a Gram matrix that is scaled to have a unit diagonal.
_NULL_EIGENVALUE = 1e-11
# The range of the random vector's entries. They are large, so that an inestimable row's product is
# far above TOLERANCE.
_RANDOM_RANGE = (100, 200)
# A smaller coefficient is rounding error, and is set to 0: its column is not one of the collinear.
_NEGLIGIBLE_COEFFICIENT = 1e-9


def mark_inestimable(design: Design, tables: Source[Table]) -> Design:
    """Return the design with `unsupported` set, if its categorical columns are collinear.

    A row is estimable if it is orthogonal to those columns' null space. One random direction in
    that space tests for all of it.
    """
    if design.plain or len(design.of_levels.variables) < 2:
        return design
    gram = tables.reduce(partial(_compute_gram, design.of_levels))
    scale = 1 / np.sqrt(np.maximum(gram.diagonal(), 1))
    eigenvalues, eigenvectors = np.linalg.eigh(gram * scale * scale[:, None])
    null_vectors = eigenvectors[:, eigenvalues < _NULL_EIGENVALUE] * scale[:, None]
    if not null_vectors.size:
        return design
    # Undoing the scaling leaves the vectors oblique, and the projection needs them orthonormal.
    null_basis = np.linalg.qr(null_vectors)[0]
    random_vector = np.random.default_rng(0).uniform(*_RANDOM_RANGE, len(gram))
    direction = null_basis @ (random_vector @ null_basis)
    direction = np.where(abs(direction) < _NEGLIGIBLE_COEFFICIENT, 0, direction)
    return replace(design, unsupported=direction.tolist())


def _compute_gram(design: Design, table: Table) -> Array:
    """Return the unweighted XᵀX of a table's rows, shape (width, width)."""
    matrix = build_columns(design, Values.of(table)).matrix()
    unit_weights = np.ones((1, len(table)))
    return np.asarray(matrix.grams(unit_weights)[0])


def is_inestimable(design: Design, values: Values) -> Array:
    """Return a mask of the rows whose combination of levels is not estimable, shape (rows,).

    Each row's levels must all be known.
    """
    if design.unsupported is None:
        return np.zeros(values.rows, bool)
    intercept, *slopes = design.unsupported
    products = build_columns(design.of_levels, values).times(np.array([slopes]))[0] + intercept
    return np.asarray(np.abs(products) > TOLERANCE)
