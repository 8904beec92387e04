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

# Whether scikit-learn is 1.10 or later, which has `alphas` and other shapes for the attributes.
_HAS_ALPHAS = "alphas" in signature(linear_model.LogisticRegressionCV).parameters
# The folds' fits only rank the candidates, so they stop at a looser tolerance than the final fit.
_FOLD_EFFORT = Effort(tolerance=1e-5)
# The default of both `Cs` and `alphas`: the number of values in the grid.
_DEFAULT_GRID_SIZE = 10
# A larger C is fitted as this in the folds, so that C = inf still has a positive strength.
_LARGEST_C = 1e12


class LogisticRegressionCV(Estimator):
    """Chooses C and l1_ratio by cross-validation, with one warm-started path for each fold.

    "warn" stands for the default of the scikit-learn that is installed.
    """

    # The weights given to `score` are routed to the scorer, and not used by the estimator itself.
    __metadata_request__score: ClassVar = {"sample_weight": UNUSED}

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
        """Choose C and l1_ratio, and fit the model.

        `params` has the splitter's `groups`, and whatever else metadata routing passes on.
        """
        split_params, score_params = self._route_metadata("fit", sample_weight, params)
        X, codes, weights = self._check_data(X, y, sample_weight)
        if score_params.get("sample_weight") is not None:
            score_params["sample_weight"] = check_weights(score_params["sample_weight"], len(codes))
        l1_ratios = self._resolve_l1_ratios()
        candidates = [None] if l1_ratios is None else l1_ratios
        ratios = [self._choose_ratio(ratio) for ratio in candidates]
        self.Cs_, self.alphas_, is_by_alpha = self._make_grid()
        self.l1_ratios_ = np.array(candidates)

        folds = list(check_cv(self.cv, codes, classifier=True).split(X, codes, **split_params))
        paths, converged = self._fit_folds(X, codes, weights, folds, ratios)
        if not converged:
            messages.warn(
                ["A fold did not converge at every C. Give max_iter=None, or smaller Cs."],
                converged=False,
                stacklevel=3,  # `warn`, `fit` and its caller
            )
        scores = np.array(
            [
                self._score_paths(X, codes, score_params, fold_paths, test_rows)
                for fold_paths, (_, test_rows) in zip(paths, folds, strict=True)
            ]
        )

        by_fold = scores.reshape(len(folds), -1)  # (folds, ratios × Cs)
        if self.refit:  # one choice, by the total score, which is then fitted to all the rows
            best = np.nansum(by_fold, axis=0).argmax()
            best_ratio, best_c = np.divmod(best, len(self.Cs_))
            self._fit(X, codes, weights, float(self.Cs_[best_c]), ratios[best_ratio])
        else:  # a choice for each fold, whose coefficients are averaged
            best = np.nan_to_num(by_fold, nan=-np.inf).argmax(axis=1)
            best_ratio, best_c = np.divmod(best, len(self.Cs_))
            self._set_coefficients(paths[np.arange(len(folds)), best_ratio, best_c].mean(axis=0))
        # With no refit, the folds' choices are averaged on the scale that the grid was given in.
        with np.errstate(divide="ignore"):
            C = 1 / self.alphas_[best_c].mean() if is_by_alpha else self.Cs_[best_c].mean()
        self._set_search_attributes(
            C=float(C),
            l1_ratio=float(np.mean(np.array(ratios)[best_ratio])),
            paths=paths,
            scores=scores,
            has_ratio_axis=l1_ratios is not None,
        )
        return self

    def _resolve_l1_ratios(self) -> Any:
        """Return `l1_ratios`, with "warn" replaced by the installed scikit-learn's default."""
        if not isinstance(self.l1_ratios, str):
            return self.l1_ratios
        return (0.0,) if _HAS_ALPHAS and self.penalty != "elasticnet" else None

    @np.errstate(divide="ignore")
    def _make_grid(self) -> tuple[Array, Array, bool]:
        """Return the Cs, their inverses the alphas, and whether the grid is one of alphas.

        It comes from whichever of `Cs` and `alphas` was given. A count stands for that many Cs,
        from 1e-4 to 1e4 on a log scale. If neither was given, the installed scikit-learn decides
        whether the grid counts as one of alphas.
        """
        has_cs = not _is_default_grid(self.Cs)
        has_alphas = not _is_default_grid(self.alphas)
        if has_cs and has_alphas:
            raise InputError("Give Cs or alphas, which are 1 / Cs, and not both.")
        grid = self.Cs if has_cs else self.alphas
        is_count = isinstance(grid, Integral)
        values = np.logspace(-4, 4, grid) if is_count else np.array(grid, float)
        if not (len(values) and (values >= 0).all()):
            raise InputError(f"Cs or alphas must be a count, or numbers from 0, not {grid!r}.")
        is_by_alpha = has_alphas or (_HAS_ALPHAS and not has_cs)
        if has_cs or is_count:
            return values, 1 / values, is_by_alpha
        return 1 / values, values, is_by_alpha

    def _fit_folds(
        self,
        X: Any,
        codes: Array,
        weights: Array | None,
        folds: list[tuple[Array, Array]],
        ratios: list[float],
    ) -> tuple[Array, bool]:
        """Return every path's coefficients, and whether all the fits converged.

        The shape is (folds, ratios, Cs, classes, 1 + features), where two classes count as one.
        Each path is fitted by one thread.
        """
        tasks = [(training_rows, ratio) for training_rows, _ in folds for ratio in ratios]
        with start_threads(self._threads) as runner:
            fits = list(runner.share(lambda task: self._fit_path(X, codes, weights, *task), tasks))
        paths = np.array([path for path, _ in fits])
        paths = paths.reshape(len(folds), len(ratios), *paths.shape[1:])
        return paths, all(converged for _, converged in fits)

    @messages.drop_option_advice
    def _fit_path(
        self, X: Any, codes: Array, weights: Array | None, rows: Array, ratio: float
    ) -> tuple[Array, bool]:
        """Return the coefficients on these rows at each C, and whether all the fits converged."""
        codes = codes[rows]
        weights = None if weights is None else weights[rows]
        is_present = np.bincount(codes, weights, len(self.classes_)) > 0
        if is_present.sum() < 2:  # the one class left is certain
            certain = np.zeros((len(self.Cs_), len(is_present), 1 + X.shape[1]))
            certain[:, ~is_present, 0] = ABSENT
            if len(is_present) == 2:
                certain = certain[:, 1:] - certain[:, :1]
            return certain, True
        total_weight = len(rows) if weights is None else weights.sum()
        strengths = 1 / (self.Cs_.clip(max=_LARGEST_C) * total_weight)
        # A path runs from the greatest strength to the least, whatever the order of the Cs.
        negated, place_in_path = np.unique(-strengths, return_inverse=True)
        effort = self._limit_effort(_FOLD_EFFORT)
        path = solve_path(
            Features(X[rows]),
            codes,
            weights,
            intercept=bool(self.fit_intercept),
            l1_ratio=ratio,
            strengths=(-negated).tolist(),
            effort=effort,
            threads=1,
        )
        present = np.flatnonzero(is_present)
        coefficients = [
            self._symmetrize(fit.by_class[1:] - fit.by_class[0], fit.by_class[0], present)
            for fit in path
        ]
        return np.array(coefficients)[place_in_path], all(fit.converged for fit in path)

    def _score_paths(
        self, X: Any, codes: Array, score_params: dict[str, Any], paths: Array, rows: Array
    ) -> Array:
        """Return the score of one fold's `paths` on its held-out `rows`, shape (ratios, Cs)."""
        held_out = X[rows]
        is_common = self.scoring in ("warn", None, "accuracy", "neg_log_loss")
        if is_common and score_params.keys() <= {"sample_weight"}:
            weights = score_params.get("sample_weight")
            weights = None if weights is None else weights[rows]
            return self._score_quickly(held_out, codes[rows], weights, paths)
        # A scorer needs an estimator, so one is given each set of coefficients in turn.
        trial = LogisticRegression()
        scorer = self._make_scorer(trial)
        trial.classes_ = self.classes_
        # Metadata that has a value for each row is cut down to the held-out rows.
        fold_params = {
            name: np.asarray(value)[rows] if np.shape(value)[:1] == codes.shape else value
            for name, value in score_params.items()
        }
        labels = self.classes_[codes[rows]]
        scores = np.empty(paths.shape[:2])
        for candidate in np.ndindex(scores.shape):
            trial._set_coefficients(paths[candidate])
            scores[candidate] = scorer(trial, held_out, labels, **fold_params)
        return scores

    def _score_quickly(self, X: Any, codes: Array, weights: Array | None, paths: Array) -> Array:
        """Return the accuracies or negated log-losses on held-out rows, shape (ratios, Cs).

        They equal those of scikit-learn's scorers, whose checks take longer than the fits.
        """
        X = X.astype(float)
        scores = np.empty(paths.shape[:2])
        epsilon = np.finfo(float).eps  # scikit-learn's log-loss clips probabilities by this
        for candidate in np.ndindex(scores.shape):
            coefficients = paths[candidate]
            p = compute_probabilities(X @ coefficients[:, 1:].T + coefficients[:, 0])
            if self.scoring == "neg_log_loss":
                by_row = np.log(p[np.arange(len(p)), codes].clip(epsilon, 1 - epsilon))
            else:
                by_row = p.argmax(axis=1) == codes
            scores[candidate] = np.average(by_row, weights=weights)
        return scores

    def _route_metadata(
        self, method: str, sample_weight: Any, params: Any
    ) -> tuple[Any, dict[str, Any]]:
        """Return the metadata for the splitter and for the scorer, in a call of `method`."""
        weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        if get_config()["enable_metadata_routing"]:
            routed = process_routing(self, method, **weights, **params)
            split_params = routed.splitter.split if method == "fit" else {}
            return split_params, dict(routed.scorer.score)
        allowed = {"groups"} if method == "fit" else set()
        unknown = params.keys() - allowed
        if unknown:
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
        """Return the scorer of `scoring`. The default is accuracy, which takes any weights."""
        if self.scoring not in ("warn", None):
            return check_scoring(estimator, self.scoring)
        scorer = check_scoring(estimator, "accuracy")
        routing = get_config()["enable_metadata_routing"]
        return scorer.set_score_request(sample_weight=True) if routing else scorer

    def _make_scorer(self, estimator: Any) -> Any:
        """Return the scorer, with the classes filled in among its metric's arguments.

        A fold may lack a class, so the metric is told them all. Of two, the later is the event.
        """
        scorer = self._make_plain_scorer(estimator)
        metric = getattr(scorer, "_score_func", None)  # no public name leads to it
        if not metric:
            return scorer
        defaults = {"labels": self.classes_}
        if len(self.classes_) == 2:
            defaults["pos_label"] = self.classes_[1]
        parameters = signature(metric).parameters
        accepted = {name: value for name, value in defaults.items() if name in parameters}
        scorer = copy(scorer)  # it may be the user's own object
        scorer._kwargs = accepted | scorer._kwargs
        return scorer

    def _set_search_attributes(
        self, C: float, l1_ratio: float, paths: Array, scores: Array, has_ratio_axis: bool
    ) -> None:
        """Set the attributes that describe the search, in scikit-learn's shapes.

        `paths` has shape (folds, ratios, Cs, classes, 1 + features), and `scores` (folds, ratios,
        Cs). The legacy attributes have an entry for each class. Their axis for the ratios comes
        after that for the Cs, and is there only if `has_ratio_axis`.
        """
        paths = np.roll(paths, -1, axis=-1)  # scikit-learn puts the intercept last
        if not self.fit_intercept:
            paths = paths[..., :-1]
        self.C_: Any = C
        self.alpha_: Any = 1 / C
        self.l1_ratio_: Any = l1_ratio
        self.coefs_paths_: Any = paths
        self.scores_: Any = scores
        self.n_iter_ = np.ones(scores.shape, np.int32)
        is_legacy = self.use_legacy_attributes
        if isinstance(is_legacy, str):  # "warn"
            is_legacy = not _HAS_ALPHAS
        if not is_legacy:
            return

        labels = self.classes_[-paths.shape[3] :]  # of two classes, just the later
        if has_ratio_axis:
            paths = paths.swapaxes(1, 2)
            scores = scores.swapaxes(1, 2)
        else:
            paths = paths[:, 0]
            scores = scores[:, 0]
        self.C_ = np.full(len(labels), C)
        self.alpha_ = 1 / self.C_
        self.l1_ratio_ = np.full(len(labels), l1_ratio)
        self.coefs_paths_ = {label: paths[..., k, :] for k, label in enumerate(labels)}
        self.scores_ = dict.fromkeys(labels, scores)
        self.n_iter_ = np.ones((1, *scores.shape), np.int32)

    def score(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> float:
        """Return the score on these rows, by the estimator's `scoring`."""
        scorer = self._make_scorer(self)
        _, score_params = self._route_metadata("score", sample_weight, params)
        return float(scorer(self, X, y, **score_params))


def _is_default_grid(grid: Any) -> bool:
    """Return whether `Cs` or `alphas` was left unset. A string is a placeholder for the default."""
    return isinstance(grid, str) or (isinstance(grid, Integral) and int(grid) == _DEFAULT_GRID_SIZE)
