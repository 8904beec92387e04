"""How the rows depend on one another, which decides the kind of likelihood.

The classes here are those of independent rows. A feature that has another kind subclasses them.
"""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from logitkit.engine.covariance import Covariance
from logitkit.engine.covariance.distributions import compute_joint_p
from logitkit.engine.likelihoods.likelihood import Likelihood
from logitkit.engine.linalg import Array
from logitkit.engine.optimize.maximum_likelihood import Optimum, maximise_likelihood
from logitkit.model.feature_record import FeatureRecord
from logitkit.model.groupings import Grouping
from logitkit.model.preparation.training import Training
from logitkit.model.results import Estimator, Groups, Uncertainty

if TYPE_CHECKING:
    from logitkit.model.fitting.estimate import Estimate

_BEYOND_CHANCE = 0.01  # the p-value under which counts are plainly overdispersed


class Dispersion(NamedTuple):
    """How much more the counts of grouped trials vary than binomial counts would."""

    factor: float  # Pearson's χ² over its degrees of freedom
    df: int

    @property
    def is_beyond_chance(self) -> bool:
        return compute_joint_p(self.factor * self.df, self.df) <= _BEYOND_CHANCE


@dataclass(frozen=True, kw_only=True)
class FittedDependence:
    """What was estimated of the dependence between the rows. It is plain data, with no rows."""

    groups: Groups | None = None  # that the likelihood ties together
    groupings: list[Grouping] = field(default_factory=list)  # the effects that score new rows

    def choose_residual_likelihood(self, likelihood: Likelihood) -> Likelihood:
        """Return the likelihood whose scores are the rows' residuals."""
        return likelihood

    def count_group_parameters(self, optimum: Optimum, lines: int) -> float:
        """Return the degrees of freedom that the groups use, of so many `lines` of trials."""
        return 0.0

    def correct_covariance(
        self, by_model: Covariance, likelihood: Likelihood, dispersion: Dispersion | None
    ) -> Covariance:
        """Return the model's covariance, corrected for a small sample and any overdispersion."""
        return by_model.scale(dispersion.factor, dispersion.df) if dispersion else by_model

    def map_parameters(self, parameters: Array, onto: Self) -> Array:
        """Return the matrix that takes the dependence's own `parameters` to those of another fit of
        the same model, whose columns may be scaled otherwise."""
        return np.eye(len(parameters))

    def pool(self, estimates: list["Estimate"]) -> Self:
        """Return the dependence over several completed tables, of which this is one's."""
        return self

    def make_record(
        self, estimate: "Estimate", optimum: Optimum | None, level: float, errors: Uncertainty
    ) -> FeatureRecord | None:
        """Return what is saved and shown of the dependence."""
        return None


class Dependence:
    """The steps that maximise a likelihood of these training rows."""

    estimator: Estimator | None = None  # its name, if it is no kind of maximum likelihood

    def __init__(self, training: Training) -> None:
        self.training = training
        self.problem = training.problem  # the rows as `maximise_start` needs them

    def maximise_start(self, held: Array, covariance: bool) -> Optimum:
        """Return the optimum of a concave likelihood, in which separation is looked for. The
        coefficients of the columns `held` stay at 0."""
        problem = replace(self.problem, held=held)
        return maximise_likelihood(problem, self.training.precision, covariance)

    def maximise_whole(self, start: Optimum, held: Array, covariance: bool) -> Optimum:
        """Return the optimum of the whole model. It is under Firth's penalty if the `start` is."""
        return start

    def describe(self, start: Optimum, optimum: Optimum, is_tested: bool) -> FittedDependence:
        """Return what was estimated, with its tests if it `is_tested`."""
        return FittedDependence()
