"""Generalised estimating equations, against statsmodels and the equations written out."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy.optimize import minimize_scalar
from scipy.special import expit
from support import close, column, refused, study

import logitkit

RNG = np.random.default_rng(4)
FULL = study(4, 600).assign(id=lambda f: f.index // 5, visit=lambda f: 3 * (f.index % 5))
FULL["y"] = 1 * (RNG.logistic(size=600) < FULL.a + RNG.normal(0, 1.5, 120)[FULL.id])
DATA = FULL.sample(frac=0.8, random_state=0)  # out of order, with missed visits
X = np.column_stack([np.ones(len(DATA)), DATA.a, DATA.flag])


def fit(correlation, data=DATA, cluster="id", **options):
    return logitkit.fit(data, "y ~ a + flag", cluster=cluster, correlation=correlation, **options)


def test_exchangeable_agrees_with_statsmodels():
    ours = fit("exchangeable", conventional=True, offset="shift")
    structure = sm.cov_struct.Exchangeable()
    model = sm.GEE(
        DATA.y, X, DATA.id, None, sm.families.Binomial(), structure, offset=DATA["shift"]
    )
    theirs, clusters = model.fit(ctol=1e-12), DATA.id.nunique()
    close(ours.estimates, theirs.params, atol=1e-3)  # whose moments are corrected for the terms
    close(column(ours, "se"), theirs.bse * np.sqrt(clusters / (clusters - 1)), 1e-3)
    close(ours.to_dict()["correlation"]["estimate"], structure.dep_params, 0.01)
    assert ours.results.loglik is None and "Log-likelihood" not in str(ours)


@pytest.mark.parametrize("structure", ["exchangeable", "ar1(visit)"])
def test_the_equations_hold_and_the_sandwich_is_bias_reduced(structure):
    ours, same = fit(structure), DATA.id.to_numpy()[:, None] == DATA.id.to_numpy()
    lags = abs(DATA.visit.to_numpy()[:, None] - DATA.visit.to_numpy()) // 3
    lags = lags if "ar1" in structure else np.sign(lags)
    alpha, p = ours.results.correlation.estimate, expit(X @ ours.estimates)
    residuals = (DATA.y.to_numpy() - p) / np.sqrt(p * (1 - p))
    products, pairs = np.outer(residuals, residuals) / np.mean(residuals**2), same & (lags > 0)
    close(alpha, minimize_scalar(lambda a: np.sum((products - a**lags)[pairs] ** 2)).x, 1e-5)
    scaled = X * np.sqrt(p * (1 - p))[:, None]
    pulled = np.linalg.solve(same * alpha**lags, scaled)
    close(residuals @ pulled, 0, atol=1e-5)
    root, total = np.linalg.inv(np.linalg.cholesky(scaled.T @ pulled)), np.zeros((3, 3))
    for rows in np.unique(same, axis=0):
        left, axes = np.linalg.eigh(np.eye(3) - root @ scaled[rows].T @ pulled[rows] @ root.T)
        score = root.T @ (axes / np.sqrt(left)) @ axes.T @ root @ (residuals[rows] @ pulled[rows])
        total += np.outer(score, score)
    close(column(ours, "se"), np.sqrt(total.diagonal()), 1e-5)


def test_weights_are_copies_and_ids_may_repeat_between_sites():
    wanted = fit("exchangeable", DATA.loc[DATA.index.repeat(DATA.w)])
    split = DATA.assign(site=DATA.id // 10, id=DATA.id % 10)
    ours = fit("exchangeable", split, "site:id", frequency_weights="w")
    named = fit("exchangeable", DATA.rename(columns={"id": "p:q"}), "p:q", frequency_weights="w")
    for name in ("estimate", "se", "df"):
        close(column(ours, name), column(wanted, name), 1e-6)
        close(column(named, name), column(wanted, name), 1e-6)


def test_it_serves_folds_imputations_and_the_report(tmp_path):
    files = {"out": tmp_path / "m.json", "report": tmp_path / "r.html", "table": tmp_path / "t.md"}
    ours = fit("ar1(visit)", cv=3, bootstrap=3, risks="flag", crude=True, **files)
    assert logitkit.load(files["out"]).results.correlation == ours.results.correlation
    assert 0.6 < ours.results.cv.auc < ours.results.metrics.auc
    assert "AR(1) working correlation" in files["table"].read_text()
    gappy = DATA.assign(a=DATA.a[30:])
    pooled = fit("ar1(visit)", gappy, missing="multiple", imputations=3)
    close(pooled.estimates, ours.estimates, atol=0.1)


def test_a_correlation_with_no_valid_estimate_leaves_the_ordinary_fit():
    alike = FULL.assign(y=FULL.id % 2, a=FULL.id % 7, flag=FULL.id % 3)
    ours = fit("exchangeable", alike)
    assert ours.results.correlation.estimate is None and "held at 0" in str(ours)
    close(column(ours, "se"), column(fit(None, alike), "se"), 1e-6)


def test_what_cannot_be_fitted_is_refused():
    refused("twice", "ar1(visit)", cluster="site", call=fit)
    refused("in order", "ar1(g)", call=fit)
    refused("one row", "exchangeable", cluster="b", call=fit)
    refused("separated", "exchangeable", DATA.assign(flag=DATA.y), call=fit)
    refused("two classes", "exchangeable", DATA.assign(y=DATA.kind), call=fit)
    refused("needs", "exchangeable", cluster=None, call=fit)
    refused("ar1(visit)", "ar1", call=fit)
    refused("firth", "exchangeable", firth=True, call=fit)
