"""Blocks of rows: how they are stored, multiplied and merged."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Rows = slice | Array
