"""Channel estimation: smooths a link's pilots across tones."""

from functools import lru_cache

import numpy as np

from firmware_bridge.modem.ofdm import Complex, Numerology, Real, fft, ifft
from omuaa.arrays import energy

# A delay holds a path if its power is this far above the noise: 1 in 3,000 is a false alarm.
_ABOVE_NOISE = 8
# Oscillators blur a pilot by about this much, however strong it is.
_BEST_SNR = 1e4


@lru_cache(maxsize=8)
def _tables(grid: Numerology) -> tuple[Real, Complex]:
    """A unit-power taper over the tones, and the overlap of two paths by their distance."""
    taper = np.hanning(grid.tones + 2)[1:-1]
    overlap = ifft(grid.spread(np.ones(grid.tones, np.complex64))) / np.float32(grid.size**0.5)
    return (taper / np.sqrt(np.mean(taper**2))).astype(np.float32), overlap


def delay_profile(gains: Complex, grid: Numerology) -> Real:
    """The power at each delay, in samples. Noise keeps the level that it has on one tone."""
    paths = ifft(grid.spread(gains * _tables(grid)[0]))
    return np.asarray(np.abs(paths) ** 2 * (grid.size / grid.tones))


def smooth(gains: Complex, noise: float, grid: Numerology) -> Complex | None:
    """The linear least-error estimate of `gains`, each seen in `noise`. None if nobody sent.

    A channel has far fewer paths than tones. We find the delays that hold power and fit only
    those, which removes most of the noise.
    """
    noise = max(noise, energy(gains) / grid.tones / _BEST_SNR)
    profile = delay_profile(gains, grid)
    delays = np.arange(grid.window - grid.prefix, grid.window)
    if profile[delays].max() <= 3 * _ABOVE_NOISE * noise:
        return None
    # Neighbours come along, since a path between two samples spills into them.
    held = np.convolve(profile[delays] > _ABOVE_NOISE * noise, np.ones(5), "same") > 0
    delays = delays[held]
    prior = np.maximum(profile[delays], noise)
    gram = _tables(grid)[1][(delays[:, None] - delays) % grid.size] + np.diag(noise / prior)
    paths = np.zeros(grid.size, np.complex64)
    paths[delays] = np.linalg.solve(gram.astype(np.complex128), ifft(grid.spread(gains))[delays])
    return fft(paths)[grid.bins]
