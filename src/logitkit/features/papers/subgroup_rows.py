"""The rows of a subgroup analysis, as its table and its forest arrange them."""

from itertools import groupby

from logitkit.formatting import name_groups
from logitkit.model.results import Results, Subgroup


def split_by_treatment(results: Results) -> list[list[Subgroup]]:
    """Return the rows of each comparison of a treatment, which make one table or forest."""
    parts: dict[tuple[str, str], list[Subgroup]] = {}
    for row in results.subgroups or ():
        parts.setdefault((row.odds.variable, row.odds.compared), []).append(row)
    return list(parts.values())


def split_by_variable(rows: list[Subgroup]) -> list[list[Subgroup]]:
    """Return the rows of each fit. One variable may be cut in several ways."""
    return [list(own) for _, own in groupby(rows, lambda row: row.interaction.term)]


def name_arms(results: Results, row: Subgroup) -> list[str]:
    """Return the headings of the arms' counts."""
    return name_groups(results.labels, row.odds.variable, [arm.level for arm in row.arms])


def is_joint(results: Results) -> bool:
    """Return whether any test of an interaction is over several comparisons of a treatment."""
    treatments = [rows[0].odds.variable for rows in split_by_treatment(results)]
    return len(set(treatments)) < len(treatments)
