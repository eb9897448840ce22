"""OFDM frames: tones either side of an empty centre, behind a prefix of a quarter symbol."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

Complex = NDArray[np.complex64]
Real = NDArray[np.floating[Any]]

MIN_TONES = 48
MAX_TONES = 4096
MIN_SPACING_HZ = 1e3
# A frame lasts this many periods of the tone spacing: one symbol and its prefix.
FRAME_PERIODS = 1.25


def phasor(radians: Real) -> Complex:
    """exp(j·radians). In float32 this is ten times faster than np.exp."""
    angle = np.asarray(radians, np.float32)
    result = np.empty(angle.shape, np.complex64)
    result.real, result.imag = np.cos(angle), np.sin(angle)
    return result


def fft(samples: Complex) -> Complex:
    """The unitary transform. With any other norm NumPy 2 computes in double precision."""
    return np.asarray(np.fft.fft(samples, norm="ortho"), np.complex64)


def ifft(spectrum: Complex) -> Complex:
    return np.asarray(np.fft.ifft(spectrum, norm="ortho"), np.complex64)


def turn(samples: Complex, first: float, radians_per_sample: float) -> Complex:
    """Shift in frequency samples whose first lies `first` samples after the phase origin."""
    start = first * radians_per_sample % (2 * np.pi)
    steps = np.arange(samples.size, dtype=np.float32)
    return samples * phasor(np.float32(start) + np.float32(radians_per_sample) * steps)


@dataclass(frozen=True)
class Numerology:
    """`size` is the FFT's: the sample rate over the tone spacing."""

    tones: int
    size: int

    @classmethod
    def fitting(cls, tones: int) -> "Numerology":
        """The smallest power of two that leaves half the band as a guard."""
        return cls(tones, 1 << (2 * tones - 1).bit_length())

    @property
    def prefix(self) -> int:
        return self.size // 4

    @property
    def frame(self) -> int:
        return self.size + self.prefix

    @property
    def window(self) -> int:
        """Where in a frame the FFT starts. Echoes come late, so most of the slack is for them."""
        return 3 * self.prefix // 4

    @cached_property
    def bins(self) -> NDArray[np.int64]:
        """Each tone's frequency, in tone spacings from the carrier."""
        bins = np.arange(self.tones, dtype=np.int64) - self.tones // 2
        return bins + (bins >= 0)

    @cached_property
    def slope(self) -> Real:
        """The phase that each tone loses in one sample of delay."""
        return (2 * np.pi / self.size * self.bins).astype(np.float32)

    def signed(self, delays: Any) -> Any:
        """Indices into an inverse FFT, as delays either side of zero."""
        return (delays + self.size // 2) % self.size - self.size // 2

    def spread(self, cells: Complex) -> Complex:
        """(..., tones) to (..., size): each tone in its FFT bin."""
        spectrum = np.zeros((*cells.shape[:-1], self.size), np.complex64)
        below = self.tones // 2
        spectrum[..., -below:] = cells[..., :below]
        spectrum[..., 1 : 1 + self.tones - below] = cells[..., below:]
        return spectrum

    def modulate(self, cells: Complex) -> Complex:
        """(frames, tones) to samples whose mean power is the sum of |cell|² over a frame."""
        symbols = ifft(self.spread(cells * np.float32(self.size**0.5)))
        return np.concatenate([symbols[:, -self.prefix :], symbols], axis=1).ravel()

    def demodulate(self, samples: Complex) -> Complex:
        """Whole frames of samples to (frames, tones): the inverse of `modulate`."""
        windows = samples.reshape(-1, self.frame)[:, self.window : self.window + self.size]
        early = phasor(self.slope * (self.prefix - self.window)) / np.float32(self.size**0.5)
        return fft(windows)[:, self.bins] * early
