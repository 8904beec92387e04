"""One fit, from its request to its frozen results. Start reading here."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import msgspec
import numpy as np

from logitkit import progress
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.histogram import Histogram
from logitkit.engine.optimize.maximum_likelihood import Optimum
from logitkit.engine.optimize.newton import EXACT, Effort
from logitkit.engine.optimize.path import Shrunk
from logitkit.errors import InputError, quote
from logitkit.features.imputation.completed_tables import Imputations
from logitkit.features.papers.baseline import describe_baseline
from logitkit.features.papers.subgroups import (
    SubgroupFit,
    check_levels,
    estimate_subgroups,
    plan_comparisons,
)
from logitkit.features.scorecards.card import Scorecard
from logitkit.features.teaching.descent import describe_learning, fit_by_descent
from logitkit.inference.comparisons import Comparisons
from logitkit.inference.conclusion import add_training_shares, count_rows, summarise
from logitkit.inference.examination import Findings, examine
from logitkit.inference.metrics.decisions import compute_cutoffs, compute_kolmogorov_smirnov
from logitkit.inference.prior_correction import correct_intercept, find_class_weights
from logitkit.inference.resampling.bootstrap import correct_optimism
from logitkit.inference.resampling.folds import make_folds
from logitkit.inference.resampling.tuning import tune
from logitkit.inference.resampling.validation import Refit, cross_validate
from logitkit.messages import option
from logitkit.model.analysis import Analysis, Baseline, Path
from logitkit.model.equation import Equation
from logitkit.model.fitting.equation import build_equation
from logitkit.model.fitting.estimate import Estimate
from logitkit.model.fitting.maximum_likelihood import fit_maximum_likelihood
from logitkit.model.fitting.penalized import (
    ROUGH,
    build_estimate,
    build_shrinkage,
    fit_path,
    fit_penalised,
)
from logitkit.model.formula.axes import list_names, name_levels
from logitkit.model.formula.learning import learn_design
from logitkit.model.formula.parser import parse
from logitkit.model.formula.plan import Plan
from logitkit.model.formula.terms import Design
from logitkit.model.preparation.dataset import Dataset
from logitkit.model.preparation.reading import prepare_dataset
from logitkit.model.preparation.request import Request
from logitkit.model.preparation.training import Training
from logitkit.model.results import Results, Subgroup
from logitkit.options import Method, Spec

PATH = Effort(1e-6)


def analyse(
    request: Request,
    drawn: bool = False,
    described: bool = False,
    effort: Effort = EXACT,
    monitored: bool = True,
    solved: Shrunk | None = None,
) -> Analysis:
    """With `drawn`, it also works out what only the plots and the report show; with `described`,
    the sample by outcome; with `monitored`, the training distribution, for stability. A penalised
    fit may be `solved` already."""
    spec = request.spec
    with progress.stage("fit"), prepare_dataset(request) as dataset:
        compare = partial(Comparisons.of, dataset, asked=spec.inference)
        training, comparisons, findings = _fit_and_examine(dataset, spec, compare, effort, solved)
        equation, results = summarise(training, findings, comparisons, spec)
        if monitored and findings.seen.watched:
            results = add_training_shares(results, equation, findings)
        results, held = _validate(dataset, training, findings.estimate, results, spec)
        if pairs := spec.inference.subgroup_pairs:
            rows = [row for pair in pairs for row in _fit_subgroups(request, dataset.plan, *pair)]
            results = msgspec.structs.replace(results, subgroups=rows)
        results = results.reword(_collect_labels(dataset, equation, results, spec), None)
        if rate := spec.method.event_rate:
            equation, results = correct_intercept(equation, results, training.problem.counts, rate)
        results, points = _tabulate_points(training, equation, results, findings)
        estimate, layout, seen = findings.estimate, findings.estimate.layout, findings.seen
        return Analysis(
            equation,
            results,
            estimate.costs,
            seen.scores.ranks if seen.scores else (),
            seen.sample,
            _fit_path_to_draw(training, spec.method, estimate, drawn),
            None if estimate.root is None else layout.of_terms(layout.reported(estimate.root)),
            estimate.first_class,
            held,
            describe_baseline(dataset, equation.design, results.labels) if described else None,
            describe_learning(training, estimate, spec.method),
            points,
        )


def _collect_labels(
    dataset: Dataset, equation: Equation, results: Results, spec: Spec
) -> dict[str, str]:
    """Return the file's labels and those that were given, for all that the results name."""
    if not (dataset.labels or spec.wording.label):
        return {}
    known = [*equation.names, *dataset.plan.binned, *results.subgroup_names]
    return {n: dataset.labels[n] for n in known if n in dataset.labels} | spec.wording.labels(known)


