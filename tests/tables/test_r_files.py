"""R's files with SPSS's missing codes, nested columns, or other objects beside the data."""

from pathlib import Path

import pytest
from support import close, may_skip_rows, refused

import logitkit

SAVED = Path(__file__).parent / "saved"


@may_skip_rows
@pytest.mark.parametrize("term", ["health", "I(health > 1)", "hours", "town"])
def test_user_missing_codes_give_the_fit_of_the_spss_file(term):
    fit = logitkit.fit(SAVED / "user_missing.rds", f"y ~ dose + {term}")
    wanted = logitkit.fit(SAVED / "user_missing.sav", f"y ~ dose + {term}")
    assert fit.terms == wanted.terms
    close(fit.estimates, wanted.estimates, 1e-9)


@may_skip_rows
def test_user_missing_codes_among_integers():
    fit = logitkit.fit(SAVED / "user_missing.rds", "y ~ I(whole > 1)")
    close(
        fit.estimates, logitkit.fit(SAVED / "user_missing.sav", "y ~ I(health > 1)").estimates, 1e-9
    )


def test_a_nested_column_is_refused_only_if_it_is_used():
    wanted = logitkit.fit(SAVED / "user_missing.sav", "y ~ dose")
    for formula in (None, "y ~ dose"):
        close(logitkit.fit(SAVED / "nested.rds", formula).estimates, wanted.estimates, 1e-9)
    for name in ("seen", "inner"):
        refused(f"The column '{name}' holds lists", SAVED / "nested.rds", f"y ~ dose + {name}")


def test_a_workspace_that_cannot_be_read_says_how_to_save_the_data_alone():
    refused(["workspace.RData", "saveRDS"], SAVED / "workspace.RData")
