"""Against a fine grid over the intercept."""

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import quad
from scipy.optimize import minimize, minimize_scalar
from scipy.special import expit, logsumexp
from scipy.stats import binom, chi2, norm
from support import close, column, log_likelihood, may_separate, may_skip_rows, refused, slopes_of

import logitkit
from logitkit.engine.blocks.block import Block
from logitkit.engine.blocks.source import OnePart
from logitkit.engine.linalg.matrix import Explicit
from logitkit.engine.responses.binary import Binary
from logitkit.features.multilevel.likelihood import Multilevel
from logitkit.features.multilevel.structure import Structure

FORMULA = "y ~ x + (1 | clinic)"
GRID = np.linspace(-9, 9, 1_201)


def visits(seed=0, sd=1.2, groups=30, most=8, trials=1):
    rng = np.random.default_rng(seed)
    at = rng.permutation(np.repeat(np.arange(groups), rng.integers(1, most + 1, groups)))
    x, shift = rng.normal(size=len(at)), rng.normal(0, 0.3, len(at))
    y = rng.binomial(trials, expit(0.7 * x - 0.5 + rng.normal(0, sd, groups)[at]))
    return pd.DataFrame(
        {"x": x, "clinic": [f"c{k}" for k in at], "n": trials, "shift": shift, "y": y}
    )


def by_group(theta, frame, offset=0):
    z = np.add.outer((theta[0] + theta[1] * frame.x + offset).to_numpy(), theta[2] * GRID)
    y, n = frame.y.to_numpy()[:, None], frame.n.to_numpy()[:, None]
    rows = y * z - n * np.logaddexp(0, z) + binom.logpmf(y, n, 0.5) + n * np.log(2)
    sums = pd.get_dummies(frame.clinic).to_numpy(float).T @ rows
    return logsumexp(sums + norm.logpdf(GRID), axis=1) + np.log(GRID[1] - GRID[0])


def theta_of(fit):
    return np.append(fit.estimates, fit.results.random["clinic"].sd)


@pytest.mark.parametrize(("sd", "trials", "most"), [(1.2, 1, 8), (7, 1, 8), (2, 40, 3), (1, 9, 1)])
def test_the_optimum_and_its_errors(sd, trials, most):
    frame = visits(1, sd, 40, most, trials)
    fit = logitkit.fit(frame, FORMULA, trials="n", offset="shift", conventional=True)

    def loglik(theta):
        return by_group(theta, frame, frame["shift"]).sum()

    theta = theta_of(fit)
    close(fit.results.loglik, loglik(theta), 1e-9)
    close(slopes_of(loglik, theta), 0, atol=2e-6)
    hessian = slopes_of(lambda at: slopes_of(loglik, at, 1e-3), theta, 1e-3)
    close(fit.covariance, np.linalg.inv(-hessian)[:2, :2], 1e-4)


def test_the_variation_and_each_intercept():
    frame = visits(sd=2)
    fit = logitkit.fit(frame, FORMULA, conventional=True)
    random, (a, b, sd) = fit.to_dict()["random"]["clinic"], theta_of(fit)
    for limit in random["ci"]:
        held = minimize(lambda c: -by_group([*c, limit], frame).sum(), [a, b])  # noqa: B023
        close(2 * (fit.results.loglik + held.fun), chi2.ppf(0.95, 1), 1e-3)
    statistic = 2 * (
        fit.results.loglik - logitkit.fit(frame, "y ~ x", conventional=True).results.loglik
    )
    close(random["test"]["p"], chi2.sf(statistic, 1) / 2, 1e-6)
    close(random["icc"], sd**2 / (sd**2 + 3.289868), 1e-6)
    close(random["median_odds_ratio"], np.exp(np.sqrt(2) * sd * norm.ppf(0.75)))
    row, rows = fit.tables["intercepts"].to_pylist()[10], frame[frame.clinic == "c10"]
    z = a + b * rows.x
    mode = minimize_scalar(
        lambda u: (np.logaddexp(0, z + u) - rows.y * (z + u)).sum() + u * u / sd**2 / 2
    ).x
    assert row["group"] == "c10"
    close(row["estimate"], mode, 1e-5)
    close(row["se"], (1 / sd**2 + (expit(z + mode) * expit(-z - mode)).sum()) ** -0.5, 1e-5)


@may_skip_rows
def test_a_known_group_has_its_intercept_and_a_new_one_the_mean(tmp_path):
    fit = logitkit.fit(visits(), FORMULA, out=tmp_path / "m.json")
    model, (a, b, sd) = logitkit.load(tmp_path / "m.json"), theta_of(fit)
    scored = model.predict({"x": [1, 1, 1], "clinic": [" c3", "C3", None]}).to_pydict()
    mean = quad(lambda u: expit(a + b + sd * u) * norm.pdf(u), -10, 10)[0]
    close(
        scored["probability"], [expit(a + b + fit.equation.groupings[0].estimate[3, 0]), mean, mean]
    )
    assert ["new group" in note for note in scored["note"]] == [False, True, True]
    close(model.predict_proba({"x": 1}), mean)
    assert model.summary() == fit.summary()


