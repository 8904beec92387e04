"""A treatment's effect in each subgroup, from the model with their interaction."""

import dataclasses
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from logitkit import limits, progress
from logitkit.engine.linalg import Array
from logitkit.errors import InputError, quote
from logitkit.features.papers.subgroup_rows import Arm, Subgroup
from logitkit.inference.comparisons import Comparison, Comparisons
from logitkit.inference.contrasts import estimate_contrasts
from logitkit.inference.effects import tabulate_risks
from logitkit.inference.examination import Findings
from logitkit.inference.hypotheses import run_interaction_test
from logitkit.inference.procedure import Procedure
from logitkit.messages import option
from logitkit.model.equation import Equation
from logitkit.model.estimates import Change
from logitkit.model.fitting.equation import build_equation
from logitkit.model.formula.axes import Axis, find_axes, get_axis
from logitkit.model.formula.parser import parse
from logitkit.model.formula.plan import Plan
from logitkit.model.formula.terms import Design, Factor, list_variables
from logitkit.model.formula.units import find_incomplete_rows
from logitkit.model.formula.values import Values
from logitkit.model.formula.variables import Variable
from logitkit.model.preparation.dataset import Dataset
from logitkit.model.preparation.reading import prepare_dataset
from logitkit.model.preparation.request import Request
from logitkit.options import Inference, Spec
from logitkit.options.values import list_texts
from logitkit.tables.table import Table


def fit_subgroups(
    request: Request, procedure: Procedure, plan: Plan, treatment: str, term: str
) -> list[Subgroup]:
    """Return the rows from the fit that also has this term, and its interaction with the treatment.
    The `plan` is that of the main fit."""
    ((factor,),) = parse(f"~ {term}").terms
    if treatment not in plan.variables or treatment in factor.variables:
        raise InputError(
            f"{option('subgroups')} needs a term of the formula and then another column, and "
            f"{quote(treatment)} is not that."
        )
    asked = request.spec.inference
    only_contrasts = dataclasses.replace(asked, crude=False, effects=False, tests=False)
    spec = dataclasses.replace(request.spec, inference=only_contrasts)
    procedure = dataclasses.replace(procedure, spec=spec)

    def fit(rows: Dataset) -> SubgroupFit:
        plan_rows = partial(plan_comparisons, treatment, asked)
        training, planned, findings = procedure.fit_and_examine(rows, plan_rows)
        return SubgroupFit(rows, build_equation(training, findings.estimate), planned, findings)

    larger = request.add_terms(f"`{treatment}`*{term}", plan)
    with progress.stage(f"subgroups of {factor.subject}"), prepare_dataset(larger) as dataset:
        check_levels(dataset, treatment, factor)
        return estimate_subgroups(fit(dataset), fit, spec)


def check_levels(dataset: Dataset, treatment: str, factor: Factor) -> None:
    """Refuse a factor that does not put the rows in a few subgroups."""
    seen = dataset.tally.spellings.get(factor.label)
    is_recoded = factor.kind == "bands" or (factor.expression and factor.expression.is_condition)
    if not (is_recoded or (seen and 1 < len(seen.labels) <= limits.SUBGROUPS)):
        raise InputError(
            f"{option('subgroups')} needs 2 to {limits.SUBGROUPS} levels of "
            f"{quote(factor.subject)}. For a number, give edges, as in "
            f"{quote(f'{treatment}:cut({factor.variable}, 60)')}."
        )


def plan_comparisons(treatment: str, asked: Inference, design: Design) -> Comparisons:
    """Return the treatment's comparisons at each level of the factor that it is crossed with."""
    axis = get_axis(find_axes(design), treatment)
    crossed = [design.terms[k] for k in axis.terms if design.terms[k][1:]]
    others = [f for term in crossed for f in term if treatment not in f.variables]
    if len(others) != 1 or len(axis.terms) > 2 or not (axis.levels or axis.unit):
        raise InputError(
            f"{option('subgroups')} needs {quote(treatment)} to be a plain term of the formula, "
            "in no other interaction or curve."
        )
    variables = {name: design.variables[name] for name in list_variables(others)}
    (within,) = find_axes(Design(variables, [(others[0],)])).values()
    unit, arms = asked.units.get(treatment, axis.unit), axis.levels or []
    changes = [(Change(values=(arm, arms[0])), float(k)) for k, arm in enumerate(arms) if k]
    comparisons = [
        Comparison(
            f"{within.name}={level}",
            treatment,
            change.label,
            change,
            {within.name: level},
            {axis.key: value, within.key: k},
            {axis.key: 0, within.key: k},
        )
        for k, level in enumerate(within.levels or ())
        for change, value in changes or [(Change(unit=unit), unit or 1.0)]
    ]
    has_risks = arms and treatment in map(str.strip, list_texts(asked.risks))
    risks = [(axis, [(arm, float(k)) for k, arm in enumerate(arms)])] if has_risks else []
    return Comparisons({treatment: axis}, {}, {}, comparisons, risks, [], within)


class SubgroupFit(NamedTuple):
    """The fit that has one subgroup variable, and its interaction with the treatment."""

    dataset: Dataset
    equation: Equation
    planned: Comparisons
    findings: Findings


