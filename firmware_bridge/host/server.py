"""Drives the server's front-end: estimates each link, then captures and judges the sum."""

import secrets
import statistics
import time
from collections import deque
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from firmware_bridge.host.device import Turn
from firmware_bridge.host.driver import Driver
from firmware_bridge.host.link import PATIENCE_S, Link, RadioError
from firmware_bridge.host.settings import Settings
from firmware_bridge.modem import burst
from firmware_bridge.modem.beacons import FREE_MARKS, LEG_FRAMES
from firmware_bridge.modem.burst import Arrival, Seat
from firmware_bridge.modem.estimation import smooth
from firmware_bridge.modem.ofdm import Complex, Numerology
from firmware_bridge.modem.patterns import Row, next_tag, pattern
from firmware_bridge.protocol import messages as m
from firmware_bridge.protocol.blocks import BYTES_PER_SYMBOL, unpack_block
from omuaa.arrays import energy

# Pilots that come later than this after their train have drifted too far from it.
_SOUNDING_FRAMES = 32
_MAX_CLIPPED = 1e-3
_MAX_NOISE = 10.0
_OWN_SPILL = 0.03
# No reference frame arrives with more than ten times the power of the weakest.
_REFERENCE_SPREAD = 10.0
_ERROR_FLOOR = 1e-6


