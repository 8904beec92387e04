"""predict and evaluate."""

import csv
import io
import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from formulaic import model_matrix
from scipy.special import logit
from sklearn import metrics
from support import close, numbers, refused, study

import logitkit

DATA, NEW = study(4), study(5, 200)
MODEL = logitkit.fit(DATA, "y ~ a + log(b) + g").model


def test_every_row_keeps_its_place_and_gets_its_note(cli, saved):
    MODEL.save("m.json")
    text = 'note,g,b,a\n=1+1,mid,2,-0.50\n"x, y",new,2,0\n-3,TOP ,2,\n@x,low,0,0\n'
    text += ",low,2,oops\n,low,2000,0\n,,2,inf\n"
    status, out, said = cli("predict", "m.json", saved(text))
    rows = list(csv.DictReader(io.StringIO(out)))
    assert status == 0 and list(rows[0]) == [
        "input_note",
        "g",
        "b",
        "a",
        "probability",
        "prediction",
        "note",
    ]
    assert [row["input_note"] for row in rows[:4]] == ["'=1+1", "x, y", "-3", "'@x"] and rows[0][
        "a"
    ] == "-0.50"
    assert [row["note"] for row in rows] == [
        "", "unseen level in g", "missing value in a", "value with no log in b",
        "unreadable value in a", "value far outside the training range in b",
        "missing value in g; infinite or too large value in a",
    ]  # fmt: skip
    assert [bool(row["probability"]) for row in rows] == [
        not row["note"] or "far" in row["note"] for row in rows
    ]
    close(float(rows[0]["probability"]), MODEL.predict_proba({"a": -0.5, "b": 2, "g": "mid"}))
    assert "2 rows not scored: missing value in" in said and "1 row scored, with a note" in said


def test_a_larger_unit_is_noticed_too():
    with pytest.warns(logitkit.FitWarning, match="200 rows scored, with a note"):
        MODEL.predict_proba(NEW.assign(b=NEW.b / 1000))
    refused(["needs the column 'g'"], NEW[["a", "b"]], call=MODEL.predict_proba)


def test_parquet_keeps_types_and_several_classes_get_a_column_each(tmp_path):
    model = logitkit.fit(DATA, "kind ~ a + g").model
    NEW.to_parquet(tmp_path / "in.parquet")
    model.save_predictions(tmp_path / "in.parquet", tmp_path / "out.parquet")
    found = pd.read_parquet(tmp_path / "out.parquet")
    pd.testing.assert_frame_equal(found[list(NEW)], NEW)
    p = found[["probability_0", "probability_1", "probability_2"]].to_numpy()
    close(p, model.predict_proba(NEW))
    assert (found.prediction.astype(int) == p.argmax(axis=1)).all()


def test_a_probability_at_the_threshold_predicts_the_event():
    p = MODEL.predict_proba(NEW)
    found = MODEL.predict(NEW, threshold=p[0]).to_pandas().prediction
    assert ((found == 1) == (p >= p[0])).all()


def test_rows_without_names_are_taken_in_the_training_order(saved):
    x, y = numbers()
    model = logitkit.fit(x, y=y).model
    wanted = model.predict_proba(np.array([[1.0, 2, 0]]))
    for new in (
        [1, 2, 0],
        saved("1,2,0\n", "a.csv"),
        saved("1,2,0,1\n", "b.csv"),
        {"x3": 0, "x2": 2, "x1": 1},
    ):
        close(model.predict_proba(new), wanted)
    refused("4 columns", np.ones((2, 4)), call=model.predict_proba)


def test_intervals_match_statsmodels():
    x = model_matrix("a + log(b) + g", DATA)
    reference = sm.GLM(DATA.y, x, sm.families.Binomial()).fit(tol=1e-13)
    found = MODEL.predict(DATA, interval=True, level=0.9).to_pandas()
    close(found[["lower", "upper"]], reference.get_prediction(x).conf_int(alpha=0.1), 1e-6)
    refused(
        "interval=True",
        NEW,
        interval=True,
        call=logitkit.fit(DATA, "y ~ a", penalty="l2").model.predict,
    )


@pytest.mark.parametrize("target", ["y", "kind"])
def test_reasons_add_up_to_the_log_odds(target):
    model = logitkit.fit(DATA, f"{target} ~ a*g + spline(b, 3) + h", offset="shift").model
    found, p = model.predict(NEW, explain=2).to_pandas(), model.predict_proba(NEW)
    close(found.log_odds, logit(p) if target == "y" else np.diff(np.log(np.sort(p)[:, -2:]))[:, 0])
    close(
        found.baseline + found.reason_1_log_odds + found.reason_2_log_odds + found.other_reasons,
        found.log_odds,
        0,
        1e-12,
    )
    assert (found.reason_1_log_odds.abs() >= found.reason_2_log_odds.abs()).all()


def test_a_reason_is_the_distance_from_the_average_row():
    found = MODEL.predict(DATA, explain=9).to_pandas()
    close(found.baseline, found.log_odds.mean())
    own = found.reason_1 == "a"
    close(found.reason_1_log_odds[own], MODEL.estimates[1] * (DATA.a - DATA.a.mean())[own])


