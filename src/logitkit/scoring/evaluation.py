"""Judge a model on labelled rows."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from logitkit import progress
from logitkit.design.outcome import Outcome
from logitkit.design.screening import as_counts, zero_weight_rows
from logitkit.design.variables import GAP, UNSEEN
from logitkit.errors import InputError, counted, listed, quoted
from logitkit.inference.calibration import calibrated, groups
from logitkit.inference.metrics import Scores, metrics, scores
from logitkit.model.analysis import Evaluated
from logitkit.model.checks import FlagCounts
from logitkit.model.equation import Equation
from logitkit.model.results import Performance
from logitkit.scoring.new_rows import new_rows
from logitkit.spec import Evaluating
from logitkit.spec.support import require
from logitkit.tables.cells import Part
from logitkit.tables.table import Table


def evaluated(
    equation: Equation, level: float, data: Any, y: Any, options: Evaluating
) -> Evaluated:
    """The metrics on labelled rows, with the model's weights if the data has their column."""
    require(
        equation.family_name,
        {"--threshold or costs": options.chosen_threshold is not None and not equation.binary},
    )
    threshold = 0.5 if options.chosen_threshold is None else options.chosen_threshold
    with new_rows(equation, data, options, True, y) as new, progress.stage("scoring"):
        sampling = equation.sampling
        if sampling.weights not in new.input.names:
            sampling = replace(sampling, frequency_weights=None, sampling_weights=None)
        judge = partial(
            _scores, equation, sampling.weights, new.typed, threshold, not new.parts.in_memory
        )
        totals, flags, read, unlabelled, used = new.parts.reduce(judge)
    notes = new.input.notes + flags.sentences()
    notes += [f"{counted(unlabelled, 'row')} left out for having no target or no weight."] * bool(
        unlabelled
    )
    if not used:
        raise InputError(" ".join(["There is no row that can be judged.", *notes]))
    notes += [f"Weighted by {sampling.weights}."] if sampling.weights else []
    figures = calibrated(metrics(totals, level if sampling.independent else None), totals)
    cost = None
    if options.false_positive_cost and options.false_negative_cost:
        prices = [[0, options.false_positive_cost], [options.false_negative_cost, 0]]
        cost = float((totals.confusion * prices).sum() / totals.confusion.sum())
    table = [tuple(group) for group in groups(totals.ranks[0]).tolist()] if equation.binary else []
    line = float(threshold) if equation.binary else None
    performance = Performance(
        equation.classes, read, used, figures, line, cost, table, level, notes
    )
    return Evaluated(equation, performance, totals.ranks)


def _scores(
    equation: Equation, weights: str | None, typed: Any, threshold: float, bounded: bool, part: Part
) -> tuple[Scores, FlagCounts, int, int, int]:
    """Also counts the rows read, those with no label, and those scored."""
    outcome = equation.outcome
    table = typed(part)
    if outcome.shares and outcome.trials:
        table = as_counts(table, outcome.target.name, outcome.trials)
    unlabelled = _unlabelled(table, outcome, weights)
    scored = equation.score(table.take(np.flatnonzero(~unlabelled)) if unlabelled.any() else table)
    rows, y, w = outcome.observed(scored.table, weights)
    judged = scores(equation.family, scored.z[:, rows], y, w, bounded, threshold)
    return judged, FlagCounts.of(scored.flags), len(table), int(unlabelled.sum()), len(scored.table)


def _unlabelled(table: Table, outcome: Outcome, weights: str | None) -> Any:
    """Which rows lack a class or a weight. An unknown class is refused, as skipping flatters."""
    target = outcome.target
    numeric = [*filter(None, [weights, outcome.trials, outcome.trials and target.name])]
    skipped = zero_weight_rows(table, target.name, weights, outcome.trials)
    for name in numeric:
        skipped |= np.isnan(table.number(name))
    codes = np.zeros(len(table)) if outcome.trials else target.codes(table.labels[target.name])
    if (unknown := (codes == UNSEEN) | table.unreadable.get(target.name, False)).any():
        raise InputError(
            f"The target {quoted(target.name)} at {table.first(unknown)} is none of the model's "
            f"classes, which are {listed(map(quoted, outcome.classes))}. Correct or empty it."
        )
    return skipped | (codes == GAP)
