"""Codes for missing values: those that the user names, and those that are suspected."""

import numpy as np
import pytest
from support import close, may_skip_rows, refused, study

import logitkit

FRAME = study()[["a", "b", "y"]].round(2)
LONG = 1234567890123456701


@may_skip_rows
@pytest.mark.parametrize("form", ["frame", "nullable", "csv", "csv with words", "parquet"])
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ a + id", {"categorical": "id"}),
        ("y ~ a + I(id > 0):b", {}),
        ("y ~ a", {"cluster": "id"}),
    ],
)
def test_a_long_integer_code_does_not_match_its_neighbours(saved, form, formula, options):
    frame = FRAME.assign(id=LONG - 1 + np.arange(len(FRAME)) % 5)
    kept = frame[frame.id != LONG]
    nullable = frame.astype({"id": "Int64"})
    nullable.loc[1, "id"] = None
    source = {
        "frame": frame,
        "nullable": nullable,
        "csv": saved(frame.to_csv(index=False), "a.csv"),
        "csv with words": saved(nullable.to_csv(index=False, na_rep="null"), "b.csv"),
        "parquet": saved(frame.to_parquet(), "a.parquet"),
    }[form]
    fit = logitkit.fit(source, formula, na={"id": LONG}, **options)
    wanted = logitkit.fit(kept, formula, **options)
    assert fit.terms == wanted.terms
    close(fit.estimates, wanted.estimates, 1e-9)


@may_skip_rows
def test_a_long_integer_code_matches_the_float_that_it_was_stored_as(saved):
    frame = FRAME.assign(b=FRAME.b.mask(FRAME.index < 50, float(LONG)))
    wanted = logitkit.fit(FRAME[50:])
    for source in (frame, saved(frame.to_csv(index=False))):
        close(logitkit.fit(source, na={"b": LONG}).estimates, wanted.estimates, 1e-9)


@may_skip_rows
def test_one_message_has_the_codes_of_every_column():
    frame = FRAME.assign(a=FRAME.a.abs(), c=FRAME.a**2)[["a", "b", "c", "y"]]
    frame.loc[0:9, "a"], frame.loc[10:19, "b"] = -9, -8
    frame.loc[20:24, "c"], frame.loc[25:29, "c"] = -7, -9
    refused(["'a' has -9 in 10 rows", "'b' (-8) and 'c' (-9, -7)", 'na="-9,-8,-7"'], frame)
    close(logitkit.fit(frame, na="-9,-8,-7").estimates, logitkit.fit(frame[30:]).estimates, 1e-9)
