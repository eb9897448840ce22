"""The array type used throughout, and the reductions that everything needs."""

from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np

# Shapes and dtypes are stated in docstrings. Models are float32 and symbols complex64.
Array: TypeAlias = np.ndarray[Any, Any]


def energy(values: Array) -> float:
    """‖values‖², of real or complex ones."""
    return float(np.vdot(values, values).real)


def row_energy(rows: Array) -> Array:
    """The energy of each entry of the leading axis, as float64."""
    return np.array([energy(row) for row in rows])


def lower_median(values: Array) -> Array:
    """Of two middle values it takes the lower, so that one device out of two cannot raise it."""
    median: Array = np.sort(values)[(len(values) - 1) // 2]
    return median


def add_in_order(arrays: Iterable[Array]) -> Array:
    """The sum of one array or more, which is made in the first."""
    total, *rest = arrays
    for values in rest:
        total += values
    return total
