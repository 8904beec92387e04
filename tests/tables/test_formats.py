"""Other programs' files, archives and odd layouts give the clean table's fit."""

import bz2
import gzip
import io
import lzma
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyreadstat
import pytest
from support import close, may_separate, may_skip_rows, refused, study

import logitkit

CLEAN = study(rows=400)[["a", "b", "g", "y"]].round(3)
TEXT = CLEAN.to_csv(index=False)


def same_fit(source, frame=CLEAN, formula=None, **options):
    fit, wanted = logitkit.fit(source, formula, **options), logitkit.fit(frame, formula)
    assert (fit.terms, fit.results.rows.used) == (wanted.terms, wanted.results.rows.used)
    close(fit.estimates, wanted.estimates)
    return fit


def zipped(members):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, member in members.items():
            archive.writestr(name, member)
    return content.getvalue()


@pytest.mark.parametrize("packer", [gzip, bz2, lzma])
def test_compressed_files(saved, packer):
    same_fit(saved(packer.compress(TEXT.encode()), "t.csv.packed"))
    same_fit(saved(packer.compress(CLEAN.to_parquet()), "t.parquet.xz"))
    refused("Cannot read", saved(packer.compress(TEXT.encode())[:-30]))


def test_a_zip_archive_of_one_table(saved):
    litter = {"__MACOSX/._t.csv": "", "d/": "", "README.txt": "Notes"}
    same_fit(saved(zipped({"d/t.csv": TEXT} | litter), "t.zip"))
    same_fit(saved(zipped({"t.jsonl": CLEAN.to_json(orient="records", lines=True)}), "t.zip"))
    CLEAN.to_excel(book := io.BytesIO(), index=False)
    same_fit(saved(zipped({"t.xlsx": book.getvalue()}), "t.zip"))
    refused(["t.csv and u.csv", "Unpack"], saved(zipped({"t.csv": TEXT, "u.csv": TEXT}), "t.zip"))


@pytest.mark.parametrize("suffix", ["dta", "sav"])
def test_value_labels_and_declared_missing_codes(tmp_path, suffix):
    code = {"dta": "a", "sav": -8.0}[suffix]
    coded = CLEAN.assign(g=CLEAN.g.map({"top": 1, "low": 2, "mid": 3}), b=CLEAN.b.astype(object))
    coded.loc[:6, "b"] = code
    declared = {"missing_user_values" if suffix == "dta" else "missing_ranges": {"b": [code]}}
    labels = {"g": {1: "top", 2: "low", 3: "NA"}, "y": {0: "well", 1: "ill"}, "b": {1: "least"}}
    write = getattr(pyreadstat, f"write_{suffix}")
    write(coded, tmp_path / f"t.{suffix}", variable_value_labels=labels, **declared)
    levels = pd.Categorical(CLEAN.g.replace("mid", "NA"), ["top", "low", "NA"])
    assert same_fit(tmp_path / f"t.{suffix}", CLEAN.assign(g=levels)[7:]).classes == ["well", "ill"]


