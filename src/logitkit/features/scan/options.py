"""The options of a scan: its own, and those of a fit that mean something for each of its fits."""

from collections.abc import Sequence
from dataclasses import dataclass

from logitkit.options.outputs import Destination
from logitkit.options.values import PLOT_FORMAT, Settings, accept_path, accept_text, declare_option

# The command's flags for those, beside the flags for reading.
OF_EACH_FIT = frozenset({
    "positive", "categorical", "reference", "levels", "ordinal", "offset", "rare_classes",
    "file_weights", "case", "where", "intercept", "min_level_count", "frequency_weights",
    "sampling_weights", "trials", "robust", "cluster", "survey_strata", "replicate_weights",
    "replicates", "correlation", "firth", "conventional", "ci",
})  # fmt: skip


@dataclass(frozen=True, kw_only=True)
class Scanning(Settings):
    """Which columns to add, and where the results go."""

    each: Sequence[str] | str | None = declare_option(
        "Roles",
        accept_text("PATTERN", repeats=True),
        "the columns to add in turn, such as 'snp*' (default: all the others)",
    )
    out: Destination = declare_option("Output", accept_path("T.csv"), "write the whole table")
    plots: Destination = declare_option("Output", accept_path("DIR"), "write the volcano plot")
    plot_format: str | None = declare_option("Output", PLOT_FORMAT, "(png)")
