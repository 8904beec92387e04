"""Small draws from the generator of awkward problems reach the optimum in a bounded count of
passes."""

import runpy

import numpy as np
import pytest
from support import ROOT, close, numbers

from logitkit.sklearn import LogisticRegression

draw = runpy.run_path(ROOT / "benchmarks" / "stalls.py")["draw"]


def measure_gain(model, x, y, weights):
    """The share of the objective that the best move of any one coefficient would gain, by its
    quadratic model, with nothing of logitkit's but the predictions."""
    x = np.asarray(x.toarray() if hasattr(x, "toarray") else x, float)
    w = model.C * (np.ones(len(y)) if weights is None else weights)
    logs, b, ratio = model.predict_log_proba(x), model.coef_, model.l1_ratio
    p = np.exp(logs)[:, -len(b) :]
    residuals = p - np.eye(logs.shape[1])[y][:, -len(b) :]
    gradient = (residuals.T * w) @ x + (1 - ratio) * b
    slopes = np.where(b != 0, gradient + ratio * np.sign(b), np.maximum(abs(gradient) - ratio, 0))
    curvatures = ((p * (1 - p)).T * w) @ x**2 + 1 - ratio
    penalty = ratio * abs(b).sum() + (1 - ratio) * (b**2).sum() / 2
    return (slopes**2 / (curvatures + 1e-300)).max() / (penalty - w @ logs[np.arange(len(y)), y])


@pytest.mark.parametrize("seed", range(40))
def test_an_awkward_problem_converges(seed):
    x, y, weights, settings, _ = draw(seed, shrink=8)
    model = LogisticRegression(**settings).fit(x, y, weights)
    assert model.fit_.converged and model.n_iter_[0] < 20_000
    assert measure_gain(model, x, y, weights) < 1e-8


@pytest.mark.parametrize("classes", [2, 3])
def test_a_very_weak_ridge_on_duplicate_float32_columns_in_mixed_units(classes):
    rng = np.random.default_rng(classes)
    x = rng.normal(size=(600, 20))
    y = (x[:, :classes] + rng.gumbel(size=(600, classes))).argmax(axis=1)
    x = (x * 10 ** rng.uniform(-3, 5, 20)).astype(np.float32)
    x = np.hstack([x, x[:, :10]])
    model = LogisticRegression(C=1e6).fit(x, y)
    assert model.fit_.converged and model.n_iter_[0] < 300
    assert measure_gain(model, x, y, None) < 1e-10


def test_a_wide_lasso_with_duplicate_columns_and_skewed_weights():
    rng = np.random.default_rng(0)
    x = np.tile(rng.normal(size=(80, 1_250)), 2)
    y, weights = 1 * (x[:, :5].sum(axis=1) > rng.logistic(size=80)), rng.lognormal(0, 4, 80)
    model = LogisticRegression(C=100, l1_ratio=1).fit(x, y, weights)
    assert model.fit_.converged and model.n_iter_[0] < 300
    assert measure_gain(model, x, y, weights) < 1e-10


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("outlier", [1e20, 1e34, 1e37, 1e80])
def test_the_tiny_gains_beside_a_far_outlier_are_not_taken_for_rounding(outlier, l1_ratio):
    for seed in range(10):
        x, y = numbers(seed, 300, 4)
        plain = LogisticRegression(l1_ratio=l1_ratio).fit(x, y)
        well_fitted = np.vstack([x, [outlier * np.sign(plain.coef_[0, 0]), 0, 0, 0]])
        model = LogisticRegression(l1_ratio=l1_ratio).fit(well_fitted, np.append(y, 1))
        close(model.coef_, plain.coef_, 1e-5, 1e-7)
