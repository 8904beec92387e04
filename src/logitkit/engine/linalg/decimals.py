"""A float32 stands for the decimal that it prints as: 0.7, and not 0.699999988."""

import numpy as np

from logitkit.engine.linalg import Array

# A float32 has this many bits of fraction, below its exponent.
_FRACTION_BITS = 23
# Its exponent has 8 bits.
_EXPONENT_MASK = 255
# The exponent is stored with this added.
_EXPONENT_BIAS = 127
# This is the greatest power of 10 that a float64 holds exactly.
_MAX_EXACT_POWER = 22

# For each stored exponent, the spacing of neighbouring float32 values, as a power of 2.
_SPACINGS = np.arange(_EXPONENT_MASK + 1) - _EXPONENT_BIAS - _FRACTION_BITS
# For each, the most decimal places whose last digit is worth more than that spacing.
_PLACES = -1 - np.floor(_SPACINGS * np.log10(2))
# For each, 10 to that power. It is NaN where that, or ten times it, is not a whole number that a
# float64 holds exactly.
_SCALES = np.array([float(10 ** int(k)) if 0 <= k < _MAX_EXACT_POWER else np.nan for k in _PLACES])

# This many values stay in the cache from one operation to the next.
_CHUNK = 2**14


def widen(values: Array) -> Array:
    """Return a column as float64, shape (rows,). A narrower float becomes its shortest decimal."""
    if values.dtype.kind != "f" or values.itemsize >= 8:
        return values.astype(float, copy=False)
    if values.itemsize == 2:  # float16 has few distinct values, so printing each is quick
        distinct, positions = np.unique(values, return_inverse=True)
        return np.asarray(distinct.astype(str).astype(float)[positions])
    single = values.astype(np.float32, copy=False)
    result = np.empty(len(values))
    for start in range(0, len(single), _CHUNK):
        result[start : start + _CHUNK] = _find_shortest(single[start : start + _CHUNK])
    return result


@np.errstate(invalid="ignore")
def _find_shortest(single: Array) -> Array:
    """Return the shortest decimals that round to these values.

    At most one multiple of the coarse power of 10 rounds to a value. If none does, the nearest
    multiple of the next finer power does (Giulietti's Schubfach).
    """
    exponents = (single.view(np.uint32) >> _FRACTION_BITS) & _EXPONENT_MASK
    scale = _SCALES.take(exponents)
    exact = single.astype(float)
    coarse = np.rint(exact * scale) / scale
    scale *= 10
    fine = np.rint(exact * scale) / scale
    result = np.where(coarse.astype(np.float32) == single, coarse, fine)
    np.copyto(result, exact, where=exact == 0)

    # What is left, such as a value too large or small to have a scale, is printed and read back.
    unresolved = (result.astype(np.float32) != single) & ~np.isnan(single)
    if unresolved.any():
        result[unresolved] = single[unresolved].astype(str).astype(float)
    return np.asarray(result)
