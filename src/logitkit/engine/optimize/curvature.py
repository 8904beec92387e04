"""Solve Newton's equations with an explicit Hessian, by its Cholesky factor.

A *root* here is the inverse F of that factor, so that H⁻¹ = FᵀF.

An old Hessian is kept useful by BFGS updates. After a step s that changes the gradient by y,

    H ← H + yyᵀ / (sᵀy) − (Hs)(Hs)ᵀ / (sᵀHs).

The updates are stored as pairs (s, y) and applied to vectors, so H is factored only once.
"""

from collections.abc import Callable

import numpy as np

from logitkit.engine.linalg import Array
from logitkit.engine.linalg.cholesky import (
    extend_inverse_cholesky,
    find_least_pivot,
    invert_cholesky,
)
from logitkit.engine.linalg.once import once

FLOOR = 1e-30  # the curvature given to a parameter whose rows' weights have all underflowed
# The shares of the diagonal that are added to a Hessian in turn, until it can be factored.
_DAMPINGS = (0, *np.logspace(-14, 0, 8))
# This share of the diagonal is added so that a lasso can slide along exactly dependent columns.
SLACK = 1e-10
_SLACKS = (SLACK, 1e-6, 1)  # the shares that are tried in turn, if that one leaves no factor
_GRAM_ROUNDINGS = 30  # a Gram matrix's diagonal is raised by this many rounding errors
_SPARSITY = 4  # a vector is multiplied as a sparse one if under one entry in this many is nonzero


