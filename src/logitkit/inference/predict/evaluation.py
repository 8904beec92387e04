"""Judge a model on new rows: by their outcomes, and by their drift from the training rows."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec
import numpy as np

from logitkit import progress
from logitkit.engine.blocks.source import Source
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.histogram import Histogram
from logitkit.errors import InputError, format_count, format_list, quote
from logitkit.inference.metrics.calibration import add_calibration, group_by_decile
from logitkit.inference.metrics.decisions import (
    compute_cutoffs,
    compute_decision_curve,
    compute_gains,
    compute_kolmogorov_smirnov,
    compute_rates,
)
from logitkit.inference.metrics.held_out import evaluate_equation
from logitkit.inference.metrics.scores import Scores, compute_metrics
from logitkit.inference.metrics.stability import (
    attribute_to_variables,
    compute_psi,
    compute_score,
    convert_to_shares,
    count_by_bin,
    count_new_rows,
    name_cells,
)
from logitkit.inference.predict.new_rows import NewRows, read_new_rows
from logitkit.inference.predict.segments import select_rows, split_rows
from logitkit.messages import option, spell
from logitkit.model.analysis import Evaluated
from logitkit.model.checks import MISSING, FlagCounts, find_scorable
from logitkit.model.equation import Equation
from logitkit.model.formula.expressions import parse_condition
from logitkit.model.formula.outcome import Outcome
from logitkit.model.formula.screening import convert_to_counts, find_zero_weight_rows
from logitkit.model.formula.tokens import narrow_signs
from logitkit.model.formula.values import Values
from logitkit.model.formula.variables import GAP, UNSEEN
from logitkit.model.groupings import Grouping
from logitkit.model.performance import Performance, Segment
from logitkit.model.points import Points
from logitkit.model.results import Results
from logitkit.model.validation import Metrics
from logitkit.options import Evaluating, Sampling
from logitkit.options.values import clean_name
from logitkit.tables.io.cells import Part
from logitkit.tables.table import Table


def evaluate_rows(
    equation: Equation, results: Results, data: Any, y: Any, options: Evaluating
) -> Evaluated:
    """Return the model's performance, with its weights if the data has their column."""
    equation.require("threshold", options.chosen_threshold is not None)
    where = None
    if options.where is not None:
        where = parse_condition(narrow_signs(options.where, equation.columns))
    by = None if options.by is None else clean_name(options.by)
    also = [*(where.columns if where else ()), *filter(None, [by])]
    with read_new_rows(equation, data, options, True, y, also) as every, progress.stage("scoring"):
        new = select_rows(every, where, options) if where else every
        whole, segments = _judge(equation, results, new, options), []
        for group, rows in split_rows(new, by, options) if by else ():
            segments.append(Segment(group, 0))
            with suppress(InputError):  # none of them can be scored
                segments[-1] = _summarise_segment(group, _judge(equation, results, rows, options))
    notes = []
    if where:
        excluded = format_count(every.rows - new.rows, "row")
        notes.append(f"{excluded} did not meet {options.where}.")
    notes += map(spell, whole.results.notes)
    figures = {"by": segments or None, "read": every.rows, "notes": notes}
    return replace(whole, results=msgspec.structs.replace(whole.results, **figures))


def _summarise_segment(group: str, evaluated: Evaluated) -> Segment:
    found, rate = evaluated.results, None
    if found.metrics and evaluated.equation.binary:
        rate = float(np.sum(found.metrics.confusion[1]) / np.sum(found.metrics.confusion))
    return Segment(
        group, found.used, rate, found.stability[0] if found.stability else None, found.metrics
    )


