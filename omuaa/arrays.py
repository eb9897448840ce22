"""The array type used throughout, and the one reduction that everything needs."""

from typing import Any, TypeAlias

import numpy as np

# Shapes and dtypes are stated in docstrings. Models are float32 and symbols complex64.
Array: TypeAlias = np.ndarray[Any, Any]


def row_energy(rows: Array) -> Array:
    """‖row‖² of each entry of the leading axis, as float64. Rows are real or complex."""
    reals = np.ascontiguousarray(rows).reshape(len(rows), -1).view(rows.real.dtype)
    return np.array([float(row.dot(row)) for row in reals])
