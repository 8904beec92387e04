"""What both estimators share: scikit-learn's checks, one fit, and the attributes that it sets."""

from dataclasses import replace
from functools import cached_property
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np
from joblib import effective_n_jobs
from sklearn.utils import check_array
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from logitkit import progress
from logitkit.engine.linalg import Array
from logitkit.engine.optimize.newton import EXACT, Effort
from logitkit.engine.responses.multinomial import prepend_reference
from logitkit.errors import InputError
from logitkit.sklearn import messages
from logitkit.sklearn.linear import LinearClassifier, is_plain
from logitkit.sklearn.record import Record, solve
from logitkit.sklearn.solving import Features, open_problem

if TYPE_CHECKING:
    from logitkit.fitted import Fit

# The intercept of a class that has no weight. Its exponential underflows to a probability of 0.
ABSENT = -1e3
# The arguments with which scikit-learn checks a matrix of features.
MATRIX_CHECKS = {"accept_sparse": "csr", "dtype": [np.float64, np.float32]}


def check_weights(sample_weight: Any, rows: int) -> Array:
    """Return the weights, shape (rows,), from None, one number for all rows, or one for each."""
    if sample_weight is None or isinstance(sample_weight, Real):
        sample_weight = np.full(rows, 1.0 if sample_weight is None else sample_weight)
    weights: Array = check_array(
        sample_weight, ensure_2d=False, dtype=float, ensure_non_negative=True,
        input_name="sample_weight",
    )  # fmt: skip
    if weights.shape != (rows,):
        raise InputError(f"sample_weight has the shape {weights.shape}, but X has {rows:,} rows.")
    if not weights.any():
        raise InputError("Every sample_weight is zero. At least one must be above 0.")
    return weights


