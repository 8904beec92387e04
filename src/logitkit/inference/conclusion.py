"""From an examined estimate to the equation and the results that are shown and saved."""

from collections.abc import Iterator
from itertools import chain
from math import isfinite

from msgspec.structs import replace

from logitkit.engine.covariance.replicates import ReplicateVariance
from logitkit.engine.linalg import Array
from logitkit.errors import format_count
from logitkit.features.multilevel.variance_components import summarise_random_effects
from logitkit.inference.comparisons import Comparisons
from logitkit.inference.contrasts import check_defined, choose_estimable, estimate_contrasts
from logitkit.inference.diagnostics import diagnose
from logitkit.inference.effects import tabulate_effects, tabulate_risks
from logitkit.inference.examination import Findings
from logitkit.inference.hypotheses import run_term_tests, run_variable_tests
from logitkit.inference.intervals import tabulate_estimates
from logitkit.inference.metrics.stability import attribute_to_variables, compute_training_shares
from logitkit.messages import option
from logitkit.model.equation import Equation
from logitkit.model.fitting.equation import build_equation
from logitkit.model.fitting.estimate import Estimate
from logitkit.model.formula.screening import EXCLUDED, ZERO_WEIGHT
from logitkit.model.preparation.dataset import Dataset
from logitkit.model.preparation.training import Training
from logitkit.model.results import Errors, Replicates, Results, Rows, SmallSample, keep_finite
from logitkit.options import Sampling, Spec


def summarise(
    training: Training, findings: Findings, comparisons: Comparisons, spec: Spec
) -> tuple[Equation, Results]:
    """Return the equation that scores rows, and the results that are shown and saved."""
    dataset, counts, seen = training.dataset, training.problem.counts, findings.seen
    estimate, optimum, asked, sampling = (
        findings.estimate,
        findings.optimum,
        spec.inference,
        spec.sampling,
    )
    layout, sandwich, has_errors = estimate.layout, estimate.sandwich, estimate.root is not None
    equation = replace(
        build_equation(training, estimate), part_means=findings.part_means, scale=spec.scale
    )
    classes, level, tested = equation.classes, float(asked.level), has_errors and asked.tests
    table, thresholds, notes = tabulate_estimates(estimate, optimum, classes, asked)
    loglik = dataset.binomial_constant - estimate.loss * counts.sum()
    has_aic = (
        estimate.method == "mle"
        and isfinite(loglik)
        and not (sampling.sampling_weights or spec.features.binned)
    )
    rows = count_rows(dataset, float(counts.sum()), seen.checksum if asked.covariance else None)
    check_defined(layout.design, comparisons.asked)
    own = [a.name for a in comparisons.axes.values() if not a.plain or a.name in comparisons.per]
    usual = (c for name in own for c in choose_estimable(estimate, comparisons.default[name]))
    crude = (
        estimate_contrasts(
            *alone,
            choose_estimable(alone[0], comparisons.default[name]) + comparisons.list_asked(name),
            classes,
            asked,
        )
        for name, alone in findings.crude.items()
    )
    return equation, Results(
        method=estimate.method,
        converged=bool(estimate.converged and not estimate.stopped),
        stopped=estimate.stopped,
        degree=int(training.degree),
        rows=rows,
        where=spec.features.where,
        left_out=dataset.left_out,
        selection=training.selection,
        given_bands=dataset.plan.given_bands,
        aliased=[layout.design.names[j] for j in layout.basis.aliased] if layout.basis else [],
        signs={name: "+" if sign > 0 else "-" for name, sign in spec.method.signs.items()},
        held=[] if estimate.held is None else [layout.design.names[j] for j in estimate.held],
        confounded=[layout.design.names[j] for j in layout.confounded],
        separation=findings.separation,
        coefficients=table,
        thresholds=thresholds,
        odds_ratios=estimate_contrasts(estimate, optimum, usual, classes, asked),
        contrasts=estimate_contrasts(estimate, optimum, comparisons.asked, classes, asked) or None,
        crude=list(chain.from_iterable(crude)) if asked.crude else None,
        loglik=keep_finite(loglik),
        aic=keep_finite(2 * len(estimate.theta) - 2 * loglik) if has_aic else None,
        level=level,
        errors=_name_standard_errors(estimate),
        clusters=sandwich.clusters if sandwich else None,
        strata=len(sandwich.variance.sizes) if sandwich and sampling.survey_strata else None,
        df=estimate.df,
        groups=estimate.groups,
        correlation=estimate.correlation,
        replicates=_count_replicates(estimate, sampling),
        random=summarise_random_effects(
            estimate, optimum, level, spec.method.conventional, findings.dispersion
        ),
        integration=estimate.variation.integration if estimate.variation else None,
        tests=run_variable_tests(estimate, optimum) if tested else None,
        term_tests=run_term_tests(estimate, optimum) if tested else None,
        goodness_of_fit=findings.goodness_of_fit,
        proportional_odds=findings.proportional_odds,
        dispersion=findings.dispersion.factor if findings.dispersion else None,
        term_inflation=_measure_term_inflation(estimate),
        small_sample=_name_correction(estimate),
        conventional=spec.method.conventional,
        effects=findings.effects and tabulate_effects(findings.effects, estimate, equation, level),
        risks=findings.risks
        and tabulate_risks(findings.risks, comparisons.risks, estimate, equation, level),
        metrics=findings.metrics,
        imputation=findings.imputation,
        cv=None,
        penalty=estimate.penalty,
        descent=estimate.descent,
        diagnostics=diagnose(
            estimate, optimum.likelihood, counts, seen.scores.ranks, dataset.name_row
        )
        if optimum and asked.diagnostics and seen.scores
        else None,
        counts=_convert_to_lists(seen.counts),
        people=_convert_to_lists(seen.people),
        digits=spec.wording.digits,
        seed=spec.method.seed if spec.is_random else None,
        notes=[
            *dataset.notes,
            *training.notes,
            *notes,
            *comparisons.notes,
            *_note_dispersion(findings, spec),
            *_note_crossing(seen.crossed),
            *_note_few_rows(
                estimate, float(counts.sum()) if not sampling.sampling_weights else rows.used, spec
            ),
            *_note_choices(rows, spec, dataset),
        ],
    )


