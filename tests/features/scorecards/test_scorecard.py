"""Points, adverse reasons, and one row at a time."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit
from support import EXAMPLES, close, may_separate, may_skip_rows, refused, study

import logitkit

CUSTOMERS = pd.read_csv(EXAMPLES / "customers.csv")


@pytest.mark.parametrize(("points", "odds", "double"), [(600, 50, 20), (0, 0.5, 1_000)])
def test_points_are_the_sum_on_the_card_and_follow_the_odds(cli, points, odds, double):
    scale = ["--base-points", points, "--base-odds", odds, "--double", double]
    data, formula = (
        EXAMPLES / "customers.csv",
        "left ~ cut(months, 6) + contract + bins(late) + bins(region)",
    )
    assert not cli("fit", data, formula, "--out", "m.json")[0]
    assert not cli("export", "m.json", "--to", "scorecard", "--out", "card.csv", *scale)[0]
    assert not cli("predict", "m.json", data, "--points", "--out", "p.csv", *scale)[0]
    card, scored = pd.read_csv("card.csv"), pd.read_csv("p.csv")
    assert list(card)[:3] == ["variable", "bin", "points"] and card.points.dtype == int
    close(scored.points, points + double * np.log2(np.exp(-logit(scored.probability)) / odds), 0, 2)
    by_bin, row = card.set_index("bin").points, scored[scored.late.isna()].iloc[0]
    region = by_bin[by_bin.index.str.contains(row.region)].item()
    assert row.points == by_bin["<6"] + by_bin[row.contract] + by_bin["(missing)"] + region


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("y ~ a + g", "this has a."),
        ("y ~ g*h", "g:h"),
        ("y ~ g + offset(a)", "an offset"),
        ("kind ~ g", "positive="),
    ],
)
def test_any_other_model_is_refused_with_the_way_out(formula, words):
    model = logitkit.fit(study(), formula).model
    refused(words, call=model.to_scorecard)
    refused(words, study(), points=True, call=model.predict)


def test_adverse_reasons_all_raise_the_risk():
    model = logitkit.fit(CUSTOMERS, "left ~ bins(.)").model
    every, adverse = (
        model.predict(CUSTOMERS, explain=k, adverse=k == 3).to_pandas() for k in (5, 3)
    )
    parts, chosen = (rows.filter(regex=r"\d_log_odds").to_numpy() for rows in (every, adverse))
    wanted = -np.sort(-parts)[:, :3]
    close(chosen, np.where(wanted > 0, wanted, np.nan))
    assert (
        adverse.reason_3.isna().equals(adverse.reason_3_log_odds.isna()) and np.isnan(chosen).any()
    )
    close(
        adverse.baseline + np.nansum(chosen, axis=1) + adverse.other_reasons,
        adverse.log_odds,
        1e-9,
        1e-12,
    )


def test_the_strength_within_one_standard_error():
    best, simple = (
        logitkit.fit(study(), "y ~ a + b + h", penalty="l1", strength=s) for s in ("auto", "1se")
    )
    strength = best.results.penalty.strength_1se
    assert simple.results.penalty.strength == strength > best.results.penalty.strength
    close(
        simple.estimates,
        logitkit.fit(study(), "y ~ a + b + h", penalty="l1", strength=strength).estimates,
    )
    assert "Within one std err (used)" in simple.summary()


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ a + b + g + C(w) + on", {"offset": "shift", "na": {"b": 2.5}}),
        ("kind ~ a*g + log(b):g + spline(b, 3) + b^2", {}),
        ("grade ~ I(a/flag) + cut(b, 3, 6)*g + I(g == 'top' or a > 1)", {"ordinal": True}),
        ("y ~ bins(a) + bins(g) + bins(b)", {}),
        ("y ~ a + g + h", {"missing": "impute", "min_level_count": 70}),
        ("y ~ g*h + a", {"where": "g != 'low' or h != 'p'"}),
    ],
)
@may_separate
@may_skip_rows
def test_one_row_has_the_answers_and_the_warnings_of_a_table(formula, options):
    rng, frame = np.random.default_rng(0), study().assign(on=lambda f: f.flag > 0)
    frame = frame.assign(a=frame.a.mask(frame.index < 40), g=frame.g.mask(frame.index > 450))
    model = logitkit.fit(frame, formula, **options).model
    odd = [
        None,
        np.nan,
        0,
        -1,
        2.5,
        2.0,
        1e9,
        np.inf,
        "1",
        "",
        "NA",
        "TOP ",
        "new",
        True,
        np.float32(1),
    ]

    def outcome(row):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            return model.predict_proba(row), [str(each.message) for each in caught]

    quick, names = 0, list(model.equation.needed)
    for row in frame[names][::3].to_dict("records"):
        row |= {rng.choice(names): odd[rng.integers(len(odd))]} if rng.random() < 0.6 else {}
        (one, said), (table, wanted) = outcome(row), outcome({k: [v] for k, v in row.items()})
        assert (one.shape, said) == (table.shape, wanted), row
        close(one, table, 1e-11)
        quick += model._one_row.probabilities(row) is not None
    assert quick > 25
