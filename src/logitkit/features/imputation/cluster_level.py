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

# A variable belongs to the clusters if the probability that a variable of the rows would look so
# much like one is below this.
_SIGNIFICANCE = 1e-4

# Of the clusters that record a value in several rows, at most this share may have different values.
_MOST_INCONSISTENT_SHARE = 0.05


@dataclass(frozen=True)
class Clusters:
    """The rows' clusters, numbered from 0 with no number left out."""

    of_rows: Array  # (rows,): the number of each row's cluster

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

        A few clusters may have two different values, as slips in typing would give. The other
        clusters must then look as a variable of the rows hardly ever would, in one of two ways:
        each records its value in just one row, or they repeat their values.
        """
        is_observed = ~np.isnan(values)
        known = self._find_known_values(values)
        observed_counts = self.total(is_observed)
        is_inconsistent = self.total(is_observed & (values != known[self.of_rows])) > 0
        repeating_clusters = np.count_nonzero(observed_counts > 1)
        if is_inconsistent.sum() > _MOST_INCONSISTENT_SHARE * repeating_clusters:
            return False
        has_value = (observed_counts > 0) & ~is_inconsistent
        if observed_counts.max() == 1:
            # The probability that the other rows are all blank, if rows are blank independently.
            blank_rows = (self.sizes[has_value] - 1).sum()
            log_probability = blank_rows * log(1 - is_observed.mean())
        else:
            # The probability that every further row repeats its cluster's value, if rows take each
            # value independently, as often as the clusters do.
            _, value_of_cluster, counts = np.unique(
                known[has_value], return_inverse=True, return_counts=True
            )
            chance_of_a_repeat = counts[value_of_cluster] / has_value.sum()
            log_probability = (observed_counts[has_value] - 1) @ np.log(chance_of_a_repeat)
        return bool(log_probability < log(_SIGNIFICANCE))

    def estimate_design_effects(self, residuals: Array) -> Array:
        """Return Kish's 1 + (size − 1)ρ for each cluster, from residuals of shape (classes, rows).

        The correlation ρ is the mean product of two residuals in a cluster, over their mean square.
        A cluster has n(n − 1) ordered pairs of rows, whose products add up to (Σ r)² − Σ r².
        """
        squares = np.sum(residuals**2)
        products = np.sum(self.total(residuals) ** 2) - squares
        pairs = max(self.sizes @ (self.sizes - 1), 1)
        correlation = (products / pairs) / (squares / len(self.of_rows))
        return np.asarray(1 + (self.sizes - 1) * np.clip(correlation, 0, 1))


class ClusterImputer:
    """Proposes values for the clusters that have none. Each cluster is one row of its model.

    Attributes:
        clusters: The rows' clusters.
        imputer: The imputation model, whose predictors are the clusters' means and `size_terms`.
        size_terms: The standardised log of the clusters' sizes, and its product with their share of
            each class; each has the shape (clusters,). There are none if the sizes are all equal.
    """

    def __init__(
        self,
        coding: Coding,
        values: Array,
        clusters: Clusters,
        outcome_indicators: list[Array],
        random: np.random.Generator,
    ) -> None:
        """`values` has the variable's value in each row, or NaN throughout a cluster with none.

        There is an outcome indicator for each class but the first. There are none if the analysis
        model's likelihood is to choose among the proposals.
        """
        self.clusters = clusters
        is_missing = np.isnan(values[clusters.first_rows])
        compatible = not outcome_indicators
        # As for rows, a model that lacks the outcome is fitted to the filled clusters too.
        fitted_clusters = np.arange(len(is_missing)) if compatible else np.flatnonzero(~is_missing)
        self.imputer = Imputer(
            coding,
            gaps=np.flatnonzero(is_missing),
            rows=fitted_clusters,
            units=None,
            compatible=compatible,
            random=random,
        )
        # A large cluster's share of events says more about it than a small one's does.
        log_sizes = standardise(np.log(clusters.sizes))
        shares = [clusters.average(events - events.mean()) for events in outcome_indicators]
        self.size_terms = [*log_sizes, *(share * size for share in shares for size in log_sizes)]

    def options(self, x: Array, values: Array) -> tuple[Array, Array]:
        """Return the values to draw from and their log-probabilities, each of shape (options,
        clusters with no value). The arguments are by row, as for `Imputer.options`."""
        means = np.vstack([self.clusters.average(x), *self.size_terms])
        return self.imputer.options(means, values[self.clusters.first_rows])
