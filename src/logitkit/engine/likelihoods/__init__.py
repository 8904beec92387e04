"""What is minimised: the mean log-loss, alone or with Firth's term or a penalty."""

from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from logitkit.engine.linalg import Array

if TYPE_CHECKING:
    from logitkit.engine.likelihoods.hessian_product import HessianProduct


class Point(NamedTuple):
    """`gradient` and `hessian` are of the smooth part of `loss`, which may be off by its
    `noise`."""

    theta: Array
    loss: float
    gradient: Array
    hessian: "Array | HessianProduct | None" = None
    noise: float = 0.0


class Objective(Protocol):
    """All that a solver sees."""

    @property
    def magnitudes(self) -> Array:
        """Return for each parameter the most that a change of 1 in it can move any row's
        log-odds."""

    @property
    def hessian_cost(self) -> float:
        """Return about how many gradients could be had for the price of a Hessian."""

    @property
    def exact_hessian(self) -> bool:
        """Return whether the Hessian is exact, and so needs no BFGS updates."""

    @property
    def kinks(self) -> Array | None:
        """Return the loss's part that is not smooth, if any: the weight of each |parameter| where
        it is positive, and where it is negative, shape (2, parameters). A lasso's two are equal."""

    def at(self, theta: Array, hessian: bool = False) -> Point:
        """Return the loss and its gradient at `theta`, and its Hessian if asked."""


def evaluate_kinks(kinks: Array, theta: Array) -> Array:
    """Return each parameter's term in the loss's part that is not smooth, shape (parameters,)."""
    return np.asarray(np.where(theta > 0, kinks[0], -kinks[1]) * theta)
