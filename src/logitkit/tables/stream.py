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
    """A source that loads its parts anew in every pass.

    `loaders` starts a pass: it gives a function for each part, which one of the `runner`'s threads
    calls to load that part. `fits` says that all the parts fit in memory, in which case `keep`
    holds them there and not in a temporary file.
    """

    def __init__(
        self, loaders: Callable[[], Iterable[Callable[[], Part]]], runner: Threads, fits: bool
    ) -> None:
        self.loaders = loaders
        self.runner = runner
        self.fits = fits

    def each(self, function: Callable[[Part], Result]) -> Iterator[Result]:
        def work(load: Callable[[], Any]) -> tuple[int, Result]:
            part = load()
            return len(part.lines), function(part)

        started = time.perf_counter()
        rows = 0
        for count, result in self.runner.run(work, self.loaders()):
            rows += count
            progress.passing(rows, time.perf_counter() - started)
            yield result
        progress.passed(rows)

    def map(self, function: Callable[[Part], Result]) -> Source[Result]:
        return _Mapped(self, function)

    def keep(self) -> Source[Part]:
        if self.fits:
            return Memory(list(self.each(lambda part: part)), self.runner)
        return _Cached(self)

    def shuffled(self, split: Split[Part], join: Callable[[list[Any]], Result]) -> Source[Result]:
        """Write every piece to a temporary file, and return a stream that joins them from there."""
        with _explain_write_errors():
            spool = _Spool()
            offsets_by_part = gather_pieces(
                {new_part: spool.write(piece) for new_part, piece in pieces.items()}
                for pieces in self.each(split)
            )

        def loaders() -> Iterator[Callable[[], Result]]:
            # The file has one position, so it is read here and not by the runner's threads.
            return (partial(join, list(map(spool.read, offsets))) for offsets in offsets_by_part)

        return Stream(loaders, self.runner, self.fits)


class _Mapped(Stream[Part]):
    """A stream of a function's results on its parent's parts, which every pass computes anew."""

    def __init__(self, parent: Stream[Any], function: Callable[[Any], Part]) -> None:
        self.parent = parent
        self.function = function
        self.runner = parent.runner
        self.fits = parent.fits

    def each(self, function: Callable[[Part], Result]) -> Iterator[Result]:
        return self.parent.each(lambda part: function(self.function(part)))


class _Cached(Stream[Part]):
    """A stream that writes its parts to a file in its first pass, and reads them in later ones."""

    def __init__(self, parent: Stream[Part]) -> None:
        self.parent: Source[Part] | None = parent  # None once a whole pass has been written
        self.runner = parent.runner
        self.fits = False

    def each(self, function: Callable[[Part], Result]) -> Iterator[Result]:
        if self.parent is None:
            yield from super().each(function)
            return
        with _explain_write_errors():
            spool = _Spool()
            offsets = []
            for part, result in self.parent.each(lambda part: (part, function(part))):
                offsets.append(spool.write(part))
                yield result

        def loaders() -> Iterator[Callable[[], Part]]:
            # The file has one position, so it is read here and not by the runner's threads.
            return (partial(lambda part: part, spool.read(offset)) for offset in offsets)

        self.parent = None
        self.loaders = loaders


class _Spool:
    """A temporary file of pickled parts, which are all written before any is read.

    The file has no name, so no one else can open it, and it is removed however the process ends.
    """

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
