"""A file as people save it gives the clean file's fit, or a message that names the cause."""

import csv
import gzip
import io
import json
import sys

import numpy as np
import openpyxl
import pandas as pd
import pytest
from support import (
    close,
    may_separate,
    may_skip_rows,
    outcomes,
    refused,
)

import logitkit


def table(rng, rows=60):
    amount, rate = rng.normal(2_000, 3_000, rows).round(2), rng.uniform(0, 1, rows).round(4)
    town = rng.choice(["Köln", "São Paulo", 'The "Bay", east', "a;b"], rows)
    answer = np.array(["no", "yes"])[outcomes(rng, amount / 3_000 - 2 * rate)]
    frame = pd.DataFrame({"amount": amount, "größe": rate, "town": town, "answer": answer})
    frame.loc[rng.integers(rows, size=2), "amount"] = np.nan
    return frame


CLEAN = table(np.random.default_rng(0))


def same_fit(source, frame=CLEAN, **options):
    found, wanted = logitkit.fit(source, ci="wald", **options), logitkit.fit(frame, ci="wald")
    assert (found.terms, found.results.rows.used) == (wanted.terms, wanted.results.rows.used)
    close(found.estimates, wanted.estimates, 1e-7)
    return found


def in_a_random_dialect(frame, rng):
    def chance(share=0.3):
        return rng.random() < share

    delimiter, comma, grouped = rng.choice(list(",;\t|")), chance(), chance()
    gap, minus, percent = (
        rng.choice(["", "NA", "n/a", "#N/A", "?", "-", "null"]),
        chance(0.1),
        chance(),
    )
    encoding = rng.choice(["utf-8", "utf-8-sig", "utf-16"] + ["cp1252"] * (not minus))
    money, padding = rng.choice(["{}", "{}", "${}", "{} €"]), " " * chance()

    def number(text):
        text = text.translate(str.maketrans(",.", ".,")) if comma else text
        return text.replace("-", "−") if minus else text

    rows = [list(frame)] + [
        [
            gap if np.isnan(a) else money.format(number(f"{a:,.2f}" if grouped else f"{a:.2f}")),
            number(f"{100 * b:.2f}%" if percent else f"{b:.4f}"),
            town.upper() if chance(0.03) else town,
            answer.title() if chance(0.05) else answer,
        ]
        for a, b, town, answer in frame.itertuples(index=False)
    ]
    rows += [["Total", "", "", ""]] * chance()
    before, after = [""] * chance(0.15), [""] * chance(0.15)
    rows = [before + [padding + cell for cell in row] + after for row in rows]
    rows.insert(
        rng.integers(2, len(rows)), [[], [""] * len(rows[0])][chance()]
    ) if chance() else None
    rows = [["Quarterly export"], []] * chance(0.2) + rows
    text, quoting = io.StringIO(), csv.QUOTE_ALL if chance() else csv.QUOTE_MINIMAL
    ending = rng.choice(["\n", "\r\n", "\r"], p=[0.5, 0.4, 0.1])
    text.write(f"sep={delimiter}{ending}" * chance(0.1))
    csv.writer(text, delimiter=delimiter, quoting=quoting, lineterminator=ending).writerows(rows)
    content = text.getvalue().rstrip("\r\n" * chance()).encode(encoding)
    return gzip.compress(content) if chance(0.1) else content


@pytest.mark.parametrize("batch", range(4))
@may_separate
def test_random_dialects_read_back_the_same_or_are_refused(saved, batch):
    refusals = []
    for seed in range(40 * batch, 40 * batch + 40):
        rng = np.random.default_rng(seed)
        frame = table(rng)
        try:
            same_fit(saved(in_a_random_dialect(frame, rng), f"{seed}.csv"), frame)
        except logitkit.InputError as refusal:
            refusals.append((seed, refusal))
    assert len(refusals) <= 2, refusals


def test_other_formats(tmp_path, saved, monkeypatch):
    CLEAN.to_parquet(tmp_path / "t.parquet")
    same_fit(tmp_path / "t.parquet")
    records = ({k: v for k, v in row.items() if v == v} for row in CLEAN.to_dict("records"))
    same_fit(saved("\n".join(map(json.dumps, records)), "t.jsonl"))
    book = openpyxl.Workbook()
    for row in [["A title"], [], list(CLEAN), *CLEAN.replace(np.nan, None).to_numpy().tolist()]:
        book.active.append(row)
    book.create_sheet("notes").append(["nothing"])
    book.save(tmp_path / "t.xlsx")
    assert "'notes'" in same_fit(tmp_path / "t.xlsx").summary()
    simple = CLEAN.assign(town=CLEAN.town.str[0])
    same_fit(saved(simple.to_string(index=False), "aligned.txt"), simple)
    monkeypatch.setattr(
        sys, "stdin", io.TextIOWrapper(io.BytesIO(CLEAN.to_csv(index=False).encode()))
    )
    same_fit("-")


def test_chinese_in_gbk(saved):
    frame = CLEAN.set_axis(["收入", "成绩", "地区", "是否录取"], axis=1).assign(
        地区=["北京", "广州", "上海"] * 20
    )
    same_fit(saved(frame.to_csv(index=False).encode("gbk")), frame)


