"""Every test and interval allows for counts that vary more than binomial ones."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats
from scipy.special import expit
from support import close, column, refused, study

import logitkit


def counts(seed=0, rows=60, groups=15, noise=0.5, between=0.5):
    """`z` varies within groups and `arm` between them. Neither has any effect."""
    rng, g = np.random.default_rng(seed), np.arange(rows) % groups
    x, z = rng.normal(size=(2, rows))
    log_odds = 0.5 * x + rng.normal(0, between, groups)[g] + rng.normal(0, noise, rows)
    frame = pd.DataFrame({"x": x, "z": z, "g": g, "arm": g % 2, "n": 80, "line": range(rows)})
    return frame.assign(k=rng.binomial(80, expit(log_odds)))


def find_test(fit, term, table="tests"):
    return next(row for row in fit.to_dict()[table] if row["term"] == term)


def test_compare_is_the_quasi_binomial_f_test():
    frame = counts()
    successes = np.column_stack([frame.k, frame.n - frame.k])
    small, large = (
        sm.GLM(successes, sm.add_constant(frame[names]), sm.families.Binomial()).fit()
        for names in (["x"], ["x", "z", "arm"])
    )
    f = (small.deviance - large.deviance) / 2 / (large.pearson_chi2 / large.df_resid)
    fits = [logitkit.fit(frame, formula, trials="n") for formula in ("k ~ x", "k ~ x + z + arm")]
    close(logitkit.compare(*fits).p, stats.f.sf(f, 2, large.df_resid), 1e-6)


@pytest.mark.parametrize("term", ["z", "arm"])
@pytest.mark.parametrize("grouping", ["", " + (1 | g)", " + strata(g)"])
@pytest.mark.parametrize("conventional", [False, True])
def test_compare_and_tests_are_one_test(term, grouping, conventional, tmp_path):
    if (term, grouping) == ("arm", " + strata(g)"):
        term = "I(z*arm)"
    frame, options = counts(), {"trials": "n", "conventional": conventional}
    small = logitkit.fit(frame, f"k ~ x{grouping}", **options)
    large = logitkit.fit(frame, f"k ~ x + {term}{grouping}", tests=True, **options)
    large.model.save(tmp_path / "large.json")
    close(logitkit.compare(small, tmp_path / "large.json").p, large.results.tests[-1].p, 1e-5)


def test_compare_allows_for_few_groups():
    frame = study(2, 150).assign(unit=lambda f: f.index % 8, arm=lambda f: f.index % 2)
    fits = [logitkit.fit(frame, f"y ~ {terms} + (1 | unit)") for terms in ("a", "a + arm")]
    statistic = 2 * (fits[1].results.loglik - fits[0].results.loglik)
    close(logitkit.compare(*fits).p, stats.f.sf(statistic, 1, 6))


def test_the_tests_of_fit_and_the_aucs_interval_are_scaled():
    frame = counts(rows=200, between=0)
    ours, plain = (
        logitkit.fit(frame, "k ~ x", trials="n", tests=True, conventional=each)
        for each in (False, True)
    )
    dispersion = ours.results.dispersion
    for scaled, test in zip(
        ours.results.goodness_of_fit, plain.results.goodness_of_fit, strict=True
    ):
        close(scaled.statistic, test.statistic / test.df / dispersion)
        assert scaled.denominator_df == 198
    widths = [np.ptp(fit.results.metrics.auc_ci) for fit in (ours, plain)]
    close(widths[0] / widths[1], dispersion**0.5, 0.01)
    close(logitkit.evaluate(ours, frame).results.metrics.auc_ci, ours.results.metrics.auc_ci)


@pytest.mark.parametrize("grouping", ["(1 | g)", "strata(g)"])
def test_the_dispersion_within_groups_is_near_that_beside_their_dummies(grouping):
    frame = counts(between=1.5)
    fixed = logitkit.fit(frame, "k ~ x + z + C(g)", trials="n")
    fit = logitkit.fit(frame, f"k ~ x + z + {grouping}", trials="n")
    close(fit.results.dispersion, fixed.results.dispersion, 0.03)
    close(column(fit, "se")[-2:], column(fixed, "se")[1:3], 0.03)
    close(column(fit, "df")[-2:], 60 - 15 - 2, atol=1)


def test_only_the_part_within_groups_is_inflated():
    frame, formula = counts(), "k ~ z + arm + (1 | g)"
    fit, plain = (logitkit.fit(frame, formula, trials="n", conventional=c) for c in (False, True))
    _, within, between = column(fit, "se") / column(plain, "se")
    close(within, fit.results.dispersion**0.5, 1e-6)
    assert 1 <= between < 1.05
    profiled = logitkit.fit(frame, formula, trials="n", ci="profile")
    close(column(profiled, "ci")[1], column(fit, "ci")[1], atol=0.005)


def test_the_variance_between_overdispersed_groups_has_no_test():
    frame = counts(between=0)
    fit = logitkit.fit(frame, "k ~ x + (1 | g)", trials="n")
    assert fit.results.random["g"].test.p is None and "(1 | COLUMN)" in " ".join(fit.results.notes)
    refused("overdispersed", logitkit.fit(frame, "k ~ x", trials="n"), fit, call=logitkit.compare)
    modelled = logitkit.fit(frame, "k ~ x + (1 | g) + (1 | line)", trials="n")
    assert modelled.results.dispersion is None and modelled.results.random["g"].test.p > 0.05


def test_frequency_weights_are_copies_of_rows_in_groups_too():
    frame = counts().assign(w=lambda f: 1 + f.line % 3 // 2)
    weighted = logitkit.fit(frame, "k ~ x + (1 | g)", trials="n", frequency_weights="w")
    copies = frame.loc[frame.index.repeat(frame.w)]
    close(
        column(weighted, "se"),
        column(logitkit.fit(copies, "k ~ x + (1 | g)", trials="n"), "se"),
        1e-5,
    )


def test_compare_knows_rows_by_their_content():
    frame = study().assign(b=lambda f: f.b.mask(f.index % 7 == 0))
    larger = logitkit.fit(frame, "y ~ g + a + b")
    same = frame.dropna().sample(frac=1, random_state=0)
    assert logitkit.compare(logitkit.fit(same, "y ~ g + a"), larger).df == 1
    assert "AIC" in logitkit.tabulate({"A": logitkit.fit(same, "y ~ g"), "B": larger})
    swapped = same.assign(y=same.y.to_numpy()[::-1])
    refused("same target and rows", logitkit.fit(swapped, "y ~ g"), larger, call=logitkit.compare)
