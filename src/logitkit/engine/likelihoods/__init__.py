"""What is minimised: the mean log-loss, alone or with Firth's term or a penalty."""

from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from logitkit.engine.linalg import Array

if TYPE_CHECKING:
    from logitkit.engine.likelihoods.hessian_product import HessianProduct


class Point(NamedTuple):
    """An objective, evaluated at some parameters.

    Attributes:
        theta: The parameters, shape (parameters,).
        loss: The objective's value.
        gradient: The gradient of its smooth part, shape (parameters,).
        hessian: The Hessian of its smooth part, if it was asked for, as an array of shape
            (parameters, parameters) or as a product.
        noise: The error that the loss may have, where the likelihood is only approximated.
    """

    theta: Array
    loss: float
    gradient: Array
    hessian: "Array | HessianProduct | None" = None
    noise: float = 0.0


class Objective(Protocol):
    """All that a solver sees."""

    @property
    def magnitudes(self) -> Array:
        """Return the most that a change of 1 in each parameter can move any row's log-odds."""

    @property
    def hessian_cost(self) -> float:
        """Return about how many gradients could be had for the price of a Hessian."""

    @property
    def exact_hessian(self) -> bool:
        """Return whether the Hessian is exact, and so needs no BFGS updates."""

    @property
    def kinks(self) -> Array | None:
        """Return the slopes of any part of the loss that is not smooth, shape (2, parameters).

        That part is Σ kinks[0] × θ over the positive parameters, plus Σ kinks[1] × |θ| over the
        negative ones. For a lasso the two rows are equal.
        """

    def at(self, theta: Array, hessian: bool = False) -> Point:
        """Return the loss and its gradient at `theta`, and its Hessian if asked."""


def evaluate_kinks(kinks: Array, theta: Array) -> Array:
    """Return each parameter's term in the loss's part that is not smooth, shape (parameters,)."""
    return np.asarray(np.where(theta > 0, kinks[0], -kinks[1]) * theta)
