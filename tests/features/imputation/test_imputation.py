"""Multiple imputation: Rubin's rules written out, and what is known to be true in simulations."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import f as f_distribution
from scipy.stats import t as t_distribution
from support import close, column, may_separate, may_skip_rows, refused, study

import logitkit
from logitkit.features.imputation.completed_tables import Imputations

FULL = study(5, 400)
RNG = np.random.default_rng(0)
DATA = FULL.assign(
    a=FULL.a.mask(RNG.random(400) < 0.1 + 0.3 * FULL.y),
    g=FULL.g.mask(RNG.random(400) < 0.2),
    flag=FULL.flag.mask(RNG.random(400) < 0.1),
)


@pytest.fixture
def completed(monkeypatch):
    """The tables that a fit completes, as data frames."""
    frames, complete = [], Imputations.complete

    def spying(self, k):
        training = complete(self, k)
        (table,) = training.dataset.tables.parts
        g = np.array(table.labels["g"].words)[table.labels["g"].codes]
        frames.append(FULL.assign(a=table.number("a"), flag=table.number("flag"), g=g))
        return training

    monkeypatch.setattr(Imputations, "complete", spying)
    return frames


def rubin(estimates, errors, complete):
    m, between = len(estimates), np.var(estimates, axis=0, ddof=1)
    total = np.mean(np.square(errors), axis=0) + (1 + 1 / m) * between
    share = (1 + 1 / m) * between / total
    old, observed = (m - 1) / share**2, (complete + 1) / (complete + 3) * complete * (1 - share)
    mean, df = np.mean(estimates, axis=0), old * observed / (old + observed)
    return mean, total**0.5, 2 * t_distribution.sf(abs(mean) / total**0.5, df)


@pytest.mark.parametrize(
    ("target", "options"),
    [
        ("y", {}),
        ("y", {"robust": True, "conventional": True}),
        ("kind", {}),
        ("grade", {"ordinal": True}),
    ],
)
def test_everything_is_pooled_by_rubins_rules(completed, target, options):
    formula, options = f"{target} ~ b*flag + a + g", options | {"contrast": "b=4:3,flag=1"}
    options |= {"risks": "g", "effects": True, "crude": True}
    fit = logitkit.fit(DATA, formula, missing="multiple", imputations=5, **options)
    each = [logitkit.fit(frame, formula, **options) for frame in completed]
    complete = 400 - fit.estimates.size - 3 * (target == "grade")
    assert len(each) == 5 and fit.results.rows.used == 400
    for table in ("coefficients", "contrasts", "crude", "effects", "risks"):
        wanted = rubin(
            *([column(one, name, table) for one in each] for name in ("estimate", "se")), complete
        )
        for name, values in zip(
            ("estimate", "se", "p")[: 2 if table in ("risks", "crude") else 3], wanted, strict=False
        ):
            close(column(fit, name, table), values, 1e-6)
    for frame in completed:
        assert frame.a.isin(DATA.a).all() and frame.where(DATA.notna()).equals(DATA)


def test_a_joint_test_is_d1(completed):
    fit = logitkit.fit(DATA, "y ~ a + flag + g", missing="multiple", imputations=8, tests=True)
    each = [logitkit.fit(frame, "y ~ a + flag + g") for frame in completed]
    b, within = (
        np.array([one.estimates[3:] for one in each]),
        np.mean([one.covariance[3:, 3:] for one in each], 0),
    )
    r = (1 + 1 / 8) * np.trace(np.cov(b.T) @ np.linalg.inv(within)) / 2
    statistic = b.mean(axis=0) @ np.linalg.solve(within, b.mean(axis=0)) / (2 * (1 + r))
    df = 1 / (1 / (4 + 10 * (1 + (1 - 2 / 14) / r) ** 2) + (1 + r) / (396 / 398 * 395))
    close(column(fit, "p", "tests"), [*column(fit, "p")[1:3], f_distribution.sf(statistic, 2, df)])


def simulated(seed, bend=0.0, crossing=0.0, rows=4_000):
    rng = np.random.default_rng(seed)
    age = rng.normal(size=rows)
    x, smoker = 0.6 * age + 0.8 * rng.normal(size=rows), rng.random(rows) < expit(age)
    y = rng.random(rows) < expit(0.3 * age + 0.8 * x + bend * x * x + smoker * (0.5 + crossing * x))
    full = pd.DataFrame({"age": age, "x": x, "smoker": np.where(smoker, "yes", "no"), "y": y})
    lost = rng.random((2, rows)) < [expit(-1 + 1.5 * age * y), 0.2 + 0 * age]
    return full, full.assign(x=full.x.mask(lost[0]), smoker=full.smoker.mask(lost[1]))


@pytest.mark.parametrize(
    ("formula", "truth"),
    [
        ("age + x + smoker", {}),
        ("age + x + x^2 + smoker", {"bend": -0.6}),
        ("age + x*smoker", {"crossing": 1}),
    ],
)
def test_it_finds_what_the_whole_table_would_and_flattens_nothing(formula, truth):
    full, gappy = simulated(1, **truth)
    fit = logitkit.fit(gappy, f"y ~ {formula}", missing="multiple", imputations=5)
    whole, dropped = (logitkit.fit(frame, f"y ~ {formula}") for frame in (full, gappy))
    assert (abs(fit.estimates - whole.estimates) < 1.5 * column(fit, "se")).all()
    assert abs(dropped.estimates[1] - whole.estimates[1]) > 3 * column(dropped, "se")[1]
    assert 'missing="multiple"' in " ".join(dropped.summary().split())


@may_skip_rows
def test_it_is_seeded_counts_its_own_imputations_and_saves_no_rows(tmp_path):
    heavy = DATA.assign(a=DATA.a.mask(DATA.index % 2 == 0))
    one, two, other = (
        logitkit.fit(heavy, "y ~ a + b", missing="multiple", **more)
        for more in ({"threads": 1}, {"threads": 2, "out": tmp_path / "m.json"}, {"seed": 1})
    )
    assert one.to_dict() == two.to_dict() != other.to_dict()
    how = one.results.imputation
    assert 40 < how.count <= 100 and how.variables[0].gaps == heavy.a.isna().sum()
    assert logitkit.load(tmp_path / "m.json").summary() == one.summary()
    assert sum(str(v) in (tmp_path / "m.json").read_text() for v in FULL.b) == 2  # its range
    assert np.isnan(one.model.predict_proba(heavy)).sum() == how.variables[0].gaps
    whole = logitkit.fit(FULL, "y ~ a", missing="multiple")
    assert whole.summary() == logitkit.fit(FULL, "y ~ a").summary()


@may_separate
def test_a_separated_level_is_named_and_has_no_wald_interval():
    frame = DATA.assign(rare=(DATA.index % 40 == 0) & (DATA.y == 1))
    fit = logitkit.fit(frame, "y ~ a + rare", missing="multiple", imputations=3, tests=True)
    assert fit.results.separation.infinite[0].term == "rare=True"
    assert np.isnan(column(fit, "p")).tolist() == [False, False, True]


@pytest.mark.parametrize(
    "options",
    [{"trials": "w"}, {"penalty": "l2"},
     {"ci": "profile"}, {"formula": "y ~ a + strata(site)"}, {"formula": "y ~ bins(a)"}],
    ids=str,
)  # fmt: skip
def test_what_it_would_get_wrong_is_refused(options):
    refused('missing="multiple"', "no such file", missing="multiple", **options)


def test_filling_once_gives_no_p_values():
    fit = logitkit.fit(DATA, "y ~ a + g", missing="impute")
    assert fit.covariance is None and np.isnan(column(fit, "p")).all()
    assert 'missing="multiple"' in " ".join(fit.summary().split())
    refused('missing="multiple"', DATA, "y ~ a", missing="impute", tests=True)


def test_under_a_design_each_figure_starts_from_its_own_degrees_of_freedom(completed):
    design = {"cluster": "site", "sampling_weights": "w", "contrast": "a=1:0"}
    fit = logitkit.fit(DATA, "y ~ a + g + flag", missing="multiple", imputations=4, **design)
    each = [logitkit.fit(frame, "y ~ a + g + flag", **design) for frame in completed]
    for table in ("coefficients", "contrasts"):
        figures = ([column(one, name, table) for one in each] for name in ("estimate", "se"))
        wanted = rubin(*figures, column(each[0], "df", table))
        for name, values in zip(("estimate", "se", "p"), wanted, strict=True):
            close(column(fit, name, table), values, 1e-6)
    assert (column(fit, "df") < 34).all()


@pytest.mark.parametrize("options", [{}, {"robust": True}, {"cluster": "site"}])
def test_frequency_weights_are_imputed_as_their_copies(options):
    options = options | {"formula": "y ~ a + g", "missing": "multiple", "imputations": 3}
    counted = logitkit.fit(DATA, frequency_weights="w", **options)
    repeated = logitkit.fit(DATA.loc[DATA.index.repeat(DATA.w)], **options)
    for name in ("estimate", "se", "df"):
        close(column(counted, name), column(repeated, name), 1e-6)
    refused("whole", DATA.assign(w=DATA.w / 2), frequency_weights="w", **options)


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ x*z"])
@pytest.mark.parametrize("as_labels", [False, True])
def test_an_auxiliary_column_removes_the_bias_that_it_explains(formula, as_labels):
    rng = np.random.default_rng(1)
    x, z = rng.normal(size=(2, 4_000))
    y, proxy = rng.logistic(size=len(x)) < x, x + rng.normal(0, 0.4, len(x))
    proxy = np.digitize(proxy, [-1, -0.5, 0, 0.5, 1]) - 2.5
    frame = pd.DataFrame({"y": y, "z": z, "x": x, "proxy": proxy})
    truth = logitkit.fit(frame, formula).estimates[1]
    frame["x"] = frame.x.mask(rng.logistic(size=len(x)) < proxy * y - 1)
    frame["proxy"] = (frame.proxy.map("p{}".format) if as_labels else frame.proxy)[20:]
    without, informed = (
        logitkit.fit(frame, formula, missing="multiple", imputations=3, auxiliary=auxiliary)
        for auxiliary in (None, "proxy")
    )
    assert abs(informed.estimates[1] - truth) < 0.07 < 0.2 < abs(without.estimates[1] - truth)
    assert informed.results.rows.used == 4_000 and "proxy" in str(informed)


def test_imputations_follow_the_regression_where_donors_run_out():
    rng = np.random.default_rng(2)
    z = rng.normal(size=20_000)
    x = 0.6 * z + 0.8 * rng.normal(size=len(z))
    y = np.digitize(0.8 * x + 0.3 * z + rng.logistic(size=len(z)), [-1.5, 0, 1.5])
    full = {"x": x, "z": z, "y": y}
    gappy = full | {"x": np.where(rng.logistic(size=len(z)) < 3 * z * y - 2, np.nan, x)}
    fit = logitkit.fit(gappy, ordinal=True, missing="multiple", imputations=5)
    close(fit.estimates, logitkit.fit(full, ordinal=True).estimates, atol=0.04)


def test_a_variable_of_the_cluster_is_imputed_from_its_cluster():
    frame = FULL.assign(c=np.random.default_rng(0).normal(size=35)[FULL.site])
    gappy = frame.assign(c=frame.c.mask(frame.index % 3 == 0))
    fit = logitkit.fit(gappy, "y ~ c + a", cluster="site", missing="multiple", imputations=5)
    close(fit.estimates, logitkit.fit(frame, "y ~ c + a").estimates)


def test_the_outcome_does_not_leak_into_the_rows_that_judge_a_fit():
    rng = np.random.default_rng(0)
    x = rng.normal(size=1_500)
    y = rng.logistic(size=len(x)) < 3 * x
    data = {"x": np.where(rng.random(len(x)) < 0.8, np.nan, x), "y": y}
    fit = logitkit.fit(data, "y ~ x", missing="multiple", imputations=3, cv=3, bootstrap=3).results
    assert fit.metrics.auc > 0.85 and fit.cv.unscored == 0
    assert 0.55 < fit.cv.auc < 0.7 and 0.55 < fit.bootstrap.auc < 0.7


def test_auxiliary_columns_that_cannot_serve_are_refused():
    options = {"missing": "multiple", "formula": "y ~ a"}
    refused("needs", DATA, auxiliary="b")
    refused("in the formula", DATA, auxiliary="a", **options)
    refused("every row", DATA.assign(id=DATA.index.map("p{}".format)), auxiliary="id", **options)
