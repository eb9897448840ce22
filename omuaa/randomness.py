"""Randomness as a function of seed, purpose, device and round.

Nothing here has state, so a device draws the same numbers alone on a Pi as it does in one row of
the simulator, and a restarted process carries on where it was.
"""

import hashlib
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from omuaa.arrays import Array

# SplitMix64's increment and multipliers (Steele, Lea and Flood, 2014).
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_MIX_1 = np.uint64(0xBF58476D1CE4E5B9)
_MIX_2 = np.uint64(0x94D049BB133111EB)
_SHIFT_1, _SHIFT_2, _SHIFT_3, _HALF = (np.uint64(bits) for bits in (30, 27, 31, 32))


def key(*parts: int | str) -> int:
    """A 64-bit key for a tuple such as (seed, purpose, round)."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest(), "little")


def device_keys(seed: int, devices: Sequence[str]) -> Array:
    """One uint64 a device, for the functions below."""
    return np.array([key(seed, device) for device in devices], np.uint64)


def generator(*parts: int | str) -> "np.random.Generator":
    """A NumPy generator, for draws that are made once in a run."""
    return np.random.default_rng(key(*parts))


class Draws(NamedTuple):
    """A scheme's random numbers for one round. The devices and the server draw the same ones.

    >>> on_a_device = Draws(seed=0, round=7, devices=("pi-2",))
    >>> on_the_server = Draws(seed=0, round=7, devices=("pi-1", "pi-2"))
    >>> on_a_device.shared("mask").random() == on_the_server.shared("mask").random()
    True
    >>> on_a_device.each("dither")[0].random() == on_the_server.each("dither")[1].random()
    True
    """

    seed: int
    round: int
    devices: Sequence[str]  # on the server, those whose bursts arrived

    def shared(self, purpose: str, round: int | None = None) -> "np.random.Generator":
        """One generator for the whole fleet. Name a `round` to repeat that round's numbers."""
        return generator(self.seed, "scheme", purpose, self.round if round is None else int(round))

    def each(self, purpose: str) -> list["np.random.Generator"]:
        """One generator for each device, in the order of the rows."""
        return [generator(self.seed, "scheme", purpose, self.round, name) for name in self.devices]


@lru_cache(maxsize=32)
def _counters(count: int) -> Array:
    return np.arange(1, count + 1, dtype=np.uint64) * _GOLDEN


def words(keys: Array, purpose: str, round: int | range, count: int) -> Array:
    """(devices, count) random uint32. Fast for a few words each, from any number of devices.

    A range of rounds adds a leading axis.
    """
    salts = key(purpose, round) if isinstance(round, int) else [[key(purpose, n)] for n in round]
    mixed: Array = (keys ^ np.array(salts, np.uint64))[..., None] + _counters(count)
    mixed = (mixed ^ (mixed >> _SHIFT_1)) * _MIX_1
    mixed = (mixed ^ (mixed >> _SHIFT_2)) * _MIX_2
    drawn: Array = ((mixed ^ (mixed >> _SHIFT_3)) >> _HALF).astype(np.uint32)
    return drawn


def uniform(keys: Array, purpose: str, round: int | range, count: int) -> Array:
    """Like `words`, as float64 in [0, 1)."""
    return words(keys, purpose, round, count) * 2.0**-32


def survive_dropout(keys: Array, round: int, dropout: float) -> Array:
    """Whose bursts arrive in this round, if each is lost with the chance `dropout`."""
    if not dropout:
        return np.ones(len(keys), bool)
    return uniform(keys, "dropout", round, 1)[:, 0] >= dropout


def complex_normal(keys: Array, purpose: str, round: int, count: int) -> Array:
    """(devices, count) circular complex64 of unit variance.

    Box–Muller in float32 vectorises, and is about twice as fast as NumPy's ziggurat.
    """
    if count <= 1024:
        bits = words(keys, purpose, round, 2 * count)
    else:
        salt = key(purpose, round)
        raw = [np.random.SFC64(device ^ salt).random_raw(count) for device in keys.tolist()]
        bits = np.array(raw).view(np.uint32)
    # Signed words convert to float faster than unsigned ones.
    signed = bits.view(np.int32)
    radius = signed[:, :count].astype(np.float32)
    np.abs(radius, out=radius)
    radius += np.float32(0.5)
    radius *= np.float32(2.0**-31)
    np.sqrt(np.negative(np.log(radius, out=radius), out=radius), out=radius)
    angle = signed[:, count:].astype(np.float32)
    angle *= np.float32(np.pi * 2.0**-31)
    drawn = np.empty((len(keys), count), np.complex64)
    np.multiply(radius, np.cos(angle), out=drawn.real)
    np.multiply(radius, np.sin(angle, out=angle), out=drawn.imag)
    return drawn
