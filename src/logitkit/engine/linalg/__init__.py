"""Matrices: how their numbers are stored, multiplied and summarised, and the compiled kernels."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Rows = slice | Array