class Estimator(LinearClassifier):
    """What LogisticRegression and LogisticRegressionCV share: the checks, and a fit at one C.

    A fitted estimator holds only plain arrays, numbers and text, and none of the rows.
    """

    _present: Array  # the codes of the classes that have any weight
    _record: Record  # what else the fit found
    _rows: int  # the number of training rows
    _is_weighted: bool  # whether they had weights

    @cached_property
    def fit_(self) -> Any:
        """Return the `logitkit.Fit`, which is built when it is first read."""
        if not {"_record", "_records"} & vars(self).keys():
            raise AttributeError(
                "There is no fit_: the estimator is not fitted, or has refit=False and so is only "
                "the mean of its folds' fits."
            )
        return self._build_fit()

    def _build_fit(self) -> Any:
        """Return the fit of the classes that have any weight."""
        by_class = np.column_stack([self.intercept_, self._dense_coef])
        by_class = prepend_reference(by_class) if len(by_class) == 1 else by_class[self._present]
        return self._describe(self._record, by_class, self.classes_[self._present])

    def _describe(self, record: Record, by_class: Array, labels: Array) -> "Fit":
        from logitkit.sklearn.analysis import build_fit

        names = list(getattr(self, "feature_names_in_", []))
        return build_fit(record, by_class, labels, names, self._rows, self._is_weighted)

    def __getstate__(self) -> dict[str, Any]:
        """`fit_` is left out, as it can be built again."""
        return {name: value for name, value in super().__getstate__().items() if name != "fit_"}

    def _forget_fit(self) -> None:
        """Drop what describes an earlier fit."""
        for name in ("fit_", "_record", "_records"):
            self.__dict__.pop(name, None)

    def _keep_parameters(self, parameters: dict[str, Any]) -> None:
        """Store a constructor's `locals()` unchanged, as scikit-learn's cloning requires."""
        for name in parameters.keys() - {"self"}:
            setattr(self, name, parameters[name])

    def _check_data(self, X: Any, y: Any, sample_weight: Any) -> tuple[Any, Array, Array | None]:
        """Return the matrix, each row's class code and the weights, and set `classes_`.

        The weights are the product of `sample_weight` and `class_weight`, or None if neither is
        given. Missing values are refused, as in scikit-learn, and not dropped.
        """
        if is_plain(X) and _is_plain_target(y, X.shape[0]):
            self.n_features_in_ = X.shape[1]
            self.__dict__.pop("feature_names_in_", None)
        else:
            X, y = validate_data(self, X, y, **MATRIX_CHECKS)
            check_classification_targets(y)
        self._start_fit(np.unique(y), len(y), sample_weight)
        codes = self.classes_.searchsorted(y)
        if not self._is_weighted:
            return X, codes, None
        weights = check_weights(sample_weight, len(y))
        by_class = compute_class_weight(
            self.class_weight, classes=self.classes_, y=y, sample_weight=weights
        )
        return X, codes, weights * by_class[codes]

    def _start_fit(self, classes: Array, rows: int, sample_weight: Any) -> None:
        """Forget any earlier fit, and note the classes and the rows of a new one."""
        self._forget_fit()
        self.solver_ = "newton"
        self.classes_ = classes
        self._rows = rows
        self._is_weighted = sample_weight is not None or self.class_weight is not None

    def _choose_ratio(self, l1_ratio: float | None) -> float:
        """Return the lasso's share. As in scikit-learn, the older `penalty` overrules it."""
        if self.penalty not in ("deprecated", "l1", "l2", "elasticnet", None):
            raise InputError(f"penalty must be l1, l2, elasticnet or None, not {self.penalty!r}.")
        if self.penalty == "elasticnet" and l1_ratio is None:
            raise InputError("penalty='elasticnet' needs an l1_ratio (l1_ratios, to choose one).")
        if not (l1_ratio is None or (isinstance(l1_ratio, Real) and 0 <= l1_ratio <= 1)):
            raise InputError(f"l1_ratio must be from 0 to 1, not {l1_ratio!r}.")
        return {"l1": 1.0, "l2": 0.0}.get(self.penalty, l1_ratio or 0.0)

    @property
    def _threads(self) -> int | None:
        return None if self.n_jobs is None else int(effective_n_jobs(self.n_jobs))

    def _limit_effort(self, usual: Effort) -> Effort:
        """Return the usual effort under `tol` and `max_iter`, which can only stop a fit sooner."""
        kinds = (("tol", Real, "number"), ("max_iter", Integral, "whole number"))
        for name, kind, noun in kinds:
            value: Any = getattr(self, name)
            if value is not None and not (isinstance(value, kind) and value >= 0):  # type: ignore[operator]
                raise InputError(f"{name} must be None or a {noun} from 0, not {value!r}.")
        passes = np.inf if self.max_iter is None else self.max_iter
        tolerance = max(self.tol or 0, usual.tolerance)
        return replace(usual, tolerance=tolerance, passes=min(passes, usual.passes))

    def _check_c(self, C: float) -> float:
        """Return C, or infinity if the older `penalty` is None."""
        if not (isinstance(C, Real) and C > 0):
            raise InputError(f"C must be above 0, not {C!r}.")
        return np.inf if self.penalty is None else float(C)

    def _count_passes(self, passes: Any, is_stopped: Any) -> Array:
        """Return `n_iter_`. As in scikit-learn, it is `max_iter` for a fit that was stopped by
        that."""
        limit = np.inf if self.max_iter is None else self.max_iter
        whole = np.ceil(passes)
        return np.asarray(np.where(is_stopped, np.minimum(whole, limit), whole), np.int32)

    @messages.drop_option_advice
    def _fit(
        self,
        X: Any,
        codes: Array,
        weights: Array | None,
        C: float,
        l1_ratio: float,
        start: Array | None = None,
    ) -> int:
        """Set the coefficients and the record, and return the passes over the rows that it took."""
        C = self._check_c(C)
        effort = replace(self._limit_effort(EXACT), start=start)
        intercept = bool(self.fit_intercept)
        with (
            progress.print_reports(bool(self.verbose)),
            open_problem(
                Features(X, len(self.classes_)), codes, weights, intercept, self._threads
            ) as problem,
        ):
            by_class, passes, self._record = solve(problem, C, l1_ratio, effort)
        self._present = np.flatnonzero(np.bincount(codes, weights))
        self._set_coefficients(self._symmetrize(by_class, self._present, is_penalised=np.inf > C))
        if is_troubled(self._record):
            messages.warn(messages.list_warnings(self._build_fit()), self._record["converged"])
        return passes

    def _symmetrize(self, by_class: Array, present: Array, is_penalised: bool = True) -> Array:
        """Return the coefficients in scikit-learn's form, with the intercepts as column 0.

        That form has one row for two classes, and otherwise a row for each class. `by_class` has a
        row for each of the classes that are `present`, and is changed in place.

        Adding one vector to every class changes no probability. A penalty settles that vector.
        Otherwise each column is made to sum to 0 over the classes. The intercepts are never
        penalised, so they always are.
        """
        if len(self.classes_) == 2:
            return np.asarray(by_class[1:] - by_class[0])
        if not is_penalised or len(by_class) == 2:  # two classes were fitted as one logit
            by_class -= by_class.mean(axis=0)
        by_class[:, 0] -= by_class[:, 0].mean()
        if len(present) == len(self.classes_):
            return by_class
        full = np.zeros((len(self.classes_), by_class.shape[1]))
        full[:, 0] = ABSENT
        full[present] = by_class
        return full

    def _set_coefficients(self, coefficients: Array, is_multilabel: bool = False) -> None:
        """Set `intercept_` from column 0, and `coef_` from the other columns."""
        self._is_multilabel = is_multilabel
        self.intercept_ = coefficients[:, 0].copy()
        # In column order, scoring a sparse row reads only the slopes of the features that it has.
        self.coef_ = coefficients[:, 1:].copy("F")


def is_troubled(record: Record) -> bool:
    """Return whether a fit deserves a warning. One that met the user's `tol` has converged."""
    return "separation" in record or not record["converged"]


def _is_plain_target(y: Any, rows: int) -> bool:
    """Return whether scikit-learn's checks would pass these labels as they are, in silence."""
    if not (type(y) is np.ndarray and y.shape == (rows,) and y.dtype.kind in "biuf"):
        return False
    return bool(((y == 0) | (y == 1)).all())
