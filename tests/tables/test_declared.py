"""What a file or a frame declares is believed, and nothing else is."""

import json
import struct
import zipfile
from pathlib import Path
from types import SimpleNamespace

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pyreadstat
import pytest
from support import close, may_separate, may_skip_rows, refused, study

import logitkit

SAVED = Path(__file__).parent / "saved"
FRAME = study()[["a", "b", "w", "y"]].round(2)
WORDED = FRAME.assign(y=np.where(FRAME.y, "won", "lost")).sort_values("y", ascending=False)


def same_fit(source, frame, formula=None, **options):
    fit, wanted = logitkit.fit(source, formula, **options), logitkit.fit(frame, formula)
    assert (fit.terms, fit.classes) == (wanted.terms, wanted.classes)
    close(fit.estimates, wanted.estimates, 1e-7, 1e-12)
    return fit


def test_the_order_of_first_appearance_is_no_order(tmp_path):
    arrow = pa.table({"a": WORDED.a, "y": pa.array(WORDED.y.tolist()).dictionary_encode()})
    pl.from_arrow(arrow).write_parquet(tmp_path / "t.parquet")
    pyarrow.feather.write_feather(arrow, tmp_path / "t.feather")
    (tmp_path / "parts").mkdir()
    for k, (_, part) in enumerate(WORDED.groupby("y", sort=False)):
        part.astype({"y": "category"}).to_parquet(tmp_path / "parts" / f"{k}.parquet", index=False)
    lazy = dd.from_pandas(WORDED.reset_index(drop=True), 4).astype({"y": "category"})
    sources = [arrow, arrow.to_pandas(types_mapper=pd.ArrowDtype), lazy]
    sources += [dd.read_parquet(tmp_path / "t.parquet"), *tmp_path.iterdir()]
    for source in sources:
        assert logitkit.fit(source, "y ~ a").classes == ["lost", "won"]
    grades = pa.array(study().g.tolist()).dictionary_encode()
    refused("levels=", pa.table({"a": FRAME.a, "g": grades}), ordinal=True)


def test_an_order_that_someone_chose_is_kept(tmp_path):
    chosen = WORDED.sort_values("y").astype({"y": pd.CategoricalDtype(["won", "lost"])})
    chosen.to_parquet(tmp_path / "t.parquet")
    chosen.to_feather(tmp_path / "t.feather")
    enum = pl.from_pandas(chosen).with_columns(
        pl.col("y").cast(pl.String).cast(pl.Enum(["won", "lost"]))
    )
    enum.write_parquet(tmp_path / "enum.parquet")
    for source in (chosen, pa.table(chosen), enum, dd.from_pandas(chosen, 3), *tmp_path.iterdir()):
        assert logitkit.fit(source, "y ~ a").classes == ["won", "lost"]


DAYS = 21_000 + 3 * np.arange(500)  # from 1960


@pytest.mark.parametrize(
    ("suffix", "display", "stored"),
    [
        ("dta", "%tdnn/dd/CCYY", DAYS),
        ("dta", "%-tdDD_Mon_CCYY", DAYS),
        ("dta", "%dD_m_Y", DAYS),
        ("dta", "%tcDDmonCCYY_HH:MM", DAYS * 86_400_000),
        ("sav", "MOYR8", (DAYS + 137_775) * 86_400),
        ("sav", "EDATE10", (DAYS + 137_775) * 86_400),
        ("xpt", "MONYY7", DAYS),
        ("xpt", "DTDATE9", DAYS * 86_400),
    ],
)
def test_dates_in_any_display_format(tmp_path, suffix, display, stored):
    write = getattr(pyreadstat, {"xpt": "write_xport"}.get(suffix, f"write_{suffix}"))
    write(
        FRAME.assign(seen=stored * 1.0), tmp_path / f"t.{suffix}", variable_format={"seen": display}
    )
    dates = pd.Timestamp("1960-01-01") + pd.to_timedelta(DAYS, "D")
    same_fit(
        tmp_path / f"t.{suffix}", FRAME.assign(seen=dates), "y ~ seen + I(seen >= '2020-01-01')"
    )
    numeric = logitkit.fit(FRAME.assign(seen=stored), "y ~ seen").model
    close(numeric.predict_proba(tmp_path / f"t.{suffix}"), numeric.predict_proba({"seen": stored}))


@pytest.mark.parametrize(("display", "first"), [("%tm", 720), ("%tq", 240), ("%tw", 3_120)])
def test_statas_periods_are_their_first_days(tmp_path, display, first):
    frame = FRAME.assign(seen=first - 2.0 + FRAME.w)
    pyreadstat.write_dta(frame, tmp_path / "t.dta", variable_format={"seen": display})
    fit = logitkit.fit(tmp_path / "t.dta", "y ~ a", where="seen == '2020-01-01'")
    assert fit.results.rows.used == (FRAME.w == 2).sum()


