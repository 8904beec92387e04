"""From a solver's parameters to the estimates of the terms as they are named."""

import numpy as np

from logitkit.blocks import Array
from logitkit.design.origins import multiplied_out
from logitkit.design.terms import Design
from logitkit.solvers.basis import Basis


def as_named(design: Design, b: Array, basis: Basis | None) -> Array:
    """Along the last axis, from the design's coefficients to those of the reported terms.

    Given the basis of an unpenalised fit, its aliased terms are left out.
    """
    named = multiplied_out(design, b.T).T
    if basis is None:
        return named[..., 1 - design.intercept :]
    aliased = basis.aliased
    if named[..., aliased].any():  # multiplying out gave them a part: hand it to their equals
        nothing = multiplied_out(design, basis.idle.T).T
        named = named - named[..., aliased] @ np.linalg.solve(nothing[:, aliased], nothing)
    return named[..., basis.free]


def functionals(design: Design, basis: Basis, classes: int) -> Array:
    """Each reported estimate, class by class, as a row that multiplies the parameters."""
    one_class = as_named(design, basis.coefficients(np.eye(len(basis.free))), basis).T
    return np.kron(np.eye(classes - 1), one_class)
