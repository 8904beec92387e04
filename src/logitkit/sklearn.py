"""Drop-in replacements for scikit-learn's LogisticRegression and LogisticRegressionCV.

They minimise the same objective, C × Σ weighted log-loss + penalty, and always reach its optimum.
So `solver`, `tol`, `max_iter` and the like are accepted, and change nothing.
"""

from copy import copy
from dataclasses import replace
from inspect import signature
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.linear_model._base import LinearClassifierMixin, SparseCoefMixin
from sklearn.metrics import check_scoring
from sklearn.model_selection import check_cv
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import _check_sample_weight, validate_data

from logitkit import api
from logitkit.blocks import Array
from logitkit.errors import InputError
from logitkit.families import unordered
from logitkit.families.multinomial import with_reference
from logitkit.fitted import Fit
from logitkit.spec import Penalty
from logitkit.spec.values import clean_name

__all__ = ["LogisticRegression", "LogisticRegressionCV"]
_ABSENT = -1e3  # the intercept of a class that has no weight, whose probability is then exactly 0


class _Base(LinearClassifierMixin, SparseCoefMixin, BaseEstimator):  # type: ignore[misc]
    """After `fit`, `fit_` is the whole `logitkit.Fit`, whose classes index `classes_`."""

    classes_: Array
    fit_: Fit

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """A pickle has none of the rows, or their scores, that `fit_` keeps for its plots."""
        state = dict(super().__getstate__())
        return state | (
            {"fit_": replace(self.fit_, sample=[], ranks=())} if "fit_" in state else {}
        )

    def _keep(self, parameters: dict[str, Any]) -> None:
        for name in parameters.keys() - {"self"}:
            setattr(self, name, parameters[name])

    def _checked(self, X: Any, y: Any, sample_weight: Any) -> tuple[Any, Array, Array | None]:
        """The matrix, the classes' codes and the weights. Gaps must be refused, not dropped."""
        X, y = validate_data(self, X, y, accept_sparse="csr", dtype=[np.float64, np.float32])
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if sample_weight is None and self.class_weight is None:
            return X, codes, None
        weights = _check_sample_weight(sample_weight, X, dtype=np.float64, ensure_non_negative=True)
        by_class = compute_class_weight(
            self.class_weight, classes=self.classes_, y=y, sample_weight=weights
        )
        return X, codes, weights * by_class[codes]

    def _ratio(self, l1_ratio: float | None) -> float:
        """The older `penalty` parameter overrules `l1_ratio`, as it does in scikit-learn."""
        if self.penalty not in ("deprecated", "l1", "l2", "elasticnet", None):
            raise InputError(f"penalty must be l1, l2, elasticnet or None, not {self.penalty!r}.")
        if self.penalty == "elasticnet" and l1_ratio is None:
            raise InputError("penalty='elasticnet' needs an l1_ratio (l1_ratios, to choose one).")
        return {"l1": 1.0, "l2": 0.0}.get(self.penalty, l1_ratio or 0.0)

    def _keywords(self, codes: Array, weights: Array | None) -> dict[str, Any]:
        names = list(getattr(self, "feature_names_in_", []))
        usable = set(map(clean_name, names)) - {"", "y", "frequency_weights"}
        return {
            "y": codes,
            "frequency_weights": weights,
            "names": names if 0 < len(usable) == len(names) else None,
            "intercept": bool(self.fit_intercept),
            "categorical": "y",
            "rare_classes": True,
        }

    def _fit(self, X: Any, codes: Array, weights: Array | None, C: float, l1_ratio: float) -> None:
        if not (isinstance(C, Real) and C > 0):
            raise InputError(f"C must be above 0, not {C!r}.")
        total = len(codes) if weights is None else weights.sum()
        free = np.inf == C or self.penalty is None
        penalty = None if free else Penalty(l1_ratio, 1 / (C * (total or 1)), standardize=False)
        self.fit_ = fit = api.fit(
            X, penalty=penalty, profiles=not free, **self._keywords(codes, weights)
        )
        self._set(self._symmetric(fit.equation.coefficients, fit.first_class, codes, weights))

    def _symmetric(
        self, differences: Array, first: Array | None, codes: Array, weights: Array | None
    ) -> Array:
        """Intercepts, then slopes: one row for two classes, else a row for each class."""
        if len(self.classes_) == 2:
            return differences
        by_class = with_reference(differences)
        by_class -= by_class.mean(axis=0) if first is None or len(by_class) == 2 else -first
        by_class[:, 0] -= by_class[:, 0].mean()
        full = np.zeros((len(self.classes_), by_class.shape[1]))
        full[:, 0] = _ABSENT
        full[np.flatnonzero(np.bincount(codes, weights))] = by_class
        return full

    def _set(self, coefficients: Array) -> None:
        self.intercept_, self.coef_ = coefficients[:, 0].copy(), coefficients[:, 1:].copy()

    def _against_first(self, X: Any) -> Array:
        z = self.decision_function(X)
        return np.asarray(z[None] if z.ndim == 1 else (z[:, 1:] - z[:, :1]).T)

    def predict_proba(self, X: Any) -> Array:
        z = self._against_first(X)
        return np.ascontiguousarray(unordered(len(z) + 1).probabilities(z).T)

    def predict_log_proba(self, X: Any) -> Array:
        z = with_reference(self._against_first(X))
        return np.ascontiguousarray((z - np.logaddexp.reduce(z)).T)


