"""The array type used throughout, and what every role needs to work on arrays quickly."""

from typing import Any, TypeAlias

import numpy as np

# Shapes and dtypes are stated in docstrings. Models are float32 and symbols complex64.
Array: TypeAlias = np.ndarray[Any, Any]


def row_energy(rows: Array) -> Array:
    """‖row‖² of each entry of the leading axis, as float64. Rows are real or complex."""
    reals = np.ascontiguousarray(rows).reshape(len(rows), 1, -1).view(rows.real.dtype)
    energy: Array = (reals @ reals.swapaxes(1, 2)).ravel().astype(np.float64)
    return energy


def reuse_scratch_memory() -> None:
    """Stops glibc from returning each round's temporaries to the kernel, to be faulted in again.

    Freeing one large block raises its mmap and trim thresholds; see mallopt(3). The block is
    never touched, so it costs no memory. It makes rounds up to twice as fast.
    """
    np.empty(16 * 2**20, np.uint8)
