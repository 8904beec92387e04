import inspect
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from scipy.special import softmax
from sklearn import config_context, linear_model
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.metrics import get_scorer
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import close, numbers, refused
from threadpoolctl import threadpool_limits

from logitkit.engine.blocks import memory
from logitkit.sklearn import LogisticRegression, LogisticRegressionCV

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


@parametrize_with_checks([LogisticRegression(), LogisticRegressionCV(cv=3)])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("ours", [LogisticRegression, LogisticRegressionCV])
def test_parameters_and_defaults_are_scikit_learns(ours):
    theirs = inspect.signature(getattr(linear_model, ours.__name__)).parameters
    assert ours().get_params().keys() >= theirs.keys()
    x, y = numbers(classes=3)
    defaults = {name: each.default for name, each in theirs.items()}
    plain, wanted = ours().fit(x, y), getattr(linear_model, ours.__name__)().fit(x, y)
    close(ours(**defaults | {"tol": None, "max_iter": None}).fit(x, y).coef_, plain.coef_)
    for name in (name for name in vars(wanted) if name.endswith("_") and name[0] != "_"):
        assert np.shape(getattr(plain, name)) == np.shape(getattr(wanted, name)), name


def test_alpha_is_the_inverse_of_c():
    x, y = numbers()
    for alpha, c in ((4, 0.25), (0, np.inf)):
        close(*(LogisticRegression(**s).fit(x, y).coef_ for s in ({"alpha": alpha}, {"C": c})))
    one, other = (
        LogisticRegressionCV(**s, use_legacy_attributes=False).fit(x, y)
        for s in ({"alphas": [100, 0.5]}, {"Cs": [0.01, 2]})
    )
    close(
        [*one.Cs_, one.alpha_, *one.coef_[0]], [*1 / other.alphas_, 1 / other.C_, *other.coef_[0]]
    )
    refused("not both", x, y, call=LogisticRegression(C=2, alpha=2).fit)
    refused("not both", x, y, call=LogisticRegressionCV(Cs=2, alphas=2).fit)


def test_the_default_strengths_are_scikit_learns():
    ours, theirs = (
        kind().fit(*numbers()) for kind in (LogisticRegressionCV, linear_model.LogisticRegressionCV)
    )
    close(ours.Cs_, theirs.Cs_)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "settings",
    [{}, {"C": 0.05, "class_weight": "balanced"}, {"fit_intercept": False}, {"C": np.inf},
     {"C": 0.1, "l1_ratio": 1}, {"C": 0.1, "l1_ratio": 0.5}],
)  # fmt: skip
def test_it_reaches_the_same_optimum(settings, classes):
    x, y = numbers(1, 150, 5, classes)
    y, weights = np.array(["b", "a", "c"])[y], np.random.default_rng(0).uniform(0.5, 2, 150)
    solver = "saga" if "l1_ratio" in settings else "newton-cg"
    theirs = linear_model.LogisticRegression(**settings, solver=solver, tol=1e-11, max_iter=10_000)
    theirs.fit(x, y, weights)
    ours = LogisticRegression(**settings).fit(x, y, weights)
    close(ours.coef_, theirs.coef_, 1e-5, 1e-7)
    close(ours.predict_log_proba(x), theirs.predict_log_proba(x), 1e-5)
    assert (ours.predict(x) == theirs.predict(x)).all()


@pytest.mark.parametrize(("legacy", "classes"), [(True, 2), (True, 3), (False, 3)])
def test_cross_validation_has_the_same_attributes(legacy, classes):
    x, y = numbers(2, 150, 5, classes)
    settings = {"Cs": 4, "cv": 3, "scoring": "neg_log_loss", "use_legacy_attributes": legacy}
    theirs = linear_model.LogisticRegressionCV(**settings, solver="newton-cg", tol=1e-11).fit(x, y)
    ours = LogisticRegressionCV(**settings).fit(x, y)
    for name in ("C_", "Cs_", "coef_", "intercept_", "scores_", "coefs_paths_"):
        found, wanted = (getattr(each, name) for each in (ours, theirs))
        found, wanted = (list(v.values()) if isinstance(v, dict) else v for v in (found, wanted))
        assert np.shape(found) == np.shape(wanted)
        close(found, wanted, 1e-4, 1e-6)


