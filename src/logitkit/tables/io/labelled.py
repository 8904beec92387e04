"""Stata, SPSS and SAS files. Declared missing codes are missing, and value labels are levels."""

import math
import struct
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from logitkit.tables.io.cells import Cells, Input, Part, from_numpy, from_objects
from logitkit.tables.io.display_formats import read_times
from logitkit.tables.io.file import File
from logitkit.tables.io.layout import resolve_column_names
from logitkit.tables.io.value_labels import attach_labels

# The pyreadstat function for each package's files,
_READERS = {"stata": "read_dta", "spss": "read_sav", "sas": "read_sas7bdat"}
# and for the suffixes of the portable formats of SPSS and SAS.
_PORTABLE = {".por": "read_por", ".xpt": "read_xport"}

# In an SPSS header, the offset of the layout code, a 32-bit integer that is 2 or 3.
_LAYOUT_CODE_OFFSET = 64
# The offset of the 32-bit integer that gives the slot of the weights.
_WEIGHT_SLOT_OFFSET = 76
# SPSS stores a row in slots of this many bytes: one for a number, and several for a string.
_SLOT_BYTES = 8
# A string that is longer than this is stored in segments.
_LONGEST_PLAIN_STRING = 255
# Each full segment accounts for this many of the string's bytes,
_SEGMENT_BYTES = 252
# and takes this many slots.
_SEGMENT_SLOTS = 32


def open_labelled(file: File, package: str) -> Input:
    """Return the table in a file of this `package`: "stata", "spss" or "sas"."""
    import pyreadstat

    damage = (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError, OverflowError)
    read = getattr(pyreadstat, _PORTABLE.get(file.ending, _READERS[package]))
    options: dict[str, Any] = {"output_format": "dict"}
    if file.options.encoding:
        options["encoding"] = file.options.encoding
    try:
        values, metadata = read(file.seekable(), disable_datetime_conversion=True, **options)
    except damage as error:
        raise file.unreadable(error, f"a {package} file") from error

    value_labels = metadata.variable_value_labels
    notes = []
    catalogue = _find_catalogue(file) if package == "sas" else None
    if catalogue:
        try:
            _, catalogue_metadata = pyreadstat.read_sas7bcat(catalogue, **options)
            value_labels = _match_formats(metadata, catalogue_metadata)
        except damage as error:
            notes.append(f"Read no value labels, as {catalogue.name} cannot be read: {error}.")

    cleaned = resolve_column_names(list(values), file.options, file.expected)
    names = dict(zip(values, cleaned, strict=True))  # by the name that the file stores
    columns = {
        name: _read_column(
            list(values[stored]), stored, metadata, value_labels.get(stored, {}), package
        )
        for stored, name in names.items()
    }
    row_count = len(next(iter(values.values()), ()))
    descriptions = zip(columns, metadata.column_labels, strict=False)
    return Input(
        names=list(columns),
        pieces=[partial(Part, columns, np.arange(1, row_count + 1), "row {}" + file.suffix)],
        notes=notes,
        labels={name: text for name, text in descriptions if text},
        value_labels={names[stored]: labels for stored, labels in value_labels.items() if labels},
        weights=names.get(_find_weights(file, metadata) or "") if package == "spss" else None,
    )


def _find_catalogue(file: File) -> Path | None:
    """Return the catalogue beside a SAS file, which is where SAS keeps its value labels."""
    candidates = (file.path.with_suffix(".sas7bcat"), file.path.with_name("formats.sas7bcat"))
    return next((path for path in candidates if path.is_file()), None)


def _read_column(
    values: list[Any], name: str, metadata: Any, labels: Mapping[Any, str], package: str
) -> Cells:
    """Return a variable as times if its display format says so, and otherwise with its labels."""
    cells = from_objects(values)
    if metadata.readstat_variable_types.get(name) == "float":  # which the reader has widened
        cells = from_numpy(np.array(values, np.float32))
        values = list(np.asarray(cells.numbers))
    times = read_times(cells, package, metadata.original_variable_types.get(name) or "")
    return attach_labels(cells, values, labels) if times is cells else times


def _match_formats(metadata: Any, catalogue: Any) -> dict[str, Mapping[Any, str]]:
    """Return each SAS variable's value labels. Its format's name may end in a width: SEXF8."""
    formats = {name.upper(): labels for name, labels in catalogue.value_labels.items()}
    return {
        name: formats.get((display or "").upper().rstrip("0123456789."), {})
        for name, display in metadata.original_variable_types.items()
    }


def _find_weights(file: File, metadata: Any) -> str | None:
    """Return the variable of SPSS's WEIGHT BY. The header gives its slot, counted from 1."""
    with file.open() as stream:
        header = stream.read(_WEIGHT_SLOT_OFFSET + 4)
    if not header.startswith(b"$FL"):
        return None
    # The first byte of a small integer is zero only in big-endian order.
    byte_order = "<" if header[_LAYOUT_CODE_OFFSET] else ">"
    (weight_slot,) = struct.unpack(byte_order + "i", header[_WEIGHT_SLOT_OFFSET:])
    slot = 1
    for name, width in metadata.variable_storage_width.items():
        if slot == weight_slot:
            return str(name)
        display = metadata.original_variable_types[name] or ""
        is_string = display[:1] == "A" and display[1:].isdigit()  # A20 is a string of 20 bytes
        slot += _count_slots(int(display[1:]) if is_string else width)
    return None


def _count_slots(length: int) -> int:
    """Return the slots that a variable of this many bytes takes in a row of an SPSS file."""
    full_segments = (length - 1) // _SEGMENT_BYTES if length > _LONGEST_PLAIN_STRING else 0
    remainder = length - _SEGMENT_BYTES * full_segments
    return _SEGMENT_SLOTS * full_segments + math.ceil(remainder / _SLOT_BYTES)
