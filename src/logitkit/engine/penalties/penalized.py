"""The mean log-loss with a ridge and a lasso penalty on the parameters.

The penalty is Σ ridgeⱼ θ²/2 + Σ absoluteⱼ |θ|, over the parameters θ of each column j.

The likelihood takes log-odds against the first class, but a penalty on those would depend on which
class is first. So the parameters come in *groups*, each with one for every column, and the classes'
coefficients are a matrix `spread` times the groups. With two classes there is just one group.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from logitkit.engine.likelihoods import Point, evaluate_kinks
from logitkit.engine.likelihoods.hessian_product import HessianProduct
from logitkit.engine.likelihoods.likelihood import Likelihood
from logitkit.engine.linalg import Array
from logitkit.engine.penalties.bounds import BARRIER, find_kinks

# The most that a lasso's Hessian is taken to cost, in gradients. Only its part for the nonzero
# parameters is ever factored.
_MOST_LASSO_HESSIAN_COST = 25


def make_reference_basis(classes: int) -> Array:
    """Return the `spread` whose groups are the log-odds against the first class.

    It has shape (classes, classes − 1).
    """
    return np.eye(classes)[:, 1:]


def make_symmetric_basis(classes: int, lasso: bool) -> Array:
    """Return a `spread`, (classes, groups), under which the penalty treats all classes alike.

    Under a lasso every class has its own group. Under a ridge the classes' coefficients sum to zero
    at the optimum, so an orthonormal basis of such vectors has the same penalty with a group fewer.
    """
    if classes == 2:
        return make_reference_basis(2)
    if lasso:
        return np.eye(classes)
    centring = np.eye(classes) - 1 / classes  # each of its columns sums to zero
    return np.linalg.qr(centring[:, 1:])[0]


@dataclass(frozen=True)
class Penalised:
    """A penalised objective. Its parameters are an array of shape (groups, columns), flattened.

    Here the columns are the likelihood's free ones, followed by any thresholds.

    Attributes:
        likelihood: The likelihood that is penalised.
        spread: The matrix that turns the groups into classes, shape (classes, groups).
        ridge: The ridge's strength for each column, shape (columns,).
        absolute: Any lasso's strength for each column, shape (columns,).
        implicit: Whether the Hessian is a `HessianProduct`, and never written out.
        swept: Whether a lasso's step with such a Hessian is found by coordinate descent.
        signs: Any signs that the parameters must keep to, with 0 for either, shape (parameters,).
    """

    likelihood: Likelihood
    spread: Array
    ridge: Array
    absolute: Array | None = None
    implicit: bool = False
    swept: bool = False
    signs: Array | None = None

    exact_hessian = True

    @cached_property
    def mixing(self) -> Array:
        """Return the matrix that turns the groups into log-odds against the first class.

        It has shape (classes − 1, groups). With a single linear predictor it is just [[1]].
        """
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
        """Return the cost in gradients. A product costs nothing until it is used."""
        if self.implicit:
            return 0
        if self.absolute is None:
            return self.likelihood.hessian_cost
        return min(self.likelihood.hessian_cost, _MOST_LASSO_HESSIAN_COST)

    @cached_property
    def kinks(self) -> Array | None:
        """Return the lasso's strengths plus the barriers for any signs, shape (2, parameters)."""
        barriers = None if self.signs is None else find_kinks(self.signs)
        if self.absolute is None:
            return barriers
        strengths = np.tile(self.absolute, (2, self.groups, 1))
        if self.groups == len(self.spread):
            # With a group for every class, adding the same to all of an unpenalised column's
            # parameters changes nothing. So barriers on both sides pin its first one at 0.
            is_unpenalised = (self.absolute == 0) & (self.ridge == 0)
            strengths[:, 0, is_unpenalised] = BARRIER
        kinks = strengths.reshape(2, -1)
        return kinks if barriers is None else np.asarray(kinks + barriers)

    def differences(self, theta: Array) -> Array:
        """Return the likelihood's parameters: each class's coefficients less the first class's."""
        if len(self.mixing) == 1:
            return theta
        return np.asarray(self.mixing @ theta.reshape(self.groups, -1)).ravel()

    def pull_back(self, gradient: Array) -> Array:
        """Return the likelihood's gradient as one in these parameters, by the chain rule."""
        if len(self.mixing) == 1:
            return gradient
        return np.asarray(self.mixing.T @ gradient.reshape(len(self.mixing), -1)).ravel()

    def penalty(self, theta: Array) -> float:
        """Return the penalty's value at `theta`."""
        weighted_squares = (theta.reshape(self.groups, -1) ** 2 @ self.ridge).sum()
        non_smooth = 0 if self.kinks is None else evaluate_kinks(self.kinks, theta).sum()
        return float(weighted_squares / 2 + non_smooth)

    @np.errstate(over="ignore", invalid="ignore")
    def at(self, theta: Array, hessian: bool = False) -> Point:
        """Return the penalised loss, and the derivatives of its smooth part."""
        unpenalised = self.likelihood.at(self.differences(theta), hessian and not self.implicit)
        loss = unpenalised.loss + self.penalty(theta)
        gradient = self.pull_back(unpenalised.gradient)
        gradient += (self.ridge * theta.reshape(self.groups, -1)).ravel()
        curvature = self._build_hessian(theta, unpenalised) if hessian else None
        return Point(theta, loss, gradient, curvature)

    def measure_violation(self, point: Point) -> float:
        """Return the greatest violation of a lasso's Karush–Kuhn–Tucker conditions.

        At the minimum, the gradient is −strength × sign for a nonzero parameter, and within
        ±strength for a zero. Each violation is divided by the parameter's strength, or by the least
        positive one if it has none. The result bounds the share of the objective left to gain.
        """
        assert self.kinks is not None
        theta, gradient = point.theta, point.gradient
        strengths = self.kinks[0]
        violations = np.where(
            theta, np.abs(gradient + strengths * np.sign(theta)), np.abs(gradient) - strengths
        )
        least_strength = strengths.min(initial=np.inf, where=strengths > 0)
        return float(np.max(violations / np.maximum(strengths, least_strength)))

    def measure_move(self, step: Array) -> float:
        """Return the most that a step in the coefficients changes any row's log-odds."""
        likelihood = self.likelihood
        likelihood.meter.count(likelihood.size)
        change = likelihood.split(self.differences(step)).coefficients
        return float(
            max(likelihood.blocks.each(lambda block: np.abs(block.x.times(change)).max(initial=0)))
        )

    def multiply_hessian(self, theta: Array) -> HessianProduct:
        """Return the Hessian at `theta`, as a product."""
        # A product works in every class's predictor, unless the response has only one predictor.
        spread = self.spread if len(self.mixing) > 1 else self.mixing
        return HessianProduct(
            likelihood=self.likelihood,
            theta=self.differences(theta),
            spread=spread,
            ridge=self.ridge,
            swept=self.swept,
        )

    def _build_hessian(self, theta: Array, unpenalised: Point) -> Array | HessianProduct:
        """Return MᵀHM + diag(ridge), where M is `mixing`, or a product if H was not written out."""
        if not isinstance(unpenalised.hessian, np.ndarray):
            return self.multiply_hessian(theta)
        hessian = unpenalised.hessian
        predictors, columns = len(self.mixing), len(self.ridge)
        if predictors > 1:
            by_class = hessian.reshape(predictors, columns, predictors, columns)
            # c and d are classes, a and b are groups, and i and j are columns.
            hessian = np.einsum(
                "ca,cidj,db->aibj", self.mixing, by_class, self.mixing, optimize=True
            )
        ridge = np.tile(self.ridge, self.groups)
        return np.asarray(hessian.reshape(len(ridge), -1) + np.diag(ridge))
