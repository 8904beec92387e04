"""What became of each variable in bins()."""

from typing import Literal

from logitkit.model.record import Record

Fate = Literal["kept", "flat", "against", "weak", "repeat", "sign", "unsettling", "limit", "leak"]


class Selected(Record, frozen=True):
    """What became of a variable in bins(). One that is a repeat is most `like` another."""

    variable: str
    fate: Fate
    like: str
    vif: float | None
    information_value: float
    is_leak: bool
