"""Cells that typed sources hold, and the order of labels."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import close, may_skip_rows, study

import logitkit


@pytest.mark.parametrize("word", ["NA", "n/a", "?"])
@may_skip_rows
def test_a_declared_level_that_looks_like_a_gap_is_a_level(word, tmp_path):
    frame = study()[["a", "g", "y"]]
    frame.loc[:4, "g"] = None
    wanted = logitkit.fit(frame).model.predict_proba(frame)
    frame["g"] = frame.g.replace("mid", word)
    declared = frame.astype({"g": "category"}).assign(
        y=pd.Categorical.from_codes(frame.y, [word, "x"])
    )
    declared.to_parquet(tmp_path / "t.parquet")
    frame.to_csv(tmp_path / "new.csv")
    polars = pl.from_pandas(frame).cast({"g": pl.Categorical})
    for data in (declared, tmp_path / "t.parquet", polars):
        model = logitkit.fit(data).model
        assert model.results.rows.used == 495
        close(model.predict_proba(tmp_path / "new.csv"), wanted)
    assert logitkit.fit(frame).results.rows.used < 400


@pytest.mark.parametrize("kind", [pa.int64(), pa.uint64(), pa.decimal128(20, 0)])
def test_long_ids_beside_a_gap_stay_apart(kind):
    frame = study()
    ids = pa.array([None, *(2**60 + int(k) for k in frame.site[1:])], kind)
    table = pa.table({"a": frame.a, "id": ids, "y": frame.y})
    assert logitkit.fit(table, "y ~ a", cluster="id").results.clusters == 35
    assert len(logitkit.fit(table, "y ~ C(id)").terms) == 35


def test_int96_timestamps_do_not_wrap(tmp_path):
    frame = study()
    days = np.datetime64("2020-01-01", "us") + (frame.a * 300).to_numpy().astype("timedelta64[D]")
    days[:3], days[3:6] = np.datetime64("9999-12-31"), np.datetime64("1500-01-01")
    table = pa.table({"until": days, "y": frame.y})
    pq.write_table(table, tmp_path / "t.parquet", use_deprecated_int96_timestamps=True)
    close(*(logitkit.fit(data, "y ~ until").estimates for data in (tmp_path / "t.parquet", table)))


@pytest.mark.parametrize(
    "labels",
    [
        ["0-39", "40-79", "120+"],
        ["stage 2", "Stage 10", "stage 10b"],
        ["<18", "18-64", "65 - 99", ">=100", "unknown"],
        ["Under $5,000", "$5,000-$24,999", "$100,000+"],
        ["age < 40", "age 40-59", "age over 59"],
        ["(-inf, -20]", "(-20,-5]", "(-5,100]", "(100,200]", "(200,1e+03]"],
        ["0.25 mg", "0.5 mg", "10 mg"],
        ["a2", "a10", "b1", "north", "north-east"],
    ],
    ids=lambda labels: labels[0],
)
def test_labels_sort_by_their_numbers(labels):
    frame = study().assign(g=lambda f: np.array(labels)[f.site % len(labels)])
    assert logitkit.fit(frame, "y ~ g - 1").terms == [f"g={label}" for label in labels]
    assert logitkit.fit(frame, "g ~ a", na="none").classes == labels


def test_numbers_in_two_classes_do_not_choose_the_event():
    frame = study().assign(y=lambda f: np.where(f.y, ">50K", "<=50K"), stage=lambda f: f.flag)
    frame["stage"] = frame.stage.map({0: "stage 2", 1: "stage 10"})
    assert logitkit.fit(frame, "stage ~ a").classes == ["stage 10", "stage 2"]
    fit = logitkit.fit(frame, "y ~ stage")
    assert (fit.classes[1], fit.terms[1]) == (">50K", "stage=stage 10")