def _judge(equation: Equation, results: Results, new: NewRows, options: Evaluating) -> Evaluated:
    threshold = 0.5 if options.chosen_threshold is None else options.chosen_threshold
    sampling = choose_sampling(equation, new)
    flags, used, counts, lost = new.parts.reduce(
        partial(_measure_stability, equation, results, sampling.weights, new.typed)
    )
    totals, rows, tables = None, 0, new.parts.map(new.typed)
    with_effects = None
    if new.labelled:
        labelled = new.parts.map(
            partial(read_labelled, equation.outcome, sampling.weights, new.typed)
        )
        totals, judged_flags, rows, judged_rows = evaluate_equation(
            equation, labelled, sampling.weights, threshold
        )
        if totals and _has_known_groups(equation, labelled):
            # A group's effects have seen its outcomes, so the development figures are without them.
            with_effects = totals
            totals = evaluate_equation(
                equation.forget_groups(), labelled, sampling.weights, threshold
            ).scores
        flags, used, tables = (
            (judged_flags, judged_rows, labelled) if rows else (flags, used, tables)
        )
    notes = [
        *new.input.notes,
        *flags.sentences(),
        *_write_notes(equation, results, new.rows, rows, sampling),
    ]
    if not used or (totals is None and (rows or not counts)):
        raise InputError(" ".join(["There is no row that can be judged.", *notes]))
    training = {"": results.sample.score_shares, **results.sample.variable_shares}
    sizes: tuple[float, float] = (used, results.rows.used)
    if sampling.frequency_weights or sampling.trials:
        sizes = (counts[""].sum() if counts else used, results.rows.weight)
    scarcity = sum(1 / max(size, 1) for size in sizes)
    stability = [
        compute_psi(
            {"": "score", "score": "score (the column)"}.get(name, name),
            shares,
            convert_to_shares(counts[name], min(lost[name] / new.rows, 1)),
            scarcity,
            name_cells(equation.design, name, shares),
        )
        for name, shares in training.items()
        if shares
    ]
    card, points = results.find_points(equation), None
    if card:
        points = tables.reduce(partial(_tally_points, equation, card, sampling.weights, bool(rows)))
    performance = Performance(
        cutoffs=compute_cutoffs(points, bool(rows)) if points else None,
        classes=equation.classes, read=new.rows, used=used, stability=stability or None,
        level=results.level, notes=notes,
    )  # fmt: skip
    if totals is None:
        return Evaluated(equation, performance, (), points)
    level = results.level if sampling.independent else None
    metrics = compute_metrics(totals, level, dispersion=results.uncertainty.inflation)
    figures: dict[str, Any] = {
        "metrics": add_calibration(metrics, totals, level, results.uncertainty.inflation)
    }
    if with_effects:
        figures["with_group_effects"] = compute_metrics(with_effects, None)
    if equation.binary:
        figures["calibration"] = [
            tuple(group) for group in group_by_decile(totals.ranks[0]).tolist()
        ]
    if equation.binary and not sampling.matched:
        figures["at_threshold"] = compute_rates(
            totals.confusion / results.uncertainty.inflation, level
        )
        figures |= _tabulate_decisions(totals, metrics.auc, threshold, options)
    development: Metrics | None = results.validation.cv or results.validation.metrics
    if development and results.event_rate:  # its other figures are for the sample's rate
        development = Metrics(
            np.nan, np.nan, np.nan, development.auc, development.auc_ci, 0, None, []
        )
    figures |= {"development": development}
    figures |= {"development_ks": None if results.validation.cv else results.validation.ks}
    return Evaluated(
        equation, msgspec.structs.replace(performance, **figures), totals.ranks, points
    )


def _has_known_groups(equation: Equation, tables: Source[Table]) -> bool:
    """Return whether some row is in a group that has its own effects in a mixed model."""
    return any(
        tables.reduce(partial(_count_known_rows, grouping)) for grouping in equation.groupings
    )


def _count_known_rows(grouping: Grouping, table: Table) -> int:
    return int(np.count_nonzero(grouping.find_rows(table) >= 0))


def _tally_points(
    equation: Equation, card: Points, weighted_by: str | None, labelled: bool, table: Table
) -> Histogram:
    """Return the points by outcome. Rows that have none count as non-events."""
    table = equation.score(table).table
    if not labelled:
        return card.tally(table, np.zeros(len(table)), _read_weights(table, [weighted_by]))
    rows, y, weights = equation.outcome.observed(table, weighted_by)
    return card.tally(table.take(rows), y, np.ones(len(y)) if weights is None else weights)


def _read_weights(table: Table, names: list[str | None]) -> Array:
    """Return the product of those of the columns that the rows have."""
    weights = np.ones(len(table))
    for name in filter(table.has, filter(None, names)):
        weights *= np.nan_to_num(table.number(name), posinf=0).clip(0)
    return weights


def choose_sampling(equation: Equation, new: NewRows) -> Sampling:
    if equation.sampling.weights in new.input.names:
        return equation.sampling
    return replace(equation.sampling, frequency_weights=None, sampling_weights=None)


