"""Small-sample standard errors, against their definitions written out with n × n matrices."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import linalg, stats
from scipy.special import expit, logit
from support import close, column, study

import logitkit

DATA = study(2, 150).assign(unit=lambda d: d.site**2 % 23, line=range(150))
X = np.column_stack([np.ones(150), DATA.a, DATA.g == "mid", DATA.g == "top"])


def compute_cr2(fit, units, strata=None):
    """Return the covariance, and Pustejovsky and Tipton's degrees of freedom as a function."""
    p = expit(X @ fit.estimates)
    sd = np.sqrt(p * (1 - p))
    x, residuals = X * sd[:, None], (DATA.y.to_numpy() - p) / sd
    bread = np.linalg.inv(x.T @ x)
    maker = np.eye(len(x)) - x @ bread @ x.T
    members = [np.flatnonzero(units == unit) for unit in np.unique(units)]
    influence = np.zeros((len(members), 4, len(x)))
    for k, at in enumerate(members):
        adjustment = linalg.fractional_matrix_power(maker[np.ix_(at, at)], -0.5).real
        influence[k][:, at] = bread @ x[at].T @ adjustment
    if strata is not None:
        stratum = np.array([strata[at[0]] for at in members])
        for each in np.unique(stratum):
            inside = influence[stratum == each]
            factor = np.sqrt(len(inside) / (len(inside) - 1))
            influence[stratum == each] = (inside - inside.mean(axis=0)) * factor

    def compute_df(rows):
        forms = influence[:, rows] @ maker
        mean = np.einsum("gsi,gti->st", forms, forms)
        forms = linalg.fractional_matrix_power(mean, -0.5).real @ forms
        pairs = np.einsum("gsi,hti->ghst", forms, forms)
        variance = np.einsum("ghss,ghtt->", pairs, pairs) + np.einsum("ghst,ghts->", pairs, pairs)
        return len(rows) * (len(rows) + 1) / variance

    totals = influence @ residuals
    return totals.T @ totals, compute_df


@pytest.mark.parametrize("design", ["clusters", "rows", "strata"])
def test_cr2_and_its_degrees_of_freedom(design):
    frame = DATA.assign(half=DATA.unit % 2)
    options = {"robust": True} if design == "rows" else {"cluster": "unit"}
    options |= {"survey_strata": "half"} if design == "strata" else {}
    fit = logitkit.fit(frame, "y ~ a + g", tests=True, **options)
    units = frame[options.get("cluster", "line")].to_numpy()
    strata = frame.half.to_numpy() if design == "strata" else None
    covariance, compute_df = compute_cr2(fit, units, strata)
    b, se, df = fit.estimates, np.sqrt(covariance.diagonal()), [compute_df([j]) for j in range(4)]
    close(fit.covariance, covariance, 1e-6)
    close(column(fit, "df"), df, 1e-6)
    close(column(fit, "ci")[:, 1], b + stats.t.ppf(0.975, df) * se, 1e-5)
    eta, wald = compute_df([2, 3]), b[2:] @ np.linalg.solve(covariance[2:, 2:], b[2:])
    close(fit.to_dict()["tests"][1]["p"], stats.f.sf(wald * (eta - 1) / eta / 2, 2, eta - 1), 1e-5)


