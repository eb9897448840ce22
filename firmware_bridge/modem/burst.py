"""A burst's layout, and what the server learns from its reference frames.

Each leg of a burst opens and closes with a reference frame, whose tones are dealt out among the
devices. So the server sees, for each device alone, whether it arrived and how far its channel was
from the estimate that it precoded with. The data tones still carry nothing but the sum.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from firmware_bridge.modem.beacons import LEG_FRAMES
from firmware_bridge.modem.ofdm import Complex, phasor
from firmware_bridge.modem.patterns import Row, pattern, scramble
from omuaa.arrays import energy

MIN_REFERENCE_TONES = 4
_LEG_DATA = LEG_FRAMES - 2


class Seat(NamedTuple):
    """One device's part in an attempt.

    `pilots` is its link's estimate, as its pilots arrived. `level`, at most 1, is the amplitude
    of its reference frames against its pilots: near devices must not drown far ones.
    """

    slot: int
    slots: int
    level: float
    pilots: Complex


class Arrival(NamedTuple):
    """`gain` is 1 for a perfect link. `error` is the mean of |gain - 1|² over its tones."""

    gain: float
    error: float
    whole: bool


class Reception(NamedTuple):
    values: Complex
    noise: float
    arrivals: dict[str, Arrival]


def frames_on_air(data_frames: int) -> int:
    return data_frames + 2 * -(-data_frames // _LEG_DATA)


def reference(seat: Seat, tag: int) -> Complex:
    """A device's reference frame, for pilots of amplitude 1. It is no louder than they are."""
    own = slice(seat.slot, None, seat.slots)
    frame = np.zeros_like(seat.pilots)
    matched = seat.pilots[own].conj() * pattern(tag, Row.REFERENCE, frame.size)[own]
    frame[own] = matched * (seat.level * np.sqrt(frame.size / energy(matched)))
    return frame


def assemble(symbols: Complex, reference_frame: Complex, tag: int) -> Complex:
    """The frames that go on air, for data `symbols` of shape (frames, tones)."""
    data, edge = scramble(symbols, tag), reference_frame[None]
    legs = [(edge, data[at : at + _LEG_DATA], edge) for at in range(0, len(data), _LEG_DATA)]
    return np.concatenate([part for leg in legs for part in leg])


def receive(
    cells: Complex, tag: int, seats: Mapping[str, Seat], *, correct: bool = True
) -> Reception:
    """Read a capture, in which a quiet frame comes before each leg."""
    legs = [cells[at : at + LEG_FRAMES + 1] for at in range(0, len(cells), LEG_FRAMES + 1)]
    noise = float(np.mean([energy(leg[0]) for leg in legs])) / cells.shape[1]
    expected = np.array([reference(seat, tag) * seat.pilots for seat in seats.values()])
    strength = (np.abs(expected) ** 2).sum(axis=1)
    matched = (expected.conj() / strength[:, None]).T
    legs = [_steady(leg[1:], matched) if correct else leg[1:] for leg in legs]
    edges = np.array([leg[[0, -1]] for leg in legs]).reshape(-1, cells.shape[1])
    shares = np.repeat([len(leg) - 2 for leg in legs], 2)
    gains = edges @ matched
    # Noise alone passes the second test once in nine million tries.
    present = (np.abs(gains) > 0.3) & (np.abs(gains) ** 2 * strength > 16 * noise)
    arrivals = {}
    for column, (device, seat) in enumerate(seats.items()):
        if present[:, column].any():
            miss = (edges - expected[column])[:, seat.slot :: seat.slots]
            error = (energy(miss) - miss.size * noise) / (len(edges) * strength[column])
            gain = np.average(gains[:, column].real, weights=shares)
            whole = bool(present[:, column].all())
            arrivals[device] = Arrival(float(gain), max(float(error), 0.0), whole)
    values = scramble(np.concatenate([leg[1:-1] for leg in legs]), tag)
    return Reception(values, noise, arrivals)


def _steady(leg: Complex, matched: Complex) -> Complex:
    """Remove the phase that all devices share, which is the server's own oscillator wandering."""
    first, last = (leg[[0, -1]] @ matched).sum(axis=1)
    angles = np.angle(first) + np.linspace(0, np.angle(last * np.conj(first)), len(leg))
    return leg * phasor(-angles)[:, None]
