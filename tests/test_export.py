"""predict, SQL in real databases and ONNX in onnxruntime agree, on random models and rows."""

import os
import sqlite3
from contextlib import closing

import duckdb
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import psycopg
import pytest
from support import close, study

import logitkit

ODD = 'o\'dd "name"; -- %s \\'
LABELS = ["it's", 'say "hi"', "back\\slash", "北京", "'); DROP TABLE t; --", "100%", "plain"]
TERMS = [
    "a", "b^2 + b", f"`{ODD}`", "log(b)", "log(a + 9):flag", "spline(b, 4)", "spline(a, 3):g", "g",
    f"g*`{ODD}`", "C(w)", "C(w):a", "year + year^2", "day", "yes", "g:a:b", "C(site)",
]  # fmt: skip


def rows(seed, count):
    rng, frame = np.random.default_rng(seed), study(seed, count)
    frame[ODD] = frame.h.map(dict(zip("pqrstuv", LABELS, strict=True)))
    frame["year"], frame["yes"] = rng.integers(2000, 2020, count), rng.random(count) < 0.5
    frame["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(400, size=count), "D")
    frame.loc[rng.integers(count, size=9), "g"] = "Top "
    for name in ("a", "b", "g", "w", ODD):
        frame[name] = frame[name].mask(rng.random(count) < 0.04)
    return frame


def case(seed):
    """A model, and new rows with gaps, unseen levels and extreme values."""
    rng = np.random.default_rng(seed)
    terms = " + ".join({TERMS[seed % len(TERMS)]: 0} | dict.fromkeys(rng.choice(TERMS, 3)))
    options = {
        "missing": rng.choice(["drop", "impute"]), "min_level_count": int(rng.choice([0, 60])),
        "offset": "shift" if rng.random() < 0.3 else None, "covariance": False,
    } | ({"penalty": "l1", "strength": 0.01} if rng.random() < 0.3 else {})  # fmt: skip
    model = logitkit.fit(
        rows(seed, 450), f"{rng.choice(['y', 'y', 'kind'])} ~ {terms}", **options
    ).model
    new = rows(seed + 1000, 450)[:80]
    new.loc[0, ["g", ODD]], new.loc[1, "w"], new.loc[2, "b"], new.loc[3, "a"] = (
        "unseen",
        7,
        -1,
        np.inf,
    )
    new.loc[4, "a"], new.loc[5, "a"], new.loc[6, "b"], new.loc[7, "g"] = 1e5, -1e5, 1e4, ""
    return model, new, model.predict_proba(new).reshape(80, -1)


def connect(dialect):
    if dialect != "postgres":
        return {"sqlite": sqlite3, "duckdb": duckdb}[dialect].connect(":memory:")
    if not os.environ.get("LOGITKIT_TEST_POSTGRES"):
        pytest.skip("LOGITKIT_TEST_POSTGRES names no server; .ci/run starts one")
    return psycopg.connect(os.environ["LOGITKIT_TEST_POSTGRES"], cursor_factory=psycopg.RawCursor)


@pytest.mark.parametrize("dialect", ["sqlite", "duckdb", "postgres"])
def test_sql_agrees_with_predict(dialect):
    for seed in range(32):
        model, new, wanted = case(seed)
        new = new.assign(day=new.day.dt.strftime("%Y-%m-%d")).reset_index()
        kinds = {"f": "DOUBLE PRECISION", "i": "INTEGER", "b": "BOOLEAN"}
        columns = (
            f'''"{name.replace('"', '""')}" {kinds.get(new[name].dtype.kind, "TEXT")}'''
            for name in new
        )
        marks = ", ".join(
            f"${k + 1}" if dialect == "postgres" else "?" for k in range(new.shape[1])
        )
        with closing(connect(dialect)) as database:
            cursor = database.cursor()
            cursor.execute(f'CREATE TEMPORARY TABLE "new rows" ({", ".join(columns)})')
            cursor.executemany(
                f'INSERT INTO "new rows" VALUES ({marks})',
                new.astype(object).where(new.notna(), None).to_numpy().tolist(),
            )
            found = cursor.execute(model.to_sql(dialect, "new rows")).fetchall()
            assert cursor.description[-1][0].startswith("probability")
        found = np.array(
            [row[-wanted.shape[1] :] for row in sorted(found, key=lambda row: row[0])], float
        )
        close(found, wanted, 1e-9, 1e-300)


def test_onnx_agrees_with_predict():
    unscored = 0
    for seed in range(32):
        model, new, wanted = case(seed)
        onnx.checker.check_model(onnx.load_from_string(model.to_onnx()), full_check=True)
        session = onnxruntime.InferenceSession(model.to_onnx())
        new["day"] = (new.day - pd.Timestamp(0)).dt.days
        feed = {
            each.name: new[each.name].to_numpy(float)
            if "double" in each.type
            else new[each.name].fillna("").astype(str).to_numpy(object)
            for each in session.get_inputs()
        }
        close(np.transpose(session.run(None, feed)), wanted, 1e-9, 1e-300)
        unscored += np.isnan(wanted[:, 0]).sum()
    assert 32 < unscored < 32 * 30


def test_sqlite_does_not_take_text_for_zero():
    model = logitkit.fit(study(), "y ~ a").model
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript(
            "CREATE TABLE data (a TEXT); INSERT INTO data VALUES ('1.5'), (''), ('NA')"
        )
        found = [row[-1] for row in database.execute(model.to_sql())]
    assert found == [pytest.approx(model.predict_proba([1.5])[0]), None, None]


def test_exports_use_the_names_and_types_of_the_training_table():
    frame = study().assign(code=lambda f: np.float32(f.w / 10)).rename(columns={"a": "Age  (yrs) "})
    model = logitkit.fit(frame, "y ~ `Age (yrs)` + C(code)").model
    found = duckdb.from_df(frame).query("rows", model.to_sql("duckdb", "rows")).df().probability
    close(found, model.predict_proba(frame), 1e-9)
    assert onnx.load_from_string(model.to_onnx()).graph.input[0].name == "Age  (yrs) "
