"""From scikit-learn's parameters to a logitkit fit, and back to its attributes.

scikit-learn minimises C × Σ w × log-loss + penalty. logitkit minimises the mean log-loss +
strength × penalty. Dividing the first by C Σ w shows that strength = 1 / (C Σ w).
"""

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

# The intercept of a class that has no weight. Its exponential underflows to a probability of 0.
ABSENT = -1e3
# Up to this many bytes, copying X costs less than building `fit_`, which a copy lets us put off.
_MOST_BYTES_COPIED = 2**25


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

    After `fit`, `fit_` is the whole `logitkit.Fit`, with the classes that have any weight.
    """

    _present: Array  # the codes of the classes that have any weight
    _pending: tuple[Any, ...]  # the arguments of `analyse`, until `fit_` has been built

    @cached_property
    def fit_(self) -> "Fit":
        """Return the whole fit. It is built when first read, and the rows are then let go."""
        from logitkit.sklearn.analysis import analyse, name_classes

        fit = name_classes(analyse(*self._pending), self.classes_[self._present])
        del self._pending
        return fit

    def __getstate__(self) -> dict[str, Any]:
        """A pickle has none of the rows, or their scores, and has the coefficients only once."""
        if not hasattr(self, "fit_"):
            return dict(super().__getstate__())
        from logitkit.sklearn.analysis import shrink_for_pickle

        fit = self.fit_  # this lets go of the rows, so it must come before the state is read
        state = dict(super().__getstate__())
        state["fit_"] = shrink_for_pickle(fit)
        # `coef_` can be rebuilt from the fit, unless the user has changed it or made it sparse.
        is_dense = isinstance(self.coef_, np.ndarray)
        if is_dense and np.array_equal(self.coef_, self._read_coefficients(fit)[:, 1:]):
            del state["coef_"]
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "fit_" in state and "coef_" not in state:
            self.coef_ = np.asfortranarray(self._read_coefficients(self.fit_)[:, 1:])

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
        steps = usual.iterations if self.max_iter is None else int(self.max_iter)
        return Effort(
            tolerance=max(self.tol or 0, usual.tolerance), iterations=min(steps, usual.iterations)
        )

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
        """Set the coefficients and prepare `fit_`, and return the number of steps taken.

        A penalised fit of a matrix that is small enough to copy goes straight to the solver. If
        that converges, `fit_` is put off until it is read. In every other case `fit_` is built at
        once, and the coefficients and any warnings come from it.
        """
        if not (isinstance(C, Real) and C > 0):
            raise InputError(f"C must be above 0, not {C!r}.")
        penalty = None
        if np.inf != C and self.penalty is not None:
            total_weight = len(codes) if weights is None else weights.sum()
            penalty = Penalty(l1_ratio, strength=1 / (C * (total_weight or 1)), standardize=False)
        effort = replace(self._limit_effort(EXACT), start=start)
        intercept = bool(self.fit_intercept)
        self._present = np.flatnonzero(np.bincount(codes, weights))

        rows = X
        solved = None
        if penalty and X.size * X.dtype.itemsize <= _MOST_BYTES_COPIED:
            rows = Features.copy(X)
            (solved,) = solve_path(
                rows,
                codes,
                weights,
                intercept=intercept,
                l1_ratio=l1_ratio,
                strengths=[float(penalty.strength)],
                effort=effort,
                threads=self._threads,
            )
        keywords = {
            "penalty": penalty,
            "profiles": penalty is not None,
            "intercept": intercept,
            "threads": self._threads,
        }
        names = list(getattr(self, "feature_names_in_", []))
        self.__dict__.pop("fit_", None)  # that of an earlier fit
        self._pending = (rows, codes, weights, names, keywords, effort, solved)
        if solved and solved.converged:
            first = solved.by_class[0]
            differences = solved.by_class[1:] - first
            self._set_coefficients(self._symmetrize(differences, first, self._present))
            return len(solved.costs)

        from logitkit.output.report import findings

        fit = self.fit_
        self._set_coefficients(self._read_coefficients(fit))
        if fit.results.stopped != "tol":  # stopping at the user's own tolerance is no fault
            messages.warn(findings.list_warnings(fit.equation, fit.results), fit.converged)
        return len(fit.costs)

    def _read_coefficients(self, fit: "Fit") -> Array:
        """Return a fit's coefficients in the form that `_symmetrize` gives."""
        return self._symmetrize(fit.equation.coefficients, fit.first_class, self._present)

    def _symmetrize(self, differences: Array, first: Array | None, present: Array) -> Array:
        """Return the coefficients in scikit-learn's form, with the intercepts as column 0.

        That form has one row for two classes, and otherwise a row for each class. `differences` has
        those of each later class less the first's, among the classes that are `present`.

        Adding one vector to every class changes no probability. A penalty settles that vector, and
        `first` then has the first class's own coefficients. Otherwise each column is made to sum
        to 0 over the classes. The intercepts are never penalised, so they always are.
        """
        if len(self.classes_) == 2:
            return differences
        by_class = prepend_reference(differences)
        if first is None or len(by_class) == 2:  # two classes were fitted as one logit
            by_class -= by_class.mean(axis=0)
        else:
            by_class += first
        by_class[:, 0] -= by_class[:, 0].mean()
        if len(present) == len(self.classes_):
            return by_class
        full = np.zeros((len(self.classes_), by_class.shape[1]))
        full[:, 0] = ABSENT
        full[present] = by_class
        return full

    def _set_coefficients(self, coefficients: Array) -> None:
        """Set `intercept_` from column 0, and `coef_` from the other columns."""
        self.intercept_ = coefficients[:, 0].copy()
        # In column order, scoring a sparse row reads only the slopes of the features that it has.
        self.coef_ = coefficients[:, 1:].copy("F")


