"""Sign constraints, as a penalty that is 0 on one side of 0 and in effect infinite on the other."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from logitkit.engine.likelihoods import Objective, Point
from logitkit.engine.linalg import Array

BARRIER = 1e100  # a slope that no gradient outweighs


def find_kinks(signs: Array) -> Array:
    """Return the `Objective.kinks` that keep each parameter to its sign: 1, −1, or 0 for either.

    A parameter that must be negative has a barrier on its positive side, and the reverse.
    """
    return np.asarray(BARRIER * np.array([signs < 0, signs > 0]))


@dataclass(frozen=True)
class Bounded:
    """A smooth objective, in other parameters that must keep to their signs.

    Attributes:
        objective: The smooth objective.
        transform: The matrix T that gives its parameters as Tθ, shape (its parameters, these).
        signs: The sign that each of these must keep to, or 0 for either, shape (parameters,).
    """

    objective: Objective
    transform: Array
    signs: Array

    hessian_cost = 0.0
    exact_hessian = True

    @property
    def magnitudes(self) -> Array:
        return np.asarray(self.objective.magnitudes @ np.abs(self.transform))

    @cached_property
    def kinks(self) -> Array:
        return find_kinks(self.signs)

    def at(self, theta: Array, hessian: bool = False) -> Point:
        """Return the loss and its derivatives, at parameters that are within their bounds.

        The penalty is 0 there. By the chain rule, the gradient is Tᵀg and the Hessian TᵀHT.
        """
        transform = self.transform
        point = self.objective.at(transform @ theta, hessian=True)
        curvature = transform.T @ np.asarray(point.hessian) @ transform
        return Point(theta, point.loss, point.gradient @ transform, curvature)
