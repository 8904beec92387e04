"""Show what long work is doing: on one line of a terminal, or now and then in a log."""

import logging
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from logitkit.progress import log

# The seconds before the first status on a terminal, so that a quick command shows none.
_TERMINAL_DELAY = 1.0
# The seconds between updates of a terminal's status line.
_TERMINAL_INTERVAL = 0.1
# The seconds before the first status in a log, and between later ones.
_LOG_INTERVAL = 10.0
# Returns a terminal's cursor to the start of its line, and erases the line.
_ERASE_LINE = "\r\x1b[K"


class _Status(logging.Handler):
    """Writes progress to standard error. Statuses that come too fast are dropped.

    A record that is marked as a `notice` is never dropped: it gets a line of its own, once.

    Attributes:
        is_terminal: Whether standard error is a terminal, where a status replaces the last one.
        is_showing: Whether a status is on the terminal's current line.
        next_due: The time, by `time.monotonic`, from which another status may be written.
        notices: The notices that have been written.
    """

    def __init__(self) -> None:
        super().__init__(logging.INFO)
        self.is_terminal = sys.stderr.isatty()
        self.is_showing = False
        self.next_due = time.monotonic() + (_TERMINAL_DELAY if self.is_terminal else _LOG_INTERVAL)
        self.notices: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        text = "".join(filter(str.isprintable, record.getMessage()))
        if getattr(record, "notice", False):
            self._write_notice(text)
        elif time.monotonic() >= self.next_due:
            self._write_status(text)

    def _write_notice(self, text: str) -> None:
        if text not in self.notices:
            self.clear()
            print(text, file=sys.stderr, flush=True)
            self.notices.add(text)

    def _write_status(self, text: str) -> None:
        if not self.is_terminal:
            self.next_due = time.monotonic() + _LOG_INTERVAL
            print(text, file=sys.stderr, flush=True)
            return
        self.next_due = time.monotonic() + _TERMINAL_INTERVAL
        self.is_showing = True
        width = shutil.get_terminal_size().columns - 1  # a line that wrapped could not be erased
        print(_ERASE_LINE + text[:width], end="", file=sys.stderr, flush=True)

    def clear(self) -> None:
        """Erase any status from the terminal."""
        print(_ERASE_LINE if self.is_showing else "", end="", file=sys.stderr, flush=True)
        self.is_showing = False


@contextmanager
def show_status_line() -> Iterator[None]:
    """Show logitkit's progress on standard error while the block runs."""
    handler = _Status()
    previous_level = log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(previous_level)
        handler.clear()
