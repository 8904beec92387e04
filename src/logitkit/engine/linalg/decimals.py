"""A float32 stands for the decimal that it prints as: 0.7, and not 0.699999988."""

import numpy as np

from logitkit.engine.linalg import Array

# By a float32's exponent bits: 1 / the least power of 10 above the spacing of its neighbours. It is
# NaN where that, or ten times it, is not a whole number that a double holds exactly.
_POWERS = -1 - np.floor((np.arange(256) - 150) * np.log10(2))
_SCALES = np.array([float(10 ** int(k)) if 0 <= k < 22 else np.nan for k in _POWERS])
_CHUNK = 2**14  # values that stay in the cache from one step to the next


def widen(values: Array) -> Array:
    """Return a column as float64, shape (rows,). A narrower float becomes its shortest decimal."""
    if values.dtype.kind != "f" or values.itemsize >= 8:
        return values.astype(float, copy=False)
    if values.itemsize == 2:
        distinct, at = np.unique(values, return_inverse=True)
        return np.asarray(distinct.astype(str).astype(float)[at])
    single, result = values.astype(np.float32, copy=False), np.empty(len(values))
    for start in range(0, len(single), _CHUNK):
        result[start : start + _CHUNK] = _find_shortest(single[start : start + _CHUNK])
    return result


@np.errstate(invalid="ignore")
def _find_shortest(single: Array) -> Array:
    """Return the shortest decimals that round to these values.

    At most one multiple of the coarse power of 10 rounds to a value. If none does, the nearest
    multiple of the next finer power does (Giulietti's Schubfach).
    """
    scale, exact = _SCALES.take(single.view(np.uint32) >> 23 & 255), single.astype(float)
    coarse = np.rint(exact * scale) / scale
    scale *= 10
    result = np.where(coarse.astype(np.float32) == single, coarse, np.rint(exact * scale) / scale)
    np.copyto(result, exact, where=exact == 0)
    unresolved = (result.astype(np.float32) != single) & ~np.isnan(single)
    if unresolved.any():
        result[unresolved] = single[unresolved].astype(str).astype(float)
    return np.asarray(result)
