"""Find collinear (aliased) columns, left to right, and make nearly collinear ones safe to fit.

In the Cholesky factorisation of a Gram matrix, a column's pivot is its mean squared residual on the
earlier columns. But a Gram matrix cannot tell a residual of 1e-8 from one of 0. So a doubtful
column is replaced by its residual, computed row by row, and the Gram matrix is formed again, until
no column is doubtful.
"""

from dataclasses import replace

import numpy as np

from logitkit.engine.likelihoods.likelihood import Likelihood
from logitkit.engine.linalg import Array
from logitkit.engine.optimize.basis import Basis

DOUBTFUL = 1e-5  # a column is doubtful if its 1 − R² on the earlier ones is below this
# The residual, as a share of a column's spread, of a sum that was saved with a dozen digits.
_SAVED_DIGITS_ERROR = 1e-11
_GRAM_ROUNDING = 1e-16  # the smallest 1 − R² that a Gram matrix could show
_PANEL = 128  # columns are factored this many at a time, so that most work is in matrix products


def compute_mean_gram(likelihood: Likelihood) -> Array:
    """Return the unweighted XᵀX / rows of the free columns, shape (free, free)."""
    gram = likelihood.blocks.reduce(lambda block: block.x.grams(np.ones((1, block.x.rows)))[0])
    rows = max(gram[0, 0], 1)  # column 0 is all ones
    free = likelihood.free
    if len(free) != len(gram):
        gram = gram[np.ix_(free, free)]
    return np.asarray(gram / rows)


def orthogonalise(basis: Basis, gram: Array, rounding: Array, rows: int) -> Basis | None:
    """Return a basis without the collinear columns, and with residuals for the nearly collinear.

    Return None if `gram`, the mean Gram matrix in `basis`, shows neither kind. `rounding` is the
    error that each centred and scaled column may carry from its stored digits.
    """
    free = basis.free
    mixture = basis.mixture  # a new array, so it can be changed
    noise = np.abs(mixture[free]) @ rounding + _SAVED_DIGITS_ERROR * np.abs(mixture[free, free])
    lower, is_independent, is_aliased = _factor(gram, noise)
    if is_independent.all():
        return None
    is_doubtful = ~is_independent & ~is_aliased
    doubtful = free[is_doubtful]

    # If L is the independent columns' factor, a doubtful column's row of `lower`, times L⁻¹, has
    # the coefficients of its regression on them.
    inverse_factor = np.linalg.inv(lower[np.ix_(is_independent, is_independent)].T).T
    coefficients = lower[is_doubtful][:, is_independent] @ inverse_factor
    residuals = mixture[doubtful] - coefficients @ mixture[free[is_independent]]

    # Scale each residual to a mean square of about 1. No row can then exceed √rows.
    explained = (lower[is_doubtful] ** 2).sum(axis=1)
    mean_squares = np.maximum(gram.diagonal()[is_doubtful] - explained, _GRAM_ROUNDING * explained)
    mixture[doubtful] = residuals / np.sqrt(mean_squares)[:, None]
    magnitudes = basis.magnitudes.copy()
    magnitudes[doubtful] = np.sqrt(rows)

    replaced = np.union1d(basis.replaced, doubtful)
    return replace(
        basis,
        magnitudes=magnitudes,
        free=free[~is_aliased],
        replaced=replaced,
        combinations=mixture[replaced],
    )


def _factor(gram: Array, noise: Array) -> tuple[Array, Array, Array]:
    """Return the Cholesky factor, and masks of the independent and the collinear columns.

    A column is collinear if its residual is within its `noise`, and the Gram matrix is precise
    enough to show that. A column in neither mask is doubtful. The factor is 0 in all but the
    independent columns, so later ones are regressed on those alone.
    """
    size = len(gram)
    remainder = gram.copy()  # what the earlier panels leave unexplained
    lower = np.zeros_like(gram)
    is_independent = np.zeros(size, bool)
    is_aliased = np.zeros(size, bool)
    for start in range(0, size, _PANEL):
        panel = slice(start, start + _PANEL)
        remainder[start:, panel] -= lower[start:, :start] @ lower[panel, :start].T
        for j in range(start, min(start + _PANEL, size)):
            column = remainder[j:, j] - lower[j:, start:j] @ lower[j, start:j]
            pivot = column[0]
            least_trusted_pivot = DOUBTFUL * gram[j, j]
            is_aliased[j] = max(pivot, least_trusted_pivot) <= noise[j] ** 2
            is_independent[j] = pivot > least_trusted_pivot and not is_aliased[j]
            if is_independent[j]:
                lower[j:, j] = column / np.sqrt(pivot)
    return lower, is_independent, is_aliased
