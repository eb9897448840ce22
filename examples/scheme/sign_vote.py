"""A scheme of your own: each device sends the signs of its update, and the air counts the vote."""

import numpy as np

from omuaa.schemes import Scheme, Transmission, calibration


class SignVote(Scheme, frozen=True):
    sends_model = False
    reals_per_symbol = 2

    # Config keys, under [scheme].
    step: float = 0.005
    threshold: float = 0.3

    def transmit(self, local):
        votes = local.layout.place(self.step * np.sign(local.update))
        votes *= local.gain_power > self.threshold * local.mean_gain  # skip the deep fades
        return Transmission(local.precode(votes))

    def receive(self, model, total, arrived_weight):
        return model + total / arrived_weight

    def calibrate(self, scale, model, reports, noise, layout):
        return calibration.fitting_scale(reports, self.step, layout)
