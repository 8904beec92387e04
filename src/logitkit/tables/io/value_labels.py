"""A column whose codes have labels, as Stata, SPSS, SAS and R's haven keep them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from logitkit.tables.io.cells import Cells, format_level


def attach_labels(plain: Cells, values: Sequence[Any], labels: Mapping[Any, str]) -> Cells:
    """Return a category, in the order of its codes, if most of the distinct values have labels.

    A measurement may have labels for a few, such as the ends of a scale, and stays a number. In
    both cases the other reading is the twin. `values` has each row of `plain` as a Python value.
    """
    if not labels:
        return plain
    # NaN is the value that does not equal itself.
    present = {value for value in values if value == value and value not in (None, "")}
    # Codes of another type than the values, such as Stata's missing value "a", are no levels.
    is_text = any(isinstance(value, str) for value in present)
    codes = sorted(present | {code for code in labels if isinstance(code, str) == is_text})
    codes_per_label = Counter(labels.values())

    def name_level(code: Any) -> str:
        label = labels.get(code)
        if not label:
            return format_level(code)
        if codes_per_label[label] > 1:
            return f"{label} ({format_level(code)})"
        return label

    level_of_code = {code: level for level, code in enumerate(codes)}
    blank_level = len(codes)
    labelled = Cells(
        text=pa.array([*map(name_level, codes), ""]),
        codes=np.array([level_of_code.get(value, blank_level) for value in values], np.int32),
        kind="ordered",
    )
    if 2 * len(labels.keys() & present) > len(present):
        return replace(labelled, twin=plain)
    return replace(plain, twin=labelled)
