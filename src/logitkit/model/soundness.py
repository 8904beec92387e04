"""Whether a model from a file holds together. A fault raises msgspec's ValidationError."""

import msgspec
import numpy as np

from logitkit import limits
from logitkit.engine.responses import RESPONSES
from logitkit.errors import InputError
from logitkit.limits import GREATEST_SD
from logitkit.model.equation import Equation
from logitkit.model.formula import expressions
from logitkit.model.formula.axes import find_axes
from logitkit.model.formula.expression_types import resolve_types
from logitkit.model.formula.expressions import Expression
from logitkit.model.formula.parts import add_lower_order_terms
from logitkit.model.formula.terms import Design, Factor
from logitkit.model.formula.variables import GAP, Category, Number
from logitkit.model.results import Results
from logitkit.options.support import FAMILIES
from logitkit.tables.types import ColumnType


def require(holds: object, what: str) -> None:
    if not holds:
        raise msgspec.ValidationError(f"there is a fault in {what}")


def _check_category(category: Category) -> None:
    count = len(category.levels)
    special = [code for code in (category.other, category.missing) if code is not None]
    require(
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
    count, bands = len(factor.levels(variable)), [band for _, band in factor.codes]
    if len(factor.woe) not in (0, count) or not all(0 <= band < count for band in bands):
        return False
    if isinstance(variable, Category) and not tree:
        return factor.kind == "levels"
    knots = factor.knots
    ordered = 3 <= len(knots) <= limits.KNOTS and list(knots) == sorted(set(knots))
    return (
        factor.kind != "levels"
        and (not tree or tree.columns[0] == factor.variable)
        and list(factor.edges) == sorted(set(factor.edges))
        and 0 <= (factor.gap_band or 0) < count
        and 1 <= factor.power <= limits.POWER
        and (ordered if factor.kind == "spline" else not knots)
    )


def _is_typed(tree: Expression, types: dict[str, ColumnType]) -> bool:
    if not (
        expressions.is_well_formed(tree) and tree.columns and types.keys() >= set(tree.columns)
    ):
        return False
    try:
        return resolve_types(tree, types, {}, {}) == tree
    except InputError:
        return False


def _check_design(design: Design) -> None:
    for name, variable in design.variables.items():
        fits = variable.name == name and variable.type.numeric == isinstance(variable, Number)
        require(fits, f"the variable {name!r}")
    for category in design.categories:
        _check_category(category)
    require(all(t and all(_is_sound(f, design) for f in t) for t in design.terms), "the terms")
    require(
        design.unsupported is None or len(design.unsupported) == design.of_levels.width,
        "the supported levels",
    )


def check(equation: Equation, results: Results) -> None:
    _check_design(equation.design)
    _check_equation(equation)
    _check_groups_and_cuts(equation, results)
    _check_results(equation, results)
    for record in results.records:
        require(record.check(equation), f"its record of {record.feature}")


def _check_equation(equation: Equation) -> None:
    _check_category(equation.outcome.target)
    recoding, scale = equation.recoding, equation.scale
    settings = ((each.metadata["value"], getattr(scale, each.name)) for each in scale.options())
    require(all(given is None or value.accepts(given) for value, given in settings), "the scale")
    require(all(_is_typed(t, recoding.types) for t in recoding.computed.values()), "an expression")
    classes, root = len(equation.classes), equation.root
    require(equation.response_name in RESPONSES and classes > 1, "the family")
    response = RESPONSES[equation.response_name](classes)
    shape = (response.predictors, equation.design.width)
    arrays = [
        (equation.coefficients, shape),
        (equation.means, shape[1:]),
        (equation.thresholds, response.thresholds.shape),
        (equation.sds, (equation.sds.size if equation.groupings else 0,)),
    ]
    if root is not None:
        draws = root.shape[:1]
        arrays += [
            (root, (*draws, *shape)),
            (
                np.asarray(equation.ancillary_root),
                (*draws, len(response.thresholds) + len(equation.sds)),
            ),
        ]
    if equation.part_means is not None:
        arrays.append(
            (equation.part_means, (add_lower_order_terms(equation.design).width - shape[1],))
        )
    for grouping in equation.groupings:
        count = len(grouping.effects)
        arrays += [(each, (len(grouping.ids), count)) for each in (grouping.estimate, grouping.se)]
        arrays += [(grouping.loadings, (count, shape[1]))]
        arrays += [(grouping.units, (equation.sds.size, count, count))]
    require(all(a.shape == s and np.isfinite(a).all() for a, s in arrays), "the coefficients")


def _check_groups_and_cuts(equation: Equation, results: Results) -> None:
    sampling, cuts = equation.sampling, results.thresholds
    require(
        equation.family_name in FAMILIES
        and (equation.binary or equation.response_name != "binomial")
        and bool(equation.groupings) == (sampling.family == "mixed")
        and [grouping.columns for grouping in equation.groupings] == sampling.groupings
        and bool(sampling.family) == bool(sampling.group) == bool(results.sample.groups)
        and set(sampling.group_columns) == set(equation.id_types)
        and (np.abs(equation.sds) <= GREATEST_SD).all(),
        "the groups",
    )
    is_partial = equation.response_name == "partial ordinal"
    require(
        equation.ordinal == bool(cuts) and is_partial == bool(equation.nominal), "the thresholds"
    )
    if cuts:
        shapes = {(1, len(cuts.terms)), *map(np.shape, msgspec.structs.astuple(cuts)[1:])}
        require(
            equation.response.is_valid and shapes == {(1, len(equation.classes) - 1)},
            "the thresholds",
        )


def _check_results(equation: Equation, results: Results) -> None:
    classes, table = len(equation.classes), results.coefficients
    reported = (table.estimate, table.se, table.p, table.low, table.high, table.profiled, table.df)
    counts = [*results.sample.counts.items(), *results.sample.people.items()]
    variables, score = equation.design.variables, results.sample.score_shares
    banded = [
        shares
        for name, shares in results.sample.variable_shares.items()
        if isinstance(variables.get(name), Number) and not shares.is_by_band
    ]
    require(
        all(
            name in variables and each.shares
            for name, each in results.sample.variable_shares.items()
        )
        and all(
            len(each.shares) == len(each.edges) + 2 for each in [*banded, *filter(None, [score])]
        ),
        "the training distribution",
    )
    axes = (
        find_axes(equation.design).values()
        if counts or results.estimates.get("odds_ratios")
        else ()
    )
    levels = {axis.name: len(axis.levels or ()) for axis in axes} | {"": 1}
    levels |= {category.name: len(category.levels) for category in equation.design.categories}
    require(
        all(array.shape == (len(equation.coefficients), len(table.terms)) for array in reported)
        and set(table.terms) <= set(equation.design.names)
        and all(
            len(rows) == classes and {len(row) for row in rows} == {levels.get(name)}
            for name, rows in counts
        ),
        "the results",
    )
