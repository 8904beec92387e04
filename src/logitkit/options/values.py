"""The kinds of value that an option takes: how each is typed, described and checked."""

import csv
import math
import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import Field, dataclass, field
from numbers import Integral, Real
from typing import Any, NamedTuple, Self

from logitkit.errors import InputError
from logitkit.messages import option

_WIDE = {",": "，、", "=": "＝", ":": "："}
Pairs = Mapping[str, Any] | Sequence[str] | str


class Value(NamedTuple):
    """The values that an option takes: how they are typed, described and recognised."""

    metavar: str
    wanted: str
    accepts: Callable[[Any], bool]
    parse: Callable[[str], Any] = str
    repeats: bool = False

    def read(self, typed: str) -> Any:
        """Return the setting that this text on a command line gives, or None if it is invalid."""
        try:
            setting = self.parse(typed)
        except ValueError:
            return None
        return setting if self.accepts(setting) else None


def accept_one_of(*choices: str) -> Value:
    return Value("|".join(choices), "one of " + ", ".join(choices), lambda v: v in choices)


def accept_integers(low: int, high: float = math.inf) -> Value:
    wanted = f"a whole number from {low} " + ("up" if high == math.inf else f"to {high:,}")
    return Value("N", wanted, lambda v: isinstance(v, Integral) and low <= int(v) <= high, int)


def accept_numbers(wanted: str, within: Callable[[float], bool]) -> Value:
    return Value("X", wanted, lambda v: isinstance(v, Real) and within(float(v)), float)


def allow_auto(value: Value, *others: str) -> Value:
    words = ("auto", *others)
    return Value(
        "|".join([value.metavar, *words]),
        ", or ".join([value.wanted, *words]),
        lambda v: v in words or value.accepts(v),
        lambda text: text if text in words else value.parse(text),
    )


def accept_text(metavar: str, repeats: bool = False) -> Value:
    return Value(metavar, "text", lambda v: repeats or isinstance(v, str), repeats=repeats)


def accept_path(metavar: str) -> Value:
    return Value(metavar, "a path", lambda v: isinstance(v, str | os.PathLike))


def parse_size(size: str | int) -> int:
    """Bytes from "256MB", "1.5 GiB" or a plain count; 0 if it is none of these."""
    match = re.fullmatch(r"(\d+\.?\d*) *([kmgt]?)(i?)b?", str(size).strip().lower())
    if not match:
        return 0
    return int(float(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " "))


SWITCH = Value("", "True or False", lambda v: v in (True, False))
COLUMN = accept_text("COL")
POSITIVE = accept_numbers("a number above 0", lambda v: 0 < v < math.inf)
FRACTION = accept_numbers("a number from 0 to 1", lambda v: 0 <= v <= 1)
LEVEL = accept_numbers("between 0 and 1", lambda v: 0 < v < 1)
PLOT_FORMAT = accept_one_of("png", "svg", "pdf")
SIZE = Value("SIZE", "a size of 1MB or more, such as 256MB", lambda v: parse_size(v) >= 10**6)


def declare_option(group: str, value: Value, about: str, default: Any = None) -> Any:
    return field(default=default, metadata={"group": group, "value": value, "about": about})


@dataclass(frozen=True)
class Settings:
    """A frozen group of options. A field that is no `option` is set by the formula."""

    @classmethod
    def options(cls) -> list[Field[Any]]:
        return [entry for entry in cls.__dataclass_fields__.values() if entry.metadata]

    @classmethod
    def of(cls, keywords: Mapping[str, Any], **implied: Any) -> Self:
        """Check keywords as a user gave them. None stands for the default."""
        given = {name: setting for name, setting in keywords.items() if setting is not None}
        for name, setting in given.items():
            check(name, setting, cls.__dataclass_fields__[name].metadata["value"])
        return cls(**given, **implied)

    def list_given(self) -> list[str]:
        """Return the names of the options that are not at their defaults."""
        return list(select_options(vars(self), type(self)))


def check(name: str, setting: object, value: Value) -> None:
    if setting is not None and not value.accepts(setting):
        raise InputError(f"{option(name)} must be {value.wanted}, not {setting!r}.")


def select_options(keywords: Mapping[str, Any], *kinds: type[Settings]) -> dict[str, Any]:
    """Return the keywords that are options of these kinds, and not at their defaults."""
    return {
        entry.name: keywords[entry.name]
        for kind in kinds
        for entry in kind.options()
        if keywords.get(entry.name, entry.default) is not entry.default
    }


def list_texts(setting: Any) -> list[str]:
    """Return one value or a collection of them, as a list of texts."""
    one = isinstance(setting, str) or not isinstance(setting, Iterable)
    return [str(item) for item in ([setting] if one else setting)]


def clean_name(name: object) -> str:
    """Return a column's name without its padding, as every name is compared."""
    return " ".join(unicodedata.normalize("NFC", str(name)).replace("\ufeff", "").split())


def accept_wide(text: str, sign: str) -> str:
    """Return the text with a plain `sign` for each full-width one, unless it has a plain one."""
    return text if sign in text else text.translate(dict.fromkeys(map(ord, _WIDE[sign]), sign))


def split_list(text: str) -> list[str]:
    """Return the items between commas. One that has a comma itself goes in double quotes."""
    return next(csv.reader([accept_wide(text, ",")], skipinitialspace=True))


def parse_pairs(name: str, setting: Pairs) -> dict[str, Any]:
    """Return a value for each of some columns, given as a mapping or as "COL=VALUE" texts."""
    if isinstance(setting, Mapping):
        items = list(setting.items())
    elif lone := [item for item in list_texts(setting) if "=" not in accept_wide(item, "=")]:
        raise InputError(f"{option(name)} takes a column, = and a value, not {lone[0]!r}.")
    else:
        items = [accept_wide(item, "=").partition("=")[::2] for item in list_texts(setting)]
    by_column: dict[str, Any] = {}
    for column, value in items:
        if str(by_column.setdefault(clean_name(column), value)) != str(value):
            raise InputError(f"{option(name)} has two values for {clean_name(column)!r}. Give one.")
    return by_column
