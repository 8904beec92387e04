"""Judge a model on labelled rows."""

from functools import partial
from typing import Any

import numpy as np
from msgspec.structs import replace

from logitkit import progress
from logitkit.design.outcome import Outcome, encode
from logitkit.design.screening import as_counts, weightless
from logitkit.design.variables import GAP, UNSEEN
from logitkit.errors import InputError, counted, listed, quoted
from logitkit.inference.calibration import calibrated, groups
from logitkit.inference.metrics import Scores, metrics, scores
from logitkit.model import checks
from logitkit.model.analysis import Assessment
from logitkit.model.checks import FlagCounts
from logitkit.model.equation import Equation
from logitkit.model.results import Judgement, Results
from logitkit.resampling.validation import block_log_odds
from logitkit.scoring.new_rows import new_rows
from logitkit.spec import Judging
from logitkit.tables.cells import Part
from logitkit.tables.table import Table


def assess(equation: Equation, results: Results, data: Any, y: Any, options: Judging) -> Assessment:
    if options.line is not None and not equation.binary:
        raise InputError(
            "A threshold or costs need two classes. With more, the likeliest is predicted."
        )
    threshold = 0.5 if options.line is None else options.line
    with new_rows(equation, data, options, True, y) as new, progress.stage("scoring"):
        outcome = equation.outcome
        outcome = outcome if outcome.weights in new.input.names else replace(outcome, weights=None)
        judge = partial(_judge, equation, outcome, new.typed, threshold, not new.parts.in_memory)
        found, flags, read, unlabelled, used = new.parts.reduce(judge)
    notes = new.input.notes + flags.sentences()
    notes += [f"{counted(unlabelled, 'row')} left out for having no target or no weight."] * bool(
        unlabelled
    )
    if not used:
        raise InputError(" ".join(["There is no row that can be judged.", *notes]))
    notes += [f"Weighted by {outcome.weights}."] if outcome.weights else []
    independent = results.errors != "clustered" and not (
        outcome.weights and results.errors == "robust"
    )
    figures = calibrated(metrics(found, results.level if independent else None), found)
    cost = None
    if options.false_positive_cost and options.false_negative_cost:
        prices = [[0, options.false_positive_cost], [options.false_negative_cost, 0]]
        cost = float((found.confusion * prices).sum() / found.confusion.sum())
    table = [tuple(group) for group in groups(found.ranks[0]).tolist()] if equation.binary else []
    line = float(threshold) if equation.binary else None
    judgement = Judgement(
        equation.classes, read, used, figures, line, cost, table, results.level, notes
    )
    return Assessment(equation, judgement, found.ranks)


def _judge(
    equation: Equation, outcome: Outcome, typed: Any, threshold: float, bounded: bool, part: Part
) -> tuple[Scores, FlagCounts, int, int, int]:
    table = typed(part)
    if outcome.shares and outcome.trials:
        table = as_counts(table, outcome.target.name, outcome.trials)
    table = table.take(np.flatnonzero(~_unlabelled(table, outcome)))
    flags = checks.flags(equation.design, table)
    kept = table.take(np.flatnonzero(checks.scorable(flags, len(table))))
    block = encode(kept, equation.design, outcome).block
    found = scores(
        block_log_odds(block, equation.coefficients), block.y, block.weights, bounded, threshold
    )
    return found, FlagCounts.of(flags), len(part.lines), len(part.lines) - len(table), len(kept)


def _unlabelled(table: Table, outcome: Outcome) -> Any:
    """A class that the model does not know is refused: to skip its rows would flatter the model."""
    target = outcome.target
    numeric = [*filter(None, [outcome.weights, outcome.trials, outcome.trials and target.name])]
    skipped = weightless(table, target.name, outcome.weights, outcome.trials)
    for name in numeric:
        skipped |= np.isnan(table.number(name))
    codes = np.zeros(len(table)) if outcome.trials else target.codes(table.labels[target.name])
    if (unknown := (codes == UNSEEN) | table.unreadable.get(target.name, False)).any():
        raise InputError(
            f"The target {quoted(target.name)} at {table.first(unknown)} is none of the model's "
            f"classes, which are {listed(map(quoted, outcome.classes))}. Correct or empty it."
        )
    return skipped | (codes == GAP)
