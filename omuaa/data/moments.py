"""Means and variances that add up, over chunks of a file or over devices."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from omuaa.arrays import Array


class Moments(NamedTuple):
    rows: int
    mean: Array
    variance: Array

    @classmethod
    def of(cls, values: Array) -> Self:
        """Of each entry of the last axis."""
        columns = values.reshape(-1, values.shape[-1])
        # einsum, since sum(axis=0) is several times slower on a few columns.
        mean = np.einsum("ij->j", columns, dtype=np.float64) / len(columns)
        centred = columns - mean
        return cls(len(values), mean, np.einsum("ij,ij->j", centred, centred) / len(columns))

    @classmethod
    def pooled(cls, parts: Sequence[Self]) -> Self:
        """Those of all the parts' rows together."""
        if len(parts) == 1:
            return parts[0]
        counts, means, variances = (np.array(field, float) for field in zip(*parts, strict=True))
        shares = counts / counts.sum()
        mean = shares @ means
        return cls(int(counts.sum()), mean, shares @ (variances + (means - mean) ** 2))

    def scale(self) -> Array:
        """1 / deviation. A constant is left unscaled."""
        deviation = np.sqrt(self.variance)
        return 1 / np.where(deviation <= 1e-12 * np.abs(self.mean) + 1e-30, 1, deviation)
