"""Solve Newton's equations with an explicit Hessian, by its Cholesky factor."""

from collections.abc import Callable

import numpy as np

from logitkit.engine.linalg import Array
from logitkit.engine.linalg.cholesky import (
    extend_inverse_cholesky,
    find_least_pivot,
    invert_cholesky,
)
from logitkit.engine.linalg.once import once

FLOOR = 1e-30  # curvature of a parameter whose rows' weights have all underflowed
_DAMPINGS = (0, *np.logspace(-14, 0, 8))  # of the diagonal, added until a factor exists
SLACK = 1e-10  # of the diagonal: lets a lasso slide along columns that are exactly dependent


class Factored:
    """A Hessian, with BFGS updates for the steps taken since it was computed.

    The rows of `fixed`, if given, are linear functions of the parameters that no step may change.
    """

    accuracy = 0.01

    def __init__(self, hessian: Array, fixed: Array | None = None) -> None:
        self.hessian, self.diagonal = hessian, np.maximum(hessian.diagonal(), FLOOR)
        self.fixed = fixed
        self.steps: list[tuple[Array, Array]] = []
        self._step_products: list[Array] = []  # H s for each step s, with the H before its update
        self._order, self._partial_root = np.empty(0, int), np.empty((0, 0))

    @once
    def _factor(self) -> tuple[Array, float]:
        """Return the inverse Cholesky factor, damped if need be, and the smallest relative
        pivot."""
        for damping in _DAMPINGS:
            try:
                damped = (
                    self.hessian + np.diag(damping * self.diagonal) if damping else self.hessian
                )
                root = invert_cholesky(damped)
                return root, 0.0 if damping else find_least_pivot(self.hessian, root)
            except np.linalg.LinAlgError:
                continue
        return np.diag(self.diagonal**-0.5), 0.0

    def for_classes(self, shares: Array) -> "Factored":
        """Return the multinomial Hessian for rows that all have the class probabilities `shares`.

        This object must hold the Gram matrix. The result is its Kronecker product with diag(p) −
        ppᵀ, without the first class.
        """
        class_covariance = np.diag(shares[1:]) - np.outer(shares[1:], shares[1:])
        result = Factored(np.kron(class_covariance, self.hessian))
        root = np.kron(Factored(class_covariance).root, self.root)
        vars(result)["_factor"] = root, self.least_pivot
        return result

    @property
    def full_root(self) -> Array:
        """F, where FᵀF is the inverse of the Hessian without its BFGS updates."""
        return self._factor[0]

    @once
    def root(self) -> Array:
        """`full_root`, projected so that steps leave the `fixed` functions unchanged."""
        root = self.full_root
        if self.fixed is None:
            return root
        constrained = np.linalg.qr(root @ self.fixed.T)[0]
        return np.asarray(root - constrained @ (constrained.T @ root))

    def tangents(self, fixed: Array) -> Array:
        """Return how the quadratic model's constrained minimum moves with each fixed value.

        `fixed` is a matrix C, shape (functions, parameters). The result is H⁻¹Cᵀ(CH⁻¹Cᵀ)⁻¹, shape
        (parameters, functions).
        """
        return np.asarray(self.full_root.T @ np.linalg.pinv(fixed @ self.full_root.T, rcond=0))

    @property
    def least_pivot(self) -> float:
        """Return the smallest Cholesky pivot relative to its diagonal entry; 0 if it is
        singular."""
        return self._factor[1]

    def learn(self, step: Array, change: Array) -> None:
        """Record a step and its change in the gradient, if their curvature is positive."""
        if step @ change > 0:
            self.steps.append((step, change))

    def without_corrections(self) -> "Factored":
        """Drop the BFGS updates in place, for use on another objective, and return self."""
        self.steps, self._step_products = [], []
        return self

    def solve(self, gradient: Array) -> Array:
        """Return H⁻¹ gradient, shape (parameters,), with the BFGS updates."""
        return _solve_with_updates(lambda v: (self.root @ v) @ self.root, self.steps, gradient)

    def times(self, v: Array) -> Array:
        """Return H v, shape (parameters,), with the BFGS updates."""
        for step, _ in self.steps[len(self._step_products) :]:
            self._step_products.append(self._times(step))
        return self._times(v)

    def _times(self, v: Array) -> Array:
        used = np.flatnonzero(v)
        result = v[used] @ self.hessian[used] if 4 * len(used) < len(v) else self.hessian @ v
        for (step, change), product in zip(self.steps, self._step_products, strict=False):
            added = change * (change @ v / (step @ change))
            removed = product * (product @ v / (step @ product))
            result += added - removed
        return np.asarray(result)

    def solve_within(self, active: Array, gradient: Array) -> Array:
        """Return H⁻¹ gradient over the `active` parameters and 0 elsewhere: (parameters,).

        The factor of the last call is reused, up to the first parameter that is no longer active.
        """
        kept = int(np.append(active[self._order], False).argmin())
        rest = active.copy()
        rest[self._order[:kept]] = False
        order, root = np.append(self._order[:kept], np.flatnonzero(rest)), self._partial_root
        root = root[:kept, :kept]
        if len(order) > kept:
            new = order[kept:]
            rows = self.hessian[new][:, order]
            on_diagonal = np.arange(len(new)), np.arange(kept, len(order))
            for slack in (SLACK, 1e-6, 1):
                rows[on_diagonal] = self.diagonal[new] * (1 + slack)
                try:
                    root = extend_inverse_cholesky(root, rows)
                    break
                except np.linalg.LinAlgError:
                    continue
        self._order, self._partial_root = order, root
        result = np.zeros_like(gradient)
        steps = [(s[order], c[order]) for s, c in self.steps if s[order] @ c[order] > 0]
        result[order] = _solve_with_updates(lambda v: (root @ v) @ root, steps, gradient[order])
        return result


def _solve_with_updates(
    solve: Callable[[Array], Array], steps: list[tuple[Array, Array]], gradient: Array
) -> Array:
    """Return H⁻¹ gradient with the BFGS updates, by the two-loop recursion of Nocedal (1980)."""
    alphas = []
    for step, change in reversed(steps):
        alphas.append(step @ gradient / (step @ change))
        gradient = gradient - alphas[-1] * change
    result = solve(gradient)
    for (step, change), alpha in zip(steps, reversed(alphas), strict=True):
        result += (alpha - change @ result / (step @ change)) * step
    return result
