"""New rows against the training data: which cannot be scored, and which deserve a note."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from logitkit import limits
from logitkit.engine.linalg import Array
from logitkit.errors import format_count, format_list
from logitkit.model.formula.estimability import is_inestimable
from logitkit.model.formula.screening import find_out_of_range
from logitkit.model.formula.terms import Design, Factor, list_variables
from logitkit.model.formula.values import Values
from logitkit.model.formula.variables import GAP, UNSEEN, Category, Number, Variable, collect_ranges
from logitkit.tables.table import Table

MISSING, UNREADABLE, UNSEEN_LEVEL = "missing value", "unreadable value", "unseen level"
TOO_LARGE, NO_LOG = "infinite or too large value", "value with no log"
UNSUPPORTED, UNDEFINED = "unseen combination of levels", "undefined value"
CROSSED = "cumulative probabilities that cross"
FILLED, POOLED, FAR = (
    "missing value filled",
    "unseen level pooled",
    "value far outside the training range",
)
NEW_GROUP, SHORT_SET = "new group (averaged over the intercepts)", "unscored row of the same set"
_HARMLESS = (FILLED, POOLED, FAR, NEW_GROUP, SHORT_SET)


class Flag(NamedTuple):
    kind: str
    column: str
    rows: Array

    @property
    def fatal(self) -> bool:
        return self.kind not in _HARMLESS


def flag_rows(design: Design, table: Table) -> list[Flag]:
    raised = [flag for category in design.categories for flag in _flag_category(category, table)]
    if design.unsupported:
        known = np.flatnonzero(find_scorable(raised, len(table)))
        rows = np.zeros(len(table), bool)
        rows[known] = is_inestimable(design, Values.of(table.take(known)))
        raised.append(Flag(UNSUPPORTED, format_list(_list_involved(design), 4), rows))
    least: dict[str, float] = {}
    for factor in (f for f in design.factors if f.kind == "log"):
        least[factor.variable] = max(least.get(factor.variable, -np.inf), -factor.shift)
    names, bounds = find_usual_ranges(design.variables)
    suspects = {*find_out_of_range(table, names, *bounds), *least}
    for j, number in enumerate(design.numbers if suspects else ()):
        if number.name in suspects:
            raised += _flag_number(number, table, least.get(number.name, -np.inf), bounds[:, j])
    if design.offset:
        raised += _flag_number(
            design.offset, table, -np.inf, find_usual_ranges({"": design.offset})[1]
        )
    banded = find_missing_bins(design)
    raised = [f for f in raised if f.kind not in (MISSING, FILLED) or f.column not in banded]
    idle = {c.name for c in design.categories if c.name in banded and len(c.levels) == 1}
    raised = [flag for flag in raised if flag.kind != POOLED or flag.column not in idle]
    unbanded = (factor.expression for factor in design.factors if factor.gap_band is None)
    for tree in dict.fromkeys(filter(None, unbanded)):
        undefined = np.isnan(Values.of(table).computed(tree, design.variables))
        raised.append(Flag(UNDEFINED, tree.label, undefined & find_scorable(raised, len(table))))
    return [flag._replace(rows=np.flatnonzero(flag.rows)) for flag in raised if flag.rows.any()]


def find_missing_bins(design: Design) -> set[str]:
    """Return the variables whose every term has a band for missing values."""

    def takes_missing(factor: Factor) -> bool:
        if factor.kind != "levels":
            return factor.gap_band is not None
        return (
            factor.learned and getattr(design.variables[factor.variable], "missing", 0) is not None
        )

    binned = set(list_variables(filter(takes_missing, design.factors)))
    others = (factor for factor in design.factors if not takes_missing(factor))
    return binned.difference(list_variables(others))


def _list_involved(design: Design) -> list[str]:
    """Return the categories whose combinations are not all supported."""
    levels, used = design.of_levels, np.flatnonzero((design.unsupported or [])[1:]) + 1
    terms = np.unique(np.searchsorted(levels.starts, used, "right")) - 1
    return list(dict.fromkeys(factor.variable for k in terms for factor in levels.terms[k]))


def find_usual_ranges(variables: Mapping[str, Variable]) -> tuple[Sequence[str], Array]:
    """Return the numbers' names, and their bounds as (2, numbers): half the training range past
    each end.

    A column that stayed well clear of zero is also suspect at a tenth of its least size, which is
    what a larger unit does to it.

    Thousands of columns, such as counts of words, show too little of their own ranges,
    so they share one.
    """
    names, (low, high, mean) = collect_ranges(variables)
    if len(low) > 1_000:
        low[:], high[:] = low.min(), high.max()
    lower, upper = low - (high - low) / 2, high + (high - low) / 2
    lower = np.where((low > 0) & (low > mean / 50), np.maximum(lower, low / 10), lower)
    upper = np.where((high < 0) & (high < mean / 50), np.minimum(upper, high / 10), upper)
    return names, np.array([lower, upper])


def _flag_category(category: Category, table: Table) -> Iterator[Flag]:
    name, labels = category.name, table.labels[category.name]
    seen = category.as_seen(labels)
    unreadable = table.unreadable.get(name, np.zeros(len(table), bool))
    yield Flag(UNREADABLE, name, unreadable)
    for code, level, kinds in (
        (GAP, category.missing, (MISSING, FILLED)),
        (UNSEEN, category.other, (UNSEEN_LEVEL, POOLED)),
    ):
        if code in seen:
            yield Flag(kinds[level is not None], name, (seen == code)[labels.codes] & ~unreadable)


def _flag_number(number: Number, table: Table, least: float, bounds: Array) -> Iterator[Flag]:
    name, values = number.name, table.number(number.name)
    unreadable = table.unreadable.get(name, np.zeros(len(table), bool))
    extreme, (lower, upper) = np.abs(values) > limits.MAGNITUDE, bounds
    logless = (values <= least) & ~extreme
    far = ((values < lower) | (values > upper)) & ~extreme & ~logless
    gaps = np.isnan(values) & ~unreadable
    kinds = (UNREADABLE, MISSING if number.fill is None else FILLED, TOO_LARGE, NO_LOG, FAR)
    for kind, rows in zip(kinds, (unreadable, gaps, extreme, logless, far), strict=True):
        if rows.any():
            yield Flag(kind, name, rows)


def find_scorable(raised: list[Flag], rows: int) -> Array:
    fine = np.ones(rows, bool)
    for flag in raised:
        fine[flag.rows] &= not flag.fatal
    return fine


def write_row_notes(raised: list[Flag], rows: int) -> tuple[Array, list[str]]:
    """Return a code for each row, and the notes that the codes stand for."""
    codes, notes = np.zeros(rows, np.int32), [""]
    for flag in raised:
        earlier, at = np.unique(codes[flag.rows], return_inverse=True)
        codes[flag.rows] = len(notes) + at
        notes += [f"{notes[k]}; {flag.kind} in {flag.column}".removeprefix("; ") for k in earlier]
    return codes, notes


class FlagCounts(NamedTuple):
    """Rows by kind of flag, and by kind and column. A row with no score has no harmless flag."""

    kinds: Counter[str]
    columns: Counter[tuple[str, str]]

    @classmethod
    def of(cls, raised: list[Flag]) -> "FlagCounts":
        fatal = np.concatenate([[], *(flag.rows for flag in raised if flag.fatal)])
        raised = [f if f.fatal else f._replace(rows=np.setdiff1d(f.rows, fatal)) for f in raised]
        raised = [flag for flag in raised if len(flag.rows)]
        kinds = Counter(
            {
                kind: len(np.unique(np.concatenate([f.rows for f in raised if f.kind == kind])))
                for kind in dict.fromkeys(flag.kind for flag in raised)
            }
        )
        return cls(kinds, Counter({(flag.kind, flag.column): len(flag.rows) for flag in raised}))

    def sentences(self) -> list[str]:
        said = []
        for kind, rows in sorted(
            self.kinds.items(), key=lambda pair: (pair[0] in _HARMLESS, pair[0])
        ):
            columns = [name for (its, name), _ in self.columns.most_common() if its == kind]
            outcome = "scored, with a note" if kind in _HARMLESS else "not scored"
            said.append(
                f"{format_count(rows, 'row')} {outcome}: {kind} in {format_list(columns, 5)}."
            )
        return said
