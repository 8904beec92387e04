"""Stata, SPSS and SAS files. Their declared missing codes are gaps, and value labels are levels."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from logitkit.tables.cells import Cells, Input, Part, from_objects, label
from logitkit.tables.layout import checked_names
from logitkit.tables.request import File

_READERS = {"stata": "read_dta", "spss": "read_sav", "sas": "read_sas7bdat"}
_PORTABLE = {".por": "read_por", ".xpt": "read_xport"}


def open_labelled(file: File, package: str) -> Input:
    import pyreadstat

    read = getattr(pyreadstat, _PORTABLE.get(file.ending, _READERS[package]))
    encoding = {"encoding": file.options.encoding} if file.options.encoding else {}
    try:
        values, about = read(file.seekable(), output_format="dict", **encoding)
        labels = about.variable_value_labels
        # SAS keeps its labels in a catalogue beside the data.
        beside = (file.path.with_suffix(".sas7bcat"), file.path.with_name("formats.sas7bcat"))
        if package == "sas" and (catalogue := next((p for p in beside if p.is_file()), None)):
            formats = pyreadstat.read_sas7bcat(catalogue, output_format="dict", **encoding)[
                1
            ].value_labels
            labels = {name: formats.get(form, {}) for name, form in about.variable_to_label.items()}
    except (
        pyreadstat.ReadstatError,
        pyreadstat.PyreadstatError,
        UnicodeError,
        OverflowError,
    ) as error:
        raise file.unreadable(error, f"a {package} file") from error
    names = checked_names(list(values), file.options, file.expected)
    columns = [_cells(list(column), labels.get(name, {})) for name, column in values.items()]
    lines = np.arange(1, len(next(iter(values.values()), ())) + 1)
    return Input(
        names,
        [partial(Part, dict(zip(names, columns, strict=True)), lines, "row {}" + file.suffix)],
        labels={n: text for n, text in zip(names, about.column_labels, strict=False) if text},
    )


def _cells(values: Sequence[Any], labels: Mapping[Any, str]) -> Cells:
    """A category, in the order of its codes, if most of its values have labels. A measurement may
    have labels for a few, such as the ends of a scale, and stays a number."""
    plain = from_objects(values)
    if not labels:
        return plain
    present = sorted({value for value in values if value == value and value not in (None, "")})
    uses = Counter(labels.values())
    words = [
        label(v)
        if not labels.get(v)
        else labels[v]
        if uses[labels[v]] == 1
        else f"{labels[v]} ({label(v)})"
        for v in present
    ]
    code = {value: k for k, value in enumerate(present)}
    codes = np.array([code.get(value, len(words)) for value in values], np.int32)
    worded = Cells(None, pa.array([*words, ""]), codes, "ordered")
    mostly = 2 * len(labels.keys() & present) > len(present)
    return replace(worded, twin=plain) if mostly else replace(plain, twin=worded)
