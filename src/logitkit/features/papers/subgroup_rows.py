"""The rows of a subgroup analysis, as its table and its forest arrange them."""

from itertools import groupby

from logitkit.formatting import (
    format_share,
    name_groups,
)
from logitkit.model.estimates import EstimateRow, Test
from logitkit.model.record import Record
from logitkit.model.results import Estimator, Results


class Arm(Record, frozen=True):
    """A level of the treatment in a subgroup. Ordered classes have no `events`."""

    level: str
    rows: float
    events: float | None

    def format(self, is_weighted: bool) -> str:
        """Return the events over the rows, with their percentage unless weights would change it."""
        if self.events is None:
            return f"{self.rows:,.0f}"
        share = (
            f" ({format_share(self.events / self.rows)})" if self.rows and not is_weighted else ""
        )
        return f"{self.events:,.0f}/{self.rows:,.0f}{share}"


class Subgroup(Record, frozen=True):
    """One comparison of the treatment, in those with a `variable` at some `level`. Its `risk` has
    the difference and the ratio, and its `arms` are the one compared and then the reference. They
    count just the rows, `known` over all the levels, that have both the variable and the
    treatment."""

    variable: str
    level: str
    odds: EstimateRow
    arms: list[Arm]
    risk: EstimateRow | None
    interaction: Test
    method: Estimator
    known: int
    is_imputed: bool  # whether the other rows are in the fit


def split_by_treatment(subgroups: list[Subgroup]) -> list[list[Subgroup]]:
    """Return the rows of each comparison of a treatment, which make one table or forest."""
    parts: dict[tuple[str, str], list[Subgroup]] = {}
    for row in subgroups:
        parts.setdefault((row.odds.variable, row.odds.compared), []).append(row)
    return list(parts.values())


def split_by_variable(rows: list[Subgroup]) -> list[list[Subgroup]]:
    """Return the rows of each fit. One variable may be cut in several ways."""
    return [list(own) for _, own in groupby(rows, lambda row: row.interaction.term)]


def name_arms(results: Results, row: Subgroup) -> list[str]:
    """Return the headings of the arms' counts."""
    return name_groups(results.labels, row.odds.variable, [arm.level for arm in row.arms])


def is_joint(subgroups: list[Subgroup]) -> bool:
    """Return whether any test of an interaction is over several comparisons of a treatment."""
    treatments = [rows[0].odds.variable for rows in split_by_treatment(subgroups)]
    return len(set(treatments)) < len(treatments)
