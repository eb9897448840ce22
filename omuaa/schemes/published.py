"""OMUAA, as Wang, Dong, Liang, Boudreau and Abou-Zeid published it (INFOCOM 2022)."""

import math

import numpy as np
from msgspec import field

from omuaa.arrays import Array
from omuaa.config.fields import NonNegative, Positive, PositiveOrInfinite
from omuaa.schemes.base import Local, Reports, Scheme, Transmission
from omuaa.schemes.layout import Layout


class Omuaa(Scheme, frozen=True):
    """Each device sends its whole model, shrunk where the channel is weak and its queue is long.

    θ = 2 γ Q w² / (λ² |h|²)
    x = clip((x̂ − α ∇f(x̂)) / (1 + α θ), −x_max, x_max)
    s = (w / λ) · conj(h) / |h|² · x
    """

    scale: Positive | None = field(default=None, name="lambda")
    gamma: NonNegative | None = None  # γ′ = γ B²
    x_max: PositiveOrInfinite = math.inf

    def local_model(self, local: Local) -> Array:
        """x, the closed-form solution of P2, on the grid of symbols."""
        alpha, w, q, budget = local.learning_rate, local.weight, local.queue, local.budget
        gamma = self._gamma(local) if self.gamma is None else self.gamma
        theta = 2 * gamma * q / budget * (w / local.scale) ** 2 / local.gain_power
        x: Array = local.layout.place(local.model + local.update)
        x /= 1 + alpha * theta
        return x if self.x_max == math.inf else x.clip(-self.x_max, self.x_max)

    def transmit(self, local: Local) -> Transmission:
        return Transmission(local.precode(self.local_model(local)))

    def receive(self, model: Array, total: Array, arrived_weight: float) -> Array:
        return total / np.float32(arrived_weight)

    def calibrate(
        self, scale: float | None, model: Array, reports: Reports, noise: float, layout: Layout
    ) -> float:
        """A small λ squeezes the model to fit the budget, and a large one drowns the updates.

        So λ follows the geometric mean of the two limits: where the model just fits, and where
        the noise is as large as an update.
        """
        if self.scale is not None:
            return self.scale
        update_rms = math.sqrt(reports.weight @ reports.update_rms**2 / reports.weight.sum())
        model_rms = math.sqrt(float(model @ model) / layout.size + update_rms**2)
        fits = reports.fitting_scale(model_rms, layout)
        drowns = update_rms / math.sqrt(noise) if noise else math.inf
        # Past a hundred times `fits`, nothing is squeezed and more room buys nothing.
        target = min(1.5 * math.sqrt(fits * drowns), 100 * fits)
        return target if scale is None else scale * math.pow(target / scale, 0.1)

    @staticmethod
    def _gamma(local: Local) -> float:
        """θ falls as the model grows, so γ′ grows with it: a queue then always bites alike."""
        return 0.006 * float(local.model @ local.model) / local.learning_rate
