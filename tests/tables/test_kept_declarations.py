"""What a file or a frame declares is kept, and ordinary exports are not refused."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pyreadstat
import pytest
from support import close, refused, study

import logitkit
from logitkit.tables.io.arrays import convert_column

SAVED = Path(__file__).parent / "saved"
FRAME = study()[["a", "g", "y"]].round(3)
RANKED = FRAME.assign(g=pd.Categorical(FRAME.g, ["top", "none", "low", "mid"], ordered=True))


@pytest.mark.parametrize("write", [pyarrow.parquet.write_table, pyarrow.feather.write_feather])
def test_a_tibbles_factor_keeps_its_order(write, tmp_path):
    """R's arrow writes a tibble with no metadata, and a factor with codes of one byte."""
    factor = pa.DictionaryArray.from_arrays(RANKED.g.cat.codes, list(RANKED.g.cat.categories))
    path = tmp_path / ("t.parquet" if write is pyarrow.parquet.write_table else "t.feather")
    write(pa.table({"g": factor, "y": FRAME.y}), path)
    assert logitkit.fit(path).terms[1:] == ["g=low", "g=mid"]


def test_polars_feather_files_are_read(tmp_path):
    pl.from_pandas(FRAME).write_ipc(tmp_path / "t.feather")
    close(logitkit.fit(tmp_path / "t.feather").estimates, logitkit.fit(FRAME).estimates)


@pytest.mark.parametrize("orient", ["table", "index", "columns"])
@pytest.mark.parametrize("index", [FRAME.index, FRAME.index.map("id{}".format)])
def test_json_from_pandas_is_the_frame(orient, index, tmp_path):
    RANKED.set_axis(index).to_json(tmp_path / "t.json", orient=orient)
    wanted = logitkit.fit(RANKED if orient == "table" else FRAME, "y ~ a + g")
    close(logitkit.fit(tmp_path / "t.json", "y ~ a + g").estimates, wanted.estimates)


def test_an_r_frames_levels_labels_and_encoding_are_kept(saved):
    terms = ["Intercept", "dose", "grade=mid", "grade=high", "sex=Male", "town=Zürich"]
    content = (SAVED / "declared.rds").read_bytes()
    assert logitkit.fit(SAVED / "declared.rds", target="y").terms == terms
    # The same file, as R would have written it under Windows' Western code page.
    for text, encoded in [
        ("UTF-8", b"CP1252"),
        *((t, t.encode("cp1252")) for t in ("Köln", "Zürich")),
    ]:
        old, new = (len(each).to_bytes(4, "big") + each for each in (text.encode(), encoded))
        content = content.replace(old, new)
    assert logitkit.fit(saved(content, "windows.rds"), target="y").terms == terms


def test_a_repeated_name_in_an_r_frame_matters_only_where_it_is_used():
    path = SAVED / "repeated_name.RData"
    refused(["'dose'", "duplicate"], path, "y ~ dose")
    assert logitkit.fit(path, "y ~ age").converged
    first = logitkit.fit(path, "y ~ first", names="first,age,second,y").estimates
    close(first, logitkit.fit(SAVED / "declared.rds", "y ~ dose").estimates)


@pytest.mark.parametrize(("display", "is_date"), [("DTHCAUS.", False), ("DTDATE9.", True)])
def test_only_sass_own_formats_are_dates(display, is_date, tmp_path):
    frame = FRAME[["a", "y"]].assign(cause=FRAME.index % 3 * 1.0)
    pyreadstat.write_xport(frame, tmp_path / "t.xpt", variable_format={"cause": display})
    assert ("cause" in logitkit.fit(tmp_path / "t.xpt", target="y").results.left_out) == is_date


@pytest.mark.parametrize(
    ("condition", "levels"),
    [("g >= 'low'", ["low", "mid"]), ("'low' > g", ["top"]), ("g <= 'none'", ["top"])],
)
def test_an_ordered_category_can_be_compared(condition, levels):
    wanted = logitkit.fit(FRAME.assign(x=FRAME.g.isin(levels) * 1), "y ~ x").estimates
    close(logitkit.fit(RANKED, f"y ~ I({condition})").estimates, wanted)
    by_option = logitkit.fit(FRAME, f"y ~ I({condition})", levels="g=top,none,low,mid")
    close(by_option.estimates, wanted)
    assert (
        logitkit.fit(RANKED, "y ~ a", where=condition).results.rows.used
        == FRAME.g.isin(levels).sum()
    )
    refused("levels=", FRAME, f"y ~ I({condition})")


def test_qualtricss_ticked_choices_are_levels_and_its_typed_numbers_are_numbers(saved):
    ids = ['"{""ImportId"":""' + each + '""}"' for each in ("QID1", "QID2_TEXT", "QID3")]
    choices, typed = np.resize(["1", "2", "1,2", "2"], 500), np.resize(["1,5", "2", "0,25"], 500)
    lines = [f'"{c}","{t}",{y}' for c, t, y in zip(choices, typed, FRAME.y, strict=True)]
    path = saved("\n".join(["Q1,Q2,Q3", "Which?,How much?,Agree?", ",".join(ids), *lines]))
    assert sorted(logitkit.fit(path).terms[1:]) == ["Q1=1,2", "Q1=2", "Q2"]


