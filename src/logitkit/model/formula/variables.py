"""What a model knows of each column that it reads."""

import unicodedata
from collections.abc import Iterator, Mapping, Sequence, ValuesView
from functools import cached_property

import msgspec
import numpy as np
from numpy.typing import DTypeLike

from logitkit import limits
from logitkit.engine.linalg import Array
from logitkit.model.formula.sorting import parse_float
from logitkit.tables.io.cells import format_level
from logitkit.tables.io.dates import write_date
from logitkit.tables.io.numbers import PADDING
from logitkit.tables.table import Labels
from logitkit.tables.types import ColumnType

GAP, UNSEEN = -1, -2  # codes of cells that have no level
SHORT = 2  # letters in a code whose case may carry meaning
NEVER = limits.CELL
OTHER, MISSING = "(other)", "(missing)"


class Number(
    msgspec.Struct, frozen=True, tag="number", tag_field="is", omit_defaults=True, gc=False
):
    """A numeric variable, with its training range and mean.

    `fill`, if set, is imputed for a missing value. Powers are taken of the distance from `origin`.
    """

    name: str
    low: float
    high: float
    mean: float
    binary: bool = False
    type: ColumnType = ColumnType()
    fill: float | None = None
    origin: float = 0.0


class Numbers(Mapping[str, Number]):
    """Numeric variables, held as arrays: `figures` has their low, high, mean and binary."""

    def __init__(
        self, names: Sequence[str], figures: Sequence[Array], types: Mapping[str, ColumnType]
    ) -> None:
        self.names, self.figures, self.types = names, figures, types

    def __len__(self) -> int:
        return len(self.names)

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __getitem__(self, name: str) -> Number:
        return self.made[name]

    @cached_property
    def made(self) -> dict[str, Number]:
        """Each variable as a `Number`, by name. They are built on first use."""
        names, default_type = list(self.names), ColumnType()
        figures = [each.tolist() for each in self.figures]
        numbers = map(
            Number, names, *figures, (self.types.get(name, default_type) for name in names)
        )
        return dict(zip(names, numbers, strict=True))

    def values(self) -> ValuesView[Number]:
        """Return the variables, in order."""
        return self.made.values()


def collect_ranges(variables: Mapping[str, "Variable"]) -> tuple[Sequence[str], Array]:
    """Return the numeric variables' names, and their low, high and mean, shape (3, numbers)."""
    if isinstance(variables, Numbers):
        return variables.names, np.array(variables.figures[:3])
    numbers = [each for each in variables.values() if isinstance(each, Number)]
    figures = np.array([(each.low, each.high, each.mean) for each in numbers], float)
    return [each.name for each in numbers], figures.reshape(-1, 3).T


class Category(msgspec.Struct, frozen=True, tag="category", tag_field="is", dict=True):
    """A categorical variable, whose first level is the reference.

    `spellings` has the code of every label seen in training. Case is ignored in labels longer than
    `exact_up_to`. `other` is the level for rare or unseen labels, and `missing` that for missing
    values, if there are such levels.
    """

    name: str
    levels: list[str]
    counts: list[float]
    spellings: dict[str, int]
    type: ColumnType
    exact_up_to: int = SHORT
    other: int | None = None
    missing: int | None = None

    @cached_property
    def _by_key(self) -> dict[str, int]:
        by_key = {
            normalise_label(word, self.exact_up_to): code for word, code in self.spellings.items()
        }
        if self.type.kind != "code":
            return by_key
        # A code that was learned from a widened float32, 0.20000000298, is also that float: 0.2.
        values = {parse_float(word): code for word, code in by_key.items() if "." in word}
        singles = {np.float32(v): code for v, code in values.items() if abs(v) < 1e30}
        return {format_level(v): code for v, code in singles.items() if float(v) in values} | by_key

    @cached_property
    def members(self) -> dict[str, str]:
        """Return a spelling of each label that has a level, by its normal form, in that order."""
        words = (word for word, code in reversed(self.spellings.items()) if code >= 0)
        return dict(sorted({normalise_label(w, self.exact_up_to): tidy(w) for w in words}.items()))

    def find(self, word: str) -> int:
        """Return a label's level code; GAP if it means a missing value; or UNSEEN."""
        code = self.spellings.get(word)
        return (
            self._by_key.get(normalise_label(word, self.exact_up_to), UNSEEN)
            if code is None
            else code
        )

    def as_seen(self, labels: Labels) -> Array:
        """Return the code of each distinct label, shape (words,), with GAP and UNSEEN left in."""
        return np.where(labels.blank, GAP, np.array(list(map(self.find, labels.words)), np.int32))

    def settled(self, code: int) -> int:
        """Return the level that takes GAP or UNSEEN, if there is one; otherwise the code."""
        level = {GAP: self.missing, UNSEEN: self.other}.get(code)
        return code if level is None else level

    def codes(self, labels: Labels, dtype: DTypeLike = np.int32) -> Array:
        """Return each row's level code, shape (rows,); GAP or UNSEEN where it has no level."""
        known = np.array(list(map(self.settled, self.as_seen(labels).tolist()))).astype(dtype)
        return known.take(labels.codes)


Variable = Number | Category


def format_value(variable: Variable, value: float) -> str:
    """Return a value as text for display: as a date if the variable holds dates."""
    is_date = variable.type.kind == "date" and abs(value) < 7e5
    return write_date(value) if is_date else format_level(float(value))


def tidy(word: str) -> str:
    """Return the word in Unicode NFC form, without padding, and with single spaces."""
    return " ".join(unicodedata.normalize("NFC", word).strip(PADDING).split())


def normalise_label(word: str, exact_up_to: int) -> str:
    """Return the normal form that all spellings of one level share.

    Case is folded only in words longer than `exact_up_to`, and by default in "no".
    """
    word = tidy(word)
    folded = unicodedata.normalize("NFKC", word).casefold()
    plain_word = folded == "no" and exact_up_to == SHORT
    return folded if len(word) > exact_up_to or plain_word else word
