"""The rows that can be fitted, with what is known of them before any term is built."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from logitkit.engine.blocks.source import Source
from logitkit.errors import InputError, format_list
from logitkit.messages import option
from logitkit.model.formula.outcome import Outcome
from logitkit.model.formula.plan import Plan
from logitkit.model.formula.recoding import Recoding
from logitkit.model.formula.screening import EXCLUDED, ZERO_WEIGHT
from logitkit.model.formula.tally import Tally, tally_table
from logitkit.model.formula.units import Units
from logitkit.model.preparation.supervised import SupervisedTerms
from logitkit.tables.io.cells import format_location
from logitkit.tables.table import Table


@dataclass(frozen=True)
class Dataset:
    """`read` counts the rows with anything in them. `columns` names the data's own, and `written`
    has those that were tidied as they were. `notes` say what was done in reading."""

    tables: Source[Table]
    plan: Plan
    tally: Tally
    outcome: Outcome
    read: int
    columns: Sequence[str]
    written: dict[str, str]
    labels: dict[str, str]
    recoding: Recoding
    left_out: dict[str, str]
    notes: list[str]
    units: Units | None  # where there are clusters or strata
    index: Any = None  # of a pandas frame
    supervised: SupervisedTerms | None = None  # if the formula has terms that the outcome shapes

    def fold(self, tables: Source[Table]) -> "Dataset":
        """Some of the rows. The outcome stays, so that its classes have the same codes."""
        plan = replace(self.plan, fold=True)
        return replace(self, tables=tables, plan=plan, tally=tally_rows(tables, plan))

    def name_row(self, place: str, line: int) -> str:
        """Return a row's name: its label in a pandas frame's index, or else its place."""
        if self.index is None:
            return format_location(place, line)
        return f"index {self.index[line - 1 : line].tolist()[0]}"

    @property
    def size(self) -> float:
        """Return the rows, counting the copies that frequency weights stand for."""
        copies = self.tally.weight if self.plan.sampling.frequency_weights else 0
        return max(self.tally.rows, copies)

    @property
    def weight_scale(self) -> float:
        return self.tally.weight_scale(self.plan.sampling)

    @property
    def binomial_constant(self) -> float:
        """Return the log of the number of orders that grouped trials could have come in."""
        return 0.0 if self.tally.trials is None else self.tally.trials[2] * self.weight_scale


def tally_rows(tables: Source[Table], plan: Plan) -> Tally:
    """Refuses a table of which no row is left."""
    tally = tables.reduce(partial(tally_table, plan=plan))
    if not tally.rows:
        reasons = (
            f"{count:,} {'with no weight' if name == ZERO_WEIGHT else 'with a gap in ' + name}"
            for name, count in tally.dropped.most_common()
            if name != EXCLUDED
        )
        raise InputError(
            f"No rows are left to fit: dropped {format_list(reasons, 5)}. Leave out the columns "
            f"that are mostly missing, or choose another way with {option('missing')}."
        )
    return tally
