"""Codes for missing values, and --na."""

import sqlite3

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from support import close, may_separate, may_skip_rows, open_session, outcomes, refused, study

import logitkit

FRAME = study()[["a", "b", "g", "y"]].round(2)


def coded(codes, name="b", frame=FRAME):
    frame = frame.astype({name: object})
    frame.loc[5 : 4 + len(codes), name] = codes
    return frame.infer_objects()


@pytest.mark.parametrize("codes", [[-9] * 3, [-99, -99], [999] * 4, [99, 99, 999], [-999.9] * 2])
@pytest.mark.parametrize("missing", ["drop", "impute"])
@may_separate
def test_codes_in_a_file_are_refused_until_they_are_explained(saved, codes, missing):
    frame = coded([*codes, np.nan])
    path = saved(frame.to_csv(index=False))
    refused(["'b'", f" {codes[0]} ", "line 7", "na="], path, missing=missing)
    as_gaps = logitkit.fit(coded([np.nan] * (len(codes) + 1)), missing=missing).estimates
    for na in (codes, [f"b = {code}" for code in codes], {"b": codes}):
        close(logitkit.fit(path, na=na, missing=missing).estimates, as_gaps)
    for na in ("none", "b=none"):
        close(logitkit.fit(path, na=na).estimates, logitkit.fit(frame, na="none").estimates)


@pytest.mark.parametrize(
    ("name", "codes"),
    [("b", [999]), ("b", [-9]), ("a", [-9, -9]), ("b", [99, 99, 30]), ("b", [9, 9])],
)
def test_values_that_may_be_real_are_fitted(saved, name, codes):
    assert logitkit.fit(saved(coded(codes, name).to_csv(index=False))).results.rows.used == 500


def test_codes_among_weights_are_refused(saved):
    frame = coded([999] * 3, "w", FRAME.assign(w=2))
    refused(["'w'", "999"], saved(frame.to_csv(index=False)), frequency_weights="w")


def test_only_the_rows_and_columns_used_count(saved):
    frame = coded([np.nan] * 3, "a", coded([-9] * 3))
    assert logitkit.fit(saved(frame.to_csv(index=False))).results.rows.used == 497
    assert logitkit.fit(saved(coded([-9] * 3).to_csv()), "y ~ a").results.rows.used == 500


@may_skip_rows
def test_codes_in_the_target_in_text_and_in_arrays(saved, cli):
    frame = coded(["Refused"] * 4, "a", coded([-9] * 3, "y")[::-1].reset_index(drop=True))
    path = saved(frame.to_csv(index=False, sep=";", decimal=","))
    refused(["'y'", "-9", "na="], saved(coded([-9] * 3, "y").to_csv(), "other.csv"))
    assert "493 used" in cli("fit", path, "--na", "-9", "--na", "a=refused")[1]
    x = coded([-9] * 3)[["a", "b"]].to_numpy()
    model = logitkit.fit(x, y=FRAME.y, na=-9).model
    assert model.results.rows.used == np.isfinite(model.predict_proba(x)).sum() == 497


