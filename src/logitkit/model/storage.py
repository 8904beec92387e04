"""The model file: versioned JSON, checked when it is opened. It holds data, and never code."""

from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from logitkit import files
from logitkit.engine.linalg import Array
from logitkit.engine.responses import choose_unordered
from logitkit.errors import InputError
from logitkit.messages import option
from logitkit.model.equation import Equation
from logitkit.model.formula.terms import INTERCEPT
from logitkit.model.formula.variables import Numbers
from logitkit.model.results import Results
from logitkit.model.soundness import check, require
from logitkit.tables.io.names import Lazy

FORMAT, VERSION = "logitkit model", 4


class _Header(msgspec.Struct):
    format: str = ""
    version: int = 0


class _File(_Header, kw_only=True, forbid_unknown_fields=True):
    equation: Equation
    results: Results


def encode_model(equation: Equation, results: Results) -> bytes:
    """Return the content of a model's file."""
    content = _File(FORMAT, VERSION, equation=equation, results=results)
    return msgspec.json.encode(content, enc_hook=_encode_value) + b"\n"


def _encode_value(held: Array | Numbers | Lazy[Any]) -> Any:
    if isinstance(held, Numbers):
        return held.made
    return list(held) if isinstance(held, Lazy) else held.tolist()


def load(path: files.PathLike) -> tuple[Equation, Results]:
    try:
        content = Path(path).expanduser().read_bytes().removeprefix(b"\xef\xbb\xbf")
    except OSError as error:
        raise InputError(f"Cannot read the model {path}: {error.strerror}.") from error
    try:
        header = (
            msgspec.json.decode(content, type=_Header)
            if content.lstrip()[:1] == b"{"
            else _Header()
        )
        if header.format != FORMAT:
            raise InputError(
                f"{path} is not a logitkit model. Save one with "
                f"{option('out', 'MODEL.json', command='fit')}."
            )
        if header.version > VERSION:
            raise InputError(
                f"{path} has model format {header.version}, which is newer than this logitkit "
                f"reads ({VERSION}). Upgrade logitkit."
            )
        require(header.version >= 1, "its version")
        content = _migrate_format_1(content) if header.version == 1 else content
        content = _migrate_format_2(content) if header.version <= 2 else content
        file = msgspec.json.decode(content, type=_File, dec_hook=_decode_array)
        check(file.equation, file.results)
    except (msgspec.MsgspecError, UnicodeError, RecursionError) as error:
        raise InputError(f"The model {path} is damaged: {error}. Fit and save it again.") from error
    return file.equation, file.results


def _migrate_format_1(content: bytes) -> bytes:
    """Format 1 had one family, and kept neither the kind of its weights nor its clusters' column.

    Its other missing fields have defaults that mean what format 1 meant.
    """
    file = msgspec.json.decode(content)
    try:
        equation, errors = file["equation"], file["results"]["errors"]
        weights, root = equation["outcome"].pop("weights", None), equation.setdefault("root", None)
        equation["sampling"] = {
            "sampling_weights" if errors == "robust" else "frequency_weights": weights,
            "trials": equation["outcome"].get("trials"),
            "cluster": "its clusters" if errors == "clustered" else None,
        }
        equation["family_name"] = choose_unordered(len(equation["coefficients"]) + 1).name
        equation["extras"], equation["extras_root"] = [], root and [[] for _ in root]
    except (KeyError, TypeError, AttributeError) as error:
        raise msgspec.ValidationError(f"there is a fault in its equation ({error})") from error
    return msgspec.json.encode(file)


def _migrate_format_2(content: bytes) -> bytes:
    """Format 2 had one name for the response and the likelihood, and kept thresholds and standard
    deviations alike as `extras`."""
    file = msgspec.json.decode(content)
    try:
        equation = file["equation"]
        family, extras = equation.pop("family_name"), equation.pop("extras")
        equation["response_name"] = "binomial" if family in ("conditional", "mixed") else family
        equation["thresholds"], equation["sds"] = (
            ([], extras) if family == "mixed" else (extras, [])
        )
        equation["ancillary_root"] = equation.pop("extras_root")
        if intercepts := equation.pop("intercepts", None):
            _recover_grouping(equation, intercepts)
        _recover_fields(file["results"])
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise msgspec.ValidationError(f"there is a fault in its content ({error})") from error
    return msgspec.json.encode(file)


def _recover_grouping(equation: dict[str, Any], intercepts: dict[str, Any]) -> None:
    """Format 2 had one random intercept at most."""
    columns, width = equation["sampling"]["group"], len(equation["coefficients"][0])
    equation["sampling"]["random_terms"] = [[columns]]
    grouping = {name: [[value] for value in intercepts[name]] for name in ("estimate", "se")}
    grouping |= {"columns": columns, "effects": [INTERCEPT], "ids": intercepts["ids"]}
    equation["groupings"] = [grouping | {"loadings": [[1] + [0] * (width - 1)], "units": [[[1]]]}]


def _recover_fields(results: dict[str, Any]) -> None:
    """Format 2 had only labels for what a contrast changes and for what a test is of, and
    one number of degrees of freedom."""
    for name in ("odds_ratios", "contrasts", "crude"):
        for row in results.get(name) or ():
            if len(values := row["compared"].split(" vs ")) == 2:
                row["change"] = {"values": values}
            elif row["compared"].startswith("per "):
                row["change"] = {"unit": float(row["compared"].removeprefix("per "))}
            else:
                row["change"] = {"doubling": row["compared"] == "doubled"}
    df = results.get("df")
    for table in filter(None, [results["coefficients"], results.get("thresholds")]):
        table["df"] = [[df] * len(row) for row in table["estimate"]]
    for name in ("odds_ratios", "contrasts", "crude", "effects", "risks"):
        for row in results.get(name) or ():
            for figure in filter(None, [row, row.get("difference"), row.get("log_ratio")]):
                figure["df"] = df
    for name in ("tests", "term_tests", "goodness_of_fit", "proportional_odds"):
        for test in results.get(name) or ():
            test["is_f"] = test["test"].endswith(" F")
    for test in results.get("term_tests") or ():
        if test["term"].startswith("nonlinear("):
            test["line"] = test["term"].removeprefix("nonlinear(").removesuffix(")")
        else:
            test["crossed"] = test["term"].split(":")


def _decode_array(wanted: type, values: Any) -> Any:
    return np.array(values, float)
