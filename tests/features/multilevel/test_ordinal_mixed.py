"""Ordered classes with a random intercept, against a fine grid over the intercept."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import expit, logsumexp
from scipy.stats import norm
from support import close, column, may_separate, may_skip_rows, refused, slopes_of

import logitkit

FORMULA = "y ~ x + (1 | clinic)"
GRID = np.linspace(-9, 9, 601)
LOG_WEIGHTS = norm.logpdf(GRID) + np.log(GRID[1] - GRID[0])


def draw_visits(sd=1.3, groups=30):
    rng = np.random.default_rng(0)
    clinic = rng.permutation(np.repeat(np.arange(groups), rng.integers(1, 9, groups)))
    x, shift = rng.normal(size=len(clinic)), rng.normal(0, 0.3, len(clinic))
    latent = 0.7 * x + rng.normal(0, sd, groups)[clinic] + rng.logistic(size=len(x))
    y, copies = np.searchsorted([-1, 0.3, 2], latent), rng.integers(1, 3, len(x))
    return pd.DataFrame({"x": x, "clinic": clinic, "shift": shift, "copies": copies, "y": y})


def compute_probabilities(thresholds, z):
    below = expit(np.subtract.outer(thresholds, z))
    return np.diff(below, axis=0, prepend=0, append=1)


def compute_loglik(theta, frame, offset=0):
    z = np.add.outer((theta[0] * frame.x + offset).to_numpy(), theta[4] * GRID)
    observed = compute_probabilities(theta[1:4], z)[frame.y, np.arange(len(frame))]
    by_group = pd.get_dummies(frame.clinic).to_numpy(float).T @ np.log(observed.clip(1e-300))
    return logsumexp(by_group + LOG_WEIGHTS, axis=1).sum()


def read_theta(fit):
    found = fit.to_dict()
    rows = [*found["coefficients"], *found["thresholds"]]
    return np.array([*(row["estimate"] for row in rows), found["random"]["clinic"]["sd"]]), rows


def test_estimates_and_standard_errors():
    frame = draw_visits()
    fit = logitkit.fit(frame, FORMULA, ordinal=True, offset="shift")
    theta, rows = read_theta(fit)

    def loss(at):
        return -compute_loglik(at, frame, frame["shift"])

    close(theta, minimize(loss, [0, -1, 0, 1, 1], method="BFGS").x, 1e-4, 1e-4)
    close(fit.to_dict()["loglik"], -loss(theta), 1e-8)
    steps = 1e-3 * np.eye(5)
    hessian = [(slopes_of(loss, theta + h) - slopes_of(loss, theta - h)) / 2e-3 for h in steps]
    close([row["se"] for row in rows], np.sqrt(np.linalg.inv(hessian).diagonal()[:4]), 1e-3)
    assert fit.to_dict()["family"] == "ordinal mixed"


@may_skip_rows
def test_known_groups_use_their_intercept_and_new_ones_the_average(tmp_path):
    fit = logitkit.fit(draw_visits(), FORMULA, ordinal=True, out=tmp_path / "m.json")
    theta, _ = read_theta(fit)
    intercept = fit.tables["intercepts"]["estimate"][3].as_py()
    rows = pd.DataFrame({"x": [0.5, 0.5], "clinic": [3, 1000]})
    known, new = logitkit.load(tmp_path / "m.json").predict_proba(rows)
    close(known, compute_probabilities(theta[1:4], 0.5 * theta[0] + intercept))
    on_grid = compute_probabilities(theta[1:4], 0.5 * theta[0] + theta[4] * GRID)
    close(new, on_grid @ np.exp(LOG_WEIGHTS), 1e-8)


def test_effects_and_metrics_are_of_the_average():
    frame = draw_visits()
    fit = logitkit.fit(frame, FORMULA, ordinal=True, effects=True, cv=3, bootstrap=2, tests=True)
    theta, _ = read_theta(fit)

    def average(step):
        z = np.add.outer(theta[0] * (frame.x.to_numpy() + step), theta[4] * GRID)
        return compute_probabilities(theta[1:4], z) @ np.exp(LOG_WEIGHTS)

    found = fit.to_dict()
    slopes = (average(1e-5) - average(-1e-5)).mean(axis=1) / 2e-5
    close([row["estimate"] for row in found["effects"]], slopes, 1e-6)
    log_loss = -np.log(average(0)[frame.y, np.arange(len(frame))]).mean()
    close(found["metrics"]["log_loss"], log_loss, 1e-8)
    assert found["cv"]["log_loss"] > log_loss


def test_weights_are_copies_and_two_classes_are_binary():
    frame = draw_visits()
    weighted = logitkit.fit(frame, FORMULA, ordinal=True, frequency_weights="copies", robust=True)
    copied = frame.loc[frame.index.repeat(frame.copies)]
    repeated = logitkit.fit(copied, FORMULA, ordinal=True, robust=True)
    close(column(weighted, "se"), column(repeated, "se"), 1e-6)
    two = frame.assign(y=(frame.y > 1) * 1)
    ordinal, binary = (logitkit.fit(two, FORMULA, ordinal=each) for each in (True, False))
    close(column(ordinal, "se"), column(binary, "se")[1:], 1e-6)


@may_separate
def test_separation_gets_firths_estimate_and_a_profile():
    frame = draw_visits()
    frame["rare"] = ((frame.y == 3) & (frame.x > 0.8)) * 1
    found = logitkit.fit(frame, "y ~ x + rare + (1 | clinic)", ordinal=True).to_dict()
    assert found["method"] == "firth" and found["converged"]
    assert 0 < found["coefficients"][1]["ci"][0] < found["coefficients"][1]["estimate"] < 10


@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [(FORMULA, {}, "have an order"), ("y ~ x + strata(clinic)", {"ordinal": True}, "conditional")],
)
def test_what_has_no_model_is_refused(formula, options, words):
    refused(words, draw_visits(), formula, **options)
