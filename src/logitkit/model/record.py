"""The base of every record that is saved in a model's file."""

import math

import msgspec


def keep_finite(value: float) -> float | None:
    """Return a number, or None for NaN and the infinities, which JSON cannot hold."""
    return float(value) if math.isfinite(value) else None


class Record(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Frozen data. A figure that does not exist is None, or NaN in an array."""
