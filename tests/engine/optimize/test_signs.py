"""Sign constraints, against SciPy's bounded optimiser and against fits without the held terms."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import expit
from support import close, column, may_separate, refused, study

import logitkit

NAMES = list("abcdef")
SIGNS = dict(zip(NAMES, "++--+", strict=False))


def draw_rows(seed=0, rows=200):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 6)) + rng.normal(size=(rows, 1))
    z = x @ rng.normal(0, 0.6, 6)
    frame = pd.DataFrame(x * [1, 10, 1, 0.1, 1, 1], columns=NAMES)
    grade = np.searchsorted([-1, 1], z + rng.logistic(size=rows))
    extra = {"w": rng.integers(1, 4, rows), "unit": np.arange(rows) // 5, "grade": grade}
    return frame.assign(y=rng.binomial(1, expit(z)), **extra)


def solve_bounded(frame, strength, l1_ratio):
    """With each slope as the difference of two parts that are not negative."""
    x = frame[NAMES].to_numpy()
    sd = np.sqrt(np.cov(x.T, fweights=frame.w, ddof=0).diagonal())

    def objective(theta):
        b = theta[1:7] - theta[7:]
        z = theta[0] + x / sd @ b
        penalty = l1_ratio * theta[1:].sum() + (1 - l1_ratio) / 2 * b @ b
        return np.average(np.logaddexp(0, z) - frame.y * z, weights=frame.w) + strength * penalty

    parts = [(0, 0 if SIGNS.get(name) == barred else None) for barred in "-+" for name in NAMES]
    options = {"ftol": 1e-15, "gtol": 1e-10}
    theta = minimize(objective, np.zeros(13), bounds=[(None, None), *parts], options=options).x
    return np.append(theta[0], (theta[1:7] - theta[7:]) / sd)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("l1_ratio", [None, 0.0, 0.5, 1.0])
def test_the_fit_is_the_constrained_optimum(seed, l1_ratio):
    frame, options = draw_rows(seed), {"frequency_weights": "w", "sign": SIGNS}
    if l1_ratio is not None:
        options |= {"penalty": "elasticnet", "l1_ratio": l1_ratio, "strength": 0.02}
    fit = logitkit.fit(frame, "y ~ " + " + ".join(NAMES), **options)
    wanted = solve_bounded(frame, options.get("strength", 0), l1_ratio or 0)
    close(column(fit, "estimate"), wanted, 1e-3, 1e-4)
    at_bound = [name for name, b in zip(NAMES, wanted[1:], strict=True) if abs(b) < 1e-7]
    held = fit.to_dict()["held"]
    assert set(held) <= set(at_bound) & set(SIGNS)
    assert l1_ratio or held == at_bound != []


def test_a_lassos_own_zeros_are_not_held():
    frame = draw_rows()
    (slope,) = logitkit.fit(frame, "y ~ a").estimates[1:]
    right, wrong = "+-" if slope > 0 else "-+"
    for sign, strength, held in [(right, 5, []), (wrong, 5, []), (wrong, 1e-3, ["a"])]:
        fit = logitkit.fit(frame, "y ~ a", penalty="l1", strength=strength, sign={"a": sign})
        assert (fit.estimates[1], fit.to_dict()["held"]) == (0, held)


@pytest.mark.parametrize(
    ("target", "grouping", "options"),
    [
        ("y", "", {"tests": True, "effects": True, "crude": True, "diagnostics": True}),
        ("y", "", {"ci": "profile", "firth": True}),
        ("y", "", {"cluster": "unit", "cv": 3, "bootstrap": 2}),
        ("y", "", {"missing": "impute"}),
        ("grade", "", {"ordinal": True}),
        ("y", " + strata(unit)", {}),
        ("grade", " + (1 | unit)", {"ordinal": True}),
    ],
)
def test_a_held_term_leaves_the_model_without_it(tmp_path, target, grouping, options):
    frame = draw_rows()
    free = logitkit.fit(frame, "y ~ a + e").to_dict()["coefficients"][2]["estimate"]
    sign = ["e=-" if free > 0 else "e=+"]
    files = {"out": tmp_path / "m.json", "table": tmp_path / "t.md"}
    fit = logitkit.fit(frame, f"{target} ~ a + e{grouping}", sign=sign, **options, **files)
    without = logitkit.fit(frame, f"{target} ~ a{grouping}", **options).to_dict()
    *others, held = fit.to_dict()["coefficients"]
    assert (held["estimate"], held["se"], held["p"], held["ci"]) == (0, None, None, None)
    for ours, theirs in zip(others, without["coefficients"], strict=True):
        close([ours["estimate"], ours["se"] or 0], [theirs["estimate"], theirs["se"] or 0], 1e-6)
    assert "Held at 0" in logitkit.load(files["out"]).summary()


@may_separate
def test_separation_beyond_a_bound_is_no_separation():
    frame = draw_rows()
    frame["sure"] = frame.y * (frame.a > 1)
    options = {"sign": {"sure": "-"}, "on_separation": "error"}
    barred = logitkit.fit(frame, "y ~ b + sure", **options).to_dict()
    assert (barred["method"], barred["held"], barred["separation"]) == ("mle", ["sure"], None)
    allowed = logitkit.fit(frame, "y ~ b + sure", sign={"sure": "+"}).to_dict()
    assert (allowed["method"], allowed["held"]) == ("firth", [])


def test_nearly_collinear_columns_and_a_tuned_lasso_keep_their_signs():
    frame = draw_rows()
    frame["twin"] = frame.a + 1e-6 * frame.f
    signs = {"a": "+", "twin": "+"}
    assert min(column(logitkit.fit(frame, "y ~ a + twin", sign=signs), "estimate")[1:]) == 0
    tuned = logitkit.fit(frame, "y ~ " + " + ".join(NAMES), sign=SIGNS, penalty="l1")
    assert (np.array(column(tuned, "estimate")[1:6]) * [1, 1, -1, -1, 1] >= 0).all()


@pytest.mark.parametrize(
    ("formula", "sign", "words"),
    [
        ("y ~ a * b", {"a": "+"}, "just one term"),
        ("y ~ rcs(a, 3)", {"a": "+"}, "just one term"),
        ("y ~ I(-a)", {"a": "+"}, "rises with"),
        ("y ~ a", {"a": "up"}, "takes + or -"),
        ("y ~ a", {"aa": "+"}, "no variable"),
        ("grade ~ a", {"a": "+"}, "multinomial"),
    ],
)
def test_a_sign_with_no_meaning_is_refused(formula, sign, words):
    refused(words, draw_rows(), formula, sign=sign)


def test_a_held_term_has_no_interval_for_its_effect_or_its_risk_ratio():
    options = {"sign": {"flag": "-"}, "effects": True, "risks": "flag"}
    results = logitkit.fit(study(), "y ~ a + flag", **options).results
    free, held = results.effects
    risk = results.risks[1]
    assert free.ci and risk.ci
    for figure in (held, risk.difference, risk.log_ratio):
        assert (figure.estimate, figure.se, figure.ci) == (0, None, None)
