"""One function for each command. It gives the result to print, and the lines of a message."""

from json import dumps
from typing import Any

from logitkit import api, files
from logitkit.errors import InputError
from logitkit.fitted import Evaluation, Fit, Model
from logitkit.present import findings, records, summary
from logitkit.present.document import as_text

Printed = tuple[str, list[str]]


def _printed(result: Fit | Model | Evaluation, json: bool) -> str:
    return dumps(result.to_dict(), indent=2, allow_nan=False) if json else result.summary()


def fit(json: bool, **settings: Any) -> Printed:
    result = api.fit(**settings)
    return _printed(result, json), findings.warnings(
        result.equation, result.results
    ) if json else []


def show(model: str, json: bool, table: str | None, **wording: Any) -> Printed:
    loaded = api.load(model)
    if table is not None:
        loaded.save_table(table, **wording)
    elif any(setting is not None for setting in wording.values()):
        raise InputError("--label and --digits are for a --table.")
    return _printed(loaded, json), []


def predict(model: str, data: str, out: str | None, **settings: Any) -> Printed:
    return "", api.load(model).save_predictions(data, out, **settings)


def evaluate(model: str, data: str, json: bool, report: str | None, **settings: Any) -> Printed:
    return _printed(api.evaluate(model, data, report=report, **settings), json), []


def compare(model: str, larger: str, json: bool) -> Printed:
    test = api.compare(model, larger)
    text = as_text([summary.tests([test], "Test of the added terms")]).rstrip()
    return dumps(records.plain(test), indent=2) if json else text, []


def export(model: str, to: str, dialect: str | None, table: str | None, out: str | None) -> Printed:
    loaded = api.load(model)
    dialect, table = dialect or "sqlite", table or "data"
    if out is None:
        return loaded.to_sql(dialect, table), []
    content = loaded.to_onnx() if to == "onnx" else loaded.to_sql(dialect, table) + "\n"
    files.write(out, content, loaded.inputs)
    return "", []
