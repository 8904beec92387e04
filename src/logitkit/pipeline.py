"""One fit, from its request to its frozen results. Start reading here."""

from dataclasses import replace

import msgspec
import numpy as np

from logitkit import progress
from logitkit.blocks import Array
from logitkit.design.parts import part_means
from logitkit.design.screening import EXCLUDED, ZERO_WEIGHT
from logitkit.fitting.dataset import Dataset
from logitkit.fitting.descent import descended
from logitkit.fitting.estimate import Estimate
from logitkit.fitting.likelihood import maximised, separated
from logitkit.fitting.penalised import ROUGH, path_of, penalised, shrinkage_of
from logitkit.fitting.preparation import prepared
from logitkit.fitting.request import Request
from logitkit.fitting.training import Training
from logitkit.inference.description import describe
from logitkit.inference.diagnostics import diagnostics
from logitkit.inference.effects import effects
from logitkit.inference.hypotheses import variable_tests
from logitkit.inference.intervals import estimate_tables
from logitkit.inference.metrics import metrics
from logitkit.inference.proportional_odds import proportional_odds_tests
from logitkit.inference.variance import random_intercepts
from logitkit.model.analysis import Analysis, Path
from logitkit.model.equation import Equation
from logitkit.model.results import PenaltyUsed, Results, Rows, finite
from logitkit.resampling.folds import folds
from logitkit.resampling.tuning import tuned
from logitkit.resampling.validation import held_out
from logitkit.solvers.newton import EXACT, Effort
from logitkit.spec import Method, Penalty, Spec

PATH = Effort(1e-6)


def analyse(request: Request, drawn: bool, effort: Effort = EXACT) -> Analysis:
    """With `drawn`, it also works out what only the plots and the report show."""
    spec = request.spec
    with progress.stage("fit"), prepared(request) as dataset:
        training, estimate = _estimated(dataset, spec.method, spec.inference.covariance, effort)
        return _concluded(training, estimate, spec, drawn)


def _estimated(
    dataset: Dataset, method: Method, covariance: bool, effort: Effort = EXACT
) -> tuple[Training, Estimate]:
    if penalty := method.shrinkage:
        training, used = tuned(dataset, method, penalty)
        (estimate,) = penalised(training, penalty, np.array([used.strength]), effort)
        estimate = replace(estimate, penalty=used)
    else:
        training = Training.of(dataset, method, int(method.degree))
        estimate = maximised(training, method, covariance and not method.by_descent, effort)
    if method.by_descent:
        with progress.stage("gradient descent"):
            estimate = descended(training, estimate, method)
    return training, estimate


def _concluded(training: Training, estimate: Estimate, spec: Spec, drawn: bool) -> Analysis:
    dataset, counts, layout = training.dataset, training.problem.counts, estimate.layout
    asked, sampling, sandwich = spec.inference, spec.sampling, estimate.sandwich
    means = part_means(layout.design, training.rows, counts.sum())
    equation = msgspec.structs.replace(training.equation(estimate), part_means=means)
    table, thresholds, notes = estimate_tables(estimate, equation.classes, asked)
    judged, by_level, sample, checksum = (
        describe(training, equation) if asked.covariance else (None, {}, [], None)
    )
    ranks, has_errors = judged.ranks if judged else (), estimate.root is not None
    loglik = dataset.binomial_constant - estimate.loss * counts.sum()
    has_aic = estimate.method == "mle" and not sampling.sampling_weights
    auc_level = asked.level if sampling.independent else None

    def refitted(rows: Dataset) -> list[Equation]:
        fold, estimate = _estimated(rows, spec.method, covariance=False)
        return [fold.equation(estimate)]

    results = Results(
        method=estimate.method,
        converged=bool(estimate.converged and not estimate.stopped),
        stopped=estimate.stopped,
        degree=int(training.degree),
        rows=_rows(dataset, float(counts.sum()), checksum),
        left_out=dataset.left_out,
        aliased=[layout.design.names[j] for j in layout.basis.aliased] if layout.basis else [],
        separation=separated(estimate, equation.classes),
        coefficients=table,
        thresholds=thresholds,
        proportional_odds=proportional_odds_tests(estimate),
        loglik=finite(loglik),
        aic=finite(2 * len(estimate.theta) - 2 * loglik) if has_aic else None,
        level=float(asked.level),
        errors=None
        if not has_errors
        else "model"
        if not sandwich
        else "clustered"
        if sandwich.clusters
        else "robust",
        clusters=sandwich.clusters if sandwich else None,
        strata=len(sandwich.variance.sizes) if sandwich and sampling.survey_strata else None,
        df=estimate.df,
        tests=variable_tests(estimate) if has_errors and asked.tests else None,
        effects=effects(training, estimate, equation, asked.level) if asked.effects else None,
        metrics=judged and metrics(judged, auc_level),
        cv=held_out(folds(dataset, asked.cv, spec.method.seed), refitted, auc_level)
        if asked.cv
        else None,
        penalty=estimate.penalty,
        descent=estimate.descent,
        diagnostics=diagnostics(estimate, counts, ranks)
        if has_errors and (asked.diagnostics or drawn) and not sampling.group
        else None,
        groups=estimate.groups,
        where=spec.features.where,
        random=random_intercepts(estimate, asked.level),
        counts={name: weights.tolist() for name, weights in by_level.items()},
        notes=dataset.notes + training.notes + notes,
    )
    penalty, drawn_path = spec.method.shrinkage, None
    if (
        penalty
        and estimate.penalty
        and not estimate.descent
        and (drawn or penalty.strength == "auto")
    ):
        drawn_path = _path_to_draw(training, penalty, estimate.penalty)
    root = None if estimate.root is None else layout.of_terms(layout.reported(estimate.root))
    return Analysis(
        equation, results, estimate.costs, ranks, sample, drawn_path, root, estimate.first_class
    )


def _rows(dataset: Dataset, weight: float, checksum: int | None) -> Rows:
    read, used, reasons = dataset.read, dataset.tally.rows, dataset.tally.dropped
    gaps = {n: count for n, count in reasons.most_common() if n not in (ZERO_WEIGHT, EXCLUDED)}
    return Rows(
        read, used, read - used - reasons[EXCLUDED], gaps, reasons[ZERO_WEIGHT], weight, checksum
    )


def _path_to_draw(training: Training, penalty: Penalty, used: PenaltyUsed) -> Path:
    """As far as a little past the strength used: the rest costs most and shows least."""
    tried = [candidate.strength for candidate in used.strengths]
    grid = np.array(tried) if tried else shrinkage_of(training, penalty).grid(50)
    with progress.stage("path"):
        shown = np.append(grid[grid > used.strength / 10], used.strength)
        return path_of(training, penalty, shown, ROUGH)


def path(
    request: Request, strengths: Array | None, effort: Effort = PATH
) -> tuple[Path, list[str]]:
    """Penalised estimates alone, and sentences on anything that they leave out."""
    method = request.spec.method
    assert method.shrinkage is not None
    with progress.stage("path"), prepared(request) as dataset:
        training = Training.of(dataset, method, int(method.degree))
        result = path_of(training, method.shrinkage, strengths, effort)
    rows = _rows(dataset, 0, None)
    dropped = rows.dropped - rows.weightless
    sentences = {
        "The path did not converge at every strength: see `converged`.": not result.converged.all(),
        f"Dropped {dropped:,} rows with gaps.": dropped,
        f"Left out {', '.join(dataset.left_out)}.": dataset.left_out,
    }
    return result, [sentence for sentence, holds in sentences.items() if holds]
