"""Plain federated averaging: the upper bound, and the scheme for a fleet with no radios."""

from typing import ClassVar

import numpy as np

from omuaa.arrays import Array
from omuaa.schemes.base import Local, Scheme, Transmission


class ErrorFree(Scheme, frozen=True):
    """x̂ ← Σ w·(x̂ − α ∇f(x̂)) / Σ w, over the devices that arrived."""

    uses_air: ClassVar[bool] = False
    sends_model: ClassVar[bool] = False

    def transmit(self, local: Local) -> Transmission:
        return Transmission(local.weight * local.update[:, None, :])

    def receive(self, model: Array, total: Array, arrived_weight: float) -> Array:
        averaged: Array = model + total / np.float32(arrived_weight)
        return averaged