def estimate_subgroups(
    whole: SubgroupFit, refit: Callable[[Dataset], SubgroupFit], spec: Spec
) -> list[Subgroup]:
    """Return a row for each comparison in each subgroup.

    Where an arm has only one outcome in some subgroup, the whole fit is Firth's. The other
    subgroups still have maximum-likelihood estimates. Those are the estimates of a fit without the
    rows that are predicted perfectly, which add nothing to the likelihood at its supremum.
    """
    rows = _tabulate(whole, spec.inference)
    if not whole.findings.separation or spec.method.firth or whole.findings.filled:
        return rows
    try:
        without = refit(_drop_separated_cells(whole))
        finite = {(r.level, r.odds.compared): r for r in _tabulate(without, spec.inference)}
    except InputError:  # too little is left to fit
        return rows
    for place, row in enumerate(rows):
        plain = finite.get((row.level, row.odds.compared))
        if plain and plain.method != "firth" and plain.odds.estimate is not None:
            rows[place] = replace(row, odds=plain.odds, risk=plain.risk, method=plain.method)
    return rows


def _drop_separated_cells(fit: SubgroupFit) -> Dataset:
    """Return the rows without each arm of a subgroup that is all in the first or the last class."""
    (treatment,), within = fit.planned.axes.values(), fit.planned.within
    assert within is not None
    counts, _ = fit.dataset.tables.reduce(partial(_count_people, fit.equation, treatment, within))
    is_separated = counts[..., [0, -1]].max(axis=-1) == counts.sum(axis=-1)
    variables = fit.equation.design.variables

    def keep(table: Table) -> Table:
        cells = _find_cells(table, variables, treatment, within)
        return table.take(np.flatnonzero(~is_separated[cells]))

    return fit.dataset.fold(fit.dataset.tables.map(keep))


def _find_cells(
    table: Table, variables: Mapping[str, Variable], treatment: Axis, within: Axis
) -> tuple[Array, Array]:
    """Return each row's subgroup and arm. A numeric treatment has one arm, as has an unknown."""
    values = Values.of(table)
    subgroups = np.nan_to_num(values.along(within, variables)).astype(int)
    if not treatment.levels:
        return subgroups, np.zeros_like(subgroups)
    return subgroups, np.nan_to_num(values.along(treatment, variables)).astype(int)


def _tabulate(fit: SubgroupFit, asked: Inference) -> list[Subgroup]:
    dataset, equation, planned, findings = fit
    estimate, (axis,), within = findings.estimate, planned.axes.values(), planned.within
    assert within is not None and within.levels is not None
    arms, count = axis.levels or [], max(len(axis.levels or ()) - 1, 1)
    odds = estimate_contrasts(estimate, findings.optimum, planned.asked, equation.classes, asked)
    crossed = max(axis.terms, key=lambda k: len(equation.design.terms[k]))
    test = run_interaction_test(estimate, findings.optimum, crossed)
    people, known = dataset.tables.reduce(partial(_count_people, equation, axis, within))
    is_imputed, risks = dataset.plan.features.keeps_incomplete_rows, []
    if findings.measurements.risks and equation.binary:
        wanted = planned.risks * len(within.levels)
        every = tabulate_risks(
            findings.measurements.risks, wanted, estimate, equation, float(asked.level)
        )
        risks = [risk for risk in every if risk.difference]
    rows = []
    for place, figure in enumerate(odds):
        k, arm = divmod(place, count)
        own = [
            Arm(
                arms[j],
                float(people[k, j].sum()),
                float(people[k, j, 1]) if equation.binary else None,
            )
            for j in ([arm + 1, 0] if arms else [])
        ]
        risk = risks[place] if risks else None
        seen = people[k, [arm + 1, 0] if arms else [0]]
        if np.count_nonzero(seen.sum(axis=0)) < 2 or not seen.sum(axis=1).all():
            # With one outcome or one arm, any estimate would be the penalty's alone.
            figure, risk = (
                replace(figure, estimate=None, se=None, p=None, ci=None, interval=None),
                None,
            )
        rows.append(
            Subgroup(
                within.name,
                within.levels[k],
                figure,
                own,
                risk,
                test,
                estimate.method,
                known,
                is_imputed,
            )
        )
    return rows


def _count_people(equation: Equation, axis: Axis, within: Axis, table: Table) -> tuple[Array, int]:
    """Return the counts with no sampling weights and no imputed arm or subgroup, shape (subgroups,
    arms, classes); and the number of rows in them."""
    rows, y, weights = equation.outcome.observed(table, equation.sampling.frequency_weights)
    is_known = ~find_incomplete_rows(table, [*axis.factor.variables, *within.factor.variables])
    counts = np.zeros((len(within.levels or ()), len(axis.levels or [""]), len(equation.classes)))
    kept = is_known[rows]
    subgroups, arms = _find_cells(table, equation.design.variables, axis, within)
    cells = subgroups[rows][kept], arms[rows][kept], y[kept]
    np.add.at(counts, cells, 1 if weights is None else weights[kept])
    return counts, int(is_known.sum())
