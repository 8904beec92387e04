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

TOLERANCE = 1e-5  # of a sum of the `unsupported` coefficients that counts as 0


def mark_inestimable(design: Design, tables: Source[Table]) -> Design:
    """Return the design with `unsupported` set, if its categorical columns are collinear.

    A row is estimable if it is orthogonal to those columns' null space. One random direction in
    that space tests for all of it.
    """
    if design.plain or len(design.of_levels.variables) < 2:
        return design
    gram = tables.reduce(partial(_compute_gram, design.of_levels))
    scale = 1 / np.sqrt(np.maximum(gram.diagonal(), 1))
    values, vectors = np.linalg.eigh(gram * scale * scale[:, None])
    null = vectors[:, values < 1e-11] * scale[:, None]
    if not null.size:
        return design
    null = np.linalg.qr(null)[0]
    direction = null @ (np.random.default_rng(0).uniform(100, 200, len(gram)) @ null)
    return replace(design, unsupported=np.where(abs(direction) < 1e-9, 0, direction).tolist())


def _compute_gram(design: Design, table: Table) -> Array:
    """Return the unweighted XᵀX of a table's rows, shape (width, width)."""
    return np.asarray(
        build_columns(design, Values.of(table)).matrix().grams(np.ones((1, len(table))))[0]
    )


def is_inestimable(design: Design, values: Values) -> Array:
    """Return a mask of the rows whose combination of levels is not estimable, shape (rows,).

    Each row's levels must all be known.
    """
    if design.unsupported is None:
        return np.zeros(values.rows, bool)
    first, *slopes = design.unsupported
    sums = build_columns(design.of_levels, values).times(np.array([slopes]))[0] + first
    return np.asarray(np.abs(sums) > TOLERANCE)
