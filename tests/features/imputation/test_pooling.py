"""Pooling over imputations, against the published formulas.

Two cells are missing, so there are only six possible completed tables. The pooled estimates are
the mean over those that were drawn, which identifies them.
"""

from functools import cache
from itertools import combinations_with_replacement, product

import numpy as np
import pytest
from scipy import stats
from support import close, column, study

import logitkit

ROWS = 90
FULL = study(3, ROWS)
DATA = FULL.assign(g=FULL.g.mask(FULL.index == 4), flag=FULL.flag.mask(FULL.index == 7))
COMPLETED = [
    DATA.fillna({"g": g, "flag": flag}) for g, flag in product(["low", "mid", "top"], [0, 1])
]


@cache
def fit_imputations(target, count):
    """Return the pooled fit, and the ordinary fit of each table that it imputed."""
    formula = f"{target} ~ a + flag + g"
    options = {"tests": True, "level": 0.9, "ordinal": target == "grade"}
    pooled = logitkit.fit(DATA, formula, missing="multiple", imputations=count, **options)
    possible = [logitkit.fit(table, formula, **options) for table in COMPLETED]
    (drawn,) = (
        fits
        for fits in combinations_with_replacement(possible, count)
        if np.allclose(np.mean([fit.estimates for fit in fits], 0), pooled.estimates, 0, 1e-8)
    )
    assert len(set(drawn)) > 1
    return pooled, drawn


def apply_rubins_rules(fits):
    """Return the standard errors, the relative increases in variance, and Barnard and Rubin's
    degrees of freedom, each of shape (terms,)."""
    m, complete_df = len(fits), ROWS - len(fits[0].terms)
    within = np.mean([fit.covariance.diagonal() for fit in fits], axis=0)
    increase = (1 + 1 / m) * np.var([fit.estimates for fit in fits], axis=0, ddof=1) / within
    large_sample_df = (m - 1) * (1 + 1 / increase) ** 2
    observed_df = (complete_df + 1) / (complete_df + 3) * complete_df / (1 + increase)
    return np.sqrt(within * (1 + increase)), increase, 1 / (1 / large_sample_df + 1 / observed_df)


@pytest.mark.parametrize(
    ("target", "table"), [("y", "goodness_of_fit"), ("grade", "proportional_odds")]
)
def test_chi_squared_statistics_are_pooled_by_d2(target, table):
    m = 5
    pooled, fits = fit_imputations(target, m)
    statistics, df = (
        np.array([column(f, "statistic", table) for f in fits]),
        column(fits[0], "df", table),
    )
    increase = (1 + 1 / m) * np.sqrt(statistics).var(axis=0, ddof=1)
    d2 = (statistics.mean(axis=0) / df - (m + 1) / (m - 1) * increase) / (1 + increase)
    denominator_df = df ** (-3 / m) * (m - 1) * (1 + 1 / increase) ** 2
    assert d2.max() > 0
    close(column(pooled, "statistic", table), d2.clip(0), 1e-6)
    close(column(pooled, "p", table), stats.f.sf(d2, df, denominator_df), 1e-6)


def test_the_fraction_of_missing_information_is_each_variables_greatest():
    pooled, fits = fit_imputations("y", 5)
    _, increase, df = apply_rubins_rules(fits)
    fractions = (increase + 2 / (df + 3)) / (increase + 1)
    variables = pooled.to_dict()["imputation"]["variables"]
    close([row["fmi"] for row in variables], [*fractions[1:3], fractions[3:].max()], 1e-6)


def test_intervals_use_t_on_barnard_and_rubins_degrees_of_freedom():
    pooled, fits = fit_imputations("y", 5)
    se, _, df = apply_rubins_rules(fits)
    close(column(pooled, "ci").T, stats.t.interval(0.9, df, pooled.estimates, se), 1e-6)


def test_d1_has_its_own_degrees_of_freedom_for_few_imputations():
    """Li, Raghunathan and Rubin give a second formula for k(m − 1) ≤ 4."""
    k, m, complete_df = 2, 3, ROWS - 5
    pooled, fits = fit_imputations("y", m)
    estimates = np.array([fit.estimates[3:] for fit in fits])
    precision = np.linalg.inv(np.mean([fit.covariance[3:, 3:] for fit in fits], axis=0))
    increase = (1 + 1 / m) * np.trace(np.cov(estimates.T) @ precision) / k
    d1 = estimates.mean(axis=0) @ precision @ estimates.mean(axis=0) / (k * (1 + increase))
    large_sample_df = k * (m - 1) * (1 + 1 / k) * (1 + 1 / increase) ** 2 / 2
    observed_df = (complete_df + 1) / (complete_df + 3) * complete_df / (1 + increase)
    df = 1 / (1 / large_sample_df + 1 / observed_df)
    close(column(pooled, "p", "tests")[2], stats.f.sf(d1, k, df), 1e-7)


def test_metrics_are_means_over_the_completed_tables():
    pooled, fits = fit_imputations("y", 5)
    for name in ("log_loss", "brier", "auc"):
        each = [fit.to_dict()["metrics"][name] for fit in fits]
        close(pooled.to_dict()["metrics"][name], np.mean(each))
