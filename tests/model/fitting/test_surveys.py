"""Strata, clusters and sampling weights, against the design's formula written out."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import f, t
from support import close, column, refused, study

import logitkit

DATA = study(4, 600).assign(psu=lambda d: d.site % 3, w=lambda d: d.w * d.b * 100, row=range(600))
DESIGN = {"sampling_weights": "w", "survey_strata": "h"}


def by_hand(fit, frame, unit, strata="h"):
    """The covariance and its degrees of freedom. Rows with gaps have scores of 0."""
    x = np.column_stack([np.ones(len(frame)), frame.a, frame.g == "mid", frame.g == "top"])
    w = (frame.w * (frame.a + frame.y).notna()).to_numpy()
    x = np.nan_to_num(x)
    p = expit(x @ fit.estimates)
    scores = pd.DataFrame(x * (w * (frame.y.fillna(0).to_numpy() - p))[:, None], frame.index)
    totals = scores.groupby([frame[strata], frame[unit]]).sum()
    meat = sum(len(each) * np.cov(each.T) for _, each in totals.groupby(level=0))
    bread = np.linalg.inv(x.T * (w * p * (1 - p)) @ x)
    used = frame[w > 0]
    return bread @ meat @ bread, used.groupby([strata, unit]).ngroups - used[strata].nunique()


@pytest.mark.parametrize("unit", ["psu", "row"])
@pytest.mark.parametrize("lost", [None, "a", "y"])
def test_errors_intervals_and_tests_follow_the_design(unit, lost, saved):
    gone = (DATA.h == "p") & (DATA.psu == 0)  # a whole cluster
    frame = DATA.assign(**{lost: DATA[lost].mask(gone)} if lost else {})
    options = DESIGN | {"cluster": "psu" if unit == "psu" else None, "tests": True, "effects": True}
    fit = logitkit.fit(saved(frame.to_csv()), "y ~ a + g", **options, conventional=True)
    covariance, df = by_hand(fit, frame, unit)
    b, se = fit.estimates, np.sqrt(covariance.diagonal())
    close(fit.covariance, covariance, 1e-6)
    assert (fit.to_dict()["df"], fit.results.strata) == (df, 7) and f"t on {df} df" in " ".join(
        fit.summary().split()
    )
    close(column(fit, "p"), 2 * t.sf(abs(b / se), df), 1e-5)
    close(column(fit, "ci")[:, 1], b + t.ppf(0.975, df) * se, 1e-5)
    statistic = b[2:] @ np.linalg.solve(covariance[2:, 2:], b[2:]) * (df - 1) / (2 * df)
    close(
        [column(fit, name, "tests")[1] for name in ("statistic", "p")],
        [statistic, f.sf(statistic, 2, df - 1)],
        1e-5,
    )
    effect = fit.results.effects[0]
    close(effect.p, 2 * t.sf(abs(effect.estimate / effect.se), df))
    upper = fit.model.predict({"a": 0, "g": "low"}, interval=True)["upper"][0].as_py()
    close(upper, expit(column(fit, "ci")[0, 1]))


def test_plain_clusters_use_t_and_only_the_rows_fitted():
    frame = DATA.assign(a=DATA.a.mask(DATA.site < 5), w=1, all=0)
    fit = logitkit.fit(frame, "y ~ a + g", cluster="site", conventional=True)
    assert (fit.results.clusters, fit.results.df) == (30, 29)
    close(fit.covariance, by_hand(fit, frame.dropna(), "site", "all")[0], 1e-6)
    survey = logitkit.fit(
        frame, "y ~ a + g", cluster="site", sampling_weights="w", conventional=True
    )
    assert survey.results.df == 29  # the emptied clusters count only in G/(G − 1)
    close(survey.covariance, fit.covariance * (35 / 34) / (30 / 29), 1e-6)
    weighted = logitkit.fit(frame, "y ~ a + g", sampling_weights="w", conventional=True)
    assert weighted.results.df is None


def test_frequency_weights_are_rows_of_their_stratum():
    frame = study()
    counted = logitkit.fit(frame, "kind ~ a", frequency_weights="w", survey_strata="h")
    copies = logitkit.fit(frame.loc[frame.index.repeat(frame.w)], "kind ~ a", survey_strata="h")
    close(counted.covariance, copies.covariance, 1e-6)
    assert counted.results.df == copies.results.df


def test_a_lonely_cluster_is_refused_by_its_stratums_name():
    frame = DATA.assign(psu=DATA.psu * (DATA.h != "r"), flag=DATA.flag.mask(DATA.row == 0, 7))
    refused(["'r'", "one cluster"], frame, "y ~ a", cluster="psu", **DESIGN)
    refused(["'7'", "one row"], frame, "y ~ a + flag", survey_strata="flag")
    refused("two or more", frame.assign(psu=0), "y ~ a", cluster="psu")


def test_ids_differ_by_case_and_not_by_padding():
    ids = np.array(["site", "SITE", "Site", " site "])[DATA.site % 4] + (DATA.site // 4).astype(str)
    ids = ids.str.replace(r"^ site (\d)", r" site\1 ", regex=True)
    assert logitkit.fit(DATA.assign(id=ids), "y ~ a", cluster="id").results.clusters == 27


def test_ids_that_are_equal_only_as_numbers_differ(tmp_path):
    DATA.assign(id="1." + (DATA.site + 1).astype(str)).to_csv(tmp_path / "t.csv", index=False)
    fit = logitkit.fit(tmp_path / "t.csv", "y ~ a", cluster="id")
    assert fit.results.clusters == DATA.site.nunique() > 10


def test_very_unequal_weights_keep_their_errors():
    frame = DATA.assign(w=np.where(DATA.g == "top", 5000, 1), all=0)
    fit = logitkit.fit(frame, "y ~ a + g", sampling_weights="w", conventional=True)
    close(fit.covariance * 600 / 599, by_hand(fit, frame, "row", "all")[0], 1e-6)
    alone = frame.assign(arm=frame.site == 0)
    assert np.isnan(
        column(
            logitkit.fit(
                alone, "y ~ g + arm", sampling_weights="w", cluster="site", conventional=True
            ),
            "se",
        )
    ).tolist() == [False] * 3 + [True]


@pytest.mark.parametrize(
    "options", [{}, {"penalty": "l2", "strength": 0.01}, {"covariance": False}]
)
def test_a_saved_model_knows_what_its_weights_are(options, tmp_path):
    for kind, independent in (("sampling_weights", False), ("frequency_weights", True)):
        logitkit.fit(study(), "y ~ a", out=tmp_path / "m.json", **{kind: "w"}, **options)
        judged = logitkit.evaluate(tmp_path / "m.json", study(1)).results.metrics
        assert (judged.auc_ci is not None) == independent
        assert logitkit.evaluate(
            tmp_path / "m.json", study(1).drop(columns="w")
        ).results.metrics.auc_ci


def test_frequency_weights_that_are_not_whole_are_questioned():
    assert "sampling_weights=" in logitkit.fit(DATA, "y ~ a", frequency_weights="w").summary()
    assert not logitkit.fit(study(), "y ~ a", frequency_weights="w").results.notes


def test_folds_take_clusters_within_strata():
    assert logitkit.fit(DATA, "y ~ a", cluster="psu", cv=21, **DESIGN).results.cv.folds == 21
    refused("21 clusters", DATA, "y ~ a", cluster="psu", cv=22, **DESIGN)
