"""Parts on disk: only the few that threads are working on are in memory."""

import pickle
import tempfile
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from logitkit import progress
from logitkit.engine.blocks.memory import Memory, Threads
from logitkit.engine.blocks.source import Part, Result, Source, Split, gather_pieces
from logitkit.errors import InputError


class Stream(Source[Part]):
    """`loaders` starts a pass, giving a function for each part that a thread calls to get it.

    Parts are kept on disk, unless they all `fit` in memory.
    """

    def __init__(
        self, loaders: Callable[[], Iterable[Callable[[], Part]]], runner: Threads, fits: bool
    ):
        self.loaders, self.runner, self.fits = loaders, runner, fits

    def each(self, function: Callable[[Part], Result]) -> Iterator[Result]:
        def work(load: Callable[[], Any]) -> tuple[int, Result]:
            part = load()
            return len(part.lines), function(part)

        started, rows = time.perf_counter(), 0
        for count, result in self.runner.run(work, self.loaders()):
            rows += count
            progress.passing(rows, time.perf_counter() - started)
            yield result
        progress.passed(rows)

    def map(self, function: Callable[[Part], Result]) -> Source[Result]:
        return _Mapped(self, function)

    def keep(self) -> Source[Part]:
        return (
            Memory(list(self.each(lambda part: part)), self.runner) if self.fits else _Cached(self)
        )

    def shuffled(self, split: Split[Part], join: Callable[[list[Any]], Result]) -> Source[Result]:
        with _explain_write_errors():
            spool = _Spool()
            starts = gather_pieces(
                {k: spool.write(piece) for k, piece in pieces.items()}
                for pieces in self.each(split)
            )

        def loaders() -> Iterator[Callable[[], Result]]:
            return (partial(join, list(map(spool.read, each))) for each in starts)

        return Stream(loaders, self.runner, self.fits)


class _Mapped(Stream[Part]):
    def __init__(self, parent: Stream[Any], function: Callable[[Any], Part]) -> None:
        self.parent = parent
        self.function = function
        self.runner = parent.runner
        self.fits = parent.fits

    def each(self, function: Callable[[Part], Result]) -> Iterator[Result]:
        return self.parent.each(lambda part: function(self.function(part)))


class _Cached(Stream[Part]):
    """Writes its parts down during its first pass, and reads them back in the later ones."""

    def __init__(self, parent: Stream[Part]) -> None:
        self.parent: Source[Part] | None = parent
        self.runner, self.fits = parent.runner, False

    def each(self, function: Callable[[Part], Result]) -> Iterator[Result]:
        if self.parent is None:
            yield from super().each(function)
            return
        with _explain_write_errors():
            spool, starts = _Spool(), []
            for part, result in self.parent.each(lambda part: (part, function(part))):
                starts.append(spool.write(part))
                yield result
        self.parent = None
        self.loaders = lambda: (partial(lambda part: part, spool.read(at)) for at in starts)


class _Spool:
    """A file with no name, so no one else can open it, and it goes however the process ends."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile(prefix="logitkit-", buffering=0)  # noqa: SIM115
        weakref.finalize(self, self.file.close)

    def write(self, part: object) -> int:
        """Append the part, and return the offset to read it from."""
        start = self.file.tell()
        with open(self.file.fileno(), "wb", closefd=False) as writer:
            pickle.dump(part, writer, protocol=5)
        return start

    def read(self, start: int) -> Any:
        self.file.seek(start)
        return pickle.load(self.file)


@contextmanager
def _explain_write_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write the temporary cache in {tempfile.gettempdir()}: {error.strerror}. "
            "Free some space there, or set TMPDIR to a folder on a larger disk."
        ) from error
