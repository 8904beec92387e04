"""Labels mean the same in any of the widely used languages."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from support import close, refused, study

import logitkit
from logitkit.model.formula.words import is_no_answer, is_reference

FRAME = study()[["a", "flag", "grade", "y"]]
PAIRS = [
    ("無", "有"), ("N", "Y"), ("Nein, nie", "Ja"),
    ("なし", "あり"), ("nein", "ja"), ("нет", "да"), ("non", "oui"), ("não", "sim"),
    ("아니오", "예"), ("لا", "نعم"), ("2. No", "1. Yes"), ("(2) nej", "(1) ja"), ("2、否", "1、是"),
    ("阴性（-）", "阳性（+）"), ("-", "+"), ("ne", "ano"), ("好", "坏"), ("gut", "schlecht"),
    ("placebo", "drug"), ("Kontrollgruppe", "Intervention"), ("对照组", "干预组"),
    ("Unchecked", "Checked"), ("nicht geimpft", "geimpft"), ("usual care", "coaching"),
]  # fmt: skip


@pytest.mark.parametrize(("reference", "other"), PAIRS)
def test_one_rule_chooses_the_reference_class_and_the_reference_level(reference, other):
    frame = FRAME.assign(
        **{name: np.where(FRAME[name], other, reference) for name in ("y", "flag")}
    )
    fit = logitkit.fit(frame, "y ~ flag")
    assert (fit.classes, fit.terms[1]) == ([reference, other], f"flag={other}")
    close(fit.estimates, logitkit.fit(FRAME, "y ~ flag").estimates)


@pytest.mark.parametrize(
    "pair",
    [
        ("N", "E"),
        ("north", "east"),
        ("NE", "IA"),
        ("male", "female"),
        ("good", "fair"),
        ("none", "no"),
    ],
)
def test_other_pairs_keep_their_order(pair):
    assert not is_reference(*pair) and not is_reference(*pair[::-1])


def test_a_declared_order_or_a_third_level_wins():
    arm = np.where(FRAME.flag, "drug", "placebo")
    ordered = FRAME.assign(arm=pd.Categorical(arm, ["drug", "placebo"], ordered=True))
    assert logitkit.fit(ordered, "y ~ arm").terms[1] == "arm=placebo"
    assert (
        logitkit.fit(FRAME.assign(arm=arm), "y ~ arm", reference="arm=drug").terms[1]
        == "arm=placebo"
    )
    three = FRAME.assign(arm=np.where(FRAME.a > 1, "other", arm))
    assert logitkit.fit(three, "y ~ arm").terms[1:] == ["arm=other", "arm=placebo"]


@pytest.mark.parametrize(
    "word", ["不知道", "(跳过)", "Weiß nicht", "9. NS/NC", "無回答", "Prefer not to say"]
)
def test_no_answer_is_no_class(word):
    answers = np.where(FRAME.index % 9 == 0, word, np.where(FRAME.y, "是", "否"))
    refused([word, "na="], FRAME.assign(y=answers), "y ~ a")
    assert logitkit.fit(FRAME.assign(y=answers), "y ~ a", na=word).classes == ["否", "是"]


@pytest.mark.parametrize("word", ["空军", "skipper", "unknown soldier", "no", "Refuse collector"])
def test_an_answer_may_start_like_no_answer(word):
    assert not is_no_answer(word)


@pytest.mark.parametrize(
    ("values", "labels", "is_refused"),
    [
        (range(-2, 11), {-1: "sijui", -2: "amekataa"}, True),
        (range(-2, 11), {-1: "sijui", -2: "amekataa", 0: "kamwe", 10: "sana"}, True),
        (range(-5, 6), {-5: "left", 5: "right"}, False),
        (range(-2, 3), {-2: "worse", 2: "better"}, False),
    ],
)
def test_labelled_negative_codes_need_no_known_word(values, labels, is_refused, tmp_path):
    frame = FRAME.assign(trust=np.resize(values, 500).astype("int32"))
    pyreadstat.write_dta(frame, path := tmp_path / "t.dta", variable_value_labels={"trust": labels})
    if is_refused:
        refused(["sijui", 'na="trust=-2,-1"'], path, "y ~ trust")
    else:
        assert logitkit.fit(path, "y ~ trust").terms == ["Intercept", "trust"]


def test_full_width_signs_are_signs_except_in_a_name(saved):
    names = {"y": "结局", "a": "年龄（岁）", "grade": "分级"}
    frame = FRAME.rename(columns=names).assign(地区=np.resize(["东", "南", "西"], 500))
    wanted = logitkit.fit(
        frame,
        "结局 ~ `年龄（岁）`*C(分级) + 地区",
        where="分级 >= 1 and 地区 != '西'",
        levels="地区=南,东",
    )
    for data in (frame, saved(frame.to_csv(index=False))):
        options = {
            "where": "分级＞＝1 and 地区！＝‘西’",
            "levels": "地区＝南，东",
            "na": "分级＝77，88",
        }
        fit = logitkit.fit(
            data, "结局～年龄（岁）＊C（分级）＋地区", contrast="地区＝东：南", **options
        )
        assert fit.terms == wanted.terms
        close(fit.results.contrasts[0].estimate, wanted.estimates[wanted.terms.index("地区=东")])


@pytest.mark.parametrize("quoted", ["‘O'Brien，Jr’", "＂O'Brien，Jr＂"])
def test_text_in_curly_or_full_width_quotes_is_kept_as_it_is(quoted):
    frame = study().replace("mid", "O'Brien，Jr")
    fit = logitkit.fit(frame, "y ~ a", where=f"g == {quoted}")
    assert fit.results.rows.used == (frame.g == "O'Brien，Jr").sum()
