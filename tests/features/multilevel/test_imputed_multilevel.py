"""Multiple imputation wraps a fit with random effects, and pools its variance components."""

import numpy as np
import pandas as pd
import pytest
from support import close, column, outcomes

import logitkit
from logitkit.features.multilevel.variation import Variation


def pupils(seed=0, schools=60, size=25):
    """`x` varies within schools, and `z` between them. `gappy` is x, missing at random given y."""
    rng = np.random.default_rng(seed)
    school = np.arange(schools).repeat(size)
    z = rng.normal(size=schools)[school]
    x = rng.normal(size=len(school)) + 0.5 * rng.normal(size=schools)[school]
    v, rater = rng.normal(size=len(school)), rng.integers(12, size=len(school))
    effects = rng.normal(0, 1, schools)[school] + rng.normal(0, 0.6, schools)[school] * v
    log_odds = 0.8 * x + 0.5 * z + 0.3 * v + effects + rng.normal(0, 0.5, 12)[rater]
    frame = pd.DataFrame({"school": school, "rater": rater, "x": x, "z": z, "v": v})
    frame["y"] = outcomes(rng, log_odds)
    frame["grade"] = np.digitize(log_odds + rng.logistic(size=len(x)), [-1, 1])
    frame["gappy"] = frame.x.mask(rng.random(len(x)) < 0.1 + 0.25 * frame.y)
    return frame


def fit_imputed(frame, formula, **options):
    return logitkit.fit(frame, formula, missing="multiple", imputations=4, **options)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ {} + z + (1 | school)", {}),
        ("y ~ {} + z + v + (1 + v | school)", {}),
        ("y ~ {} + z + (1 | school) + (1 | rater)", {}),
        ("grade ~ {} + z + (1 | school)", {"ordinal": True}),
    ],
)
def test_the_pooled_fit_is_near_that_of_the_whole_table(formula, options):
    frame = pupils()
    whole = logitkit.fit(frame, formula.format("x"), **options)
    pooled = fit_imputed(frame, formula.format("gappy"), **options)
    assert pooled.results.rows == whole.results.rows
    close(column(pooled, "estimate"), column(whole, "estimate"), atol=0.12)
    for name, expected in whole.results.random.items():
        found = pooled.results.random[name]
        close(found.sd, expected.sd, atol=0.1)
        assert found.ci[0] < expected.sd < found.ci[1]
        assert found.test.p < 0.01 and "pooled" in found.test.test
        for term, slope in expected.slopes.items():
            close(found.slopes[term].sd, slope.sd, atol=0.1)


def test_a_standard_deviation_is_pooled_by_rubins_rules(monkeypatch):
    completed, pool = [], Variation.pool

    def watch(self, estimates):
        completed.extend(estimates)
        return pool(self, estimates)

    monkeypatch.setattr(Variation, "pool", watch)
    fit = fit_imputed(pupils(), "y ~ gappy + z + (1 | school)")
    sds = np.abs([estimate.theta[-1] for estimate in completed])
    assert len(sds) == 4 and sds.std() > 0
    close(fit.results.random["school"].sd, sds.mean())
    effects = [estimate.dependence.groupings[0].estimate for estimate in completed]
    close(fit.equation.groupings[0].estimate, np.mean(effects, axis=0))


@pytest.mark.parametrize(("outcome", "options"), [("y", {}), ("grade", {"ordinal": True})])
def test_the_random_slope_of_an_imputed_variable_is_not_shrunk(outcome, options):
    """Imputations that are alike in all schools would take a third off its standard deviation."""
    frame = pupils(schools=80, size=40)
    is_lost = np.random.default_rng(1).random(len(frame)) < 0.35
    formula = f"{outcome} ~ x + v + (1 + v | school)"
    whole = logitkit.fit(frame, formula, **options)
    pooled = fit_imputed(frame.assign(v=frame.v.mask(is_lost)), formula, **options)
    sds = [fit.results.random["school"].slopes["v"].sd for fit in (pooled, whole)]
    close(*sds, rtol=0.15)
    close(pooled.estimates, whole.estimates, atol=0.06)


def test_a_variable_of_the_group_is_imputed_once_for_it():
    frame = pupils()
    whole = logitkit.fit(frame, "y ~ x + z + (1 | school)")
    gappy = frame.assign(z=frame.z.mask(frame.school % 5 == 0))
    pooled = fit_imputed(gappy, "y ~ x + z + (1 | school)")
    assert pooled.results.imputation.cluster_level == ["z"]
    close(pooled.estimates, whole.estimates, atol=0.15)


def test_it_is_validated_saved_and_scored(tmp_path):
    frame = pupils(schools=30, size=15)
    fit = fit_imputed(frame, "y ~ gappy + z + (1 | school)", cv=3, effects=True, tests=True)
    assert 0.55 < fit.results.cv.auc < 0.9
    fit.model.save(tmp_path / "model.json")
    model = logitkit.load(tmp_path / "model.json")
    assert str(model.summary()) == str(fit.summary())
    complete = frame.dropna()
    close(model.predict_proba(complete), fit.predict_proba(complete))


def test_crossed_groups_copies_an_offset_and_a_category_go_together():
    frame = pupils(schools=30, size=20)
    frame["arm"] = pd.cut(frame.v, [-9, -0.4, 0.4, 9], labels=["a", "b", "c"]).astype(str)
    frame["copies"], frame["shift"] = 1 + frame.rater % 2, frame.z / 2
    formula = "y ~ x + arm + (1 + arm | school) + (1 | rater)"
    options = {"frequency_weights": "copies", "offset": "shift"}
    whole = logitkit.fit(frame, formula, **options)
    gappy = frame.assign(arm=frame.arm.mask(frame.index % 10 == 0), x=frame.gappy)
    pooled = fit_imputed(gappy, formula, **options)
    assert (np.abs(pooled.estimates - whole.estimates) < 1.5 * column(pooled, "se")).all()


def test_imputations_with_no_variance_do_not_narrow_its_interval():
    """In these tables the groups hardly differ, so some imputations put the variance at 0."""
    compared = 0
    for seed in range(12):
        rng = np.random.default_rng(seed)
        frame = pd.DataFrame({"x": rng.normal(size=240), "g": np.arange(240) % 20})
        frame["y"] = outcomes(rng, frame.x)
        whole = logitkit.fit(frame, "y ~ x + (1 | g)").results.random["g"]
        gappy = frame.assign(x=frame.x.mask(rng.random(240) < 0.3))
        pooled = fit_imputed(gappy, "y ~ x + (1 | g)").results.random["g"]
        if 0 < pooled.sd < 0.15:
            compared += 1
            assert pooled.ci[1] > 0.7 * whole.ci[1]
    assert compared
