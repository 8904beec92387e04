"""Firth's objective is not concave: the estimate and its limits against many starts."""

import logging

import numpy as np
import pandas as pd
import pytest
import scipy.optimize
import scipy.stats
from scipy.special import expit
from support import (
    close,
    column,
    may_separate,
    numbers,
    outcomes,
    refused,
    study,
    with_ones,
)

import logitkit
from logitkit.engine.optimize import maxima
from logitkit.engine.penalties.firth import Firth


@np.errstate(divide="ignore")
def costs(b, x, y):
    """For a stack of coefficients: the penalised log-likelihood's negative, and its pieces."""
    z = b @ x.T
    w = expit(z) * expit(-z)
    information = (x.T * w[:, None]) @ x
    sound = np.linalg.cond(information) < 1e13
    cost = (np.logaddexp(0, z) - y * z).sum(axis=1) - np.linalg.slogdet(information)[1] / 2
    return np.where(sound, cost, np.inf), expit(z), w, information


def least_cost(starts, x, y, held=None):
    """Climb from all the starts side by side, by Firth's modified scores."""
    free = [j for j in range(x.shape[1]) if j != held]
    b = starts[np.isfinite(costs(starts, x, y)[0])]
    lengths = np.ones(len(b))
    for _ in range(80):
        cost, p, w, information = costs(b, x, y)
        h = w * ((x @ np.linalg.inv(information)) * x).sum(axis=2)
        gradient = (p - y + h * (p - 0.5)) @ x[:, free]
        bend = (x.T[free] * (w * (1 + h))[:, None]) @ x[:, free]
        trial = b.copy()
        trial[:, free] -= lengths[:, None] * np.linalg.solve(bend, gradient[..., None])[..., 0]
        better = costs(trial, x, y)[0] < cost
        b[better], lengths = (
            trial[better],
            np.where(better, np.minimum(2 * lengths, 1), lengths / 3),
        )
    return costs(b, x, y)[0].min()


@pytest.mark.parametrize("seed", range(12))
@may_separate
def test_no_start_beats_the_estimate_or_widens_a_limit(seed):
    rng = np.random.default_rng(seed)
    shape = rng.integers(20, 60), rng.integers(2, 4)
    x = rng.standard_t(3, shape) if seed % 2 else rng.normal(size=shape)
    y = outcomes(rng, x @ rng.choice([-6, 3, 9], shape[1]))
    fit, x = logitkit.fit(x, y=y, firth=True, ci="profile"), with_ones(x)
    b, se = fit.estimates, column(fit, "se")
    starts = b * rng.lognormal(0.3, 0.9, (60, 1)) + se * rng.normal(0, 1.5, (60, len(b)))
    best = costs(b[None], x, y)[0][0]
    assert fit.converged and best < least_cost(starts, x, y) + 1e-8
    for j, limits in enumerate(column(fit, "ci")):
        for limit in limits:
            held = np.vstack([starts, b, b * limit / b[j]])
            held[:, j] = limit
            assert 2 * (least_cost(held, x, y, j) - best) > 3.84


@pytest.mark.parametrize("rows", [2_000, 60_000])
@may_separate
def test_an_outlier_beside_an_empty_level_leaves_the_slope(rows):
    frame = study(rows=rows)
    clean = logitkit.fit(frame, "y ~ a + g").estimates[1]
    frame.loc[frame.y.idxmax(), "a"], frame.loc[frame.y.idxmin(), "g"] = 999_999, "rare"
    fit = logitkit.fit(frame, "y ~ a + g", profiles=False)
    assert (fit.results.method, fit.converged) == ("firth", True)
    close(fit.estimates[1], clean, 0.06)


def test_the_maximum_that_keeps_an_outlier_near_even_odds_is_found_where_it_is_higher():
    rng = np.random.default_rng(0)
    x = np.append(rng.normal(size=60), 1e9)
    y = np.append(outcomes(rng, 0.8 * x[:-1]), 1)
    assert logitkit.fit(x, y=y).estimates[1] > 0.3
    firth = logitkit.fit(x, y=y, firth=True)
    assert abs(firth.estimates[1]) < 1e-7 and "far from the rest" in firth.results.notes[0]


@pytest.mark.parametrize("shift", [800, -800])
@may_separate
def test_a_separated_fit_with_a_huge_offset(shift):
    frame = study().assign(y=lambda f: f.y * (f.h != "v"), far=lambda f: f["shift"] + shift)
    near, far = (logitkit.fit(frame, "y ~ a + h", offset=name) for name in ("shift", "far"))
    close(far.estimates + np.eye(8)[0] * shift, near.estimates, 1e-6)
    close(column(far, "ci")[-1], column(near, "ci")[-1], 1e-4)


@may_separate
def test_a_failed_linear_program_is_not_taken_for_an_answer(monkeypatch):
    frame = pd.DataFrame({"u": [0, 0, 1, 2, -1], "v": [0, 0, 9, -9, 0], "y": [0, 1, 1, 1, 0]})
    assert logitkit.fit(frame).results.separation.rows == 3
    monkeypatch.setattr("logitkit.engine.optimize.margins.Margins.signs", lambda *arguments: None)
    failed = scipy.optimize.OptimizeResult(status=4)
    monkeypatch.setattr(scipy.optimize, "linprog", lambda *arguments, **keywords: failed)
    refused(["failed", "fewer terms"], frame)


@pytest.fixture
def evaluations(monkeypatch):
    calls, at = [], Firth.at
    monkeypatch.setattr(Firth, "at", lambda *a, **k: calls.append(1) or at(*a, **k))
    return calls


@may_separate
def test_a_few_empty_levels_among_many_rows_take_few_evaluations(evaluations):
    frame = study(rows=60_000).assign(y=lambda f: f.y * ~f.site.isin([3, 5, 7]))
    fit = logitkit.fit(frame, "y ~ a + C(site)")
    assert fit.results.coefficients.profiled.sum() == 3 and len(evaluations) < 80


@may_separate
def test_long_profiles_are_left_until_they_are_asked_for():
    x, y = numbers(0, 120, 90)
    fit = logitkit.fit(x, y=y)
    assert np.isnan(column(fit, "p")).all() and 'ci="profile"' in fit.to_dict()["notes"][-1]


@may_separate
def test_a_long_fit_says_so_before_it_starts(monkeypatch, caplog, evaluations):
    monkeypatch.setattr(maxima, "_LONG", 0)
    monkeypatch.setattr(caplog.handler, "emit", lambda r: evaluations.append(r.getMessage()))
    with caplog.at_level(logging.WARNING, "logitkit"):
        logitkit.fit({"x": [1, 2, 3, 4], "y": [0, 0, 1, 1]})
    assert "penalty=" in evaluations[0]


def test_a_climb_that_goes_far_and_returns_does_not_count():
    """Each level has its own estimate, so the statistic is that of a binomial with ½ added."""
    level = np.repeat([1, 2, 3, 4], [304, 359, 356, 181])
    with pytest.warns(logitkit.FitWarning):
        fit = logitkit.fit({"h": level, "y": 1 * (level > 2)}, "y ~ C(h)")
    statistic = 2 * (304.5 * np.log(304.5 / 305) + 0.5 * np.log(0.5 / 305) + 305 * np.log(2))
    p = scipy.stats.chi2.sf(statistic, 1)
    assert fit.results.coefficients.p[0, 0] == pytest.approx(p, rel=1e-3, abs=0)
