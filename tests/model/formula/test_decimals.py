"""A number means the decimal that its user sees."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from support import close, may_separate, refused, study

import logitkit
from logitkit.engine.linalg.decimals import widen


def used(frame, where, **options):
    return logitkit.fit(frame, "y ~ a", where=where, covariance=False, **options).results.rows.used


def test_a_float32_is_widened_to_what_it_prints_as():
    rng = np.random.default_rng(0)
    bits = rng.integers(2**32, size=60_000, dtype=np.uint32).view(np.float32)
    typed = rng.integers(10**7, size=60_000) / 10.0 ** rng.integers(12, size=60_000)
    values = np.concatenate([bits, np.float32([*typed, *2.0 ** np.arange(-149, 128), 0, np.inf])])
    np.testing.assert_array_equal(widen(values), values.astype(str).astype(float))
    assert widen(np.float16([0.7, 99.9])).tolist() == [0.7, 99.9]


@pytest.mark.parametrize(
    "store",
    [np.float32, np.float16, lambda v: pd.Categorical(np.float32(v)),
     lambda v: np.ma.masked_array(np.float32(v)),
     lambda v: pa.array(np.float32(v)).dictionary_encode()],
)  # fmt: skip
def test_a_narrow_float_names_its_level_and_matches_its_code(store):
    frame = study()
    data = {"dose": store(np.array([0.1, 0.2, 99.9])[frame.w - 1]), "y": frame.y.to_numpy()}
    assert logitkit.fit(data, "y ~ C(dose)", na="99.9").terms == ["Intercept", "dose=0.2"]


def test_a_float32_matrix_or_row_falls_in_the_band_of_its_decimal():
    frame = study().assign(b=lambda f: f.b.round() / 10)
    model = logitkit.fit(frame[["b", "y"]], "y ~ cut(b, 0.7)").model
    wanted = model.predict_proba({"b": 0.8})
    for row in (np.float32([[0.7]]), {"b": np.float32(0.7)}, pd.Series({"b": 0.7}, dtype="f4")):
        assert model.predict_proba(row) == wanted


def test_a_level_learned_from_a_widened_float32_matches_that_float():
    frame = study().assign(dose=lambda f: np.float32(f.w / 10))
    model = logitkit.fit(frame.astype({"dose": float}), "y ~ C(dose)").model
    assert np.isfinite(model.predict_proba(frame)).all()


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ("log10(v) >= 3", [1000]),
        ("log2(v) < 3", [0.3, 4]),
        ("v^0.5 <= 3", [0.3, 4, 8, 9]),
        ("v^(1/3) == 10", [1000]),
        ("v - 0.1 - 0.2 == 0", [0.3]),
        ("v == 0.1*3", [0.3]),
        ("(v + 100 - 100)/3 in (0.1, 3)", [0.3, 9]),
        ("exp(log(v)) != 9", [0.3, 4, 8, 1000]),
        ("v + 4e15 > 4e15 + 8", [9, 1000]),
        ("v + 1e-12 > 9", [9, 1000]),
    ],
)
def test_a_comparison_is_decided_as_in_decimals(where, kept):
    frame = study().assign(v=np.resize([0.3, 4, 8, 9, 1000], 500))
    assert used(frame, where) == 100 * len(kept)


@pytest.mark.parametrize("in_file", [False, True])
@may_separate
def test_long_whole_numbers_stay_apart(saved, in_file):
    frame = study().assign(id=2**60 + np.arange(500) // 5, other=2**60 + np.arange(500) % 2)
    data, one = saved(frame.to_csv(index=False)) if in_file else frame, 2**60 + 40
    assert used(data, f"id != {one}") == used(data, f"'{one}' != id") == 495
    assert used(data, f"id >= {one}") == 300
    assert used(data, f"id not in ({one}, {one + 2}, 7)") == 490
    assert used(data, "id != other") == (frame.id != frame.other).sum()
    fit = logitkit.fit(data, f"y ~ I(id in ({one}, {one + 1}))")
    close(
        fit.estimates,
        logitkit.fit(frame.assign(on=frame.id.isin([one, one + 1])), "y ~ on").estimates,
    )
    refused("digits", data, f"y ~ I(id > {one})")


def test_joined_ids_that_hold_colons_stay_apart():
    frame = study().assign(
        one=np.repeat(["1:2", "1", '"1', "u"], 125), two=np.repeat(["3", "2:3", '2":3', "v"], 125)
    )
    frame["y"] |= frame.index % 250 < 80
    model = logitkit.fit(frame, "y ~ a + (1 | one:two)").model
    assert len(set(model.predict_proba(frame.assign(a=0)))) == 4