def test_a_variance_of_zero_is_an_answer():
    frame = pd.DataFrame({"clinic": np.arange(80) // 8, "x": np.arange(80) // 4 % 2})
    frame["y"] = (frame.index % 4 < 1 + 2 * frame.x) * 1
    fit, plain = logitkit.fit(frame, FORMULA), logitkit.fit(frame, "y ~ x")
    random = fit.results.random["clinic"]
    assert fit.converged and (random.sd, random.ci[0], random.test.p) == (0, 0, 1)
    close(fit.covariance, plain.covariance)


def test_a_test_lets_the_variance_leave_zero():
    frame = pd.DataFrame({"clinic": np.arange(160) // 16, "x": np.arange(160) // 80, "n": 1})
    frame["y"] = (frame.index % 8 < 1 + 6 * frame.x) * 1
    fit = logitkit.fit(frame, FORMULA, tests=True)
    null = minimize(lambda c: -by_group([c[0], 0, c[1]], frame).sum(), [0, 1])
    assert fit.results.random["clinic"].sd == 0 < null.x[1]
    close(column(fit, "statistic", "tests"), 2 * (fit.results.loglik + null.fun), 1e-5)


@may_separate
def test_a_separated_term_gets_the_penalty_of_the_fixed_terms():
    frame = visits(sd=1.5).assign(x=lambda f: 1.0 * ((f.index % 9 == 0) & (f.y == 1)))
    fit, x = logitkit.fit(frame, FORMULA), np.column_stack([np.ones(len(frame)), frame.x])

    def penalised(t):
        penalty = log_likelihood(t[:2], x, frame.y, True) - log_likelihood(t[:2], x, frame.y)
        return by_group(t, frame).sum() + penalty

    assert fit.results.method == "firth" and fit.results.separation.infinite[0].term == "x"
    close(slopes_of(penalised, theta_of(fit)), 0, atol=1e-6)
    low, high = column(fit, "ci")[1]
    assert 0 < low < fit.estimates[1] < high


def test_weights_are_copies_and_the_sandwich_is_of_groups():
    frame = visits().assign(w=lambda f: f.index % 3 + 1)
    copies = logitkit.fit(frame.loc[frame.index.repeat(frame.w)], FORMULA, conventional=True)
    close(
        logitkit.fit(frame, FORMULA, frequency_weights="w", conventional=True).covariance,
        copies.covariance,
        1e-6,
    )
    fit = logitkit.fit(frame, FORMULA, robust=True, conventional=True)
    theta, scores = theta_of(fit), lambda at: slopes_of(lambda t: by_group(t, frame), at, 1e-3)
    bread = np.linalg.inv(slopes_of(lambda at: scores(at).sum(axis=0), theta, 1e-3))
    close(fit.covariance, (bread @ scores(theta).T @ scores(theta) @ bread)[:2, :2], 1e-3)


def test_effects_are_averaged_over_the_groups():
    frame = visits()
    fit = logitkit.fit(frame, FORMULA, effects=True, cv=3)
    a, b, sd = theta_of(fit)
    p = expit(np.add.outer(a + b * frame.x.to_numpy(), sd * GRID))
    wanted = b * np.average((p * (1 - p)).mean(axis=0), weights=norm.pdf(GRID))
    close(column(fit, "estimate", "effects"), wanted)
    assert fit.results.cv.log_loss > fit.results.metrics.log_loss - 0.02


def test_refusals():
    frame = visits()
    refused(["one row", "'clinic'"], frame.assign(clinic=frame.index), FORMULA)
    refused("more than one outcome", frame.assign(y=frame.clinic.str.len() % 2), FORMULA)
    refused("only one group", frame.assign(clinic="c"), FORMULA)
    refused("mixed model does not take", "no such file", FORMULA, penalty="l1")
    rng = np.random.default_rng(1)
    x, at = rng.normal(size=300), np.arange(300) // 10
    ordered = {"x": x, "clinic": at, "y": x > rng.normal(size=30)[at]}
    refused("no finite estimate", ordered, FORMULA)


def test_the_likelihood_is_evaluated_where_its_hessian_is_singular():
    x, y = np.repeat([[1.0, 0], [1, 1]], 4, axis=0), np.arange(8, dtype=np.uint8) % 2
    block = Block(Explicit(x), y, np.full(8, 3.0), None, None, y, "", np.arange(8) // 2)
    figures, intercept = (24.0, np.arange(2), np.ones(2), 16, 8), Structure(*np.zeros((4, 1), int))
    marginal = Multilevel(OnePart(block), Binary(2), *figures, structure=intercept)
    for slope in (-900, -60, 40):
        assert np.isfinite(marginal.at(np.array([0.0, slope, 1]), hessian=True).hessian).all()
