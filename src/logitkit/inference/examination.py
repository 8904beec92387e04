"""All that takes a pass over the rows that an estimate was fitted to."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from logitkit import progress
from logitkit.engine.linalg import Array
from logitkit.engine.optimize.maximum_likelihood import Optimum
from logitkit.errors import InputError
from logitkit.inference.comparisons import Comparisons
from logitkit.inference.metrics.scores import compute_metrics
from logitkit.inference.questions import FittedModel, Measurements, measure
from logitkit.inference.training_pass import TrainingPass, pass_over_rows
from logitkit.model.feature_record import FeatureRecord
from logitkit.model.fitting.dependence import Dependence, Dispersion
from logitkit.model.fitting.dispersion import estimate_dispersion
from logitkit.model.fitting.equation import build_equation
from logitkit.model.fitting.estimate import Estimate
from logitkit.model.fitting.maximum_likelihood import describe_separation, fit_maximum_likelihood
from logitkit.model.formula.axes import find_modifiers
from logitkit.model.formula.parts import compute_lower_order_means
from logitkit.model.preparation.training import Training
from logitkit.model.results import Separated
from logitkit.model.validation import Metrics
from logitkit.options import Spec

CrudeFit = tuple[Estimate, Optimum | None]


class Findings(NamedTuple):
    """An estimate, with everything about it that needed its rows."""

    estimate: Estimate
    optimum: Optimum | None  # if the estimate can be profiled
    separation: Separated | None
    dispersion: Dispersion | None
    part_means: Array  # of the further columns that a prediction's reasons need
    training_pass: TrainingPass
    metrics: Metrics | None
    measurements: Measurements
    crude: dict[str, CrudeFit]  # for each variable, the fit of just its terms
    records: tuple[FeatureRecord, ...] = ()  # of a feature that has its own way of fitting
    # For each variable, the missing values that were filled at random in rows that were used.
    filled: dict[str, int] | None = None


def examine(
    training: Training,
    estimate: Estimate,
    optimum: Optimum | None,
    comparisons: Comparisons,
    spec: Spec,
    dependence: type[Dependence],
) -> Findings:
    """Return the findings that need the rows: metrics, effects, score tests and crude fits."""
    asked, conventional = spec.inference, spec.method.conventional
    equation = build_equation(training, estimate)
    separation = describe_separation(estimate, optimum, equation.classes) if optimum else None
    training_pass = TrainingPass(None, counts={}, people={}, sample=[], checksum=0, watched=[])
    dispersion = metrics = None
    if asked.covariance:
        training_pass = pass_over_rows(training, equation, spec.method.event_rate)
        dispersion = estimate_dispersion(training, estimate, optimum)
    if scores := training_pass.scores:
        inflation = max(dispersion.factor, 1) if dispersion and not conventional else 1
        auc_level = asked.level if spec.sampling.independent else None
        metrics = compute_metrics(scores, auc_level, conventional, inflation)
    model = FittedModel(estimate, equation, optimum if estimate.covariance else None)
    ranks = scores.ranks if scores else ()
    weight = training.problem.counts.sum()
    return Findings(
        estimate=estimate,
        optimum=model.optimum,
        separation=separation,
        dispersion=dispersion,
        part_means=compute_lower_order_means(equation.design, training.rows, weight),
        training_pass=training_pass,
        metrics=metrics,
        measurements=measure(model, training, comparisons, asked, conventional, ranks),
        crude=dict(_fit_crude(training, comparisons, spec, dependence)) if asked.crude else {},
    )


def _fit_crude(
    training: Training, comparisons: Comparisons, spec: Spec, dependence: type[Dependence]
) -> Iterator[tuple[str, CrudeFit]]:
    """Yield each variable's name and its fit alone, on the same rows and with the same knots.

    A variable keeps those that it interacts with, so that its crude odds ratios are of the same
    comparisons. One that cannot be fitted alone, as if it was matched on, is left out.
    """
    axes, design, method = comparisons.axes, training.design, spec.method.unconstrained
    for axis in axes.values():
        kept = {each.name for each in [axis, *find_modifiers(axis, axes)]}
        other_terms = {k for each in axes.values() if each.name not in kept for k in each.terms}
        part = design.of_terms([k for k in range(len(design.terms)) if k not in other_terms])[0]
        with progress.stage(f"crude fit of {axis.name}"), suppress(InputError):
            alone = training.with_design(replace(part, offset=design.offset))
            yield (
                axis.name,
                fit_maximum_likelihood(alone, method, dependence, True, is_tested=False),
            )
