"""Partial proportional odds, against a likelihood that is written out and maximised by SciPy."""

import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import chi2
from statsmodels.tools.numdiff import approx_fprime, approx_hess
from support import close, may_skip_rows, open_session, refused

import logitkit

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {"x": RNG.normal(3, 1, 700), "t": RNG.integers(2, size=700), "u": RNG.uniform(-1, 1, 700)}
)
LATENT = RNG.logistic(0.8 * FRAME.x - 2.4)
FRAME["y"] = sum(
    LATENT + slope * FRAME.t + 0.2 * cut * FRAME.u > cut
    for slope, cut in [(1, -1.5), (0.4, 0), (0, 1.5)]
)
FRAME["w"], FRAME["site"] = RNG.integers(1, 4, 700), np.arange(700) % 35
FORMULA = "y ~ x + nominal(t)"
FIT = logitkit.fit(FRAME, FORMULA, ordinal=True, tests=True)


def compute_probabilities(theta, frame=FRAME):
    above = expit(theta[0] * frame.x.to_numpy() + np.outer(theta[1:4], frame.t) - theta[4:, None])
    return -np.diff(np.pad(above, ((1, 1), (0, 0)), constant_values=((1, 0), (0, 0))), axis=0).T


def compute_logs(theta):
    return np.log(compute_probabilities(theta)[FRAME.index, FRAME.y])


def read(fit, key):
    rows = sorted(fit.to_dict()["coefficients"], key=lambda row: row["cut"] or "")
    return np.array([row[key] for row in rows + fit.to_dict()["thresholds"]])


def test_the_fit_is_the_maximum_with_its_information():
    theta = read(FIT, "estimate")
    covariance = np.linalg.inv(-approx_hess(theta, lambda at: compute_logs(at).sum()))
    scores = approx_fprime(theta, compute_logs, centered=True)
    close(scores.sum(axis=0), 0, atol=1e-5)
    close(read(FIT, "se"), np.sqrt(covariance.diagonal()), 1e-5)
    close(FIT.results.aic, 14 - 2 * compute_logs(theta).sum())
    close(FIT.predict_proba(FRAME), compute_probabilities(theta))
    totals = pd.DataFrame(scores).groupby(FRAME.site).sum().to_numpy() @ covariance
    plain, corrected = (
        read(logitkit.fit(FRAME, FORMULA, ordinal=True, cluster="site", conventional=how), "se")
        for how in (True, False)
    )
    close(plain, np.sqrt((totals**2).sum(axis=0) * 35 / 34), 1e-4)
    close(corrected, plain, 0.03)


def test_it_is_compared_with_proportional_odds_and_tested_by_variable():
    usual, without = (logitkit.fit(FRAME, f, ordinal=True) for f in ("y ~ x + t", "y ~ x"))
    test = logitkit.compare(usual, FIT)
    assert test.df == 2 and "nominal(t)" in usual.summary() and "nominal(" not in FIT.summary()
    close(test.p, chi2.sf(2 * (FIT.results.loglik - usual.results.loglik), 2))
    assert [(each.term, each.df) for each in FIT.results.tests] == [("x", 1), ("t", 3)]
    close(FIT.results.tests[1].statistic, 2 * (FIT.results.loglik - without.results.loglik), 1e-5)
    both = logitkit.fit(FRAME, "y ~ nominal(x + t)", ordinal=True)
    (score,) = FIT.results.proportional_odds
    close(score.statistic, logitkit.compare(FIT, both).statistic, 0.1)


def test_weights_folds_risks_and_tables(tmp_path):
    asked = {"ordinal": True, "risks": "t", "crude": True}
    fit = logitkit.fit(
        FRAME, FORMULA, frequency_weights="w", cv=3, report=tmp_path / "r.html", **asked
    )
    copies = logitkit.fit(FRAME.loc[FRAME.index.repeat(FRAME.w)], FORMULA, ci="profile", **asked)
    close(read(fit, "se"), read(copies, "se"))
    treated = compute_probabilities(read(fit, "estimate"), FRAME.assign(t=1))
    close([r.estimate for r in fit.results.risks[1::2]], np.average(treated, 0, FRAME.w))
    odds = fit.tables["odds_ratios"].to_pandas().dropna(subset="odds_ratio")
    assert odds["at"].tolist() == ["", *(f"y = {k} or higher" for k in (1, 2, 3))]
    close(odds.odds_ratio, np.exp(read(fit, "estimate")[:4]))
    assert logitkit.fit(FRAME, FORMULA, ordinal=True, sampling_weights="w").converged


@may_skip_rows
def test_a_row_whose_cumulative_probabilities_cross_has_none(tmp_path):
    logitkit.fit(FRAME, "y ~ x + nominal(u)", ordinal=True, out=tmp_path / "m.json")
    model, new = logitkit.load(tmp_path / "m.json"), pd.DataFrame({"x": 3.0, "u": [0.5, 40, -40]})
    wanted, notes = model.predict_proba(new), model.predict(new, interval=True).to_pydict()["note"]
    assert np.isnan(wanted[1]).all() and "cross" in notes[1] and np.isfinite(wanted[0]).all()
    close([model.predict_proba(row)[0] for row in new.to_dict("records")], wanted)
    with closing(sqlite3.connect(":memory:")) as database:
        new.to_sql("data", database)
        close(np.array(database.execute(model.to_sql()).fetchall(), float)[:, -4:], wanted, 1e-9)
    feed = {name: column.to_numpy() for name, column in new.items()}
    close(np.transpose(open_session(model).run(None, feed)), wanted, 1e-9)


@pytest.mark.parametrize(
    ("words", "frame", "options"),
    [
        ("no finite estimate", FRAME[(FRAME.t == 0) | (FRAME.y != 1)], {}),
        ("no finite estimate", FRAME[(FRAME.t == 0) | (FRAME.y != 3)], {}),
        ("Leave out nominal()", FRAME, {"penalty": "l2"}),
        ("Leave out nominal()", FRAME, {"firth": True}),
        ("for ordered classes", FRAME, {"ordinal": False}),
    ],
)
def test_refusals(words, frame, options):
    refused(words, frame, FORMULA, **{"ordinal": True} | options)