def test_evaluate_matches_scikit_learn(cli):
    MODEL.save("m.json")
    NEW.to_csv("new.csv")
    costs = ["--false-positive-cost", 1, "--false-negative-cost", 4]
    found = json.loads(
        cli("evaluate", "m.json", "new.csv", "--json", "--report", "r.html", *costs)[1]
    )
    p = MODEL.predict_proba(NEW)
    scorers = {
        "log_loss": metrics.log_loss, "brier": metrics.brier_score_loss,
        "auc": metrics.roc_auc_score, "average_precision": metrics.average_precision_score,
    }  # fmt: skip
    close(
        [found["metrics"][name] for name in scorers],
        [score(NEW.y, p) for score in scorers.values()],
    )
    confusion = metrics.confusion_matrix(NEW.y, p >= 0.2)
    assert (found["threshold"], found["metrics"]["confusion"]) == (0.2, confusion.tolist())
    close(found["cost"], (confusion[0, 1] + 4 * confusion[1, 0]) / 200)
    close(
        [group["observed"] for group in found["calibration"]],
        NEW.y.to_numpy()[p.argsort()].reshape(10, -1).mean(axis=1),
    )


def test_evaluate_accounts_for_every_row():
    new = NEW.assign(g=NEW.g.mask(NEW.index < 3, "other"), y=NEW.y.mask(NEW.index == 9))
    found = logitkit.evaluate(MODEL, new)
    assert found.to_dict()["rows"] == {"read": 200, "used": 196}
    assert "3 rows not scored" in found.summary() and "1 row left out" in found.summary()
    refused(
        ["row 6", "classes"],
        MODEL,
        NEW.assign(y=NEW.y.mask(NEW.index == 5, 2)),
        call=logitkit.evaluate,
    )
    assert logitkit.evaluate(MODEL, NEW[NEW.y == 1]).results.metrics.auc is None


@pytest.mark.parametrize("options", [{"frequency_weights": "w"}, {"trials": "w"}])
def test_evaluating_the_training_rows_gives_the_training_metrics(options):
    fit = logitkit.fit(DATA, "y ~ a + g", **options)
    close(logitkit.evaluate(fit.model, DATA).results.metrics.log_loss, fit.results.metrics.log_loss)


def test_workbooks_and_json_lines_are_scored_to_csv(tmp_path):
    NEW.to_excel(tmp_path / "new.xlsx", index=False)
    NEW.to_json(tmp_path / "new.jsonl", orient="records", lines=True, double_precision=15)
    for name in ("new.xlsx", "new.jsonl"):
        MODEL.save_predictions(tmp_path / name, tmp_path / "out.csv")
        found = pd.read_csv(tmp_path / "out.csv")
        pd.testing.assert_frame_equal(found[list(NEW)], NEW)
        close(found.probability, MODEL.predict_proba(NEW))


def reasons_by_variable(model, frame):
    table = model.predict(frame, explain=9).to_pandas()
    count = len(model.equation.inputs)
    names = table[[f"reason_{k + 1}" for k in range(count)]].to_numpy().argsort(axis=1)
    parts = table[[f"reason_{k + 1}_log_odds" for k in range(count)]].to_numpy()
    close(parts.sum(axis=1) + table.baseline, table.log_odds, 1e-7, 1e-7)
    return np.take_along_axis(parts, names, axis=1)


@pytest.mark.parametrize(
    "formula",
    ["y ~ a*b", "y ~ a*b*g", "kind ~ g*a + g:a^2 + a^2", "y ~ b*a + g*spline(a, 3)", "y ~ g + g:a"],
)
def test_reasons_depend_on_no_origin_reference_or_solver(formula):
    frame, moved = study(), study().assign(a=lambda f: f.a + 25, b=lambda f: f.b - 5)
    wanted = reasons_by_variable(logitkit.fit(frame, formula).model, frame)
    for options in (
        {"reference": "g=top" if "g" in formula else ()},
        {"penalty": logitkit.Penalty(0, 1e-15)},
    ):
        close(
            reasons_by_variable(logitkit.fit(moved, formula, **options).model, moved),
            wanted,
            0,
            1e-4,
        )


def test_an_interaction_is_shared_about_the_means():
    frame = study()
    fit, (a, b) = logitkit.fit(frame, "y ~ a*b"), (frame[n] - frame[n].mean() for n in "ab")
    _, slope, _, both = fit.estimates
    wanted = (slope + both * frame.b.mean()) * a + both * (a * b - (a * b).mean()) / 2
    close(reasons_by_variable(fit.model, frame)[:, 0], wanted, 1e-7, 1e-12)


def test_a_row_with_no_score_is_not_counted_as_scored():
    model = logitkit.fit(study(), "y ~ a + b").model
    with pytest.warns(logitkit.FitWarning, match="^1 row not scored: .* b. 1 row scored, with a"):
        model.predict_proba({"a": [1e3, 1e3], "b": [np.nan, 5]})