class LogisticRegression(_Base):
    """scikit-learn's parameters, defaults and attributes. With no penalty (C=inf), separated data
    gets Firth's estimate and a warning."""

    def __init__(
        self, penalty: str | None = "deprecated", *, C: float = 1.0, l1_ratio: float | None = 0.0,
        dual: bool = False, tol: float = 1e-4, fit_intercept: bool = True,
        intercept_scaling: float = 1, class_weight: Any = None, random_state: Any = None,
        solver: str = "lbfgs", max_iter: int = 100, verbose: int = 0, warm_start: bool = False,
        n_jobs: int | None = None,
    ) -> None:  # fmt: skip
        self._keep(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        self._fit(*self._checked(X, y, sample_weight), self.C, self._ratio(self.l1_ratio))
        self.n_iter_ = np.array([len(self.fit_.costs)], np.int32)
        return self


class LogisticRegressionCV(_Base):
    """Chooses C and l1_ratio by cross-validation, with one warm-started path for each fold.

    "warn" stands for scikit-learn's present default, as it does there.
    """

    def __init__(
        self, *, Cs: Any = 10, l1_ratios: Any = "warn", fit_intercept: bool = True, cv: Any = None,
        dual: bool = False, penalty: str | None = "deprecated", scoring: Any = "warn",
        solver: str = "lbfgs", tol: float = 1e-4, max_iter: int = 100, class_weight: Any = None,
        n_jobs: int | None = None, verbose: int = 0, refit: bool = True,
        intercept_scaling: float = 1.0, random_state: Any = None,
        use_legacy_attributes: Any = "warn",
    ) -> None:  # fmt: skip
        self._keep(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        X, codes, weights = self._checked(X, y, sample_weight)
        given = None if isinstance(self.l1_ratios, str) else self.l1_ratios
        ratios = [self._ratio(ratio) for ratio in ([None] if given is None else given)]
        self.Cs_ = (
            np.logspace(-4, 4, self.Cs)
            if isinstance(self.Cs, Integral)
            else np.array(self.Cs, float)
        )
        self.l1_ratios_ = np.array([None] if given is None else given)
        folds = list(check_cv(self.cv, codes, classifier=True).split(X, codes, groups))
        paths = np.array(
            [[self._path(X, codes, weights, rows, ratio) for ratio in ratios] for rows, _ in folds]
        )
        judged = None if sample_weight is None else _check_sample_weight(sample_weight, X)
        scores = np.array(
            [
                self._scores(X, codes, judged, path, rows)
                for path, (_, rows) in zip(paths, folds, strict=True)
            ]
        )
        by_fold = scores.reshape(len(folds), -1)
        if self.refit:
            r, c = np.divmod(np.nansum(by_fold, axis=0).argmax(), len(self.Cs_))
            self._fit(X, codes, weights, float(self.Cs_[c]), ratios[r])
        else:
            r, c = np.divmod(np.nan_to_num(by_fold, nan=-np.inf).argmax(axis=1), len(self.Cs_))
            self._set(paths[np.arange(len(folds)), r, c].mean(axis=0))
        self._publish(
            float(self.Cs_[c].mean()),
            float(np.mean(np.array(ratios)[r])),
            paths,
            scores,
            given is not None,
        )
        return self

    def _path(
        self, X: Any, codes: Array, weights: Array | None, rows: Array, ratio: float
    ) -> Array:
        codes, weights = codes[rows], None if weights is None else weights[rows]
        present = np.bincount(codes, weights, len(self.classes_)) > 0
        if present.sum() < 2:  # the one class left is certain
            certain = np.zeros((len(self.Cs_), len(present), 1 + X.shape[1]))
            certain[:, ~present, 0] = _ABSENT
            return certain[:, 1:] - certain[:, :1] if len(present) == 2 else certain
        strengths = 1 / (
            self.Cs_.clip(max=1e12) * (len(rows) if weights is None else weights.sum())
        )
        path = api.path(
            X[rows],
            l1_ratio=ratio,
            strengths=strengths,
            standardize=False,
            **self._keywords(codes, weights),
        )
        estimates = path.estimates.reshape(len(strengths), -1, len(path.names))
        estimates = np.pad(estimates, ((0, 0), (0, 0), (int(not self.fit_intercept), 0)))
        return np.array(
            [
                self._symmetric(*pair, codes, weights)
                for pair in zip(estimates, path.first_class, strict=True)
            ]
        )

    def _scores(
        self, X: Any, codes: Array, weights: Array | None, paths: Array, rows: Array
    ) -> Array:
        trial = LogisticRegression()
        trial.classes_, scorer = self.classes_, self._scorer(trial)
        extra = {} if weights is None else {"sample_weight": weights[rows]}
        held, labels, scores = X[rows], self.classes_[codes[rows]], np.empty(paths.shape[:2])
        for at in np.ndindex(scores.shape):
            trial._set(paths[at])
            scores[at] = scorer(trial, held, labels, **extra)
        return scores

    def _scorer(self, estimator: Any) -> Any:
        """A metric is told every class, which a fold may lack, and that the later is the event."""
        scoring = "accuracy" if self.scoring in ("warn", None) else self.scoring
        scorer = copy(check_scoring(estimator, scoring))
        if metric := getattr(scorer, "_score_func", None):  # no public name leads to it
            known = {"labels": self.classes_}
            known |= {"pos_label": self.classes_[1]} if len(self.classes_) == 2 else {}
            taken = signature(metric).parameters
            scorer._kwargs = {k: v for k, v in known.items() if k in taken} | scorer._kwargs
        return scorer

    def _publish(self, C: float, l1_ratio: float, paths: Array, scores: Array, mixed: bool) -> None:
        """In scikit-learn's shapes. `paths` is (folds, ratios, Cs, classes, 1 + features)."""
        paths = np.roll(paths, -1, axis=-1)[..., : None if self.fit_intercept else -1]
        self.C_: Any = C
        self.l1_ratio_: Any = l1_ratio
        self.coefs_paths_: Any = paths
        self.scores_: Any = scores
        self.n_iter_ = np.ones(scores.shape, np.int32)
        if self.use_legacy_attributes is False:
            return
        labels = self.classes_[-paths.shape[3] :]
        paths, scores = (a.swapaxes(1, 2) if mixed else a[:, 0] for a in (paths, scores))
        self.C_, self.l1_ratio_ = np.full(len(labels), C), np.full(len(labels), l1_ratio)
        self.coefs_paths_ = {label: paths[..., k, :] for k, label in enumerate(labels)}
        self.scores_, self.n_iter_ = (
            dict.fromkeys(labels, scores),
            np.ones((1, *scores.shape), np.int32),
        )

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """By `scoring`."""
        extra = {} if sample_weight is None else {"sample_weight": sample_weight}
        return float(self._scorer(self)(self, X, y, **extra))
