"""Maximum likelihood and the design, against statsmodels and formulaic."""

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import statsmodels.api as sm
from sklearn.metrics import brier_score_loss, log_loss, roc_auc_score
from support import close, column, numbers, refused, study, with_ones

import logitkit

DATA = study()


def glm(y, x, **keywords):
    return sm.GLM(y, x, sm.families.Binomial(), **keywords).fit(tol=1e-13)


def test_binary_fit_matches_statsmodels():
    x, y = numbers()
    fit, reference = logitkit.fit(x, y=y), glm(y, with_ones(x))
    assert fit.terms == ["Intercept", "x1", "x2", "x3"]
    close(fit.estimates, reference.params)
    close(fit.covariance, reference.cov_params(), 1e-6)
    close(column(fit, "p"), reference.pvalues, 1e-6)
    close(column(fit, "ci"), reference.conf_int(), 1e-6)
    found, p = fit.to_dict(), reference.predict()
    close([found["loglik"], found["aic"]], [reference.llf, reference.aic])
    close(
        [found["metrics"][name] for name in ("log_loss", "brier", "auc", "accuracy")],
        [log_loss(y, p), brier_score_loss(y, p), roc_auc_score(y, p), np.mean((p >= 0.5) == y)],
    )


def test_multinomial_fit_matches_statsmodels():
    x, y = numbers(classes=4)
    fit, reference = logitkit.fit(x, y=y), sm.MNLogit(y, with_ones(x)).fit(disp=0, tol=1e-13)
    close(fit.estimates, reference.params.T)
    close(fit.covariance, reference.cov_params(), 1e-6, 1e-12)
    close(fit.model.predict_proba(x), reference.predict())
    close(fit.to_dict()["metrics"]["auc"], roc_auc_score(y, reference.predict(), multi_class="ovr"))


def test_trials_include_the_binomial_coefficients():
    rng = np.random.default_rng(1)
    dose, n = np.arange(12.0), rng.integers(1, 30, 12)
    dead = rng.binomial(n, 1 / (1 + np.exp(3 - dose / 2)))
    fit = logitkit.fit({"dose": dose, "dead": dead, "n": n}, trials="n")
    reference = glm(np.column_stack([dead, n - dead]), with_ones(dose))
    close(fit.estimates, reference.params)
    close(fit.results.loglik, reference.llf)


def test_gaps_are_dropped_and_counted_by_column():
    frame = DATA.astype({"y": float})
    frame.loc[:4, "a"], frame.loc[3:6, "g"], frame.loc[20, "y"], frame.loc[30, "b"] = (
        np.nan,
        None,
        np.nan,
        np.nan,
    )
    fit = logitkit.fit(frame, "y ~ a + g")
    rows = fit.to_dict()["rows"]
    assert (rows["used"], rows["dropped"], rows["gaps"]) == (492, 8, {"a": 5, "g": 4, "y": 1})
    close(fit.estimates, logitkit.fit(frame.dropna(subset=["a", "g", "y"]), "y ~ a + g").estimates)


@pytest.mark.parametrize(
    "convert",
    [pl.from_pandas, lambda f: pl.from_pandas(f).lazy(), pa.table, lambda f: f.to_dict("list")],
)
def test_every_kind_of_frame_gives_the_same_bits(convert):
    wanted = logitkit.fit(DATA, "y ~ a + g + flag")
    assert logitkit.fit(convert(DATA), "y ~ a + g + flag").to_dict() == wanted.to_dict()


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "arrange",
    [
        np.ascontiguousarray,
        np.asfortranarray,
        np.float32,
        lambda x: np.repeat(x, 2, 1)[:, ::2],
        scipy.sparse.csc_matrix,
    ],
)
def test_large_input_is_exact_in_every_layout(arrange, classes):
    x, y = numbers(2, 140_000, 12, classes)
    x = x.astype(np.float32).astype(float)
    x[:, 5] *= np.arange(len(x)) % 3_000 == 7  # a rare column, in rows sorted by class
    x, y = x[np.argsort(y)], np.sort(y)
    fit = logitkit.fit(arrange(x), y=y, covariance=False)
    p = fit.model.predict_proba(x).reshape(len(x), -1)[:, 1 - classes :]
    residuals = p - (y[:, None] == np.arange(1, classes))
    assert fit.converged and fit.covariance is None
    assert np.abs(residuals.T @ with_ones(x) / np.abs(with_ones(x)).sum(axis=0)).max() < 1e-8


def test_threads_do_not_change_a_bit():
    x, y = numbers(3, 330_000, 20)
    one, two, again = (logitkit.fit(x, y=y, threads=count).to_dict() for count in (1, 2, 2))
    assert one == two == again