def test_a_term_in_few_of_many_clusters_has_few_degrees_of_freedom(saved):
    frame = study(1, 20_000).assign(unit=lambda d: d.index // 20)
    frame["treated"] = (frame.unit < 4) * 1
    fit = logitkit.fit(frame, "y ~ a + treated", cluster="unit")
    _, many, few = column(fit, "df")
    assert many > 800 and 2.7 < few < 3.2
    streamed = logitkit.fit(saved(frame.to_csv()), "y ~ a + treated", cluster="unit", memory="1MB")
    close(streamed.covariance, fit.covariance, 1e-7)
    close(column(streamed, "df"), column(fit, "df"), 1e-7)


def test_a_subpopulation_counts_its_own_clusters():
    frame = DATA.assign(stratum=DATA.line % 6, psu=DATA.line // 6 % 3)
    frame.loc[frame.stratum == 5, "psu"] = 0  # a lone cluster, outside the subpopulation
    design = {"cluster": "psu", "survey_strata": "stratum", "conventional": True}
    fit = logitkit.fit(frame, "y ~ a", where="stratum < 3", **design)
    assert (fit.results.df, fit.results.clusters, fit.results.strata) == (6, 9, 3)
    close(fit.covariance, logitkit.fit(frame[frame.stratum < 3], "y ~ a", **design).covariance)


def test_overdispersed_counts_are_quasi_binomial():
    rng = np.random.default_rng(0)
    x, n = rng.normal(size=14), np.full(14, 60)
    data = {"k": rng.binomial(n, expit(0.4 * x + rng.normal(0, 0.6, 14))), "n": n, "x": x}
    model = sm.GLM(np.c_[data["k"], n - data["k"]], sm.add_constant(x), sm.families.Binomial())
    plain = model.fit()
    dispersion = plain.pearson_chi2 / 12
    fit = logitkit.fit(data, "k ~ x", trials="n", tests=True)
    close(column(fit, "se"), plain.bse * np.sqrt(dispersion), 1e-6)
    close(column(fit, "p"), 2 * stats.t.sf(abs(plain.tvalues) / np.sqrt(dispersion), 12), 1e-5)
    statistic = (plain.null_deviance - plain.deviance) / dispersion
    close(fit.to_dict()["tests"][0]["p"], stats.f.sf(statistic, 1, 12), 1e-5)
    profiled = logitkit.fit(data, "k ~ x", trials="n", ci="profile")
    close(column(profiled, "ci"), column(fit, "ci"), 0, 0.03)
    close(column(logitkit.fit(data, "k ~ x", trials="n", conventional=True), "se"), plain.bse, 1e-6)


def test_an_effect_counts_the_sampling_of_the_covariates():
    fits = [logitkit.fit(DATA, "y ~ a + g", effects=True, conventional=c) for c in (False, True)]
    p = expit(X @ fits[0].estimates)
    slopes = fits[0].estimates[1] * p * (1 - p)
    ours, delta = (column(fit, "se", "effects")[0] for fit in fits)
    close(ours**2, delta**2 + slopes.var() / 150, 1e-7)


def test_a_group_level_term_rests_on_the_groups():
    frame = DATA.assign(unit=DATA.line % 8, arm=DATA.line % 2)
    fit = logitkit.fit(frame, "y ~ a + arm + (1 | unit)")
    # As in nlme and SAS: 8 groups less 2 between terms, and 150 rows less 8 groups and 1 term.
    assert column(fit, "df").tolist() == [6, 141, 6]
    plain = logitkit.fit(frame, "y ~ a + arm + (1 | unit)", conventional=True)
    assert fit.results.random["unit"].ci[1] > 1.15 * plain.results.random["unit"].ci[1]
    clustered = logitkit.fit(frame.assign(c=frame.unit // 2), "y ~ a + (1 | unit)", cluster="c")
    random = clustered.results.random["unit"]
    assert (random.ci, random.test.p) == ((None, None), None)


def test_the_aucs_interval_is_on_the_logit_scale():
    ours, plain = (logitkit.fit(DATA, "y ~ a", conventional=c).results.metrics for c in (0, 1))
    margin = (plain.auc_ci[1] - plain.auc) / (plain.auc * (1 - plain.auc))
    close(logit(ours.auc_ci), logit(plain.auc) + np.array([-margin, margin]))


def test_few_rows_for_each_estimate_are_pointed_out():
    notes = [
        logitkit.fit(rows, "y ~ a + b + shift + flag").results.notes for rows in (DATA[:45], DATA)
    ]
    assert ["rows for each estimate" in " ".join(each) for each in notes] == [True, False]


def test_imputing_from_a_near_copy_adds_no_information():
    rng = np.random.default_rng(0)
    kg = rng.normal(70, 12, 400).round(1)
    whole = {"kg": kg, "lb": (kg * 2.20462).round(1), "y": rng.random(400) < expit(kg / 12 - 6)}
    some = whole | {"lb": np.where(rng.random(400) < 0.3, np.nan, whole["lb"])}
    imputed = logitkit.fit(some, "y ~ kg + lb", missing="multiple", imputations=10)
    ratio = column(imputed, "se")[1] / column(logitkit.fit(whole, "y ~ kg + lb"), "se")[1]
    assert 0.9 < ratio < 1.6


@pytest.mark.parametrize(("clusters", "rows"), [(12, 40), (150, 30)])
@pytest.mark.parametrize(
    ("target", "options"), [("y", {}), ("y", {"conventional": True}), ("grade", {"ordinal": True})]
)
def test_no_clusters_own_dummy_has_a_p_value(clusters, rows, target, options):
    frame = study(3, clusters * rows).assign(unit=lambda f: f.index // rows)
    frame["treated"] = (frame.unit < clusters / 3) * frame.flag
    fit = logitkit.fit(frame, f"{target} ~ treated + flag + C(unit)", cluster="unit", **options)
    tested = [row["term"] for row in fit.to_dict()["coefficients"] if row["p"] is not None]
    assert tested == ["treated", "flag"]


def test_cr2_of_units_with_fewer_rows_than_terms():
    pairs = np.arange(150) // 2
    fit = logitkit.fit(DATA.assign(pair=pairs), "y ~ a + g", cluster="pair")
    covariance, compute_df = compute_cr2(fit, pairs)
    close(fit.covariance, covariance, 1e-6)
    close(column(fit, "df"), [compute_df([j]) for j in range(4)], 1e-6)


def test_cr2_gives_the_units_of_little_leverage_their_shared_factor():
    """Each of 800 rows has a leverage near 0.0125, so without it the variances are 1% too small."""
    rng = np.random.default_rng(0)
    x, y = rng.choice([-1.0, 1.0], (800, 9)), rng.integers(2, size=800)
    fit = logitkit.fit(x, y, robust=True)
    ones = sm.add_constant(x)
    p = expit(ones @ fit.estimates)
    bread = np.linalg.inv(ones.T * (p * (1 - p)) @ ones)
    leverages = p * (1 - p) * np.einsum("ij,jk,ik->i", ones, bread, ones)
    exact = bread @ (ones.T * ((y - p) ** 2 / (1 - leverages)) @ ones) @ bread
    assert leverages.max() < 0.02
    close(fit.covariance.diagonal(), exact.diagonal(), 1e-3)
