"""Penalised fits satisfy the optimality conditions on every column."""

import numpy as np
import pytest
import scipy.sparse
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from support import close, numbers, outcomes, refused, study

import logitkit
from logitkit import Penalty
from logitkit.sklearn import LogisticRegression as Estimator


def violation(fit, x, y, penalty, weights=None, offset=0):
    """How far the subgradient is from 0, from the objective as the docs give it."""
    b = np.vstack([np.zeros(x.shape[1] + 1), fit.equation.coefficients])
    w = np.ones(len(y)) / len(y) if weights is None else weights / weights.sum()
    z = x @ b[:, 1:].T + b[:, 0] + np.outer(offset, np.arange(len(b)) > 0)
    r = (softmax(z, axis=1) - np.eye(len(b))[y]) * w[:, None]
    own, gradient = (b + fit.first_class)[:, 1:], (x.T @ r).T
    own, gradient = (own[1:], gradient[1:]) if len(b) == 2 else (own, gradient)
    s = (
        np.sqrt(np.abs((x * x).T @ w - (x.T @ w) ** 2))
        if penalty.standardize
        else np.ones(x.shape[1])
    )
    size = penalty.strength * np.array([penalty.factors.get(name, 1) for name in fit.terms[1:]])
    gradient = gradient + size * (1 - penalty.l1_ratio) * s**2 * own
    pull = size * penalty.l1_ratio * s
    slack = np.where(
        own == 0, np.maximum(np.abs(gradient) - pull, 0), gradient + pull * np.sign(own)
    )
    return max(np.abs(slack).max(), np.abs(r.sum(axis=0)).max())


@pytest.mark.parametrize("seed", range(36))
def test_random_problems_are_solved_to_optimality(seed):
    rng = np.random.default_rng(seed)
    rows, size = [(200, 8), (40, 120), (150, 60)][seed % 3]
    x, y = numbers(seed, rows, size, [2, 3, 2, 4][seed % 4])
    x = (x + 0.8 * x[:, :1]) * (rng.random(x.shape) < 0.6) * rng.uniform(0.2, 5, size)
    x[:, 3] = x[:, 2]
    ratio, factors = rng.choice([0, 0.4, 1, 1]), {"x1": 0, "x2": 3} if seed % 5 == 0 else {}
    penalty = Penalty(ratio, 10 ** rng.uniform(-3.5, -1), bool(rng.integers(2)), factors)
    weights, offset = rng.uniform(0.5, 2, rows), rng.normal(0, 0.3, rows)
    given = scipy.sparse.csc_array(x) if rng.integers(2) else x
    fit = logitkit.fit(
        given, y=y, penalty=penalty, frequency_weights=weights, offset=offset, rare_classes=True
    )
    assert fit.converged and fit.covariance is None
    assert violation(fit, x, y, penalty, weights, offset) < 1e-8


@pytest.mark.parametrize(("l1_ratio", "classes"), [(0, 2), (0, 3), (1, 2), (0.02, 2), (0.5, 3)])
def test_wide_sparse_data(l1_ratio, classes):
    rng = np.random.default_rng(0)
    x = scipy.sparse.random_array((1_000, 20_000), density=0.002, rng=rng, format="csr")
    y = (x @ rng.normal(size=(20_000, classes))).argmax(axis=1)
    penalty = Penalty(l1_ratio, 3e-4, standardize=False)
    fit = logitkit.fit(x, y=y, penalty=penalty)
    assert fit.converged and violation(fit, x, y, penalty) < 1e-9
    assert len(fit.summary().splitlines()) < 50 * classes


@pytest.mark.parametrize("seed", range(12))
def test_words_that_are_in_one_row_each(seed):
    rng = np.random.default_rng(seed)
    common = rng.normal(size=(60, 10)) * (rng.random((60, 10)) < 0.4)
    lone = np.eye(60)[:, rng.integers(60, size=400)] * rng.choice([0, -1, 0.5, 1, 3], 400)
    x, y = np.hstack([common, lone])[:, rng.permutation(410)], np.arange(60) % (2 + seed % 3)
    penalty = Penalty(seed % 2, 0.004, seed % 4 < 2, {f"x{j}": 0.5 for j in range(1, 99)})
    weights, sparse = rng.uniform(0.5, 2, 60), scipy.sparse.csr_array(x)
    fit = logitkit.fit(sparse, y=y, penalty=penalty, frequency_weights=weights)
    assert fit.converged and violation(fit, x, y, penalty, weights) < 1e-9
    model = Estimator(C=3, l1_ratio=seed % 2, warm_start=True).fit(sparse, y)
    first, steps = model.coef_, model.n_iter_[0]
    close(model.fit(sparse, y).coef_, first, 1e-6, 1e-6)
    assert model.n_iter_[0] < steps


