"""Drop-in replacements for scikit-learn's LogisticRegression and LogisticRegressionCV.

They minimise the same objective, C × Σ weighted log-loss + penalty, and reach its optimum unless
`tol` or `max_iter` is given. `solver` and its settings are accepted, and change nothing.
"""

from logitkit.sklearn.conversion import register_converters
from logitkit.sklearn.cross_validated import LogisticRegressionCV
from logitkit.sklearn.regression import LogisticRegression

__all__ = ["LogisticRegression", "LogisticRegressionCV"]


register_converters(LogisticRegression, LogisticRegressionCV)
