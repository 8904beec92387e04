"""Imputation of a variable that belongs to the cluster, such as a patient's sex over their visits.

Such a variable has one value for each cluster. Where some row of a cluster has that value, the
other rows take it. Where none has, one value is drawn for the whole cluster, from a model of the
clusters' means (as in the `2lonly` methods of R's mice).
"""

from dataclasses import dataclass
from functools import cached_property
from math import log

import numpy as np

from logitkit.engine.linalg import Array
from logitkit.features.imputation.imputers import Coding, Imputer, standardise

# A variable belongs to the clusters if a variable of the rows would look as it does less often
# than this.
_CHANCE = 1e-4
_INCONSISTENT = (
    0.05  # of the clusters that have several values, the share in which those may differ
)


@dataclass(frozen=True)
class Clusters:
    """The rows' clusters, numbered from 0 with no number left out."""

    of_rows: Array

    @cached_property
    def sizes(self) -> Array:
        """Return the number of rows in each cluster."""
        return np.bincount(self.of_rows)

    @cached_property
    def first_rows(self) -> Array:
        """Return the first row of each cluster."""
        return np.unique(self.of_rows, return_index=True)[1]

    def total(self, values: Array) -> Array:
        """Return the clusters' totals, shape (..., clusters), of values of shape (..., rows)."""
        totals = [np.bincount(self.of_rows, each) for each in values.reshape(-1, values.shape[-1])]
        return np.reshape(totals, (*values.shape[:-1], len(self.sizes)))

    def average(self, values: Array) -> Array:
        """Return the clusters' means, shape (..., clusters), of values of shape (..., rows)."""
        return np.asarray(self.total(values) / self.sizes)

    def carry_over(self, values: Array) -> Array:
        """Return the values, where each missing one takes any value that its cluster has."""
        return np.where(np.isnan(values), self._find_known_values(values)[self.of_rows], values)

    def _find_known_values(self, values: Array) -> Array:
        """Return one observed value of each cluster, or NaN if it has none."""
        is_observed = ~np.isnan(values)
        known = np.full(len(self.sizes), np.nan)
        known[self.of_rows[is_observed]] = values[is_observed]
        return known

    def owns(self, values: Array) -> bool:
        """Return whether a variable belongs to the clusters and not to their rows.

        Hardly any cluster may have two different values, as a slip in typing would give. The
        evidence is then that the others repeat their value, or each record it in just one row.
        """
        is_observed, known = ~np.isnan(values), self._find_known_values(values)
        observed_rows = self.total(is_observed)
        is_inconsistent = self.total(is_observed & (values != known[self.of_rows])) > 0
        if is_inconsistent.sum() > _INCONSISTENT * np.count_nonzero(observed_rows > 1):
            return False
        has_value = (observed_rows > 0) & ~is_inconsistent
        if observed_rows.max() == 1:
            blank_rows = (self.sizes[has_value] - 1).sum()
            return bool(blank_rows * log(1 - is_observed.mean()) < log(_CHANCE))
        _, places, counts = np.unique(known[has_value], return_inverse=True, return_counts=True)
        chance_of_a_repeat = counts[places] / has_value.sum()
        return bool((observed_rows[has_value] - 1) @ np.log(chance_of_a_repeat) < log(_CHANCE))

    def estimate_design_effects(self, residuals: Array) -> Array:
        """Return Kish's 1 + (size − 1)ρ for each cluster. The correlation ρ within clusters is
        estimated from the rows' residuals, shape (classes, rows)."""
        squares = np.sum(residuals**2)
        products = np.sum(self.total(residuals) ** 2) - squares
        pairs = max(self.sizes @ (self.sizes - 1), 1)
        correlation = (products / pairs) / (squares / len(self.of_rows))
        return np.asarray(1 + (self.sizes - 1) * np.clip(correlation, 0, 1))


class ClusterImputer:
    """Offers values for the clusters that have none. Each cluster is one row of its model.

    `outcome` has an indicator of each class but the first, or none if the likelihood is to choose
    among the values.
    """

    def __init__(
        self,
        coding: Coding,
        values: Array,
        clusters: Clusters,
        outcome: list[Array],
        random: np.random.Generator,
    ) -> None:
        self.clusters = clusters
        is_missing = np.isnan(values[clusters.first_rows])
        compatible = not outcome
        fitted = np.arange(len(is_missing)) if compatible else np.flatnonzero(~is_missing)
        self.imputer = Imputer(coding, np.flatnonzero(is_missing), fitted, None, compatible, random)
        # A large cluster's share of events says more about it than a small one's does.
        log_sizes = standardise(np.log(clusters.sizes))
        shares = [clusters.average(events - events.mean()) for events in outcome]
        self.size_terms = [*log_sizes, *(share * size for share in shares for size in log_sizes)]

    def options(self, x: Array, values: Array) -> tuple[Array, Array]:
        """Return the values to draw from and their log-probabilities, each of shape (options,
        clusters with no value)."""
        means = np.vstack([self.clusters.average(x), *self.size_terms])
        return self.imputer.options(means, values[self.clusters.first_rows])