class Factored:
    """A Hessian, with BFGS updates for the steps taken since it was computed.

    Attributes:
        hessian: The Hessian without the updates, shape (parameters, parameters).
        diagonal: Its diagonal, at least FLOOR, shape (parameters,).
        fixed: Any linear functions that no step may change, shape (functions, parameters).
        steps: The updates, oldest first: each a step and its change in the gradient.
        accuracy: The factor by which a lasso's inner iteration should reduce its residual.
    """

    accuracy = 0.01

    def __init__(self, hessian: Array, fixed: Array | None = None) -> None:
        self.hessian = hessian
        self.diagonal = np.maximum(hessian.diagonal(), FLOOR)
        self.fixed = fixed
        self.steps: list[tuple[Array, Array]] = []
        self._step_products: list[Array] = []  # H s for each step s, with the H before its update
        # The parameters that were active in `solve_within`, and the root of their part of H.
        self._active_order = np.empty(0, int)
        self._active_root = np.empty((0, 0))

    @once
    def _factor(self) -> tuple[Array, float]:
        """Return the root and the smallest relative pivot, which is 0 if damping was needed."""
        for damping in _DAMPINGS:
            try:
                if damping:
                    return invert_cholesky(self.hessian + np.diag(damping * self.diagonal)), 0.0
                root = invert_cholesky(self.hessian)
                return root, find_least_pivot(self.hessian, root)
            except np.linalg.LinAlgError:
                continue
        return np.diag(self.diagonal**-0.5), 0.0

    def for_classes(self, shares: Array) -> "Factored":
        """Return the multinomial Hessian for rows that all have the class probabilities `shares`.

        This object must hold the Gram matrix. The result is its Kronecker product with diag(p) −
        ppᵀ, without the first class. The root of such a product is the product of the two roots.
        """
        class_covariance = np.diag(shares[1:]) - np.outer(shares[1:], shares[1:])
        result = Factored(np.kron(class_covariance, self.hessian))
        root = np.kron(Factored(class_covariance).root, self.root)
        vars(result)["_factor"] = root, self.least_pivot  # fills the cache of `_factor`
        return result

    @property
    def full_root(self) -> Array:
        """Return F, where FᵀF is the inverse of the Hessian without its BFGS updates."""
        return self._factor[0]

    @once
    def root(self) -> Array:
        """Return `full_root`, projected so that steps leave the `fixed` functions C unchanged.

        With Q an orthonormal basis of FCᵀ, it is R = (I − QQᵀ)F. Then RCᵀ = 0, so C RᵀR g = 0.
        """
        root = self.full_root
        if self.fixed is None:
            return root
        fixed_axes = np.linalg.qr(root @ self.fixed.T)[0]
        return np.asarray(root - fixed_axes @ (fixed_axes.T @ root))

    def tangents(self, fixed: Array) -> Array:
        """Return how the quadratic model's constrained minimum moves with each fixed value.

        `fixed` is a matrix C, shape (functions, parameters). The result is H⁻¹Cᵀ(CH⁻¹Cᵀ)⁻¹, shape
        (parameters, functions), which is Fᵀ times the pseudo-inverse of CFᵀ.
        """
        return np.asarray(self.full_root.T @ np.linalg.pinv(fixed @ self.full_root.T, rcond=0))

    @property
    def least_pivot(self) -> float:
        """Return the smallest Cholesky pivot relative to its diagonal entry; 0 if H is singular."""
        return self._factor[1]

    def learn(self, step: Array, change: Array) -> None:
        """Record a step and its change in the gradient, if that keeps H positive definite."""
        if step @ change > 0:
            self.steps.append((step, change))

    def without_corrections(self) -> "Factored":
        """Drop the BFGS updates in place, for use on another objective, and return self."""
        self.steps = []
        self._step_products = []
        return self

    def solve(self, gradient: Array) -> Array:
        """Return H⁻¹ gradient, shape (parameters,), with the BFGS updates."""
        return _solve_with_updates(lambda v: (self.root @ v) @ self.root, self.steps, gradient)

    def times(self, v: Array) -> Array:
        """Return H v, shape (parameters,), with the BFGS updates."""
        for step, _ in self.steps[len(self._step_products) :]:
            self._step_products.append(self._times_with_prepared_updates(step))
        return self._times_with_prepared_updates(v)

    def _times_with_prepared_updates(self, v: Array) -> Array:
        """Return H v, with only the updates whose H s is already in `_step_products`."""
        nonzero = np.flatnonzero(v)
        if _SPARSITY * len(nonzero) < len(v):
            result = v[nonzero] @ self.hessian[nonzero]
        else:
            result = self.hessian @ v
        for (step, change), product in zip(self.steps, self._step_products, strict=False):
            added = change * (change @ v / (step @ change))
            removed = product * (product @ v / (step @ product))
            result += added - removed
        return np.asarray(result)

    def solve_within(self, active: Array, gradient: Array) -> Array:
        """Return H⁻¹ gradient over the parameters in the mask `active`, and 0 elsewhere."""
        self._factor_active(active)
        order, root = self._active_order, self._active_root
        # An update is used only if its curvature is positive within these parameters too.
        updates = [
            (step[order], change[order])
            for step, change in self.steps
            if step[order] @ change[order] > 0
        ]
        result = np.zeros_like(gradient)
        result[order] = _solve_with_updates(lambda v: (root @ v) @ root, updates, gradient[order])
        return result

    def _factor_active(self, active: Array) -> None:
        """Bring `_active_order` and `_active_root` up to date with the mask `active`.

        The leading block of a root is the root of the leading block. So the last one is kept up to
        its first parameter that is no longer active, and extended by the other active parameters.
        """
        reusable = int(np.append(active[self._active_order], False).argmin())
        reused = self._active_order[:reusable]
        is_added = active.copy()
        is_added[reused] = False
        added = np.flatnonzero(is_added)
        order = np.append(reused, added)
        root = self._active_root[:reusable, :reusable]
        if len(added):
            added_rows = self.hessian[added][:, order]
            on_diagonal = np.arange(len(added)), np.arange(reusable, len(order))
            for slack in _SLACKS:
                added_rows[on_diagonal] = self.diagonal[added] * (1 + slack)
                try:
                    root = extend_inverse_cholesky(root, added_rows)
                    break
                except np.linalg.LinAlgError:
                    continue
        self._active_order = order
        self._active_root = root


def raise_diagonal(gram: Array) -> None:
    """Raise a Gram matrix's diagonal in place, so that rounding leaves it positive definite."""
    diagonal = np.einsum("ii->i", gram)  # a view
    diagonal *= 1 + _GRAM_ROUNDINGS * np.finfo(gram.dtype).eps
    diagonal += FLOOR


def invert_gram(gram: Array) -> Array:
    """Return the root of a Gram matrix, in its own precision. Its diagonal is raised in place."""
    raise_diagonal(gram)
    return np.asarray(Factored(gram).root, gram.dtype)


def _solve_with_updates(
    solve: Callable[[Array], Array], updates: list[tuple[Array, Array]], gradient: Array
) -> Array:
    """Return H⁻¹ gradient with the BFGS updates, by the two-loop recursion of Nocedal (1980).

    `solve` multiplies by the inverse of the Hessian without them.
    """
    alphas = []
    for step, change in reversed(updates):
        alphas.append(step @ gradient / (step @ change))
        gradient = gradient - alphas[-1] * change
    result = solve(gradient)
    for (step, change), alpha in zip(updates, reversed(alphas), strict=True):
        beta = change @ result / (step @ change)
        result += (alpha - beta) * step
    return result
