import numpy as np
import pytest
from scipy.optimize import fmin, minimize
from scipy.special import expit, softmax
from sklearn.preprocessing import PolynomialFeatures
from support import (
    EXAMPLES,
    close,
    may_stop_short,
    numbers,
    refused,
    slopes_of,
    with_ones,
)

import logitkit
from logitkit.textbook import boundary, cost, gradient, gradient_descent, map_features, sigmoid

FEATURES, Y = numbers(0, 80, 2)
X, THETA = map_features(FEATURES), np.array([0.3, -1.0, 2.0])


def test_sigmoid_keeps_shape_and_never_overflows():
    z = np.array([[-np.inf, -700, -1], [0, 40, np.inf]])
    close(sigmoid(z), expit(z), 1e-14)
    assert sigmoid(0) == 0.5 and np.isnan(sigmoid(np.nan))


def test_cost_and_gradient_are_the_textbooks():
    h = expit(X @ THETA)
    close(cost(THETA, X, Y, 3), -np.mean(Y * np.log(h) + (1 - Y) * np.log(1 - h)) + 3 / 160 * 5)
    close(gradient(THETA, X, Y, 3), slopes_of(lambda t: cost(t, X, Y, 3), THETA))
    close(cost([0, 1e4], [[1, -1]], [1]), 1e4)


def test_columns_are_taken_and_nothing_is_broadcast():
    assert cost(THETA[:, None], X, Y[:, None]) == cost(THETA, X, Y[:, None]) == cost(THETA, X, Y)
    assert gradient(THETA[:, None], X, Y).shape == (3, 1)
    refused("one for each row", THETA, X, Y[:1], call=cost)
    refused("one for each column", THETA, FEATURES, Y, call=cost)
    refused("0 and 1", THETA, X, 2 * Y - 1, call=cost)


def test_scipy_finds_the_same_optimum():
    best = logitkit.fit(FEATURES, y=Y).estimates
    close(minimize(cost, np.zeros(3), (X, Y), jac=gradient, tol=1e-10).x, best, 1e-6)
    close(fmin(cost, np.ones(3), (X, Y), xtol=1e-8, ftol=1e-14, disp=False), best, 1e-5)


@pytest.mark.parametrize("steps", [50, 12_000])
def test_descent_takes_the_plain_steps(steps):
    theta = THETA.copy()
    for _ in range(steps):
        theta -= 0.001 * (X.T @ (expit(X @ theta) - Y) + 2 * theta * [0, 1, 1]) / 80
    found, costs = gradient_descent(X, Y, THETA, steps, 0.001, lam=2)
    close(found, theta, 1e-10)
    assert len(costs) == steps and (np.diff(costs) < 0).all() and THETA[0] == 0.3
    close(costs[-1], cost(theta, X, Y, 2))


def test_features_and_boundaries():
    close(map_features(FEATURES, 4), PolynomialFeatures(4).fit_transform(FEATURES))
    close(map_features([FEATURES[:, 0], FEATURES[:, 1]], 2), map_features(FEATURES.tolist(), 2))
    close(boundary([-3, 1, 1], [0, 1, 3]), [3, 2, 0])
    with pytest.warns(logitkit.FitWarning, match="vertical line x₁ = 2"):
        assert boundary([-4, 2, 0], [1, 3]).tolist() == [np.inf, -np.inf]


@pytest.mark.parametrize(
    ("rate", "behaviour", "words"),
    [
        (1e-4, "still falling", "still falling"),
        (0.002, "oscillates", "oscillates"),
        (50, "diverges", "diverges"),
    ],
)
@may_stop_short
def test_a_run_is_explained(rate, behaviour, words):
    def run(rate):
        return logitkit.fit(
            EXAMPLES / "admissions.csv", solver="gd", learning_rate=rate, iterations=500
        )

    fit = run(rate)
    assert (
        not fit.converged and fit.results.descent.behaviour == behaviour and words in fit.summary()
    )
    assert len(fit.costs) == 501
    close(
        fit.results.descent.optimal_cost,
        logitkit.fit(EXAMPLES / "admissions.csv").results.metrics.log_loss,
    )
    assert run(fit.results.descent.safe_rate * 0.99).results.descent.rises == 0


@pytest.mark.parametrize("options", [{}, {"penalty": "l2", "strength": 0.05}])
@pytest.mark.parametrize("classes", [2, 3])
def test_left_to_itself_descent_converges(classes, options):
    x, y = numbers(1, 120, 2, classes)
    x = x * [1e3, 0.01] + 40
    fit = logitkit.fit(x, y=y, solver="gd", **options)
    assert fit.converged and fit.results.method == "gradient_descent"
    close(fit.estimates, logitkit.fit(x, y=y, **options).estimates, 1e-4)


@may_stop_short
def test_multinomial_descent_takes_the_plain_steps():
    x, y = numbers(1, 60, 2, 3)
    theta = np.zeros((3, 3))
    for _ in range(30):
        theta[1:] -= (
            0.5
            * ((softmax(with_ones(x) @ theta.T, axis=1) - np.eye(3)[y]).T @ with_ones(x))[1:]
            / 60
        )
    close(logitkit.fit(x, y=y, solver="gd", learning_rate=0.5, iterations=30).estimates, theta[1:])
