"""Refuse to fit what are probably codes for missing values, such as -9, 77/88/99 or "Refused".

`code_evidence.py` has the rule for numbers, and `formula/words.toml` the words.
"""

from collections.abc import Collection, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from logitkit.engine.blocks.source import Source
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.histogram import Histogram
from logitkit.errors import InputError, format_count, format_list, quote
from logitkit.messages import option
from logitkit.model.formula.outcome import Outcome
from logitkit.model.formula.plan import Plan
from logitkit.model.formula.tally import Tally, locate
from logitkit.model.formula.words import is_no_answer
from logitkit.model.preparation.code_evidence import (
    BUREAU_CODES,
    CONVENTIONAL,
    UNMISTAKABLE,
    Ends,
    Verdict,
    judge_by_trend,
)
from logitkit.options import Reading
from logitkit.tables.io.cells import ValueLabels, format_level
from logitkit.tables.table import Table
from logitkit.tables.types import ColumnType

# With more classes than this, a target's "unknown" may well be a class like any other.
_MOST_ANSWERS = 12
# The negative values of a binned count are taken as codes if they are in at least this many rows.
_MIN_NEGATIVE_ROWS = 20
# A suspect weight or number of trials is real if other values exceed this share of it, so that 96
# or 98 is real beside 90.
_NEAR_SHARE = 0.75
# Matrices that merge the counts of the first, the middle and the last classes into two sides: the
# first class against the rest, and the rest against the last class.
_SPLITS = np.array([[[1, 0, 0], [0, 1, 1]], [[1, 1, 0], [0, 0, 1]]])


class _Context(NamedTuple):
    """What the model says of the columns, by which their suspect values can be judged.

    Attributes:
        outcome: The outcome, whose trend a real value should follow.
        frequency_weights: The name of the column of frequency weights, if there is one.
        variables: The numeric predictors, which are judged by that trend.
        curved: Those whose effect the formula does not take to be straight.
        counts: The columns of weights and of trials.
    """

    outcome: Outcome
    frequency_weights: str | None
    variables: Collection[str]
    curved: Collection[str]
    counts: Collection[str]


def may_have_codes(columns: Array, low: Array, high: Array) -> Array:
    """Return whether each column has a value that needs a closer look, shape (columns,).

    `columns` has shape (columns, rows). `low` and `high` are their least and greatest values.
    """
    suspect = np.zeros(len(columns), bool)
    for j, ends in enumerate(zip(low.tolist(), high.tolist(), strict=True)):
        if not CONVENTIONAL.isdisjoint(ends):
            suspect[j] = bool(Ends.of(columns[j]).find_suspects())
    return suspect


def check_labelled_columns(
    tally: Tally, plan: Plan, reading: Reading, value_labels: ValueLabels
) -> None:
    """Raise InputError for a code in the target, or in a category that an expression uses.

    There it would be a class, or be compared as a number. As a level of an ordinary predictor a
    code has an estimate of its own and harms no other, so it is allowed.
    """
    features = plan.features
    compared = {name for factor in plan.factors if factor.expression for name in factor.variables}
    for name, spellings in tally.spellings.items():
        is_target = name == plan.target
        if "none" in reading.na_of(name) or not (is_target or name in compared):
            continue
        rows = {word: int(np.ceil(count)) for word, count in spellings.labels.items() if count}
        if plan.types[name].kind == "code":
            _check_numbered_levels(name, rows, is_target, value_labels.get(name, {}))
        elif is_target and name not in features.level_orders:
            is_graded = name in value_labels or features.ordinal
            if is_graded or (len(rows) <= _MOST_ANSWERS and not features.only_describes):
                _check_worded_classes(name, list(rows))


def _check_numbered_levels(
    name: str, rows: dict[str, int], is_target: bool, labels: Mapping[float, str]
) -> None:
    """Raise InputError if levels that are numbers include a code. `rows` counts each spelling.

    The labels may show a code. In the target so may a gap, if two or more classes would be left.
    """
    values, value_by_spelling = np.unique(list(map(float, rows)), return_inverse=True)
    counts = np.bincount(value_by_spelling, list(rows.values()))
    codes = sorted(_find_labelled_codes(labels, values.tolist()))
    if is_target and not codes:
        suspects = [code for end in Ends.of_counts(values, counts).find_suspects() for code in end]
        if len(values) - len(suspects) > 1:
            codes = suspects
    if codes:
        raise _refuse_codes({name: codes}, "as a class" if is_target else "in some rows", labels)


def _check_worded_classes(name: str, classes: list[str]) -> None:
    """Raise InputError for a class such as "Refused", if two or more others would be left."""
    words = list(filter(is_no_answer, classes))
    if words and len(classes) - len(words) > 1:
        codes = ",".join(f'"{word}"' if "," in word else word for word in words)
        raise InputError(
            f"The target {quote(name)} has {format_list(map(quote, words))} as a class, which "
            f"looks like no answer. To drop those rows, give {option('na', f'{name}={codes}')}. "
            f"If it is a real class, give {option('na', 'none')}."
        )


