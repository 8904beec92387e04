"""Separation, in the names of the terms."""

import numpy as np

from logitkit.blocks import Array
from logitkit.errors import InputError, listed
from logitkit.fitting.naming import functionals
from logitkit.fitting.training import Training
from logitkit.model.results import Infinite, Separated
from logitkit.solvers.problem import Problem
from logitkit.solvers.unpenalised import Optimum, maximum_likelihood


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
    finding = Separated("complete" if found.complete else "quasi-complete", found.rows, infinite)
    return finding, unbounded.reshape(shape)


def check_unpenalised(training: Training, factors: Array) -> None:
    """A penalty keeps estimates finite only if the terms that it spares do not separate."""
    spared, whole = np.flatnonzero(factors[1:] == 0), training.problem
    if not len(spared):
        return
    own = Problem.of(whole.selected(spared), whole.family, whole.intercept)
    if maximum_likelihood(own, training.precision[np.append(0, spared + 1)], False).separation:
        raise InputError(
            f"The terms with no penalty ({listed(training.design.names[j + 1] for j in spared)}) "
            "separate the classes, so no finite estimate exists. Give a --penalty-factor above 0."
        )


def refusal(training: Training, optimum: Optimum) -> InputError:
    found, _ = separated(training, optimum)
    assert found is not None
    return InputError(
        f"{found.sentences} Leave out --on-separation error to get Firth's estimate, "
        "or add --penalty l2."
    )
