"""Likelihoods. A new one is a file here, and a line in FAMILIES."""

from logitkit.families.binomial import Binomial
from logitkit.families.conditional import Conditional
from logitkit.families.family import Family
from logitkit.families.mixed import Mixed
from logitkit.families.multinomial import Multinomial
from logitkit.families.ordinal import Ordinal

__all__ = ["FAMILIES", "Family", "unordered"]
FAMILIES: dict[str, type[Family]] = {
    "binomial": Binomial,
    "multinomial": Multinomial,
    "ordinal": Ordinal,
    "conditional": Conditional,
    "mixed": Mixed,
}


def unordered(classes: int) -> Family:
    """The family for classes that have no order."""
    return Binomial(2) if classes == 2 else Multinomial(classes)