def _write_notes(
    equation: Equation, results: Results, read: int, rows: int, sampling: Sampling
) -> Iterator[str]:
    if not rows:
        yield f"No row has the target {quote(equation.outcome.target.name)}."
    elif read > rows:
        yield f"{format_count(read - rows, 'row')} left out for having no target or no weight."
    if results.event_rate and rows:
        yield (
            f"The model is for an event rate of {results.event_rate:g}. "
            "These rows are not reweighted to it."
        )
    if sampling.weights:
        yield f"Weighted by {sampling.weights}."
    elif equation.sampling.weights:
        yield f"These rows lack {equation.sampling.weights}, which weighted the training rows."
    if results.sample.score_shares is None:
        yield (
            "The model lacks the training distribution, as one of format 1, of a scikit-learn "
            f"estimator or fitted with {option('covariance', False)} does. For the stability of "
            "new rows, fit it again."
        )


def _tabulate_decisions(
    totals: Scores, auc: float | None, threshold: float, options: Evaluating
) -> dict[str, Any]:
    figures: dict[str, Any] = {"threshold": float(threshold)}
    if options.false_positive_cost and options.false_negative_cost:
        prices = [[0, options.false_positive_cost], [options.false_negative_cost, 0]]
        figures["cost"] = float((totals.confusion * prices).sum() / totals.confusion.sum())
    if auc is None:
        return figures
    (ranks,), thresholds = (
        totals.ranks,
        np.append([1, 2, 5, 10, 20], np.arange(50, 1_000, 50)) / 1_000,
    )
    figures |= {
        "ks": compute_kolmogorov_smirnov(ranks),
        "gini": 2 * auc - 1,
        "gains": compute_gains(ranks),
    }
    return figures | {"decision_curve": compute_decision_curve(ranks, thresholds)}


def _measure_stability(
    equation: Equation, results: Results, weighted_by: str | None, typed: Any, part: Part
) -> tuple[FlagCounts, int, dict[str, Array], Counter[str]]:
    """Return the flags; the count of the rows scored; the weights in each cell of the score, under
    "", and of each variable; and the rows lost to each variable.

    As in training, a row that one variable loses is in no cell of another.
    """
    scored, counts = equation.score(table := typed(part)), {}
    losses = [
        f
        for f in scored.flags
        if f.fatal and not (results.uncertainty.imputations and f.kind == MISSING)
    ]
    lost = Counter[str]()
    if results.sample.score_shares:
        weights = _read_weights(table, [weighted_by, equation.outcome.trials])
        score = compute_score(equation.log_odds(Values.of(scored.table), scored.x))
        kept = weights * find_scorable(losses, len(table))
        counts = count_new_rows(equation.design, results.sample.variable_shares, table, kept)
        counts[""] = count_by_bin(results.sample.score_shares, score, weights[scored.fine])
        for flag in losses:
            lost += attribute_to_variables(equation.design, {flag.column: len(flag.rows)})
    return FlagCounts.of(scored.flags), len(scored.table), counts, lost


def read_labelled(outcome: Outcome, weights: str | None, typed: Any, part: Part) -> Table:
    """Return the rows that have a class and a weight."""
    table: Table = typed(part)
    if outcome.shares and outcome.trials:
        table = convert_to_counts(table, outcome.target.name, outcome.trials)
    unlabelled = _drop_unlabelled(table, outcome, weights)
    return table.take(np.flatnonzero(~unlabelled)) if unlabelled.any() else table


def _drop_unlabelled(table: Table, outcome: Outcome, weights: str | None) -> Any:
    """Which rows lack a class or a weight. An unknown class is refused, as skipping flatters."""
    target = outcome.target
    numeric = [*filter(None, [weights, outcome.trials, outcome.trials and target.name])]
    skipped = find_zero_weight_rows(table, target.name, weights, outcome.trials)
    for name in numeric:
        skipped |= np.isnan(table.number(name))
    codes = np.zeros(len(table)) if outcome.trials else target.codes(table.labels[target.name])
    if (unknown := (codes == UNSEEN) | table.unreadable.get(target.name, False)).any():
        raise InputError(
            f"The target {quote(target.name)} at {table.first(unknown)} is none of the model's "
            f"classes, which are {format_list(map(quote, outcome.classes))}. Correct or empty it."
        )
    return skipped | (codes == GAP)
