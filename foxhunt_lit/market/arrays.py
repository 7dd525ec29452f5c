"""What lets one piece of arithmetic serve both NumPy arrays and tensors, without importing torch for the arrays."""

import sys
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

Array = TypeVar("Array", np.ndarray, "Tensor")


def library_of(array: Array) -> Any:
    """The module `numpy` or `torch`, for the functions that both have under one name."""
    return np if isinstance(array, (np.ndarray, np.generic)) else sys.modules["torch"]


def at_rows(table: Array, row: Array) -> Array:
    """A faster `table[row]`. If all rows share one stored value, it returns that value alone."""
    # The row before the first is -1. No decision is ever made there, so any valid row can stand in for it.
    if isinstance(table, np.ndarray):
        return table.take(row, 0, mode="clip") if table.strides[0] else np.asarray(table[0])
    if table.stride(0) == 0:
        return table[0]
    return table.index_select(0, row.flatten().clamp(min=0)).view((*row.shape, *table.shape[1:]))


def running_max(values: Array) -> Array:
    """The largest value so far, along the last axis."""
    return np.maximum.accumulate(values, -1) if isinstance(values, np.ndarray) else values.cummax(-1).values
