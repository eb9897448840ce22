"""omuaa-delta: send the update, and keep what the channel could not carry for later."""

import math
from typing import ClassVar

from msgspec import field

from omuaa.arrays import Array
from omuaa.config.fields import Positive
from omuaa.schemes.base import Local, Reports, Scheme, Transmission
from omuaa.schemes.layout import Layout


class OmuaaDelta(Scheme, frozen=True):
    """With φ = |h|² over the link's mean gain:

    u = residual − α ∇f(x̂)
    v = u / (1 + (0.2 + 0.3 q) / φ)
    residual ← u − c·v
    """

    sends_model: ClassVar[bool] = False

    scale: Positive | None = field(default=None, name="lambda")
    two_reals: bool = True

    @property
    def reals_per_symbol(self) -> int:
        return 2 if self.two_reals else 1

    def transmit(self, local: Local) -> Transmission:
        u = local.residual + local.update
        v = local.layout.place(u)
        v *= 1 / (1 + (0.2 + 0.3 * local.queue) * local.mean_gain / local.gain_power)
        return Transmission(local.precode(v), owed=u, paid=local.layout.gather(v))

    def receive(self, model: Array, total: Array, arrived_weight: float) -> Array:
        updated: Array = model + total
        return updated

    def calibrate(
        self, scale: float | None, model: Array, reports: Reports, noise: float, layout: Layout
    ) -> float:
        """Steers by the neediest device: steering by the mean leaves that one over budget."""
        if self.scale is not None:
            return self.scale
        if scale is None:
            return reports.fitting_scale(reports.update_rms, layout)
        excess = math.log(max(reports.demand.max(), 1e-9)) + 0.1 * (reports.queue.max() - 1)
        return scale * math.exp(0.1 * min(max(excess, -1), 1))
