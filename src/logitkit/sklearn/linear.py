"""Predictions from `coef_` and `intercept_`, by scikit-learn's conventions."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
import scipy.sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from logitkit.engine.linalg import Array
from logitkit.engine.responses import choose_unordered
from logitkit.engine.responses.multinomial import prepend_reference


def is_plain(X: Any) -> bool:
    """Return whether X is a small array or CSR matrix of finite floats, which scikit-learn's checks
    would take longer to pass than a fit or a prediction does."""
    values = X.data if scipy.sparse.issparse(X) and X.format == "csr" else X
    if type(values) is not np.ndarray or values.dtype not in (np.float64, np.float32):
        return False
    return X.ndim == 2 and 0 < values.size < 100_000 and bool(np.isfinite(values).all())


class LinearClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    classes_: Array
    intercept_: Array
    coef_: Any

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    @property
    def _dense_coef(self) -> Array:
        return np.asarray(self.coef_.toarray() if scipy.sparse.issparse(self.coef_) else self.coef_)

    def _score_in_chunks(self, X: Any, of_scores: Callable[[Array], Array]) -> Array:
        """Rows are widened to float64 a few at a time, so that float32 input is never copied."""
        known = vars(self)
        ready = "coef_" in known and "feature_names_in_" not in known and is_plain(X)
        if not (ready and X.shape[1] == self.coef_.shape[1]):
            check_is_fitted(self, "coef_")
            X = validate_data(self, X, accept_sparse="csr", reset=False)
        rows, slopes = X.shape[0], np.ascontiguousarray(self._dense_coef.T)
        cells = 2**20 if scipy.sparse.issparse(X) else 2**17
        step = max(cells * rows // (X.size + rows * len(self.classes_)), 64)
        if rows <= step:
            return np.ascontiguousarray(of_scores(X @ slopes + self.intercept_))
        for start in range(0, rows, step):
            run = of_scores(X[start : start + step] @ slopes + self.intercept_)
            if not start:
                result = np.empty((rows, *run.shape[1:]), run.dtype)
            result[start : start + step] = run
        return result

    def decision_function(self, X: Any) -> Array:
        """The log-odds of the later of two classes; with more, each class's score."""
        return self._score_in_chunks(X, lambda z: z[:, 0] if z.shape[1] == 1 else z)

    def predict(self, X: Any) -> Array:
        codes = self._score_in_chunks(
            X, lambda z: prepend_reference(_subtract_first_class(z)).argmax(axis=0)
        )
        return np.asarray(self.classes_[codes])

    def predict_proba(self, X: Any) -> Array:
        return self._score_in_chunks(X, compute_probabilities)

    def predict_log_proba(self, X: Any) -> Array:
        return self._score_in_chunks(X, _compute_log_probabilities)

    def densify(self) -> Self:
        check_is_fitted(self, "coef_")
        self.coef_ = self._dense_coef
        return self

    def sparsify(self) -> Self:
        check_is_fitted(self, "coef_")
        self.coef_ = scipy.sparse.csr_matrix(self.coef_)
        return self


def _subtract_first_class(z: Array) -> Array:
    return z.T if z.shape[1] == 1 else (z[:, 1:] - z[:, :1]).T


def compute_probabilities(z: Array) -> Array:
    """Return the probabilities, (rows, classes), from `decision_function`'s columns."""
    z = _subtract_first_class(z)
    return choose_unordered(len(z) + 1).probabilities(z).T


def _compute_log_probabilities(z: Array) -> Array:
    z = prepend_reference(_subtract_first_class(z))
    return np.asarray((z - np.logaddexp.reduce(z)).T)
