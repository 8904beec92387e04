"""The tables in hard/, generated for this project, with answers from 60-digit arithmetic."""

import json
from pathlib import Path

import pytest

HARD = Path(__file__).parent / "hard"


@pytest.mark.parametrize(
    "case", json.loads((HARD / "cases.json").read_text()), ids=lambda case: case["name"]
)
def test_hard_case(cli, case):
    name, *arguments = case["args"]
    status, out, said = cli("fit", HARD / name, *arguments, "--json")
    if "refuse" in case:
        assert status == 1 and all(word in said for word in case["refuse"])
        return
    found, wanted = json.loads(out), case["expect"]
    assert (found["method"], found["converged"]) == (wanted["method"], True)
    assert found["aliased"] == wanted.get("aliased", [])
    rows = {named(row): row for row in found["coefficients"]}
    for term, figures in wanted.get("coefficients", {}).items():
        assert {key: rows[term][key] for key in figures} == pytest.approx(figures, rel=1e-6)
    if separation := found["separation"]:
        signs = {named(row): row["sign"] for row in separation.pop("infinite")}
        assert wanted["separation"].pop("infinite").items() <= signs.items()
    assert (wanted["separation"] or {}).items() <= (separation or {}).items()


def named(row):
    return f"{row['class']}|{row['term']}" if "class" in row else row["term"]