def test_a_surveymonkey_export_of_only_matrix_questions(saved):
    lines = [f"{9000 + k},{k % 5},{y}" for k, y in enumerate(FRAME.y)]
    path = saved("\n".join(["Respondent ID,Rate us,", ",Speed,Price", *lines]))
    assert logitkit.fit(path).terms == ["Intercept", "Rate us - Speed"]


def test_redcaps_status_columns_may_share_their_name(saved):
    status = np.resize(["Complete", "Incomplete"], 500)
    frame = FRAME.assign(u=status, v="Complete").rename(columns=dict.fromkeys("uv", "Complete?"))
    path = saved(frame.to_csv(index=False))
    assert "a" in logitkit.fit(path, target="y").terms
    refused("duplicate", path, "y ~ `Complete?`")


def test_a_stray_cell_beside_the_table_is_passed_over_but_a_shifted_row_is_not(saved, tmp_path):
    book, wanted = openpyxl.Workbook(), logitkit.fit(FRAME).estimates
    for row in [list(FRAME), *FRAME.to_numpy().tolist()]:
        book.active.append(row)
    book.active["D400"] = "check this"
    book.save(tmp_path / "t.xlsx")
    close(logitkit.fit(tmp_path / "t.xlsx").estimates, wanted)
    lines = [line + "," for line in FRAME.to_csv(index=False).splitlines()]
    close(
        logitkit.fit(
            saved("\n".join([*lines[:399], lines[399] + "check", *lines[400:]]))
        ).estimates,
        wanted,
    )
    refused("line 400", saved("\n".join([*lines[:399], "1," + lines[399], *lines[400:]])))


MIDNIGHTS = pd.date_range("2024-02-01", periods=4, freq="MS", tz="Europe/Berlin").repeat(125)


@pytest.mark.parametrize(
    "times",
    [MIDNIGHTS, MIDNIGHTS.map(pd.Timestamp.isoformat), MIDNIGHTS.tz_localize(None).to_period("M")],
)
def test_rows_are_chosen_by_their_own_calendar(times):
    frame = FRAME.assign(t=times)
    fit = logitkit.fit(frame, "y ~ a", where="t >= '2024-04-01'")
    assert fit.results.rows.used == 250
    months = [row["group"] for row in logitkit.evaluate(fit, frame, by="t").to_dict()["by"]]
    assert months == ["2024-02", "2024-03", "2024-04", "2024-05"]


def test_a_term_compares_zoned_times_with_an_instant():
    frame = FRAME.assign(t=MIDNIGHTS, late=FRAME.index >= 250)
    refused("have a zone", frame, "y ~ I(t >= '2024-04-01')")
    instant = "t >= '2024-04-01 00:00+02:00'"
    close(
        logitkit.fit(frame, f"y ~ I({instant})").estimates,
        logitkit.fit(frame, "y ~ late").estimates,
    )
    assert logitkit.fit(frame, "y ~ a", where=instant).results.rows.used == 250


def test_periods_in_a_file_are_dates_before_pandas_is_imported(tmp_path):
    FRAME.assign(t=MIDNIGHTS.tz_localize(None).to_period("Q")).to_parquet(tmp_path / "t.parquet")
    command = [
        "-m",
        "logitkit",
        "fit",
        tmp_path / "t.parquet",
        "y ~ a",
        "--where",
        "t >= '2024-04-01'",
    ]
    assert b"250 used" in subprocess.run([sys.executable, *command], capture_output=True).stdout


@pytest.mark.parametrize("index", [FRAME.index[::-1], FRAME.index.map("id{}".format)])
def test_a_frames_index_is_kept(index):
    frame = FRAME.assign(a=FRAME.a.mask(FRAME.index == 7, 30 - 60 * FRAME.y)).set_axis(index)
    fit = logitkit.fit(frame, diagnostics=True)
    assert fit.results.diagnostics.influential[0].row == f"index {index[7]}"
    some = frame[(frame.g == "mid") & (frame.a.abs() < 9)]
    predictions = fit.predict(some)
    assert predictions.to_pandas().index.equals(some.index)
    assert predictions[2:5].to_pandas().index.equals(some.index[2:5])


@pytest.mark.parametrize(
    "frequency", ["D", "h", "M", "2M", "Q", "Q-MAR", "Y", "Y-JUN", "W", "W-MON", "W-WED", "W-THU"]
)
def test_a_period_is_its_first_day(frequency):
    periods = pd.Series(pd.period_range("1968-11-27", periods=9, freq=frequency)).shift()
    days = (periods.dt.start_time - pd.Timestamp(0)) / pd.Timedelta(days=1)
    close(convert_column(periods).numbers, days)
