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
from logitkit.inference.judging import judged
from logitkit.inference.metrics import metrics
from logitkit.model.analysis import Evaluated
from logitkit.model.equation import Equation
from logitkit.model.results import Performance
from logitkit.scoring.new_rows import new_rows
from logitkit.spec import Evaluating
from logitkit.tables.cells import Part
from logitkit.tables.table import Table


def evaluated(
    equation: Equation, level: float, data: Any, y: Any, options: Evaluating
) -> Evaluated:
    """The metrics on labelled rows, with the model's weights if the data has their column."""
    equation.require("--threshold or costs", options.chosen_threshold is not None)
    threshold = 0.5 if options.chosen_threshold is None else options.chosen_threshold
    with new_rows(equation, data, options, True, y) as new, progress.stage("scoring"):
        sampling = equation.sampling
        if sampling.weights not in new.input.names:
            sampling = replace(sampling, frequency_weights=None, sampling_weights=None)
        labelled = partial(_labelled, equation.outcome, sampling.weights, new.typed)
        totals, flags, rows, used = judged(
            equation, new.parts.map(labelled), sampling.weights, threshold
        )
        read, unlabelled = new.rows, new.rows - rows
    notes = new.input.notes + flags.sentences()
    notes += [f"{counted(unlabelled, 'row')} left out for having no target or no weight."] * bool(
        unlabelled
    )
    if totals is None:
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


def _labelled(outcome: Outcome, weights: str | None, typed: Any, part: Part) -> Table:
    table: Table = typed(part)
    if outcome.shares and outcome.trials:
        table = as_counts(table, outcome.target.name, outcome.trials)
    unlabelled = _unlabelled(table, outcome, weights)
    return table.take(np.flatnonzero(~unlabelled)) if unlabelled.any() else table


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
