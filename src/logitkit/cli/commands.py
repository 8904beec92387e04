"""One function for each command. It gives the result to print, and the lines of a message."""

from json import dumps
from pathlib import Path
from typing import Any

import logitkit
from logitkit import api, files
from logitkit.document import format_text
from logitkit.errors import InputError
from logitkit.messages import format_flag, spell
from logitkit.model.performance import PairedAucs
from logitkit.options import Scale
from logitkit.options.commands import Printed, format_result
from logitkit.output.report import evaluation, findings, records, summary
from logitkit.output.report.tables import format_csv


def fit(json: bool, **settings: Any) -> Printed:
    result = api.fit(**settings)
    warnings = findings.list_warnings(result.equation, result.results)
    return format_result(result, json), list(map(spell, warnings)) if json else []


def show(model: list[str], json: bool, table: str | None, **wording: Any) -> Printed:
    if model[1:]:
        stems = [Path(name).stem for name in model]
        models = dict(
            zip(stems if len({*stems}) == len(stems) else model, map(api.load, model), strict=True)
        )
        text = logitkit.tabulate(models, table, **wording)
        return dumps(
            {name: each.to_dict() for name, each in models.items()}, indent=2
        ) if json else text, []
    loaded = api.load(model[0])
    if table is not None:
        loaded.save_table(table, **wording)
    elif any(setting is not None for setting in wording.values()):
        raise InputError("--label and --digits are for a --table.")
    return format_result(loaded, json), []


def predict(model: str, data: str, out: str | None, **settings: Any) -> Printed:
    return "", api.load(model).save_predictions(data, out, **settings)


def evaluate(model: str, data: str, json: bool, **settings: Any) -> Printed:
    return format_result(api.evaluate(model, data, **settings), json), []


def compare(model: str, other: str, data: str | None, json: bool, **settings: Any) -> Printed:
    test = api.compare(model, other, data, **settings)
    if isinstance(test, PairedAucs):
        section = evaluation.describe_paired(test, [model, other])
    else:
        section = summary.describe_tests([test], "Test of the added terms")
    text = format_text([section]).rstrip()
    return dumps(records.convert_to_json(test), indent=2) if json else text, []


def export(model: str, to: str, out: str | None, **settings: Any) -> Printed:
    given = {name: setting for name, setting in settings.items() if setting is not None}
    takes = {"sql": settings, "scorecard": [each.name for each in Scale.options()]}.get(to, ())
    for name in (name for name in given if name not in takes):
        raise InputError(f"{format_flag(name)} does not apply to --to {to}. Leave it out.")
    is_table = to in ("scorecard", "bands")
    if is_table and Path(out or "").suffix.lower() in (
        ".xlsx",
        ".xls",
        ".ods",
        ".docx",
        ".json",
        ".parquet",
    ):
        raise InputError(f"--to {to} writes CSV, which a spreadsheet opens. End the name in .csv.")
    loaded = api.load(model)
    made = getattr(loaded, f"to_{to}")(**given)
    content = format_csv(made) if is_table else made if to == "onnx" else made.encode()
    content += b"\n" * (to == "sql")
    if out is None:
        return content.decode().removesuffix("\n"), []
    files.write(out, content, loaded.inputs)
    return "", []
