"""Options as values inside messages, and their spelling for whoever reads them.

Write `f"Give {option('cv', 5)}."`, and never the flag itself. The text then holds the option's name
and value as data, through any joining, saving and loading, until `spell` writes it for its reader:

    option("cv", 5)                  --cv 5                cv=5
    option("firth", True)            --firth               firth=True
    option("intercept", False)       --no-intercept        intercept=False
    option("cluster")                --cluster             cluster=
    option("penalty", "l1", "l2")    --penalty l1 or l2    penalty="l1" or "l2"

Nothing else in a message is altered, so a user's own text stays as it is.
"""

import json
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal, NamedTuple

WayIn = Literal["command", "python", "estimator"]
Setting = str | float | bool

# An option stands as JSON between two of these. It is a noncharacter, which Unicode sets aside for
# a program's own use.
_MARK = "\ufdd0"

_way_in: ContextVar[WayIn] = ContextVar("way_in", default="python")


class _Option(NamedTuple):
    """An option that a message names."""

    name: str  # as a Python keyword
    settings: list[Setting]  # none, or the value to give it, or some alternatives
    command: str | None  # if the message names the command too

    def write_flag(self) -> str:
        """Return the option as it is typed in a shell."""
        if self.settings and isinstance(self.settings[0], bool):
            flag = format_flag(self.name if self.settings[0] else f"no_{self.name}")
        elif self.settings:
            values = _join_alternatives([shlex.quote(str(each)) for each in self.settings])
            # A value that starts with a dash would be taken for another flag.
            separator = "=" if str(self.settings[0]).startswith("-") else " "
            flag = format_flag(self.name) + separator + values
        else:
            flag = format_flag(self.name)
        return f"{self.command} {flag}" if self.command else flag

    def write_keyword(self) -> str:
        """Return the option as it is written in Python."""
        if self.name == "json":
            return "to_dict()"
        keyword = f"{self.name}={_join_alternatives(list(map(_write_literal, self.settings)))}"
        return f"{self.command}({keyword})" if self.command else keyword


def option(name: str, *settings: Setting, command: str | None = None) -> str:
    """Return a piece of a message that names an option, with any value to give it."""
    return _MARK + json.dumps([name, settings, command]) + _MARK


def format_flag(name: str) -> str:
    """Return the command's flag for a Python keyword."""
    return "--" + name.replace("_", "-")


@contextmanager
def enter_by(way: WayIn) -> Iterator[None]:
    """Spell the messages of the work inside for this way in."""
    token = _way_in.set(way)
    try:
        yield
    finally:
        _way_in.reset(token)


def spell(message: str) -> str:
    """Return the message with its options written for the current way in."""
    if _MARK not in message:
        return message
    pieces = _split(message)
    way_in = _way_in.get()
    if way_in == "estimator":
        pieces = _drop_advice(pieces) or pieces
    write = _Option.write_flag if way_in == "command" else _Option.write_keyword
    return "".join(piece if isinstance(piece, str) else write(piece) for piece in pieces)


def _split(message: str) -> list[str | _Option]:
    """Return the message as its plain text and its options, in order."""
    first, *rest = message.split(_MARK)
    return [first, *map(_read_piece, rest)]


def _read_piece(text: str) -> str | _Option:
    """Return the option that the text between two marks holds, or else the text itself."""
    try:
        decoded = json.loads(text)
    except (ValueError, RecursionError):
        return text
    match decoded:
        case [str(name), list(settings), str() | None as command]:
            return _Option(name, settings, command)
    return text


def _drop_advice(pieces: list[str | _Option]) -> list[str | _Option]:
    """Return the sentences that name no option, as an estimator has none of ours. In place of a
    penalty, advise the estimator's own C."""
    text = "".join(piece if isinstance(piece, str) else _MARK for piece in pieces)
    sentences = text.removesuffix(".").split(". ")
    kept = [f"{sentence}." for sentence in sentences if _MARK not in sentence]
    if any(isinstance(piece, _Option) and piece.name == "penalty" for piece in pieces):
        kept.append("Give a smaller, finite C.")
    return [" ".join(kept)] if kept else []


def _join_alternatives(words: list[str]) -> str:
    """Return "a", "a or b" or "a, b or c"."""
    if len(words) < 2:
        return "".join(words)
    return f"{', '.join(words[:-1])} or {words[-1]}"


def _write_literal(setting: Setting) -> str:
    """Return a value as Python code, in double quotes where those need no escapes."""
    literal = repr(setting)
    if isinstance(setting, str) and '"' not in literal:
        return f'"{literal[1:-1]}"'
    return literal
