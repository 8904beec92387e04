"""Imputed values carry the uncertainty and the associations of the model that draws them."""

import numpy as np
import pandas as pd
import pytest
from support import column, outcomes

import logitkit

ROWS = 2_000


@pytest.mark.parametrize(
    ("formula", "binary"),
    [("y ~ x + z", False), ("y ~ x", False), ("y ~ x", True)],
    ids=["number", "number with tied donors", "category"],
)
def test_imputed_values_add_no_information_about_their_own_coefficient(formula, binary):
    """With x known in a twentieth of the rows, its standard error is about that from those rows.
    Imputing from fixed parameters, with no posterior draw, would make it far smaller."""
    rng = np.random.default_rng(0)
    z = rng.normal(size=ROWS)
    x = 0.7 * z + 0.7 * rng.normal(size=ROWS)
    x = (x > 0) * 1.0 if binary else x
    frame = pd.DataFrame({"x": x, "z": z, "y": outcomes(rng, x)})
    frame.loc[ROWS // 20 :, "x"] = np.nan
    imputed = logitkit.fit(frame, formula, missing="multiple", imputations=60)
    complete_cases = logitkit.fit(frame, formula)
    assert 0.75 < column(imputed, "se")[1] / column(complete_cases, "se")[1] < 1.3


def assert_recovers_the_full_fit(full, **options):
    """Remove half of x at random, and check that imputing it moves no estimate far."""
    incomplete = full.assign(x=full.x.mask(full.index % 2 == 0))
    imputed = logitkit.fit(incomplete, "y ~ x", missing="multiple", imputations=10, **options)
    errors = imputed.estimates - logitkit.fit(full, "y ~ x", **options).estimates
    assert (abs(errors.ravel()) < 2 * column(imputed, "se")).all()


def test_every_class_of_the_outcome_predicts_the_missing_values():
    rng = np.random.default_rng(0)
    x = rng.normal(size=ROWS)
    y = (np.outer(x, [0, 0.3, 1.5]) + rng.gumbel(size=(ROWS, 3))).argmax(axis=1)
    assert_recovers_the_full_fit(pd.DataFrame({"x": x, "y": y}))


def test_the_offset_predicts_the_missing_values():
    rng = np.random.default_rng(0)
    shift = rng.normal(size=ROWS)
    x = -0.8 * shift + 0.6 * rng.normal(size=ROWS)
    full = pd.DataFrame({"x": x, "shift": shift, "y": outcomes(rng, x + shift)})
    assert_recovers_the_full_fit(full, offset="shift")
