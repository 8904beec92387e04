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

_MOST_ANSWERS = 12  # classes of a question, past which "unknown" may well be a class like any other

_RECURRING = 20  # rows, from which the negative values of a count are taken to be codes
_NEAR = 0.75  # the share of a suspect count that the other counts must reach for it to be real


class _Witness(NamedTuple):
    """The outcome, by whose trend the values of some `variables` can be judged."""

    outcome: Outcome
    frequency_weights: str | None
    variables: Collection[str]
    curved: Collection[str]  # those whose effect the formula does not take to be straight
    counts: Collection[str]  # the columns of weights and of trials


def may_have_codes(columns: Array, low: Array, high: Array) -> Array:
    """Return whether each column, (columns, rows), has a value that needs a closer look."""
    suspect = np.zeros(len(columns), bool)
    for j, ends in enumerate(zip(low.tolist(), high.tolist(), strict=True)):
        suspect[j] = not CONVENTIONAL.isdisjoint(ends) and bool(Ends.of(columns[j]).find_suspects())
    return suspect


def check_labelled_columns(
    tally: Tally, plan: Plan, reading: Reading, value_labels: ValueLabels
) -> None:
    """Refuse a code that would be a class, or be compared as a number. As a level of a predictor it
    has an estimate of its own, and harms no other."""
    compared = {name for f in plan.factors if f.expression for name in f.variables}
    for name, seen in tally.spellings.items():
        if "none" in reading.na_of(name) or not (name == plan.target or name in compared):
            continue
        rows = {word: int(np.ceil(count)) for word, count in seen.labels.items() if count}
        if plan.types[name].kind == "code":
            _check_numbered_levels(name, rows, name == plan.target, value_labels.get(name, {}))
        elif name == plan.target and name not in plan.features.level_orders:
            is_graded = name in value_labels or plan.features.ordinal
            if is_graded or (len(rows) <= _MOST_ANSWERS and not plan.features.only_describes):
                _check_worded_classes(name, list(rows))


def _check_numbered_levels(
    name: str, rows: dict[str, int], is_target: bool, labels: Mapping[float, str]
) -> None:
    values, places = np.unique(list(map(float, rows)), return_inverse=True)
    counts = np.bincount(places, list(rows.values()))
    found = sorted(_find_labelled_codes(labels, values.tolist()))
    if is_target and not found:
        suspects = Ends.of_counts(values, counts).find_suspects()
        found = [code for codes in suspects for code in codes]
        found = found if len(values) - len(found) > 1 else []
    if found:
        raise _refuse_codes({name: found}, "as a class" if is_target else "in some rows", labels)


def _check_worded_classes(name: str, classes: list[str]) -> None:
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
    """Refuse any codes, but for those of binned variables, which are returned. Only a column that
    has labels, or whose least or greatest value may be a code, is looked at again."""
    moments, offset, sampling = tally.moments, plan.features.offset, plan.sampling
    assert moments is not None
    ends = list(zip(moments.low.tolist(), moments.high.tolist(), strict=True))
    ranges = {name: ends[plan.position[name]] for name in plan.types if name in plan.position}
    if tally.offset and offset:
        ranges[offset] = (tally.offset.low[0], tally.offset.high[0])
    ranges |= dict.fromkeys(filter(None, [sampling.weights, sampling.trials]), (np.nan, np.nan))
    types = {
        name: plan.types[name]
        for name, own in ranges.items()
        if name in value_labels or any(np.isnan(end) or end in CONVENTIONAL for end in own)
    }
    witness = _Witness(
        outcome,
        sampling.frequency_weights,
        variables=plan.position,
        curved={f.variable for f in plan.factors if f.label != f.variable and not f.learned},
        counts=set(filter(None, [sampling.weights, sampling.trials])),
    )
    special = check_columns(tables, types, reading, value_labels, plan.binned, witness)
    lowest = {
        n: ranges[n][0] for n in plan.binned & ranges.keys() if "none" not in reading.na_of(n)
    }
    return special | _share_bureau_codes(special, lowest)


def _share_bureau_codes(
    special: dict[str, list[float]], lowest: dict[str, float]
) -> dict[str, list[float]]:
    """Return the codes of each binned variable, given its `lowest` value. A bureau's codes are the
    same in all its columns, though one may lack some so far."""
    shared = {code for codes in special.values() for code in codes if code < 0} & UNMISTAKABLE
    if shared & BUREAU_CODES:
        shared |= BUREAU_CODES
    codes = {}
    for name, low in lowest.items() if shared else ():
        own = special.get(name, [])
        nearest = max((code for code in own if code < 0), default=0 if low >= 0 else -np.inf)
        codes[name] = sorted({*own, *(code for code in shared if code <= nearest / 2)})
    return codes


