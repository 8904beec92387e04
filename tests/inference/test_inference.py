"""Intervals, tests, effects and diagnostics, against statsmodels and their definitions."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import softmax
from scipy.stats import chi2, norm
from support import (
    close,
    column,
    glm,
    log_likelihood,
    numbers,
    refused,
    slopes_of,
    study,
    with_ones,
)

import logitkit

DATA = study(1)


@pytest.mark.parametrize(("classes", "firth"), [(2, False), (2, True), (3, False), (3, True)])
def test_profile_limits_are_where_the_likelihood_has_fallen_enough(classes, firth):
    x, y = numbers(7, 50, 2, classes)
    fit = logitkit.fit(x, y=y, ci="profile", firth=firth, level=0.9)
    best = fit.estimates.ravel()

    def fall(j, value):
        def loss(rest):
            return -log_likelihood(np.insert(rest, j, value), with_ones(x), y, firth)

        held = minimize(loss, np.delete(best, j), jac="3-point", tol=1e-9).fun
        return 2 * (held + log_likelihood(best, with_ones(x), y, firth))

    for j, row in list(enumerate(fit.to_dict()["coefficients"]))[-3:]:
        close([fall(j, end) for end in row["ci"]], chi2.ppf(0.9, 1), 1e-6)
        close(row["p"], chi2.sf(fall(j, 0), 1), 1e-5)


def test_a_variable_is_tested_with_its_interactions():
    fit, whole = logitkit.fit(DATA, "y ~ a*g + b + b^2", tests=True), glm("a*g + b + I(b**2)", DATA)
    without = {"a": "g + b + I(b**2)", "g": "a + b + I(b**2)", "b": "a*g"}
    for test in fit.results.tests:
        smaller = glm(without[test.term], DATA)
        assert test.df == len(whole.params) - len(smaller.params)
        close(test.statistic, 2 * (whole.llf - smaller.llf))
        close(test.p, chi2.sf(test.statistic, test.df))


def test_tests_count_only_what_aliasing_leaves():
    frame = DATA.assign(top=(DATA.g == "top") * 1, copy=DATA.a)
    tests = logitkit.fit(frame, "y ~ g + top + a + copy", tests=True).results.tests
    assert [(t.df, t.p is None) for t in tests] == [(1, False), (0, True), (0, True), (0, True)]
    close(tests[0].statistic, 2 * (glm("g + a", DATA).llf - glm("top + a", frame).llf))


def test_nested_fits_are_compared_and_others_refused():
    small, large = logitkit.fit(DATA, "y ~ a + b"), logitkit.fit(DATA, "y ~ a*g + b")
    test = logitkit.compare(large, small)
    assert test.df == 4
    close(test.statistic, 2 * (glm("a*g + b", DATA).llf - glm("a + b", DATA).llf))
    assert logitkit.compare(small, logitkit.fit(DATA, "y ~ a + spline(b, 4)")).df == 2
    refused("Neither", small, logitkit.fit(DATA, "y ~ a + h"), call=logitkit.compare)
    refused("same target and rows", small, logitkit.fit(DATA[1:], "y ~ a*b"), call=logitkit.compare)
    refused("plain", small, logitkit.fit(DATA, "y ~ a*b", robust=True), call=logitkit.compare)


@pytest.mark.parametrize("target", ["y", "kind"])
def test_effects_follow_a_variable_through_all_its_terms(target):
    fit = logitkit.fit(
        DATA,
        f"{target} ~ a*g + a^2 + log(b)*flag",
        effects=True,
        frequency_weights="w",
        conventional=True,
    )

    def mean_p(b, /, **change):
        a, g, flag, size = (change.get(name, DATA[name]) for name in ("a", "g", "flag", "b"))
        mid, top = g == "mid", g == "top"
        terms = [1, a, mid, top, a * mid, a * top, a * a, np.log(size), flag, np.log(size) * flag]
        z = np.column_stack(np.broadcast_arrays(*terms)) @ b.reshape(-1, 10).T
        return np.average(softmax(np.pad(z, ((0, 0), (1, 0))), axis=1), 0, DATA.w)

    def wanted(b):
        slope = [
            (mean_p(b, **{n: DATA[n] + 1e-4}) - mean_p(b, **{n: DATA[n] - 1e-4})) / 2e-4
            for n in "ab"
        ]
        levels = [mean_p(b, g=level) - mean_p(b, g="low") for level in ("mid", "top")]
        table = np.array([slope[0], *levels, slope[1], mean_p(b, flag=1) - mean_p(b, flag=0)])
        return table.T[int(target == "y") :].ravel()

    jacobian = slopes_of(wanted, fit.estimates.ravel(), 1e-4)
    close(column(fit, "estimate", "effects"), wanted(fit.estimates), 1e-6)
    close(
        column(fit, "se", "effects"), np.sqrt(np.diag(jacobian @ fit.covariance @ jacobian.T)), 1e-5
    )


def test_the_effect_of_a_spline_is_its_mean_slope():
    fit = logitkit.fit(DATA, "y ~ spline(b, 4)*flag + h", effects=True)
    up, down = (fit.model.predict_proba(DATA.assign(b=DATA.b + step)) for step in (1e-5, -1e-5))
    close(fit.results.effects[0].estimate, np.mean(up - down) / 2e-5, 1e-6)


def test_the_auc_interval_is_delongs_with_ties():
    fit = logitkit.fit(DATA, "y ~ g + flag", conventional=True)
    p = fit.model.predict_proba(DATA).round(10)
    wins = np.sign(p[DATA.y == 1][:, None] - p[DATA.y == 0]) / 2 + 0.5
    se = np.sqrt(sum(wins.mean(axis).var(ddof=1) / wins.shape[1 - axis] for axis in (0, 1)))
    close(fit.results.metrics.auc_ci, wins.mean() + norm.ppf([0.025, 0.975]) * se)


def test_diagnostics_match_statsmodels():
    found, reference = (
        logitkit.fit(DATA, "y ~ a + b + g", diagnostics=True).results.diagnostics,
        glm("a + b + g", DATA),
    )
    influence = reference.get_influence()
    worst = np.argsort(-np.asarray(influence.cooks_distance[0]))[:5]
    assert [row.row for row in found.influential] == [f"index {i}" for i in worst]
    close(
        [row.cook for row in found.influential],
        np.asarray(influence.cooks_distance[0])[worst],
        1e-6,
    )
    close(found.mcfadden, 1 - reference.llf / reference.llnull, 1e-6)
    cox_snell, most = 1 - np.exp(2 / 500 * (reference.llnull - np.array([reference.llf, 0])))
    close(found.nagelkerke, cox_snell / most, 1e-6)
    close(found.tjur, np.diff(reference.fittedvalues.groupby(DATA.y).mean()).item(), 1e-6)
    r, det = np.asarray(reference.cov_params())[1:, 1:], np.linalg.det
    close(found.inflation[2].vif, det(r[:2, :2]) * det(r[2:, 2:]) / det(r), 1e-6)


@pytest.mark.parametrize(
    "other", [{"frequency_weights": np.full(500, 2)}, {"offset": DATA["shift"].to_numpy()}]
)
def test_fits_with_other_weights_or_offsets_are_not_compared(other):
    small = logitkit.fit(DATA, "y ~ a", frequency_weights=np.ones(500), offset=np.zeros(500))
    refused("same weights", small, logitkit.fit(DATA, "y ~ a + b", **other), call=logitkit.compare)


def test_an_effect_that_needs_an_empty_cell_has_no_estimate():
    fit = logitkit.fit(DATA[(DATA.g != "top") | (DATA.flag == 0)], "y ~ a + g*flag", effects=True)
    assert {e.term for e in fit.results.effects if e.estimate is None} == {"g=top", "flag"}
    assert fit.tables["odds_ratios"].to_pandas().rows[-2:].isna().all()
