"""From an examined estimate to the equation and the results that are shown and saved."""

from math import isfinite

from msgspec.structs import replace

from logitkit.inference.cautions import list_cautions
from logitkit.inference.comparisons import Comparisons
from logitkit.inference.contrasts import choose_estimable, estimate_contrasts
from logitkit.inference.diagnostics import diagnose
from logitkit.inference.examination import Findings
from logitkit.inference.intervals import tabulate_estimates
from logitkit.inference.metrics.stability import attribute_to_variables, compute_training_shares
from logitkit.inference.procedure import Examined
from logitkit.inference.questions import FittedModel, answer
from logitkit.inference.uncertainty import describe_uncertainty
from logitkit.model.equation import Equation
from logitkit.model.estimates import EstimateRow
from logitkit.model.fitting.equation import build_equation
from logitkit.model.fitting.estimate import Estimate
from logitkit.model.formula.screening import EXCLUDED, ZERO_WEIGHT
from logitkit.model.preparation.dataset import Dataset
from logitkit.model.preparation.training import Training
from logitkit.model.record import keep_finite
from logitkit.model.results import Restrictions, Results, Rows, Sample
from logitkit.model.validation import Validation
from logitkit.options import Inference, Spec


def summarise(examined: Examined, spec: Spec) -> tuple[Equation, Results]:
    """Return the equation that scores rows, and the results that are shown and saved."""
    training, comparisons, findings = examined
    dataset, estimate, optimum = training.dataset, findings.estimate, findings.optimum
    asked, level = spec.inference, float(spec.inference.level)
    equation = build_equation(training, estimate)
    equation = replace(equation, part_means=findings.part_means, scale=spec.scale)

    coefficients, thresholds, notes = tabulate_estimates(estimate, optimum, equation.classes, asked)
    model = FittedModel(estimate, equation, optimum)
    estimates, hypotheses = answer(model, findings.measurements, comparisons, asked)
    if asked.crude:
        estimates["crude"] = _compare_crudely(findings, comparisons, equation.classes, asked)

    weight = float(training.problem.counts.sum())
    checksum = findings.training_pass.checksum if asked.covariance else None
    rows = count_rows(dataset, weight, checksum)
    log_likelihood = dataset.binomial_constant - estimate.loss * weight
    uncertainty = describe_uncertainty(estimate, findings.dispersion, spec)
    results = Results(
        method=estimate.method,
        converged=bool(estimate.converged),
        degree=int(training.degree),
        penalty=estimate.penalty,
        separation=findings.separation,
        rows=rows,
        sample=_describe_sample(dataset, findings, spec),
        restrictions=_list_restrictions(estimate, spec),
        coefficients=coefficients,
        thresholds=thresholds,
        estimates=estimates,
        hypotheses=hypotheses,
        loglik=keep_finite(log_likelihood),
        aic=_compute_aic(estimate, log_likelihood, spec),
        level=level,
        uncertainty=uncertainty,
        validation=_judge_on_training_rows(training, findings, asked),
        digits=spec.wording.digits,
        seed=spec.method.seed if spec.is_random else None,
        messages=[
            *dataset.notes,
            *training.notes,
            *notes,
            *comparisons.notes,
            *list_cautions(dataset, findings, rows, spec),
        ],
    )
    of_dependence = estimate.dependence.make_record(estimate, optimum, level, uncertainty)
    records = [training.selection, *findings.records, of_dependence]
    return equation, results.add_records(*(each for each in records if each is not None))


def count_rows(dataset: Dataset, weight: float = 0, checksum: int | None = None) -> Rows:
    """Return the counts of the rows that were read, used and dropped."""
    used, reasons = dataset.tally.rows, dataset.tally.dropped
    by_column = {
        name: count for name, count in reasons.most_common() if name not in (ZERO_WEIGHT, EXCLUDED)
    }
    return Rows(
        read=dataset.read,
        used=used,
        dropped=dataset.read - used - reasons[EXCLUDED],
        gaps=by_column,
        weightless=reasons[ZERO_WEIGHT],
        weight=weight,
        checksum=checksum,
    )


def _compare_crudely(
    findings: Findings, comparisons: Comparisons, classes: list[str], asked: Inference
) -> list[EstimateRow]:
    """Return each variable's usual and requested odds ratios, from the fit of that one alone."""
    rows = []
    for name, (estimate, optimum) in findings.crude.items():
        wanted = choose_estimable(estimate, comparisons.default[name]) + comparisons.list_asked(
            name
        )
        rows += estimate_contrasts(estimate, optimum, wanted, classes, asked)
    return rows


def _describe_sample(dataset: Dataset, findings: Findings, spec: Spec) -> Sample:
    """Return which rows and columns were used, and the counts at each level."""
    counted = findings.training_pass
    return Sample(
        where=spec.features.where,
        left_out=dataset.left_out,
        counts={name: counts.tolist() for name, counts in counted.counts.items()},
        people={name: counts.tolist() for name, counts in counted.people.items()},
        groups=findings.estimate.dependence.groups,
    )


def _list_restrictions(estimate: Estimate, spec: Spec) -> Restrictions:
    """Return the names of the terms that were not freely estimated."""
    layout, names = estimate.layout, estimate.layout.design.names
    return Restrictions(
        aliased=[names[column] for column in layout.basis.aliased] if layout.basis else [],
        confounded=[names[column] for column in layout.confounded],
        signs={name: "+" if sign > 0 else "-" for name, sign in spec.method.signs.items()},
        held=[] if estimate.held is None else [names[column] for column in estimate.held],
    )


def _compute_aic(estimate: Estimate, log_likelihood: float, spec: Spec) -> float | None:
    """Return Akaike's criterion. There is none for a pseudo-likelihood under sampling weights, nor
    where terms were learned from the outcome, as the count of parameters would then be too low."""
    if estimate.method != "mle" or not isfinite(log_likelihood):
        return None
    if spec.sampling.sampling_weights or spec.features.binned:
        return None
    return float(2 * len(estimate.theta) - 2 * log_likelihood)


def _judge_on_training_rows(training: Training, findings: Findings, asked: Inference) -> Validation:
    """Return the metrics of the training rows, and any diagnostics that were asked for."""
    scores, diagnostics = findings.training_pass.scores, None
    if asked.diagnostics and findings.optimum and scores:
        diagnostics = diagnose(
            findings.estimate,
            findings.optimum.likelihood,
            training.problem.counts,
            scores.ranks,
            training.dataset.name_row,
        )
    return Validation(metrics=findings.metrics, diagnostics=diagnostics)


def add_training_shares(results: Results, equation: Equation, findings: Findings) -> Results:
    """Return the results with the training distribution of the score and of each variable, against
    which the drift of new rows is measured. Missing values are part of that distribution."""
    rows = results.rows
    missing = attribute_to_variables(equation.design, rows.gaps | (findings.filled or {}))
    missing_shares = {
        name: min(count / (rows.used + rows.dropped), 1) for name, count in missing.items()
    }
    of_score, by_variable = compute_training_shares(
        equation.design, findings.training_pass.watched, missing_shares
    )
    sample = replace(results.sample, score_shares=of_score, variable_shares=by_variable)
    return replace(results, sample=sample)
