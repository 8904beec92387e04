"""Tables for a paper, and for a program."""

import docx
import numpy as np
import pandas as pd
import pyreadstat
import pytest
from support import (
    close,
    column,
    refused,
    study,
)

import logitkit
from logitkit.formatting import format_ratio_interval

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
        "influential": 5, "metrics": 2, "goodness_of_fit": 1,
    }  # fmt: skip


def test_n_counts_people_and_a_flag_has_a_row_for_each_value(tmp_path):
    frame = DATA.assign(w=DATA.w * 7.3, a=DATA.a.mask(DATA.index < 9))
    fit = logitkit.fit(frame, "y ~ a + flag", sampling_weights="w", table=tmp_path / "t.md")
    table, used = fit.tables["odds_ratios"].to_pandas(), frame.dropna()
    close(table.rows, [len(used), *used.groupby("flag").size()])
    close(table.events, [used.y.sum(), *used.groupby("flag").y.sum()])
    assert table.note.tolist() == ["", "reference", ""]
    said = (tmp_path / "t.md").read_text()
    assert "sampling weights in w" in said and "9 with a missing value in a" in said
    copies = logitkit.fit(DATA, "y ~ flag", frequency_weights="w").tables["odds_ratios"]
    assert sum(copies["rows"].to_pylist()) == DATA.w.sum()


def test_word_keeps_text_as_text_and_takes_the_files_own_labels(tmp_path, cli):
    frame = DATA[["a", "g", "y"]].replace({"mid": "<w:b/>&\x01"})
    pyreadstat.write_dta(frame, tmp_path / "d.dta", column_labels=["Age, years", "Grade", "Ill"])
    assert not cli("fit", "d.dta", "--table", "t.docx", "--label", "g=G & <T>", "--out", "m.json")[
        0
    ]
    (table,) = docx.Document(tmp_path / "t.docx").tables
    cells = [[cell.text for cell in row.cells] for row in table.rows]
    assert [row[0] for row in cells[1:3]] == ["Age, years", "G & <T>"]
    assert cells[2][1] == "<w:b/>&\\x01"
    ratio = np.exp(logitkit.load("m.json").estimates[1])
    assert cells[1][4].startswith(f"{ratio:.2f} (")
    assert not cli("show", "m.json", "--table", "t.md", "--digits", "4")[0]
    assert f"| {ratio:.4f} (" in (tmp_path / "t.md").read_text()
    refused("Did you mean 'flag'", DATA, "y ~ flag", label={"flga": "x"})


@pytest.mark.parametrize(
    ("ratios", "digits", "text"),
    [
        ((2.449, 1.62, 3.714), None, "2.45 (1.62 to 3.71)"),
        ((1.0023, 1.0001, 1.0044), None, "1.002 (1.000 to 1.004)"),
        ((1.0023, 1.0001, 1.0044), 2, "1.00 (1.00 to 1.00)"),
        ((0.02, 0.0001, 0.4), None, "0.02 (<0.01 to 0.40)"),
    ],
)
def test_two_decimals_unless_they_say_nothing(ratios, digits, text):
    assert format_ratio_interval(*np.log(ratios), digits) == text


def test_the_sample_by_outcome(tmp_path):
    logitkit.fit(DATA, "kind ~ a + g", frequency_weights="w", describe=tmp_path / "d.csv")
    table = pd.read_csv(tmp_path / "d.csv").set_index("statistic").iloc[:, 2:-1]
    copies = DATA.loc[DATA.index.repeat(DATA.w)]
    groups = [rows for _, rows in copies.groupby("kind")] + [copies]
    close(table.loc["mean"], [rows.a.mean() for rows in groups])
    close(table.loc["sd"], [rows.a.std() for rows in groups])
    close(table.loc["upper quartile"], [rows.a.quantile(0.75) for rows in groups])
    close(table.loc["count"].iloc[2], [(rows.g == "top").sum() for rows in groups])
    close(table.loc["share"].sum(), 1)


def test_the_report_leads_with_a_curve_and_counts_in_whole_steps(tmp_path):
    rng = np.random.default_rng(0)
    x, children = rng.normal(50, 5, 2_000), rng.integers(3, size=2_000)
    y = rng.logistic(size=2_000) < 0.04 * (x - 50) ** 2 + 0.4 * children - 1.5
    data = {"x": x, "children": children, "y": y}
    logitkit.fit(data, "y ~ children + spline(x, 4)", report=tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text()
    assert (
        0 < page.index("curve in x, and are lowest near 50") < page.index("rise of 1 in children")
    )
    assert "restricted cubic spline with knots at" in page


@pytest.mark.parametrize(("form", "start"), [("svg", b"<?xml"), ("pdf", b"%PDF")])
def test_an_evaluation_is_drawn_in_any_format(form, start, tmp_path):
    logitkit.evaluate(logitkit.fit(DATA, "y ~ a"), DATA, plots=tmp_path, plot_format=form)
    assert (tmp_path / f"calibration.{form}").read_bytes().startswith(start)