@pytest.mark.parametrize("display", ["TIME8", "DTIME11"])
def test_a_duration_does_not_wrap_at_midnight(tmp_path, display):
    pyreadstat.write_sav(
        FRAME.assign(b=FRAME.b * 86_400), tmp_path / "t.sav", variable_format={"b": display}
    )
    same_fit(tmp_path / "t.sav", FRAME)


@pytest.mark.parametrize(("text", "slot"), [("short", 4), ("x" * 20, 6), ("x" * 600, 79)])
def test_a_weighted_spss_file_asks_what_its_weights_are(tmp_path, text, slot):
    pyreadstat.write_sav(FRAME.assign(note=text)[["note", *FRAME]], path := tmp_path / "t.sav")
    content = path.read_bytes()
    path.write_bytes(content[:76] + struct.pack("<i", slot) + content[80:])
    refused(["'w'", "frequency_weights=", "sampling_weights=", "file_weights=False"], path)
    assert logitkit.fit(path, frequency_weights="w").results.rows.weight == FRAME.w.sum()
    assert logitkit.fit(path, file_weights=False).terms == ["Intercept", "a", "b"]


def test_sas_labels_are_found_by_their_formats_name(tmp_path, monkeypatch):
    pyreadstat.write_xport(FRAME, tmp_path / "t.xpt", variable_format={"w": "SIZEF8"})
    (tmp_path / "formats.sas7bcat").write_text("damaged")
    assert "formats.sas7bcat cannot be read" in " ".join(
        same_fit(tmp_path / "t.xpt", FRAME).results.notes
    )
    catalogue = SimpleNamespace(value_labels={"SIZEF": {1: "s", 2: "m", 3: "l"}})
    monkeypatch.setattr(pyreadstat, "read_sas7bcat", lambda *_, **__: (None, catalogue))
    assert logitkit.fit(tmp_path / "t.xpt", "y ~ w").terms == ["Intercept", "w=m", "w=l"]


@pytest.mark.parametrize(
    ("formula", "as_numbers"),
    [
        ("y ~ I(w >= 2)", "y ~ I(w >= 2)"),
        ("y ~ I(w >= 'Fair')", "y ~ I(w >= 2)"),
        ("y ~ I(w == 'good' or w < 2)", "y ~ I(w != 2)"),
        ("y ~ cut(w, 3) + log(w)", "y ~ cut(w, 3) + log(w)"),
        ("y ~ w + a:I(w > 1)", "y ~ C(w) + a:I(w > 1)"),
        ("I(w >= 3) ~ a", "I(w >= 3) ~ a"),
    ],
)
def test_a_labelled_scale_is_compared_by_its_codes(tmp_path, formula, as_numbers):
    labels = {"w": {1: "poor", 2: "fair", 3: "good"}}
    pyreadstat.write_dta(FRAME, path := tmp_path / "t.dta", variable_value_labels=labels)
    fit, wanted = logitkit.fit(path, formula), logitkit.fit(FRAME, as_numbers)
    close(fit.model.predict_proba(path), wanted.model.predict_proba(FRAME))
    assert logitkit.fit(path, "y ~ w", where="w > 1").terms == ["Intercept", "w=good"]


@pytest.mark.parametrize("separator", [",", "\t", " ", ", "])
def test_arff_is_typed_by_its_declarations(saved, separator):
    head = """@relation r % a comment
@attribute count integer % another
@attribute seen date "dd.MM.yy 'at' HH:mm"
@attribute zip string
@attribute y {lost, won} % and another
@data
"""
    seen = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(500) % 90 * 7, "h")
    frame = WORDED.assign(count=WORDED.w, seen=seen, zip=pd.Categorical(np.arange(500) % 3))
    rows = [
        separator.join([f"00{r.w}", f"'{r.seen:%d.%m.%y at %H:%M}'", str(r.zip), r.y])
        + " % it's 5%" * (k % 2)
        for k, r in enumerate(frame.itertuples())
    ]
    same_fit(saved(head + "\n".join(rows), "t.arff"), frame, "y ~ count + seen + zip")
    refused(["'count'", "line 7"], saved(head + rows[0].replace("00", "x", 1), "t.arff"))


def test_arff_levels_may_hold_a_bare_percent_sign(saved):
    head = "@attribute dose {5%, 10%}\n@attribute y {0,1}\n@data\n"
    rows = [f"{['5%', '10%'][w % 2]},{y} % fine" for w, y in zip(FRAME.w, FRAME.y, strict=True)]
    assert logitkit.fit(saved(head + "\n".join(rows), "t.arff")).terms == ["Intercept", "dose=10%"]


