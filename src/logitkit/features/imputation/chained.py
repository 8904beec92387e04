"""Chained equations: fill each variable's missing values in turn, from a draw of its model given
the rest.

Where the terms are just the variables, the outcome is one of the predictors. That would flatten a
curve or an interaction. So otherwise a value is proposed without the outcome, and chosen by the
model's own likelihood (Bartlett, Seaman, White and Carpenter, 2015).
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from logitkit import limits
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.cholesky import invert_cholesky
from logitkit.engine.responses import Response
from logitkit.errors import InputError, quote
from logitkit.features.imputation.cluster_level import ClusterImputer, Clusters
from logitkit.features.imputation.imputers import Coding, Imputer, LogisticPosterior, standardise
from logitkit.messages import option
from logitkit.model.formula.terms import Design
from logitkit.model.formula.values import Values, build_columns

_UNDEFINED_LOSS = 1e9  # of a candidate at which a term does not exist, so that it is never chosen


class Analysed(NamedTuple):
    """The model that the imputations are for, with the rows' classes and offsets."""

    design: Design
    response: Response
    y: Array
    offset: Array | None


@dataclass(frozen=True)
class Chain:
    """`values` has each variable's numbers or codes, with NaN for a missing value, and `levels` the
    count of its levels, or 0. The imputation models learn from the first `training` rows alone.

    With no `model`, the outcome plays no part. `weights` are sampling weights, and `units` numbers
    each row's cluster or stratum. The `cluster_level` variables have one value for each of
    their own clusters.
    """

    values: dict[str, Array]
    levels: dict[str, int]
    training: int
    model: Analysed | None = None
    weights: Array | None = None
    units: Array | None = None
    cluster_level: dict[str, Clusters] = field(default_factory=dict)

    def __post_init__(self) -> None:
        width = sum(max(count - 1, 1) for count in self.levels.values()) + 1 + len(self.complete)
        for name in self.gaps:
            if width * max(self.levels[name] - 1, 1) > limits.IMPUTATION:
                raise InputError(
                    f"The model that imputes {quote(name)} would have over {limits.IMPUTATION:,} "
                    f"estimates. Pool rare levels with {option('min_level_count')}."
                )

    @cached_property
    def gaps(self) -> dict[str, Array]:
        """Return the rows with a missing value, for each variable that has any."""
        return {n: at for n, x in self.values.items() if len(at := np.flatnonzero(np.isnan(x)))}

    @cached_property
    def compatible(self) -> bool:
        """Return whether values are chosen by the model's own likelihood."""
        terms = self.model.design.terms if self.model else ()
        return any(len(term) > 1 or term[0].label != term[0].variable for term in terms)

    @property
    def cycles(self) -> int:
        return 20 if self.compatible else 10 if len(self.gaps) > 1 else 1

    @cached_property
    def codings(self) -> dict[str, Coding]:
        codings, start = {}, 1
        for name, values in self.values.items():
            codings[name] = Coding.of(self.levels[name], values[: self.training], start)
            start = codings[name].at.stop
        return codings

    @cached_property
    def log_weights(self) -> list[Array]:
        """Return the standardised logs of any sampling weights that vary, as a list of one."""
        return standardise(None if self.weights is None else np.log(self.weights))

    @cached_property
    def outcome(self) -> list[Array]:
        """Return an indicator of each class but the first, if the outcome is to be a predictor."""
        if self.model is None or self.compatible:
            return []
        return [self.model.y == c for c in range(1, self.model.response.classes)]

    @cached_property
    def complete(self) -> list[Array]:
        """Return the predictors that are no variable. The weights interact with the outcome, as
        the weighted slopes may differ from the unweighted (Seaman and others, 2012)."""
        if self.model is None:
            return []
        crossed = [event * logs for event in self.outcome for logs in self.log_weights]
        return [*self.outcome, *standardise(self.model.offset), *self.log_weights, *crossed]

    @cached_property
    def gap_clusters(self) -> dict[str, Clusters]:
        """Return, for each cluster-level variable, the clusters of its missing values alone."""
        return {
            name: Clusters(
                np.unique(self.cluster_level[name].of_rows[rows], return_inverse=True)[1]
            )
            for name, rows in self.gaps.items()
            if name in self.cluster_level
        }

    def draw(self, random: np.random.Generator) -> dict[str, Array]:
        """Return each variable's values, with an imputation for each that is missing."""
        state, imputers = dict(self.values), {}
        for name, at in self.gaps.items():
            observed = np.flatnonzero(~np.isnan(state[name][: self.training]))
            state[name] = state[name].copy()
            state[name][at] = random.choice(state[name][observed], len(at))
            if name in self.gap_clusters:
                clusters = self.cluster_level[name]
                state[name][at] = state[name][clusters.first_rows][clusters.of_rows[at]]
            imputers[name] = self._make_imputer(name, observed, random)
        coded = [coding.columns(state[name]) for name, coding in self.codings.items()]
        x = np.vstack([np.ones(coded[0].shape[1]), *coded, *self.complete])
        outcome = _Outcome(self, self.model, random) if self.model and self.compatible else None
        for _ in range(self.cycles if self.gaps else 0):
            if outcome:
                outcome.draw(state)
            for name, at in self.gaps.items():
                options, logs = imputers[name].options(x, state[name])
                if outcome:
                    logs = logs + outcome.log_likelihoods(state, name, options)
                drawn = _choose_options(options, logs, random)
                if name in self.gap_clusters:
                    drawn = drawn[self.gap_clusters[name].of_rows]
                state[name][at] = drawn
                x[self.codings[name].at, at] = self.codings[name].columns(drawn)
        return state

    def _make_imputer(
        self, name: str, observed: Array, random: np.random.Generator
    ) -> Imputer | ClusterImputer:
        coding = self.codings[name]
        if name in self.gap_clusters:
            return ClusterImputer(
                coding, self.values[name], self.cluster_level[name], self.outcome, random
            )
        # A model that lacks the outcome must be fitted to the filled rows too.
        rows = np.arange(self.training) if self.compatible else observed
        return Imputer(coding, self.gaps[name], rows, self.units, self.compatible, random)


