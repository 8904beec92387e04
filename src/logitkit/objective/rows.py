"""The unordered families' functions, for callers that are not yet handed a family."""

from logitkit.blocks import Array
from logitkit.families import unordered
from logitkit.families.family import log_odds
from logitkit.families.multinomial import with_reference

__all__ = ["log_odds", "losses", "probabilities", "with_reference"]


def probabilities(z: Array) -> Array:
    return unordered(len(z) + 1).probabilities(z)


def losses(z: Array, y: Array) -> tuple[Array, Array]:
    return unordered(len(z) + 1).losses(z, y)
