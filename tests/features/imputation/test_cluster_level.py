"""Variables that belong to a cluster are imputed for the cluster, and imputations never stacked."""

import numpy as np
import pandas as pd
import pytest
from support import close, outcomes, refused, study

import logitkit
from logitkit.features.imputation.cluster_level import Clusters
from logitkit.output.report.methods import write_paragraph


def visits(seed=0, people=400):
    rng = np.random.default_rng(seed)
    who = np.arange(people).repeat(rng.integers(3, 12, people))
    z, x = rng.normal(size=people)[who], rng.normal(size=len(who))
    y = outcomes(rng, -0.4 + z + 0.4 * x + 0.5 * z * x + rng.normal(0, 1, people)[who])
    frame = pd.DataFrame({"who": who, "z": z, "x": x, "y": y, "sex": np.where(z > 0, "f", "m")})
    return frame.assign(is_lost=(rng.random(people) < 0.4)[who], w=1 + who % 3)


@pytest.mark.parametrize(
    ("formula", "name", "options"),
    [
        ("y ~ z + x", "z", {}),
        ("y ~ z*x", "z", {}),
        ("y ~ sex + x", "sex", {}),
        ("y ~ z + x", "z", {"sampling_weights": "w"}),
        ("y ~ z + x", "z", {"correlation": "exchangeable"}),
    ],
)
def test_slopes_are_not_flattened(formula, name, options):
    frame = visits()
    full = logitkit.fit(frame, formula, cluster="who", **options)
    gappy = frame.assign(**{name: frame[name].mask(frame.is_lost)})
    fit = logitkit.fit(gappy, formula, cluster="who", missing="multiple", imputations=8, **options)
    close(fit.estimates[1:], full.estimates[1:], atol=0.13)
    assert fit.results.imputation.cluster_level == [name]
    assert "imputed as a whole" in write_paragraph(fit.equation, fit.results)


@pytest.mark.parametrize("blank", ["later visits", "at random"])
def test_a_value_that_the_cluster_has_is_carried_over(blank):
    frame = visits(people=80)
    is_later = frame.who.duplicated()
    gappy = frame.assign(z=frame.z.mask(is_later & (blank == "later visits" or frame.x > 0)))
    options = {"cluster": "who", "cv": 3}
    fit = logitkit.fit(gappy, "y ~ z + x", missing="multiple", imputations=3, **options)
    full = logitkit.fit(frame, "y ~ z + x", **options)
    close(fit.estimates, full.estimates)
    close(fit.covariance, full.covariance, 1e-6)
    close(fit.results.cv.log_loss, full.results.cv.log_loss, 1e-6)


@pytest.mark.parametrize("seed", range(20))
def test_a_variable_of_the_rows_is_not_taken_for_the_clusters(seed):
    rng, clusters = np.random.default_rng(seed), Clusters(np.arange(120) // 2)
    for values in (rng.normal(size=120), 1.0 * (rng.random(120) < 0.03)):
        assert not clusters.owns(np.where(rng.random(120) < rng.uniform(0.1, 0.95), np.nan, values))


@pytest.mark.parametrize("name", [".imp", "Imputation_", "_Imputation_", "_mi_m"])
def test_stacked_imputations_are_refused_until_one_copy_is_chosen(name, saved):
    frame = study()
    path = saved(pd.concat([frame.assign(**{name: k}) for k in range(3)]).to_csv(index=False))
    for call, formula in ((logitkit.fit, "y ~ a"), (logitkit.describe, "a")):
        refused([name, "3 imputed copies", "multiple"], path, formula, call=call)
    one = logitkit.fit(path, "y ~ a", where=f"`{name}` == 0")
    close(one.covariance, logitkit.fit(frame, "y ~ a").covariance)


def test_quartiles_and_knots_are_of_the_observed_values():
    frame = study().assign(b=lambda f: f.b.mask(f.index % 5 < 2))
    formula = "y ~ spline(b, 3) + spline(log2(b), 4)"
    filled, observed = (logitkit.fit(frame, formula, missing=each) for each in ("impute", "drop"))
    assert filled.results.odds_ratios[0].compared == observed.results.odds_ratios[0].compared
    knots = [
        [f.knots for f in fit.equation.design.factors if f.knots] for fit in (filled, observed)
    ]
    assert knots[0] == knots[1]


def test_one_slip_in_typing_does_not_make_it_a_variable_of_the_rows():
    frame = visits()
    gappy = frame.assign(z=frame.z.mask(frame.is_lost))
    gappy.loc[gappy.z.first_valid_index(), "z"] += 0.01
    fit = logitkit.fit(gappy, "y ~ z + x", cluster="who", missing="multiple", imputations=8)
    assert fit.results.imputation.cluster_level == ["z"]
    close(fit.estimates[1], logitkit.fit(frame, "y ~ z + x").estimates[1], atol=0.13)
