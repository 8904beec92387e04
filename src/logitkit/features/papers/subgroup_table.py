"""The table of subgroups: for the summary, for a paper, and for programs."""

from collections.abc import Iterator
from typing import Any

from logitkit.document import Grid, Section
from logitkit.errors import format_list
from logitkit.features.papers.markup import Paper
from logitkit.features.papers.subgroup_rows import (
    Subgroup,
    is_joint,
    name_arms,
    split_by_treatment,
    split_by_variable,
)
from logitkit.formatting import (
    format_p,
    format_percent,
    format_ratio_interval,
    label_level,
)
from logitkit.model.results import Results


def _tabulate(results: Results, rows: list[Subgroup]) -> Grid:
    limits, labels, lines = f"({format_percent(results.level)} CI)", results.labels, []
    blank = [""] * (len(rows[0].arms) + 3)
    for own in split_by_variable(rows):
        variable = own[0].variable
        lines.append([labels.get(variable, variable), *blank, format_p(own[0].interaction.p)])
        for row in own:
            ratio, risk = format_ratio_interval(*row.odds.with_limits, results.digits), row.risk
            risks = (risk and risk.format_against_first(results.digits)) or ["", ""]
            counts = (arm.format(bool(results.sample.people)) for arm in row.arms)
            level = label_level(labels, variable, row.level)
            lines.append([f"  {level}", *counts, ratio or "not estimable", *risks, ""])
    ratios = [f"Odds ratio {limits}", f"Risk ratio {limits}", f"Risk difference, % {limits}"]
    head = ["Subgroup", *name_arms(results, rows[0]), *ratios, "p for interaction"]
    return Grid(head, lines).without_blanks()


def _explain(results: Results, rows: list[Subgroup], is_joint_test: bool) -> Iterator[str]:
    def name(variable: str) -> str:
        return results.labels.get(variable, variable)

    treatment = name(rows[0].odds.variable)
    if arms := rows[0].arms:
        counted = "N" if arms[0].events is None else "events/N"
        yield f"Counts are {counted}{', unweighted' * bool(results.sample.people)}."
    yield (
        "Each variable has its own model: the main one, with that variable and its interaction "
        f"with {treatment}."
    )
    gaps = {name(row.variable): results.rows.used - row.known for row in rows}
    if unknown := format_list(f"{n:,} for {variable}" for variable, n in gaps.items() if n):
        fate = "imputed in the model, and not counted" if rows[0].is_imputed else "left out"
        yield f"Observations whose subgroup or treatment is unknown are {fate}: {unknown}."
    over = f" over all the levels of {treatment}" * is_joint_test
    yield (
        f"The p-values are from {rows[0].interaction.test} tests{over}, and are not adjusted for "
        "multiplicity."
    )
    if any(row.risk for row in rows):
        yield "Risks are standardised to the covariates of each subgroup."
    if any(row.odds.estimate is None for row in rows):
        yield "A subgroup with one outcome or one arm is not estimable."
    if any(row.odds.estimate is not None and None in (row.odds.ci or [None]) for row in rows):
        yield "A ratio with no interval is separated, or rests on too few clusters."
    separated = [
        f"{name(row.variable)} {label_level(results.labels, row.variable, row.level)}"
        for row in rows
        if row.method == "firth" and row.odds.estimate is not None
    ]
    if separated and any(each != "firth" for each in [results.method, *(r.method for r in rows)]):
        yield f"For {format_list(separated, 30)}, the data were separated, so the fit is Firth's."


def _write_title(results: Results, rows: list[Subgroup]) -> str:
    variable, labels = rows[0].odds.variable, results.labels
    compared = rows[0].odds.change.relabel(labels, variable).label
    return f"Effect of {labels.get(variable, variable)} ({compared}) in subgroups"


def describe_subgroups(results: Results, subgroups: list[Subgroup]) -> Iterator[Section]:
    """Yield the summary's section for each comparison."""
    for rows in split_by_treatment(subgroups):
        yield Section(
            _write_title(results, rows),
            [_tabulate(results, rows), " ".join(_explain(results, rows, is_joint(subgroups)))],
        )


def tabulate_subgroups(results: Results, subgroups: list[Subgroup]) -> Iterator[Paper]:
    """Yield a paper's table for each comparison."""
    for rows in split_by_treatment(subgroups):
        footnote = " ".join(
            ["CI, confidence interval.", *_explain(results, rows, is_joint(subgroups))]
        )
        yield Paper(
            _write_title(results, rows),
            _tabulate(results, rows),
            footnote,
            list(map(flatten_subgroup, rows)),
        )


def flatten_subgroup(row: Subgroup) -> dict[str, Any]:
    """Return a row with no nested values, in which ratios are ratios and not their logs."""
    record: dict[str, Any] = {
        "variable": row.odds.variable,
        "level": row.odds.compared,
        "subgroup": row.odds.term,
    }
    record |= row.odds.record("odds_ratio", "ci", True) | {
        "p": row.odds.p,
        "interaction_p": row.interaction.p,
    }
    for stem, arm in zip(("", "reference_"), row.arms, strict=False):
        record |= {f"{stem}rows": arm.rows, f"{stem}events": arm.events}
    return record | (row.risk.record_against_first() if row.risk else {})
