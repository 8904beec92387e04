"""Tables as SurveyMonkey, Qualtrics and pandas write them."""

import io
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from support import close, refused, study

import logitkit

STUDY = study().round(2)
FRAME = STUDY[["a", "b", "y"]]


def assert_same_fit(source, frame):
    fit, wanted = logitkit.fit(source), logitkit.fit(frame)
    assert fit.terms == wanted.terms
    close(fit.estimates, wanted.estimates, 1e-9)
    return fit


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_a_blank_checkbox_is_not_ticked(tmp_path, suffix):
    ticks = {"Car": STUDY.flag == 1, "N/A": STUDY.g == "top", "Boat": STUDY.index >= 400}
    boxes = [np.where(ticked, label, None) for label, ticked in ticks.items()]
    rows = [
        ["id", "a", "Own?", None, None, None, "y"],
        [None, "Open-Ended Response", *ticks, "Other (please specify)", "Response"],
        *zip(STUDY.index, STUDY.a, *boxes, [None] * len(STUDY), STUDY.y, strict=True),
    ]
    export, path = pd.DataFrame(rows), tmp_path / f"t.{suffix}"
    (export.to_csv if suffix == "csv" else export.to_excel)(path, index=False, header=False)
    columns = {f"Own? - {label}": ticked for label, ticked in ticks.items()}
    fit = assert_same_fit(path, pd.DataFrame({"a": STUDY.a, **columns, "y": STUDY.y}))
    assert "Read a blank as not ticked in 3 checkbox columns." in fit.results.notes


@pytest.mark.parametrize("empty", ["\n", ",,,\n"])
@pytest.mark.parametrize("import_ids", ["", '"{""ImportId"":""QID1""}",,,\n'])
def test_empty_rows_between_the_header_rows_of_qualtrics(saved, empty, import_ids):
    header = empty.join(["ResponseId,a,b,y\n", "Response ID,Your a,Your b,Buy?\n", import_ids])
    assert_same_fit(saved(header + FRAME.rename(index="R_{}".format).to_csv(header=False)), FRAME)


@pytest.mark.parametrize("index", [True, False])
@pytest.mark.parametrize("orient", ["split", "table"])
def test_json_that_pandas_wraps(saved, orient, index):
    assert_same_fit(saved(FRAME.to_json(orient=orient, index=index), "t.json"), FRAME)


def test_duplicate_names_in_split_json_are_refused(saved):
    frame = FRAME.set_axis(["a", "a", "y"], axis=1)
    refused("duplicate", saved(frame.to_json(orient="split"), "t.json"))


@pytest.mark.parametrize("options", [{}, {"indent": 4}, {"lines": True}])
def test_json_in_a_pipe_needs_no_format(monkeypatch, options):
    content = FRAME.to_json(orient="records", **options).encode()
    monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=io.BytesIO(content)))
    assert_same_fit("-", FRAME)
