"""Maximum likelihood, or Firth's estimate where that is asked for or none other is finite."""

from dataclasses import replace

import numpy as np

from logitkit.blocks import Array
from logitkit.design.support import with_support
from logitkit.errors import InputError
from logitkit.fitting.estimate import Estimate, Layout, stopped_by
from logitkit.fitting.sandwich import Sandwich, ScoreVariance
from logitkit.fitting.training import Training
from logitkit.model.results import Infinite, Separated
from logitkit.solvers.newton import EXACT, Effort
from logitkit.solvers.profile import Profile
from logitkit.solvers.unpenalised import Optimum, maximum_likelihood, with_firth
from logitkit.spec import Method


def maximised(
    training: Training, method: Method, covariance: bool, effort: Effort = EXACT
) -> Estimate:
    problem, dataset, design = training.problem, training.dataset, training.design
    optimum = maximum_likelihood(problem, training.precision, covariance, effort)
    if len(optimum.basis.aliased):
        design = with_support(design, dataset.tables)
    refused = optimum.separation and method.on_separation == "error" and not dataset.plan.fold
    if firth := (method.firth or optimum.separation) and not (method.by_descent or refused):
        optimum = with_firth(optimum)
    solution = optimum.solution
    estimate = Estimate(
        solution.theta,
        Layout(design, problem.family, optimum.basis, scaled=True),
        "firth" if firth else "mle",
        solution.converged,
        optimum.point.loss,
        np.array(solution.costs),
        separation=optimum.separation,
        stopped=stopped_by(effort, solution),
    )
    if refused and (finding := separated(estimate, dataset.outcome.classes)):
        raise InputError(
            f"{finding.sentences(problem.family.classes)} Leave out --on-separation error to get "
            "Firth's estimate, or add --penalty l2."
        )
    if not (covariance and solution.converged):
        return estimate
    root = optimum.information_root
    robust = _sandwich(training, optimum, root) if dataset.plan.sampling.sandwich else None
    return replace(estimate, information_root=root, sandwich=robust, profile=Profile(optimum))


def _sandwich(training: Training, optimum: Optimum, bread: Array) -> Sandwich:
    sampling, scale, squared = training.dataset.plan.sampling, training.dataset.weight_scale, None
    if name := sampling.sampling_weights:
        blocks = training.rows.map(
            lambda rows: replace(rows.block, weights=rows.block.w * rows.table.number(name) * scale)
        )
        squared = replace(training.problem, blocks=blocks).likelihood(optimum.basis)
    variance = ScoreVariance.of(optimum.likelihood.blocks, sampling, training.dataset.units)
    return Sandwich.of(optimum.likelihood, optimum.solution.theta, bread, variance, squared)


def separated(estimate: Estimate, classes: list[str]) -> Separated | None:
    """Any separation, in the names of the terms."""
    if estimate.separation is None:
        return None
    signs, terms = estimate.layout.of_terms(estimate.infinities[1]), estimate.layout.terms
    infinite = [
        Infinite(terms[j], int(signs[c, j]), classes[c + 1] if len(signs) > 1 else None)
        for c, j in np.argwhere(signs)
    ]
    complete = estimate.separation.complete
    return Separated(
        "complete" if complete else "quasi-complete", estimate.separation.rows, infinite
    )
