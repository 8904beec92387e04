"""Open a file, or a folder of parts, with the reader for its format."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from logitkit.errors import InputError, format_list, quote
from logitkit.messages import option
from logitkit.tables.io import arrow_files
from logitkit.tables.io.arff import open_arff
from logitkit.tables.io.cells import Input, Part, Piece, from_arrow
from logitkit.tables.io.delimited import open_delimited
from logitkit.tables.io.file import File, find_table_suffix
from logitkit.tables.io.json import open_json, open_json_lines
from logitkit.tables.io.labelled import open_labelled
from logitkit.tables.io.libsvm import open_libsvm
from logitkit.tables.io.r_data import open_r_data
from logitkit.tables.io.workbook import open_workbook

_SUFFIXES = {
    "csv": (".csv", ".tsv", ".txt", ".data", ".dat", ".psv", ".tab"),
    "parquet": (".parquet", ".pq"),
    "xlsx": (".xlsx", ".xlsm", ".xls", ".ods"),
    "feather": (".feather", ".arrow", ".arrows", ".ipc"),
    "json": (".json",),
    "jsonl": (".jsonl", ".ndjson"),
    "r": (".rds", ".rdata", ".rda"),
    "libsvm": (".libsvm", ".svm"),
    "stata": (".dta",),
    "spss": (".sav", ".zsav", ".por"),
    "sas": (".sas7bdat", ".xpt"),
    "arff": (".arff",),
}
_FORMAT_BY_SUFFIX = {suffix: name for name, suffixes in _SUFFIXES.items() for suffix in suffixes}
# The first bytes that identify a format, whatever the file's suffix.
_FORMAT_BY_SIGNATURE = {
    b"PAR1": "parquet",
    b"PK\x03\x04": "xlsx",
    b"$FL2": "spss",
    b"$FL3": "spss",
    b"ARROW1\0\0": "feather",
    b"X\n\0\0": "r",
    b"RDX2\n": "r",
    b"RDX3\n": "r",
}
# The start of a JSON object or of an array of them, after any byte order mark.
_JSON_START = re.compile(rb'(?:\xef\xbb\xbf)?\s*(?:\[\s*)?\{\s*"')
# The bytes that are read to identify a format.
_START_BYTES = 64
# The most new notes that each later file of a folder adds.
_NOTES_PER_FILE = 10
# What Hive, Spark and Arrow write in a folder's name for a missing value.
_MISSING_KEY = "__HIVE_DEFAULT_PARTITION__"


def list_files(request: File) -> list[File]:
    """Return the file itself, or the parts in a folder and its subfolders, sorted by name."""
    folder = request.path
    if request.piped is not None:
        return [request]
    if not folder.exists():
        raise InputError(f"There is no file {request.name}. Check the name and the folder.")
    if not folder.is_dir():
        return [request]
    files = []
    for path in sorted(folder.rglob("*")):
        inside = path.relative_to(folder)
        if not path.is_file() or _is_hidden(inside):
            continue
        suffix = find_table_suffix(path.name)
        if not (request.options.format or suffix in _FORMAT_BY_SUFFIX or suffix == ".zip"):
            raise InputError(
                f"The folder {request.name} holds {inside}, which is no known kind of table. "
                f"Move it out, or name the format of all the parts with {option('format')}."
            )
        files.append(replace(request, path=path, name=inside.as_posix(), in_folder=True))
    if not files:
        raise InputError(f"The folder {request.name} is empty: it has no tables to read.")
    return files


def _is_hidden(path: Path) -> bool:
    """Return whether a path within a folder of parts is to be skipped.

    Spark and Arrow keep their own records under names such as _SUCCESS and _delta_log. A file whose
    name starts with an underscore is still read if it has the suffix of a table other than JSON.
    """
    if any(folder.startswith((".", "_")) for folder in path.parent.parts):
        return True
    is_table = _FORMAT_BY_SUFFIX.get(find_table_suffix(path.name)) not in (None, "json")
    return path.name.startswith(".") or (path.name.startswith("_") and not is_table)


def _choose_format(file: File) -> str:
    """Return the format that the user named, or that the first bytes or else the suffix show."""
    with file.open() as stream:
        start = stream.read(_START_BYTES)
    if file.options.format:
        return file.options.format
    for signature, form in _FORMAT_BY_SIGNATURE.items():
        if start.startswith(signature):
            return form
    return _FORMAT_BY_SUFFIX.get(file.ending, "json" if _JSON_START.match(start) else "csv")


def _open_file(file: File, for_cluster: bool) -> Input:
    """Return the table in one file, with pieces that refuse to be read if the file changes."""
    form = _choose_format(file)
    if file.ending in (".tar", ".tgz"):
        raise InputError(f"{file.name} is a tar archive. Unpack it, and name a file or the folder.")
    file.options.check_apply_to(form)
    if form == "libsvm" and (file.in_folder or for_cluster):
        raise InputError("LIBSVM data is read as one file, into this machine's memory.")
    readers: dict[str, Callable[[File], Input]] = {
        "csv": open_delimited,
        "arff": open_arff,
        "xlsx": open_workbook,
        "parquet": partial(arrow_files.open_parquet, whole_groups=for_cluster),
        "feather": arrow_files.open_feather,
        "json": open_json,
        "jsonl": open_json_lines,
        "r": open_r_data,
        "libsvm": open_libsvm,
    }
    stamp = file.stamp()
    read = readers.get(form, partial(open_labelled, package=form))  # Stata, SPSS and SAS are left
    opened = read(file)
    pieces = (partial(_read_if_unchanged, piece, file, stamp) for piece in opened.pieces)
    return replace(opened, pieces=pieces)


def _read_if_unchanged(piece: Piece, file: File, stamp: object) -> Part:
    """Return the piece's part, unless the file has changed since its `stamp` was taken.

    The check is made even if reading fails, because a change is then the likely cause.
    """
    try:
        return piece()
    finally:
        if file.stamp() != stamp:
            raise InputError(
                f"{file.name} changed while it was being read. Wait until it is complete, or "
                "use a copy."
            )


def open_files(files: list[File], for_cluster: bool) -> Input:
    """Return the files as one table. Later ones are opened as they are reached, and must have the
    first one's columns."""
    files = [file for file in files if _measure_file(file)] or files  # an empty file has no header
    first = _open_file(files[0], for_cluster)
    if not files[0].in_folder:
        return first
    keys = list(_parse_folder_keys(files[0]))

    def pieces() -> Iterator[Piece]:
        for file in files:
            try:
                opened = first if file is files[0] else _open_file(file, for_cluster)
            except InputError as error:
                raise InputError(f"In {file.name}: {error.message}") from error
            file_keys = _parse_folder_keys(file)
            differing = {*opened.names, *file_keys} ^ {*first.names, *keys}
            if differing:
                raise InputError(
                    f"{file.name} and {files[0].name} differ in the columns "
                    f"{format_list(map(quote, sorted(differing)))}. Every part must have the same "
                    "ones."
                )
            # The table that is returned shares this list, so it gains the notes as it is read.
            new_notes = [note for note in opened.notes if note not in first.notes]
            first.notes += new_notes[:_NOTES_PER_FILE]
            yield from (partial(_read_with_keys, piece, file_keys) for piece in opened.pieces)

    # The other files are assumed to need as much memory for each stored byte as the first.
    stored_sizes = [_measure_file(file) for file in files]
    size = first.size * sum(stored_sizes) // max(stored_sizes[0], 1)
    names = [*(key for key in keys if key not in first.names), *first.names]
    return replace(first, names=names, pieces=pieces(), size=size)


def _measure_file(file: File) -> int:
    """Return the bytes that a file takes as it is stored."""
    size, _ = file.stamp()
    return size


def _parse_folder_keys(file: File) -> dict[str, str]:
    """Return the columns that Spark and Arrow keep in folder names, such as year=2024."""
    keys = {}
    for folder in Path(file.name).parent.parts:
        key, equals_sign, value = folder.partition("=")
        if equals_sign:
            keys[unquote(key)] = unquote(value).replace(_MISSING_KEY, "")
    return keys


def _read_with_keys(piece: Piece, keys: dict[str, str]) -> Part:
    """Return the piece's part, with a constant column for each folder key that it lacks."""
    part = piece()
    added = {key: from_arrow(pa.repeat(value, len(part.lines))) for key, value in keys.items()}
    return replace(part, columns=added | part.columns, original=None) if keys else part
