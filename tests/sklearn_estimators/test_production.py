"""What an estimator keeps, how its work is counted and shown, and the fit that it builds."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import skops.io
from sklearn import linear_model
from sklearn.exceptions import ConvergenceWarning
from support import close, may_separate, numbers, refused

import logitkit
from logitkit.engine.responses.multinomial import Multinomial
from logitkit.sklearn import LogisticRegression, LogisticRegressionCV, cross_validated

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


def words(seed=0, rows=4_000, columns=3_000, classes=2):
    rng = np.random.default_rng(seed)
    x = scipy.sparse.random_array((rows, columns), density=30 / columns, rng=rng, format="csr")
    return x, (x @ rng.normal(size=(columns, classes)) + rng.gumbel(size=(rows, classes))).argmax(1)


@may_separate
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("kind", ["ridge", "lasso", "plain", "collinear", "separated"])
def test_the_fit_is_that_of_the_library_but_for_its_metrics(kind, intercept, classes, tmp_path):
    x, y = numbers(3, 200, 3, classes)
    extra = {"collinear": x[:, 0] - x[:, 1], "separated": (y == 1) & (x[:, 0] > 0)}.get(
        kind, np.sin(3 * x[:, 0])
    )
    frame = pd.DataFrame(x, columns=["a", "b", "c"]).assign(d=1.0 * extra)
    y, weights = np.array(["no", "yes", "zero"])[y], np.arange(200) % 3
    l1_ratio = {"ridge": 0, "lasso": 1}.get(kind)
    model = LogisticRegression(
        C=np.inf if l1_ratio is None else 0.5, l1_ratio=l1_ratio, fit_intercept=intercept
    )
    found = model.fit(frame, y, weights).fit_
    penalty = None if l1_ratio is None else logitkit.Penalty(l1_ratio, 2 / weights.sum(), False)
    wanted = logitkit.fit(
        frame, y=y, frequency_weights=weights, penalty=penalty, intercept=intercept
    )

    assert (found.terms, found.classes) == (wanted.terms, wanted.classes)
    for name in ("method", "converged", "separation", "aliased", "errors"):
        assert getattr(found.results, name) == getattr(wanted.results, name)
    close(found.estimates, wanted.estimates, 1e-6, 1e-8)
    close(found.results.coefficients.se, wanted.results.coefficients.se, 1e-6)
    close(
        [found.results.loglik, found.results.aic or 0],
        [wanted.results.loglik, wanted.results.aic or 0],
    )
    is_wald = wanted.results.coefficients.profiled == 0
    close(
        found.results.coefficients.p, np.where(is_wald, wanted.results.coefficients.p, np.nan), 1e-5
    )
    if l1_ratio is None:
        close(found.covariance, wanted.covariance, 1e-5, 1e-10)

    found.model.save(tmp_path / "model.json")
    loaded = logitkit.load(tmp_path / "model.json")
    assert loaded.summary() == found.summary()
    p = model.predict_proba(frame)
    close(loaded.predict_proba(frame), p[:, 1] if classes == 2 else p)
    ours, theirs = (each.predict(frame, explain=2).to_pandas() for each in (loaded, wanted))
    close(ours.baseline, theirs.baseline, 1e-5, 1e-7)


def test_a_wide_estimators_model_scores_and_saves_but_gives_no_reasons(tmp_path):
    x, y = words(rows=300)
    estimator = LogisticRegression().fit(x, y)
    estimator.fit_.model.save(tmp_path / "model.json")
    model = logitkit.load(tmp_path / "model.json")
    close(model.predict_proba(x), estimator.predict_proba(x)[:, 1])
    refused("means", x, explain=1, call=model.predict)


@may_separate
@pytest.mark.parametrize(
    "estimator", [LogisticRegression(), LogisticRegression(C=np.inf), LogisticRegressionCV(cv=2)]
)
def test_skops_needs_to_trust_only_the_estimators_class(estimator):
    x, y = numbers()
    x[:, 0] = y * (x[:, 0] > 0)
    summary = estimator.fit(x, y).fit_.summary()
    saved = skops.io.dumps(estimator)
    (untrusted,) = skops.io.get_untrusted_types(data=saved)
    assert untrusted.endswith(type(estimator).__name__)
    assert skops.io.loads(saved, trusted=[untrusted]).fit_.summary() == summary


def test_a_pickle_is_the_size_of_scikit_learns_even_after_the_fit_is_read():
    x, y = words(rows=300)
    ours, theirs = (
        kind().fit(x, y) for kind in (LogisticRegression, linear_model.LogisticRegression)
    )
    assert ours.fit_.converged and len(pickle.dumps(ours)) < 1.05 * len(pickle.dumps(theirs))


@pytest.mark.parametrize("limit", [5, 20])
def test_max_iter_limits_the_passes_that_are_really_made(limit, monkeypatch):
    x, y = numbers(0, 3_000, 80, 6)
    x = (x + 3 * x[:, :1]) * np.geomspace(0.1, 30, 80)
    rows_read, original = [], Multinomial.sum_block
    monkeypatch.setattr(
        Multinomial, "sum_block", lambda *a: rows_read.append(len(a[-1].y)) or original(*a)
    )
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model = LogisticRegression(C=100, max_iter=limit).fit(x, y)
    assert model.n_iter_[0] == limit and limit / 2 < sum(rows_read) / 3_000 <= limit + 3


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_sweeps_count_as_passes(l1_ratio):
    x, y = words()
    passes = LogisticRegression(C=10, l1_ratio=l1_ratio).fit(x, y).n_iter_[0]
    assert passes > 12
    assert LogisticRegression(C=10, l1_ratio=l1_ratio, max_iter=passes + 1).fit(x, y).fit_.converged
    with pytest.warns(ConvergenceWarning):
        LogisticRegression(C=10, l1_ratio=l1_ratio, max_iter=passes // 3).fit(x, y)


@pytest.mark.filterwarnings("ignore:The fit stopped early")
@pytest.mark.parametrize("make", [numbers, words])
def test_a_loop_of_single_passes_from_warm_starts_makes_progress(make):
    x, y = make()
    model = LogisticRegression(max_iter=1, warm_start=True)
    costs = [model.fit(x, y).fit_.costs[-1] for _ in range(3)]
    assert costs[0] > costs[1] > costs[2]


@pytest.mark.parametrize(
    "estimator",
    [LogisticRegression(), LogisticRegression(C=np.inf), LogisticRegressionCV(Cs=2, cv=2)],
)
def test_only_a_verbose_fit_prints_its_progress(estimator, capsys):
    x, y = numbers(classes=3)
    estimator.fit(x, y)
    assert capsys.readouterr().out == ""
    estimator.set_params(verbose=1).fit(x, y)
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) > 2 and all("pass" in line and "objective" in line for line in lines)


@pytest.mark.parametrize("refit", [True, False])
@pytest.mark.parametrize("classes", [2, 4])
def test_a_rough_search_chooses_as_an_exact_one_does(classes, refit):
    x, y = words(classes=classes)
    settings = {
        "Cs": np.geomspace(0.01, 100, 13),
        "cv": 3,
        "scoring": "neg_log_loss",
        "refit": refit,
    }
    rough, exact = (
        LogisticRegressionCV(**settings, tol=tol, use_legacy_attributes=False).fit(x, y)
        for tol in (None, 1e-8)
    )
    assert rough.C_ == exact.C_ and rough.n_iter_.sum() < 0.8 * exact.n_iter_.sum()
    close(rough.scores_, exact.scores_, 0.01)
    close(rough.coef_, exact.coef_, atol=1e-3)


def test_close_contenders_are_fitted_again(monkeypatch):
    x, y = words()
    settings = {
        "Cs": [0.01, 0.99, 1, 1.01],
        "cv": 3,
        "scoring": "neg_log_loss",
        "use_legacy_attributes": False,
    }
    exact = LogisticRegressionCV(**settings, tol=1e-8).fit(x, y)
    found = LogisticRegressionCV(**settings).fit(x, y)
    monkeypatch.setattr(cross_validated, "_CONTENDING", 0)
    rough = LogisticRegressionCV(**settings).fit(x, y)
    errors = [abs(each.scores_ - exact.scores_)[..., 1:].max() for each in (found, rough)]
    assert found.C_ == exact.C_ and errors[0] < errors[1] / 5


@pytest.mark.filterwarnings("ignore:The fit stopped early")
def test_a_fit_that_is_cut_short_is_not_called_separated():
    x = np.append(np.linspace(-1, 1, 100), [1e-10, -1e-10])[:, None]
    y = np.append(x[:100, 0] > 0, [False, True])
    for limit in range(15, 40):
        assert not LogisticRegression(C=np.inf, max_iter=limit).fit(x, y).fit_.results.separation


def test_the_names_of_the_features_are_kept_beside_a_target_of_the_same_name():
    x, y = numbers()
    frame = pd.DataFrame(x, columns=["x2", "x1", "y"])
    model = LogisticRegression().fit(frame, y)
    assert model.fit_.terms == ["Intercept", "x2", "x1", "y"]
    close(model.fit_.predict_proba(frame), model.predict_proba(frame)[:, 1])


def test_a_wide_fit_draws_nothing_that_needs_the_means():
    fit = LogisticRegression().fit(*numbers(columns=101)).fit_
    refused("means", "effects", call=fit.plot)
    assert len(fit.plot().axes) == 1


def test_a_warm_start_is_kept_with_far_more_columns_than_rows():
    x, y = numbers(0, 60, 3_000, 3)
    model = LogisticRegression(warm_start=True)
    assert model.fit(x, y).n_iter_[0] > 4 * model.fit(x, y).n_iter_[0]