def test_it_works_in_a_search_over_a_text_pipeline():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=120)
    texts = [
        " ".join([*(f"w{k}" for k in rng.integers(300, size=8)), ["hello", "prize"][t]]) for t in y
    ]
    pipeline = make_pipeline(CountVectorizer(), LogisticRegression(l1_ratio=1))
    search = GridSearchCV(pipeline, {"logisticregression__C": [0.001, 1]}, cv=2, n_jobs=2).fit(
        texts, y
    )
    assert pickle.loads(pickle.dumps(search)).predict(["a prize", "hello there"]).tolist() == [1, 0]


def test_the_whole_fit_is_exposed_with_the_columns_names():
    x, y = numbers()
    estimator = LogisticRegression(C=np.inf).fit(pd.DataFrame(x, columns=["u", "v", "w"]), y)
    assert estimator.fit_.terms == ["Intercept", "u", "v", "w"]
    assert estimator.fit_.covariance.shape == (4, 4)


def test_a_multinomial_lasso_path_keeps_its_zeros():
    x, y = numbers(1, 150, 5, 3)
    everything = [(np.arange(150), np.arange(150))]
    found = LogisticRegressionCV(Cs=[0.05], l1_ratios=[1], cv=everything, refit=False).fit(x, y)
    close(found.coef_, LogisticRegression(C=0.05, l1_ratio=1).fit(x, y).coef_, 1e-4)


@pytest.mark.parametrize("estimator", [LogisticRegression(C=np.inf), LogisticRegressionCV(cv=2)])
def test_a_pickle_holds_no_rows_and_does_not_grow_with_them(estimator):
    x, y = numbers(rows=5_000)
    small, large = (pickle.dumps(estimator.fit(x[:rows], y[:rows])) for rows in (100, 5_000))
    assert abs(len(large) - len(small)) < 100
    assert pickle.loads(large).fit_.summary() == estimator.fit_.summary()


@pytest.mark.parametrize("labels", [[1, 2], ["ham", "spam"], [-1, 1]])
@pytest.mark.parametrize("scoring", ["f1", "recall", "average_precision", "neg_brier_score"])
def test_the_later_class_is_scored_as_the_event(labels, scoring):
    x, y = numbers()
    ours, coded = (
        LogisticRegressionCV(Cs=3, cv=2, scoring=scoring, use_legacy_attributes=False).fit(x, each)
        for each in (np.array(labels)[y], y)
    )
    close(ours.scores_, coded.scores_)
    close(ours.score(x, np.array(labels)[y]), get_scorer(scoring)(coded, x, y))


@pytest.mark.filterwarnings("ignore:The least populated class")
@pytest.mark.parametrize(("classes", "rare"), [(1, 1), (1, 4), (2, 1), (2, 3)])
def test_a_fold_may_lack_a_class(classes, rare):
    x, y = numbers(0, 100, 3, classes)
    y[:rare] = classes
    fitted = LogisticRegressionCV(Cs=3, scoring="neg_log_loss", use_legacy_attributes=False).fit(
        x, y
    )
    assert np.isfinite(fitted.scores_).all()
    close(fitted.coef_, LogisticRegression(C=fitted.C_).fit(x, y).coef_)


def test_an_elastic_net_needs_its_ratio():
    for estimator in (LogisticRegression(l1_ratio=None), LogisticRegressionCV()):
        refused("l1_ratio", *numbers(), call=estimator.set_params(penalty="elasticnet").fit)


