"""logitkit's refusals and warnings, in the terms of scikit-learn's parameters."""

import warnings
from collections.abc import Callable
from typing import TypeVar

from sklearn.exceptions import ConvergenceWarning

from logitkit.errors import FitWarning
from logitkit.options.caller import enter_by
from logitkit.options.spelling import spell, spell_errors

Method = TypeVar("Method", bound=Callable[..., object])


class StoppedShort(FitWarning, ConvergenceWarning):  # type: ignore[misc]
    """A filter for either kind of warning catches it."""


def drop_option_advice(method: Method) -> Method:
    """Return the method with messages that advise none of logitkit's own options."""
    return enter_by("estimator")(spell_errors(method))  # type: ignore[return-value]


def warn(sentences: list[str], converged: bool) -> None:
    if sentences:
        kind = FitWarning if converged else StoppedShort
        warnings.warn(spell(" ".join(sentences)), kind, stacklevel=6)
