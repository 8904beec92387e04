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

# The code of a cell that is missing, and so has no level.
GAP = -1
# The code of a label that the training rows did not have.
UNSEEN = -2

# These three are values of `exact_up_to`, the length up to which a label's case matters.
# Case matters in no label.
ANY_CASE = 0
# The default: case matters only in codes of one or two letters, such as the genotypes Aa and AA.
SHORT = 2
# Case is never ignored, as no cell is longer than this.
NEVER = limits.CELL

# The name of the level that rare labels are pooled in.
OTHER = "(other)"
# The name of the level that missing values are put in.
MISSING = "(missing)"

# A code of this magnitude or more is not converted to float32, where it might overflow.
_MAX_FLOAT32_CODE = 1e30
# A date this many days from 1970, or more, is shown as a number: the calendar starts in the year 1.
_MAX_DATE_DAYS = 7e5


class Number(
    msgspec.Struct, frozen=True, tag="number", tag_field="is", omit_defaults=True, gc=False
):
    """A numeric variable.

    Attributes:
        name: The column's name.
        low: Its least value in the training rows.
        high: Its greatest value in the training rows.
        mean: Its mean in the training rows.
        binary: Whether its training values are just 0 and 1.
        type: How its cells are read.
        fill: The value that is imputed for a missing one, if any is.
        origin: The value that is subtracted before its powers and products are taken.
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
    """Numeric variables that are stored as arrays, so that a wide matrix needs no object for each.

    Attributes:
        names: The variables' names.
        figures: Four arrays of shape (variables,): `Number`'s low, high, mean and binary.
        types: The type of each variable that does not have the default one.
    """

    def __init__(
        self, names: Sequence[str], figures: Sequence[Array], types: Mapping[str, ColumnType]
    ) -> None:
        self.names = names
        self.figures = figures
        self.types = types

    def __len__(self) -> int:
        return len(self.names)

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __getitem__(self, name: str) -> Number:
        return self.made[name]

    @cached_property
    def made(self) -> dict[str, Number]:
        """Each variable as a `Number`, by name. They are built on first use."""
        names = list(self.names)
        default_type = ColumnType()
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
    """A categorical variable.

    Attributes:
        name: The column's name.
        levels: The label of each level, the reference first. A level's *code* is its index here.
        counts: The number of training rows in each level.
        spellings: The code of each label as it was spelled in training; GAP for a missing value.
        type: How its cells are read.
        exact_up_to: Case is ignored in labels that are longer than this.
        other: The code of the level for rare or unseen labels, if there is one.
        missing: The code of the level for missing values, if there is one.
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
        """Return the code of each label, by its normal form."""
        by_key = {
            normalise_label(word, self.exact_up_to): code for word, code in self.spellings.items()
        }
        if self.type.kind != "code":
            return by_key
        # A code that was learned from a widened float32, 0.20000000298, is also that float: 0.2.
        by_value = {parse_float(word): code for word, code in by_key.items() if "." in word}
        by_float32 = {
            np.float32(value): code
            for value, code in by_value.items()
            if abs(value) < _MAX_FLOAT32_CODE
        }
        short_forms = {
            format_level(single): code
            for single, code in by_float32.items()
            if float(single) in by_value
        }
        return short_forms | by_key

    @cached_property
    def members(self) -> dict[str, str]:
        """Return the first spelling of each label that has a level, by its normal form, sorted."""
        # Of the spellings with one normal form, the last to be stored is kept; hence the reversal.
        words = (word for word, code in reversed(self.spellings.items()) if code >= 0)
        by_key = {normalise_label(word, self.exact_up_to): tidy(word) for word in words}
        return dict(sorted(by_key.items()))

    def find(self, word: str) -> int:
        """Return a label's level code; GAP if it means a missing value; or UNSEEN."""
        code = self.spellings.get(word)
        if code is not None:
            return code
        return self._by_key.get(normalise_label(word, self.exact_up_to), UNSEEN)

    def as_seen(self, labels: Labels) -> Array:
        """Return the code of each distinct label, shape (words,), with GAP and UNSEEN left in."""
        return np.where(labels.blank, GAP, np.array(list(map(self.find, labels.words)), np.int32))

    def settled(self, code: int) -> int:
        """Return the level that takes GAP or UNSEEN, if there is one; otherwise the code."""
        level = {GAP: self.missing, UNSEEN: self.other}.get(code)
        return code if level is None else level

    def codes(self, labels: Labels, dtype: DTypeLike = np.int32) -> Array:
        """Return each row's level code, shape (rows,); GAP or UNSEEN where it has no level."""
        code_by_word = np.array(list(map(self.settled, self.as_seen(labels).tolist()))).astype(
            dtype
        )
        return code_by_word.take(labels.codes)


Variable = Number | Category


def format_value(variable: Variable, value: float) -> str:
    """Return a value as text for display: as a date if the variable holds dates."""
    is_date = variable.type.kind == "date" and abs(value) < _MAX_DATE_DAYS
    return write_date(value) if is_date else format_level(float(value))


def tidy(word: str) -> str:
    """Return the word in Unicode NFC form, without padding, and with single spaces."""
    return " ".join(unicodedata.normalize("NFC", word).strip(PADDING).split())


def normalise_label(word: str, exact_up_to: int) -> str:
    """Return the normal form that all spellings of one level share.

    Case is folded only in words longer than `exact_up_to`. Under the default rule it is also folded
    in "No", which is a word and not a code, although it is short.
    """
    word = tidy(word)
    folded = unicodedata.normalize("NFKC", word).casefold()
    is_no = folded == "no" and exact_up_to == SHORT
    return folded if len(word) > exact_up_to or is_no else word
