"""Give the columns their roles and types: the `Plan`."""

import re
from dataclasses import replace
from functools import partial

import msgspec

from logitkit.errors import InputError, quote, refuse_unknown
from logitkit.messages import option
from logitkit.model.formula.expression_types import (
    Rankings,
    find_local_comparisons,
    find_long_ids,
    find_numeric_uses,
    find_rankings,
    resolve_types,
)
from logitkit.model.formula.expressions import Expression
from logitkit.model.formula.parser import Formula, parse
from logitkit.model.formula.plan import Plan
from logitkit.model.formula.terms import Factor, list_variables, make_main_effects
from logitkit.model.preparation.request import Request
from logitkit.options.values import clean_name, list_texts
from logitkit.tables.census import Census
from logitkit.tables.io.cells import Input, ValueLabels
from logitkit.tables.io.names import exclude_names, index_names, make_name_set
from logitkit.tables.io.vectors import name_vector_elements
from logitkit.tables.types import ColumnType, TypeResolver

_DENSIFIED = 1_000  # columns of a sparse matrix that a formula's terms may be built from


def choose_formula(request: Request, table: Input) -> Formula:
    """Return the formula in full, with its target, whose `mentioned` are the variables in its
    terms."""
    known, vectors = make_name_set(table.names), name_vector_elements(table)
    for name in request.needed:
        if name not in known and name not in vectors:
            raise _advise_stata_users(name) or refuse_unknown("column", name, table.names)
    roles = request.roles
    _check_weights(request, table)
    not_terms = {*roles, *request.set_aside} - {
        request.spec.sampling.time
    }  # the visit may be a term too
    free = exclude_names(table.names, not_terms | ({table.weights} - {request.target}))
    target = request.target or (free or table.names)[-1]
    if target in request.mentioned and request.spec.features.only_describes:
        raise InputError(f"{quote(target)} makes the groups, so leave it out of the columns.")
    if target in request.roles or target in request.mentioned:
        raise InputError(f"The target {quote(target)} cannot also have another role in the model.")
    sources = (name for tree in request.computed.values() for name in tree.columns)
    others = exclude_names(free, {target, *sources})
    if request.formula is None:
        formula = Formula(target, make_main_effects(others), True, others, set())
    else:
        formula = parse(request.formula, others, vectors)
        used = list_variables(factor for term in formula.terms for factor in term)
        formula = replace(formula, target=target, mentioned=used)
        if formula.nominal != request.spec.features.nominal:
            raise InputError("nominal() takes no dot and no column of lists. Name each variable.")
    mentioned = make_name_set(formula.mentioned)
    taken = {target, *roles, *request.sources}
    for name in vectors:
        if name in taken or name in request.categorical or name in mentioned:
            raise InputError(
                f"The column {quote(name)} holds lists, so it can only be a term as it stands. "
                f"For one place in the lists, write `{vectors[name][0]}`."
            )
    for name in [*request.categorical, *request.spec.reading.na_by_column]:
        if name and not any(
            name in each for each in (taken, mentioned, request.set_aside, request.later_columns)
        ):
            raise InputError(
                f"The column {quote(name)} is not in the model, so {option('categorical')}, "
                f"{option('reference')}, {option('levels')} and {option('na')} can do nothing "
                "with it. Add it to the formula, or leave out the option."
            )
    if table.features and request.spec.reading.has_gap_codes:
        raise InputError(f"{option('na')} does not apply to a sparse matrix. Leave it out.")
    factors = [] if request.formula is None else [f for term in formula.terms for f in term]
    cut = {factor.variable for factor in factors if factor.edges}  # whose reference is a band
    ordered = {*request.categorical} - {
        *map(clean_name, list_texts(request.spec.features.categorical))
    }
    if binned := [f.variable for f in factors if f.learned and f.variable in ordered]:
        raise InputError(
            f"bins() puts the bands of {quote(binned[0])} in order, so {option('reference')} and "
            f"{option('levels')} can do nothing with it. Leave out the option, or give "
            f"{option('bands')}."
        )
    formula.categorical.update(name for name in request.categorical if name not in cut)
    trees = [factor.expression for factor in factors if factor.expression]
    bare = {factor.variable for factor in factors if factor.label == factor.variable}
    bent = {f.variable for f in factors if not (f.expression or f.learned or f.label == f.variable)}
    by_code = (find_numeric_uses(trees) | bent) & table.value_labels.keys()
    formula.categorical.update((by_code & bare) - bent, find_long_ids(trees) - bare - bent)
    formula = replace(formula, by_code=by_code | _find_counted(request, target))
    if odd := [
        name
        for name in {target, *roles, *formula.categorical, *request.sources}
        if name in table.features
    ]:
        raise InputError(
            f"The columns of a matrix are numeric features, so {quote(min(odd))} cannot be a "
            "category or have another role. Give the target as y=, or use a data frame."
        )
    return formula


