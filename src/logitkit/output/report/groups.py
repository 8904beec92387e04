"""The number and the sizes of some groups of rows, in words."""

from logitkit.errors import format_count
from logitkit.formatting import format_weight
from logitkit.model.equation import Equation
from logitkit.model.results import Groups


def count_groups(equation: Equation, groups: Groups) -> str:
    """Return words such as "40 by site, of 2 to 9 rows"."""
    return f"{groups.count:,} by {groups.name}, of {_describe_sizes(equation, groups)}"


def count_groups_for_paper(equation: Equation, groups: Groups, noun: str) -> str:
    """Return words such as "40 groups (site) of 2 to 9 rows"."""
    sizes = _describe_sizes(equation, groups)
    return f"{format_count(groups.count, noun)} ({groups.name}) of {sizes}"


def _describe_sizes(equation: Equation, groups: Groups) -> str:
    """Return words such as "2 to 9 rows", or "4 rows" if every group has the same size."""
    smallest = format_weight(groups.smallest)
    largest = format_weight(groups.largest)
    sizes = smallest if smallest == largest else f"{smallest} to {largest}"
    unit = "trials" if equation.outcome.trials else "rows"
    return f"{sizes} {unit}"
