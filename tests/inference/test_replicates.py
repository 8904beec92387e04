"""Replicate weights, against a fit for each replicate."""

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import hadamard
from scipy.special import expit
from support import close, column, may_separate, refused, study

import logitkit

FRAME = study(2, 900).assign(site=lambda f: f.index % 30, w=lambda f: f.w * 7.5)
SIGNS = hadamard(16)[:, 1:][:, FRAME.site // 2] * (1 - 2 * (FRAME.site % 2).to_numpy())
FACTORS = {
    "brr": (1 + SIGNS, 1 / 16),
    "fay:0.3": (1 + 0.7 * SIGNS, 1 / (16 * 0.49)),
    "sdr": (1 + 0.5 * SIGNS, 4 / 16),
    "jackknife": ((np.arange(30)[:, None] != FRAME.site.to_numpy()) * 30 / 29, 29 / 30),
    "jk2": (1 + (np.arange(15)[:, None] == FRAME.site.to_numpy() // 2) * SIGNS[0], 1),
    "bootstrap": (np.random.default_rng(0).poisson(1, (40, 30))[:, FRAME.site], 1 / 39),
}
DESIGN = {"sampling_weights": "w", "replicate_weights": "rep*"}


def with_replicates(factors, frame=FRAME):
    return frame.join(pd.DataFrame(factors.T * FRAME.w.to_numpy()[:, None]).add_prefix("rep"))


@pytest.mark.parametrize(
    ("kind", "formula", "options"),
    [(kind, "y ~ a*flag + g", {"offset": "shift"}) for kind in FACTORS]
    + [("brr", "kind ~ a + g", {}), ("fay:0.3", "grade ~ a + g", {"ordinal": True})],
)
def test_the_covariance_is_that_of_the_replicates_own_fits(kind, formula, options):
    factors, scale = FACTORS[kind]
    fit = logitkit.fit(with_replicates(factors), formula, replicates=kind, **DESIGN, **options)
    each = [
        logitkit.fit(FRAME, formula, sampling_weights=FRAME.w * f, **options).estimates.ravel()
        for f in factors
    ]
    wanted = np.sqrt(scale * ((each - fit.estimates.ravel()) ** 2).sum(axis=0))
    close(column(fit, "se"), wanted, 3e-4)


def test_they_agree_with_the_strata_that_they_came_from():
    frame = with_replicates(1 + 0.001 * SIGNS).assign(stratum=FRAME.site // 2)
    asked = {"tests": True, "effects": True, "conventional": True, "where": "site < 24"}
    ours = logitkit.fit(frame, "y ~ a + g", replicates="fay:0.999", **DESIGN, **asked)
    design = {"sampling_weights": "w", "cluster": "site", "survey_strata": "stratum"}
    wanted = logitkit.fit(frame, "y ~ a + g", **design, **asked)
    assert ours.results.df == wanted.results.df == 12
    for table in ("coefficients", "effects"):
        close(column(ours, "se", table), column(wanted, "se", table), 1e-3)
    for table in ("tests", "goodness_of_fit"):
        close(column(ours, "statistic", table), column(wanted, "statistic", table), 3e-3)


def test_negative_weights_are_taken_as_they_are():
    frame = with_replicates(1 + 1.1 * SIGNS)
    fit = logitkit.fit(frame, "y ~ 1", replicates="scale:0.25", **DESIGN)
    shares = frame.y @ frame.filter(like="rep") / frame.filter(like="rep").sum()
    changes = np.log(shares / (1 - shares)) - fit.estimates[0]
    close(column(fit, "se"), np.sqrt(4 * np.mean(changes**2)), 3e-4)


@may_separate
def test_a_replicate_that_lacks_a_level_is_linearised_and_counted(tmp_path):
    frame = with_replicates(1 + SIGNS, FRAME.assign(rare=FRAME.site.isin([0, 2, 6])))
    fit = logitkit.fit(frame, "y ~ a + rare", replicates="brr", **DESIGN, out=tmp_path / "m.json")
    assert fit.results.replicates.linearised > 0 and "linearised" in str(fit)
    assert (column(fit, "se") < 1).all()
    assert logitkit.load(tmp_path / "m.json").results.replicates == fit.results.replicates


def test_they_are_no_terms_and_serve_imputations():
    frame = with_replicates(1 + SIGNS, FRAME[["a", "b", "w", "y"]]).assign(a=FRAME.a[50:])
    fit = logitkit.fit(frame, y="y", replicates="brr", missing="multiple", imputations=3, **DESIGN)
    assert list(fit.terms) == ["Intercept", "a", "b"] and (column(fit, "df") < 15).all()


def test_what_would_give_wrong_standard_errors_is_refused():
    frame, brr = with_replicates(1 + SIGNS), {"formula": "y ~ a", "replicates": "brr"}
    refused("do not average", frame, replicate_weights="rep*", **brr)
    refused("do not average", frame.assign(w=FRAME.w * 9), **DESIGN, **brr)
    refused("is not 0", frame.assign(w=FRAME.w * (FRAME.index > 0)), **DESIGN, **brr)
    refused("matches 0", frame, replicate_weights="REP*", **brr)
    refused("together", frame, **DESIGN)
    refused("whole design", frame, cluster="site", **DESIGN, **brr)
    refused("fay:0.3", frame, replicates="fay:1", **DESIGN)


STRATUM = np.array([0, 0, 1, 1, 1, *np.arange(5, 30) // 5 + 1])  # of each site
SIZES = np.bincount(STRATUM)[STRATUM]
WITHIN_STRATA = np.where(STRATUM[:, None] == STRATUM, (1 - np.eye(30)) * SIZES / (SIZES - 1), 1)


def test_a_stratified_jackknife_matches_rs_survey():
    """as.svrepdesign(type = "JKn", mse = TRUE), from the strata and the sites."""
    frame = with_replicates(WITHIN_STRATA[:, FRAME.site])
    fit = logitkit.fit(frame, "y ~ a", replicates="jackknife", **DESIGN)
    close(column(fit, "se"), [0.108119470, 0.094312996], 3e-4)
    assert "stratified jackknife" in " ".join(fit.summary().split())
    # A subpopulation that lacks most of some strata's sites still has those strata's scales.
    part = logitkit.fit(
        frame, "y ~ 1", replicates="jackknife", where="site in (0, 2, 5, 6)", **DESIGN
    )
    rows = frame[frame.site.isin([0, 2, 5, 6])].filter(regex="^(y|rep)")
    shares = rows.y @ rows.iloc[:, 1:] / rows.iloc[:, 1:].sum()
    changes = np.log(shares / (1 - shares)) - part.estimates[0]
    close(column(part, "se"), np.sqrt((1 - 1 / SIZES) @ changes**2), 3e-4)


@pytest.mark.parametrize(
    ("factors", "sizes"), [(WITHIN_STRATA[:, FRAME.site], SIZES), (FACTORS["jackknife"][0], 30)]
)
def test_calibration_and_rounding_leave_a_jackknifes_scale(factors, sizes):
    noisy = factors * np.random.default_rng(0).normal(1, 0.01, factors.shape)
    frame = with_replicates(noisy).round(2)
    fit = logitkit.fit(frame, "y ~ 1", replicates="jackknife", **DESIGN)
    shares = frame.y @ frame.filter(like="rep") / frame.filter(like="rep").sum()
    changes = np.log(shares / (1 - shares)) - fit.estimates[0]
    close(column(fit, "se"), np.sqrt(np.sum((1 - 1 / sizes) * changes**2)), 3e-4)


@pytest.mark.parametrize(
    ("made", "named", "advised"),
    [
        ("fay:0.3", "brr", "fay:0.3"),
        ("brr", "fay:0.5", "brr"),
        ("jackknife", "brr", "jackknife"),
        ("brr", "jackknife", "brr"),
        ("sdr", "bootstrap", "sdr"),
    ],
)
def test_weights_that_contradict_their_method_are_refused(made, named, advised):
    refused(
        ["not made by", advised],
        with_replicates(FACTORS[made][0]),
        "y ~ a",
        replicates=named,
        **DESIGN,
    )


def test_a_flag_beside_the_replicates_is_not_one():
    frame = with_replicates(1 + SIGNS).pipe(lambda f: f.assign(**100 * f.filter(regex="^(w|rep)")))
    wanted = logitkit.fit(frame, "y ~ a", replicates="brr", **DESIGN)
    flagged = logitkit.fit(frame.assign(rep=1), "y ~ a", replicates="brr", **DESIGN)
    close(flagged.covariance, wanted.covariance)
    refused("'rep_flag'", frame.assign(rep_flag=1), "y ~ a", replicates="brr", **DESIGN)


def test_a_weighted_description_does_not_depend_on_the_scale_of_a_groups_weights():
    """The standard deviation is the root of R's svyvar."""
    tables = [
        logitkit.describe(FRAME.assign(w=w), "b", by="flag", sampling_weights="w").to_dict()
        for w in (FRAME.w, FRAME.w * np.where(FRAME.flag, 1, 5_000))
    ]
    even, oversampled = (table["variables"][0] for table in tables)
    close(oversampled["sd"][1], 2.376134622)
    for figure in ("mean", "sd", "q1", "median", "q3"):
        close(oversampled[figure][:2], even[figure][:2])


def make_calibrated_jackknife(strata, clusters_in_each, seed):
    """Return rows with jackknife weights that are each calibrated to the totals of two columns."""
    random = np.random.default_rng(seed)
    count = strata * clusters_in_each
    cluster = np.repeat(np.arange(count), random.integers(5, 40, count))
    x = random.normal(size=count)[cluster] + random.normal(size=len(cluster))
    frame = pd.DataFrame({"x": x, "y": random.random(len(x)) < expit(x), "w": 10.0})
    totals = np.column_stack([np.ones(len(x)), x])
    for dropped in range(count):
        same_stratum = cluster // clusters_in_each == dropped // clusters_in_each
        raised = np.where(same_stratum, clusters_in_each / (clusters_in_each - 1), 1)
        w = 10 * raised * (cluster != dropped)
        shift = np.linalg.solve(totals.T * w @ totals, (10 - w) @ totals)
        frame[f"rep{dropped}"] = w * (1 + totals @ shift)
    return frame


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("strata", "clusters_in_each"), [(1, 15), (1, 40), (15, 2), (12, 3)])
def test_calibration_does_not_change_a_jackknife_s_multiplier(strata, clusters_in_each, seed):
    frame = make_calibrated_jackknife(strata, clusters_in_each, seed)
    design = {"sampling_weights": "w", "replicate_weights": "rep*"}
    read = logitkit.fit(frame, "y ~ x", replicates="jackknife", **design)
    told = logitkit.fit(frame, "y ~ x", replicates=f"scale:{1 - 1 / clusters_in_each}", **design)
    assert read.covariance == pytest.approx(told.covariance, rel=1e-9)
    assert read.results.replicates.is_stratified == (strata > 1)
