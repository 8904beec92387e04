"""Solve Newton's equations by preconditioned conjugate gradients, from Hessian-vector products."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from logitkit.engine.likelihoods.hessian_product import HessianProduct
from logitkit.engine.linalg import Array
from logitkit.engine.optimize.curvature import FLOOR, SLACK, Factored
from logitkit.engine.optimize.preconditioners import build_preconditioner

Linear = Callable[[Array], Array]


class Iterative:
    """A solver that iterates until the residual has fallen by the factor `accuracy`.

    `rounds` counts the Hessian-vector products so far, each a pass over the rows, including those
    of the `earlier` Hessian. Its preconditioner is reused until the products made with it have cost
    as much as a new one.
    """

    def __init__(
        self, hessian: HessianProduct, accuracy: float, earlier: "Curvature | None"
    ) -> None:
        self.hessian, self.accuracy, self.times = hessian, accuracy, hessian.times
        self.rounds, self._rebuild_at = 0, 0.0
        self._precondition: Linear | None = None
        if isinstance(earlier, Iterative):
            self.rounds, self._rebuild_at = earlier.rounds, earlier._rebuild_at
            if earlier.hessian.dtype == hessian.dtype:
                self._precondition = earlier._precondition

    @cached_property
    def diagonal(self) -> Array:
        """Return the Hessian's diagonal, at least FLOOR, shape (parameters,)."""
        return np.asarray(np.maximum(self.hessian.diagonal, FLOOR))

    def learn(self, step: Array, change: Array) -> None:
        """Do nothing: this solver keeps no BFGS updates."""
        return

    def without_corrections(self) -> "Iterative":
        """Return self, as there are no BFGS updates to drop."""
        return self

    def solve(self, gradient: Array) -> Array:
        """Return an approximation to H⁻¹ gradient, shape (parameters,)."""
        if self._precondition is None or self.rounds >= self._rebuild_at:
            self._precondition, cost, _ = build_preconditioner(self.hessian, 30)
            self._rebuild_at = self.rounds + max(cost, 12)
        return self._run_conjugate_gradients(self._precondition, gradient, 0)

    def solve_within(self, active: Array, gradient: Array) -> Array:
        """Return H⁻¹ gradient over the `active` parameters and 0 elsewhere: (parameters,)."""
        inverse, slack = active / self.diagonal, SLACK * self.diagonal
        return self._run_conjugate_gradients(lambda v: inverse * v, gradient * active, slack)

    def _run_conjugate_gradients(
        self, precondition: Linear, gradient: Array, slack: Array | float
    ) -> Array:
        """Return the solution of (H + diag(slack)) x = gradient."""
        scale = max(gradient.max(), -gradient.min(), 1e-300)
        residual = gradient / scale
        result, direction = np.zeros_like(residual), precondition(residual).astype(float)
        initial_squared_norm = squared_norm = float(residual @ direction)
        for _ in range(2_000):
            if not squared_norm > self.accuracy**2 * initial_squared_norm:
                break
            product = self.times(direction)
            if np.ndim(slack):
                product += slack * direction
            self.rounds += 1
            if not (curvature := float(direction @ product)) > 0:
                result = result if result.any() else direction
                break
            result += squared_norm / curvature * direction
            product *= squared_norm / curvature
            residual -= product
            preconditioned = precondition(residual)
            squared_norm, previous = float(residual @ preconditioned), squared_norm
            direction *= squared_norm / previous
            direction += preconditioned
        return np.asarray(result * scale)


Curvature = Factored | Iterative
