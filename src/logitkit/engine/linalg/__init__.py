"""Matrices: how their numbers are stored, multiplied and summarised, and the compiled kernels."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Rows = slice | Array  # a choice of rows: a slice, their positions or a mask
