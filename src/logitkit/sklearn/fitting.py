"""From scikit-learn's parameters to a logitkit fit, and back to its attributes."""

from dataclasses import replace
from functools import cached_property
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
from joblib import effective_n_jobs
from sklearn.utils import check_array
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from logitkit.engine.linalg import Array
from logitkit.engine.optimize.newton import EXACT, Effort
from logitkit.engine.responses.multinomial import prepend_reference
from logitkit.errors import InputError
from logitkit.options import Penalty
from logitkit.sklearn import messages
from logitkit.sklearn.linear import LinearClassifier, is_plain
from logitkit.sklearn.solving import Features, solve_path

if TYPE_CHECKING:
    from logitkit.fitted import Fit

ABSENT = -1e3  # the intercept of a class that has no weight, whose probability is then exactly 0
_COPIED = 2**25  # bytes of X, up to which a copy costs less than the summary that it puts off


def check_weights(sample_weight: Any, rows: int) -> Array:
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
    """After `fit`, `fit_` is the whole `logitkit.Fit`, with the classes that have any weight."""

    _present: Array  # the classes that have any weight
    _pending: tuple[Any, ...]  # what `fit_` is worked out from

    @cached_property
    def fit_(self) -> "Fit":
        """It is worked out when first read, from a copy of the rows that is then let go."""
        from logitkit.sklearn.analysis import analyse, name_classes

        fit = name_classes(analyse(*self._pending), self.classes_[self._present])
        del self._pending
        return fit

    def __getstate__(self) -> dict[str, Any]:
        """A pickle has none of the rows, or their scores, and has the coefficients only once."""
        if not hasattr(self, "fit_"):
            return dict(super().__getstate__())
        from logitkit.sklearn.analysis import shrink_for_pickle

        fit, state = self.fit_, dict(super().__getstate__())
        state["fit_"] = shrink_for_pickle(fit)
        if isinstance(self.coef_, np.ndarray) and np.array_equal(
            self.coef_, self._read(fit)[:, 1:]
        ):
            del state["coef_"]
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "fit_" in state and "coef_" not in state:
            self.coef_ = np.asfortranarray(self._read(self.fit_)[:, 1:])

    def _keep_parameters(self, parameters: dict[str, Any]) -> None:
        for name in parameters.keys() - {"self"}:
            setattr(self, name, parameters[name])

    def _check_data(self, X: Any, y: Any, sample_weight: Any) -> tuple[Any, Array, Array | None]:
        """The matrix, the classes' codes and the weights. Missing values must be refused, not
        dropped."""
        if is_plain(X) and _is_plain_target(y, X.shape[0]):
            self.n_features_in_ = X.shape[1]
            self.__dict__.pop("feature_names_in_", None)
        else:
            X, y = validate_data(self, X, y, accept_sparse="csr", dtype=[np.float64, np.float32])
            check_classification_targets(y)
        self.solver_ = "newton"
        self.classes_ = np.unique(y)
        codes = self.classes_.searchsorted(y)
        if sample_weight is None and self.class_weight is None:
            return X, codes, None
        weights = check_weights(sample_weight, len(y))
        by_class = compute_class_weight(
            self.class_weight, classes=self.classes_, y=y, sample_weight=weights
        )
        return X, codes, weights * by_class[codes]

    def _choose_ratio(self, l1_ratio: float | None) -> float:
        """The older `penalty` parameter overrules `l1_ratio`, as it does in scikit-learn."""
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
        """`tol` and `max_iter` can only stop a fit sooner than it would stop."""
        for name, kind in (("tol", Real), ("max_iter", Integral)):
            value: Any = getattr(self, name)
            if value is not None and not (isinstance(value, kind) and value >= 0):  # type: ignore[operator]
                whole = "whole " * (kind is Integral)
                raise InputError(f"{name} must be None or a {whole}number from 0, not {value!r}.")
        steps = usual.iterations if self.max_iter is None else int(self.max_iter)
        return Effort(max(self.tol or 0, usual.tolerance), min(steps, usual.iterations))

    @messages.drop_option_advice
    def _fit(
        self, X: Any, codes: Array, weights: Array | None, C: float, l1_ratio: float,
        start: Array | None = None,
    ) -> int:  # fmt: skip
        """Set the coefficients and `fit_`, and return the count of the steps."""
        if not (isinstance(C, Real) and C > 0):
            raise InputError(f"C must be above 0, not {C!r}.")
        total = len(codes) if weights is None else weights.sum()
        free = np.inf == C or self.penalty is None
        penalty = None if free else Penalty(l1_ratio, 1 / (C * (total or 1)), standardize=False)
        effort, solved = replace(self._limit_effort(EXACT), start=start), None
        self._present, intercept = (
            np.flatnonzero(np.bincount(codes, weights)),
            bool(self.fit_intercept),
        )
        if penalty and X.size * X.dtype.itemsize <= _COPIED:
            features = Features.copy(X)
            (solved,) = solve_path(
                features,
                codes,
                weights,
                intercept,
                l1_ratio,
                [float(penalty.strength)],
                effort,
                self._threads,
            )
        keywords = {
            "penalty": penalty,
            "profiles": not free,
            "intercept": intercept,
            "threads": self._threads,
        }
        names = list(getattr(self, "feature_names_in_", []))
        self.__dict__.pop("fit_", None)
        self._pending = (features if solved else X, codes, weights, names, keywords, effort, solved)
        if solved and solved.converged:
            by_class = solved.by_class
            self._set_coefficients(
                self._symmetrize(by_class[1:] - by_class[0], by_class[0], self._present)
            )
            return len(solved.costs)
        from logitkit.output.report import findings

        fit = self.fit_
        self._set_coefficients(self._read(fit))
        if fit.results.stopped != "tol":
            messages.warn(findings.list_warnings(fit.equation, fit.results), fit.converged)
        return len(fit.costs)

    def _read(self, fit: "Fit") -> Array:
        return self._symmetrize(fit.equation.coefficients, fit.first_class, self._present)

    def _symmetrize(self, differences: Array, first: Array | None, present: Array) -> Array:
        """Intercepts, then slopes: one row for two classes, else a row for each class."""
        if len(self.classes_) == 2:
            return differences
        by_class = prepend_reference(differences)
        by_class -= by_class.mean(axis=0) if first is None or len(by_class) == 2 else -first
        by_class[:, 0] -= by_class[:, 0].mean()
        if len(present) == len(self.classes_):
            return by_class
        full = np.zeros((len(self.classes_), by_class.shape[1]))
        full[:, 0] = ABSENT
        full[present] = by_class
        return full

    def _set_coefficients(self, coefficients: Array) -> None:
        """The slopes are stored by column, so that scoring a sparse row reads only its own."""
        self.intercept_, self.coef_ = coefficients[:, 0].copy(), coefficients[:, 1:].copy("F")


