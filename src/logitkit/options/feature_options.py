"""What the core needs to know of a feature's options."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from logitkit.options.outputs import Destination
from logitkit.options.values import Settings

if TYPE_CHECKING:
    from logitkit.options import Spec


@dataclass(frozen=True, kw_only=True)
class FeatureOptions(Settings):
    """A feature's own options of `fit`, and its rules on what they go with.

    Each default here is that of a feature which changes nothing.
    """

    is_for_paths: ClassVar[bool] = False  # whether `path` takes these options too

    def refuse_conflicts(self, spec: "Spec") -> None:
        """Refuse any other option that this feature cannot be combined with."""

    @property
    def capabilities(self) -> dict[str, object]:
        """Return whether each of the feature's rows in the table of support is asked for."""
        return {}

    @property
    def needs_standard_errors(self) -> list[str]:
        """Return a mention of each option that is given, and that rests on standard errors."""
        return []

    @property
    def against_standard_errors(self) -> str | None:
        """Return a mention of any option that is given, and that leaves no standard errors."""
        return None

    @property
    def role_columns(self) -> list[str]:
        """Return the columns that the feature reads, which no dot in the formula stands for."""
        return []

    @property
    def later_terms(self) -> list[str]:
        """Return any terms that the feature will add to the formula for fits of its own."""
        return []

    @property
    def sources(self) -> list[Any]:
        """Return the tables or files that the feature will read, which nothing may overwrite."""
        return []

    @property
    def destinations(self) -> list[Destination]:
        """Return the files that the feature will write."""
        return []