@pytest.mark.parametrize("seed", range(12))
def test_a_lasso_converges_on_columns_that_depend_on_each_other(seed):
    rng = np.random.default_rng(seed)
    y = rng.integers(2 + seed % 3, size=80)
    words = rng.random((80, 150)) < 0.03
    x = np.column_stack(
        [words, words[:, :20], np.eye(y.max() + 1)[y] * (rng.random((80, 1)) < 1.2 - seed / 12)]
    )
    penalty = Penalty(1, 10 ** rng.uniform(-5, -2), standardize=bool(seed % 2))
    fit = logitkit.fit(x, y=y, penalty=penalty)
    assert fit.converged and violation(fit, x, y, penalty) < 1e-9


def test_a_ridge_on_many_rows_matches_scikit_learn():
    x, y = numbers(1, 30_000, 6, 3)
    fit = logitkit.fit(x, y=y, penalty=Penalty(0, 1e-2, standardize=False))
    reference = LogisticRegression(C=1 / 300, solver="newton-cholesky", tol=1e-12).fit(x, y)
    close(fit.model.predict_proba(x), reference.predict_proba(x), 1e-6)


def test_categories_are_penalised_as_their_indicators():
    frame = study()
    dummies = np.column_stack([frame.a, *(frame.h == level for level in "qrstuv"), np.ones(500)])
    coded = logitkit.fit(frame, "y ~ a + h", penalty="l1", strength=0.01)
    written = logitkit.fit(dummies, y=frame.y, penalty="l1", strength=0.01)
    assert 0 in coded.estimates and written.estimates[-1] == 0
    close(coded.estimates, written.estimates[:-1])


def test_a_spared_term_that_separates_is_refused():
    x = np.linspace(-1, 1, 40)
    refused(
        ["(x)", "separate"],
        {"x": x, "z": x**2, "y": x > 0},
        penalty=Penalty(0, 1, factors={"x": 0}),
    )


def test_a_path_is_the_fits_at_its_strengths():
    x, y = numbers(2, 200, 30)
    strengths = [0.01, 0.2, 0.001, 0.03]
    path = logitkit.path(x, y=y, strengths=strengths, standardize=False)
    for strength, estimates in zip(strengths, path.estimates, strict=True):
        close(
            estimates,
            logitkit.fit(x, y=y, penalty=Penalty(1, strength, False)).estimates,
            1e-5,
            1e-6,
        )
    kept = np.count_nonzero(logitkit.path(x, y=y).estimates[:, 1:], axis=1)
    assert len(kept) == 100 and kept[0] == 0 < kept[1]
    refused("above 0", x, y=y, strengths=[0.1, -1], call=logitkit.path)


def test_the_strength_is_chosen_by_held_out_loss():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 40))
    fit = logitkit.fit(x, y=outcomes(rng, 2 * x[:, 0] - 2 * x[:, 1]), penalty="l1")
    chosen = fit.results.penalty
    assert chosen.strength_1se > chosen.strength > chosen.strengths[-1].strength
    assert fit.estimates[1] > 1 > -1 > fit.estimates[2] and (fit.estimates == 0).sum() > 20


@pytest.mark.parametrize("degree", [1, 2, 3])
def test_the_chosen_degree_is_the_true_one_in_any_units(degree):
    rng = np.random.default_rng(degree)
    u = rng.uniform(-2, 2, 400)
    y = outcomes(rng, [2 * u, 2 - 2 * u**2, 2 * u**3 - 5 * u][degree - 1])
    plain, moved = (logitkit.fit(x, y=y, degree="auto") for x in (u, 1e6 + 1e3 * u))
    assert plain.results.degree == moved.results.degree == degree
    close(moved.model.predict_proba(1e6 + 1e3 * u), plain.model.predict_proba(u), 1e-6)
    close(1 / (1 + np.exp(-np.polyval(plain.estimates[::-1], u))), plain.model.predict_proba(u))


def test_libsvm_files_may_differ_in_their_features(saved):
    x, y = numbers(3, 60, 4)
    lines = (
        f"{2 * t - 1:+d} " + " ".join(f"{j}:{float(v)}" for j, v in enumerate(row, 1))
        for row, t in zip(x, y, strict=True)
    )
    model = logitkit.fit(
        saved("\n".join(lines), "train"), format="libsvm", penalty="l2", strength=0.1
    ).model
    close(model.estimates, logitkit.fit(x, y=y, penalty="l2", strength=0.1).estimates)
    wanted = model.predict_proba([0, 1, 0, 0])
    close(model.predict_proba(saved("1 2:1", "fewer.svm")), wanted)
    close(model.predict_proba(saved("1 0:3 2:1 9:5", "more.svm")), wanted)
    refused(["line 2", "index:value"], saved("1 1:2\n0 1:x", "bad.svm"))


def test_without_an_intercept_a_column_of_ones_serves_as_one():
    x, y = numbers()
    found = logitkit.fit(
        np.column_stack([np.ones(len(y)), x]), y=y, intercept=False, penalty=Penalty(1, 0.02)
    )
    close(found.estimates, logitkit.fit(x, y=y, penalty=Penalty(1, 0.02)).estimates, 1e-6)
    refused("nothing to fit", 0 * x, y=y, intercept=False, penalty="l2")
