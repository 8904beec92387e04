"""The headings, counts and footnotes of what people publish, against counts made by hand."""

import re

import numpy as np
import pandas as pd
import pytest
from support import close, may_separate, outcomes, render_page, study

import logitkit
from logitkit.features.scorecards.evidence import compute_woe
from logitkit.output.report.methods import write_paragraph
from logitkit.output.report.readings import interpret


def expand(cells):
    """Return a row for each person, from (arm, sex, events, people)."""
    rows = [(arm, sex, int(k < events)) for arm, sex, events, n in cells for k in range(n)]
    return pd.DataFrame(rows, columns=["arm", "sex", "y"])


TRIAL = expand(
    [
        ("a", "f", 4, 20),
        ("a", "m", 6, 30),
        ("b", "f", 10, 25),
        ("b", "m", 14, 35),
        ("c", "f", 24, 40),
        ("c", "m", 6, 10),
    ]
)


def read_tables(path):
    """Return each Markdown table as a list of its rows, by heading."""
    tables = []
    for block in re.findall(r"(?:^\|.*\n)+", path.read_text(), re.MULTILINE):
        head, _, *rows = ([c.strip() for c in line.split("|")[1:-1]] for line in block.splitlines())
        tables.append([dict(zip(head, row, strict=True)) for row in rows])
    return tables


def test_each_figure_of_a_trial_stands_under_its_heading(tmp_path):
    logitkit.fit(TRIAL, "y ~ arm", risks="arm", subgroups="arm:sex", table=tmp_path / "t.md")
    main, second_arm, third_arm = read_tables(tmp_path / "t.md")
    firsts = [{name: cell.split(" (")[0] for name, cell in row.items()} for row in main]
    assert [(row["N"], row["Events"]) for row in main] == [
        ("50", "10 (20.0%)"), ("60", "24 (40.0%)"), ("50", "30 (60.0%)"),
    ]  # fmt: skip
    assert [row["Odds ratio (95% CI)"] for row in firsts] == ["1", "2.67", "6.00"]
    assert [row["Risk, % (95% CI)"] for row in firsts] == ["20.0", "40.0", "60.0"]
    assert [row["Risk ratio (95% CI)"] for row in firsts] == ["1", "2.00", "3.00"]
    assert [row["Risk difference, % (95% CI)"] for row in firsts] == ["0", "20.0", "40.0"]
    assert [row["b"] for row in second_arm[1:]] == ["10/25 (40.0%)", "14/35 (40.0%)"]
    assert [row["c"] for row in third_arm[1:]] == ["24/40 (60.0%)", "6/10 (60.0%)"]
    assert [row["a"] for row in third_arm[1:]] == ["4/20 (20.0%)", "6/30 (20.0%)"]
    assert third_arm[1]["Risk ratio (95% CI)"].startswith("3.00")
    assert third_arm[1]["Risk difference, % (95% CI)"].startswith("40.0")


def test_the_summary_has_the_difference_and_the_ratio_under_their_headings():
    summary = logitkit.fit(TRIAL, "y ~ arm", risks="arm").summary()
    (grid,) = (
        item
        for section in summary.sections
        for item in section.items
        if "Difference" in getattr(item, "head", ())
    )
    third = grid.rows[1]
    assert (third[grid.head.index("Difference")], third[grid.head.index("Ratio")]) == (
        "0.400",
        "3.00",
    )


def test_the_smd_has_the_direction_that_its_footnote_states(tmp_path):
    frame = pd.DataFrame({"arm": list("aaaabbbb"), "age": [1, 2, 3, 4, 3, 4, 5, 6]})
    frame["sex"] = list("fmmmfffm")
    logitkit.describe(frame, "age + sex", by="arm", table=tmp_path / "t.md")
    ((age, _, sex, *_),) = read_tables(tmp_path / "t.md")
    assert (age["a (N = 4)"], age["b (N = 4)"], age["SMD"]) == ("2.5 (1.3)", "4.5 (1.3)", "1.55")
    assert sex["SMD"] == "-1.15"  # (0.25 − 0.75) / √(0.25 × 0.75)
    text = (tmp_path / "t.md").read_text()
    assert "(b minus a)" in text and "proportions at the second level" in text


@pytest.mark.parametrize("seed", range(5))
def test_the_smd_of_several_levels_is_yang_and_daltons(seed):
    frame = study(seed, 80)
    shares = pd.crosstab(frame.flag, frame.h, normalize="index").to_numpy()[:, 1:]
    covariance = sum(np.diag(p) - np.outer(p, p) for p in shares) / 2
    difference = shares[1] - shares[0]
    found = logitkit.describe(frame, "h", by="flag").to_dict()["variables"][0]["smd"]
    close(found, np.sqrt(difference @ np.linalg.pinv(covariance) @ difference))


