"""logitkit's refusals and warnings, in the terms of scikit-learn's parameters."""

import warnings
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

from sklearn.exceptions import ConvergenceWarning

from logitkit.errors import FitWarning, InputError
from logitkit.messages import enter_by, spell

Method = TypeVar("Method", bound=Callable[..., object])


class StoppedShort(FitWarning, ConvergenceWarning):  # type: ignore[misc]
    """A filter for either kind of warning catches it."""


def drop_option_advice(method: Method) -> Method:
    """Return the method with messages that advise none of logitkit's own options."""

    @wraps(method)
    def call(*arguments: Any, **keywords: Any) -> object:
        with enter_by("estimator"):
            try:
                return method(*arguments, **keywords)
            except InputError as error:  # one from another thread was spelled for Python
                error.args = (spell(error.message),)
                raise

    return cast(Method, call)


def warn(sentences: list[str], converged: bool) -> None:
    if sentences:
        kind = FitWarning if converged else StoppedShort
        warnings.warn(spell(" ".join(sentences)), kind, stacklevel=5)
