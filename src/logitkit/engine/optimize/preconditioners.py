"""Cheap approximations to the inverse of a ridge's Hessian, which steer the iterative methods."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from logitkit.engine.likelihoods.hessian_product import HessianProduct
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.cholesky import invert_cholesky
from logitkit.engine.optimize import costs
from logitkit.engine.optimize.curvature import FLOOR, Factored


class Preconditioner(NamedTuple):
    """`solve` takes and gives a vector of parameters. Building it `cost` so many passes. One
    that `is_rough` may be out by a common factor."""

    solve: Callable[[Array], Array]
    cost: float
    is_rough: bool = False


def build_preconditioner(hessian: HessianProduct, budget: float) -> Preconditioner:
    """Return the one that the cost model picks, to cost at most about `budget` passes."""
    plan = costs.choose_gram(hessian.likelihood, budget)
    if plan is None:
        return Preconditioner(_invert_diagonal(hessian), 3, is_rough=True)
    curved = hessian.find_most_curved(plan.rank) if plan.rank else None
    gram: Array = hessian.shared_gram(plan.rows, curved).astype(hessian.dtype)
    gram[np.diag_indices_from(gram)] *= 1 + 30 * np.finfo(hessian.dtype).eps
    root, width = np.asarray(Factored(gram).root, gram.dtype), len(gram)
    if curved is not None:
        return Preconditioner(_correct_by_class(hessian, root, *curved), plan.cost)
    if hessian.likelihood.dense or len(hessian.spread) == 1:
        return Preconditioner(lambda v: (v.reshape(-1, width) @ root.T @ root).ravel(), plan.cost)
    return Preconditioner(_scale_by_class(hessian, gram, root), plan.cost, is_rough=True)


def _scale_by_class(hessian: HessianProduct, gram: Array, root: Array) -> Callable[[Array], Array]:
    """Return the inverse of the shared Gram matrix, scaled most of the way to each class's own
    diagonal, as a sparse column may be common in one class and absent from another."""
    ratios = gram.diagonal() / (hessian.diagonals(shared=False) + hessian.ridge + FLOOR)
    scales, spread = (each.astype(root.dtype) for each in (ratios**0.4, hessian.spread))
    inverse = root.T @ root

    def solve(v: Array) -> Array:
        by_class = spread @ v.reshape(-1, len(root)) * scales
        return np.asarray(spread.T @ (by_class @ inverse * scales)).ravel()

    return solve


def _invert_diagonal(hessian: HessianProduct) -> Callable[[Array], Array]:
    """Return the inverse of the diagonal that the classes share, as if the columns were centred,
    which removes their correlation with the intercept."""
    diagonal, (weight, means) = hessian.diagonals(shared=True)[0], hessian.centre()
    diagonal = (diagonal - weight * means**2).clip(1e-6 * diagonal)
    # Columns that the ridge outweighs share one eigenvalue, which their diagonal would scatter.
    diagonal = hessian.ridge + diagonal * (diagonal / (diagonal + 3 * hessian.ridge + FLOOR))
    inverse = 1 / np.maximum(diagonal, FLOOR)
    return partial(_solve_centred, means.astype(hessian.dtype), inverse.astype(hessian.dtype))


def _solve_centred(means: Array, inverse: Array, v: Array) -> Array:
    by_group = v.reshape(-1, len(means))
    result = by_group - by_group[:, :1] * means
    result *= inverse
    result[:, 0] -= result @ means
    return np.asarray(result.ravel())


def _correct_by_class(
    hessian: HessianProduct, root: Array, rows: Array, weights: Array
) -> Callable[[Array], Array]:
    """Return the inverse of the shared Gram matrix plus each class's own most curved `rows`, by
    Woodbury's identity. `rows` and their `weights` are (classes, rank)."""
    blocks, spread = hessian.blocks, hessian.spread.astype(root.dtype)
    whitened = hessian.multiply_rows(root)

    def factor(classes: Array) -> Array:
        own = whitened[rows[classes]]
        own *= np.sqrt(weights[classes])[..., None]
        small = own @ own.swapaxes(1, 2)
        np.einsum("kii->ki", small)[:] *= 1 + 1e-5
        np.einsum("kii->ki", small)[:] += 1
        return np.asarray(invert_cholesky(small) @ own)

    chunks = np.array_split(np.arange(len(rows)), min(len(rows), 2 + rows.size // 1_500))
    factors = np.concatenate(list(blocks.share(factor, chunks)))

    def solve(v: Array) -> Array:
        by_class = spread @ v.reshape(-1, len(root)) @ root.T
        by_class -= ((factors @ by_class[..., None]).swapaxes(1, 2) @ factors)[:, 0]
        return np.asarray(spread.T @ by_class @ root).ravel()

    return solve