@may_skip_rows
def test_a_labelled_column_is_read_as_the_model_or_a_code_needs(tmp_path):
    def written(frame, name):
        labels = {"g": {1: "top", 2: "low", 9: "refused"}, "b": {1: "never", 8: "always"}}
        pyreadstat.write_sav(frame, tmp_path / name, variable_value_labels=labels)
        return tmp_path / name

    coded = CLEAN.assign(g=CLEAN.g.map({"top": 1, "low": 2, "mid": 9}), b=CLEAN.b // 1)
    kept = CLEAN.assign(
        g=pd.Categorical(CLEAN.g.where(CLEAN.g != "mid"), ["top", "low"]), b=coded.b
    )
    for code in (9, "Refused"):
        model = same_fit(written(coded, "t.sav"), kept, na={"g": code}).model
    new = pd.DataFrame({"a": 0, "b": 1, "g": [1, 4, 5, 6, 9]})
    wanted = model.predict_proba(new.assign(g=["top", None, None, None, None]))
    close(model.predict_proba(written(new, "new.sav")), wanted)


def test_sas_transport_files_and_damaged_ones(tmp_path, saved):
    pyreadstat.write_xport(CLEAN, tmp_path / "t.xpt")
    same_fit(tmp_path / "t.xpt")
    same_fit(saved(zipped({"t.xpt": (tmp_path / "t.xpt").read_bytes()}), "t.zip"))
    for suffix in ("dta", "sav", "sas7bdat"):
        refused("Cannot read", saved(TEXT, f"t.{suffix}"))


def test_arff(saved):
    head = """% Notes, with a comma
@RELATION 'a study'
@ATTRIBUTE 'the a' REAL
@attribute b\t{3,1,2}
@attribute g {top, low, 'it\\'s, mid'}
@attribute y {1, 0}

@DATA
"""
    frame = CLEAN.assign(b=CLEAN.b.astype(int) % 3 + 1)
    rows = frame.to_csv(index=False, header=False).replace("mid", " 'it\\'s, mid'")
    wanted = frame.assign(b=pd.Categorical(frame.b), g=frame.g.replace("mid", "it's, mid"))
    same_fit(
        saved(f"{head}{rows}% end\n?,1,low,0\n1,1,?,0", "t.arff"),
        wanted.rename(columns={"a": "the a"}),
    )
    refused(["line 9", "LIBSVM"], saved(head + "{0 1.5, 3 1}", "t.arff"))


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp949", "나이 점수 지역 구매 서울 부산 대구 아니오 예"),
        ("cp932", "年齢 点数 地域 購入 東京 大阪 札幌 いいえ はい"),
        ("big5", "年齡 分數 地區 購買 台北 高雄 新竹 否 是"),
        ("gbk", "年龄 分数 地区 购买 北京 上海 广州 否 是"),
        ("cp1252", "âge größe región acheté Köln Bogotá Århus não sí"),
    ],
)
def test_code_pages(saved, encoding, words):
    words = words.split()
    frame = CLEAN.replace({"g": dict(zip(["low", "mid", "top"], words[4:7], strict=True))})
    frame = frame.assign(y=np.array(words[7:])[frame.y]).set_axis(words[:4], axis=1)
    assert same_fit(saved(frame.to_csv(index=False).encode(encoding)), frame).classes == words[7:]


@may_separate
def test_single_quotes(saved):
    frame = CLEAN.assign(g=CLEAN.g.replace("mid", "it's, mid"))
    same_fit(saved(frame.to_csv(index=False, quotechar="'", quoting=2)), frame)
    frame = CLEAN.assign(g=CLEAN.g.replace({"mid": "'90s", "top": "the Smiths'"}))
    same_fit(saved(frame.to_csv(index=False)), frame)
    frame = CLEAN.assign(b=np.where(CLEAN.b > 5, "'90s", "'80s"), g=CLEAN.g + "'")
    same_fit(saved(frame.to_csv(index=False)), frame)
    frame = CLEAN.assign(g=CLEAN.g.mask(CLEAN.index == 3, "'a'").mask(CLEAN.index > 380, "b, c"))
    same_fit(saved(frame.to_csv(index=False)), frame)
    frame = CLEAN.assign(g="'" + CLEAN.g + "'")  # a model that knows them as part of its labels
    model = logitkit.fit(frame).model
    close(model.predict_proba(saved(frame.to_csv(index=False))), model.predict_proba(frame))


@pytest.mark.parametrize(
    ("delimiter", "filler"), [(",", ";;;"), (";", ",,"), ("\t", ";"), (",", "\t\t")]
)
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_rows_padded_with_another_delimiter(saved, delimiter, filler, ending):
    same_fit(saved(TEXT.replace(",", delimiter).replace("\n", filler + ending)))


@pytest.mark.parametrize(
    "notes",
    [
        "A trial, simulated; of one drug.\nThe columns are a, b, g and y.\n\n",
        "One two three four\nfive six seven eight\n\n",
        "# Source: a survey, 2024\n# y is 1, for yes\n",
        "It's notes, and more, on many lines.\n" * 35 + "\n",
    ],
)
def test_notes_above_an_aligned_table(saved, notes):
    same_fit(saved(notes + CLEAN.to_string(index=False), "t.dat"))


def test_duplicate_names_matter_only_where_they_are_used(saved):
    frame = CLEAN.assign(u=0, v=1).rename(columns={"u": "spare", "v": "spare"})
    arrow = pa.table([*frame.T.T.infer_objects().to_numpy().T], list(frame))
    for data in (saved(frame.to_csv(index=False)), frame, arrow):
        model = same_fit(data, formula="y ~ a + g").model
        close(model.predict_proba(data), model.predict_proba(CLEAN))
        for formula in (None, "y ~ .", "y ~ spare"):
            refused(["duplicate", "spare"], data, formula)


