"""Refuse a table in which several imputed copies of the same rows stand one under another."""

from collections import Counter
from collections.abc import Container
from functools import partial

import numpy as np

from logitkit.engine.blocks.source import Source
from logitkit.errors import InputError, quote
from logitkit.messages import option
from logitkit.tables.io.cells import Part

# The column that numbers the copies in R's mice, SPSS, SAS, Stata's mi, and Stata's ice.
_COPY_NUMBERS = (".imp", "Imputation_", "_Imputation_", "_mi_m", "_mj")


def find_copy_numbers(names: Container[str]) -> list[str]:
    """Return those of a table's columns that would number its imputed copies."""
    return [name for name in _COPY_NUMBERS if name in names]


def refuse_stacked_imputations(parts: Source[Part], names: Container[str]) -> None:
    """Refuse the rows that were chosen if they come from more than one copy."""
    for name in find_copy_numbers(names):
        copies = parts.reduce(partial(_list_copies, name))
        if len(copies) > 1:
            raise InputError(
                f"The column {quote(name)} shows that the table stacks {len(copies):,} imputed "
                "copies of the same rows. Taken as independent rows, they would give standard "
                "errors that are far too small. Fit the original rows with "
                f"{option('missing', 'multiple')}, which imputes and pools. If they are copy 0, "
                f"{option('where', f'`{name}` == 0')} chooses them."
            )


def _list_copies(name: str, part: Part) -> Counter[str]:
    """Return a counter with a key for each copy number in the part, so that parts can be merged."""
    codes, words = part.columns[name].distinct()
    return Counter(words.take(np.unique(codes)).to_pylist())