def _tabulate_points(
    training: Training, equation: Equation, results: Results, findings: Findings
) -> tuple[Results, Histogram | None]:
    """Return the results with a scorecard's cut-offs, and its points by outcome."""
    card, scores = Scorecard.find(equation), findings.seen.scores
    if card is None or scores is None:
        return results, None
    weights = find_class_weights(training.problem.counts, results.event_rate)
    points = training.rows.reduce(
        lambda rows: card.tally(rows.table, rows.block.y, rows.block.w * weights[rows.block.y])
    )
    figures = {
        "cutoffs": compute_cutoffs(points),
        "ks": compute_kolmogorov_smirnov(scores.ranks[0]),
    }
    return msgspec.structs.replace(results, **figures), points


def _fit_and_examine(
    dataset: Dataset,
    spec: Spec,
    compare: Callable[[Design], Comparisons],
    effort: Effort = EXACT,
    solved: Shrunk | None = None,
) -> tuple[Training, Comparisons, Findings]:
    """Under multiple imputation, the training rows are the first completed table."""
    if spec.features.missing != "multiple":
        training, estimate, optimum = _estimate(
            dataset, spec.method, spec.has_errors, effort, solved
        )
        comparisons = compare(training.design)
        return training, comparisons, examine(training, estimate, optimum, comparisons, spec)
    imputations = Imputations(dataset, spec.method)
    comparisons = compare(imputations.design)

    def fit_completed(completed: Training) -> Findings:
        return examine(
            completed, *fit_maximum_likelihood(completed, spec.method, True), comparisons, spec
        )

    return (
        imputations.first,
        comparisons,
        imputations.pooled(fit_completed, spec.features.imputations),
    )


def _fit_subgroups(request: Request, plan: Plan, treatment: str, term: str) -> list[Subgroup]:
    """Return the rows from the fit that also has this term, and its interaction."""
    ((written,),), asked = parse(f"~ {term}").terms, request.spec.inference
    if treatment not in plan.variables or treatment in written.variables:
        raise InputError(
            f"{option('subgroups')} needs a term of the formula and then another column, and "
            f"{quote(treatment)} is not that."
        )
    spec = replace(request.spec, inference=replace(asked, crude=False, effects=False, tests=False))
    larger = request.add_terms(f"`{treatment}`*{term}", plan)
    with progress.stage(f"subgroups of {written.subject}"), prepare_dataset(larger) as dataset:
        compare = partial(plan_comparisons, treatment, asked)
        check_levels(dataset, treatment, written)

        def fit(rows: Dataset) -> SubgroupFit:
            training, planned, findings = _fit_and_examine(rows, spec, compare)
            return SubgroupFit(rows, build_equation(training, findings.estimate), planned, findings)

        return estimate_subgroups(fit(dataset), fit, spec)


