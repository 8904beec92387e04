"""What follows from an estimate: its errors, tests, effects and metrics, as frozen results."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from logitkit import progress
from logitkit.blocks import Array
from logitkit.design.screening import ZERO_WEIGHT
from logitkit.errors import counted, listed
from logitkit.inference import intervals, profile
from logitkit.inference.covariance import model_root, sandwich_root
from logitkit.inference.diagnostics import diagnostics
from logitkit.inference.effects import effects
from logitkit.inference.hypotheses import variable_tests
from logitkit.inference.metrics import metrics
from logitkit.inference.naming import as_named, functionals
from logitkit.model.analysis import Analysis, Path
from logitkit.model.equation import Equation
from logitkit.model.results import Coefficients, Results, Rows, finite
from logitkit.options import Options, Penalty
from logitkit.selection.folds import folds
from logitkit.selection.validation import held_out
from logitkit.solvers.unpenalised import Optimum
from logitkit.workflow.description import describe
from logitkit.workflow.estimation import ROUGH, Estimate, refitted
from logitkit.workflow.preparation import Prepared
from logitkit.workflow.separated import check_unpenalised, separated
from logitkit.workflow.training import Training

_FEW_CLUSTERS = 30


@dataclass(frozen=True)
class _Errors:
    """Roots of the covariance: of the solver's parameters, the design's and the named terms'."""

    kind: str
    clusters: int | None
    solver: Array
    design: Array
    named: Array

    @classmethod
    def of(cls, training: Training, optimum: Optimum, options: Options) -> "_Errors":
        root, clusters = (
            sandwich_root(optimum, options) if options.sandwich else (model_root(optimum), None)
        )
        kind = "clustered" if clusters else "robust" if options.sandwich else "model"
        design = optimum.basis.coefficients(root.reshape(len(root), -1, len(optimum.basis.free)))
        return cls(kind, clusters, root, design, as_named(training.design, design, optimum.basis))


def conclude(prepared: Prepared, found: Estimate, drawn: bool) -> Analysis:
    """With `drawn`, it also works out what only the plots and the report show."""
    training, optimum, options = found.training, found.optimum, prepared.plan.options
    design, data, problem = training.design, training.data, training.problem
    notes = prepared.notes + data.notes + training.notes
    exact = (
        optimum
        if found.method in ("mle", "firth") and found.converged and options.covariance
        else None
    )
    errors = exact and _Errors.of(training, exact, options)
    separation, unbounded = separated(training, optimum) if optimum else (None, np.zeros(0, bool))
    table = _coefficients(found, errors, unbounded, notes)
    means = np.append(1, problem.moments.mean)
    equation = Equation(
        design, data.outcome, found.coefficients, means, prepared.columns, errors and errors.design
    )
    with progress.stage("metrics"):
        description = describe(training, equation) if options.covariance else None
    independent = None if options.cluster or options.sampling_weights else options.level
    tests = marginal = checks = cv = None
    if exact and errors and options.tests:
        tests = variable_tests(design, exact, errors.solver if options.sandwich else None)
    if options.effects:
        loose = set(optimum.basis.free[unbounded.any(axis=0)].tolist()) if optimum else set()
        withheld = {
            n
            for n, terms in design.terms_with.items()
            if options.sandwich and loose.intersection(design.columns_of(terms))
        }
        with progress.stage("effects"):
            marginal = effects(
                equation, training.rows, problem.counts.sum(), options.level, withheld
            )
    if exact and description and (options.diagnostics or drawn):
        with progress.stage("diagnostics"):
            checks = diagnostics(design, exact, problem.counts, description.scores.ranks)
    if options.cv:
        split = folds(data.tables, data.outcome, options.cluster, options.cv, options.seed)
        cv = held_out(split, partial(refitted, data), data.outcome, independent)
    constant = 0 if data.tally.trials is None else data.tally.trials[2] * data.weight_scale
    loglik = constant - found.loss * problem.counts.sum()
    plain = found.method == "mle" and not options.sampling_weights
    results = Results(
        method=found.method,  # type: ignore[arg-type]
        converged=bool(found.converged),
        degree=int(training.degree),
        rows=_rows(prepared, training, description and description.checksum),
        left_out=prepared.left_out,
        aliased=[design.names[j] for j in optimum.basis.aliased] if optimum else [],
        separation=separation,
        coefficients=table,
        loglik=finite(loglik),
        aic=finite(2 * table.estimate.size - 2 * loglik) if plain else None,
        level=float(options.level),
        errors=errors and errors.kind,  # type: ignore[arg-type]
        clusters=errors and errors.clusters,
        tests=tests,
        effects=marginal,
        metrics=description and metrics(description.scores, independent),
        cv=cv,
        penalty=found.penalty,
        descent=found.descent,
        diagnostics=checks,
        counts={name: own.tolist() for name, own in description.counts.items()}
        if description
        else {},
        notes=notes,
    )
    penalty, path = options.shrinkage, None
    if penalty and found.penalty and not found.descent and (drawn or penalty.strength == "auto"):
        path = _path_to_draw(
            training, penalty, found.penalty.strength, [c.strength for c in found.penalty.strengths]
        )
    ranks, sample = (description.scores.ranks, description.sample) if description else ((), [])
    return Analysis(
        equation,
        results,
        found.costs,
        ranks,
        sample,
        path,
        errors and errors.named,
        found.first_class,
    )