def test_a_file_without_a_header(saved):
    path = saved(CLEAN.to_csv(index=False, header=False))
    same_fit(path, CLEAN.set_axis(["x1", "x2", "x3", "y"], axis=1))
    same_fit(path, names=",".join(CLEAN))


def test_words_that_are_levels_and_codes_that_are_not_numbers(saved):
    frame = CLEAN.assign(town=["None", "unknown", "some"] * 20, größe=["007", "012"] * 30)
    fit = logitkit.fit(saved(frame.to_csv(index=False)))
    assert (
        fit.terms[2:] == ["größe=012", "town=some", "town=unknown"] and fit.results.rows.used == 58
    )


def test_short_codes_that_differ_in_case_are_ambiguous():
    frame = CLEAN.assign(town=["AA", "Aa", "aa", "aa"] * 15)
    refused(['case="keep"', 'case="merge"'], frame)
    assert logitkit.fit(frame, case="keep").terms[-2:] == ["town=Aa", "town=aa"]
    assert logitkit.fit(frame, case="merge").results.aliased == ["town=aa"]
    assert "merged" in logitkit.fit(frame.assign(town=["Y", "y", "Y", "N"] * 15)).summary()


def test_unusable_columns_are_left_out_with_their_reasons(saved):
    frame, k = table(np.random.default_rng(1), 200), np.arange(200)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(k, "D")
    extra = pd.DataFrame({
        "CustomerID": k * 3, "name": [f"n{i}" for i in k], "ticket": [f"t{i // 2}" for i in k],
        "remark": np.where(k % 3, None, "seen"), "joined": days.strftime("%d/%m/%Y"),
    })  # fmt: skip
    path = saved(extra.join(frame).to_csv())
    assert same_fit(path, frame).results.left_out == {
        "column1": "identifier", "CustomerID": "identifier", "name": "identifier",
        "ticket": "too many levels", "remark": "mostly missing", "joined": "date",
    }  # fmt: skip
    close(
        logitkit.fit(path, "answer ~ joined").estimates[1],
        logitkit.fit(k, y=frame.answer).estimates[1],
    )


@may_skip_rows
def test_imputing_and_pooling_are_learned_and_kept():
    frame = table(np.random.default_rng(2), 300)
    frame.loc[:29, "amount"], frame.loc[40:69, "town"] = np.nan, None
    frame.loc[70:89, "town"] = [f"hamlet {k // 2}" for k in range(20)]
    fit = logitkit.fit(frame, missing="impute", min_level_count=5)
    by_hand = frame.assign(
        amount=frame.amount.fillna(frame.amount.median()),
        town=frame.town.fillna("gap").str.replace("hamlet.*", "rare", regex=True),
        absent=frame.amount.isna() * 1,
    )
    wanted = logitkit.fit(by_hand, target="answer").model.predict_proba(by_hand)
    assert fit.terms[-3:] == ["town=(other)", "town=(missing)", "missing(amount)"]
    close(fit.model.predict_proba(frame.replace("hamlet 1", "new")[:75]), wanted[:75])


def edited(line, text):
    lines = CLEAN.assign(town="here").to_csv(index=False).splitlines()
    lines[line - 1] = text
    return "\n".join(lines)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (edited(12, "1.5,0.5,here"), ["line 12", "3 cells"]),
        (edited(12, "1.5,0.5,here,no,more"), ["line 12", "5 cells"]),
        (edited(30, '1.5,0.5,here,"no'), ["line 30", "quote"]),
        (edited(9, "1.5,oops,here,no"), ["line 9", "größe", "oops"]),
        (edited(9, "1.5,inf,here,no"), ["line 9", "infinite"]),
        (edited(9, '1.5,"0,25",here,no'), ["line 9", "two ways"]),
        (edited(21, "1.5,0.5,here,yse"), ["line 21", "yse", "rare_classes=True"]),
        (edited(1, "a,b,a,c"), ["duplicate", "'a'"]),
        (edited(5, "1.5,0.5," + "x" * 1_100_000 + ",no"), ["line 5", "limit"]),
        ("a;y\n1,234;0\n2,500;1\n3,100;0\n", ["line 2", "decimal="]),
        (",".join(["1"] * 100_001), ["100,001 columns"]),
        ("", ["empty"]),
        ("a,b\n", ["empty"]),
        (gzip.compress(edited(2, "1,1,a,no").encode())[:-20], ["Cannot read"]),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_refusals_give_the_place(saved, content, words):
    refused(words, saved(content))


def test_a_date_that_reads_two_ways_needs_a_flag(saved):
    days = [f"{1 + k % 12:02}/{1 + k // 6:02}/2024" for k in range(60)]
    path = saved(CLEAN.assign(day=days).to_csv(index=False))
    refused(["line 2", "date_order="], path, "answer ~ day")
    for order, first in (("dmy", True), ("mdy", False)):
        wanted = logitkit.fit(
            CLEAN.assign(day=pd.to_datetime(days, dayfirst=first)), "answer ~ day"
        )
        close(logitkit.fit(path, "answer ~ day", date_order=order).estimates, wanted.estimates)