def test_a_small_band_is_given_a_few_rows_at_the_overall_rate():
    counts = np.array([[300.0, 94, 6], [50, 42, 8]])  # four non-events for each event
    close(compute_woe(counts), np.log([300 / 50, 94 / 42, (6 + 4) / (8 + 1)]) - np.log(4))


@may_separate
def test_a_subgroup_keeps_its_own_estimate_when_another_is_separated():
    cells = [("a", "f", 9, 20), ("b", "f", 14, 17), ("a", "m", 0, 12), ("b", "m", 5, 15)]
    fit = logitkit.fit(expand(cells), "y ~ arm", risks="arm", subgroups="arm:sex")
    plain, separated = fit.results.subgroups
    close(np.exp(plain.odds.estimate), (14 / 3) / (9 / 11))
    close(plain.odds.se, np.sqrt(1 / 14 + 1 / 3 + 1 / 9 + 1 / 11))
    close(plain.risk.difference.estimate, 14 / 17 - 9 / 20)
    close(np.exp(separated.odds.estimate), (5.5 / 10.5) / (0.5 / 12.5), 1e-5)
    assert "For sex m, the data were separated" in " ".join(fit.summary().split())


FRAME = study(1, 600)


@pytest.mark.parametrize(
    ("formula", "options", "stated", "not_stated"),
    [
        ("y ~ bins(a, 0) + bins(b, 5)", {}, "a and b were specified in advance", "learned"),
        ("y ~ bins(a, 0) + bins(b)", {}, "The other bands were learned", "a and b were spec"),
        ("y ~ a + (a || site)", {}, "taken to be uncorrelated", "Some of"),
        ("y ~ a + (a | site)", {}, "a random slope of a", "uncorrelated"),
        ("y ~ a + b", {"penalty": "l1", "strength": "1se"}, "within one standard error", "Wald"),
        (
            "y ~ a + b",
            {"penalty": "l2", "penalty_factor": "a=0"},
            "multiplied by 0 for a",
            "within",
        ),
        ("y ~ h", {"min_level_count": 85}, "rare levels of h were pooled", "None is given"),
        ("y ~ a + C(site)", {"cluster": "site"}, "None is given for Intercept, site=1", "converge"),
        ("y ~ C(site)", {"cluster": "site"}, "No confidence intervals", "Wald"),
        ("y ~ a", {"solver": "gd", "iterations": 2}, "did not converge", "Wald"),
    ],
)
@pytest.mark.filterwarnings("ignore::logitkit.FitWarning")
def test_the_methods_say_what_was_done(formula, options, stated, not_stated):
    fit = logitkit.fit(FRAME, formula, **options)
    paragraph = write_paragraph(fit.equation, fit.results)
    assert stated in paragraph and not_stated not in paragraph


@pytest.mark.parametrize("lacks_a_class", [False, True])
def test_advice_is_only_what_the_model_takes_and_is_in_no_footnote(lacks_a_class, tmp_path):
    grade = np.where(FRAME.flag & (FRAME.index % 9 > 0), 1 + FRAME.index % 2, FRAME.grade)
    grade[(FRAME.flag == 1) & (grade == 0) & lacks_a_class] = 1
    frame = FRAME.assign(grade=grade)
    fit = logitkit.fit(frame, "grade ~ flag", ordinal=True, table=tmp_path / "t.md")
    footnote = (tmp_path / "t.md").read_text()
    assert "assumption is rejected" in footnote and "in the formula" not in footnote
    assert ("nominal(flag)" in fit.summary()) != lacks_a_class


def test_the_findings_tell_of_a_curve_outside_its_quartiles():
    rng = np.random.default_rng(0)
    age = rng.uniform(0, 80, 3_000).round()
    frame = {"age": age, "y": outcomes(rng, 3 * np.exp(-age / 8) - 0.5 - age / 400)}
    (sentence, *_) = interpret(logitkit.fit(frame, "y ~ spline(age, 5)"))
    assert re.search(r"change most from \d to [12]\d, where they fall", sentence)


def test_no_group_is_named_unless_it_is_asked_for():
    frame = FRAME.assign(who=FRAME.site.map("PATIENT{}".format), y=FRAME.y | (FRAME.site < 9))
    fit = logitkit.fit(frame, "y ~ a + (1 | who)")
    assert "PATIENT" not in fit.summary() + render_page(fit) + fit.model.to_html()
    for named in (False, True):
        labels = logitkit.plots.intercepts(fit, named=named).get_yticklabels()
        assert any("PATIENT" in label.get_text() for label in labels) == named
