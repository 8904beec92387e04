"""Who will read a message: which way they came in, and which of the words are their own."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal

WayIn = Literal["command", "python", "estimator"]

way_in: ContextVar[WayIn] = ContextVar("way_in", default="python")
# The current call's column names that look like flags. Some messages name a column unquoted.
flag_like_names: ContextVar[set[str] | None] = ContextVar("flag_like_names", default=None)


@contextmanager
def enter_by(way: WayIn) -> Iterator[None]:
    """Spell the messages of the work inside for this way in."""
    token = way_in.set(way)
    try:
        yield
    finally:
        way_in.reset(token)


def protect_name(name: str) -> None:
    """Keep a column's name from being taken for a flag in the current call's messages."""
    if "--" in name and (names := flag_like_names.get()) is not None:
        names.add(name)
