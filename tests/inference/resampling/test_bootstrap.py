"""The correction for optimism, against Harrell's procedure written out."""

import numpy as np
import pandas as pd
import pytest
from msgspec.structs import asdict
from scipy.special import logit
from sklearn.metrics import brier_score_loss, roc_auc_score
from support import close, glm, may_separate, may_skip_rows, study

import logitkit
from logitkit.inference.resampling import bootstrap

DATA = study(4, 150)


@pytest.mark.parametrize(
    ("formula", "options"),
    [("y ~ a + b + g", {}), ("y ~ spline(a, 4) + b", {}), ("y ~ a + gappy", {"missing": "impute"})],
)
@may_skip_rows
def test_the_whole_fit_is_redone_in_each_resample(formula, options):
    frame = DATA.assign(gappy=DATA.b.mask(DATA.index % 4 == 0))

    def figures(fit, rows):
        p = fit.model.predict_proba(rows)
        slope = glm("z", pd.DataFrame({"z": logit(p), "y": rows.y.to_numpy()})).params.iloc[1]
        return np.array([roc_auc_score(rows.y, p), brier_score_loss(rows.y, p), slope])

    fit, optimism = logitkit.fit(frame, formula, bootstrap=6, seed=3, **options), []
    for k in range(6):
        drawn = frame.iloc[np.random.default_rng([3, k]).integers(150, size=150)]
        again = logitkit.fit(drawn, formula, **options)
        optimism.append(figures(again, drawn) - figures(again, frame))
    ours = fit.results.bootstrap
    wanted = figures(fit, frame) - np.mean(optimism, axis=0)
    close([ours.auc, ours.brier, ours.calibration_slope], wanted, 1e-6)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"frequency_weights": "w", "offset": "shift"},
        {"cluster": "site", "sampling_weights": "w"},
        {"survey_strata": "flag", "positive": 0, "where": "b > 2"},
        {"intercept": False, "degree": 2},
        {"event_rate": 0.1, "conventional": True},
        {"sign": "a=+"},
        {"cluster": "site", "correlation": "exchangeable"},
    ],
    ids=str,
)
@may_separate
def test_new_weights_give_what_a_new_fit_does(options, monkeypatch):
    frame = DATA.assign(g=DATA.g.mask(DATA.index.isin(DATA.groupby("y").head(1).index), "rare"))
    quick = logitkit.fit(frame, "y ~ a + g", bootstrap=30, **options).results.bootstrap
    monkeypatch.setattr(bootstrap.Reweighted, "of", lambda *_: None)
    slow = logitkit.fit(frame, "y ~ a + g", bootstrap=30, **options).results.bootstrap
    assert asdict(quick) == pytest.approx(asdict(slow), rel=1e-6, abs=1e-8)
    assert quick.separated > 0 or "correlation" in options


def test_resamples_that_fail_are_counted():
    fit = logitkit.fit({"x": range(12), "y": [0, 0, 0, 1] + [0] * 8}, bootstrap=20)
    assert 0 < fit.results.bootstrap.failed < 20 and "failed" in fit.summary()


@pytest.mark.parametrize(
    "formula", ["y ~ a + b + h + strata(site)", "y ~ a + b + h + (1 | site)", "kind ~ a + b + h"]
)
@may_separate
def test_every_family_is_flattered_by_its_own_rows(formula):
    results = logitkit.fit(study(4, 300), formula, bootstrap=8).results
    assert results.bootstrap.log_loss > results.metrics.log_loss and not results.bootstrap.failed


def test_a_row_does_not_choose_the_strength_for_its_own_copy():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(60, 100)), rng.integers(2, size=60)
    results = logitkit.fit(x, y=y, penalty="l2", bootstrap=3).results
    assert results.bootstrap.log_loss < 0.9
