"""What a notebook shows, from a real kernel."""

import re

import pytest
from support import ROOT

MORE = """
logitkit.scan("examples/patients.csv", "relapse ~ arm")
fit = logitkit.fit("examples/patients.csv", "relapse ~ age + arm", cv=3); fit
fit.tables
fit.results
fit.model
fit.model.predict("examples/patients.csv")
logitkit.evaluate(fit.model, "examples/patients.csv")
fit.model.to_html()
logitkit.fit("examples/customers.csv", "left ~ bins(.)").model.to_scorecard()
"""


def test_the_tutorial_runs_as_a_notebook_with_no_raw_dump(tmp_path, monkeypatch):
    nbclient, nbformat = map(pytest.importorskip, ("nbclient", "nbformat"))
    monkeypatch.delenv("MPLBACKEND")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    text = (ROOT / "docs" / "tutorial.md").read_text("utf-8")
    sources = re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    cells = map(nbformat.v4.new_code_cell, [*sources, *MORE.strip().splitlines()])
    notebook = nbclient.execute(nbformat.v4.new_notebook(cells=list(cells)), cwd=str(ROOT))
    shown = [each.data for cell in notebook.cells for each in cell.outputs if "data" in each]
    for data in shown:
        if not {"text/html", "image/png"} & set(data):
            assert max(map(len, data["text/plain"].splitlines())) <= 100, data
        assert not re.search(r"pyarrow\.|object at 0x", data.get("text/plain", ""))
    assert sum("image/png" in data for data in shown) >= 10
    assert sum("<table" in data.get("text/html", "") for data in shown) == 7
    assert any("See it learn" in data.get("text/html", "") for data in shown)
