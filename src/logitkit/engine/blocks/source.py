"""Sources of parts of the rows. Work is a pure function of each part, whose results merge."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from typing import Any, Generic, TypeVar

Part = TypeVar("Part", covariant=True)
Result = TypeVar("Result")
Split = Callable[[Part], dict[int, Any]]  # a part's pieces, by the new part that each goes to


def merge(a: Any, b: Any) -> Any:
    """Combine the results of two parts.

    None stands for no result. A value with a `merge` method combines itself. Tuples and plain dicts
    are merged item by item, and anything else is added.
    """
    if a is None:
        return b
    if b is None:
        return a
    if hasattr(a, "merge"):
        return a.merge(b)
    if isinstance(a, tuple):
        items = map(merge, a, b)
        is_named_tuple = hasattr(a, "_fields")
        return type(a)(*items) if is_named_tuple else tuple(items)
    if type(a) is dict:
        return a | {key: merge(a.get(key), value) for key, value in b.items()}
    return a + b


class Source(ABC, Generic[Part]):
    """Holds parts, in a fixed order, in memory, on disk or on a cluster."""

    in_memory = False

    @abstractmethod
    def each(self, function: Callable[[Part], Result]) -> Iterator[Result]:
        """Yield the function's result for every part, in order."""

    @abstractmethod
    def map(self, function: Callable[[Part], Result]) -> "Source[Result]":
        """Return a source of the function's results, which it may compute anew in every pass."""

    def share(self, function: Callable[[Any], Result], items: list[Any]) -> Iterator[Result]:
        """Yield the function's result for each item, in order, using the source's threads if it has
        any. The items need not be its parts."""
        return map(function, items)

    def keep(self) -> "Source[Part]":
        """Return a source of the same parts that computes them only once."""
        return self

    def shuffled(self, split: Split[Part], join: Callable[[list[Any]], Result]) -> "Source[Result]":
        """Return new parts, each joined from the pieces that `split` sends to it, in order."""
        raise NotImplementedError

    def reduce(self, function: Callable[[Part], Result]) -> Result:
        """Merge the results in the parts' order, so that timing cannot change a bit of them."""
        return reduce(merge, self.each(function))


class OnePart(Source[Part]):
    """A single part in memory, such as a small problem that a solver makes for itself."""

    in_memory = True

    def __init__(self, part: Part) -> None:
        self.part = part

    def each(self, function: Callable[[Part], Result]) -> Iterator[Result]:
        yield function(self.part)

    def map(self, function: Callable[[Part], Result]) -> "OnePart[Result]":
        return OnePart(function(self.part))


def gather_pieces(splits: Iterable[dict[int, Result]]) -> list[list[Result]]:
    """Return the pieces of each new part, in order, given how each old part was split."""
    pieces = defaultdict[int, list[Result]](list)
    for split in splits:
        for k, piece in split.items():
            pieces[k].append(piece)
    return [pieces[k] for k in sorted(pieces)]