@pytest.mark.parametrize("late", ["x1", "y"])
def test_an_outer_column_that_is_empty_at_first(saved, tmp_path, late):
    frame = CLEAN.set_axis(["x1", "x2", "x3", "y"], axis=1)
    frame[late] = frame[late].mask(frame.index < 220)
    frame.to_excel(tmp_path / "t.xlsx", index=False, header=False)
    for path in (
        saved(frame.to_csv(index=False, header=False).replace("\n", ",\n")),
        tmp_path / "t.xlsx",
    ):
        same_fit(path, frame, "y ~ x1 + x2")


def test_hidden_sheets_are_read_only_by_name(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "t.xlsx") as writer:
        CLEAN[:99].to_excel(writer, sheet_name="old", index=False)
        CLEAN.to_excel(writer, sheet_name="new", index=False)
    book = openpyxl.load_workbook(path)
    book.active, book["old"].sheet_state = 1, "hidden"
    book.save(path)
    same_fit(path)
    same_fit(path, CLEAN[:99], sheet="old")


@pytest.mark.parametrize(("index", "kind"), [(True, str), (True, float), (False, str)])
def test_numbers_for_names(tmp_path, saved, index, kind):
    frame = CLEAN[["a", "b", "y"]].set_axis(list(map(kind, [45.5, 2.5, 7.5])), axis=1)
    frame.to_excel(tmp_path / "t.xlsx", index=index)
    same_fit(tmp_path / "t.xlsx", frame)
    same_fit(saved(frame.to_csv()), frame)


def test_a_record_batch():
    batch = pa.RecordBatch.from_pandas(CLEAN)
    close(
        same_fit(batch).model.predict_proba(batch), logitkit.fit(CLEAN).model.predict_proba(CLEAN)
    )


QUESTIONS = ["Response ID", 'Your "a",\n\tplease' + "\n\t\t- a;b" * 250, "Your b", "Group", "Buy?"]
IMPORT_IDS = [f'{{"ImportId":"QID{k}"}}' for k in range(5)]


@pytest.mark.parametrize(
    "extra",
    [
        [QUESTIONS, IMPORT_IDS],
        [QUESTIONS],
        [["", "Open-Ended Response", "", "Response", "Response"]],
    ],
)
def test_a_survey_export_has_further_rows_under_its_header(saved, tmp_path, extra):
    frame = CLEAN.assign(ResponseId=[f"R_{k}" for k in range(400)])[["ResponseId", *CLEAN]]
    export = pd.concat([pd.DataFrame(extra, columns=frame.columns), frame.astype(object)])
    export.to_excel(tmp_path / "t.xlsx", index=False)
    for path in (saved(export.to_csv(index=False)), tmp_path / "t.xlsx"):
        for formula in (None, "y ~ a + g"):
            assert "under the header" in same_fit(path, formula=formula).results.notes[0]


def test_a_question_in_several_columns_is_named_with_its_parts(saved):
    header = "id,Rate,,Group,y\n,Price,Taste,Response,Response\n"
    fit = logitkit.fit(saved(header + CLEAN.to_csv(header=False)))
    assert fit.terms[1:3] == ["Rate - Price", "Rate - Taste"]


def test_an_answer_that_is_spelled_like_a_question_is_data(saved):
    frame = CLEAN.assign(g=CLEAN.g.replace(CLEAN.g[0], "Response"), note=None)
    same_fit(saved(frame.to_csv(index=False)), frame, "y ~ a + g")


def test_tabs_in_a_quoted_name_separate_nothing(saved):
    frame = CLEAN.rename(columns={"a": "one\t\ttwo\t\tthree\t\tfour\t;|"})
    same_fit(saved(frame.to_csv(index=False, quoting=2)), frame)


def test_full_width_digits(saved):
    wide = str.maketrans("0123456789.-", "０１２３４５６７８９．－")
    frame = CLEAN.assign(a=[str(v).translate(wide) if v > -1 else v for v in CLEAN.a])
    same_fit(saved(frame.assign(b=CLEAN.b.astype(str).str.translate(wide)).to_csv(index=False)))
    refused("10²", CLEAN.assign(b=CLEAN.b.astype(object).mask(CLEAN.index == 7, "10²")))


def test_a_wide_frame_and_a_category_of_many_levels_fit_under_a_penalty():
    rng, penalty = np.random.default_rng(0), {"penalty": "l2", "strength": 0.1, "covariance": False}
    x, y = rng.normal(size=(10, 20_500)), np.arange(10) % 2
    frame = pd.DataFrame(x).add_prefix("gene")
    close(*(logitkit.fit(data, y=y, **penalty).estimates for data in (frame, x)), atol=1e-9)
    ids = {"id": np.arange(101_000), "y": np.arange(101_000) % 2}
    assert len(logitkit.fit(ids, "y ~ C(id)", **penalty).terms) == 101_000