def check_columns(
    tables: Source[Table],
    types: dict[str, ColumnType],
    reading: Reading,
    value_labels: ValueLabels,
    binned: Collection[str] = (),
    witness: _Witness | None = None,
) -> dict[str, list[float]]:
    """Refuse the numeric columns that have codes, all in one message. Return the codes of those
    that are `binned`, which have bands of their own."""
    names = [n for n, t in types.items() if t.kind == "number" and "none" not in reading.na_of(n)]
    labels = {name: value_labels.get(name, {}) for name in names}
    ends = tables.reduce(partial(_find_ends, labels)) if names else {}
    found: dict[str, list[float]] = {}
    for name, column in ends.items():
        codes = _find_labelled_codes(labels[name], [*column.codes, *column.others])
        if name in binned:
            codes |= _find_negative_codes(column)
        every_suspect = column.find_suspects()
        for suspects in every_suspect:
            verdict: Verdict = "unclear"
            if witness and name in witness.variables:
                apart = codes.union(*every_suspect)
                verdict = _ask_outcome(tables, witness, name, suspects, apart)
                if verdict == "off the trend" and name in witness.curved:
                    verdict = "unclear"  # a curve may well leave the straight line
            elif witness and name in witness.counts:  # of which 96 or 98 beside 90 is real
                suspects = [each for each in suspects if not 0 < _NEAR * each < column.others[-1]]
            codes |= set(suspects if suspects and column.are_codes(suspects, verdict) else ())
        if codes:
            found[name] = sorted(codes)
    refused = {name: codes for name, codes in found.items() if name not in binned}
    for name, first_codes in refused.items():
        place = locate(tables, partial(_has_codes, name, first_codes))
        rows = format_count(sum(ends[name].codes[code] for code in first_codes), "row")
        raise _refuse_codes(refused, f"in {rows}, first at {place}", labels[name])
    return found


def _has_codes(name: str, codes: list[float], table: Table) -> Array:
    return np.isin(table.number(name), codes)


def _find_ends(labels: ValueLabels, table: Table) -> dict[str, Ends]:
    return {
        name: Ends.of(table.number(name), [code for code in own if not isinstance(code, str)])
        for name, own in labels.items()
    }


def _find_labelled_codes(labels: Mapping[float, str], values: list[float]) -> set[float]:
    """Return those of the values whose labels show them to be codes.

    A label may say so in words. In any language, so does the labelling of every negative value in a
    column whose other values have mostly no labels.
    """
    codes = {value for value in values if value in labels and is_no_answer(labels[value])}
    negative = {value for value in values if value < 0}
    are_labelled = [value in labels for value in values if value >= 0]
    is_signed_scale = any(-value in labels for value in negative) and max(values) == -min(values)
    if (
        negative <= labels.keys()
        and 2 * sum(are_labelled) < len(are_labelled)
        and not is_signed_scale
    ):
        codes |= negative
    return codes


def _find_negative_codes(column: Ends) -> set[float]:
    """Return the few negative values of what is otherwise a count or an amount.

    They need no gap, as a band of its own does a real value no harm.
    """
    negative = {code for code in column.codes if code < 0}
    if not (negative and column.others) or column.others[0] < 0:
        return set()
    is_one_sided = max(*column.others, *column.codes) > -2 * max(negative) * len(negative)
    recur = sum(column.codes[code] for code in negative) >= _RECURRING
    return negative if is_one_sided and recur else set()


def _ask_outcome(
    tables: Source[Table], witness: _Witness, name: str, suspects: list[float], apart: set[float]
) -> Verdict:
    """Return what the outcome says of a column's suspects. The trend is of the values that are not
    `apart`. With several classes, it is that of the first or the last against the rest."""
    classes, is_bounded = len(witness.outcome.classes), not tables.in_memory

    def count_by_class(table: Table) -> tuple[Histogram, Array]:
        rows, y, weights = witness.outcome.observed(table, witness.frequency_weights)
        x = table.number(name)[rows]
        counts = np.array([y == 0, (y > 0) & (y < classes - 1), y == classes - 1], float)
        counts *= 1 if weights is None else weights
        is_real = ~(np.isnan(x) | np.isin(x, list(apart)))
        at_suspects = counts @ (x[:, None] == suspects)
        return Histogram.of(x[is_real], counts[:, is_real], is_bounded), at_suspects

    if classes < 2:
        return "unclear"
    real, at_suspects = tables.reduce(count_by_class)
    values, counts = real.bins
    splits = np.array([[[1, 0, 0], [0, 1, 1]], [[1, 1, 0], [0, 0, 1]]])[: classes - 1]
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
    shown = (format_level(c) + (f" ({quote(labels[c])})" if c in labels else "") for c in codes)
    given = ",".join(map(format_level, codes))
    looks = (
        "look like codes for missing values"
        if codes[1:]
        else "looks like a code for a missing value"
    )
    finding = f"The column {quote(name)} has {format_list(shown)} {place}, which {looks}."
    flag = option("na", f"{name}={given}")
    if others:
        columns = (
            f"{quote(other)} ({', '.join(map(format_level, found))})" for other, found in others
        )
        finding += f" There seem to be such codes in {format_list(columns)} too."
        flag += " and the like for each column"
    every_code = ",".join(map(format_level, sorted(set().union(*suspects.values()))))
    return InputError(
        f"{finding} If so, give {flag}, or {option('na', every_code)} for every column. If not, "
        f"give {option('na', 'none')}."
    )
