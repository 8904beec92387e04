"""The way from some rows to an estimate, which folds and resamples take again."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from logitkit.engine.optimize.maximum_likelihood import Optimum
from logitkit.inference.comparisons import Comparisons
from logitkit.inference.examination import Findings, examine
from logitkit.inference.resampling.tuning import tune
from logitkit.inference.resampling.validation import Refit
from logitkit.model.fitting.dependence import Dependence
from logitkit.model.fitting.estimate import Estimate
from logitkit.model.fitting.maximum_likelihood import fit_maximum_likelihood
from logitkit.model.fitting.penalized import fit_penalised
from logitkit.model.formula.terms import Design
from logitkit.model.preparation.dataset import Dataset
from logitkit.model.preparation.training import Training
from logitkit.options import Method, Spec

PlanComparisons = Callable[[Design], Comparisons]  # which can be done once the design is learned


class Fitting(NamedTuple):
    """An estimate, with the rows that it was fitted to."""

    training: Training
    estimate: Estimate
    optimum: Optimum | None  # of a likelihood, from which it can be refitted


class Examined(NamedTuple):
    """A fit after its last pass over the rows."""

    training: Training
    comparisons: Comparisons
    findings: Findings


@dataclass(frozen=True)
class Procedure:
    """Maximum likelihood, or a penalised fit. A feature that fits in another way subclasses it."""

    spec: Spec
    dependence: type[Dependence] = Dependence

    @property
    def method(self) -> Method:
        return self.spec.method

    def estimate(self, dataset: Dataset, covariance: bool) -> Fitting:
        """Learn a design from the rows, and fit it."""
        method, penalty = self.method, self.method.shrinkage
        if penalty is None:
            return self.maximise(Training.of(dataset, method, int(method.degree)), covariance)
        training, used = tune(dataset, method, penalty)
        (estimate,) = fit_penalised(training, penalty, np.array([used.strength]))
        return Fitting(training, replace(estimate, penalty=used), None)

    def maximise(self, training: Training, covariance: bool) -> Fitting:
        """Fit a design that is already learned, by maximum likelihood."""
        estimate, optimum = fit_maximum_likelihood(
            training, self.method, self.dependence, covariance
        )
        return Fitting(training, estimate, optimum)

    def fit_and_examine(self, dataset: Dataset, plan_comparisons: PlanComparisons) -> Examined:
        """Return the fit, with all that needs its rows."""
        fitting = self.estimate(dataset, self.spec.has_errors)
        comparisons = plan_comparisons(fitting.training.design)
        return Examined(fitting.training, comparisons, self.examine(fitting, comparisons))

    def examine(self, fitting: Fitting, comparisons: Comparisons) -> Findings:
        """Return all that needs the rows of one fit."""
        return examine(*fitting, comparisons, self.spec, self.dependence)

    def refit(self, dataset: Dataset) -> Refit:
        """Return the fit to a fold or a resample, which is only used to score rows."""
        training, estimate, _ = self.estimate(dataset, covariance=False)
        return Refit.of(training, estimate)

    def as_refit(self, dataset: Dataset, examined: Examined) -> Refit:
        """Return the whole fit in the form in which its resamples are judged."""
        return Refit.of(examined.training, examined.findings.estimate)
