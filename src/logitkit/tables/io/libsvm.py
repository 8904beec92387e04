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

# An index and a value. A float64 holds any index of 15 digits exactly.
_PAIR = r"^\d{1,15}:[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?$"


def open_libsvm(file: File) -> Input:
    """Return the features as a sparse matrix, and the labels as the column y.

    Index k is the feature xk. The features start at x1, or at x0 if that index is used. A line may
    have no label, which is then missing.
    """
    import scipy.sparse

    words, word_rows, line_numbers = _read_words(file)

    def refuse_any(is_faulty: Array, tokens: Any, rows: Array, fault: str) -> None:
        """Refuse the first faulty one of some tokens, which are in these rows."""
        if is_faulty.any():
            first = int(is_faulty.argmax())
            line = format_location(file.place, line_numbers[rows[first]])
            raise InputError(f"{quote(tokens[first].as_py())} at {line} {fault}")

    is_pair = match_pattern(words, _PAIR)
    starts_row = np.append(True, word_rows[1:] != word_rows[:-1])
    is_label = ~is_pair & starts_row & ~match_pattern(words, "[:,]")
    refuse_any(~is_pair & ~is_label, words, word_rows, "is not index:value, as a LIBSVM file has.")
    labels = np.full(len(line_numbers), "", object)
    labels[word_rows[is_label]] = words.filter(is_label).to_pylist()

    pairs = words.filter(is_pair)
    rows = word_rows[is_pair]
    halves = pc.split_pattern(pairs, ":").flatten().cast("float64").to_numpy()
    indices = halves[::2].astype(np.int64)
    values = halves[1::2]
    refuse_any(
        indices > limits.TERMS, pairs, rows, f"is past the limit of {limits.TERMS:,} features."
    )
    lowest = int(indices.min(initial=1))
    highest = int(indices.max(initial=1))
    shape = (len(line_numbers), highest - lowest + 1)
    matrix = scipy.sparse.csr_array((values, (rows, indices - lowest)), shape=shape)
    if matrix.nnz < len(values):  # SciPy has added up entries with the same row and index
        _, first_uses = np.unique(rows * (highest + 1) + indices, return_index=True)
        repeated = np.ones(len(values), bool)
        repeated[first_uses] = False
        refuse_any(repeated, pairs, rows, "repeats a feature of that line. Remove one of them.")

    target = {"y": from_arrow(pa.array(labels, "string"))}
    whole = Part(target, line_numbers, file.place, matrix=as_columns(matrix))
    opened = split_into_parts(whole, features=make_numbered_names(lowest, highest))
    opened.zero_elsewhere = True
    return opened


def _read_words(file: File) -> tuple[Any, Array, Array]:
    """Return the words, the row of each, shape (words,), and each row's line, shape (rows,).

    A comment runs from # to the end of its line. A line with nothing else is no row.
    """
    with file.open() as stream:
        text = stream.read().decode("utf-8-sig", errors="replace")
    lines = pc.replace_substring_regex(pa.array(text.splitlines(), "large_string"), "#.*", "")
    lines = pc.utf8_trim_whitespace(lines)
    line_numbers = np.flatnonzero(match_pattern(lines, ".")) + 1
    if not len(line_numbers):
        raise InputError("The file is empty: it has no rows to read.")
    words_by_row = pc.utf8_split_whitespace(lines.take(line_numbers - 1))
    return words_by_row.flatten(), pc.list_parent_indices(words_by_row).to_numpy(), line_numbers
