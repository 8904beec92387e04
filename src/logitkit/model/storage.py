"""The model file: versioned JSON, checked when it is opened. It holds data, and never code.

Format 2 only adds fields to format 1, and each one's default is what format 1 meant.
"""

from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from logitkit import files, limits
from logitkit.design.terms import Design, Factor
from logitkit.design.variables import GAP, Category, Number
from logitkit.errors import InputError
from logitkit.model.equation import Equation
from logitkit.model.reasons import with_parts
from logitkit.model.results import Results

FORMAT, VERSION = "logitkit model", 2


class _Header(msgspec.Struct):
    format: str = ""
    version: int = 0


class _File(_Header, kw_only=True, forbid_unknown_fields=True):
    equation: Equation
    results: Results


def encoded(equation: Equation, results: Results) -> bytes:
    """The content of a model's file."""
    content = _File(FORMAT, VERSION, equation=equation, results=results)
    return msgspec.json.encode(content, enc_hook=lambda array: array.tolist()) + b"\n"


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
            raise InputError(f"{path} is not a logitkit model. Save one with fit --out MODEL.json.")
        if header.version > VERSION:
            raise InputError(
                f"{path} has model format {header.version}, which is newer than this logitkit "
                f"reads ({VERSION}). Upgrade logitkit."
            )
        file = msgspec.json.decode(content, type=_File, dec_hook=_array)
        _require(header.version >= 1, "its version")
        _check_design(file.equation.design)
        _check_shapes(file.equation, file.results)
    except (msgspec.MsgspecError, UnicodeError, RecursionError) as error:
        raise InputError(f"The model {path} is damaged: {error}. Fit and save it again.") from error
    return file.equation, file.results


def _array(wanted: type, values: Any) -> Any:
    return np.array(values, float)


def _require(holds: object, what: str) -> None:
    if not holds:
        raise msgspec.ValidationError(f"there is a fault in {what}")


def _check_category(category: Category) -> None:
    count = len(category.levels)
    special = [code for code in (category.other, category.missing) if code is not None]
    _require(
        0 < count == len(category.counts) == len(set(category.levels))
        and all(GAP <= code < count for code in category.spellings.values())
        and all(0 <= code < count for code in special),
        f"the levels of {category.name!r}",
    )


def _is_sound(factor: Factor, design: Design) -> bool:
    variable = design.variables.get(factor.variable)
    if isinstance(variable, Category):
        return factor.kind == "levels" and 0 <= factor.skip < min(len(variable.levels), 2)
    knots = factor.knots
    ordered = 3 <= len(knots) <= limits.KNOTS and list(knots) == sorted(set(knots))
    return (
        isinstance(variable, Number)
        and factor.kind != "levels"
        and 1 <= factor.power <= limits.POWER
        and (ordered if factor.kind == "spline" else not knots)
    )


def _check_design(design: Design) -> None:
    for name, variable in design.variables.items():
        fits = variable.name == name and variable.type.numeric == isinstance(variable, Number)
        _require(fits, f"the variable {name!r}")
    for category in design.categories:
        _check_category(category)
    _require(all(t and all(_is_sound(f, design) for f in t) for t in design.terms), "the terms")
    _require(
        design.unsupported is None or len(design.unsupported) == design.of_levels.width,
        "the supported levels",
    )


def _check_shapes(equation: Equation, results: Results) -> None:
    _check_category(equation.outcome.target)
    classes, table, root = len(equation.classes), results.coefficients, equation.root
    shape = (classes - 1, equation.design.width)
    arrays = [(equation.coefficients, shape), (equation.means, shape[1:])]
    arrays += [] if root is None else [(root, (*root.shape[:1], *shape))]
    if equation.part_means is not None:
        arrays.append((equation.part_means, (with_parts(equation.design).width - shape[1],)))
    _require(all(a.shape == s and np.isfinite(a).all() for a, s in arrays), "the coefficients")
    reported = (table.estimate, table.se, table.p, table.low, table.high, table.profiled)
    levels = {category.name: len(category.levels) for category in equation.design.categories}
    _require(
        all(array.shape == (classes - 1, len(table.terms)) for array in reported)
        and set(table.terms) <= set(equation.design.names)
        and all(
            len(rows) == classes and {len(row) for row in rows} == {levels.get(name)}
            for name, rows in results.counts.items()
        ),
        "the results",
    )