def _rows(prepared: Prepared, training: Training, checksum: int | None) -> Rows:
    found = training.data.tally
    gaps = {name: count for name, count in found.dropped.most_common() if name != ZERO_WEIGHT}
    dropped, weight = prepared.read - found.rows, float(training.problem.counts.sum())
    return Rows(
        prepared.read, found.rows, dropped, gaps, found.dropped[ZERO_WEIGHT], weight, checksum
    )


def _coefficients(
    found: Estimate, errors: _Errors | None, unbounded: Array, notes: list[str]
) -> Coefficients:
    design, optimum, options = (
        found.training.design,
        found.optimum,
        found.training.data.plan.options,
    )
    basis = optimum and optimum.basis
    names = [design.names[j] for j in basis.free] if basis else design.names[1 - design.intercept :]
    se = errors and np.sqrt((errors.named**2).sum(axis=0))
    table = intervals.wald(names, as_named(design, found.coefficients, basis), se, options.level)
    if not (errors and optimum):
        return table
    if errors.clusters and errors.clusters < _FEW_CLUSTERS:
        notes.append(
            f"With only {counted(errors.clusters, 'cluster')}, clustered standard errors tend to "
            "be too small. Read the p-values with caution."
        )
    loose = listed(name for name, own in zip(names, unbounded.T, strict=True) if own.any())
    chosen = (
        np.ones_like(unbounded) if options.ci == "profile" else unbounded & (options.ci is None)
    )
    if options.sandwich and loose:
        intervals.withhold(table, unbounded, errors_too=True)
        notes.append(
            f"There is no standard error, p-value or interval for {loose}: under separation the "
            "sandwich would be falsely small."
        )
    elif options.ci is None and loose and not profile.affordable(optimum, int(chosen.sum())):
        intervals.withhold(table, unbounded, errors_too=False)
        notes.append(
            f"There is no p-value or interval for {loose}: Wald's would mislead, and profiling "
            "them takes long. Give --ci profile to do so."
        )
    elif chosen.any():
        terms = functionals(design, optimum.basis, optimum.likelihood.classes)
        intervals.by_profile(table, chosen, optimum, terms, options.level)
    elif loose:
        notes.append(f"Wald's p-values and intervals mislead for {loose}. Use --ci profile.")
    return table


def path_of(
    training: Training, penalty: Penalty, strengths: Array | None, tolerance: float
) -> Path:
    """The strengths may come in any order."""
    design, shrinkage = training.design, training.shrinkage(penalty)
    check_unpenalised(training, shrinkage.factors)
    strengths = shrinkage.grid() if strengths is None else strengths
    falling, at = np.unique(-strengths, return_inverse=True)
    fits = [
        (as_named(design, fit.coefficients, None), fit.solution.converged)
        for fit in shrinkage.along(-falling, tolerance)
    ]
    estimates, converged = (np.array(own)[at] for own in zip(*fits, strict=True))
    names = design.names[1 - design.intercept :]
    return Path(
        strengths, names, estimates[:, 0] if estimates.shape[1] == 1 else estimates, converged
    )


def _path_to_draw(training: Training, penalty: Penalty, chosen: float, tried: list[float]) -> Path:
    """As far as a little past the chosen strength: the rest costs most and shows least."""
    grid = np.array(tried) if tried else training.shrinkage(penalty).grid(50)
    with progress.stage("path"):
        return path_of(training, penalty, np.append(grid[grid > chosen / 10], chosen), ROUGH)
