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

# The module that decompresses a file, by a pattern for the file's first bytes.
_DECOMPRESSORS: dict[bytes, Any] = {rb"\x1f\x8b": gzip, rb"BZh\d1AY&SY": bz2, rb"\xfd7zXZ": lzma}
# The bytes that the longest of those patterns needs.
_SIGNATURE_BYTES = 10
_COMPRESSED_SUFFIX = re.compile(r"\.(?:gz|bz2|xz)$")
# A compressed file is assumed to unpack to this many times its size.
_COMPRESSION_RATIO = 8
_ZIP_SIGNATURE = b"PK\x03\x04"
# A zip archive with one of these members is a workbook, of Excel or of OpenDocument.
_WORKBOOK_MEMBERS = {"[Content_Types].xml", "mimetype"}
# Members of an archive that are never tables: hidden files, macOS's records, and folders.
_LITTER = re.compile(r"(?:^|/)(?:\.|__MACOSX/)|/$")
# Members that are taken to describe a table, unless there are no others.
_DOCUMENT = re.compile(
    r"(?:^|/)(?:(?:read.?me|licen[cs]e)(?:\.\w+)?|_[A-Z]+)$|\.(?:names|md|pdf)$", re.IGNORECASE
)
# What reading a damaged file raises. zipfile raises RuntimeError for an encrypted member.
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, RuntimeError)


@dataclass(frozen=True)
class File:
    """A file that may be compressed or in a zip archive, with the options for reading it."""

    path: Path
    name: str  # what messages call it
    in_folder: bool  # whether it is one of the parts in a folder
    options: Reading
    expected: Expected  # what the caller knows of its columns
    part_size: int  # the bytes to read at a time
    piped: Any = None  # an Arrow buffer of what came through a pipe, which is read in place of path

    def _open_raw(self) -> BinaryIO:
        if self.piped is None:
            return self.path.open("rb")
        return io.BufferedReader(pa.BufferReader(self.piped))

    @property
    def place(self) -> str:
        """Return the template for a line's location, such as "line {} of a.csv"."""
        return "line {}" + self.suffix

    @property
    def suffix(self) -> str:
        """Return the words that end a location. They name the file only if it is one of several."""
        return f" of {self.name}" if self.in_folder else ""

    def read(self, offset: int, size: int) -> bytes:
        """Return bytes as they are stored, without decompressing them."""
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
    def _decompressor(self) -> Any:
        """Return the module that decompresses the file, or None if it is not compressed."""
        start = self.read(0, _SIGNATURE_BYTES)
        for signature, module in _DECOMPRESSORS.items():
            if re.match(signature, start):
                return module
        return None

    @cached_property
    def _member(self) -> str | None:
        """Return the one table in a zip archive, or None for a workbook or any other file."""
        if self.read(0, len(_ZIP_SIGNATURE)) != _ZIP_SIGNATURE:
            return None
        try:
            with self._open_raw() as stream, zipfile.ZipFile(stream) as archive:
                names = archive.namelist()
        except _DAMAGE as error:
            raise self.unreadable(error, "a workbook or a zip archive") from error
        if _WORKBOOK_MEMBERS.intersection(names):
            return None
        members = [name for name in names if not _LITTER.search(name)]
        tables = [name for name in members if not _DOCUMENT.search(name)] or members
        if len(tables) != 1:
            raise InputError(
                f"{self.name} must hold one table, but has {format_list(tables) or 'none'}. "
                "Unpack it, and name a file or the folder."
            )
        return tables[0]

    @property
    def packed(self) -> bool:
        """Return whether the table is compressed or in an archive."""
        return bool(self._decompressor or self._member)

    @property
    def ending(self) -> str:
        """Return the suffix of the table itself, such as .csv, inside any compression or
        archive."""
        return find_table_suffix(self._member or self.path.name)

    @property
    def unpacked_size(self) -> int:
        """Return the size in bytes, which is an estimate if the file is compressed."""
        size, _ = self.stamp()
        return size * _COMPRESSION_RATIO if self.packed else size

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """Yield a stream of the table's bytes, decompressed."""
        try:
            with ExitStack() as stack:
                stream: Any = stack.enter_context(self._open_raw())
                if self._member:
                    stream = stack.enter_context(zipfile.ZipFile(stream)).open(self._member)
                elif self._decompressor:
                    stream = self._decompressor.open(stream)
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
        """Return the error to show for a reader's error. `form` is the format that was tried."""
        message = str(getattr(error, "strerror", None) or error) or "it is damaged"
        cause = message.splitlines()[0].rstrip(".")
        if not form:
            return InputError(f"Cannot read {self.name}: {cause}.")
        return InputError(
            f"Cannot read {self.name} as {form}: {cause}. Check that it is whole, and that "
            f"{option('format')} is right."
        )


def find_table_suffix(name: str) -> str:
    """Return a name's suffix in lower case, under any compression: .csv for A.CSV.gz."""
    return Path(_COMPRESSED_SUFFIX.sub("", name.lower())).suffix