@may_skip_rows
def test_new_rows_are_typed_as_the_training_rows_were(saved):
    frame = CLEAN.assign(town=["01", "02", "x"] * 20)
    model = logitkit.fit(saved(frame.to_csv(index=False, sep=";", decimal=","))).model
    found = model.predict_proba(saved("amount;größe;town\n1,250;0;02\n", "new.csv"))
    close(found, model.predict_proba({"amount": 1.25, "größe": 0, "town": "02"}))


SIMPLE = CLEAN[["größe", "answer"]].assign(answer=(CLEAN.answer == "yes") * 1)
ROWS = SIMPLE.to_csv(index=False, header=False)


@pytest.mark.parametrize(
    "above", ["Exported,2024-01-01\nRows,60\n\n", "Admissions, 2024\n", "Survey,\n,\n"]
)
def test_titles_that_have_a_delimiter(saved, above):
    same_fit(saved(f"{above}größe,answer\n{ROWS}"), SIMPLE)


@pytest.mark.parametrize("header", ["0,1", "1,2", "0.5,class"])
def test_a_header_of_numbers_is_not_fitted_as_a_row(saved, header):
    refused("header=True", saved(f"{header}\n{ROWS}"))


def test_a_header_with_blank_names(saved):
    frame = CLEAN.assign(town=CLEAN.index % 7).set_axis(["a", "column2", "column3", "y"], axis=1)
    same_fit(saved("a,,,y\n" + frame.to_csv(index=False, header=False)), frame)


@may_skip_rows
def test_new_files_with_few_columns_or_rows(saved):
    model = logitkit.fit(SIMPLE).model
    close(model.predict_proba(saved("größe\n0,5\n1 200,5\n")), model.predict_proba([0.5, 1200.5]))
    model = logitkit.fit(
        CLEAN.set_axis(["2019", "2020", "town", "y"], axis=1), "y ~ `2019` + `2020`"
    ).model
    close(model.predict_proba(saved("2020,2019\n1,500\n")), model.predict_proba([500, 1]))
    found = logitkit.fit(CLEAN).model.predict_proba(saved(",,\n,,Köln\n41,0.5,Köln\n42,0.5,Köln\n"))
    assert np.isnan(found).tolist() == [True, True, False, False]


def test_a_decimal_mark_is_not_carried_over_to_another_dialect(saved):
    model = logitkit.fit(saved(CLEAN.to_csv(index=False, sep=";", decimal=","))).model
    refused("decimal=", saved("amount,größe,town\n1.625,0,Köln\n"), call=model.predict_proba)


@pytest.mark.parametrize(
    ("form", "order"), [("%y/%m/%d", "ymd"), ("%d/%m/%y", "dmy"), ("%m.%d.%Y", None)]
)
def test_short_years_need_a_flag(saved, form, order):
    frame = CLEAN.assign(day=pd.date_range("2023-01-01", periods=60, freq="5D"))
    path = saved(frame.to_csv(date_format=form))
    close(
        logitkit.fit(path, "answer ~ day", date_order=order).estimates,
        logitkit.fit(frame, "answer ~ day").estimates,
    )
    if order:
        refused("date_order=", path, "answer ~ day")


def test_accountants_numbers_and_other_debris(saved):
    frame = CLEAN.assign(amount=CLEAN.amount.mask(CLEAN.index % 4 == 0, 0).fillna(1))
    written = [
        " $-   " if v == 0 else f"{-v:,.2f}-" if v < 0 else f"${v:,.2f}" for v in frame.amount
    ]
    same_fit(saved(frame.assign(amount=written, town=frame.town + "\0").to_csv(index=False)), frame)


def test_codes_that_are_merged_by_value_are_reported(saved):
    path = saved(CLEAN.assign(town=["1.1", "1.10", "1.2"] * 20).to_csv(index=False))
    assert "'1.10' at line 3" in logitkit.fit(path, categorical="town").to_dict()["notes"][0]


def test_unusual_objects():
    same_fit(CLEAN.to_dict("records"))
    same_fit(CLEAN.to_records(index=False))
    frame = CLEAN.assign(band=pd.cut(CLEAN.größe, [0, 0.5, 1]), key=[10**20 + k for k in range(60)])
    fit = logitkit.fit(frame, "answer ~ band + größe")
    assert fit.terms[1] == "band=(0.5, 1.0]"
    close(fit.model.predict_proba(frame.iloc[3]), fit.model.predict_proba(frame)[3])


def test_a_dos_end_of_file_mark_is_no_row_of_a_single_column(tmp_path):
    model = logitkit.fit({"x": [1, 2, 3, 4, 5, 6], "y": [0, 1, 0, 1, 0, 1]}).model
    (tmp_path / "new.csv").write_bytes(b"x\r\n" + b"1.5\r\n" * 200 + b"\x1a")
    assert len(model.predict_proba(tmp_path / "new.csv")) == 200
