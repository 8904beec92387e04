"""Python as people expect it."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from support import EXAMPLES, close, numbers, refused, study

import logitkit

X, CODES = numbers()


@pytest.mark.parametrize("labels", [[0, 1], [-1.0, 1.0], [False, True], ["no", "yes"], ["0", "1"]])
def test_predictions_are_labels_of_their_own_type(labels, tmp_path):
    fit = logitkit.fit(X, np.array(labels)[CODES])
    wanted = np.array(labels)[np.where(fit.predict_proba(X) >= 0.5, 1, 0)]
    fit.model.save(tmp_path / "model.json")
    column = logitkit.load(tmp_path / "model.json").predict(X)["prediction"].to_pylist()
    for found in (fit.predict(X)["prediction"].to_pylist(), column):
        assert found == wanted.tolist()
        assert type(found[0]) is type(labels[0])


def test_a_table_shows_as_one_and_goes_into_other_libraries():
    fit = logitkit.fit(X, CODES)
    table = fit.tables["coefficients"]
    assert "Intercept" in repr(table) and "pyarrow" not in repr(table)
    for frame in (table.to_pandas(), pl.DataFrame(table), pa.table(table)):
        close(np.array(frame["estimate"]), fit.estimates)
    assert repr(fit.model.predict(X)).endswith("300 rows.")


def test_a_frame_whose_names_are_its_first_row_is_refused():
    text = (EXAMPLES / "admissions.csv").read_text().partition("\n")[2]
    refused("header=None", pd.read_csv(io.StringIO(text)))
    assert logitkit.fit(pd.read_csv(io.StringIO(text), header=None)).results.rows.used == 120


@pytest.mark.parametrize("keyword", ["C", "alpha"])
def test_another_librarys_keyword_gets_the_way_to_say_it(keyword):
    with pytest.raises((logitkit.InputError, TypeError), match="strength="):
        logitkit.fit(X, CODES, **{keyword: 1})


def test_help_fits_a_screen_and_the_rest_is_a_flag_away(cli):
    short, whole = (cli("fit", flag)[1] for flag in ("--help", "--help-all"))
    assert len(short.splitlines()) <= 24 and "--help-all" in short
    assert "--survey-strata" in whole


def test_a_class_is_named_as_it_is_written_in_the_count_of_rows():
    frame = study().assign(y=lambda frame: frame.y.map({0: "alive and well", 1: "dead"}))
    assert "(alive and well: " in str(logitkit.fit(frame, "y ~ a").summary())
