"""The command: results to standard output, progress and messages to standard error."""

import atexit
import gc
import logging
import os
import signal
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import cast

from logitkit.cli.arguments import FEATURE_COMMANDS, parse
from logitkit.cli.status import show_status_line
from logitkit.errors import FitWarning, InputError
from logitkit.messages import enter_by, spell
from logitkit.options.commands import Printed

# A shell reports a process that a signal ended by this plus the signal's number.
_SIGNAL_STATUS = 128
# The exit status after Ctrl-C, which is SIGINT, 2.
_INTERRUPTED_STATUS = _SIGNAL_STATUS + 2
# The exit status after the reader of standard output has gone, which is SIGPIPE, 13.
_BROKEN_PIPE_STATUS = _SIGNAL_STATUS + 13


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    command, settings = parse(arguments)
    try:
        with warnings.catch_warnings(), show_status_line(), enter_by("command"):
            warnings.simplefilter("ignore", FitWarning)  # the summary says it first
            warnings.filterwarnings("ignore", "Glyph .* missing from")
            output, message = _find_command(command)(**settings)
        if output:
            sys.stdout.write(output + "\n")
        sys.stdout.flush()
        _say(message)
    except InputError as error:
        with enter_by("command"):
            _say([f"logitkit: {spell(error.message)}"])
        return 1
    except MemoryError:
        _say(["logitkit: Out of memory. Stream the data with --memory 256MB, or fit fewer terms."])
        return 1
    return 0


def _find_command(name: str) -> Callable[..., Printed]:
    """Return the function that runs a command. This loads the numerical libraries."""
    if name in FEATURE_COMMANDS:
        return FEATURE_COMMANDS[name].run
    from logitkit.cli import commands

    return cast(Callable[..., Printed], getattr(commands, name))


def _say(lines: list[str]) -> None:
    """Print to standard error, escaping any control characters that came from the data."""
    for line in lines:
        print("".join(c if c.isprintable() else repr(c)[1:-1] for c in line), file=sys.stderr)


class _WithoutPandas:
    """An import hook that makes pandas appear not to be installed.

    Arrow imports pandas wherever it is installed, which would double a small fit's time. Only the
    reader of R's files, rdata, needs it.
    """

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "pandas" and "rdata" not in sys.modules:
            raise ModuleNotFoundError("The logitkit command does not use pandas.", name=name)


def _interrupt(number: int, frame: object) -> None:
    logging.disable()  # a cluster's client would report each task that is cut off
    raise KeyboardInterrupt


def _handle_signals() -> None:
    """Turn the signals that end a process into exceptions, so that it clears up first."""
    signal.signal(signal.SIGINT, _interrupt)
    # They are looked up by name, as Windows lacks some of them.
    for ending in signal.Signals:
        if ending.name not in ("SIGTERM", "SIGHUP", "SIGQUIT"):
            continue
        if signal.getsignal(ending) != signal.SIG_IGN:  # one that nohup ignores stays ignored
            signal.signal(ending, lambda number, _: sys.exit(_SIGNAL_STATUS + number))


def run() -> None:
    """Run `main` as a whole process, with changes to global state that a library may not make."""
    # Redirected output is the same bytes in every locale, and on Windows.
    redirected = {} if sys.stdout.isatty() else {"encoding": "utf-8", "newline": "\n"}
    sys.stdout.reconfigure(errors="backslashreplace", **redirected)  # type: ignore[union-attr]
    atexit.register(gc.freeze)  # or the exit would search every object for cycles
    _handle_signals()
    uses_dask = any(argument.startswith(("--workers", "--scheduler")) for argument in sys.argv)
    if not uses_dask:
        sys.meta_path.insert(0, _WithoutPandas())
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        _say(["logitkit: Stopped."])
        sys.exit(_INTERRUPTED_STATUS)
    except OSError as error:  # standard output was closed, as by head, or its disk is full
        # Python flushes standard output as it exits, which must not fail a second time.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            sys.exit(_BROKEN_PIPE_STATUS)
        _say([f"logitkit: {error.strerror or error}."])
        sys.exit(1)
