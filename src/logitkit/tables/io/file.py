"""One file to be read, with what its reader needs to know."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa

from logitkit.errors import InputError, format_list
from logitkit.messages import option
from logitkit.options import Reading
from logitkit.tables.io.layout import Expected

_PACKERS: dict[bytes, Any] = {rb"\x1f\x8b": gzip, rb"BZh\d1AY&SY": bz2, rb"\xfd7zXZ": lzma}
_PACKED = re.compile(r"\.(?:gz|bz2|xz)$")
_WORKBOOK = {"[Content_Types].xml", "mimetype"}  # the files that make a zip archive one
_LITTER = re.compile(r"(?:^|/)(?:\.|__MACOSX/)|/$")
_DOCUMENT = re.compile(
    r"(?:^|/)(?:(?:read.?me|licen[cs]e)(?:\.\w+)?|_[A-Z]+)$|\.(?:names|md|pdf)$", re.IGNORECASE
)
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, RuntimeError)


@dataclass(frozen=True)
class File:
    """`name` is what messages call it. `part_size` is the bytes to read at a time.

    What came through a pipe has no path to be opened by, and is `piped`: an Arrow buffer.
    """

    path: Path
    name: str
    in_folder: bool
    options: Reading
    expected: Expected
    part_size: int
    piped: Any = None

    def _open_raw(self) -> BinaryIO:
        if self.piped is None:
            return self.path.open("rb")
        return io.BufferedReader(pa.BufferReader(self.piped))

    @property
    def place(self) -> str:
        return "line {}" + self.suffix

    @property
    def suffix(self) -> str:
        return f" of {self.name}" if self.in_folder else ""

    def read(self, offset: int, size: int) -> bytes:
        try:
            with self._open_raw() as stream:
                stream.seek(offset)
                return stream.read(size)
        except OSError as error:
            raise self.unreadable(error) from error

    def stamp(self) -> tuple[int, int]:
        """Return the size, and the time of the last change."""
        if self.piped is not None:
            return len(self.piped), 0
        try:
            status = self.path.stat()
        except OSError as error:
            raise self.unreadable(error) from error
        return status.st_size, status.st_mtime_ns

    @cached_property
    def _packer(self) -> Any:
        start = self.read(0, 10)
        return next((module for mark, module in _PACKERS.items() if re.match(mark, start)), None)

    @cached_property
    def _member(self) -> str | None:
        """Return the one table in a zip archive."""
        if self.read(0, 4) != b"PK\x03\x04":
            return None
        try:
            with self._open_raw() as stream, zipfile.ZipFile(stream) as archive:
                names = archive.namelist()
        except _DAMAGE as error:
            raise self.unreadable(error, "a workbook or a zip archive") from error
        members = [name for name in names if not _LITTER.search(name)]
        tables = [name for name in members if not _DOCUMENT.search(name)] or members
        if _WORKBOOK.intersection(names):
            return None
        if len(tables) != 1:
            raise InputError(
                f"{self.name} must hold one table, but has {format_list(tables) or 'none'}. "
                "Unpack it, and name a file or the folder."
            )
        return tables[0]

    @property
    def packed(self) -> bool:
        return bool(self._packer or self._member)

    @property
    def ending(self) -> str:
        """Return the suffix of the table itself, such as .csv, inside any compression or
        archive."""
        return find_table_suffix(self._member or self.path.name)

    @property
    def unpacked_size(self) -> int:
        """Return the size in bytes, which is an estimate if the file is compressed."""
        return self.stamp()[0] * (8 if self.packed else 1)

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """Yield a stream of the table's bytes, decompressed."""
        try:
            with ExitStack() as stack:
                stream: Any = stack.enter_context(self._open_raw())
                if self._member:
                    stream = stack.enter_context(zipfile.ZipFile(stream)).open(self._member)
                elif self._packer:
                    stream = self._packer.open(stream)
                yield stack.enter_context(stream)
        except _DAMAGE as error:
            raise self.unreadable(error) from error

    def seekable(self) -> Path | BinaryIO:
        """Return the path, or a stream of the decompressed bytes, for a reader that seeks."""
        if not self.packed:
            return self.path if self.piped is None else self._open_raw()
        with self.open() as stream:
            return io.BytesIO(stream.read())

    def unreadable(self, error: Exception, form: str = "") -> InputError:
        cause = (
            (str(getattr(error, "strerror", None) or error) or "it is damaged")
            .splitlines()[0]
            .rstrip(".")
        )
        advice = f" Check that it is whole, and that {option('format')} is right." if form else ""
        return InputError(f"Cannot read {self.name}{form and ' as '}{form}: {cause}.{advice}")


def find_table_suffix(name: str) -> str:
    return Path(_PACKED.sub("", name.lower())).suffix