def count_rows(dataset: Dataset, weight: float = 0, checksum: int | None = None) -> Rows:
    """Return the counts of the rows that were read, used and dropped."""
    read, used, reasons = dataset.read, dataset.tally.rows, dataset.tally.dropped
    gaps = {n: count for n, count in reasons.most_common() if n not in (ZERO_WEIGHT, EXCLUDED)}
    dropped = read - used - reasons[EXCLUDED]
    return Rows(read, used, dropped, gaps, reasons[ZERO_WEIGHT], weight, checksum)


def _name_standard_errors(estimate: Estimate) -> Errors | None:
    if estimate.sandwich and isinstance(estimate.sandwich.variance, ReplicateVariance):
        return "replicates"
    if estimate.sandwich:
        return "clustered" if estimate.sandwich.clusters else "robust"
    return None if estimate.root is None else "model"


def _count_replicates(estimate: Estimate, sampling: Sampling) -> Replicates | None:
    variance = estimate.sandwich and estimate.sandwich.variance
    if not isinstance(variance, ReplicateVariance):
        return None
    return Replicates(
        kind=str(sampling.replicates),
        count=len(variance.scales),
        linearised=variance.linearised,
        is_stratified=variance.is_stratified,
    )


def add_training_shares(results: Results, equation: Equation, findings: Findings) -> Results:
    """Return the results with the training distribution of the score and of each variable."""
    rows, imputed = results.rows, findings.imputation.variables if findings.imputation else ()
    gaps = rows.gaps | {variable.term: variable.gaps for variable in imputed}
    lost = attribute_to_variables(equation.design, gaps)
    gone = {name: min(count / (rows.used + rows.dropped), 1) for name, count in lost.items()}
    score, by_variable = compute_training_shares(equation.design, findings.seen.watched, gone)
    return replace(results, score_shares=score, variable_shares=by_variable)


def _convert_to_lists(arrays: dict[str, Array]) -> dict[str, list[list[float]]]:
    return {name: values.tolist() for name, values in arrays.items()}


