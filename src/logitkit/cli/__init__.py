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


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and give its exit status."""
    command, settings = parse(arguments)
    try:
        with warnings.catch_warnings(), show_status_line(), enter_by("command"):
            warnings.simplefilter("ignore", FitWarning)  # the summary says it first
            warnings.filterwarnings("ignore", "Glyph .* missing from")
            output, message = _find_command(command)(**settings)
        sys.stdout.write(output and output + "\n")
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
    for line in lines:
        print("".join(c if c.isprintable() else repr(c)[1:-1] for c in line), file=sys.stderr)


class _WithoutPandas:
    """Arrow imports pandas wherever it is installed, which would double a small fit's time.

    Only the reader of R's files needs it.
    """

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "pandas" and "rdata" not in sys.modules:
            raise ModuleNotFoundError("The logitkit command does not use pandas.", name=name)


def _interrupt(number: int, frame: object) -> None:
    logging.disable()  # a cluster's client would report each task that is cut off
    raise KeyboardInterrupt


def run() -> None:
    """The entry point: `main`, with what only a whole process may do."""
    # What is redirected is the same bytes in every locale, and on Windows.
    redirected = {} if sys.stdout.isatty() else {"encoding": "utf-8", "newline": "\n"}
    sys.stdout.reconfigure(errors="backslashreplace", **redirected)  # type: ignore[union-attr]
    atexit.register(gc.freeze)  # or the exit would search every object for cycles
    signal.signal(signal.SIGINT, _interrupt)
    for ending in (s for s in signal.Signals if s.name in ("SIGTERM", "SIGHUP", "SIGQUIT")):
        if signal.getsignal(ending) != signal.SIG_IGN:  # as it is under nohup
            signal.signal(ending, lambda number, _: sys.exit(128 + number))  # to clear up first
    if not any(argument.startswith(("--workers", "--scheduler")) for argument in sys.argv):
        sys.meta_path.insert(0, _WithoutPandas())
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        _say(["logitkit: Stopped."])
        sys.exit(130)
    except OSError as error:  # standard output was closed, as by head, or its disk is full
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        _say(
            [] if isinstance(error, BrokenPipeError) else [f"logitkit: {error.strerror or error}."]
        )
        sys.exit(141 if isinstance(error, BrokenPipeError) else 1)
