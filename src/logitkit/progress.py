"""What long work is doing now, reported through the logger `logitkit` at level INFO, and
shown as a bar in a notebook."""

import logging
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from html import escape
from typing import Any

from logitkit.messages import spell

log = logging.getLogger("logitkit")
_stages: ContextVar[tuple[str, ...]] = ContextVar("stages", default=())
_passes: ContextVar[int] = ContextVar("passes", default=0)
_last_beat: ContextVar[float] = ContextVar("last_beat", default=0.0)


class _Bar:
    """A progress bar in a notebook's cell. It appears after a second, and goes at the end."""

    def __init__(self) -> None:
        self.due = time.monotonic() + 1
        self.share: float | None = None
        self.display: Any = None

    def show(self, text: str, share: float | None) -> None:
        self.share = self.share if share is None else share
        if time.monotonic() < self.due:
            return
        from IPython.display import DisplayHandle

        value = "" if self.share is None else f' value="{self.share:.3f}"'
        content = {"text/html": f"<progress{value}></progress> {escape(text)}", "text/plain": text}
        if self.display:
            self.display.update(content, raw=True)
        else:
            self.display = DisplayHandle()
            self.display.display(content, raw=True)
        self.due = time.monotonic() + 0.2

    def clear(self) -> None:
        if self.display:
            self.display.update({"text/html": "", "text/plain": ""}, raw=True)


_bar: ContextVar[_Bar | None] = ContextVar("bar", default=None)
_is_printing: ContextVar[bool] = ContextVar("is_printing", default=False)


@contextmanager
def print_reports(is_wanted: bool) -> Iterator[None]:
    """Print every report that this thread makes inside, if that is wanted."""
    token = _is_printing.set(is_wanted)
    try:
        yield
    finally:
        _is_printing.reset(token)


def _is_in_notebook() -> bool:
    shell = "ipykernel" in sys.modules and sys.modules["IPython"].get_ipython()
    return bool(shell) and threading.current_thread() is threading.main_thread()


@contextmanager
def stage(name: str, share: float | None = None) -> Iterator[None]:
    """Name the work inside, which may have stages of its own. This `share` of the whole is done."""
    if not _stages.get() and _is_in_notebook():
        _bar.set(_Bar())
    token = _stages.set((*_stages.get(), name))
    report(share=share)
    try:
        yield
    finally:
        _stages.reset(token)
        if not _stages.get():
            _passes.set(0)
            if bar := _bar.get():
                bar.clear()
                _bar.set(None)


def report(*details: str, share: float | None = None) -> None:
    """Say what is being done now, within the present stages."""
    if details and _is_printing.get():
        print(": ".join([*_stages.get(), *details]) + "\n", end="", flush=True)  # as one write
    if bar := _bar.get():
        bar.show(": ".join([*_stages.get(), *details]), share)
    if log.isEnabledFor(logging.INFO):
        log.info(": ".join([*_stages.get(), *details]))


def beat() -> None:
    """Report from a loop that may be quick, at most ten times in a second."""
    if (now := time.monotonic()) > _last_beat.get() + 0.1:
        _last_beat.set(now)
        report()


def notice(text: str, level: int = logging.INFO) -> None:
    """Say something that the command prints at once, and only once."""
    log.log(level, spell(text), extra={"notice": True})


def passing(rows: int, seconds: float) -> None:
    report(
        f"pass {_passes.get() + 1}, {rows:,} rows, {rows / max(seconds, 1e-9):,.0f} rows a second"
    )


def passed(rows: int) -> None:
    """A pass over data that is not in memory has ended. The record carries its `rows`."""
    _passes.set(_passes.get() + 1)
    log.debug("Pass %d covered %d rows", _passes.get(), rows, extra={"rows": rows})
