"""A category's levels, learned from how its cells are spelled."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from logitkit import limits
from logitkit.engine.linalg import Array
from logitkit.errors import InputError, format_list, quote, refuse_unknown
from logitkit.messages import option
from logitkit.model.formula.sorting import parse_float, sort_labels
from logitkit.model.formula.variables import (
    ANY_CASE,
    GAP,
    MISSING,
    NEVER,
    OTHER,
    SHORT,
    Category,
    normalise_label,
    tidy,
)
from logitkit.tables.io.cells import format_level
from logitkit.tables.table import Labels
from logitkit.tables.types import ColumnType

# Short labels whose case carries no meaning, if a column has only the labels of one set.
_YES_NO = {"y", "n", "yes", "no"}
_TRUE_FALSE = {"t", "f", "true", "false"}
# The ways in which programs write true and false, by the first letter.
_TRUTH_SPELLINGS = {"t": ("True", "true", "1"), "f": ("False", "false", "0")}


class Spellings(NamedTuple):
    """The number of rows with each spelling that a column's cells have.

    Attributes:
        labels: The count of each spelling of a label.
        gaps: The count of each spelling of a missing value.
    """

    labels: dict[str, float]
    gaps: dict[str, float]

    @classmethod
    def of(cls, column: Labels, copies: Array | None) -> "Spellings":
        """Return the counts of a column. `copies` are frequency weights, shape (rows,), or None."""
        counts = np.bincount(column.codes, copies, len(column.words)).tolist()
        spellings = cls({}, {})
        for word, count, blank in zip(column.words, counts, column.blank, strict=True):
            totals = spellings.gaps if blank else spellings.labels
            totals[word] = totals.get(word, 0) + count
        return spellings

    def merge(self, other: "Spellings") -> "Spellings":
        """Return the sum of both counts; or just these, once they exceed the limit on levels."""
        if len(self.labels) > limits.LEVELS:
            return self
        merged = Spellings(dict(self.labels), dict(self.gaps))
        for total, added in zip(merged, other, strict=True):
            for word, count in added.items():
                total[word] = total.get(word, 0) + count
        return merged


def learn_category(
    name: str,
    seen: Spellings,
    column_type: ColumnType,
    order: Sequence[str],
    case: str | None,
    outcome: bool = False,
) -> Category:
    """Return the category of the levels that have rows, in the declared `order` or else sorted.

    `seen` counts the spellings in the training rows, and `case` is the value of --case. The two
    classes of an `outcome` sort as plain text, so that a digit cannot choose the event.
    """
    if len(seen.labels) > limits.LEVELS:
        raise InputError(
            f"The column {quote(name)} has more than the limit of {limits.LEVELS:,} levels. "
            "Leave it out, or group its levels first."
        )
    row_counts = {word: count for word, count in seen.labels.items() if count}
    exact_up_to = _choose_case_rule(name, list(row_counts), case)
    # For each level, by its normal form: the number of rows with each of its spellings.
    variants: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for word, count in row_counts.items():
        key = normalise_label(word, exact_up_to)
        variants[key][tidy(word)] += count  # type: ignore[assignment]
    # In reverse, so that a level that is declared twice keeps its first rank.
    declared_ranks = {
        normalise_label(word, exact_up_to): rank for rank, word in reversed(list(enumerate(order)))
    }
    keys = sort_labels(variants, by_numbers=not (outcome and len(variants) == 2))
    keys.sort(key=lambda key: declared_ranks.get(key, len(order)))  # the undeclared come last
    return Category(
        name=name,
        levels=[_choose_spelling(variants[key]) for key in keys],
        counts=[float(variants[key].total()) for key in keys],
        spellings=_code_spellings(seen, keys, exact_up_to),
        type=column_type,
        exact_up_to=exact_up_to,
    )


def _choose_spelling(counts: Counter[str]) -> str:
    """Return a level's most common spelling; of several, the first in sorted order."""
    return min(counts, key=lambda word: (-counts[word], word))


def _code_spellings(observed: Spellings, keys: list[str], exact_up_to: int) -> dict[str, int]:
    """Return the level code of each spelling. `keys` has the levels' normal forms, in order.

    A column of true and false also gets the spellings of other programs, which new rows may have.
    """
    codes = {key: code for code, key in enumerate(keys)}
    spellings = dict.fromkeys(["", "NA", *observed.gaps], GAP)
    for word in observed.labels:
        key = normalise_label(word, exact_up_to)
        if key in codes:
            spellings[word] = codes[key]
    by_initial = {key.casefold()[:1]: code for key, code in codes.items()}
    if {key.casefold() for key in keys} <= _TRUE_FALSE and len(by_initial) == len(keys):
        alternatives = {
            word: code for initial, code in by_initial.items() for word in _TRUTH_SPELLINGS[initial]
        }
        return alternatives | spellings
    return spellings


def describe_merges(category: Category, seen: Spellings) -> list[str]:
    """Return a list of one note on the spellings that were merged into levels, or an empty one."""
    by_level: defaultdict[int, list[str]] = defaultdict(list)
    for word, code in category.spellings.items():
        if code >= 0 and seen.labels.get(word):
            by_level[code].append(word)
    merged = []
    for code, level in enumerate(category.levels):
        variants = set(map(tidy, by_level[code])) - {level}
        if variants:
            merged.append(f"{format_list(map(quote, sorted(variants)))} as {quote(level)}")
    if merged:
        return [f"In {category.name}, merged spellings: read {format_list(merged, 4)}."]
    padded = any(len(words) > 1 for words in by_level.values())
    note = f"In {category.name}, merged labels that differ only in their padding."
    return [note] if padded else []


