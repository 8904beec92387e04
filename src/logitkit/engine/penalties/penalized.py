"""The mean log-loss with a ridge and a lasso penalty on the parameters."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from logitkit.engine.likelihoods import Point, evaluate_kinks
from logitkit.engine.likelihoods.hessian_product import HessianProduct
from logitkit.engine.likelihoods.likelihood import Likelihood
from logitkit.engine.linalg import Array
from logitkit.engine.penalties.bounds import BARRIER, find_kinks


def make_reference_basis(classes: int) -> Array:
    """Return the `spread`, (classes, classes − 1), of parameters that are log-odds against the
    first class."""
    return np.eye(classes)[:, 1:]


def make_symmetric_basis(classes: int, lasso: bool) -> Array:
    """Return a `spread`, (classes, groups), under which the penalty treats all classes alike, so
    that the reference does not matter.

    Under a lasso every class has its own. Under a ridge the classes' coefficients sum to zero at
    the optimum, so an orthonormal basis of such vectors has the same penalty and no slack.
    """
    if classes == 2:
        return make_reference_basis(2)
    if lasso:
        return np.eye(classes)
    return np.linalg.qr((np.eye(classes) - 1 / classes)[:, 1:])[0]


@dataclass(frozen=True)
class Penalised:
    """Adds Σ ridge θ²/2 + Σ absolute |θ|. The classes' coefficients are `spread` times θ.

    An `implicit` Hessian is only multiplied by, or else `swept` by coordinate descent.
    """

    likelihood: Likelihood
    spread: Array
    ridge: Array
    absolute: Array | None = None
    implicit: bool = False
    swept: bool = False
    signs: Array | None = None  # that the parameters must keep to

    exact_hessian = True

    @cached_property
    def mixing(self) -> Array:
        """Return the matrix that turns parameters into log-odds against the first class."""
        return np.asarray(self.spread[1:] - self.spread[0])

    @property
    def groups(self) -> int:
        """Return the count of the parameters that each column has."""
        return int(self.spread.shape[1])

    @cached_property
    def magnitudes(self) -> Array:
        return np.tile(self.likelihood.magnitudes[: len(self.ridge)], self.groups)

    @property
    def hessian_cost(self) -> float:
        """Return the cost in gradients. A lasso factors only the part for the terms that it
        keeps."""
        cost = self.likelihood.hessian_cost
        return 0 if self.implicit else cost if self.absolute is None else min(cost, 25)

    @cached_property
    def kinks(self) -> Array | None:
        bounds = None if self.signs is None else find_kinks(self.signs)
        if self.absolute is None:
            return bounds
        weights = np.tile(self.absolute, (2, self.groups, 1))
        if self.groups == len(self.spread):  # nothing else would fix the level of a free column
            weights[:, 0, (self.absolute == 0) & (self.ridge == 0)] = BARRIER
        return np.asarray(weights.reshape(2, -1) + (0 if bounds is None else bounds))

    def differences(self, theta: Array) -> Array:
        """Return the likelihood's parameters."""
        if len(self.mixing) == 1:
            return theta
        return np.asarray(self.mixing @ theta.reshape(self.groups, -1)).ravel()

    def pull_back(self, gradient: Array) -> Array:
        """Return the likelihood's gradient as one in the parameters."""
        if len(self.mixing) == 1:
            return gradient
        return np.asarray(self.mixing.T @ gradient.reshape(len(self.mixing), -1)).ravel()

    def penalty(self, theta: Array) -> float:
        """Return the penalty's value at `theta`."""
        squares = (theta.reshape(self.groups, -1) ** 2 @ self.ridge).sum()
        kinked = 0 if self.kinks is None else evaluate_kinks(self.kinks, theta).sum()
        return float(squares / 2 + kinked)

    @np.errstate(over="ignore", invalid="ignore")
    def at(self, theta: Array, hessian: bool = False) -> Point:
        """Return the penalised loss, and the derivatives of its smooth part."""
        plain = self.likelihood.at(self.differences(theta), hessian and not self.implicit)
        gradient = self.pull_back(plain.gradient)
        gradient += (self.ridge * theta.reshape(self.groups, -1)).ravel()
        loss = plain.loss + self.penalty(theta)
        return Point(theta, loss, gradient, self._hessian(theta, plain) if hessian else None)

    def measure_violation(self, point: Point) -> float:
        """Return the most by which a lasso's gradient breaks the conditions for a minimum, as a
        share of its weight. That bounds the share of the objective that is left to gain."""
        assert self.kinks is not None
        theta, gradient, weights = point.theta, point.gradient, self.kinks[0]
        excess = np.where(
            theta, np.abs(gradient + weights * np.sign(theta)), np.abs(gradient) - weights
        )
        least = weights.min(initial=np.inf, where=weights > 0)
        return float(np.max(excess / np.maximum(weights, least)))

    def multiply_hessian(self, theta: Array) -> HessianProduct:
        """Return the Hessian at `theta`, as a product."""
        sides = self.spread if len(self.mixing) > 1 else self.mixing
        return HessianProduct(
            self.likelihood, self.differences(theta), sides, self.ridge, self.swept
        )

    def _hessian(self, theta: Array, plain: Point) -> Array | HessianProduct:
        if not isinstance(plain.hessian, np.ndarray):
            return self.multiply_hessian(theta)
        full, ridge = plain.hessian, np.tile(self.ridge, self.groups)
        if len(self.mixing) > 1:
            by_class = full.reshape((len(self.mixing), len(self.ridge)) * 2)
            full = np.einsum("ca,cidj,db->aibj", self.mixing, by_class, self.mixing, optimize=True)
        return np.asarray(full.reshape(len(ridge), -1) + np.diag(ridge))
