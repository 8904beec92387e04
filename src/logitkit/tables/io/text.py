"""From a file's bytes to UTF-8."""

import codecs
import io
from collections.abc import Iterator
from functools import partial

from logitkit.errors import InputError
from logitkit.messages import option
from logitkit.tables.io.file import File

# The first bytes of a file, from which its encoding and its layout are judged.
SAMPLE = 2**22
# The encodings that can be detected. A user may name any other.
_ENCODINGS = [
    "ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252", "gb18030", "cp949",
    "cp932", "big5",
]  # fmt: skip


def detect_encoding(file: File) -> tuple[str, bytes]:
    """Return the encoding, given or detected, and the file's first bytes."""
    import chardet

    with file.open() as stream:
        sample = stream.read(SAMPLE)
    name = (
        file.options.encoding
        or chardet.detect(sample, max_bytes=SAMPLE, include_encodings=_ENCODINGS)["encoding"]
    )
    if not name:
        raise InputError(f"{file.name} is not text. Name its format with {option('format')}.")
    try:
        # Decoding, unlike a look-up, also refuses codecs that are not for text, such as base64.
        b"\n\n\n\n".decode(name, errors="replace")
    except LookupError:
        raise InputError(f"{option('encoding', name)} is no text encoding.") from None
    # A file that starts as ASCII may go on as UTF-8.
    return codecs.lookup(name).name.replace("ascii", "utf-8"), sample


def read_utf8_chunks(file: File, encoding: str | None) -> Iterator[bytes]:
    """Yield the file in chunks of UTF-8. An `encoding` of None means that it is UTF-8 already."""
    with file.open() as stream:
        if encoding is None:
            yield from iter(partial(stream.read, file.part_size), b"")
            return
        text = io.TextIOWrapper(stream, encoding)
        try:
            yield from (chunk.encode() for chunk in iter(partial(text.read, file.part_size), ""))
        except UnicodeError:
            raise InputError(
                f"{file.name} is not all {encoding} text. Name its encoding with "
                f"{option('encoding')}."
            ) from None
