"""Solve Newton's equations by preconditioned conjugate gradients, from Hessian-vector products."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from logitkit.engine.likelihoods.hessian_product import HessianProduct
from logitkit.engine.linalg import Array
from logitkit.engine.optimize.curvature import FLOOR, SLACK, Factored
from logitkit.engine.optimize.ladder import FACTORS_OF_E, choose_plan
from logitkit.engine.optimize.preconditioners import build_preconditioner, plan_preconditioners

LinearMap = Callable[[Array], Array]

# A fit is expected to need as many more products as it has made, and at least this many.
_LEAST_EXPECTED_PRODUCTS = 40
# However cheap a preconditioner was, it is kept for at least this many products.
_MIN_PRECONDITIONER_LIFE = 12
# One linear system may take this many products, or as many as the fit has made so far. A step that
# is cut short still leads downhill, and lets the fit notice that it is slow.
_FIRST_PRODUCTS = 100
# None may take more than this many.
_MAX_PRODUCTS = 2_000
# The least scale of a gradient, so that one of all zeros can be divided by it.
_TINY = 1e-300


class Iterative:
    """A solver of H x = gradient that only multiplies by H. It has the methods of `Factored`.

    It takes over the count of products and the preconditioner from the solver of the `earlier`
    Hessian. A preconditioner is reused until the products made with it have cost as much as a new
    one.

    Attributes:
        hessian: H.
        accuracy: The factor by which the residual must fall, in the preconditioner's norm.
        times: The function that returns H v.
        rounds: The Hessian-vector products so far, each a pass over the rows.
    """

    def __init__(
        self, hessian: HessianProduct, accuracy: float, earlier: "Curvature | None"
    ) -> None:
        self.hessian = hessian
        self.accuracy = accuracy
        self.times = hessian.times
        self.rounds = 0
        self._rebuild_at = 0.0  # the value of `rounds` at which the preconditioner expires
        self._speedup = 2.0  # that of its plan; before the first, that of a middling one
        self._precondition: LinearMap | None = None
        if isinstance(earlier, Iterative):
            self.rounds = earlier.rounds
            self._rebuild_at = earlier._rebuild_at
            self._speedup = earlier._speedup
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
            self._precondition = self._renew_preconditioner()
        return self._run_conjugate_gradients(self._precondition, gradient, damping=None)

    def _renew_preconditioner(self) -> LinearMap:
        """Return a new preconditioner, which is the stronger the longer the fit has taken."""
        plans = plan_preconditioners(self.hessian)
        expected = max(self.rounds, _LEAST_EXPECTED_PRODUCTS)
        budget = expected * plans[0].step_cost
        plan = choose_plan(plans, expected * self._speedup / FACTORS_OF_E, FACTORS_OF_E, budget)
        self._speedup = plan.speedup
        life = max(plan.build_cost / plan.step_cost, _MIN_PRECONDITIONER_LIFE)
        self._rebuild_at = self.rounds + life
        return build_preconditioner(self.hessian, plan).solve

    def solve_within(self, active: Array, gradient: Array) -> Array:
        """Return H⁻¹ gradient over the `active` parameters and 0 elsewhere: (parameters,).

        The preconditioner is the diagonal's inverse with 0 for the other parameters, so no search
        direction ever moves them.
        """
        inverse_diagonal = active / self.diagonal
        return self._run_conjugate_gradients(
            lambda v: inverse_diagonal * v, gradient * active, damping=SLACK * self.diagonal
        )

    def _run_conjugate_gradients(
        self, precondition: LinearMap, gradient: Array, damping: Array | None
    ) -> Array:
        """Return the solution of (H + diag(damping)) x = gradient.

        The gradient is scaled to a greatest entry of 1, so that its squares stay within range.
        """
        scale = max(gradient.max(), -gradient.min(), _TINY)
        residual = gradient / scale
        solution = np.zeros_like(residual)
        direction = precondition(residual).astype(float)
        initial_squared_norm = squared_norm = float(residual @ direction)
        for _ in range(min(max(self.rounds, _FIRST_PRODUCTS), _MAX_PRODUCTS)):
            if not squared_norm > self.accuracy**2 * initial_squared_norm:  # or it is NaN
                break
            if self.hessian.likelihood.meter.is_spent and solution.any():
                break
            product = self.times(direction)
            if damping is not None:
                product += damping * direction
            self.rounds += 1

            curvature = float(direction @ product)
            if not curvature > 0:
                # No step length exists. If this is the first direction, it still leads downhill.
                if not solution.any():
                    solution = direction
                break
            length = squared_norm / curvature
            solution += length * direction
            product *= length
            residual -= product

            preconditioned = precondition(residual)
            previous_squared_norm = squared_norm
            squared_norm = float(residual @ preconditioned)
            direction *= squared_norm / previous_squared_norm
            direction += preconditioned
        return np.asarray(solution * scale)


Curvature = Factored | Iterative
