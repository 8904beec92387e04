"""The inverse F of a matrix's Cholesky factor, so that A⁻¹ = FᵀF, computed by blocks.

F is called the *root* of A. NumPy has no triangular solver, so F is built from matrix products.
With F₁ the root of the leading block, B = A₂₁F₁ᵀ, and F₂ the root of the Schur complement
A₂₂ − BBᵀ,

    F = [ F₁       0  ]
        [ −F₂BF₁   F₂ ].
"""

import numpy as np

from logitkit.engine.linalg import Array

# A matrix of up to this many rows is factored and inverted directly, and a larger one by halves.
_MAX_DIRECT_SIZE = 32


def invert_cholesky(a: Array) -> Array:
    """Return the lower triangular F with a⁻¹ = FᵀF, shape (n, n), or a stack of such.

    Raise LinAlgError unless `a` is positive definite.
    """
    if a.shape[-1] <= _MAX_DIRECT_SIZE:
        # An upper triangle is inverted without pivoting, so its zeros stay exact.
        return np.asarray(np.linalg.inv(np.linalg.cholesky(a).mT).mT)
    half = a.shape[-1] // 2
    return extend_inverse_cholesky(invert_cholesky(a[..., :half, :half]), a[..., half:, :])


def extend_inverse_cholesky(root: Array, rows: Array) -> Array:
    """Return the inverse Cholesky factor of a symmetric matrix that has grown by m rows.

    `root` is that of its leading (n, n) block, and `rows` are the new rows, shape (m, n + m). The
    result has shape (n + m, n + m).
    """
    known = root.shape[-1]
    below = rows[..., :known] @ root.mT
    corner = invert_cholesky(rows[..., known:] - below @ below.mT)
    result = np.zeros((*rows.shape[:-2], rows.shape[-1], rows.shape[-1]), rows.dtype)
    result[..., :known, :known] = root
    result[..., known:, known:] = corner
    result[..., known:, :known] = -(corner @ below) @ root
    return result


def find_least_pivot(a: Array, root: Array) -> float:
    """Return the smallest Cholesky pivot of `a`, relative to its diagonal entry.

    Pivot j is 1 / root[j, j]². For a Gram matrix, the result is the smallest uncentred 1 − R² of a
    column on those before it.
    """
    return float(1 / np.max((np.sqrt(a.diagonal()) * root.diagonal()) ** 2, initial=1))