@may_skip_rows
def test_a_column_of_lists_is_a_term_for_each_place(tmp_path, cli):
    x = FRAME[["a", "b"]].to_numpy(copy=True)
    x[3] = np.nan
    lists, y = [None if k == 3 else row for k, row in enumerate(x.tolist())], FRAME.y.to_numpy()
    fixed = pa.array(lists, pa.list_(pa.float32(), 2))
    pq.write_table(pa.table({"v": lists, "y": y}), tmp_path / "t.parquet")
    pyarrow.feather.write_feather(pa.table({"v": fixed, "y": y}), tmp_path / "t.feather")
    pd.DataFrame({"v": lists, "y": y}).to_json(tmp_path / "t.jsonl", orient="records", lines=True)
    frames = [pd.DataFrame({"v": list(x), "y": y}), pl.DataFrame({"v": fixed, "y": y})]
    wanted = logitkit.fit(x, y=y)
    for source in (*frames, {"v": x, "y": y}, *tmp_path.iterdir()):
        for formula in (None, "y ~ v"):
            fit = logitkit.fit(source, formula, out=tmp_path / "m.json")
            assert fit.terms == ["Intercept", "v[1]", "v[2]"]
            close(fit.model.predict_proba(source), wanted.model.predict_proba(x))
    for name in ("t.parquet", "t.jsonl"):
        assert cli("predict", "m.json", name)[1].startswith(
            f'v,y,probability,prediction,note\n"{lists[0]}"'
        )
    assert logitkit.fit(frames[0], "y ~ `v[2]`", where="`v[1]` > 0").terms[1:] == ["v[2]"]
    refused("3 numbers", {"v": [[1, 2, 3]]}, call=fit.model.predict)
    refused("as it stands", frames[0], "y ~ log(v)")
    refused(["2 numbers", "row 500"], {"v": [*x[:-1].tolist(), [1.0]], "y": y})


def test_other_lists_and_objects_are_never_fitted():
    things = pl.Series("thing", [object() for _ in range(500)], pl.Object)
    frame = pl.from_pandas(FRAME).with_columns(things, tags=pl.Series([["x"], ["x", "z"]] * 250))
    assert logitkit.fit(frame, target="y").results.left_out.keys() == {"thing", "tags"}
    for name in ("thing", "tags"):
        refused([name, "lists or objects"], frame, f"y ~ {name}")
    same_fit(
        pl.DataFrame([pl.Series("a", FRAME.a.tolist(), pl.Object), frame["y"]]), FRAME, "y ~ a"
    )


@pytest.mark.parametrize("name", ["licensed_drivers.csv", "readmissions.csv", "_2024.csv"])
def test_a_table_is_not_skipped_for_its_name(tmp_path, name):
    (tmp_path / "parts").mkdir()
    with zipfile.ZipFile(tmp_path / "t.zip", "w") as archive:
        archive.writestr(name, FRAME.to_csv(index=False))
        archive.writestr("LICENSE.txt", "Free")
    same_fit(tmp_path / "t.zip", FRAME)
    FRAME[:99].to_csv(tmp_path / "parts" / name, index=False)
    FRAME[99:].to_csv(tmp_path / "parts" / "rest.csv", index=False)
    same_fit(tmp_path / "parts", FRAME)


@may_separate
def test_rs_files_keep_their_factors_dates_and_labels(cli, saved):
    frame = pd.read_csv(SAVED / "frame.csv", parse_dates=["day", "at"])
    frame["stage"] = pd.Categorical(frame.stage, ["late", "early"])
    frame["grade"] = pd.Categorical(frame.grade, ["low", "mid", "high"], ordered=True)
    formula = "y ~ dose + count + note + on + stage + grade + day + at + wait"
    same_fit(SAVED / "frame.rds", frame, formula)
    same_fit(SAVED / "frames.RData", frame, formula, sheet="d")
    assert logitkit.fit(SAVED / "frame.rds", "grade ~ dose", ordinal=True).classes[1] == "mid"
    assert "health=good" in cli("fit", SAVED / "frame.rds", "y ~ health")[1]
    refused(["Refused", "na="], SAVED / "frame.rds", "y ~ I(health > 1)")
    refused(["'d' and 'other'", "sheet="], SAVED / "frames.RData")
    refused("Cannot read", saved(b"X\n\0\0\0\3 and no more", "t.rds"))


@pytest.mark.parametrize(
    "options", [{"orient": "records"}, {"orient": "records", "indent": 2}, {}, {"indent": 1}]
)
def test_json_as_rows_or_as_columns(saved, options):
    same_fit(saved(FRAME.to_json(**options), "t.json"), FRAME)


def test_other_json(saved):
    rows = FRAME.to_dict("records")
    for content in (FRAME.to_dict("list"), {"data": rows}):
        same_fit(saved(json.dumps(content).encode("utf-8-sig"), "t.json"), FRAME)
    same_fit(saved("\n".join(map(json.dumps, rows)), "t.json"), FRAME)
    refused("Item 2", saved(json.dumps([rows[0], 5]), "t.json"))
    refused("Cannot read", saved(json.dumps(rows)[:-9], "t.json"))


def test_arrows_stream_and_empty_file(tmp_path):
    with pa.ipc.new_stream(tmp_path / "t.arrow", pa.table(FRAME).schema) as writer:
        writer.write_table(pa.table(FRAME), 70)
    same_fit(tmp_path / "t.arrow", FRAME)
    FRAME[:0].to_feather(tmp_path / "t.feather")
    refused("empty", tmp_path / "t.feather")