def _choose_options(options: Array, log_probabilities: Array, random: np.random.Generator) -> Array:
    """Return a draw from each column of the options, by the Gumbel-max method."""
    if len(options) == 1:
        return np.asarray(options[0])
    chosen = (log_probabilities + random.gumbel(size=options.shape)).argmax(axis=0)
    return np.asarray(options[chosen, np.arange(len(chosen))])


class _Outcome:
    """The model itself, at a draw of its parameters. It has the auxiliary variables and the weights
    as further terms, as the imputation models are conditional on those."""

    def __init__(self, chain: Chain, model: Analysed, random: np.random.Generator) -> None:
        self.chain, self.model, self.random = chain, model, random
        self.logistic = LogisticPosterior(model.response)
        self.response, self.b = model.response, np.empty(0)
        self.bootstrap_weights = None
        self.design_effects: dict[str, Array] = {}  # of each cluster-level variable's clusters
        if chain.gap_clusters:
            # The posterior for independent rows is too narrow, so the clusters are bootstrapped.
            widest = min(chain.cluster_level.values(), key=lambda clusters: len(clusters.sizes))
            by_cluster = random.standard_exponential(len(widest.sizes))
            self.bootstrap_weights = by_cluster[widest.of_rows]

    def _build_further(self, values: dict[str, Array], rows: Array | slice) -> Array:
        chain, variables = self.chain, self.model.design.variables
        auxiliary = [c.columns(values[n]) for n, c in chain.codings.items() if n not in variables]
        none = np.empty((0, len(self.model.y[rows])))
        return np.vstack([none, *auxiliary, *(logs[rows] for logs in chain.log_weights)])

    def draw(self, state: dict[str, Array]) -> None:
        design, _, y, offset = self.model
        x = build_columns(design, Values(len(y), None, state)).matrix().array(slice(None)).T
        # The first, random values may leave a term undefined.
        x = np.vstack([np.nan_to_num(x), self._build_further(state, slice(None))])
        centre, scale = x.mean(axis=1, keepdims=True), x.std(axis=1, keepdims=True)
        centre[0], scale[scale == 0] = 0, 1
        x = (x - centre) / scale
        root = invert_cholesky(x @ x.T / len(y) + 1e-9 * np.eye(len(x)))  # a spline's are alike
        x = root @ x
        self.response, b = self.logistic.drawn(x, y, offset, self.random, self.bootstrap_weights)
        if self.chain.gap_clusters:
            expected = self.response.probabilities(b @ x + (0 if offset is None else offset))
            residuals = (np.arange(len(expected))[:, None] == y) - expected
            self.design_effects = {
                name: clusters.estimate_design_effects(residuals)
                for name, clusters in self.chain.cluster_level.items()
            }
        self.b = b @ root / scale.T
        self.b[:, :1] -= self.b @ centre

    def log_likelihoods(self, state: dict[str, Array], name: str, options: Array) -> Array:
        """Return the outcome's log-likelihood at each candidate imputation, shaped as `options`."""
        rows = self.chain.gaps[name]
        if name not in self.chain.gap_clusters:
            return self._evaluate(self._predict(state, name, options), rows)
        clusters = self.chain.gap_clusters[name]
        log_odds = self._predict(state, name, options[:, clusters.of_rows])
        # A cluster's rows are correlated, so they tell less about a shift that they all share
        # than independent rows would. That part of the likelihood is divided by the design effect.
        defined = np.nan_to_num(log_odds, posinf=0, neginf=0)
        typical = defined.mean(axis=1, keepdims=True)
        shifted = typical + clusters.average(defined - typical)[..., clusters.of_rows]
        excess = 1 - 1 / self.design_effects[name][self.chain.cluster_level[name].of_rows[rows]]
        by_row = self._evaluate(log_odds, rows) - excess * self._evaluate(shifted, rows)
        return clusters.total(by_row)

    def _predict(self, state: dict[str, Array], name: str, options: Array) -> Array:
        """Return the log-odds at each candidate, shape (predictors, options, missing values)."""
        design, _, _, offset = self.model
        rows = np.tile(self.chain.gaps[name], len(options))
        given = {n: values[rows] for n, values in state.items()} | {name: options.ravel()}
        intercepts, slopes, further = np.split(self.b, [1, design.width], axis=1)
        z = intercepts + build_columns(design, Values(len(rows), None, given)).times(slopes)
        z += further @ self._build_further(given, rows)
        z = z if offset is None else z + offset[rows]
        return np.asarray(z.reshape(-1, *options.shape))

    def _evaluate(self, log_odds: Array, rows: Array) -> Array:
        """Return the log-likelihood of these rows at each candidate, shape (options, rows)."""
        predictors, options, _ = log_odds.shape
        y = np.tile(self.model.y[rows], options)
        with np.errstate(invalid="ignore"):
            losses = self.response.losses(log_odds.reshape(predictors, -1), y)[0]
        return -np.nan_to_num(losses, nan=_UNDEFINED_LOSS).reshape(options, -1)
