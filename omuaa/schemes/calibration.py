"""Choosing λ from what the devices report.

A small λ makes devices shrink what they send, and a large one drowns it in noise. So λ is set
between two limits: where the values just fit the budget, and where the noise is as large as an
update. Both are ratios of reported sizes, so they hold for any model, data and link budget. The
rule reads no `demand` and no `queue`, so there is nothing for a faulty device to wind up.
"""

import math

import numpy as np

from omuaa.arrays import Array, energy
from omuaa.schemes.base import Reports
from omuaa.schemes.layout import Layout

# No device counts for more than this many times the runner-up, in amplitude.
_TRUST = 3.0
# Noise makes updates larger, and they make λ larger. This many updates of noise ends that loop.
_MOST_NOISE = 2.0
# With this much room nothing is shrunk, and more buys nothing.
_MOST_ROOM = 100.0
# A smaller update is lost when it is added to a float32 model, and λ must stay above zero.
_LEAST_UPDATE, _LEAST_SCALE = 1e-7, 1e-12


def _trusted(values: Array) -> Array:
    runner_up = np.partition(values, -2)[-2] if len(values) > 1 else math.inf
    return np.minimum(values, _TRUST * runner_up) if runner_up else values


def model_rms(model: Array) -> float:
    return math.sqrt(energy(model) / len(model))


def update_rms(reports: Reports, model: Array) -> float:
    """The size of a typical device's update, a parameter."""
    mean_square = reports.weight @ _trusted(reports.update_rms) ** 2 / reports.weight.sum()
    return max(math.sqrt(mean_square), _LEAST_UPDATE * model_rms(model))


def fitting_scale(reports: Reports, rms: Array | float, layout: Layout) -> float:
    """The λ at which the neediest device can just send values of size `rms` on its mean gain."""
    received = np.maximum(reports.budget_mw * reports.gain * layout.duration, 1e-30)
    return float(_trusted(reports.weight * rms * np.sqrt(layout.size / received)).max())


def balance(fits: float, update: float, noise: float, *, lean: float, factor: float) -> float:
    """factor · fits^lean · drowns^(1 − lean), within the limits above."""
    target = _MOST_ROOM * fits
    if noise:
        drowns = update / math.sqrt(noise)
        between = factor * math.pow(fits, lean) * math.pow(drowns, 1 - lean)
        target = min(target, between, _MOST_NOISE * drowns)
    return max(target, _LEAST_SCALE)


def approach(scale: float | None, target: float, pace: float) -> float:
    """Moves λ that share of the way to `target`, in decibels, so one odd batch does little."""
    return target if scale is None else scale * math.pow(target / scale, pace)
