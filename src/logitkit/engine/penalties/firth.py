"""Firth's objective: the log-loss, less half the log-determinant of the Fisher information.

With information I and the rows' total weight W, the loss is (−log L − ½ log det I) / W.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from logitkit.engine.likelihoods import Point
from logitkit.engine.likelihoods.likelihood import Likelihood
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.cholesky import invert_cholesky

# A model of the work in one evaluation, counted in multiplications.
_WORK_PER_STORED_NUMBER = 90  # for each number in a row, beyond its products with the others
_WORK_PER_ROW = 800  # for each row, whatever its length
_WORK_PER_PAIR = 6e5  # for each pair of classes, whatever the number of rows
_WORK_PER_EVALUATION = 3e6  # whatever the size of the problem
_WORK_PER_CUBE = 2.5  # times the cube of the number of parameters, to factor and invert I
_WORK_PER_SQUARE = 300  # times their square, to handle matrices of that size
_OUT_OF_MEMORY_FACTOR = 4  # a pass costs this many times as much if the rows are not in memory
_MOST_EXPLICIT_WORK = 1.5e8  # with rows × columns² under this, a matrix is counted as dense
_MARGINAL_FACTOR = 12  # a marginal likelihood costs this many times as much as independent rows


@dataclass
class Firth:
    """Firth's objective. Its Hessian is the information, plus an approximation to the penalty's.

    Attributes:
        likelihood: The likelihood that is penalised.
        work_done: The `work` of all its evaluations so far, by which searches keep to a budget.
    """

    likelihood: Likelihood
    work_done: float = 0.0

    hessian_cost = 0.0  # the loss itself needs the information, so a Hessian costs nothing more
    exact_hessian = False
    kinks = None

    @property
    def magnitudes(self) -> Array:
        return self.likelihood.magnitudes

    @cached_property
    def work(self) -> float:
        """Return the multiplications in one evaluation. A core does about 2e10 in a second."""
        likelihood = self.likelihood
        predictors = likelihood.response.predictors
        class_pairs = predictors * (predictors + 1) / 2 + len(likelihood.response.thresholds) / 2

        stored_per_row = likelihood.size / likelihood.rows
        is_explicit = likelihood.rows * likelihood.width**2 < _MOST_EXPLICIT_WORK
        row_length = likelihood.width if is_explicit else stored_per_row
        # A row takes two products with itself: for the information, and for its leverage.
        row_work = 2 * row_length**2 + _WORK_PER_STORED_NUMBER * stored_per_row + _WORK_PER_ROW
        pass_work = class_pairs * (likelihood.rows * row_work + _WORK_PER_PAIR)
        if not likelihood.blocks.in_memory:
            pass_work *= _OUT_OF_MEMORY_FACTOR

        parameters = len(likelihood.magnitudes)
        return float(
            pass_work
            + likelihood.overhead
            + _WORK_PER_EVALUATION
            + _WORK_PER_CUBE * parameters**3
            + _WORK_PER_SQUARE * parameters**2
        )

    def at(self, theta: Array, hessian: bool = False) -> Point:
        """Return the penalised loss, its gradient and its approximate Hessian (Firth, 1993).

        The loss is infinite where the information is singular.
        """
        self.work_done += self.work
        likelihood = self.likelihood
        weight = likelihood.weight
        unpenalised = likelihood.at(theta, hessian=True, expected=True)
        assert isinstance(unpenalised.hessian, np.ndarray)
        try:
            root = invert_cholesky(unpenalised.hessian * weight)
        except np.linalg.LinAlgError:
            return unpenalised._replace(loss=np.inf)

        # The root F is triangular and I⁻¹ = FᵀF, so −½ log det I = Σ log Fⱼⱼ.
        penalty = np.log(root.diagonal()).sum()
        differentiate_block = likelihood.bind_jeffreys(theta, likelihood.pad(root.T @ root))
        penalty_gradient, penalty_hessian = likelihood.blocks.reduce(differentiate_block)
        curvature = unpenalised.hessian
        if penalty_hessian is not None:
            curvature = curvature + likelihood.restrict(penalty_hessian) / weight
        return Point(
            theta,
            loss=unpenalised.loss + penalty / weight,
            gradient=unpenalised.gradient + likelihood.restrict(penalty_gradient) / weight,
            hessian=curvature,
        )


@dataclass
class FixedFirth(Firth):
    """A marginal likelihood, with the ordinary model's penalty on the fixed effects."""

    @cached_property
    def work(self) -> float:
        """Return the multiplications in one evaluation."""
        return _MARGINAL_FACTOR * Firth(self.likelihood.by_rows).work + self.likelihood.overhead

    def at(self, theta: Array, hessian: bool = False) -> Point:
        """Return the marginal loss and its derivatives, with the penalty's added.

        The penalty is Firth's objective for independent rows, less their loss without it.
        """
        self.work_done += self.work
        marginal = self.likelihood.at(theta, hessian=True)
        independent = self.likelihood.by_rows
        fixed_effects = theta[: len(independent.magnitudes)]
        unpenalised = independent.at(fixed_effects, hessian=True, expected=True)
        penalised = Firth(independent).at(fixed_effects)
        if unpenalised.loss == np.inf:  # the penalty would be ∞ − ∞
            return marginal
        penalty_gradient = penalised.gradient - unpenalised.gradient
        penalty_hessian = np.asarray(penalised.hessian) - np.asarray(unpenalised.hessian)
        padding = (0, self.likelihood.random_effects)  # the penalty does not depend on these
        return Point(
            theta,
            loss=marginal.loss + penalised.loss - unpenalised.loss,
            gradient=marginal.gradient + np.pad(penalty_gradient, padding),
            hessian=np.asarray(marginal.hessian) + np.pad(penalty_hessian, padding),
            noise=marginal.noise,
        )