KINDS = [{}, {"C": np.inf}, {"C": 0.3, "l1_ratio": 1}, {"fit_intercept": False}]


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("settings", KINDS)
def test_a_limit_stops_the_fit_sooner_and_is_named(settings, classes):
    x, y = numbers(1, 300, 5, classes)
    exact = LogisticRegression(**settings).fit(x, y)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        short = LogisticRegression(**settings, max_iter=1).fit(x, y)
    rough = LogisticRegression(**settings, tol=0.01).fit(x, y)
    assert short.n_iter_[0] == 1 and rough.n_iter_[0] < exact.n_iter_[0]
    assert not short.fit_.converged and not rough.fit_.converged and "tol" in rough.fit_.summary()
    close(rough.coef_, exact.coef_, 0.01, 1e-3)
    ample = LogisticRegression(**settings, tol=1e-12, max_iter=100).fit(x, y)
    assert ample.fit_.converged and (ample.coef_ == exact.coef_).all()


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("settings", KINDS)
def test_a_warm_start_begins_at_the_last_fit(settings, classes):
    x, y = numbers(1, 300, 5, classes)
    warm = LogisticRegression(**settings, warm_start=True).fit(x + 3, y)
    cold_passes = warm.n_iter_[0]
    assert warm.fit(x + 3, y).n_iter_[0] <= min(cold_passes / 2, 4)
    for other in (x[::-1], x[:, :3]):
        close(
            warm.fit(other, y).coef_, LogisticRegression(**settings).fit(other, y).coef_, 1e-6, 1e-8
        )


def test_threads_keep_within_every_limit(monkeypatch):
    counts, x, y = [], *numbers(rows=5_000)
    monkeypatch.setattr(memory, "count_cores", lambda: 8)
    monkeypatch.setattr(memory, "Threads", lambda pool=None, count=1, made=memory.Threads: (
        counts.append(count) or made(pool, count)))  # fmt: skip

    def used(**settings):
        counts.clear()
        LogisticRegression(**settings).fit(x, y)
        return max(counts)

    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    with threadpool_limits(1):
        assert (used(), used(n_jobs=3)) == (1, 3)
    with threadpool_limits(2):
        assert (used(), used(n_jobs=1)) == (2, 1)
        monkeypatch.setenv("OMP_NUM_THREADS", "1")
        assert used() == 1


def test_float32_rows_are_scored_in_float64_and_not_copied():
    x, y = numbers(0, 20_000, 100, 3)
    x = x.astype(np.float32)
    fitted = LogisticRegression().fit(x[:500], y[:500])
    tracemalloc.start()
    p, peak = fitted.predict_proba(x), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 2
    close(p, softmax(x.astype(float) @ fitted.coef_.T + fitted.intercept_, axis=1), 1e-12)


@pytest.mark.filterwarnings("ignore:The number of unique classes")
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_hundreds_of_classes_fit_under_a_penalty(l1_ratio):
    rng, y = np.random.default_rng(0), np.arange(900) % 300
    x = rng.normal(size=(300, 4))[y] + rng.normal(0, 0.3, (900, 4))
    fitted = LogisticRegression(l1_ratio=l1_ratio).fit(x, y)
    slopes, b = (fitted.predict_proba(x) - np.eye(300)[y]).T @ x, fitted.coef_
    close(np.where(b != 0, -slopes, 0), np.sign(b) if l1_ratio else b, 1e-5, 1e-6)
    assert b.any() and abs(slopes[b == 0]).max(initial=0) <= 1 + 1e-6