def check_numeric_columns(
    tables: Source[Table],
    tally: Tally,
    plan: Plan,
    outcome: Outcome,
    reading: Reading,
    value_labels: ValueLabels,
) -> dict[str, list[float]]:
    """Return the codes of the binned variables, and raise InputError for codes in other columns.

    The rows are read again only for a column that has value labels, or whose least or greatest
    value is conventional or is not known.
    """
    sampling = plan.sampling
    count_columns = list(filter(None, [sampling.weights, sampling.trials]))
    ranges = _list_ranges(tally, plan) | dict.fromkeys(count_columns, (np.nan, np.nan))
    types = {
        name: plan.types[name]
        for name, ends in ranges.items()
        if name in value_labels or any(np.isnan(end) or end in CONVENTIONAL for end in ends)
    }
    context = _Context(
        outcome=outcome,
        frequency_weights=sampling.frequency_weights,
        variables=plan.position,
        curved={f.variable for f in plan.factors if f.label != f.variable and not f.learned},
        counts=count_columns,
    )
    special = check_columns(tables, types, reading, value_labels, plan.binned, context)
    lowest = {
        name: ranges[name][0]
        for name in plan.binned & ranges.keys()
        if "none" not in reading.na_of(name)
    }
    return special | _share_bureau_codes(special, lowest)


def _list_ranges(tally: Tally, plan: Plan) -> dict[str, tuple[float, float]]:
    """Return the least and the greatest value of each numeric variable, and of any offset."""
    moments = tally.moments
    assert moments is not None
    ends = list(zip(moments.low.tolist(), moments.high.tolist(), strict=True))
    ranges = {name: ends[plan.position[name]] for name in plan.types if name in plan.position}
    if tally.offset and plan.features.offset:
        ranges[plan.features.offset] = (tally.offset.low[0], tally.offset.high[0])
    return ranges


def _share_bureau_codes(
    special: dict[str, list[float]], lowest: dict[str, float]
) -> dict[str, list[float]]:
    """Return each binned variable's `special` codes, with the negative codes of the others.

    A credit bureau uses the same codes in all its columns, though the training rows may lack some.
    A variable with negative codes takes those that are at least half as far from 0 as its nearest.
    One without takes them all, unless its `lowest` value shows that it can really be negative.
    """
    shared = {code for codes in special.values() for code in codes if code < 0} & UNMISTAKABLE
    if not shared:
        return {}
    if shared & BUREAU_CODES:
        shared |= BUREAU_CODES
    codes_by_name = {}
    for name, low in lowest.items():
        codes = special.get(name, [])
        negative = [code for code in codes if code < 0]
        if negative:
            ceiling = max(negative) / 2
        elif low >= 0:
            ceiling = 0
        else:
            ceiling = -np.inf
        codes_by_name[name] = sorted({*codes, *(code for code in shared if code <= ceiling)})
    return codes_by_name


def check_columns(
    tables: Source[Table],
    types: dict[str, ColumnType],
    reading: Reading,
    value_labels: ValueLabels,
    binned: Collection[str] = (),
    context: _Context | None = None,
) -> dict[str, list[float]]:
    """Return the codes of the `binned` columns, in which codes get bands of their own.

    Raise one InputError for all the other numeric columns in `types` that have codes.
    """
    labels = {
        name: value_labels.get(name, {})
        for name, column_type in types.items()
        if column_type.kind == "number" and "none" not in reading.na_of(name)
    }
    ends_by_name = tables.reduce(partial(_find_ends, labels)) if labels else {}
    codes_by_name: dict[str, list[float]] = {}
    for name, ends in ends_by_name.items():
        codes = _find_labelled_codes(labels[name], [*ends.codes, *ends.others])
        if name in binned:
            codes |= _find_negative_codes(ends)
        codes |= _judge_suspects(tables, name, ends, codes, context)
        if codes:
            codes_by_name[name] = sorted(codes)

    refused = {name: codes for name, codes in codes_by_name.items() if name not in binned}
    if refused:
        first, first_codes = next(iter(refused.items()))
        place = locate(tables, partial(_has_codes, first, first_codes))
        rows = format_count(sum(ends_by_name[first].codes[code] for code in first_codes), "row")
        raise _refuse_codes(refused, f"in {rows}, first at {place}", labels[first])
    return codes_by_name


def _judge_suspects(
    tables: Source[Table], name: str, ends: Ends, known_codes: set[float], context: _Context | None
) -> set[float]:
    """Return those of a column's values beyond a gap that are judged to be codes."""
    codes: set[float] = set()
    suspects_by_end = ends.find_suspects()
    for suspects in suspects_by_end:
        verdict: Verdict = "unclear"
        if context and name in context.variables:
            excluded = known_codes.union(*suspects_by_end)
            verdict = _ask_outcome(tables, context, name, suspects, excluded)
            if verdict == "off the trend" and name in context.curved:
                verdict = "unclear"  # a curve may well leave the straight line
        elif context and name in context.counts:
            greatest_real = ends.others[-1]
            suspects = [value for value in suspects if not 0 < _NEAR_SHARE * value < greatest_real]
        if suspects and ends.are_codes(suspects, verdict):
            codes.update(suspects)
    return codes


