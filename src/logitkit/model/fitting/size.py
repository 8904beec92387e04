"""The refusal of a model that is too large to be fitted without a penalty."""

from logitkit import limits
from logitkit.engine.responses import Response
from logitkit.errors import InputError, format_count
from logitkit.messages import option


def check_unpenalised_size(
    terms: int, rows: float, response: Response, cause: str = "", takes_penalty: bool = True
) -> None:
    """Raise InputError if there are too many terms or classes.

    `cause` has any sentences on why the terms outnumber the rows, each after a space. A penalty is
    advised only if the model `takes_penalty`.
    """
    or_penalty = f", or add {option('penalty', 'l2')}" if takes_penalty else ""
    if terms > rows:
        raise InputError(
            f"The model has {format_count(terms, 'term')} but only {format_count(rows, 'row')}: "
            f"too few rows to estimate them all.{cause} Use fewer columns{or_penalty}."
        )
    if response.classes > limits.UNPENALISED_CLASSES:
        raise InputError(
            f"The target has {response.classes:,} classes; the limit without a penalty is "
            f"{limits.UNPENALISED_CLASSES}. Name the right {option('target')}{or_penalty}."
        )
    parameters = terms * response.predictors
    if parameters > limits.PARAMETERS:
        raise InputError(
            f"The model has {parameters:,} estimates; the limit without a penalty is "
            f"{limits.PARAMETERS:,}. Pool levels with {option('min_level_count')}{or_penalty}."
        )
