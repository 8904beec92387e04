"""Many labels in one fit, against scikit-learn's fit of each label by itself."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn import linear_model
from support import close, may_separate, refused

import logitkit
from logitkit.engine.optimize import dual_kernels
from logitkit.sklearn import LogisticRegression


def labelled(rows=5_000, columns=1_500, labels=19, per_row=30):
    rng = np.random.default_rng(labels)
    x = scipy.sparse.random_array((rows, columns), density=per_row / columns, rng=rng, format="csr")
    z = x @ rng.normal(0, 0.5, (columns, labels)) - np.linspace(0, 5, labels)
    return x, 1 * (rng.logistic(size=z.shape) < z)


@pytest.mark.parametrize("labels", [2, 17, 19])
@pytest.mark.parametrize(
    "settings", [{}, {"C": 30}, {"class_weight": "balanced"}, {"fit_intercept": False}]
)
def test_labels_that_share_sweeps_each_reach_their_optimum(settings, labels, monkeypatch):
    x, y = labelled(labels=labels)
    weights = np.arange(len(y)) % 4
    sweeps, sweep = [], dual_kernels.sweep_labels
    monkeypatch.setattr(dual_kernels, "sweep_labels", lambda *a: sweeps.append(1) or sweep(*a))
    model = LogisticRegression(**settings).fit(x, y, weights)
    assert sweeps and all(fit.converged for fit in model.fit_)
    assert np.array_equal(
        model.coef_, LogisticRegression(**settings, n_jobs=1).fit(x, y, weights).coef_
    )
    for k in (0, labels - 1):
        alone = linear_model.LogisticRegression(**settings, solver="newton-cg", tol=1e-11)
        close(
            model.predict_proba(x)[:, k],
            alone.fit(x, y[:, k], weights).predict_proba(x)[:, 1],
            atol=2e-4,
        )


@may_separate
@pytest.mark.parametrize("settings", [{}, {"l1_ratio": 1}, {"C": np.inf}])
@pytest.mark.parametrize(
    "convert", [np.array, pd.DataFrame, scipy.sparse.csr_array, np.ndarray.tolist]
)
def test_the_attributes_and_predictions_have_a_place_for_each_label(settings, convert):
    x, y = labelled(300, 6, 3, 4)
    x = x.toarray()
    model = LogisticRegression(**settings).fit(x, convert(y))
    alone = [LogisticRegression(**settings).fit(x, column) for column in y.T]
    close(model.coef_, [each.coef_[0] for each in alone])
    close(model.predict_log_proba(x).T, [each.predict_log_proba(x)[:, 1] for each in alone])
    assert np.array_equal(model.predict(x).T, [each.predict(x) for each in alone])
    assert model.classes_.tolist() == [0, 1, 2] and model.n_iter_.shape == (3,)
    copy = pickle.loads(pickle.dumps(model))
    assert [fit.summary() for fit in copy.fit_] == [each.fit_.summary() for each in alone]
    assert model.fit(x, y[:, 0]).predict_proba(x).shape == (300, 2)


def test_a_label_that_never_varies_is_named_and_always_predicted():
    x, y = labelled(labels=4)
    y[:, 1], y[:, 3] = 0, 1
    with pytest.warns(logitkit.FitWarning, match="never vary.* 1 and 3"):
        model = LogisticRegression().fit(x, y)
    assert (model.predict_proba(x)[:, [1, 3]] == [0, 1]).all() and model.fit_[1] is None
    close(model.coef_[2], LogisticRegression().fit(x, y[:, 2]).coef_[0], atol=1e-4)


def test_a_warm_start_begins_at_each_labels_last_fit():
    x, y = labelled(labels=3)
    model = LogisticRegression(warm_start=True)
    assert model.fit(x, y).n_iter_.min() > 5 and model.fit(x, y).n_iter_.max() == 1


def test_a_matrix_of_classes_is_refused():
    x, y = labelled(300, 6, 3, 4)
    refused("MultiOutputClassifier", x, 2 * y, call=LogisticRegression().fit)


def test_a_refused_fit_leaves_the_labels_as_they_were():
    x, y = labelled(300, 6, 3, 4)
    model = LogisticRegression().fit(x, y)
    before = model.predict_proba(x)
    refused("C must", x, y, call=model.set_params(C=-1).fit)
    close(model.predict_proba(x), before)
