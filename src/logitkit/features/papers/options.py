"""The options that ask a fit for a paper's tables, and the options of `describe`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from logitkit.errors import InputError
from logitkit.messages import option
from logitkit.options.feature_options import FeatureOptions
from logitkit.options.outputs import TABLE, Destination
from logitkit.options.values import (
    COLUMN,
    Settings,
    accept_text,
    accept_wide,
    clean_name,
    declare_option,
    list_texts,
)

# The options of a fit that `describe` takes too, beside those for reading.
OF_THE_SAMPLE = frozenset({
    "categorical", "levels", "file_weights", "case", "where", "min_level_count",
    "frequency_weights", "sampling_weights", "label",
})  # fmt: skip


@dataclass(frozen=True, kw_only=True)
class Describing(Settings):
    """What to compare, and where the table goes."""

    by: str | None = declare_option("Roles", COLUMN, "the arm or exposure, with a column for each")
    table: Destination = declare_option("Output", TABLE, "write the table for a paper")


@dataclass(frozen=True, kw_only=True)
class PaperOptions(FeatureOptions):
    subgroups: Sequence[str] | str = declare_option(
        "Inference",
        accept_text("ARM:COL", repeats=True),
        "the treatment's odds ratio at each level of a column (repeatable)",
        (),
    )
    table: Destination = declare_option("Output", TABLE, "write odds ratios for a paper")
    describe: Destination = declare_option("Output", TABLE, "write the sample by outcome")

    @cached_property
    def subgroup_pairs(self) -> list[tuple[str, str]]:
        """Return each treatment's name, and its subgroups' as a term of a formula."""
        pairs = []
        for text in dict.fromkeys(list_texts(self.subgroups)):
            if not (
                match := re.fullmatch(r"\s*(`[^`]+`|[^:`]+):\s*(\S.*?)\s*", accept_wide(text, ":"))
            ):
                raise InputError(
                    f"{option('subgroups')} takes two columns, as in arm:sex, not {text!r}."
                )
            is_call = re.match(r"\w+\(", match[2])
            term = match[2] if is_call else f"C(`{match[2].strip('`')}`)"
            pairs.append((clean_name(match[1].strip().strip("`")), term))
        return pairs

    @property
    def capabilities(self) -> dict[str, object]:
        return {"subgroups": self.subgroups}

    @property
    def needs_standard_errors(self) -> list[str]:
        return [option("subgroups")] if self.subgroups else []

    @property
    def later_terms(self) -> list[str]:
        return [term for _, term in self.subgroup_pairs] if self.subgroups else []

    @property
    def destinations(self) -> list[Destination]:
        return [self.table, self.describe]
