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
    """The people of one subgroup who had one level of the treatment.

    Attributes:
        level: That level.
        rows: Their number, with frequency weights but no sampling weights.
        events: How many of them had the event, or None if the outcome is not binary.
    """

    level: str
    rows: float
    events: float | None

    def format(self, is_weighted: bool) -> str:
        """Return the events over the rows, with their percentage unless weights would change it."""
        if self.events is None:
            return f"{self.rows:,.0f}"
        counts = f"{self.events:,.0f}/{self.rows:,.0f}"
        if self.rows and not is_weighted:
            return f"{counts} ({format_share(self.events / self.rows)})"
        return counts


class Subgroup(Record, frozen=True):
    """One comparison of the treatment, within one subgroup.

    Attributes:
        variable: The variable that defines the subgroups.
        level: Its level in this subgroup.
        odds: The treatment's log odds ratio in this subgroup.
        arms: The arm that is compared, and then the reference arm. A numeric treatment has none.
            They count only the rows that have both the variable and the treatment.
        risk: The compared arm's risk, with its difference and ratio, if risks were asked for.
        interaction: The test of the interaction, which all the variable's subgroups share.
        method: The estimator that gave `odds` and `risk`.
        known: The number of rows, in all the subgroups, that have the variable and the treatment.
        is_imputed: Whether the other rows are in the fit, with imputed values.
    """

    variable: str
    level: str
    odds: EstimateRow
    arms: list[Arm]
    risk: EstimateRow | None
    interaction: Test
    method: Estimator
    known: int
    is_imputed: bool


def split_by_treatment(subgroups: list[Subgroup]) -> list[list[Subgroup]]:
    """Return the rows of each comparison of a treatment, which make one table or forest."""
    parts: dict[tuple[str, str], list[Subgroup]] = {}
    for row in subgroups:
        parts.setdefault((row.odds.variable, row.odds.compared), []).append(row)
    return list(parts.values())


def split_by_variable(rows: list[Subgroup]) -> list[list[Subgroup]]:
    """Return the rows of each subgroup variable's fit. Fits are told apart by their interaction
    terms, because one variable may be cut in several ways."""
    return [list(run) for _, run in groupby(rows, lambda row: row.interaction.term)]


def name_arms(results: Results, row: Subgroup) -> list[str]:
    """Return the headings of the arms' counts."""
    return name_groups(results.labels, row.odds.variable, [arm.level for arm in row.arms])


def is_joint(subgroups: list[Subgroup]) -> bool:
    """Return whether any test of an interaction is over several comparisons of a treatment."""
    treatments = [rows[0].odds.variable for rows in split_by_treatment(subgroups)]
    return len(set(treatments)) < len(treatments)
