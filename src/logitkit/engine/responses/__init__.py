"""The outcome's distribution given its linear predictors.

To add a response, subclass `Response` and list the class in `RESPONSES`.
"""

from logitkit.engine.responses.binary import Binary
from logitkit.engine.responses.multinomial import Multinomial
from logitkit.engine.responses.ordinal import Ordinal
from logitkit.engine.responses.partial_ordinal import PartialOrdinal
from logitkit.engine.responses.response import Response

__all__ = ["RESPONSES", "Response", "choose_unordered"]
RESPONSES: dict[str, type[Response]] = {
    each.name: each for each in (Binary, Multinomial, Ordinal, PartialOrdinal)
}


def choose_unordered(classes: int) -> Response:
    """Return the response for classes that have no order."""
    return Binary(2) if classes == 2 else Multinomial(classes)
