"""Stata, SPSS and SAS files. Declared missing codes are missing, and value labels are levels."""

import struct
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from logitkit.tables.io.cells import Cells, Input, Part, from_numpy, from_objects
from logitkit.tables.io.display_formats import read_times
from logitkit.tables.io.file import File
from logitkit.tables.io.layout import resolve_column_names
from logitkit.tables.io.value_labels import attach_labels

_READERS = {"stata": "read_dta", "spss": "read_sav", "sas": "read_sas7bdat"}
_PORTABLE = {".por": "read_por", ".xpt": "read_xport"}


def open_labelled(file: File, package: str) -> Input:
    import pyreadstat

    damage = (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError, OverflowError)
    read = getattr(pyreadstat, _PORTABLE.get(file.ending, _READERS[package]))
    options: dict[str, Any] = {"output_format": "dict"}
    options |= {"encoding": file.options.encoding} if file.options.encoding else {}
    try:
        values, about = read(file.seekable(), disable_datetime_conversion=True, **options)
    except damage as error:
        raise file.unreadable(error, f"a {package} file") from error
    labels, notes = about.variable_value_labels, []
    beside = (file.path.with_suffix(".sas7bcat"), file.path.with_name("formats.sas7bcat"))
    if package == "sas" and (catalogue := next((p for p in beside if p.is_file()), None)):
        try:
            labels = _match_formats(about, pyreadstat.read_sas7bcat(catalogue, **options)[1])
        except damage as error:
            notes.append(f"Read no value labels, as {catalogue.name} cannot be read: {error}.")
    names = dict(
        zip(values, resolve_column_names(list(values), file.options, file.expected), strict=True)
    )
    columns = {
        name: _read_column(list(values[stored]), stored, about, labels.get(stored, {}), package)
        for stored, name in names.items()
    }
    lines = np.arange(1, len(next(iter(values.values()), ())) + 1)
    return Input(
        list(columns),
        [partial(Part, columns, lines, "row {}" + file.suffix)],
        notes=notes,
        labels={n: text for n, text in zip(columns, about.column_labels, strict=False) if text},
        value_labels={names[stored]: own for stored, own in labels.items() if own},
        weights=names.get(_find_weights(file, about) or "") if package == "spss" else None,
    )


def _read_column(
    values: list[Any], name: str, about: Any, labels: Mapping[Any, str], package: str
) -> Cells:
    cells = from_objects(values)
    if about.readstat_variable_types.get(name) == "float":  # which the reader has widened
        cells = from_numpy(np.array(values, np.float32))
        values = list(np.asarray(cells.numbers))
    times = read_times(cells, package, about.original_variable_types.get(name) or "")
    return attach_labels(cells, values, labels) if times is cells else times


def _match_formats(about: Any, catalogue: Any) -> dict[str, Mapping[Any, str]]:
    """Return each SAS variable's value labels. Its format's name may end in a width: SEXF8."""
    formats = {name.upper(): labels for name, labels in catalogue.value_labels.items()}
    return {
        name: formats.get((display or "").upper().rstrip("0123456789."), {})
        for name, display in about.original_variable_types.items()
    }


def _find_weights(file: File, about: Any) -> str | None:
    """Return the variable of SPSS's WEIGHT BY. The header gives its place, in slots of 8 bytes."""
    with file.open() as stream:
        header = stream.read(80)
    if not header.startswith(b"$FL"):
        return None
    order = "<" if header[64] else ">"  # there stands 2 or 3, in the file's byte order
    wanted, slot = struct.unpack(order + "i", header[76:])[0], 1
    for name, width in about.variable_storage_width.items():
        if slot == wanted:
            return str(name)
        declared = about.original_variable_types[name] or ""
        length = int(declared[1:]) if declared[:1] == "A" and declared[1:].isdigit() else width
        full = (length - 1) // 252 if length > 255 else 0  # segments of a very long string
        slot += 32 * full + -(-(length - 252 * full) // 8)
    return None