def _estimate(
    dataset: Dataset,
    method: Method,
    covariance: bool,
    effort: Effort = EXACT,
    solved: Shrunk | None = None,
) -> tuple[Training, Estimate, Optimum | None]:
    optimum = None
    if penalty := method.shrinkage:
        training, used = tune(dataset, method, penalty)
        fits = fit_penalised(training, penalty, np.array([used.strength]), effort)
        estimate = replace(build_estimate(training, solved) if solved else next(fits), penalty=used)
    else:
        training = Training.of(dataset, method, int(method.degree))
        estimate, optimum = fit_maximum_likelihood(training, method, covariance, effort)
    if method.by_descent:
        with progress.stage("gradient descent"):
            estimate = fit_by_descent(training, estimate, method)
    return training, estimate, optimum


def _validate(
    dataset: Dataset, training: Training, estimate: Estimate, results: Results, spec: Spec
) -> tuple[Results, tuple[Histogram, ...]]:
    """With the metrics from resamples and from folds, and the ranks of the rows held out."""
    asked, seed = spec.inference, spec.method.seed

    def freeze(training: Training, estimate: Estimate) -> Refit:
        return Refit(build_equation(training, estimate).forget_groups(), estimate)

    def fit(rows: Dataset) -> Refit:
        if spec.features.missing == "multiple":
            return Imputations(rows, spec.method).refit()
        return freeze(*_estimate(rows, spec.method, covariance=False)[:2])

    if asked.bootstrap:
        # Under imputation, the figures to correct must come from the resamples' own procedure.
        whole = fit(dataset) if results.imputation else freeze(training, estimate)
        honest = correct_optimism(training, whole, dataset, fit, asked.bootstrap, seed)
        results = msgspec.structs.replace(results, bootstrap=honest)
    if not asked.cv:
        return results, ()
    level = asked.level if spec.sampling.independent else None
    split = make_folds(dataset, asked.cv, seed)
    figures, scores = cross_validate(split, fit, level, spec.method.conventional, results.inflation)
    return msgspec.structs.replace(results, cv=figures), scores.ranks


def _fit_path_to_draw(
    training: Training, method: Method, estimate: Estimate, drawn: bool
) -> Path | None:
    """As far as a little past the strength used: the rest costs most and shows least."""
    penalty, used = method.shrinkage, estimate.penalty
    if not (penalty and used and (drawn or used.strengths)) or estimate.descent:
        return None
    tried = [candidate.strength for candidate in used.strengths]
    grid = np.array(tried) if tried else build_shrinkage(training, penalty).grid(50)
    with progress.stage("path"):
        shown = np.append(grid[grid > used.strength / 10], used.strength)
        return fit_path(training, penalty, shown, ROUGH)


def trace_path(
    request: Request, strengths: Array | None, effort: Effort = PATH
) -> tuple[Path, list[str]]:
    """Penalised estimates alone, and sentences on anything that they leave out."""
    method = request.spec.method
    assert method.shrinkage is not None
    with progress.stage("path"), prepare_dataset(request) as dataset:
        training = Training.of(dataset, method, int(method.degree))
        result = fit_path(training, method.shrinkage, strengths, effort)
    rows = count_rows(dataset)
    dropped = rows.dropped - rows.weightless
    sentences = {
        "The path did not converge at every strength: see `converged`.": not result.converged.all(),
        f"Dropped {dropped:,} rows with missing values.": dropped,
        f"Left out {', '.join(dataset.left_out)}.": dataset.left_out,
    }
    return result, [sentence for sentence, holds in sentences.items() if holds]


def describe_sample(request: Request) -> Baseline:
    """Return the request's variables by its target, with their missing values left as they are."""
    with progress.stage("describing"), prepare_dataset(request) as dataset:
        design = learn_design(
            dataset.tables, dataset.tally, dataset.plan, dataset.outcome, 1, "none"
        )[0]
        known = [
            by := dataset.plan.target,
            *name_levels(by, dataset.outcome.classes),
            *list_names(design),
        ]
        return describe_baseline(
            dataset, design, dataset.labels | request.spec.wording.labels(known)
        )
