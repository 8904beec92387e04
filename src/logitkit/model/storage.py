"""The model file: versioned JSON, checked when it is opened. It holds data, and never code."""

from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from logitkit import files, limits
from logitkit.blocks import Array
from logitkit.design import expressions
from logitkit.design.axes import axes_of
from logitkit.design.expressions import Expression
from logitkit.design.parts import with_parts
from logitkit.design.terms import Design, Factor
from logitkit.design.variables import GAP, Category, Number, Numbers
from logitkit.errors import InputError
from logitkit.families import FAMILIES, unordered
from logitkit.families.mixed import GREATEST_SD
from logitkit.model.equation import Equation
from logitkit.model.results import Results
from logitkit.tables.names import Lazy
from logitkit.tables.types import ColumnType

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
    return msgspec.json.encode(content, enc_hook=_written_out) + b"\n"


def _written_out(held: Array | Numbers | Lazy[Any]) -> Any:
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
            raise InputError(f"{path} is not a logitkit model. Save one with fit --out MODEL.json.")
        if header.version > VERSION:
            raise InputError(
                f"{path} has model format {header.version}, which is newer than this logitkit "
                f"reads ({VERSION}). Upgrade logitkit."
            )
        _require(header.version >= 1, "its version")
        content = _from_format_1(content) if header.version == 1 else content
        file = msgspec.json.decode(content, type=_File, dec_hook=_array)
        _check_design(file.equation.design)
        _check_shapes(file.equation, file.results)
    except (msgspec.MsgspecError, UnicodeError, RecursionError) as error:
        raise InputError(f"The model {path} is damaged: {error}. Fit and save it again.") from error
    return file.equation, file.results


def _from_format_1(content: bytes) -> bytes:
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
        equation["family_name"] = unordered(len(equation["coefficients"]) + 1).name
        equation["extras"], equation["extras_root"] = [], root and [[] for _ in root]
    except (KeyError, TypeError, AttributeError) as error:
        raise msgspec.ValidationError(f"there is a fault in its equation ({error})") from error
    return msgspec.json.encode(file)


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
    variable, tree = design.variables.get(factor.variable), factor.expression
    if variable is None or (
        tree and not _is_typed(tree, {n: v.type for n, v in design.variables.items()})
    ):
        return False
    if not 0 <= factor.reference <= len(factor.edges):
        return False
    if factor.coded and not 0 <= factor.skip < min(len(factor.levels(variable)), 2):
        return False
    if isinstance(variable, Category) and not tree:
        return factor.kind == "levels"
    knots = factor.knots
    ordered = 3 <= len(knots) <= limits.KNOTS and list(knots) == sorted(set(knots))
    return (
        factor.kind != "levels"
        and (not tree or tree.columns[0] == factor.variable)
        and list(factor.edges) == sorted(set(factor.edges))
        and 0 <= (factor.gap_band or 0) <= len(factor.edges) + 1
        and 1 <= factor.power <= limits.POWER
        and (ordered if factor.kind == "spline" else not knots)
    )


def _is_typed(tree: Expression, types: dict[str, ColumnType]) -> bool:
    if not (expressions.is_sound(tree) and tree.columns and types.keys() >= set(tree.columns)):
        return False
    try:
        return expressions.typed_expression(tree, types) == tree
    except InputError:
        return False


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
    recoding = equation.recoding
    _require(all(_is_typed(t, recoding.types) for t in recoding.computed.values()), "an expression")
    classes, table, root = len(equation.classes), results.coefficients, equation.root
    _require(equation.family_name in FAMILIES and classes > 1, "the family")
    family = FAMILIES[equation.family_name](classes)
    shape = (family.predictors, equation.design.width)
    arrays = [
        (equation.coefficients, shape),
        (equation.means, shape[1:]),
        (equation.extras, family.extras.shape),
    ]
    if root is not None:
        draws = root.shape[:1]
        arrays += [
            (root, (*draws, *shape)),
            (np.asarray(equation.extras_root), (*draws, len(family.extras))),
        ]
    if equation.part_means is not None:
        arrays.append((equation.part_means, (with_parts(equation.design).width - shape[1],)))
    sampling, intercepts = equation.sampling, equation.intercepts
    grouped = "conditional" if sampling.matched else "mixed" if sampling.group else None
    _require(
        (grouped or "") == equation.family_name * (equation.family_name in ("conditional", "mixed"))
        and bool(intercepts) == (grouped == "mixed")
        and bool(grouped) == bool(sampling.group) == bool(results.groups)
        and set(sampling.group) == set(equation.id_types)
        and not (intercepts and (np.abs(equation.extras) > GREATEST_SD).any()),
        "the groups",
    )
    if intercepts:
        arrays += [(each, (len(intercepts.ids),)) for each in (intercepts.estimate, intercepts.se)]
    _require(all(a.shape == s and np.isfinite(a).all() for a, s in arrays), "the coefficients")
    cuts = results.thresholds
    _require(
        (not cuts or (np.diff(equation.extras, prepend=0) > 0).all())
        and equation.ordinal == bool(cuts)
        and (
            not cuts
            or (
                len(cuts.terms) == classes - 1
                and all(
                    np.shape(each) == (1, classes - 1) for each in msgspec.structs.astuple(cuts)[1:]
                )
            )
        ),
        "the thresholds",
    )
    reported = (table.estimate, table.se, table.p, table.low, table.high, table.profiled)
    counts = [*results.counts.items(), *results.people.items()]
    variables, score = equation.design.variables, results.score_shares
    banded = [s for n, s in results.variable_shares.items() if isinstance(variables.get(n), Number)]
    _require(
        all(name in variables and each.shares for name, each in results.variable_shares.items())
        and all(
            len(each.shares) == len(each.edges) + 2 for each in [*banded, *filter(None, [score])]
        ),
        "the training distribution",
    )
    axes = axes_of(equation.design).values() if counts or results.odds_ratios else ()
    levels = {axis.name: len(axis.levels or ()) for axis in axes} | {"": 1}
    levels |= {category.name: len(category.levels) for category in equation.design.categories}
    _require(
        all(array.shape == (family.predictors, len(table.terms)) for array in reported)
        and set(table.terms) <= set(equation.design.names)
        and all(
            len(rows) == classes and {len(row) for row in rows} == {levels.get(name)}
            for name, rows in counts
        ),
        "the results",
    )