@pytest.mark.parametrize("missing", ["drop", "impute"])
@may_skip_rows
def test_the_model_and_its_exports_remember_the_codes(missing, tmp_path):
    frame = coded(["none", "unsure"] * 9, "g", coded([-9] * 30))
    logitkit.fit(frame, na=[-9, "unsure"], missing=missing, out=tmp_path / "m.json")
    model = logitkit.load(tmp_path / "m.json")
    wanted = model.predict_proba(frame.replace([-9, "unsure"], np.nan))
    assert np.isnan(wanted).sum() == 30 * (missing == "drop")
    close(model.predict_proba(frame), wanted)
    frame.to_sql("data", database := sqlite3.connect(":memory:"))
    close(np.array([row[-1] for row in database.execute(model.to_sql())], float), wanted)
    feed = {name: frame[name].to_numpy() for name in "abg"}
    close(open_session(model).run(None, feed)[0], wanted)


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        (range(11), [77, 88, 99]),
        (range(31), [77, 88, 99]),
        (range(11), [77, 88]),
        (range(80), [-9, -8, -7]),
        (range(80), [-8, -7]),
        (range(-2, 3), [-9]),
        (range(-20, 30), [-999]),
        (range(1990, 2020), [9998, 9999]),
        (range(40), [-99, -98, 998]),
    ],
)
def test_several_codes_are_named_together_and_given_as_a_list(saved, values, codes):
    frame = coded(codes * 3, frame=FRAME.assign(b=np.resize(values, 500)))
    listed = "b=" + ",".join(map(str, codes))
    for data in (frame, dict(frame), saved(frame.to_csv(index=False))):
        refused(f'na="{listed}"', data)
        refused(f'na="{listed}"', data, "y ~ a", where="b > 3")
        assert logitkit.fit(data, na=listed).results.rows.used == 500 - 3 * len(codes)
    assert logitkit.fit(frame[["a", "b"]].to_numpy(), y=frame.y).results.rows.used == 500


@pytest.mark.parametrize(
    "values", [range(-9, 10), range(-8, 80), range(100), range(18, 90), [0, 88], [66, 77, 88, 99]]
)
def test_a_scale_that_runs_up_to_such_numbers_is_fitted(values):
    assert logitkit.fit(FRAME.assign(b=np.resize(values, 500))).results.rows.used == 500


def test_a_code_with_a_comma_is_one_code_if_a_cell_has_it():
    frame = coded(["No, never"] * 20 + ["No"] * 30 + ["Refused"] * 40, "g")
    for na, dropped in [("No, never", 20), ("No, Refused", 70), ('"No, never",refused', 60)]:
        assert logitkit.fit(frame, na=f"g={na}").results.rows.dropped == dropped


@pytest.mark.parametrize("word", ["Refused", "Don’t know", "DK/NA", "(8) Not applicable"])
def test_values_labelled_as_no_answer_are_no_numbers_or_classes(tmp_path, word):
    frame = study()[["a", "site", "grade", "y"]]
    frame.loc[:8, "grade"], frame.loc[0, "site"] = 8, 35
    labels = {
        "site": {35: word},
        "grade": dict(enumerate(["none", "some", "much", "all"])) | {8: word},
    }
    pyreadstat.write_sav(frame, path := tmp_path / "t.sav", variable_value_labels=labels)
    refused([word, 'na="site=35"'], path, "y ~ site")
    refused([word, 'na="grade=8"'], path, "y ~ I(grade >= 2)")
    for data in (
        path,
        pd.DataFrame(
            pyreadstat.read_sav(path, apply_value_formats=True, formats_as_ordered_category=True)[0]
        ),
    ):
        refused([word, "na="], data, "grade ~ a", ordinal=True)
    assert len(logitkit.fit(path, "grade ~ a", ordinal=True, na=f"grade={word}").classes) == 4
    assert len(logitkit.fit(path, "grade ~ a", ordinal=True, na="none").classes) == 5
    assert logitkit.fit(path, "y ~ grade").terms[-1] == f"grade={word}"


def with_trend(seed, values, codes=(), rows=2_500):
    """Return rows whose log-odds rise by 2 over the values, with codes in place of 6% of them."""
    rng = np.random.default_rng(seed)
    x = rng.choice(values, rows)
    y = outcomes(rng, 2 * (x - x.mean()) / np.ptp(x))
    return {
        "x": np.where(rng.random(rows) < 0.06 * bool(codes), rng.choice(codes or [0], rows), x),
        "y": y,
    }


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("values", "codes"),
    [
        (range(80, 260), [999]),
        ([1, 2], [7, 9]),
        (range(1, 6), [7, 8, 9]),
        (range(18, 91), [-1]),
        (np.arange(150, 450) / 10, [-1]),
        (range(1, 8), [-3]),
        (range(18, 80), [-1, 99]),
    ],
)
def test_a_code_near_the_values_is_known_by_its_rows_being_off_the_trend(seed, values, codes):
    refused(f'na="x={",".join(map(str, codes))}"', with_trend(seed, values, codes), "y ~ x")


