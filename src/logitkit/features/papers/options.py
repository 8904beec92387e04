"""The options of a description: its own, and those of a fit that choose and type its rows."""

from dataclasses import dataclass

from logitkit.options.outputs import TABLE, Destination
from logitkit.options.values import COLUMN, Settings, declare_option

# The command's flags for those, beside the flags for reading.
OF_THE_SAMPLE = frozenset({
    "categorical", "levels", "file_weights", "case", "where", "min_level_count",
    "frequency_weights", "sampling_weights", "label",
})  # fmt: skip


@dataclass(frozen=True, kw_only=True)
class Describing(Settings):
    """What to compare, and where the table goes."""

    by: str | None = declare_option("Roles", COLUMN, "the arm or exposure, with a column for each")
    table: Destination = declare_option("Output", TABLE, "write the table for a paper")
