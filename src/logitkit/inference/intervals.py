"""Standard errors, p-values and limits for each term, each of a kind that is valid for it."""

import numpy as np

from logitkit import progress
from logitkit.blocks import Array
from logitkit.inference import profile
from logitkit.inference.distributions import normal_quantile, two_sided
from logitkit.model.results import Coefficients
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
    table: Coefficients, chosen: Array, optimum: Optimum, functionals: Array, level: float
) -> None:
    """Put profile limits and likelihood-ratio p-values in place of the chosen Wald figures."""
    quantile = normal_quantile(level)
    for at in zip(*np.nonzero(chosen), strict=True):
        term, wald_margin = (
            functionals[np.ravel_multi_index(at, chosen.shape)],
            quantile * table.se[at],
        )
        with progress.stage(f"profile of {table.terms[at[1]]}"):
            table.low[at] = profile.limit(optimum, term, -wald_margin, quantile)
            table.high[at] = profile.limit(optimum, term, wald_margin, quantile)
            statistic = profile.hold(optimum, term[None], np.zeros(1)).statistic
        table.p[at], table.profiled[at] = two_sided(np.sqrt([statistic]))[0], 1