def test_a_fit_is_frozen():
    x, y = numbers()
    fit = logitkit.fit(x, y=y)
    before, drawn = fit.to_dict(), fit.sample[0].number("x1").copy()
    x[:], y[:], fit.estimates[:] = 0, 0, 0
    assert fit.to_dict() == before and (fit.sample[0].number("x1") == drawn).all()


@pytest.mark.parametrize(
    ("words", "change", "formula", "options"),
    [
        ("one class", {"y": 1}, "y ~ a", {}),
        (["continuous", "trials="], {}, "a ~ b", {}),
        (["infinite", "row 1"], {"a": np.inf}, "y ~ a", {}),
        (["negative", "'w'"], {"w": -1}, "y ~ a", {"frequency_weights": "w"}),
        ("more successes", {"flag": 9}, "flag ~ a", {"trials": "w"}),
        ("Did you mean 'flag'", {}, "y ~ flga", {}),
        ("Did you mean 'robust'", {}, "y ~ a", {"robsut": True}),
        ("Did you mean 'mid'", {}, "y ~ g", {"reference": "g=midd"}),
        (["rows", "penalty="], {}, "y ~ C(site)*h*g", {}),
        (["log(a)", "row"], {}, "y ~ log(a)", {}),
        ("must hold numbers", {}, "y ~ g^2", {}),
        ("another role", {}, "y ~ a + y", {}),
        ("character 9", {}, "y ~ a + * b", {}),
        ("backticks", {}, "y ~ a b", {}),
        ("functions", {}, "y ~ __import__('os')", {}),
        ("nested", {}, "y ~ " + "(" * 999 + "a" + ")" * 999, {}),
        ("limit", {}, "y ~ " + "a + " * 30_000 + "a", {}),
        ("10,625 terms", {}, "y ~ a + b + w + shift", {"degree": 20}),
        ("No rows are left", {"a": np.nan}, "y ~ a", {}),
        ("cannot be combined", {}, "y ~ a", {"penalty": "l1", "tests": True}),
    ],
)
def test_refusals_name_the_cause(words, change, formula, options):
    refused(words, DATA.assign(**change), formula, **options)


def test_columns_given_apart_are_checked():
    refused("one value for each row", DATA[["a"]], y=DATA.y[:10].to_numpy())
    refused("another order", DATA[["a"]], y=DATA.y[::-1])
    refused("also given apart", DATA[["a", "y"]], y=DATA.y)
    assert logitkit.fit({"x": DATA.a, "y": DATA.b}, y=DATA.y.to_numpy()).terms[1:] == ["x", "y"]


def test_many_numbered_classes_are_told_from_a_measurement():
    x, _ = numbers(0, 800, 1)
    assert len(logitkit.fit(x, y=np.arange(800) % 40).classes) == 40
    refused("continuous", x, y=18 + np.arange(800) % 40)


def test_rows_that_indexes_pair_otherwise_are_refused():
    frame = study()
    x, y, words = frame[["a"]], frame.y, ["index", "to_numpy"]
    refused(words, x.iloc[1:], y=y.iloc[:-1])
    refused(words, x.a.sort_values(), y=y)
    refused(words, {"a": x.a.sort_values(), "y": y}, "y ~ a")
    refused(words, x.to_numpy(), y=y, frequency_weights=frame.w[::-1])
    model = logitkit.fit(frame, "y ~ a + b").model
    refused(words, model, frame[["a", "b"]], y=y[::-1], call=logitkit.evaluate)
    refused(words, {"a": frame.a, "b": frame.b[::-1]}, call=model.predict_proba)
    apart = y.set_axis(y.index + 1_000)
    close(logitkit.fit(x, y=apart).estimates, logitkit.fit(x, y=y).estimates)


@pytest.mark.parametrize("decimals", [2, 15])
def test_proportions_with_trials_are_their_counts(decimals):
    counts = study(rows=40).assign(n=lambda f: f.site + 3, k=lambda f: f.w * f.y)
    shares = counts.assign(k=(counts.k / counts.n).round(decimals))
    fit, wanted = (logitkit.fit(each, "k ~ a", trials="n") for each in (shares, counts))
    assert fit.to_dict() == wanted.to_dict()
    assert logitkit.evaluate(fit, shares).to_dict() == logitkit.evaluate(wanted, counts).to_dict()
    refused(["0.4321", "whole count"], shares.assign(k=0.4321), "k ~ a", trials="n")
    refused("proportions", fit, counts, call=logitkit.evaluate)


def test_counts_without_their_role_are_pointed_to_it():
    counts = {"dose": range(8), "no": [9, 8, 8, 6, 5, 3, 1, 1], "yes": [0, 1, 1, 3, 4, 6, 8, 8]}
    for formula in (None, "yes + no ~ dose", "yes / no ~ dose"):
        refused(["trials=", "target="], counts, formula)
