"""LIBSVM text: on each line a label, then index:value for each feature that is not zero."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from logitkit import limits
from logitkit.engine.linalg import Array
from logitkit.errors import InputError, quote
from logitkit.tables.io.arrays import as_columns, split_into_parts
from logitkit.tables.io.cells import Input, Part, format_location, from_arrow
from logitkit.tables.io.file import File
from logitkit.tables.io.names import make_numbered_names
from logitkit.tables.io.numbers import match_pattern

_PAIR = r"^\d{1,15}:[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?$"


def open_libsvm(file: File) -> Input:
    import scipy.sparse

    with file.open() as stream:
        text = stream.read().decode("utf-8-sig", errors="replace")
    lines = pc.replace_substring_regex(pa.array(text.splitlines(), "large_string"), "#.*", "")
    lines = pc.utf8_trim_whitespace(lines)
    numbers = np.flatnonzero(match_pattern(lines, ".")) + 1
    if not len(numbers):
        raise InputError("The file is empty: it has no rows to read.")
    split = pc.utf8_split_whitespace(lines.take(numbers - 1))
    words, rows = split.flatten(), pc.list_parent_indices(split).to_numpy()

    def refuse(chosen: Array, among: Any, at: Array, fault: str) -> None:
        if chosen.any():
            k = int(chosen.argmax())
            line = format_location(file.place, numbers[at[k]])
            raise InputError(f"{quote(among[k].as_py())} at {line} {fault}")

    paired = match_pattern(words, _PAIR)
    labelled = ~paired & np.append(True, rows[1:] != rows[:-1]) & ~match_pattern(words, "[:,]")
    refuse(~paired & ~labelled, words, rows, "is not index:value, as a LIBSVM file has.")
    labels = np.full(len(numbers), "", object)
    labels[rows[labelled]] = words.filter(labelled).to_pylist()
    pairs, rows = words.filter(paired), rows[paired]
    halves = pc.split_pattern(pairs, ":").flatten().cast("float64").to_numpy()
    indices, values = halves[::2].astype(np.int64), halves[1::2]
    refuse(indices > limits.TERMS, pairs, rows, f"is past the limit of {limits.TERMS:,} features.")
    lowest, highest = int(indices.min(initial=1)), int(indices.max(initial=1))
    shape = (len(numbers), highest - lowest + 1)
    matrix = scipy.sparse.csr_array((values, (rows, indices - lowest)), shape=shape)
    if matrix.nnz < len(values):
        repeated = np.ones(len(values), bool)
        repeated[np.unique(rows * (highest + 1) + indices, return_index=True)[1]] = False
        refuse(repeated, pairs, rows, "repeats a feature of that line. Remove one of them.")
    features = make_numbered_names(lowest, highest)
    target = {"y": from_arrow(pa.array(labels, "string"))}
    opened = split_into_parts(Part(target, numbers, file.place, as_columns(matrix)), features)
    opened.zero_elsewhere = True
    return opened
