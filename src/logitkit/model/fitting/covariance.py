"""Choose and estimate the covariance of a maximum-likelihood fit."""

from dataclasses import replace
from functools import partial

import numpy as np

from logitkit.engine.covariance import Covariance
from logitkit.engine.covariance.replicates import refit_replicates
from logitkit.engine.covariance.sandwich import Sandwich, ScoreVariance
from logitkit.engine.likelihoods.likelihood import Likelihood
from logitkit.engine.optimize.basis import Basis
from logitkit.engine.optimize.maximum_likelihood import Optimum
from logitkit.errors import InputError, format_list, quote
from logitkit.messages import option
from logitkit.model.fitting.dispersion import estimate_dispersion
from logitkit.model.fitting.estimate import Estimate
from logitkit.model.fitting.replicate_weights import describe_replicates
from logitkit.model.formula.units import Units
from logitkit.model.preparation.dataset import Dataset
from logitkit.model.preparation.training import Training


def estimate_covariance(
    training: Training, estimate: Estimate, optimum: Optimum, conventional: bool
) -> Covariance:
    """Return the covariance: for small samples, unless it is to be the `conventional` one."""
    root, likelihood = optimum.information_root, optimum.likelihood
    if training.dataset.plan.sampling.sandwich:
        sandwich = _estimate_sandwich(training, estimate, optimum, conventional)
        return Covariance(sandwich.root, root, sandwich, sandwich.variance.df, sandwich.leverage)
    by_model = Covariance(root, root)
    if conventional:
        return by_model
    dispersion = estimate_dispersion(training, estimate, optimum)
    if dispersion and dispersion.factor <= 1:
        dispersion = None
    return estimate.dependence.correct_covariance(by_model, likelihood, dispersion)


def _estimate_sandwich(
    training: Training, estimate: Estimate, optimum: Optimum, conventional: bool
) -> Sandwich:
    bread, likelihood, theta = optimum.information_root, optimum.likelihood, estimate.theta
    sampling, under_model = training.dataset.plan.sampling, None
    if squared := square_weights(training, optimum.likelihood, optimum.basis):
        under_model = np.asarray(squared.at(theta, hessian=True).hessian) * squared.weight
    if not sampling.replicates:
        variance = _describe_design(training.dataset)
        return Sandwich.of(likelihood, theta, bread, variance, under_model, conventional)
    replicated = describe_replicates(sampling, likelihood.blocks)
    changes, linearised = refit_replicates(likelihood, theta, bread, estimate.method == "firth")
    scores = np.linalg.solve(bread.T @ bread, changes.T)  # that would have led to those changes
    meat = scores * replicated.scales @ scores.T
    return Sandwich.around(meat, bread, replace(replicated, linearised=linearised), under_model)


def _describe_design(dataset: Dataset) -> ScoreVariance:
    """Return the variance of a total, under the way that the rows were sampled."""
    sampling, units = dataset.plan.sampling, dataset.units
    if units is None:
        return ScoreVariance.of_independent_rows(sampling.design)
    used = units
    if sampling.is_survey:  # whose design has the units outside the subpopulation too
        used = dataset.tables.reduce(partial(Units.of, sampling=sampling))
    in_used_stratum = np.isin(units.strata, used.strata)
    distinct, strata = np.unique(units.strata[in_used_stratum], return_inverse=True)
    sizes = np.bincount(strata, None if sampling.cluster else units.rows[in_used_stratum])
    count = len(used.keys) if sampling.cluster else round(used.rows.sum())
    if not sampling.survey_strata and count < 2:
        raise InputError(
            f"{option('cluster')} needs two or more clusters; {sampling.cluster} has one."
        )
    if lonely := sorted(units.names[key] for key in distinct[sizes <= 1].tolist()):
        raise InputError(
            f"In {sampling.survey_strata}, there is only one "
            f"{'cluster' if sampling.cluster else 'row'} in {format_list(map(quote, lonely))}, "
            "and a stratum's variance needs two. Merge each such stratum with a similar one."
        )
    return ScoreVariance(sampling.design, units.keys[in_used_stratum], strata, sizes, count)


def square_weights(training: Training, likelihood: Likelihood, basis: Basis) -> Likelihood | None:
    """Return the likelihood with the squares of any sampling weights. Its information is the
    score's variance if the model is true and the rows are independent."""
    name, scale = training.dataset.plan.sampling.sampling_weights, training.dataset.weight_scale
    if not name:
        return None
    blocks = training.rows.map(
        lambda rows: replace(rows.block, weights=rows.block.w * rows.table.number(name) * scale)
    )
    return replace(likelihood, blocks=blocks.map(basis.block))
