"""Separation, in the names of the terms."""

import numpy as np

from logitkit.blocks import Array
from logitkit.errors import InputError
from logitkit.inference.naming import functionals
from logitkit.model.results import Infinite, Separated
from logitkit.present.findings import describe_separation
from logitkit.solvers.unpenalised import Optimum
from logitkit.workflow.training import Training


def separated(training: Training, optimum: Optimum) -> tuple[Separated | None, Array]:
    """The finding, and as (classes − 1, terms) which estimates are not finite."""
    classes, free = training.data.outcome.classes, optimum.basis.free
    shape, found = (len(classes) - 1, len(free)), optimum.separation
    if found is None:
        return None, np.zeros(shape, bool)
    unbounded, signs = found.verdicts(functionals(training.design, optimum.basis, len(classes)))
    infinite = [
        Infinite(
            training.design.names[free[j]], int(sign), classes[c + 1] if shape[0] > 1 else None
        )
        for (c, j), sign in np.ndenumerate(signs.reshape(shape))
        if sign
    ]
    kind = "complete" if found.complete else "quasi-complete"
    return Separated(kind, found.rows, infinite), unbounded.reshape(shape)  # type: ignore[arg-type]


def refusal(training: Training, optimum: Optimum) -> InputError:
    found, _ = separated(training, optimum)
    assert found is not None
    return InputError(
        f"{describe_separation(found)} Leave out --on-separation error to get Firth's estimate, "
        "or add --penalty l2."
    )
