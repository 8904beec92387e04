"""Drop-in replacements for scikit-learn's LogisticRegression and LogisticRegressionCV.

They minimise the same objective, C × Σ weighted log-loss + penalty, and reach its optimum unless
`tol` or `max_iter` is given. `solver` and its settings are accepted, and change nothing.
"""

from typing import TYPE_CHECKING, Any

from logitkit.sklearn.conversion import register_converters
from logitkit.sklearn.regression import LogisticRegression

if TYPE_CHECKING:
    from logitkit.sklearn.cross_validated import LogisticRegressionCV

__all__ = ["LogisticRegression", "LogisticRegressionCV"]


def __getattr__(name: str) -> Any:
    """Import the cross-validated estimator when it is asked for, as its imports take a while."""
    if name != "LogisticRegressionCV":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from logitkit.sklearn.cross_validated import LogisticRegressionCV

    return LogisticRegressionCV


def __dir__() -> list[str]:
    return __all__


register_converters()
