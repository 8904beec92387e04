"""Approximations to the inverse of a ridge's Hessian, which steer the iterative methods.

The Hessian has a block Xᵀ diag(hₖ) X + ridge for each class k, where hₖ has the rows' second
derivatives. The mean G of these blocks is the *shared Gram matrix*. From the cheapest to the best,
the rungs of the `ladder` invert

- "diagonal": the diagonal of G, as if the columns were centred;
- "shared": G itself, as G⁻¹ = FᵀF, where the *root* F is the inverse of its Cholesky factor. For
  sparse columns it is rescaled towards each class's own diagonal;
- "corrected": G plus each class's own most curved rows, which suits classes with few rows;
- "by class" and "whole": each class's own block, and all the blocks (see `class_hessians`).

A vector of parameters is in groups, which `hessian.spread` turns into classes and back.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from logitkit.engine.likelihoods.hessian_product import HessianProduct
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.cholesky import invert_cholesky
from logitkit.engine.optimize.class_hessians import invert_by_class, invert_whole
from logitkit.engine.optimize.curvature import FLOOR, invert_gram
from logitkit.engine.optimize.ladder import Plan, choose_rank, list_plans
from logitkit.engine.optimize.workload import Workload

# A preconditioner whose product is dear has its common factor estimated once in this many steps.
_DEAR_SCALING_PERIOD = 5
# The power of the ratio of the diagonals that rescales G on each side. At 0.5 they would match.
_CLASS_SCALING_POWER = 0.4
# Centring leaves a column at least this share of its curvature, as the rest may be rounding error.
_MIN_CENTRED_SHARE = 1e-6
# A column's curvature counts for half when it is this many times its ridge, and for less below.
_RIDGE_DOMINANCE = 3
# The diagonal of UUᵀ in Woodbury's identity is multiplied by this, to outweigh float32's rounding.
_WOODBURY_INFLATION = 1 + 1e-5
# The threads share the classes' corrections in tasks of up to about this many rows.
_ROWS_PER_TASK = 1_500


class Preconditioner(NamedTuple):
    """An approximate inverse of the Hessian.

    Attributes:
        solve: The function that multiplies a vector, shape (parameters,), by it.
        scaling_period: If it may be out by a common factor, the steps after which L-BFGS should
            estimate that again, which takes one more product. Otherwise 0.
    """

    solve: Callable[[Array], Array]
    scaling_period: int = 0

    def is_due_for_scaling(self, steps: int) -> bool:
        """Return whether to estimate its factor after this many steps, as after the first."""
        return bool(self.scaling_period) and (steps - 1) % self.scaling_period == 0


def plan_preconditioners(hessian: HessianProduct) -> list[Plan]:
    """Return the preconditioners that could be built for a Hessian."""
    return list_plans(Workload.of(hessian.likelihood), np.dtype(hessian.dtype).itemsize)


def build_preconditioner(hessian: HessianProduct, plan: Plan) -> Preconditioner:
    """Return the preconditioner that a plan describes."""
    likelihood = hessian.likelihood
    likelihood.meter.count(likelihood.size)
    likelihood.meter.report(f"new preconditioner ({plan.rung})")
    if plan.rung == "diagonal":
        return Preconditioner(_invert_diagonal(hessian), scaling_period=1)
    if plan.rung == "by class":
        return Preconditioner(invert_by_class(hessian, plan.sample_size), _DEAR_SCALING_PERIOD)
    if plan.rung == "whole":
        return Preconditioner(invert_whole(hessian, plan.sample_size))

    most_curved = None
    if plan.rung == "corrected":
        most_curved = hessian.find_most_curved(choose_rank(Workload.of(likelihood)))
    gram = hessian.shared_gram(plan.sample_size, most_curved)
    root = invert_gram(gram)
    if most_curved is not None:
        return Preconditioner(_correct_by_class(hessian, root, *most_curved))
    if likelihood.dense or len(hessian.spread) == 1:
        return Preconditioner(lambda v: (v.reshape(-1, len(root)) @ root.T @ root).ravel())
    return Preconditioner(_scale_by_class(hessian, gram, root), _DEAR_SCALING_PERIOD)


def _scale_by_class(hessian: HessianProduct, gram: Array, root: Array) -> Callable[[Array], Array]:
    """Return the product with Sₖ G⁻¹ Sₖ for each class k, where Sₖ is diagonal.

    Sₖ scales G most of the way to the class's own diagonal, as a sparse column may be common in one
    class and absent from another.
    """
    class_diagonals = hessian.diagonals(shared=False) + hessian.ridge + FLOOR
    scales = ((gram.diagonal() / class_diagonals) ** _CLASS_SCALING_POWER).astype(root.dtype)
    spread = hessian.spread.astype(root.dtype)
    inverse_gram = root.T @ root

    def solve(v: Array) -> Array:
        by_class = spread @ v.reshape(-1, len(root)) * scales
        return np.asarray(spread.T @ (by_class @ inverse_gram * scales)).ravel()

    return solve


def _invert_diagonal(hessian: HessianProduct) -> Callable[[Array], Array]:
    """Return the product with the inverse of G's diagonal, as if the columns were centred.

    Centring removes their correlation with the intercept, which a diagonal cannot express.
    """
    uncentred = hessian.diagonals(shared=True)[0]
    intercept_curvature, means = hessian.centre()
    centred = (uncentred - intercept_curvature * means**2).clip(_MIN_CENTRED_SHARE * uncentred)
    # Columns that the ridge outweighs share one eigenvalue, which their diagonal would scatter.
    counted_share = centred / (centred + _RIDGE_DOMINANCE * hessian.ridge + FLOOR)
    inverse = 1 / np.maximum(hessian.ridge + centred * counted_share, FLOOR)
    return partial(_solve_centred, means.astype(hessian.dtype), inverse.astype(hessian.dtype))


def _solve_centred(means: Array, inverse_diagonal: Array, v: Array) -> Array:
    """Return T diag(inverse_diagonal) Tᵀ v, for each group of parameters in `v`.

    T turns the coefficients of centred columns into those of the columns as they are: it takes
    meansᵀ slopes from the intercept.
    """
    by_group = v.reshape(-1, len(means))
    result = by_group - by_group[:, :1] * means
    result *= inverse_diagonal
    result[:, 0] -= result @ means
    return np.asarray(result.ravel())


def _correct_by_class(
    hessian: HessianProduct, root: Array, rows: Array, weights: Array
) -> Callable[[Array], Array]:
    """Return the product with the inverse of G plus each class's own most curved `rows`.

    `rows` and their `weights` have shape (classes, rank), and G was built without them. For one
    class let U = diag(√weights) X[rows] Fᵀ. By Woodbury's identity, the inverse is

        Fᵀ (I + UᵀU)⁻¹ F = Fᵀ (I − CᵀC) F,  where CᵀC = Uᵀ (I + UUᵀ)⁻¹ U,

    so only a matrix of shape (rank, rank) is factored for each class.
    """
    spread = hessian.spread.astype(root.dtype)
    whitened = hessian.multiply_rows(root)

    def compute_corrections(classes: Array) -> Array:
        """Return C for each of these classes, shape (classes, rank, columns)."""
        u = whitened[rows[classes]]
        u *= np.sqrt(weights[classes])[..., None]
        capacitance = u @ u.swapaxes(1, 2)
        diagonals = np.einsum("kii->ki", capacitance)  # a view
        diagonals *= _WOODBURY_INFLATION
        diagonals += 1
        return np.asarray(invert_cholesky(capacitance) @ u)

    task_count = min(len(rows), 2 + rows.size // _ROWS_PER_TASK)
    tasks = np.array_split(np.arange(len(rows)), task_count)
    corrections = np.concatenate(list(hessian.blocks.share(compute_corrections, tasks)))

    def solve(v: Array) -> Array:
        by_class = spread @ v.reshape(-1, len(root)) @ root.T
        by_class -= ((corrections @ by_class[..., None]).swapaxes(1, 2) @ corrections)[:, 0]
        return np.asarray(spread.T @ by_class @ root).ravel()

    return solve