@pytest.mark.parametrize(
    "values",
    [
        [0, 1, 2, 3, 4, 5, 7],
        [0, 1, 3, 9],
        [-1, 1],
        range(-3, 4),
        [*range(60), *[99] * 9],
        [9.99, 19.99, 49.99, 99.99],
    ],
)
def test_a_real_value_beyond_a_gap_follows_the_trend(values):
    assert logitkit.fit(with_trend(0, values), "y ~ x").results.rows.used == 2_500


@pytest.mark.parametrize("seed", range(40))
def test_skewed_counts_raise_no_false_alarm(seed):
    rng = np.random.default_rng(seed)
    counts = {f"x{k}": rng.negative_binomial(0.4, p, 400) for k, p in enumerate([0.6, 0.3, 0.03])}
    y = outcomes(rng, np.sqrt(counts["x1"]) - 1)
    assert logitkit.fit(counts | {"y": y}, covariance=False).converged


def test_codes_are_found_in_parts_and_by_a_scan(saved):
    frame = pd.DataFrame(with_trend(0, [1, 2], [7, 9], 150_000))
    refused('na="x=7,9"', saved(frame.to_csv(index=False)), memory="1MB")
    assert "x=7,9" in logitkit.scan(frame, "y ~ 1", each="x")["reason"][0].as_py()


def test_stray_text_and_infinity_can_be_named_as_missing():
    for cell, code in (("(n.d.)", "(n.d.)"), (np.inf, "inf")):
        refused(f'na="b={code}"', coded([cell] * 3))
        assert logitkit.fit(coded([cell] * 3), na=f"b={code}").results.rows.dropped == 3
    assert logitkit.fit(coded([np.inf] * 30), "y ~ bins(b)", na="inf").results.rows.dropped == 0


def draw_outcome(log_odds, seed=0):
    return np.random.default_rng(seed).random(len(log_odds)) < 1 / (1 + np.exp(-log_odds))


@pytest.mark.parametrize(("real", "code"), [((1, 2), 9), ((0, 1), 7), (range(100, 220), -1)])
def test_a_code_that_cannot_be_real_is_refused_beside_a_weak_predictor(real, code):
    x = np.random.default_rng(1).choice(real, 400).astype(float)
    x[:6] = code
    refused(f"x={code}", {"x": x, "y": draw_outcome(np.zeros(400))})


def test_a_curve_may_leave_the_straight_trend():
    day = np.random.default_rng(1).choice([0, 1, 2, 3, 7], 4000)
    rows = {"day": day, "y": draw_outcome(2 * np.log(day + 1) - 2)}
    assert logitkit.fit(rows, "y ~ log(day + 1)").estimates[1] == pytest.approx(2, abs=0.2)


def test_a_lone_count_of_trials_is_not_refused_for_standing_beside_real_ones():
    trials = [17, 30, 46, 50, 51, 53, 54, 56, 66, 66, 99]
    assert logitkit.fit({"n": trials, "y": [9] * 11}, "y ~ 1", trials="n").converged
    refused("n=99", {"n": [*trials, 99], "y": [9] * 12}, "y ~ 1", trials="n")


def test_counts_of_trials_just_under_a_hundred_are_real():
    trials = [80, 82, 84, 85, 86, 87, 88, 89, 90, 96, 97, 98, 98, 98, 98]
    assert logitkit.fit({"n": trials, "y": [25] * 15}, "y ~ 1", trials="n").converged
    refused("n=999", {"n": [*trials, 999, 999], "y": [25] * 17}, "y ~ 1", trials="n")
