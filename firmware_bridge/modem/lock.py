"""Locks a device to the server's oscillator, so that it transmits as if it shared it.

At sounding the device keeps the downlink's response as a template. Before each burst it measures
how far the beacons have moved from the template, in phase and in time, and moves its burst by the
same amounts. The uplink then looks to the server as it did at sounding, however the two
oscillators have drifted since.
"""

from typing import NamedTuple

import numpy as np

from firmware_bridge.modem.beacons import fixed_frames
from firmware_bridge.modem.ofdm import Complex, Numerology, Real, ifft, phasor, turn
from firmware_bridge.modem.patterns import Row, pattern
from omuaa.arrays import energy


class Lock(NamedTuple):
    """The server's clock as a device sees it, at the train's last frame.

    That frame starts at local sample `start + fraction`. `phase` holds at its `middle`.
    """

    start: int
    fraction: float = 0.0
    stretch: float = 0.0
    phase: float = 0.0
    radians_per_sample: float = 0.0


class Fit(NamedTuple):
    """For each response: its delay in samples, its phase, and its likeness from 0 to 1."""

    delay: Real
    phase: Real
    likeness: Real


class Train(NamedTuple):
    """What the beacons of one train show, with the frequency offset removed."""

    last: Complex
    template: Complex
    stretch: float
    radians_per_sample: float
    likeness: float


def middle(grid: Numerology) -> int:
    """The centre of a frame's FFT window, which is the moment that its phase describes."""
    return grid.window + grid.size // 2


def fit(responses: Complex, template: Complex, grid: Numerology) -> Fit:
    """The delay and phase that best turn `template` into each row of `responses`."""
    products = responses * template.conj()
    peaks = np.argmax(np.abs(ifft(grid.spread(products))), axis=1)
    delay = grid.signed(peaks).astype(np.float32)
    power = np.abs(template) ** 2
    lever = grid.slope - power @ grid.slope / power.sum()
    for _ in range(3):
        # Newton's method on the size of the sum.
        turned = products * phasor(delay[:, None] * grid.slope)
        total = turned.sum(axis=1)
        error = (turned @ lever * total.conj()).imag / (np.abs(total) ** 2 + 1e-37)
        delay -= np.clip(error * power.sum() / (power @ lever**2), -1, 1)
    total = (products * phasor(delay[:, None] * grid.slope)).sum(axis=1)
    norms = np.linalg.norm(responses, axis=1) * np.sqrt(power.sum())
    return Fit(delay, np.angle(total), np.abs(total) / (norms + 1e-37))


def read_head(
    cells: Complex, grid: Numerology, tag: int, slot: int, slots: int
) -> tuple[bool, bool]:
    """Whether the BASE, TAG and CALL frames in `cells` bear this tag, and call this slot."""
    response = cells[0] * fixed_frames(grid)[1].conj()
    named = cells[1] * (response * pattern(tag, Row.TAG, grid.tones)).conj()
    total = named.sum()
    # Under another tag the terms have random phases, and this ratio is exponential with mean 1.
    if abs(total) ** 2 <= min(grid.tones / 4, 25) * energy(named):
        return False, False
    call = (cells[2] * (response * pattern(tag, Row.CALL, grid.tones)).conj())[slot::slots]
    return True, bool((call.sum() * total.conj()).real > 0)


def follow(responses: Complex, frames: tuple[int, ...], grid: Numerology, *, free: bool) -> Train:
    """Measure the drift over a train's responses. The later ones lie `frames` after the first."""
    responses = responses / np.float32(np.sqrt(energy(responses) / responses.size) + 1e-30)
    moved = fit(responses[1:], responses[0], grid)
    residual = 0.0
    for frame, phase in zip(frames, moved.phase, strict=True):
        elapsed = frame * grid.frame
        residual += float(np.angle(np.exp(1j * (phase - residual * elapsed)))) / elapsed
    stretch = float(moved.delay[-1]) / (frames[-1] * grid.frame)
    aligned = responses[1:] * phasor(moved.delay[:, None] * grid.slope - moved.phase[:, None])
    template = (responses[0] + aligned.sum(axis=0)) / len(responses)
    if not free:
        stretch = residual = 0.0
    return Train(responses[-1], template, stretch, residual, float(moved.likeness.min()))


def aim(cells: Complex, lock: Lock, delay: int, grid: Numerology) -> tuple[int, Complex]:
    """The start and samples of a burst that begins `delay` server frames after the last beacon."""
    frames = delay + np.arange(len(cells))
    late = lock.fraction + lock.stretch * grid.frame * frames
    whole = round(float(late.mean()))
    samples = grid.modulate(cells * phasor((whole - late[:, None]) * grid.slope + lock.phase))
    first = delay * grid.frame + whole
    return lock.start + first, turn(samples, first - middle(grid), lock.radians_per_sample)
