"""What follows from an estimate: its errors, tests, effects and metrics, as frozen results."""

from functools import partial

import numpy as np

from logitkit import progress
from logitkit.design.screening import ZERO_WEIGHT
from logitkit.fitting.estimation import Estimate, refitted
from logitkit.fitting.naming import as_named
from logitkit.fitting.paths import path_to_draw
from logitkit.fitting.preparation import Prepared
from logitkit.fitting.separated import separated
from logitkit.fitting.training import Data, Training
from logitkit.inference.description import describe
from logitkit.inference.diagnostics import diagnostics
from logitkit.inference.effects import effects
from logitkit.inference.intervals import wald
from logitkit.inference.metrics import metrics
from logitkit.inference.uncertainty import Uncertainty
from logitkit.model.analysis import Analysis
from logitkit.model.equation import Equation
from logitkit.model.reasons import part_means
from logitkit.model.results import Coefficients, Effect, HeldOut, Results, Rows, finite
from logitkit.resampling.folds import folds
from logitkit.resampling.validation import held_out


def conclude(prepared: Prepared, found: Estimate, drawn: bool) -> Analysis:
    """With `drawn`, it also works out what only the plots and the report show."""
    training, optimum, options = found.training, found.optimum, prepared.plan.options
    design, data, problem = training.design, training.data, training.problem
    separation = errors = checks = path = None
    if optimum:
        separation, unbounded = separated(training, optimum)
        if found.converged and options.covariance and not found.descent:
            errors = Uncertainty.of(design, optimum, options, unbounded)
    table, notes = _coefficients(found, errors)
    means, root = np.append(1, problem.moments.mean), errors.design_root if errors else None
    equation = Equation(
        design,
        data.outcome,
        found.coefficients,
        means,
        prepared.columns,
        root,
        prepared.written,
        part_means(design, training.rows, problem.counts.sum()),
    )
    seen = describe(training, equation) if options.covariance else None
    if errors and seen and (options.diagnostics or drawn):
        checks = diagnostics(design, errors.optimum, problem.counts, seen.scores.ranks)
    loglik = data.binomial_constant - found.loss * problem.counts.sum()
    has_aic = found.method == "mle" and not options.sampling_weights
    results = Results(
        method=found.method,
        converged=bool(found.converged),
        degree=int(training.degree),
        rows=_rows(prepared, training, seen.checksum if seen else None),
        left_out=prepared.left_out,
        aliased=[design.names[j] for j in optimum.basis.aliased] if optimum else [],
        separation=separation,
        coefficients=table,
        loglik=finite(loglik),
        aic=finite(2 * table.estimate.size - 2 * loglik) if has_aic else None,
        level=float(options.level),
        errors=errors.kind if errors else None,
        clusters=errors.clusters if errors else None,
        tests=errors.tests() if errors and options.tests else None,
        effects=_effects(found, equation, errors) if options.effects else None,
        metrics=metrics(seen.scores, _auc_level(data)) if seen else None,
        cv=_cross_validated(data, options.cv) if options.cv else None,
        penalty=found.penalty,
        descent=found.descent,
        diagnostics=checks,
        counts={name: own.tolist() for name, own in (seen.counts if seen else {}).items()},
        notes=prepared.notes + data.notes + training.notes + notes,
    )
    penalty = options.shrinkage
    if penalty and found.penalty and not found.descent and (drawn or penalty.strength == "auto"):
        path = path_to_draw(training, penalty, found.penalty)
    ranks, sample = (seen.scores.ranks, seen.sample) if seen else ((), [])
    root = errors.named_root if errors else None
    return Analysis(equation, results, found.costs, ranks, sample, path, root, found.first_class)


def _rows(prepared: Prepared, training: Training, checksum: int | None) -> Rows:
    read, used, reasons = prepared.read, training.data.tally.rows, training.data.tally.dropped
    gaps = {name: count for name, count in reasons.most_common() if name != ZERO_WEIGHT}
    weight = float(training.problem.counts.sum())
    return Rows(read, used, read - used, gaps, reasons[ZERO_WEIGHT], weight, checksum)


def _coefficients(found: Estimate, errors: Uncertainty | None) -> tuple[Coefficients, list[str]]:
    design, basis = found.training.design, found.optimum.basis if found.optimum else None
    terms = [design.names[j] for j in basis.free] if basis else design.names[1 - design.intercept :]
    estimates = as_named(design, found.coefficients, basis)
    return errors.table(terms, estimates) if errors else (wald(terms, estimates, None, 0), [])


def _effects(found: Estimate, equation: Equation, errors: Uncertainty | None) -> list[Effect]:
    training, withheld = found.training, errors.withheld if errors else set()
    weight, level = training.problem.counts.sum(), training.data.plan.options.level
    idle = found.optimum.basis.idle if found.optimum else found.coefficients[:0]
    with progress.stage("effects"):
        return effects(equation, training.rows, weight, level, withheld, idle)


def _auc_level(data: Data) -> float | None:
    """DeLong's interval needs independent rows that count equally."""
    options = data.plan.options
    return None if options.cluster or options.sampling_weights else options.level


def _cross_validated(data: Data, count: int) -> HeldOut:
    split = folds(data.tables, data.plan, data.outcome, count)
    return held_out(split, partial(refitted, data), data.outcome, _auc_level(data))
