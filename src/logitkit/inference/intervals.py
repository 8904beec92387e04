"""Standard errors, p-values and limits for each term, each of a kind that is valid for it."""

import numpy as np

from logitkit import progress
from logitkit.blocks import Array
from logitkit.inference.distributions import normal_quantile, two_sided
from logitkit.model.results import Coefficients
from logitkit.solvers import profile
from logitkit.solvers.unpenalised import Optimum


@np.errstate(divide="ignore", invalid="ignore")
def wald(terms: list[str], estimate: Array, se: Array | None, level: float) -> Coefficients:
    """With no `se`, the estimates stand alone."""
    if se is None:
        none = np.full(estimate.shape, np.nan)
        return Coefficients(terms, estimate, none, none, none, none, np.zeros(estimate.shape))
    margin, p = normal_quantile(level) * se, two_sided(estimate / se)
    return Coefficients(terms, estimate, se, p, estimate - margin, estimate + margin, 0 * estimate)


def withhold(table: Coefficients, chosen: Array, errors_too: bool) -> None:
    for figures in (table.p, table.low, table.high, *([table.se] if errors_too else [])):
        figures[chosen] = np.nan


def by_profile(
    table: Coefficients,
    chosen: Array,
    optimum: Optimum,
    functionals: Array,
    level: float,
    budget: float = np.inf,
) -> bool:
    """Put profile limits and likelihood-ratio p-values in place of the chosen Wald figures.

    Gives False, and changes nothing, if Firth's would take more work than the `budget`.
    """
    quantile, places = normal_quantile(level), list(zip(*np.nonzero(chosen), strict=True))
    terms, search, figures = functionals[chosen.ravel()], optimum.search, []
    if search and search.profile_work(len(optimum.solution.costs)) * len(places) > budget:
        return False
    last = search.objective.done + 1.25 * budget if search else np.inf
    sides = [
        [
            profile.limits(optimum, term, sign * quantile * table.se[at], quantile)
            for sign in (-1, 1)
        ]
        for at, term in zip(places, terms, strict=True)
    ]
    for sweep in range(2):  # the second starts from the maxima that the first has found
        for k, (at, term) in enumerate(zip(places, terms, strict=True)):
            with progress.stage(f"profile of {table.terms[at[1]]}"):
                limits = [next(side, np.nan) for side in sides[k]]
                if sweep:
                    figures.append((*limits, profile.at_zero(optimum, term[None])))
            if search and search.objective.done > last:
                return False
    table.low[chosen], table.high[chosen], statistics = np.transpose(figures)
    table.p[chosen], table.profiled[chosen] = two_sided(np.sqrt(statistics)), 1
    return True
