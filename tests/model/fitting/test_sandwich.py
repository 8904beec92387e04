"""Robust and clustered errors, against statsmodels and their definitions."""

import numpy as np
import pytest
from support import (
    close,
    column,
    glm,
    refused,
    study,
)

import logitkit

DATA = study(1)


def test_sandwiches_match_statsmodels():
    robust, reference = (
        logitkit.fit(DATA, "y ~ a + g", robust=True, tests=True, conventional=True),
        glm("a + g", DATA, fit={"cov_type": "HC0"}),
    )
    close(robust.covariance, reference.cov_params(), 1e-6)
    assert robust.results.tests[1].test == "Wald"
    close(
        robust.results.tests[1].statistic,
        reference.wald_test(np.eye(4)[2:], scalar=True).statistic,
        1e-6,
    )
    how = {"cov_type": "cluster", "cov_kwds": {"groups": DATA.site, "use_correction": False}}
    close(
        logitkit.fit(DATA, "y ~ a + g", cluster="site", conventional=True).covariance,
        glm("a + g", DATA, fit=how).cov_params() * 35 / 34,
        1e-6,
    )
    refused("not valid", DATA, "y ~ a", cluster="site", ci="profile")


@pytest.mark.parametrize("target", ["y", "kind"])
def test_weights_enter_the_sandwich_by_their_meaning(target):
    formula, copies = f"{target} ~ a + g", DATA.loc[DATA.index.repeat(DATA.w)].reset_index()
    counted = logitkit.fit(DATA, formula, frequency_weights="w", robust=True, conventional=True)
    close(
        counted.covariance,
        logitkit.fit(copies, formula, robust=True, conventional=True).covariance,
        1e-6,
    )
    sampled = logitkit.fit(
        DATA.assign(w=DATA.w * 1e3), formula, sampling_weights="w", conventional=True
    )
    together = logitkit.fit(copies, formula, cluster="index", conventional=True)
    close(sampled.covariance * 500 / 499, together.covariance, 1e-6)
    close(sampled.results.loglik, together.results.loglik * 500 / len(copies))


def test_a_row_of_trials_is_one_unit_of_the_sandwich():
    grouped = DATA.groupby("site").agg(k=("y", "sum"), n=("y", "size"), m=("a", "mean"))
    whole = logitkit.fit(DATA.join(grouped, on="site"), "y ~ m", cluster="site", conventional=True)
    close(
        logitkit.fit(grouped, "k ~ m", trials="n", robust=True, conventional=True).covariance
        * 35
        / 34,
        whole.covariance,
        1e-6,
    )


def test_a_sandwich_that_rests_on_one_unit_is_withheld():
    saturated = logitkit.fit(
        {"g": ["a", "b"], "s": [10, 11], "n": [20, 20]}, "s ~ g", trials="n", robust=True
    )
    assert np.isnan(column(saturated, "p")).all()
    frame = DATA.assign(arm=(DATA.site == 0) * 1)
    fit = logitkit.fit(frame, "y ~ a + arm", cluster="site", tests=True, effects=True)
    for table in ("coefficients", "tests", "effects"):
        assert np.isnan(column(fit, "p", table))[-2:].tolist() == [False, True]
    within = logitkit.fit(DATA, "y ~ a + b + C(h)", cluster="h")
    assert np.isnan(column(within, "se"))[1:].tolist() == [False] * 2 + [True] * 6
    few = logitkit.fit(DATA.assign(site=DATA.site % 6), "y ~ a + b + g + h", cluster="site")
    assert not np.isnan(column(few, "se")).any()