def _is_plain_target(y: Any, rows: int) -> bool:
    """Return whether scikit-learn's checks would pass these labels as they are, in silence."""
    if not (type(y) is np.ndarray and y.shape == (rows,) and y.dtype.kind in "biuf"):
        return False
    return bool(((y == 0) | (y == 1)).all())


class LogisticRegression(Estimator):
    """Logistic regression, with the parameters and attributes of scikit-learn's estimator.

    With no penalty (C=inf), separated data gets Firth's estimate and a warning.
    """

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
        earlier_classes = getattr(self, "classes_", None)
        X, codes, weights = self._check_data(X, y, sample_weight)
        start = None
        if earlier_classes is not None and np.array_equal(earlier_classes, self.classes_):
            start = self._get_warm_start(X, codes, weights)
        C = self._choose_c()
        l1_ratio = self._choose_ratio(self.l1_ratio)
        steps = self._fit(X, codes, weights, C, l1_ratio, start)
        if self.max_iter is not None:
            steps = min(steps, self.max_iter)
        self.n_iter_ = np.array([steps], np.int32)
        return self

    def _choose_c(self) -> float:
        """Return C, or 1 / alpha, which takes its place from scikit-learn 1.10."""
        if not (isinstance(self.alpha, Real) and 0 <= float(self.alpha) < np.inf):
            raise InputError(f"alpha must be a number from 0, not {self.alpha!r}.")
        if self.C in (1.0, "deprecated"):  # C was left at its default
            return 1 / float(self.alpha) if self.alpha else np.inf
        if self.alpha != 1:
            raise InputError("Give C or alpha, which is 1 / C, and not both.")
        return cast(float, self.C)

    def _get_warm_start(self, X: Any, codes: Array, weights: Array | None) -> Array | None:
        """Return the last fit's coefficients, (classes, 1 + features), or None to start afresh.

        They are used under `warm_start`, if both fits have the same features and every class.
        """
        if not (self.warm_start and hasattr(self, "coef_") and self.coef_.shape[1] == X.shape[1]):
            return None
        intercepts = self.intercept_ if self.fit_intercept else np.zeros_like(self.intercept_)
        last = np.column_stack([intercepts, self._dense_coef])
        if not (np.bincount(codes, weights).all() and (last[:, 0] != ABSENT).all()):
            return None
        return prepend_reference(last) if len(last) == 1 else last
