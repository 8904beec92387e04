"""The refusal of a fit whose separation can be neither proved nor ruled out."""

from collections.abc import Iterator
from contextlib import contextmanager

from logitkit.engine.optimize.separation import Undecided
from logitkit.errors import InputError


@contextmanager
def refuse_undecided_separation() -> Iterator[None]:
    """Turn the engine's failure to decide into a refusal that says what to try."""
    try:
        yield
    except Undecided:
        raise InputError(
            "The fit finds no finite optimum, and the search for a direction that separates the "
            "classes failed. Look for extreme values, or use fewer terms."
        ) from None