def _has_codes(name: str, codes: list[float], table: Table) -> Array:
    return np.isin(table.number(name), codes)


def _find_ends(labels: ValueLabels, table: Table) -> dict[str, Ends]:
    """Return the ends of each column in `labels`, in which any labelled number could be a code."""
    return {
        name: Ends.of(table.number(name), [code for code in by_code if not isinstance(code, str)])
        for name, by_code in labels.items()
    }


def _find_labelled_codes(labels: Mapping[float, str], values: list[float]) -> set[float]:
    """Return those of the values whose labels show them to be codes.

    A label may say so in words. In any language, so does the labelling of every negative value in a
    column whose other values have mostly no labels. A scale such as −3 to 3 with labelled ends is
    the exception.
    """
    codes = {value for value in values if value in labels and is_no_answer(labels[value])}
    negative = {value for value in values if value < 0}
    are_labelled = [value in labels for value in values if value >= 0]
    others_are_mostly_bare = 2 * sum(are_labelled) < len(are_labelled)
    is_signed_scale = any(-value in labels for value in negative) and max(values) == -min(values)
    if negative <= labels.keys() and others_are_mostly_bare and not is_signed_scale:
        codes |= negative
    return codes


def _find_negative_codes(column: Ends) -> set[float]:
    """Return the few negative values of what is otherwise a count or an amount.

    They need no gap, as a band of its own does a real value no harm.
    """
    negative = {code for code in column.codes if code < 0}
    if not (negative and column.others) or column.others[0] < 0:
        return set()
    # A scale that is symmetric about 0, such as −3 to 3, reaches as far as the number of its
    # negative values times their step. A count or an amount must reach over twice as far.
    step = -max(negative)
    is_one_sided = max(*column.others, *column.codes) > 2 * step * len(negative)
    recur = sum(column.codes[code] for code in negative) >= _MIN_NEGATIVE_ROWS
    return negative if is_one_sided and recur else set()


def _ask_outcome(
    tables: Source[Table], context: _Context, name: str, suspects: list[float], excluded: set[float]
) -> Verdict:
    """Return whether a column's suspects follow the outcome's trend in the values not `excluded`.

    With several classes there are two trends: of the first class against the rest, and of the last.
    Being off either one is enough.
    """
    classes = len(context.outcome.classes)
    is_bounded = not tables.in_memory

    def count_by_class(table: Table) -> tuple[Histogram, Array]:
        """Count the first, middle and last classes at the real values and at each suspect."""
        rows, y, weights = context.outcome.observed(table, context.frequency_weights)
        x = table.number(name)[rows]
        counts = np.array([y == 0, (y > 0) & (y < classes - 1), y == classes - 1], float)
        counts *= 1 if weights is None else weights
        is_real = ~(np.isnan(x) | np.isin(x, list(excluded)))
        at_suspects = counts @ (x[:, None] == suspects)
        return Histogram.of(x[is_real], counts[:, is_real], is_bounded), at_suspects

    if classes < 2:
        return "unclear"
    real, at_suspects = tables.reduce(count_by_class)
    values, counts = real.bins
    splits = _SPLITS[: classes - 1]  # with two classes, both splits are the same
    verdicts = [
        judge_by_trend(values, split @ counts, split @ at_suspects, np.array(suspects))
        for split in splits
    ]
    if "off the trend" in verdicts:
        return "off the trend"
    return "on the trend" if "on the trend" in verdicts else "unclear"


def _refuse_codes(
    suspects: Mapping[str, list[float]], place: str, labels: Mapping[float, str]
) -> InputError:
    """Return the refusal of these columns' codes. `place` and `labels` are the first column's."""
    (name, codes), *others = suspects.items()
    shown = (
        f"{format_level(code)} ({quote(labels[code])})" if code in labels else format_level(code)
        for code in codes
    )
    if len(codes) > 1:
        looks = "look like codes for missing values"
    else:
        looks = "looks like a code for a missing value"
    finding = f"The column {quote(name)} has {format_list(shown)} {place}, which {looks}."
    flag = option("na", f"{name}={','.join(map(format_level, codes))}")
    if others:
        columns = (
            f"{quote(other)} ({', '.join(map(format_level, other_codes))})"
            for other, other_codes in others
        )
        finding += f" There seem to be such codes in {format_list(columns)} too."
        flag += " and the like for each column"
    every_code = ",".join(map(format_level, sorted(set().union(*suspects.values()))))
    return InputError(
        f"{finding} If so, give {flag}, or {option('na', every_code)} for every column. If not, "
        f"give {option('na', 'none')}."
    )