def _choose_case_rule(name: str, words: list[str], case: str | None) -> int:
    """Return the length up to which labels that differ in case are different levels.

    If `case` is not given, raise InputError for short codes that differ only in case, such as Aa
    and AA: only the user knows whether those are one level.
    """
    if case == "keep":
        return NEVER
    if case == "merge":
        return ANY_CASE
    by_folded_form: defaultdict[str, set[str]] = defaultdict(set)
    for word in words:
        by_folded_form[normalise_label(word, ANY_CASE)].add(normalise_label(word, SHORT))
    if by_folded_form.keys() <= _YES_NO or by_folded_form.keys() <= _TRUE_FALSE:
        return ANY_CASE
    for variants in by_folded_form.values():
        if len(variants) > 1:
            raise InputError(
                f"The column {quote(name)} has the codes "
                f"{format_list(map(quote, sorted(variants)))}, which differ only in case. Give "
                f"{option('case', 'keep')} if they are different levels, or "
                f"{option('case', 'merge')} if they are one."
            )
    return SHORT


def regroup_levels(category: Category, levels: list[str], moved: Sequence[int]) -> Category:
    """Return the category with new `levels`, where `moved` has the new code of each old level."""
    counts = np.bincount(moved, category.counts, len(levels)).tolist()
    spellings = {
        word: code if code < 0 else moved[code] for word, code in category.spellings.items()
    }
    other = None if category.other is None else moved[category.other]
    missing = None if category.missing is None else moved[category.missing]
    return replace(
        category, levels=levels, counts=counts, spellings=spellings, other=other, missing=missing
    )


def pool_levels(category: Category, kept: list[int]) -> Category:
    """Return the category with all the levels but those `kept` pooled into one.

    Unseen labels then join that level. The pooled labels are not kept, as a rare one may name a
    person.
    """
    if len(kept) == len(category.levels):
        return category
    moved = np.full(len(category.levels), len(kept))
    moved[kept] = range(len(kept))
    levels = [category.levels[k] for k in kept]
    levels.append(_make_unique(OTHER, levels))
    category = regroup_levels(category, levels, moved.tolist())
    spellings = {word: code for word, code in category.spellings.items() if code < len(kept)}
    return replace(category, spellings=spellings, other=len(kept))


def add_missing_level(category: Category, count: float) -> Category:
    """Return the category with a last level for its `count` missing values, if it has any."""
    if not count:
        return category
    levels = [*category.levels, _make_unique(MISSING, category.levels)]
    return replace(
        category, levels=levels, counts=[*category.counts, count], missing=len(levels) - 1
    )


def _make_unique(name: str, levels: list[str]) -> str:
    """Return the name, in as many parentheses as make it differ from every level."""
    return _make_unique(f"({name})", levels) if name in levels else name


def find_level(category: Category, wanted: object) -> int:
    """Return the code of a level that the user named, or raise InputError.

    It is matched exactly, then ignoring case, then as a number.
    """
    text = format_level(wanted)
    folded = [level.casefold() for level in category.levels]
    matches = (
        [k for k, level in enumerate(category.levels) if level == tidy(text)]
        or [k for k, level in enumerate(folded) if level == normalise_label(text, ANY_CASE)]
        or [k for k, level in enumerate(category.levels) if parse_float(level) == parse_float(text)]
    )
    if len(matches) != 1:
        raise refuse_unknown(f"level of {quote(category.name)} called", text, category.levels)
    return matches[0]


def set_reference(category: Category, first: int) -> Category:
    """Return the category with the level `first` moved to the front, as the reference."""
    return _move_to_front(category, [first])


def has_level(category: Category, level: object) -> bool:
    """Return whether `find_level` would find this level."""
    with suppress(InputError):
        return find_level(category, level) >= 0
    return False


def reorder_levels(category: Category, wanted: Sequence[object]) -> Category:
    """Return the category with its levels in the order that the user gave.

    The order may name levels that no row has, but must omit none.
    """
    order = [find_level(category, level) for level in wanted if has_level(category, level)]
    if len(set(order)) < len(order):
        raise InputError(
            f"{option('levels')} names a level of {quote(category.name)} twice. Name it once."
        )
    accounted_for = {*order, category.other, category.missing}
    omitted = [level for k, level in enumerate(category.levels) if k not in accounted_for]
    if omitted:
        raise InputError(
            f"{option('levels')} for {quote(category.name)} lacks "
            f"{format_list(map(quote, omitted))}. Name every level, in order, with double quotes "
            f"around any that has a comma; or give {option('na')} for one that stands for no "
            "answer."
        )
    return _move_to_front(category, order)


def _move_to_front(category: Category, first: list[int]) -> Category:
    """Return the category with the levels `first` at the front, and the rest in their order."""
    order = list(dict.fromkeys([*first, *range(len(category.levels))]))
    new_codes = np.argsort(order).tolist()  # the inverse of the permutation
    return regroup_levels(category, [category.levels[k] for k in order], new_codes)
