"""Standard errors, p-values and limits for each estimate, each of a kind that is valid for it."""

from itertools import pairwise

import numpy as np

from logitkit.blocks import Array
from logitkit.errors import counted, listed
from logitkit.fitting.estimate import Estimate
from logitkit.inference.distributions import quantile, two_sided
from logitkit.model.results import Coefficients
from logitkit.spec import Inference

_FEW_CLUSTERS = 30
_UNASKED = 6e10  # work on profiles that were not asked for: about three seconds


def estimate_tables(
    estimate: Estimate, classes: list[str], asked: Inference
) -> tuple[Coefficients, Coefficients | None, list[str]]:
    """The table of the terms, that of any thresholds, and notes on what they lack."""
    layout, sandwich, notes = estimate.layout, estimate.sandwich, []
    values = layout.reported(estimate.theta)
    figures = np.broadcast_to(np.array([np.nan] * 4 + [0])[:, None], (5, len(values)))
    if estimate.root is not None:
        se, p, low, high, _ = figures = figures.copy()
        se[:] = np.linalg.norm(layout.reported(estimate.root), axis=0)
        withheld, margin = invalid_errors(estimate), quantile(asked.level, estimate.df) * se
        with np.errstate(divide="ignore", invalid="ignore"):
            p[:], low[:], high[:] = (
                two_sided(values / se, estimate.df),
                values - margin,
                values + margin,
            )
        notes += _pulled_far(estimate, values, se)
        if sandwich and sandwich.clusters and sandwich.clusters < _FEW_CLUSTERS:
            notes.append(
                f"With only {counted(sandwich.clusters, 'cluster')}, clustered standard errors "
                "are rough, even with t. Read the p-values with caution."
            )
        if withheld.any():
            figures[:4, withheld] = np.nan
            notes.append(
                "There is no standard error, p-value or interval for "
                f"{_named(estimate, withheld)}: the sandwich would be falsely small for a term "
                "that is separated, or that rests "
                f"on a single {'cluster' if sandwich and sandwich.clusters else 'row'}."
            )
        elif not sandwich:
            notes += _by_profile(estimate, asked, figures)
    table = Coefficients(layout.terms, layout.of_terms(values), *layout.of_terms(figures))
    rest = np.vstack([values[table.estimate.size :], figures[:, table.estimate.size :]])[:, None]
    return (
        table,
        Coefficients(list(map("|".join, pairwise(classes))), *rest) if rest.size else None,
        notes,
    )


def invalid_errors(estimate: Estimate) -> Array:
    """For each reported estimate, whether a sandwich would be falsely small."""
    infinite, sandwich = estimate.infinities[0], estimate.sandwich
    if sandwich is None or not len(sandwich.degenerate):
        return np.asarray(infinite & bool(sandwich))
    return np.asarray(infinite | [sandwich.misses(row[None]) for row in estimate.functionals])


def _named(estimate: Estimate, chosen: Array) -> str:
    layout = estimate.layout
    of_terms = layout.of_terms(chosen)
    names = [layout.terms[j] for j in np.flatnonzero(of_terms.any(axis=0)).tolist()]
    return listed(names + ["some thresholds"] * bool(chosen[of_terms.size :].any()))


def _by_profile(estimate: Estimate, asked: Inference, figures: Array) -> list[str]:
    """Put profile limits and likelihood-ratio p-values in place of Wald's, where they are due."""
    (se, p, low, high, profiled), infinite, terms = (
        figures,
        estimate.infinities[0],
        estimate.layout.terms,
    )
    count = estimate.layout.of_terms(infinite).size
    chosen = np.flatnonzero(infinite[:count] | (asked.ci == "profile"))
    figures[1:4, count + np.flatnonzero(infinite[count:])] = np.nan  # thresholds are not profiled
    if not (len(chosen) and estimate.profile):
        return []
    names = _named(estimate, infinite)
    if asked.ci == "wald":
        return [f"Wald's p-values and intervals mislead for {names}. Use --ci profile."]
    functions = [(terms[k % len(terms)], estimate.functionals[k], se[k]) for k in chosen.tolist()]
    budget = np.inf if asked.ci else _UNASKED * asked.profiles
    if (limits := estimate.profile.intervals(functions, quantile(asked.level), budget)) is None:
        figures[1:4, infinite] = np.nan
        return [
            f"There is no p-value or interval for {names}: Wald's would "
            "mislead, and profiling them takes long. Give --ci profile to do so."
        ]
    (low[chosen], high[chosen]), p[chosen] = limits[:2], two_sided(np.sqrt(limits[2]))
    profiled[chosen] = 1
    return []


def _pulled_far(estimate: Estimate, values: Array, se: Array) -> list[str]:
    """Where Firth's penalty has moved a finite estimate by many standard errors."""
    if estimate.profile is None or estimate.profile.optimum.plain is None:
        return []
    layout = estimate.layout
    plain = layout.reported(estimate.profile.optimum.plain)
    far = layout.of_terms((np.abs(plain - values) > 10 * se) & ~estimate.infinities[0])
    before, after = layout.of_terms(plain), layout.of_terms(values)
    return [
        f"Firth's penalty takes {layout.terms[j]} from {before[c, j]:.3g} to {after[c, j]:.3g}, as "
        "it does where one value lies far from the rest. Check the column for such a value."
        for c, j in np.argwhere(far)[:3]
    ]
