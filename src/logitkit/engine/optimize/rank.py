"""Find collinear (aliased) columns, left to right, and make nearly collinear ones safe to fit.

A Gram matrix cannot tell a residual of 1e-8 from one of 0. So a doubtful column is replaced by its
residual on the earlier columns, computed row by row, and the Gram matrix is formed again, until no
column is doubtful.
"""

from dataclasses import replace

import numpy as np

from logitkit.engine.likelihoods.likelihood import Likelihood
from logitkit.engine.linalg import Array
from logitkit.engine.optimize.basis import Basis

DOUBTFUL = 1e-5  # a column's 1 − R² on the earlier ones, below which it is doubtful
_TYPED = 1e-11  # of a column's spread: the residual of a sum that was saved with a dozen digits


def compute_mean_gram(likelihood: Likelihood) -> Array:
    """Return the unweighted XᵀX / rows of the free columns, shape (free, free)."""
    gram = likelihood.blocks.reduce(lambda block: block.x.grams(np.ones((1, block.x.rows)))[0])
    free = likelihood.free
    return np.asarray(
        (gram if len(free) == len(gram) else gram[np.ix_(free, free)]) / max(gram[0, 0], 1)
    )


def orthogonalise(basis: Basis, gram: Array, rounding: Array, rows: int) -> Basis | None:
    """Return a basis without the collinear columns, and with residuals for the nearly collinear.

    Return None if `gram`, the Gram matrix in `basis`, shows neither kind. `rounding` is the error
    that each centred and scaled column may carry from its stored digits.
    """
    free, mixture, magnitudes = basis.free, basis.mixture, basis.magnitudes.copy()
    noise = np.abs(mixture[free]) @ rounding + _TYPED * np.abs(mixture[free, free])
    lower, independent, aliased = _factor(gram, noise)
    if independent.all():
        return None
    root = np.linalg.inv(lower[np.ix_(independent, independent)].T).T
    doubtful = ~independent & ~aliased
    projections = lower[doubtful][:, independent] @ root @ mixture[free[independent]]
    residuals = mixture[free[doubtful]] - projections
    explained = (lower[doubtful] ** 2).sum(axis=1)
    squares = np.maximum(gram.diagonal()[doubtful] - explained, 1e-16 * explained)
    mixture[free[doubtful]] = residuals / np.sqrt(squares)[:, None]
    magnitudes[free[doubtful]] = np.sqrt(rows)
    replaced = np.union1d(basis.replaced, free[doubtful])
    return replace(
        basis,
        magnitudes=magnitudes,
        free=free[~aliased],
        replaced=replaced,
        combinations=mixture[replaced],
    )


def _factor(gram: Array, noise: Array) -> tuple[Array, Array, Array]:
    """Return the Cholesky factor, and masks of the independent and the collinear columns.

    A column in neither mask is doubtful. The factor has columns only for the independent ones.
    """
    size, work = len(gram), gram.copy()
    lower, independent, aliased = np.zeros_like(gram), np.zeros(size, bool), np.zeros(size, bool)
    for start in range(0, size, 128):
        panel = slice(start, start + 128)
        work[start:, panel] -= lower[start:, :start] @ lower[panel, :start].T
        for j in range(start, min(start + 128, size)):
            column = work[j:, j] - lower[j:, start:j] @ lower[j, start:j]
            aliased[j] = max(column[0], DOUBTFUL * gram[j, j]) <= noise[j] ** 2
            independent[j] = column[0] > DOUBTFUL * gram[j, j] and not aliased[j]
            if independent[j]:
                lower[j:, j] = column / np.sqrt(column[0])
    return lower, independent, aliased
