"""One file to be read, with what its reader needs to know."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import BinaryIO, cast

from logitkit.errors import InputError
from logitkit.options import Reading
from logitkit.tables.layout import Expected


@dataclass(frozen=True)
class File:
    """`name` is what messages call it. `part_size` is the bytes to read at a time."""

    path: Path
    name: str
    in_folder: bool
    options: Reading
    expected: Expected
    part_size: int

    @property
    def place(self) -> str:
        return "line {}" + self.suffix

    @property
    def suffix(self) -> str:
        return f" of {self.name}" if self.in_folder else ""

    def read(self, offset: int, size: int) -> bytes:
        try:
            with self.path.open("rb") as stream:
                stream.seek(offset)
                return stream.read(size)
        except OSError as error:
            raise self.unreadable(error) from error

    def stamp(self) -> tuple[int, int]:
        try:
            status = self.path.stat()
        except OSError as error:
            raise self.unreadable(error) from error
        return status.st_size, status.st_mtime_ns

    @cached_property
    def gzipped(self) -> bool:
        return self.read(0, 2) == b"\x1f\x8b"

    @property
    def unpacked_size(self) -> int:
        return self.path.stat().st_size * (6 if self.gzipped else 1)

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        try:
            with gzip.open(self.path) if self.gzipped else self.path.open("rb") as stream:
                yield cast(BinaryIO, stream)
        except (OSError, EOFError, zlib.error) as error:
            raise self.unreadable(error) from error

    def unreadable(self, error: Exception, form: str = "") -> InputError:
        cause = str(getattr(error, "strerror", None) or error).splitlines()[0].rstrip(".")
        advice = " Check that it is whole, and that --format is right." if form else ""
        return InputError(f"Cannot read {self.name}{form and ' as '}{form}: {cause}.{advice}")
