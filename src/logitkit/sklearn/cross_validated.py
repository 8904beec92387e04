"""LogisticRegressionCV: a path for each fold, scored by scikit-learn's scorers."""

from copy import copy
from inspect import signature
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import get_config, linear_model
from sklearn.metrics import check_scoring
from sklearn.model_selection import check_cv
from sklearn.utils.metadata_routing import UNUSED, MetadataRouter, MethodMapping, process_routing

from logitkit.engine.blocks.memory import start_threads
from logitkit.engine.linalg import Array
from logitkit.engine.optimize.newton import Effort
from logitkit.errors import InputError, format_list
from logitkit.sklearn import messages
from logitkit.sklearn.fitting import ABSENT, Estimator, LogisticRegression, check_weights
from logitkit.sklearn.linear import compute_probabilities
from logitkit.sklearn.solving import Features, solve_path

# From scikit-learn 1.10, which also has other defaults for the shapes of the attributes.
_HAS_ALPHAS = "alphas" in signature(linear_model.LogisticRegressionCV).parameters
_OF_FOLDS = Effort(1e-5)


class LogisticRegressionCV(Estimator):
    """Chooses C and l1_ratio by cross-validation, with one warm-started path for each fold.

    "warn" stands for the default of the scikit-learn that is installed.
    """

    __metadata_request__score: ClassVar = {"sample_weight": UNUSED}  # they are the scorer's

    def __init__(
        self, *, Cs: Any = 10, alphas: Any = 10, l1_ratios: Any = "warn",
        fit_intercept: bool = True, cv: Any = None,
        dual: bool = False, penalty: str | None = "deprecated", scoring: Any = "warn",
        solver: str = "lbfgs", tol: float | None = None, max_iter: int | None = None,
        class_weight: Any = None, n_jobs: int | None = None, verbose: int = 0, refit: bool = True,
        intercept_scaling: float = 1.0, random_state: Any = None,
        use_legacy_attributes: Any = "warn",
    ) -> None:  # fmt: skip
        self._keep_parameters(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """`params` has the splitter's `groups`, and whatever else metadata routing passes on."""
        splitting, judging = self._route_metadata("fit", sample_weight, params)
        X, codes, weights = self._check_data(X, y, sample_weight)
        if judging.get("sample_weight") is not None:
            judging["sample_weight"] = check_weights(judging["sample_weight"], len(codes))
        given = self.l1_ratios
        if isinstance(given, str):
            given = (0.0,) if _HAS_ALPHAS and self.penalty != "elasticnet" else None
        ratios = [self._choose_ratio(ratio) for ratio in ([None] if given is None else given)]
        self.Cs_, self.alphas_, is_by_alpha = self._make_grid()
        self.l1_ratios_ = np.array([None] if given is None else given)
        folds = list(check_cv(self.cv, codes, classifier=True).split(X, codes, **splitting))
        with start_threads(self._threads) as runner:  # a fold for each
            asked = [(rows, ratio) for rows, _ in folds for ratio in ratios]
            fits = list(runner.share(lambda pair: self._fit_path(X, codes, weights, *pair), asked))
        if not all(converged for _, converged in fits):
            messages.warn(
                ["A fold did not converge at every C. Give max_iter=None, or smaller Cs."], False
            )
        paths = np.array([path for path, _ in fits])
        paths = paths.reshape(len(folds), len(ratios), *paths.shape[1:])
        scores = np.array(
            [
                self._score_path(X, codes, judging, path, rows)
                for path, (_, rows) in zip(paths, folds, strict=True)
            ]
        )
        by_fold = scores.reshape(len(folds), -1)
        if self.refit:
            r, c = np.divmod(np.nansum(by_fold, axis=0).argmax(), len(self.Cs_))
            self._fit(X, codes, weights, float(self.Cs_[c]), ratios[r])
        else:
            r, c = np.divmod(np.nan_to_num(by_fold, nan=-np.inf).argmax(axis=1), len(self.Cs_))
            self._set_coefficients(paths[np.arange(len(folds)), r, c].mean(axis=0))
        # With no refit, the folds' choices are averaged on the scale that the grid was given in.
        with np.errstate(divide="ignore"):
            chosen = 1 / self.alphas_[c].mean() if is_by_alpha else self.Cs_[c].mean()
        self._publish(
            float(chosen),
            float(np.mean(np.array(ratios)[r])),
            paths,
            scores,
            given is not None,
        )
        return self

    @np.errstate(divide="ignore")
    def _make_grid(self) -> tuple[Array, Array, bool]:
        """Return the Cs and their inverses, the alphas, from whichever of the two was given; and
        whether scikit-learn would take the grid as one of alphas."""
        by_c, by_alpha = (
            not (isinstance(each, str) or (isinstance(each, Integral) and int(each) == 10))
            for each in (self.Cs, self.alphas)
        )
        if by_c and by_alpha:
            raise InputError("Give Cs or alphas, which are 1 / Cs, and not both.")
        given = self.Cs if by_c else self.alphas
        counted = isinstance(given, Integral)
        values = np.logspace(-4, 4, given) if counted else np.array(given, float)
        if not (len(values) and (values >= 0).all()):
            raise InputError(f"Cs or alphas must be a count, or numbers from 0, not {given!r}.")
        Cs, alphas = (values, 1 / values) if by_c or counted else (1 / values, values)
        return Cs, alphas, by_alpha or (_HAS_ALPHAS and not by_c)

    @messages.drop_option_advice
    def _fit_path(
        self, X: Any, codes: Array, weights: Array | None, rows: Array, ratio: float
    ) -> tuple[Array, bool]:
        """Return the coefficients at each C, and whether all converged."""
        codes, weights = codes[rows], None if weights is None else weights[rows]
        present = np.bincount(codes, weights, len(self.classes_)) > 0
        if present.sum() < 2:  # the one class left is certain
            certain = np.zeros((len(self.Cs_), len(present), 1 + X.shape[1]))
            certain[:, ~present, 0] = ABSENT
            return certain[:, 1:] - certain[:, :1] if len(present) == 2 else certain, True
        strengths = 1 / (
            self.Cs_.clip(max=1e12) * (len(rows) if weights is None else weights.sum())
        )
        falling, at = np.unique(-strengths, return_inverse=True)
        effort, intercept = self._limit_effort(_OF_FOLDS), bool(self.fit_intercept)
        path = solve_path(
            Features(X[rows]),
            codes,
            weights,
            intercept,
            ratio,
            (-falling).tolist(),
            effort,
            threads=1,
        )
        kept = np.flatnonzero(present)
        coefficients = np.array([self._symmetrize(b[1:] - b[0], b[0], kept) for b, *_ in path])
        return coefficients[at], all(fit.converged for fit in path)

    def _score_path(
        self, X: Any, codes: Array, judging: dict[str, Any], paths: Array, rows: Array
    ) -> Array:
        usual = self.scoring in ("warn", None, "accuracy", "neg_log_loss")
        if usual and judging.keys() <= {"sample_weight"}:
            return self._score_quickly(
                X[rows], codes[rows], paths, judging.get("sample_weight"), rows
            )
        trial = LogisticRegression()
        trial.classes_, scorer = self.classes_, self._make_scorer(trial)
        by_row = {name for name, v in judging.items() if np.shape(v)[:1] == codes.shape}
        extra = judging | {name: np.asarray(judging[name])[rows] for name in by_row}
        held, labels, scores = X[rows], self.classes_[codes[rows]], np.empty(paths.shape[:2])
        for at in np.ndindex(scores.shape):
            trial._set_coefficients(paths[at])
            scores[at] = scorer(trial, held, labels, **extra)
        return scores

    def _score_quickly(
        self, held: Any, codes: Array, paths: Array, weights: Array | None, rows: Array
    ) -> Array:
        """Return the accuracies or log-losses as scikit-learn's scorers would, whose checks take
        longer than the fits."""
        held, scores = held.astype(float), np.empty(paths.shape[:2])
        least = np.finfo(float).eps
        for at in np.ndindex(scores.shape):
            p = compute_probabilities(held @ paths[at][:, 1:].T + paths[at][:, 0])
            if self.scoring == "neg_log_loss":
                by_row = np.log(p[np.arange(len(p)), codes].clip(least, 1 - least))
            else:
                by_row = p.argmax(axis=1) == codes
            scores[at] = np.average(by_row, weights=None if weights is None else weights[rows])
        return scores

    def _route_metadata(
        self, method: str, sample_weight: Any, params: Any
    ) -> tuple[Any, dict[str, Any]]:
        """The metadata for the splitter, and that for the scorer."""
        weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        if get_config()["enable_metadata_routing"]:
            routed = process_routing(self, method, **weights, **params)
            return routed.splitter.split if method == "fit" else {}, dict(routed.scorer.score)
        if unknown := params.keys() - ({"groups"} if method == "fit" else set()):
            raise InputError(
                f"Passing {format_list(sorted(unknown))} is only supported if "
                "enable_metadata_routing=True: see sklearn.set_config."
            )
        return params, weights

    def get_metadata_routing(self) -> Any:
        scoring = (
            MethodMapping().add(caller="fit", callee="score").add(caller="score", callee="score")
        )
        splitting = MethodMapping().add(caller="fit", callee="split")
        router = MetadataRouter(owner=self).add_self_request(self)
        router.add(splitter=self.cv, method_mapping=splitting)
        return router.add(scorer=self._make_plain_scorer(self), method_mapping=scoring)

    def _make_plain_scorer(self, estimator: Any) -> Any:
        if self.scoring not in ("warn", None):
            return check_scoring(estimator, self.scoring)
        scorer = check_scoring(estimator, "accuracy")
        routing = get_config()["enable_metadata_routing"]
        return scorer.set_score_request(sample_weight=True) if routing else scorer

    def _make_scorer(self, estimator: Any) -> Any:
        """A metric is told every class, which a fold may lack, and that the later is the event."""
        scorer = self._make_plain_scorer(estimator)
        if metric := getattr(scorer, "_score_func", None):  # no public name leads to it
            scorer, known = copy(scorer), {"labels": self.classes_}
            known |= {"pos_label": self.classes_[1]} if len(self.classes_) == 2 else {}
            taken = signature(metric).parameters
            scorer._kwargs = {k: v for k, v in known.items() if k in taken} | scorer._kwargs
        return scorer

    def _publish(self, C: float, l1_ratio: float, paths: Array, scores: Array, mixed: bool) -> None:
        """In scikit-learn's shapes. `paths` is (folds, ratios, Cs, classes, 1 + features)."""
        paths = np.roll(paths, -1, axis=-1)[..., : None if self.fit_intercept else -1]
        self.C_: Any = C
        self.alpha_: Any = 1 / C
        self.l1_ratio_: Any = l1_ratio
        self.coefs_paths_: Any = paths
        self.scores_: Any = scores
        self.n_iter_ = np.ones(scores.shape, np.int32)
        legacy = self.use_legacy_attributes
        if _HAS_ALPHAS if isinstance(legacy, str) else not legacy:
            return
        labels = self.classes_[-paths.shape[3] :]
        paths, scores = (a.swapaxes(1, 2) if mixed else a[:, 0] for a in (paths, scores))
        self.C_, self.l1_ratio_ = np.full(len(labels), C), np.full(len(labels), l1_ratio)
        self.alpha_ = 1 / self.C_
        self.coefs_paths_ = {label: paths[..., k, :] for k, label in enumerate(labels)}
        self.scores_ = dict.fromkeys(labels, scores)
        self.n_iter_ = np.ones((1, *scores.shape), np.int32)

    def score(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> float:
        """By `scoring`."""
        return float(
            self._make_scorer(self)(
                self, X, y, **self._route_metadata("score", sample_weight, params)[1]
            )
        )