def _name_correction(estimate: Estimate) -> SmallSample | None:
    if (covariance := estimate.covariance) is None:
        return None
    if (sandwich := covariance.sandwich) and sandwich.leverage:
        design = sandwich.variance.design
        return "CR2" if design.has_clusters or design.has_groups else "HC2"
    if covariance.small_sample:
        return "between-within"
    return "quasi-binomial" if covariance.dispersion > 1 else None


def _measure_term_inflation(estimate: Estimate) -> dict[str, float]:
    """Return each term's own variance inflation, if it is not just the dispersion."""
    covariance = estimate.covariance
    if not (covariance and covariance.small_sample and covariance.dispersion > 1):
        return {}
    return {
        term: covariance.compute_inflation(function[None])
        for term, function in zip(estimate.layout.terms, estimate.functionals, strict=True)
        if function.any()
    }


def _note_dispersion(findings: Findings, spec: Spec) -> Iterator[str]:
    """Yield a note where chance cannot explain a dispersion, and some figure is affected by it."""
    dispersion = findings.dispersion
    if not (dispersion and dispersion.is_beyond_chance):
        return
    finding = f"The counts vary {dispersion.factor:.3g} times as much as binomial ones would"
    if spec.method.conventional and not spec.sampling.sandwich:
        yield (
            f"{finding}, so these standard errors are too small. Leave out "
            f"{option('conventional', True)}."
        )
    elif spec.sampling.random_terms and not spec.method.conventional:
        yield (
            f"{finding}, even within their groups. The coefficients' standard errors allow for "
            "that. The variance between groups includes some of it, and so has no test or "
            "interval. To tell the two apart, number the rows in a column and add (1 | COLUMN)."
        )


def _note_crossing(rows: int) -> Iterator[str]:
    if rows:
        yield (
            f"The cumulative probabilities cross in {format_count(rows, 'row')}, which the model "
            "therefore cannot predict. Put fewer variables in nominal(), or fit without "
            f"{option('ordinal', True)}."
        )


def _note_few_rows(estimate: Estimate, rows: float, spec: Spec) -> Iterator[str]:
    """Yield a note where maximum likelihood is inflated (Sur and Candès, 2019)."""
    count = len(estimate.theta)
    if estimate.method == "mle" and estimate.covariance and count > 2 and rows < 10 * count:
        remedy = (
            "Put fewer variables in nominal()." if spec.features.nominal else "Fit fewer terms."
        )
        if spec.would_take(firth=True):
            remedy = f"{option('firth', True)} corrects most of that."
        yield (
            f"With only {rows / count:.1f} rows for each estimate, maximum likelihood is biased "
            f"away from 0 and its intervals cover too seldom. {remedy}"
        )


def _note_choices(rows: Rows, spec: Spec, dataset: Dataset) -> Iterator[str]:
    if spec.features.missing == "impute" and not spec.method.shrinkage:
        said = "Imputing once is for prediction, so there are no standard errors or p-values."
        yield (
            f"{said} For those, give {option('missing', 'multiple')}."
            if spec.could_impute
            else said
        )
    if spec.features.binned:
        others, events = dataset.outcome.target.counts
        if events > 2 * others and spec.features.positive is None and not spec.sampling.trials:
            yield (
                "Most rows have the event, and a card gives its points against it. If that is "
                f"the good outcome, give {option('positive', dataset.outcome.classes[0])}."
            )
        if spec.is_resampled and dataset.plan.given_bands:
            yield (
                "The bands that were given are not learned again, so they flatter held-out rows "
                "too."
            )
        advice = "" if spec.is_resampled else f" Judge them with {option('cv', 5)}."
        plan, chosen = dataset.plan, "bands"
        if len(plan.given_bands) == sum(factor.learned for factor in plan.factors):
            chosen = "weights of evidence"
        yield f"The {chosen} were chosen using the outcome, so there are no p-values.{advice}"
    fillable = (count for name, count in rows.gaps.items() if name in dataset.plan.variables)
    if 20 * min(sum(fillable), rows.dropped) > rows.used + rows.dropped and spec.could_impute:
        yield (
            f"Dropping so many rows can bias the estimates. {option('missing', 'multiple')} keeps "
            "them."
        )
