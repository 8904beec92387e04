"""From the rows used to a problem for a solver, learning the design on the way."""

from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter

import numpy as np

from logitkit import limits
from logitkit.engine.blocks.source import Source
from logitkit.engine.linalg import Array
from logitkit.engine.optimize.maximum_likelihood import DOUBLE_PRECISION, SINGLE_PRECISION
from logitkit.engine.optimize.problem import Problem
from logitkit.engine.responses import Response, choose_unordered
from logitkit.engine.responses.ordinal import Ordinal
from logitkit.errors import InputError, quote
from logitkit.messages import option
from logitkit.model.feature_record import FeatureRecord
from logitkit.model.fitting.size import check_unpenalised_size
from logitkit.model.formula.learning import learn_design
from logitkit.model.formula.outcome import Encoded, Outcome, encode
from logitkit.model.formula.parser import label_slope
from logitkit.model.formula.supervised import Candidates
from logitkit.model.formula.terms import Design
from logitkit.model.preparation.dataset import Dataset
from logitkit.options import Method, Sampling
from logitkit.options.support import name_family

# A category is noted for the bias from its many estimates if it has at least this many levels,
_MANY_LEVELS = 20
# and if their mean number of rows is below this.
_FEW_ROWS_PER_LEVEL = 15
# The most categories that are named as the cause of too many terms.
_MAX_NAMED_CAUSES = 3


@dataclass(frozen=True)
class Training:
    """A dataset under a design, ready for a solver.

    Attributes:
        dataset: The rows, as they were read.
        degree: The degree of the polynomial in the numeric terms.
        design: The terms and their columns.
        rows: Each part of the rows, both as a table and as a block of the design matrix.
        problem: The same blocks, with their response and moments.
        notes: Sentences for the user on what the design did to the rows.
        selection: The record of how any terms learned from the outcome were selected.
    """

    dataset: Dataset
    degree: int
    design: Design
    rows: Source[Encoded]
    problem: Problem
    notes: list[str]
    selection: FeatureRecord | None = None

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
        """Return the same rows under another design, without the notes on this one."""
        return self.on(self.dataset, self.degree, design, self.problem.response, [])

    @classmethod
    def on(
        cls, dataset: Dataset, degree: int, design: Design, response: Response, notes: list[str]
    ) -> "Training":
        """Return the rows under a design that is already learned."""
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
        design = self.design
        float32_names = self.dataset.plan.single
        precision = np.full(design.width, DOUBLE_PRECISION)
        for name in filter(design.variables.__contains__, float32_names):
            precision[design.columns_of(design.terms_with[name])] = SINGLE_PRECISION
        return precision


def learn_model(
    dataset: Dataset, method: Method, degree: int
) -> tuple[Design, Response, list[str], Candidates]:
    """Return the design, the response, notes on the design, and the factors still to be selected.

    Raise InputError if the model is too large to fit without a penalty, and has none.
    """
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
        if family == "binomial":
            notes += _note_small_levels(dataset, design)
    return design, response, notes, candidates


def _check_slopes(design: Design, sampling: Sampling) -> None:
    """Raise InputError for a random slope that is not also a fixed term."""
    for slope in (slope for term in sampling.random_terms for slope in term.slopes):
        if slope not in map(label_slope, design.terms):
            raise InputError(
                f"A random slope is each group's departure from the mean slope, so {quote(slope)} "
                "must be a fixed term too. Add it to the formula, outside the parentheses."
            )


def _check_size(dataset: Dataset, design: Design, response: Response, optional: int) -> None:
    """Raise InputError if the model has too many terms or classes to be fitted without a penalty.

    So many of its columns are `optional`: they may not be selected, and so are not counted.
    """
    slopes = design.width - 1 - optional
    terms = slopes + design.intercept
    rows = max(dataset.size, _count_observations(dataset))
    takes_penalty = not (dataset.plan.sampling.group or dataset.plan.features.nominal)
    causes = [
        f" {quote(category.name)} has {len(category.levels):,} levels."
        for category in design.categories
        if 2 * len(category.levels) > rows
    ]
    check_unpenalised_size(
        terms, rows, response, "".join(causes[:_MAX_NAMED_CAUSES]), takes_penalty
    )


def _count_observations(dataset: Dataset) -> float:
    """Return the number of grouped trials, or else of the rows and their copies."""
    if dataset.tally.trials is None:
        return dataset.size
    failures, successes, _ = dataset.tally.trials
    return float(failures + successes)


def _note_small_levels(dataset: Dataset, design: Design) -> list[str]:
    """Return a note for each category that has many levels, with few rows in each.

    With an estimate for each level of m rows, the other estimates are too large by about one part
    in m, however many levels there are. This is the incidental-parameter problem.
    """
    rows = _count_observations(dataset)
    notes = []
    for category in design.categories:
        name, levels = category.name, len(category.levels)
        if levels >= _MANY_LEVELS and rows < _FEW_ROWS_PER_LEVEL * levels:
            notes.append(
                f"With {levels:,} levels of {name} and only {rows / levels:.1f} rows for each, "
                "these estimates are biased away from 0. If the levels are matched sets, write "
                f"strata({name}); if they are people or places seen several times, (1 | {name})."
            )
    return notes


def _check_values(problem: Problem, design: Design, outcome: Outcome) -> None:
    """Raise InputError for a class with no rows, nothing to fit, or values that are not usable.

    The classes were learned from all the rows, so only a fold can lack one. The moments leave out
    the intercept, so their column j is the design's column j + 1.
    """
    if not problem.counts.all():
        raise InputError(
            f"The class {quote(outcome.classes[problem.counts.argmin()])} has too few rows or "
            f"clusters to cross-validate: one fold holds them all. Leave out {option('cv')}; and "
            f"under a penalty, give a {option('strength')}."
        )
    if not len(problem.varying):
        raise InputError("There is nothing to fit: no intercept, and every column is all zeros.")
    moments = problem.moments
    if np.isnan(moments.mean).any() and any(factor.expression for factor in design.factors):
        raise InputError(
            f"The term {design.names[int(np.isnan(moments.mean).argmax()) + 1]} does not exist at "
            f"a value that was imputed. Leave out {option('missing')}, or those rows with "
            f"{option('where')}."
        )
    magnitudes = np.maximum(moments.high, -moments.low)
    is_in_range = (magnitudes <= limits.MAGNITUDE) & np.isfinite(moments.squares)
    if not is_in_range.all():
        name = design.names[int(is_in_range.argmin()) + 1]
        raise InputError(
            f"The term {name} has values past the limit of 1e150. Give its columns in larger units."
        )
