"""The plan of a fit: all that can be settled from the columns' names and types alone."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from logitkit.model.formula.terms import Factor, Term, list_variables
from logitkit.options import Features, Sampling
from logitkit.tables.io.names import exclude_names
from logitkit.tables.types import ColumnType


@dataclass(frozen=True)
class Plan:
    """What is to be fitted, before anything is learned from the rows.

    Attributes:
        types: The type of every column that is read, except those of a numeric matrix.
        orders: The order of each category's levels, where the source gave one.
        ordered: The categories whose order the source meant as a ranking.
        rankings: The levels of those, and of the categories that the user put in order.
        position: The index of each numeric feature in a table.
        simple: Whether every term is a variable as it stands.
        single: The variables that were stored as float32.
        shares: Whether the target is a proportion of the trials.
        fold: Whether this is a fold, whose rows may lack a level without that being an error.
        resampled: Whether this is a resample, which has some rows twice.
        candidates: The columns that a scan will add in turn, whose missing values drop no row yet.
        special_codes: The numbers that have bands of their own, by binned variable.
    """

    target: str
    variables: Sequence[str]
    terms: Sequence[Term]
    intercept: bool
    types: dict[str, ColumnType]
    orders: dict[str, list[str]]
    ordered: set[str]
    rankings: Mapping[str, list[str]]
    position: Mapping[str, int]
    simple: bool
    single: Collection[str]
    features: Features
    sampling: Sampling
    shares: bool = False
    fold: bool = False
    resampled: bool = False
    candidates: frozenset[str] = frozenset()
    special_codes: Mapping[str, Sequence[float]] = field(default_factory=dict)

    @cached_property
    def categories(self) -> list[str]:
        """Return the names of the categorical variables."""
        labelled = {name for name, column_type in self.types.items() if not column_type.numeric}
        any_used = any(name in self.variables for name in labelled)
        return [name for name in self.variables if name in labelled] if any_used else []

    @cached_property
    def numbers(self) -> Sequence[str]:
        """Return the names of the numeric variables."""
        return exclude_names(self.variables, set(self.categories))

    @cached_property
    def factors(self) -> list[Factor]:
        """Return the distinct factors of the terms; empty if the plan is `simple`."""
        return [] if self.simple else list(dict.fromkeys(f for term in self.terms for f in term))

    @cached_property
    def binned(self) -> set[str]:
        """Return the variables used only as bins(x), which may have special codes."""
        return find_binned(self.factors)

    @cached_property
    def keeps_missing(self) -> set[str]:
        """Return the variables that are only in bins(), alone or in an expression. A missing value
        in one costs no row."""
        elsewhere = list_variables(factor for factor in self.factors if not factor.learned)
        return set(list_variables(self.factors)).difference(elsewhere)

    @property
    def linear(self) -> list[str]:
        """Return the numeric variables that have a linear main effect, to which --degree
        applies."""
        present = set(self.terms)
        return [name for name in self.numbers if (Factor(name),) in present]


def find_binned(factors: Sequence[Factor]) -> set[str]:
    """Return the variables that these factors use only through bins()."""
    other_uses = (f for f in factors if f.expression or not f.learned)
    return {f.variable for f in factors if f.learned} - set(list_variables(other_uses))
