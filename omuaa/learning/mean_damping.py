"""Shortening a linear model's steps along the mean image.

Pixels are never negative, so every gradient has a large part along their mean. That part limits
the learning rate, and takes much of a burst's energy while it says little. Damping it does what
centring the inputs would, and the model still takes plain pixels. All devices use one direction,
so the best model stays the same.
"""

import numpy as np

from omuaa.arrays import Array


class MeanDamping:
    """g ← g − share · (g·m) m, for each output's row g and the mean image m of unit length."""

    def __init__(self, mean_image: Array, row_size: int, share: float) -> None:
        mean = np.ones(row_size)  # a row may end in a bias, whose input is always 1
        mean[: mean_image.size] = mean_image.ravel()
        self._direction = (mean / (np.linalg.norm(mean) or 1.0)).astype(np.float32)
        self._damped = np.float32(share) * self._direction[None]

    def __call__(self, gradients: Array) -> Array:
        """It writes into the (devices, parameters) gradients."""
        rows = gradients.reshape(len(gradients), -1, len(self._direction))
        along = rows @ self._direction
        rows -= along.reshape(-1, 1).dot(self._damped).reshape(rows.shape)
        return rows.reshape(gradients.shape)