def test_metadata_is_routed_to_the_splitter_and_the_scorer():
    x, y = numbers()
    given = {"groups": np.arange(len(y)) % 7, "sample_weight": 1.0 + np.arange(len(y)) % 3}
    settings = {"Cs": 3, "cv": GroupKFold(3), "use_legacy_attributes": False}
    with config_context(enable_metadata_routing=True):
        for weighted in (False, True):
            scoring = get_scorer("neg_log_loss").set_score_request(sample_weight=weighted)
            ours, theirs = (
                kind(scoring=scoring, tol=1e-10, **settings).fit(x, y, **given)
                for kind in (LogisticRegressionCV, linear_model.LogisticRegressionCV)
            )
            close(ours.scores_, theirs.scores_, 1e-5)
        step = LogisticRegression().set_fit_request(sample_weight=True)
        make_pipeline(step).fit(x, y, sample_weight=given["sample_weight"])
    close(step.coef_, LogisticRegression().fit(x, y, given["sample_weight"]).coef_)
    close(
        LogisticRegressionCV(scoring="neg_log_loss", **settings).fit(x, y, **given).scores_,
        ours.scores_,
        1e-5,
    )


def test_messages_name_parameters_and_not_flags():
    x, y = numbers(0, 20, 30)
    for estimator, data, word in [
        (LogisticRegression(C=np.inf), (x, y), "finite C"),
        (LogisticRegression(), (x, 0 * y), "class"),
        (LogisticRegression(l1_ratio=2), (x, y), "l1_ratio"),
        (LogisticRegression(max_iter=1.5), (x, y), "max_iter"),
    ]:
        with pytest.raises(ValueError, match=word) as refusal:
            estimator.fit(*data)
        assert "--" not in str(refusal.value)


@pytest.mark.parametrize("convert", [np.array, scipy.sparse.csr_matrix])
def test_the_summary_is_of_the_rows_as_they_were_fitted(convert):
    x, y = numbers(rows=4_000, columns=8, classes=3)
    x = convert(x)
    one = LogisticRegression().fit(x, y)
    wanted = one.fit_.to_dict()
    later, twin = LogisticRegression().fit(x, y), LogisticRegression().fit(x, y == 1)
    x *= 2
    assert later.fit_.to_dict() == wanted and twin.fit_.results.rows.used == 4_000
    assert not np.allclose(LogisticRegression().fit(x, y).coef_, one.coef_, 0.1)


def test_a_pickle_has_the_coefficients_once():
    x = scipy.sparse.random_array((300, 5_000), density=0.02, rng=np.random.default_rng(0))
    model = LogisticRegression().fit(x, np.arange(300) % 30)
    copy = pickle.loads(saved := pickle.dumps(model))
    assert len(saved) < 1.4 * model.coef_.nbytes and np.array_equal(copy.coef_, model.coef_)
    model.coef_[0, 0] = 7
    assert pickle.loads(pickle.dumps(model)).coef_[0, 0] == 7


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("ours", [LogisticRegression, LogisticRegressionCV])
def test_a_pipeline_converts_with_skl2onnx(ours, classes):
    to_onnx = pytest.importorskip("skl2onnx", exc_type=ImportError).to_onnx  # it may lag sklearn
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    x, y = numbers(classes=classes)
    x, model = np.float32(x), make_pipeline(StandardScaler(), ours()).fit(x, y)
    runtime = pytest.importorskip("onnxruntime")
    for options in (None, {id(model[-1]): {"zipmap": False}}):
        session = runtime.InferenceSession(
            to_onnx(model, x[:1], options=options).SerializeToString()
        )
        labels, p = session.run(None, {"X": x})
        assert (labels == model.predict(x)).all()
        close(p if options else [list(row.values()) for row in p], model.predict_proba(x), 1e-4)


@pytest.mark.parametrize("grid", ["Cs", "alphas"])
def test_without_a_refit_the_folds_choices_are_averaged_on_the_scale_given(grid):
    x, y = numbers(5, 120, 12)
    values = np.array([0.03, 0.3, 3, 30])
    options = {"cv": 6, "refit": False, "scoring": "neg_log_loss", "use_legacy_attributes": False}
    found = LogisticRegressionCV(**{grid: values}, l1_ratios=[0], **options).fit(x, y)
    chosen = values[found.scores_[:, 0].argmax(axis=1)]
    assert len(set(chosen)) > 1
    close(found.C_ if grid == "Cs" else found.alpha_, chosen.mean())
    close(found.C_ * found.alpha_, 1)
