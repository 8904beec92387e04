"""All that takes a pass over the rows that an estimate was fitted to."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from logitkit import progress
from logitkit.engine.covariance.rubin import Spread
from logitkit.engine.covariance.sandwich import ScoreVariance
from logitkit.engine.linalg import Array
from logitkit.engine.optimize.maximum_likelihood import Optimum
from logitkit.errors import InputError
from logitkit.inference.comparisons import Comparisons
from logitkit.inference.effects import average_effects, average_risks
from logitkit.inference.goodness import assess_goodness_of_fit
from logitkit.inference.metrics.scores import compute_metrics
from logitkit.inference.proportional_odds import assess_proportional_odds
from logitkit.inference.training_pass import Description, describe
from logitkit.model.fitting.dispersion import Dispersion, estimate_dispersion
from logitkit.model.fitting.equation import build_equation
from logitkit.model.fitting.estimate import Estimate
from logitkit.model.fitting.maximum_likelihood import describe_separation, fit_maximum_likelihood
from logitkit.model.formula.axes import find_modifiers
from logitkit.model.formula.parts import compute_lower_order_means
from logitkit.model.preparation.training import Training
from logitkit.model.results import Imputation, Metrics, Separated, Test
from logitkit.options import Spec


class Findings(NamedTuple):
    """`optimum` is there if the estimate can be profiled. `crude` has, for each axis, the fit of
    just its terms."""

    estimate: Estimate
    optimum: Optimum | None
    separation: Separated | None
    dispersion: Dispersion | None
    part_means: Array
    seen: Description
    metrics: Metrics | None
    effects: Spread | None
    risks: Spread | None
    goodness_of_fit: list[Test] | None
    proportional_odds: list[Test] | None
    crude: dict[str, tuple[Estimate, Optimum | None]]
    imputation: Imputation | None = None


def examine(
    training: Training,
    estimate: Estimate,
    optimum: Optimum | None,
    comparisons: Comparisons,
    spec: Spec,
) -> Findings:
    """Return the findings that need the rows: metrics, effects, score tests and crude fits."""
    asked, equation = spec.inference, build_equation(training, estimate)
    seen = (
        describe(training, equation, spec.method.event_rate)
        if asked.covariance
        else Description(None, {}, {}, [], 0, [])
    )
    ranks, at_risk = seen.scores.ranks if seen.scores else (), comparisons.risks
    separation = describe_separation(estimate, optimum, equation.classes) if optimum else None
    dispersion = estimate_dispersion(training, estimate, optimum) if asked.covariance else None
    inflation = max(dispersion.factor, 1) if dispersion and not spec.method.conventional else 1
    optimum = optimum if estimate.covariance else None
    level = asked.level if spec.sampling.independent else None
    conventional, sandwich, sampled = spec.method.conventional, estimate.sandwich, None
    if estimate.covariance and not conventional:  # effects then count the covariates' variance
        sampled = (
            sandwich.variance
            if sandwich
            else ScoreVariance.of_independent_rows(spec.sampling.design)
        )
    return Findings(
        estimate,
        optimum,
        separation,
        dispersion,
        compute_lower_order_means(equation.design, training.rows, training.problem.counts.sum()),
        seen,
        seen.scores and compute_metrics(seen.scores, level, conventional, inflation),
        average_effects(training, estimate, equation, sampled) if asked.effects else None,
        average_risks(training, estimate, equation, at_risk, sampled, comparisons.within)
        if at_risk
        else None,
        assess_goodness_of_fit(training, estimate, optimum, ranks, conventional)
        if asked.tests
        else None,
        assess_proportional_odds(estimate, optimum, spec.features.nominal),
        dict(_fit_crude(training, comparisons, spec)) if asked.crude else {},
    )


def _fit_crude(
    training: Training, comparisons: Comparisons, spec: Spec
) -> Iterator[tuple[str, tuple[Estimate, Optimum | None]]]:
    """On the same rows, with the same knots. An axis keeps those that it interacts with, so that
    its crude odds ratios are of the same comparisons."""
    axes, design = comparisons.axes, training.design
    for axis in axes.values():
        kept = {each.name for each in [axis, *find_modifiers(axis, axes)]}
        others = {k for each in axes.values() if each.name not in kept for k in each.terms}
        part = design.of_terms([k for k in range(len(design.terms)) if k not in others])[0]
        with progress.stage(f"crude fit of {axis.name}"), suppress(InputError):  # as if matched on
            alone = training.with_design(replace(part, offset=design.offset))
            yield (
                axis.name,
                fit_maximum_likelihood(alone, spec.method.unconstrained, True, tested=False),
            )