def _check_weights(request: Request, table: Input) -> None:
    """Refuse a weighted file until the user says what kind its weights are: SPSS keeps both so."""
    spec, name = request.spec, table.weights
    if not (name or spec.features.file_weights):
        raise InputError(
            f"The data declares no weights, so leave out {option('file_weights', False)}."
        )
    if name and spec.features.file_weights and not spec.sampling.weights:
        raise InputError(
            f"The file is weighted by {quote(name)} (WEIGHT BY). Give "
            f"{option('frequency_weights', name)} if it counts rows, "
            f"{option('sampling_weights', name)} if it is a survey's weight, or "
            f"{option('file_weights', False)} to fit the rows unweighted."
        )


def _find_counted(request: Request, target: str) -> set[str]:
    """Return the columns whose role needs numbers."""
    sampling, offset = request.spec.sampling, request.spec.features.offset
    named = [sampling.weights, offset, sampling.trials, sampling.trials and target]
    return {*filter(None, named), *sampling.replicate_columns}


def _advise_stata_users(name: str) -> InputError | None:
    if not re.match(r"(?:i|c|i?b\d+|ibn)\.\w|.+#", name):
        return None
    ours = re.sub(r"\b(?:i|i?b\d+|ibn)\.(\w+)", r"C(\1)", re.sub(r"\bc\.", "", name))
    ours = ours.replace("##", "*").replace("#", ":")
    chosen = f", and choose its level with {option('reference')}" * bool(
        re.search(r"\bi?b\d", name)
    )
    return InputError(
        f"There is no column {quote(name)}. If that is Stata's spelling, write "
        f"{quote(ours)}{chosen}."
    )


def make_plan(
    request: Request,
    table: Input,
    formula: Formula,
    census: dict[str, Census],
    left_out: dict[str, str],
    single: bool,
) -> Plan:
    """`single` says that the table is a matrix of float32."""
    spec, target = request.spec, str(formula.target)
    variables = exclude_names(formula.mentioned, left_out)
    labelled: set[str | None] = {*formula.categorical, *([] if spec.sampling.trials else [target])}
    ids = {name for name in spec.sampling.id_columns if name not in variables}
    resolver = TypeResolver(census, spec.reading, table.semicolons)
    census = {name: column for name, column in census.items() if name not in left_out}
    types = {
        name: resolver.learn_id(name) if name in ids else resolver.learn(name, name in labelled)
        for name in census
    }
    terms = formula.terms
    if left_out:
        terms = [term for term in terms if left_out.keys().isdisjoint(list_variables(term))]
    simple = request.formula is None or terms == make_main_effects(variables)
    rankings = find_rankings(census, spec.features)
    if not simple:
        _check_zones([f.expression for term in terms for f in term if f.expression], census)
        choose = partial(_choose_types, types, table.value_labels, rankings)
        terms = [tuple(map(choose, term)) for term in terms]
    numeric = table.features or [name for name in variables if types[name].numeric]
    declared_single = {name for name, column in census.items() if column.counts["declared float32"]}
    plan = Plan(
        target=target,
        variables=variables,
        terms=terms,
        intercept=formula.intercept and spec.features.intercept,
        types=types,
        orders={name: column.declared_order for name, column in census.items() if column.order},
        ordered={name for name, column in census.items() if column.is_ordered},
        rankings=rankings,
        position=index_names(numeric),
        simple=simple,
        single=make_name_set(numeric) if single else declared_single,
        features=spec.features,
        sampling=spec.sampling,
        candidates=frozenset(request.candidates),
        special_codes=request.special_codes,
    )
    _check(plan, census, _find_counted(request, target), table.sparse)
    for name in spec.method.shrinkage.factors if spec.method.shrinkage else ():
        if name not in variables:
            raise refuse_unknown("variable", name, variables)
    return plan


def _choose_types(
    types: dict[str, ColumnType], value_labels: ValueLabels, rankings: Rankings, factor: Factor
) -> Factor:
    tree = factor.expression and resolve_types(factor.expression, types, value_labels, rankings)
    return msgspec.structs.replace(factor, expression=tree)


def _check_zones(trees: list[Expression], census: dict[str, Census]) -> None:
    """Refuse a term that compares zoned times with a date of no zone. A term must mean the same
    instant wherever its rows are scored."""
    for name in sorted(find_local_comparisons(trees) & census.keys()):
        if census[name].counts["zoned"]:
            raise InputError(
                f"The times in {quote(name)} have a zone, so a term must compare them with a time "
                "that has one too, as in '2024-05-01 00:00+08:00'."
            )


def _check(plan: Plan, census: dict[str, Census], counted: set[str], sparse: bool) -> None:
    bent = [
        f.variable
        for f in plan.factors
        if f.label != f.variable and not (f.expression or f.learned)
    ]
    for name in [*sorted(counted), *bent]:
        if name in plan.types and not plan.types[name].numeric:
            example = census[name].first.get("text") or census[name].first.get("zero-padded")
            raise InputError(
                f"The column {quote(name)} must hold numbers for its role, but is read as "
                f"categories{f', as it has {example}' if example else ''}."
            )
    if (
        sparse
        and len(plan.variables) > _DENSIFIED
        and not (plan.simple and plan.features.missing == "drop")
    ):
        raise InputError(
            f"Products, powers and {option('missing', 'impute')} would fill in the zeros of a "
            f"sparse matrix, so they take at most {_DENSIFIED:,} of its columns. Name fewer in a "
            "formula."
        )
