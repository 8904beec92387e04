"""From the rows used to a problem for a solver, learning the design on the way."""

from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter

import numpy as np

from logitkit import limits
from logitkit.engine.blocks.source import Source
from logitkit.engine.linalg import Array
from logitkit.engine.optimize.problem import Problem
from logitkit.engine.responses import Response, choose_unordered
from logitkit.engine.responses.ordinal import Ordinal
from logitkit.errors import InputError, format_count, quote
from logitkit.messages import option
from logitkit.model.feature_record import FeatureRecord
from logitkit.model.formula.learning import learn_design
from logitkit.model.formula.outcome import Encoded, Outcome, encode
from logitkit.model.formula.parser import label_slope
from logitkit.model.formula.supervised import Candidates
from logitkit.model.formula.terms import Design
from logitkit.model.preparation.dataset import Dataset
from logitkit.options import Method, Sampling
from logitkit.options.support import name_family


@dataclass(frozen=True)
class Training:
    """`rows` has each part as a table and as a block. `notes` say what the design did to them."""

    dataset: Dataset
    degree: int
    design: Design
    rows: Source[Encoded]
    problem: Problem
    notes: list[str]
    selection: FeatureRecord | None = None  # of any terms that were learned from the outcome

    @classmethod
    def of(cls, dataset: Dataset, method: Method, degree: int) -> "Training":
        """Return the rows under a design that is learned from them."""
        design, response, notes, candidates = learn_model(dataset, method, degree)
        if dataset.supervised is None:
            return cls.on(dataset, degree, design, response, notes)

        def build_problem(trial: Design) -> Problem:
            return cls.on(dataset, degree, trial, response, []).problem

        design, selection = dataset.supervised.select(dataset, design, candidates, build_problem)
        return replace(cls.on(dataset, degree, design, response, notes), selection=selection)

    def with_design(self, design: Design) -> "Training":
        return self.on(self.dataset, self.degree, design, self.problem.response, [])

    @classmethod
    def on(
        cls, dataset: Dataset, degree: int, design: Design, response: Response, notes: list[str]
    ) -> "Training":
        """With a design that is already learned."""
        plan, outcome = dataset.plan, dataset.outcome
        rows = dataset.tables.map(
            partial(
                encode,
                design=design,
                outcome=outcome,
                sampling=plan.sampling,
                scale=dataset.weight_scale,
            )
        )
        problem = Problem.of(rows.map(attrgetter("block")), response, design.intercept)
        _check_values(problem, design, outcome)
        return cls(dataset, degree, design, rows, problem, notes)

    @property
    def precision(self) -> Array:
        """Return the relative error that each column may have from how it was stored and summed."""
        design, single = self.design, self.dataset.plan.single
        precision = np.full(design.width, 3e-14)
        for name in filter(design.variables.__contains__, single):
            precision[design.columns_of(design.terms_with[name])] = 2 * np.finfo(np.float32).eps
        return precision


def learn_model(
    dataset: Dataset, method: Method, degree: int
) -> tuple[Design, Response, list[str], Candidates]:
    """Return these rows' design and response, notes on what the design does to them, and the
    factors that are still to be selected."""
    plan, outcome = dataset.plan, dataset.outcome
    classes = len(outcome.classes)
    response = Ordinal(classes) if plan.features.ordinal else choose_unordered(classes)
    family = name_family(response.name, plan.sampling.family)
    design, notes, candidates = learn_design(
        dataset.tables, dataset.tally, plan, outcome, degree, method.origins, dataset.supervised
    )
    _check_slopes(design, plan.sampling)
    if method.shrinkage is None:
        _check_size(dataset, design, response, len(candidates))
        notes += _note_small_levels(dataset, design) if family == "binomial" else []
    return design, response, notes, candidates


def _check_slopes(design: Design, sampling: Sampling) -> None:
    for slope in (slope for term in sampling.random_terms for slope in term.slopes):
        if slope not in map(label_slope, design.terms):
            raise InputError(
                f"A random slope is each group's departure from the mean slope, so {quote(slope)} "
                "must be a fixed term too. Add it to the formula, outside the parentheses."
            )


def _check_size(dataset: Dataset, design: Design, response: Response, optional: int) -> None:
    trials, terms = dataset.tally.trials, design.width - 1 + design.intercept - optional
    rows = max(dataset.size, 0 if trials is None else trials[:2].sum())
    takes_penalty = not (dataset.plan.sampling.group or dataset.plan.features.nominal)
    or_penalty = f", or add {option('penalty', 'l2')}" if takes_penalty else ""
    if terms > rows:
        many = [c for c in design.categories if 2 * len(c.levels) > rows]
        cause = "".join(f" {quote(c.name)} has {len(c.levels):,} levels." for c in many[:3])
        raise InputError(
            f"The model has {format_count(terms, 'term')} but only {format_count(rows, 'row')}: "
            f"too few rows to estimate them all.{cause} Use fewer columns{or_penalty}."
        )
    if response.classes > limits.UNPENALISED_CLASSES:
        raise InputError(
            f"The target has {response.classes:,} classes; the limit without a penalty is "
            f"{limits.UNPENALISED_CLASSES}. Name the right {option('target')}{or_penalty}."
        )
    if (parameters := terms * response.predictors) > limits.PARAMETERS:
        raise InputError(
            f"The model has {parameters:,} estimates; the limit without a penalty is "
            f"{limits.PARAMETERS:,}. Pool levels with {option('min_level_count')}{or_penalty}."
        )


def _note_small_levels(dataset: Dataset, design: Design) -> list[str]:
    """The bias from an estimate for each level is about one part in a level's rows."""
    trials = dataset.tally.trials
    rows = dataset.size if trials is None else trials[:2].sum()
    return [
        f"With {len(c.levels):,} levels of {c.name} and only {rows / len(c.levels):.1f} rows for "
        "each, these estimates are biased away from 0. If the levels are matched sets, write "
        f"strata({c.name}); if they are people or places seen several times, (1 | {c.name})."
        for c in design.categories
        if len(c.levels) >= 20 and rows < 15 * len(c.levels)
    ]


def _check_values(problem: Problem, design: Design, outcome: Outcome) -> None:
    if not problem.counts.all():
        raise InputError(
            f"The class {quote(outcome.classes[problem.counts.argmin()])} has too few rows or "
            f"clusters to cross-validate: one fold holds them all. Leave out {option('cv')}; and "
            f"under a penalty, give a {option('strength')}."
        )
    if not len(problem.varying):
        raise InputError("There is nothing to fit: no intercept, and every column is all zeros.")
    moments = problem.moments
    sound = np.maximum(moments.high, -moments.low) <= limits.MAGNITUDE
    if np.isnan(moments.mean).any() and any(factor.expression for factor in design.factors):
        raise InputError(
            f"The term {design.names[int(np.isnan(moments.mean).argmax()) + 1]} does not exist at "
            f"a value that was imputed. Leave out {option('missing')}, or those rows with "
            f"{option('where')}."
        )
    if not (sound := sound & np.isfinite(moments.squares)).all():
        raise InputError(
            f"The term {design.names[int(sound.argmin()) + 1]} has values past the limit of 1e150. "
            "Give its columns in larger units."
        )
