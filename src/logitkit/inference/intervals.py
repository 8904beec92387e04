"""Standard errors, p-values and limits for each estimate, each of a kind that is valid for it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from logitkit.engine.covariance.distributions import compute_margins, compute_p_values
from logitkit.engine.covariance.replicates import ReplicateVariance
from logitkit.engine.linalg import Array
from logitkit.engine.optimize.maximum_likelihood import Optimum
from logitkit.engine.optimize.profile import find_intervals
from logitkit.errors import format_count, format_list
from logitkit.messages import option
from logitkit.model.estimates import Coefficients
from logitkit.model.fitting.estimate import Estimate
from logitkit.options import Inference

_FEW_CLUSTERS = 30
_UNASKED = 6e10  # work on profiles that were not asked for: about three seconds


@dataclass(frozen=True)
class Linear:
    """Linear functions of an estimate, which `function` gives along the last axis.

    The first of them have `names`, which repeat for each predictor. The rest are thresholds.
    """

    estimate: Estimate
    function: Callable[[Array], Array]
    names: Sequence[str]

    @classmethod
    def reported(cls, estimate: Estimate) -> "Linear":
        """Return the coefficients and thresholds that users see."""
        return cls(estimate, estimate.layout.reported, estimate.layout.terms)

    @cached_property
    def values(self) -> Array:
        """Return the functions at the estimate, shape (functions,)."""
        return self.function(self.estimate.theta)

    @cached_property
    def rows(self) -> Array:
        """Return the Jacobian, shape (functions, parameters)."""
        return self.function(np.eye(len(self.estimate.theta))).T

    @cached_property
    def infinite(self) -> Array:
        """Return whether separation leaves each function infinite, shape (functions,)."""
        separation = self.estimate.separation
        return separation.unbounded(self.rows) if separation else np.zeros(len(self.values), bool)

    @cached_property
    def withheld(self) -> Array:
        """Return whether a sandwich would be falsely small."""
        sandwich = self.estimate.sandwich
        if sandwich is None or not len(sandwich.degenerate):
            return self.infinite & bool(sandwich)
        return np.asarray(
            self.infinite | [row.any() and sandwich.misses(row[None]) for row in self.rows]
        )

    def figures(self, optimum: Optimum | None, asked: Inference) -> tuple[Array, list[str]]:
        """Return the standard errors, p-values, lower and upper limits, whether those were
        profiled, and the degrees of freedom, shape (6, functions); and notes on any that are
        withheld."""
        estimate, sandwich = self.estimate, self.estimate.sandwich
        if (covariance := estimate.covariance) is None:
            none = np.array([np.nan] * 4 + [0, np.nan])[:, None]
            return np.broadcast_to(none, (6, len(self.values))), []
        figures = np.zeros((6, len(self.values)))
        root, rows = self.function(covariance.root), self.rows if covariance.small_sample else None
        figures[[0, 1, 2, 3, 5]] = covariance.apply_wald(self.values, root, rows, asked.level)
        figures[5, np.isinf(figures[5])] = np.nan
        if estimate.held is not None:
            figures[:4, figures[0] == 0] = np.nan
        if sandwich is None:
            return figures, self._apply_profiles(optimum, asked, figures)
        figures[:4, self.withheld] = np.nan
        if not self.withheld.any():
            return figures, []
        return figures, [
            "There is no standard error, p-value or interval for "
            f"{self._name_chosen(self.withheld)}: the sandwich would be falsely small for a term "
            "that is separated, or that rests on a single "
            f"{'cluster' if sandwich.clusters else 'row'}."
        ]

    @property
    def _count(self) -> int:
        return len(self.names) * self.estimate.layout.response.predictors

    def _name_chosen(self, chosen: Array) -> str:
        at = np.unique(np.flatnonzero(chosen[: self._count]) % max(len(self.names), 1)).tolist()
        thresholds = ["some thresholds"] * bool(chosen[self._count :].any())
        return format_list([self.names[j] for j in at] + thresholds)

    def _apply_profiles(
        self, optimum: Optimum | None, asked: Inference, figures: Array
    ) -> list[str]:
        """Put profile limits and likelihood-ratio p-values in place of Wald's, where they are
        due."""
        (se, p, low, high, profiled, df), infinite, count = figures, self.infinite, self._count
        chosen = np.flatnonzero((infinite | (asked.ci == "profile"))[:count] & (se[:count] > 0))
        # Thresholds are not profiled.
        figures[1:4, count + np.flatnonzero(infinite[count:])] = np.nan
        if not len(chosen):
            return []
        names = self._name_chosen(infinite)
        if asked.ci == "wald":
            return [
                (
                    f"Wald's p-values and intervals mislead for {names}. Use "
                    f"{option('ci', 'profile')}."
                )
            ]
        assert self.estimate.covariance is not None
        inflate = self.estimate.covariance.compute_inflation
        dispersion = np.array([inflate(function[None]) for function in self.rows[chosen]])
        df, model_se = np.nan_to_num(df[chosen], nan=np.inf), se[chosen] / np.sqrt(dispersion)
        critical = compute_margins(np.sqrt(dispersion), asked.level, df)
        functions = [
            (self.names[k % len(self.names)], self.rows[k], float(error), float(value))
            for k, error, value in zip(chosen.tolist(), model_se, critical, strict=True)
        ]
        budget = np.inf if asked.ci else _UNASKED * asked.profiles
        limits = find_intervals(optimum, functions, budget) if optimum else None
        if limits is None:
            figures[1:4, infinite] = np.nan
            why = f"profiling them takes long. Give {option('ci', 'profile')} to do so"
            why = why if optimum else "imputations have no profile. Merge the levels that are rare"
            return [
                f"There is no p-value or interval for {names}: Wald's would mislead, and {why}."
            ]
        low[chosen], high[chosen], statistics = limits
        p[chosen], profiled[chosen] = compute_p_values(np.sqrt(statistics / dispersion), df), 1
        return []


def tabulate_estimates(
    estimate: Estimate, optimum: Optimum | None, classes: list[str], asked: Inference
) -> tuple[Coefficients, Coefficients | None, list[str]]:
    """Return the table of the terms, that of any thresholds, and notes on what they lack."""
    layout, sandwich, linear = estimate.layout, estimate.sandwich, Linear.reported(estimate)
    values, (figures, lacking) = linear.values, linear.figures(optimum, asked)
    notes = _note_far_shrinkage(estimate, optimum, values, figures[0])
    if sandwich and not sandwich.leverage and 0 < (sandwich.clusters or 0) < _FEW_CLUSTERS:
        notes.append(
            f"With only {format_count(sandwich.clusters or 0, 'cluster')}, these standard errors "
            f"are too small, even with t. Leave out {option('conventional', True)} to correct "
            "them."
        )
    is_replicated = sandwich and isinstance(sandwich.variance, ReplicateVariance)
    if is_replicated and (estimate.df or 0) < _FEW_CLUSTERS:
        notes.append(
            f"The replicate weights have only {estimate.df} degrees of freedom in these rows. If "
            "you have the strata and clusters, give those: they allow a small-sample correction."
        )
    table = Coefficients(layout.terms, layout.of_terms(values), *layout.of_terms(figures))
    if estimate.root is not None and len(layout.confounded):
        for figure in (table.p, table.low, table.high):
            figure[:, np.isin(layout.columns, layout.confounded)] = np.nan
    rest = np.vstack([values[table.estimate.size :], figures[:, table.estimate.size :]])[:, None]
    cuts = Coefficients(list(map("|".join, pairwise(classes))), *rest) if rest.size else None
    return table, cuts, notes + lacking


def _note_far_shrinkage(
    estimate: Estimate, optimum: Optimum | None, values: Array, se: Array
) -> list[str]:
    """Where Firth's penalty has moved a finite estimate by many standard errors."""
    if optimum is None or optimum.plain is None:
        return []
    layout = estimate.layout
    plain = layout.reported(optimum.plain)
    far = layout.of_terms((np.abs(plain - values) > 10 * se) & ~estimate.infinite)
    before, after = layout.of_terms(plain), layout.of_terms(values)
    return [
        f"Firth's penalty takes {layout.terms[j]} from {before[c, j]:.3g} to {after[c, j]:.3g}, as "
        "it does where one value lies far from the rest. Check the column for such a value."
        for c, j in np.argwhere(far)[:3]
    ]
