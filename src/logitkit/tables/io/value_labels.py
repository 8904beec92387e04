"""A column whose codes have labels, as Stata, SPSS, SAS and R's haven keep them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from logitkit.tables.io.cells import Cells, format_level


def attach_labels(plain: Cells, values: Sequence[Any], labels: Mapping[Any, str]) -> Cells:
    """Return a category, in the order of its codes, if most of the values have labels. A
    measurement may have labels for a few, such as the ends of a scale, and stays a number."""
    if not labels:
        return plain
    present = {value for value in values if value == value and value not in (None, "")}
    is_text = any(isinstance(value, str) for value in present)
    codes = sorted(present | {code for code in labels if isinstance(code, str) == is_text})
    uses = Counter(labels.values())

    def name(code: Any) -> str:
        text = labels.get(code)
        return (
            format_level(code)
            if not text
            else text
            if uses[text] == 1
            else f"{text} ({format_level(code)})"
        )

    place = {code: k for k, code in enumerate(codes)}
    at = np.array([place.get(value, len(codes)) for value in values], np.int32)
    worded = Cells(None, pa.array([*map(name, codes), ""]), at, "ordered")
    mostly = 2 * len(labels.keys() & present) > len(present)
    return replace(worded, twin=plain) if mostly else replace(plain, twin=worded)
