"""Tables for a paper, and for a program."""

import numpy as np
import pandas as pd
from support import (
    close,
    column,
    study,
)

import logitkit

DATA = study(1)


def test_the_table_for_a_paper(tmp_path):
    frame = DATA.assign(g=DATA.g.replace({"mid": "mid|_&%<b>", "top": "=top()"}))
    fit = logitkit.fit(frame, "y ~ a + g", reference="g=low", table=tmp_path / "t.csv")
    table = pd.read_csv(tmp_path / "t.csv")
    assert table.level.tolist()[1:] == ["low", "'=top()", "mid|_&%<b>"]
    assert table.note[1] == "reference" and table.events[1] == DATA.y[DATA.g == "low"].sum()
    close(table.odds_ratio, np.insert(np.exp(fit.estimates[1:]), 1, 1))
    close(table.variable_p[:2], column(fit, "p", "tests"))
    for name, wanted in {
        "t.md": r"mid\|\_\&%\<b\>",
        "t.tex": r"mid\textbar{}\_\&\%\textless{}b",
    }.items():
        fit.save_table(tmp_path / name)
        assert wanted in (tmp_path / name).read_text()


def test_every_table_converts_to_a_data_frame():
    fit = logitkit.fit(DATA, "kind ~ a + g", tests=True, effects=True, diagnostics=True, cv=3)
    sizes = {name: len(table.to_pandas()) for name, table in fit.tables.items()}
    assert sizes == {
        "coefficients": 8, "tests": 2, "effects": 9, "odds_ratios": 8, "inflation": 2,
        "influential": 5, "metrics": 2,
    }  # fmt: skip
