"""logitkit's refusals and warnings, in the terms of scikit-learn's parameters."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from sklearn.exceptions import ConvergenceWarning

from logitkit.errors import FitWarning, InputError


class StoppedShort(FitWarning, ConvergenceWarning):  # type: ignore[misc]
    """A filter for either kind of warning catches it."""


def reworded(message: str) -> str:
    """A way out that names a flag gives way to the one parameter that can help."""
    kept = [each for each in re.split(r"(?<=\.) (?=[A-Z])", message) if "--" not in each]
    return " ".join(kept + ["Give a smaller, finite C."] * ("--penalty" in message))


@contextmanager
def reworded_refusals() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(reworded(str(error))) from None


def warn(sentences: list[str], converged: bool) -> None:
    if sentences:
        kind = FitWarning if converged else StoppedShort
        warnings.warn(reworded(" ".join(sentences)), kind, stacklevel=4)
