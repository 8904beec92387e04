"""The names of a matrix's columns, which may be millions, and so are made only when needed."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, TypeVar

import numpy as np

from logitkit.engine.linalg import Array

MOST_LISTED = 1_000  # columns, past which nothing is made for each of them in a fit
Item = TypeVar("Item")


class Lazy(Sequence[Item]):
    """A list whose items are made as they are read."""

    def item(self, k: int) -> Item:
        raise NotImplementedError

    def __getitem__(self, at: Any) -> Any:
        chosen = range(len(self))[at]
        return list(map(self.item, chosen)) if isinstance(at, slice) else self.item(chosen)

    def __iter__(self) -> Iterator[Item]:
        return map(self.item, range(len(self)))

    def __eq__(self, other: Any) -> bool:
        if type(other) is type(self) and vars(other) == vars(self):
            return True
        return isinstance(other, Sequence) and len(self) == len(other) and [*self] == [*other]

    def __repr__(self) -> str:
        return repr(list(self))


class Numbered(Lazy[str]):
    """The names `before`, then x followed by each of the `numbers`, then those `after`."""

    def __init__(self, numbers: range, before: Sequence[str] = (), after: Sequence[str] = ()):
        self.numbers, self.before, self.after = numbers, tuple(before), tuple(after)

    def __len__(self) -> int:
        return len(self.before) + len(self.numbers) + len(self.after)

    def item(self, k: int) -> str:
        if (k := k - len(self.before)) < 0:
            return self.before[k]
        return f"x{self.numbers[k]}" if k < len(self.numbers) else self.after[k - len(self.numbers)]

    def __iter__(self) -> Iterator[str]:
        return chain(self.before, map("x{}".format, self.numbers), self.after)

    def __contains__(self, name: object) -> bool:
        return name in self.before or name in self.after or self.number_of(name) in self.numbers

    def number_of(self, name: object) -> int:
        """Return the number in a name such as x12, or −1 for a name of another form."""
        match = isinstance(name, str) and re.fullmatch("x(0|[1-9][0-9]{0,17})", name)
        return int(match[1]) if match else -1


@dataclass(frozen=True, eq=False)
class _Places(Mapping[str, int]):
    names: Numbered

    def __len__(self) -> int:
        return len(self.names)

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __getitem__(self, name: str) -> int:
        if name not in self.names:
            raise KeyError(name)
        return self.names.number_of(name) - self.names.numbers.start


def make_numbered_names(first: int, last: int) -> Sequence[str]:
    names = Numbered(range(first, last + 1))
    return names if len(names) > MOST_LISTED else list(names)


def join_names(before: Sequence[str], names: Sequence[str], after: Sequence[str]) -> Sequence[str]:
    if isinstance(names, Numbered):
        return Numbered(names.numbers, (*before, *names.before), (*names.after, *after))
    return [*before, *names, *after]


def exclude_names(names: Sequence[str], unwanted: Collection[str | None]) -> Sequence[str]:
    if isinstance(names, Numbered) and not any(n in Numbered(names.numbers) for n in unwanted):
        ends = (exclude_names(end, unwanted) for end in (names.before, names.after))
        return Numbered(names.numbers, *ends)
    return [name for name in names if name not in unwanted]


def make_name_set(names: Sequence[str]) -> Collection[str]:
    """Return the same names in a collection with a fast membership test."""
    return names if isinstance(names, Numbered) else set(names)


def index_names(names: Sequence[str]) -> Mapping[str, int]:
    if isinstance(names, Numbered) and len(names) == len(names.numbers):
        return _Places(names)
    return {name: j for j, name in enumerate(names)}


def find_positions(position: Mapping[str, int], names: Sequence[str]) -> Array | slice:
    """Return the column indexes of these numeric features, or a slice if they are all of them."""
    if len(names) == len(position) and names == getattr(position, "names", None):
        return slice(None)
    return np.fromiter(map(position.__getitem__, names), int)
