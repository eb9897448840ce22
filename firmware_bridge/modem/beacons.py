"""The server's beacon train, and how a device finds its start in a stream of samples."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from firmware_bridge.modem.ofdm import Complex, Numerology, fft, ifft, turn
from firmware_bridge.modem.patterns import Row, pattern

HEAD_FRAMES = 4
# BASE is repeated at these frames of the train. Each gap measures the frequency well enough to
# count the whole turns of phase in the next, and the last (10 ms) to about 4 Hz.
FREE_MARKS = (9, 37, 121)
SHARED_MARKS = (4,)
# A longer burst is cut into legs, each behind its own train, before the oscillators part.
LEG_FRAMES = 66

_BLOCKS_A_SYMBOL = 16
_WHOLE_TONES = np.arange(-8, 9, 2)


class Sighting(NamedTuple):
    start: int
    radians_per_sample: float


def marks(shared_clock: bool) -> tuple[int, ...]:
    return SHARED_MARKS if shared_clock else FREE_MARKS


@lru_cache(maxsize=8)
def fixed_frames(grid: Numerology) -> Complex:
    """SYNC, on even bins only so that its two halves are equal, and BASE. Each has power 1."""
    even = grid.bins % 2 == 0
    sync = pattern(0, Row.SYNC, grid.tones) * even / np.sqrt(even.sum())
    base = pattern(0, Row.BASE, grid.tones) / np.sqrt(grid.tones)
    return np.array([sync, base], np.complex64)


def keys(grid: Numerology, tag: int) -> Complex:
    """BASE and TAG, each of power 1."""
    named = pattern(tag, Row.TAG, grid.tones) / np.float32(grid.tones**0.5)
    return np.array([fixed_frames(grid)[1], named])


def head(grid: Numerology, tag: int, called: NDArray[np.bool_]) -> Complex:
    """SYNC, BASE, TAG and CALL. Slot s owns tones s, s + slots, ...; negated, they say stay off."""
    signs = np.where(np.resize(called, grid.tones), 1, -1)
    call = pattern(tag, Row.CALL, grid.tones) * signs / np.sqrt(grid.tones)
    return np.array([fixed_frames(grid)[0], *keys(grid, tag), call], np.complex64)


def find_sync(samples: Complex, grid: Numerology) -> Sighting | None:
    """The first stretch that repeats after half a symbol (Schmidl and Cox's detector).

    The start is good to an eighth of a symbol, and the frequency up to two whole tones.
    """
    step, lag = grid.size // _BLOCKS_A_SYMBOL, _BLOCKS_A_SYMBOL // 2
    span = lag + grid.prefix // step
    blocks = samples[: samples.size // step * step].reshape(-1, step)
    parts, box = blocks.view(np.float32), np.ones(span)
    match = np.convolve(np.einsum("ij,ij->i", blocks[lag:], blocks[:-lag].conj()), box, "valid")
    power = np.convolve(np.einsum("ij,ij->i", parts, parts), box, "valid")
    # A receiver's DC offset repeats too, so each window loses its own mean. A little of its power
    # stays, to cover rounding.
    level = np.convolve(np.einsum("ij->i", blocks), box, "valid") / np.sqrt(span * step)
    match -= level[lag:] * level[:-lag].conj()
    power -= 0.9999 * np.abs(level) ** 2
    likeness = 2 * np.abs(match) / (power[lag:] + power[:-lag] + 1e-30)
    # On noise alone the likeness has a deviation of 1 / sqrt(samples).
    threshold = max(0.15, 4 / np.sqrt(span * step))
    hits = np.flatnonzero(likeness > threshold)
    if not hits.size:
        return None
    peak = hits[0] + np.argmax(likeness[hits[0] : hits[0] + span + 2])
    return Sighting(int(peak) * step, float(np.angle(match[peak])) / (lag * step))


def refine(samples: Complex, rough: Sighting, grid: Numerology) -> Sighting | None:
    """Count the whole tones of offset and time the strongest path, or reject a false alarm.

    `samples` are the two frames from `rough.start` on.
    """
    middle = grid.prefix // 2
    frames = turn(samples, 0, -rough.radians_per_sample).reshape(2, grid.frame)
    spectra = fft(frames[:, middle : middle + grid.size])
    shifted = spectra[:, (grid.bins + _WHOLE_TONES[:, None]) % grid.size]
    sync, base = shifted * fixed_frames(grid).conj()[:, None]
    # The channel cancels between the two frames, but only at the right shift.
    best = np.argmax(np.abs((base * sync.conj()).sum(axis=1)))
    paths = np.abs(ifft(grid.spread(base[best]))) ** 2
    strongest = int(np.argmax(paths))
    delay = grid.signed(strongest) - middle
    if abs(delay) > grid.prefix or paths[strongest] < 8 * paths.mean():
        return None
    offset = rough.radians_per_sample + 2 * np.pi * _WHOLE_TONES[best] / grid.size
    return Sighting(rough.start + delay, float(offset))
