"""Intervals, tests, effects and diagnostics, against statsmodels and their definitions."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from formulaic import model_matrix
from scipy.interpolate import CubicSpline
from scipy.optimize import minimize
from scipy.special import softmax
from scipy.stats import chi2, norm
from support import close, column, log_likelihood, numbers, refused, slopes_of, study, with_ones

import logitkit

DATA = study(1)


def glm(formula, data=DATA, fit=None, **keywords):
    x = model_matrix(formula, data).to_numpy(float)
    return sm.GLM(data.y, x, sm.families.Binomial(), **keywords).fit(tol=1e-13, **fit or {})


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
    fit, whole = logitkit.fit(DATA, "y ~ a*g + b + b^2", tests=True), glm("a*g + b + I(b**2)")
    without = {"a": "g + b + I(b**2)", "g": "a + b + I(b**2)", "b": "a*g"}
    for test in fit.results.tests:
        smaller = glm(without[test.term])
        assert test.df == len(whole.params) - len(smaller.params)
        close(test.statistic, 2 * (whole.llf - smaller.llf))
        close(test.p, chi2.sf(test.statistic, test.df))


def test_tests_count_only_what_aliasing_leaves():
    frame = DATA.assign(top=(DATA.g == "top") * 1, copy=DATA.a)
    tests = logitkit.fit(frame, "y ~ g + top + a + copy", tests=True).results.tests
    assert [(t.df, t.p is None) for t in tests] == [(1, False), (0, True), (0, True), (0, True)]
    close(tests[0].statistic, 2 * (glm("g + a").llf - glm("top + a", frame).llf))


def test_nested_fits_are_compared_and_others_refused():
    small, large = logitkit.fit(DATA, "y ~ a + b"), logitkit.fit(DATA, "y ~ a*g + b")
    test = logitkit.compare(large, small)
    assert test.df == 4
    close(test.statistic, 2 * (glm("a*g + b").llf - glm("a + b").llf))
    assert logitkit.compare(small, logitkit.fit(DATA, "y ~ a + spline(b, 4)")).df == 2
    refused("Neither", small, logitkit.fit(DATA, "y ~ a + h"), call=logitkit.compare)
    refused("same target and rows", small, logitkit.fit(DATA[1:], "y ~ a*b"), call=logitkit.compare)
    refused("plain", small, logitkit.fit(DATA, "y ~ a*b", robust=True), call=logitkit.compare)


def test_sandwiches_match_statsmodels():
    robust, reference = (
        logitkit.fit(DATA, "y ~ a + g", robust=True, tests=True),
        glm("a + g", fit={"cov_type": "HC0"}),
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
        logitkit.fit(DATA, "y ~ a + g", cluster="site").covariance,
        glm("a + g", fit=how).cov_params() * 35 / 34,
        1e-6,
    )
    refused("not valid", DATA, "y ~ a", cluster="site", ci="profile")


@pytest.mark.parametrize("target", ["y", "kind"])
def test_weights_enter_the_sandwich_by_their_meaning(target):
    formula, copies = f"{target} ~ a + g", DATA.loc[DATA.index.repeat(DATA.w)].reset_index()
    counted = logitkit.fit(DATA, formula, frequency_weights="w", robust=True)
    close(counted.covariance, logitkit.fit(copies, formula, robust=True).covariance, 1e-6)
    sampled = logitkit.fit(DATA.assign(w=DATA.w * 1e3), formula, sampling_weights="w")
    together = logitkit.fit(copies, formula, cluster="index")
    close(sampled.covariance * 500 / 499, together.covariance, 1e-6)
    close(sampled.results.loglik, together.results.loglik * 500 / len(copies))


def test_a_row_of_trials_is_one_unit_of_the_sandwich():
    grouped = DATA.groupby("site").agg(k=("y", "sum"), n=("y", "size"), m=("a", "mean"))
    whole = logitkit.fit(DATA.join(grouped, on="site"), "y ~ m", cluster="site")
    close(
        logitkit.fit(grouped, "k ~ m", trials="n", robust=True).covariance * 35 / 34,
        whole.covariance,
        1e-6,
    )


def test_a_spline_is_the_natural_cubic_on_its_knots():
    fit = logitkit.fit(DATA, "y ~ spline(b, 5)")
    knots = np.array(fit.equation.design.terms[0][0].knots)
    close(knots, np.quantile(DATA.b, [0.05, 0.275, 0.5, 0.725, 0.95]))
    natural = CubicSpline(knots, np.eye(5), bc_type="natural")

    def basis(x):
        inside = np.clip(x, knots[0], knots[-1])
        return natural(inside) + natural(inside, 1) * (x - inside)[:, None]

    reference = sm.GLM(DATA.y, basis(DATA.b.to_numpy()), sm.families.Binomial()).fit(tol=1e-13)
    new = np.linspace(-20, 30, 41)
    close(fit.model.predict_proba({"b": new}), reference.predict(basis(new)), 1e-6)


@pytest.mark.parametrize("target", ["y", "kind"])
def test_effects_follow_a_variable_through_all_its_terms(target):
    fit = logitkit.fit(
        DATA, f"{target} ~ a*g + a^2 + log(b)*flag", effects=True, frequency_weights="w"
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
    fit = logitkit.fit(DATA, "y ~ g + flag")
    p = fit.model.predict_proba(DATA).round(10)
    wins = np.sign(p[DATA.y == 1][:, None] - p[DATA.y == 0]) / 2 + 0.5
    se = np.sqrt(sum(wins.mean(axis).var(ddof=1) / wins.shape[1 - axis] for axis in (0, 1)))
    close(fit.results.metrics.auc_ci, wins.mean() + norm.ppf([0.025, 0.975]) * se)


def test_leave_one_out_learns_everything_inside_the_fold():
    frame = DATA[:40].assign(a=lambda f: f.a.mask(f.index % 6 == 0))
    formula, options = "y ~ a + spline(b, 3)", {"missing": "impute", "firth": True}
    p = [
        logitkit.fit(frame.drop(i), formula, **options).model.predict_proba(frame.loc[[i]])[0]
        for i in frame.index
    ]
    cv, z = (
        logitkit.fit(frame, formula, cv=40, **options).results.cv,
        np.log(np.divide(p, np.subtract(1, p))),
    )
    close(cv.brier, np.mean((p - frame.y) ** 2))
    close(cv.calibration_slope, glm("z", frame.assign(z=z)).params.iloc[1], 1e-6)
    close(cv.calibration_intercept, glm("1", frame, offset=z).params.iloc[0], 1e-6)


def test_clusters_stay_whole_in_folds():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(60, 12))).assign(id=range(60), y=rng.integers(2, size=60))
    copies = frame.loc[frame.index.repeat(8)]
    leaky = logitkit.fit(copies.drop(columns="id"), cv=5).results.cv.log_loss
    honest = logitkit.fit(copies, cluster="id", cv=5).results.cv
    assert leaky < np.log(2) < honest.log_loss and honest.auc_ci is None
    lenient = logitkit.fit(copies.drop(columns="id"), penalty="l2").results.penalty.strength
    assert logitkit.fit(copies, cluster="id", penalty="l2").results.penalty.strength > 10 * lenient


def test_diagnostics_match_statsmodels():
    found, reference = (
        logitkit.fit(DATA, "y ~ a + b + g", diagnostics=True).results.diagnostics,
        glm("a + b + g"),
    )
    influence = reference.get_influence()
    worst = np.argsort(-np.asarray(influence.cooks_distance[0]))[:5]
    assert [row.row for row in found.influential] == [f"row {i + 1}" for i in worst]
    close(
        [row.cook for row in found.influential],
        np.asarray(influence.cooks_distance[0])[worst],
        1e-6,
    )
    close(found.mcfadden, 1 - reference.llf / reference.llnull, 1e-6)
    r, det = np.asarray(reference.cov_params())[1:, 1:], np.linalg.det
    close(found.inflation[2].vif, det(r[:2, :2]) * det(r[2:, 2:]) / det(r), 1e-6)


def test_the_table_for_a_paper(tmp_path):
    frame = DATA.assign(g=DATA.g.replace({"mid": "mid|_&%<b>", "top": "=top()"}))
    fit = logitkit.fit(frame, "y ~ a + g", reference="g=low", table=tmp_path / "t.csv")
    table = pd.read_csv(tmp_path / "t.csv")
    assert table.level.tolist()[1:] == ["low", "'=top()", "mid|_&%<b>"]
    assert table.note[1] == "reference" and table.events[1] == DATA.y[DATA.g == "low"].sum()
    close(table.odds_ratio, np.insert(np.exp(fit.estimates[1:]), 1, 1))
    close(table.variable_p[:2], column(fit, "p", "tests"))
    for name, wanted in {
        "t.md": r"mid\|\_\&%\<b\>",
        "t.tex": r"mid\textbar{}\_\&\%\textless{}b",
    }.items():
        fit.save_table(tmp_path / name)
        assert wanted in (tmp_path / name).read_text()


def test_every_table_converts_to_a_data_frame():
    fit = logitkit.fit(DATA, "kind ~ a + g", tests=True, effects=True, diagnostics=True, cv=3)
    sizes = {name: len(table.to_pandas()) for name, table in fit.tables.items()}
    assert sizes == {
        "coefficients": 8, "tests": 2, "effects": 9, "odds_ratios": 8, "inflation": 2,
        "influential": 5, "metrics": 2,
    }  # fmt: skip


def test_a_table_of_counts_is_cross_validated_as_its_rows_are():
    counts = DATA.groupby(["g", "flag", "y"]).size().rename("n").reset_index()
    rows = counts.loc[counts.index.repeat(counts.n)]
    short = logitkit.fit(counts, "y ~ g + flag", frequency_weights="n", penalty="l2", cv=2)
    long = logitkit.fit(rows, "y ~ g + flag", penalty="l2", cv=2)
    close(short.estimates, long.estimates, 1e-6)
    close(short.results.cv.log_loss, long.results.cv.log_loss, 1e-6)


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