@dataclass(frozen=True)
class Plan:
    """Who sends pilots when, in one attempt. A device's slot is its place in `devices`."""

    devices: Sequence[str]
    tag: int
    delay: int
    pilot_frames: int

    @property
    def group(self) -> int:
        """How many devices sound behind one train."""
        return max(_SOUNDING_FRAMES // self.pilot_frames, 1)

    def pilot_turn(self, slot: int) -> Turn:
        train, place = divmod(slot, self.group)
        return Turn(next_tag(self.tag, -1 - train), self.delay + place * self.pilot_frames)

    @property
    def burst_turn(self) -> Turn:
        return Turn(self.tag, self.delay)


class Heard(NamedTuple):
    """One sum, against noise of variance about 1. `spoiled` is empty if it can be trusted.

    `culprit` is the device that is most to blame for a spoiled sum, if one stands out.
    """

    values: Complex
    weight: float
    noise: float
    arrivals: dict[str, Arrival]
    error_db: float
    spoiled: str
    culprit: str | None


def new_tag() -> int:
    """Random, so that a front-end armed before a restart never meets its tag again."""
    return secrets.randbits(32)


class ServerDriver(Driver):
    def __init__(self, link: Link, settings: Settings) -> None:
        super().__init__(link, settings)
        self._noise_floors: deque[float] = deque(maxlen=15)
        self._scale = np.float32(1)

    def estimate(self, plan: Plan, armed: Collection[str]) -> dict[str, Seat]:
        """Sound the `armed` devices. Those whose pilots arrive get a seat."""
        grid = Numerology.fitting(self.settings.tones)
        found: dict[int, Complex] = {}
        for first in range(0, len(plan.devices), plan.group):
            slots = range(first, min(first + plan.group, len(plan.devices)))
            if not any(plan.devices[slot] in armed for slot in slots):
                continue
            turn = plan.pilot_turn(first)
            cells, _ = self._capture(turn, len(slots) * plan.pilot_frames, [True])
            noise = max(energy(cells[0]) / grid.tones, 1e-20)
            self._noise_floors.append(noise)
            pilots = cells[1:].reshape(len(slots), plan.pilot_frames, -1).mean(axis=1)
            pilots *= pattern(turn.tag, Row.PILOT, grid.tones).conj()
            for slot, raw in zip(slots, pilots, strict=True):
                gains = smooth(raw / np.float32(noise**0.5), 1 / plan.pilot_frames, grid)
                if gains is not None and plan.devices[slot] in armed:
                    found[slot] = gains * np.float32(noise**0.5)
        if not found:
            return {}
        # The median, so that a spell of interference shows as noise and not as weak links.
        self._scale = np.float32(statistics.median(self._noise_floors) ** -0.5)
        loudest = _REFERENCE_SPREAD * min(map(energy, found.values()))
        return {
            plan.devices[slot]: Seat(
                slot, len(plan.devices), min(loudest / energy(gains), 1) ** 0.5, gains * self._scale
            )
            for slot, gains in found.items()
        }

    def add(
        self,
        plan: Plan,
        seats: Mapping[str, Seat],
        weights: Mapping[str, float],
        frames: int,
        max_error_db: float,
    ) -> Heard:
        """Call the devices in `weights`, who have armed `frames` of data, and take their sum."""
        called = [device in weights for device in plan.devices]
        cells, outcome = self._capture(plan.burst_turn, burst.frames_on_air(frames), called)
        values, noise, arrivals = burst.receive(
            cells * self._scale,
            plan.tag,
            {device: seats[device] for device in plan.devices if device in weights},
            correct=m.Mode.UNCORRECTED not in self.settings.mode,
        )
        weight = sum(weights[device] * arrival.gain for device, arrival in arrivals.items())
        # Each device's error counts as its data does, with the square of its weight.
        squares = [weights[device] ** 2 + 1e-30 for device in arrivals]
        error = np.average([a.error for a in arrivals.values()], weights=squares) if squares else 1
        error_db = float(10 * np.log10(max(error, _ERROR_FLOOR)))
        cut = [device for device, arrival in arrivals.items() if not arrival.whole]
        # A short packet can miss the quiet and reference frames, but it shows beside the band.
        stray = (
            outcome.stray - _OWN_SPILL * max(map(energy, cells)) / cells.shape[1]
        ) * self._scale**2
        spoiled, culprit = "", None
        if outcome.clipped > _MAX_CLIPPED:
            spoiled = f"the receiver clipped {outcome.clipped:.1%} of its samples; lower its gain"
        elif (worst := max(noise, stray)) > _MAX_NOISE:
            spoiled = f"interference raised the noise by {10 * np.log10(worst):.0f} dB"
        elif not arrivals:
            spoiled = "no burst arrived"
        elif cut:
            spoiled, culprit = f"the burst of {cut[0]} arrived only in part", cut[0]
        elif error_db > max_error_db:
            spoiled = f"the sum's error is {error_db:.1f} dB, over radio.max_error_db"
            parts = {name: a.error * weights[name] ** 2 for name, a in arrivals.items()}
            if len(parts) > 1 and 2 * max(parts.values()) > sum(parts.values()):
                culprit = max(parts, key=parts.__getitem__)
        return Heard(values.ravel(), weight, noise, arrivals, error_db, spoiled, culprit)

    def _capture(self, turn: Turn, frames: int, called: list[bool]) -> tuple[Complex, m.Outcome]:
        """The frames that follow a train, and the report on them."""
        tones, legs = self.settings.tones, -(-frames // LEG_FRAMES)
        blocks = self.blocks((frames + legs) * tones)
        bits = np.packbits(called, bitorder="little").tobytes()
        request = m.Capture(turn.tag, frames, turn.delay, self.settings.power_mw, len(called), bits)
        self.link.ask(request, m.Ok)
        on_air_s = (FREE_MARKS[-1] + 2 * turn.delay + LEG_FRAMES) * self.settings.frame_s
        give_up_at = time.monotonic() + legs * (PATIENCE_S + on_air_s)
        while (outcome := self.report(turn.tag, wait_s=0.2)).state == m.State.WAITING:
            if time.monotonic() > give_up_at:
                outcome = self.report(turn.tag, cancel=True)
                break
        if outcome.state != m.State.DONE:
            raise RadioError(
                f"The capture at {self.link.wire.name} ended as {m.State(outcome.state).name}. "
                "If that recurs, give the front-end a longer turnaround or use fewer tones."
            )
        cells = np.concatenate([self._fetch(turn.tag, block) for block in blocks])
        return cells.reshape(-1, tones), outcome

    def _fetch(self, tag: int, block: range) -> Complex:
        reply = self.link.ask(m.Fetch(tag, block.start, len(block)), m.Block)
        if len(reply.pairs) != len(block) * BYTES_PER_SYMBOL or not 0 <= reply.scale <= 1:
            raise RadioError(f"{self.link.wire.name} sent a malformed block.")
        return unpack_block(reply.scale, reply.pairs)
