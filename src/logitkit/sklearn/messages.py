"""logitkit's refusals and warnings, in the terms of scikit-learn's parameters."""

import warnings
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

from sklearn.exceptions import ConvergenceWarning

from logitkit.errors import FitWarning, InputError
from logitkit.messages import enter_by, spell

Method = TypeVar("Method", bound=Callable[..., object])

# The frames from a warning to the user's code: `warn`, `_fit`, its wrapper, `fit` and its caller.
_STACK_LEVEL = 5


class StoppedShort(FitWarning, ConvergenceWarning):  # type: ignore[misc]
    """The fit did not converge. A filter for logitkit's or scikit-learn's warning catches it."""


def drop_option_advice(method: Method) -> Method:
    """Return the method with messages that advise none of logitkit's own options."""

    @wraps(method)
    def call(*arguments: Any, **keywords: Any) -> object:
        with enter_by("estimator"):
            try:
                return method(*arguments, **keywords)
            except InputError as error:
                # An error raised in another thread was worded for logitkit's own Python API.
                error.args = (spell(error.message),)
                raise

    return cast(Method, call)


def warn(sentences: list[str], converged: bool, stacklevel: int = _STACK_LEVEL) -> None:
    """Issue any sentences as one warning, which is a ConvergenceWarning unless `converged`."""
    if sentences:
        kind = FitWarning if converged else StoppedShort
        warnings.warn(spell(" ".join(sentences)), kind, stacklevel=stacklevel)


def list_warnings(fit: Any) -> list[str]:
    """Return what a fit's summary would warn of. Only a fit in trouble needs that part of
    logitkit."""
    from logitkit.output.report import findings

    return findings.list_warnings(fit.equation, fit.results)
