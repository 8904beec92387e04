"""The names of a matrix's columns, which may be millions, and so are made only when needed."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, TypeVar

import numpy as np

from logitkit.engine.linalg import Array

# With more columns than this, a fit makes no name or other object for each of them in advance.
MOST_LISTED = 1_000
Item = TypeVar("Item")


class Lazy(Sequence[Item]):
    """A list whose items are made as they are read."""

    def item(self, k: int) -> Item:
        """Return item k, for 0 ≤ k < len(self). A subclass defines this and `__len__`."""
        raise NotImplementedError

    def __getitem__(self, index: Any) -> Any:
        positions = range(len(self))[index]  # the range handles bounds and negative indexes
        return list(map(self.item, positions)) if isinstance(index, slice) else self.item(positions)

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
        self.numbers = numbers
        self.before = tuple(before)
        self.after = tuple(after)

    def __len__(self) -> int:
        return len(self.before) + len(self.numbers) + len(self.after)

    def item(self, k: int) -> str:
        if k < len(self.before):
            return self.before[k]
        k -= len(self.before)
        if k < len(self.numbers):
            return f"x{self.numbers[k]}"
        return self.after[k - len(self.numbers)]

    def __iter__(self) -> Iterator[str]:
        return chain(self.before, map("x{}".format, self.numbers), self.after)

    def __contains__(self, name: object) -> bool:
        return name in self.before or name in self.after or self.number_of(name) in self.numbers

    def number_of(self, name: object) -> int:
        """Return the number in a name such as x12, or −1 for a name of another form."""
        match = isinstance(name, str) and re.fullmatch("x(0|[1-9][0-9]{0,17})", name)
        return int(match[1]) if match else -1


@dataclass(frozen=True, eq=False)
class _Positions(Mapping[str, int]):
    """The position of each name, computed from its number. No names may come before or after."""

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
    """Return the names from x{first} to x{last}, as a list unless they are very many."""
    names = Numbered(range(first, last + 1))
    return names if len(names) > MOST_LISTED else list(names)


def join_names(before: Sequence[str], names: Sequence[str], after: Sequence[str]) -> Sequence[str]:
    """Return the three sequences as one, which is lazy if `names` is."""
    if isinstance(names, Numbered):
        return Numbered(names.numbers, (*before, *names.before), (*names.after, *after))
    return [*before, *names, *after]


def exclude_names(names: Sequence[str], unwanted: Collection[str | None]) -> Sequence[str]:
    """Return the other names. Lazy names stay lazy, unless a numbered one is unwanted."""
    if isinstance(names, Numbered):
        numbered = Numbered(names.numbers)
        if not any(name in numbered for name in unwanted):
            before = exclude_names(names.before, unwanted)
            after = exclude_names(names.after, unwanted)
            return Numbered(names.numbers, before, after)
    return [name for name in names if name not in unwanted]


def make_name_set(names: Sequence[str]) -> Collection[str]:
    """Return the same names in a collection with a fast membership test."""
    return names if isinstance(names, Numbered) else set(names)


def index_names(names: Sequence[str]) -> Mapping[str, int]:
    """Return the position of each name, without listing them if they are all numbered."""
    if isinstance(names, Numbered) and len(names) == len(names.numbers):
        return _Positions(names)
    return {name: j for j, name in enumerate(names)}


def find_positions(position: Mapping[str, int], names: Sequence[str]) -> Array | slice:
    """Return the column indexes of these numeric features, or a slice if they are all of them."""
    if len(names) == len(position) and names == getattr(position, "names", None):
        return slice(None)
    return np.fromiter(map(position.__getitem__, names), int)