def _is_plain_target(y: Any, rows: int) -> bool:
    """Return whether scikit-learn's checks would pass these labels as they are, in silence."""
    if not (type(y) is np.ndarray and y.shape == (rows,) and y.dtype.kind in "biuf"):
        return False
    return bool(((y == 0) | (y == 1)).all())


class LogisticRegression(Estimator):
    """scikit-learn's parameters and attributes. With no penalty (C=inf), separated data gets
    Firth's estimate and a warning."""

    def __init__(
        self, penalty: str | None = "deprecated", *, C: float = 1.0, alpha: float = 1.0,
        l1_ratio: float | None = 0.0,
        dual: bool = False, tol: float | None = None, fit_intercept: bool = True,
        intercept_scaling: float = 1, class_weight: Any = None, random_state: Any = None,
        solver: str = "lbfgs", max_iter: int | None = None, verbose: int = 0,
        warm_start: bool = False, n_jobs: int | None = None,
    ) -> None:  # fmt: skip
        self._keep_parameters(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        before = getattr(self, "classes_", None)
        X, codes, weights = self._check_data(X, y, sample_weight)
        same_classes = before is not None and np.array_equal(before, self.classes_)
        start = self._get_warm_start(X, codes, weights) if same_classes else None
        steps = self._fit(
            X, codes, weights, self._choose_c(), self._choose_ratio(self.l1_ratio), start
        )
        self.n_iter_ = np.array(
            [steps if self.max_iter is None else min(steps, self.max_iter)], np.int32
        )
        return self

    def _choose_c(self) -> float:
        """Return C, or 1 / alpha, which takes its place from scikit-learn 1.10."""
        if not (isinstance(self.alpha, Real) and 0 <= float(self.alpha) < np.inf):
            raise InputError(f"alpha must be a number from 0, not {self.alpha!r}.")
        if self.C in (1.0, "deprecated"):
            return 1 / float(self.alpha) if self.alpha else np.inf
        if self.alpha != 1:
            raise InputError("Give C or alpha, which is 1 / C, and not both.")
        return cast(float, self.C)

    def _get_warm_start(self, X: Any, codes: Array, weights: Array | None) -> Array | None:
        """Under `warm_start`, the last fit's coefficients for every class, if they still apply."""
        if not (self.warm_start and hasattr(self, "coef_") and self.coef_.shape[1] == X.shape[1]):
            return None
        last = np.column_stack([self.intercept_ * bool(self.fit_intercept), self._dense_coef])
        all_present = np.bincount(codes, weights).all() and (last[:, 0] != ABSENT).all()
        return (prepend_reference(last) if len(last) == 1 else last) if all_present else None
