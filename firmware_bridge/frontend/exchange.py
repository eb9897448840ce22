"""What a front-end does on air: a device answers a beacon train, a server sends one and listens.

Each job is a generator that yields whenever it must wait for the radio.
"""

from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from firmware_bridge.frontend.radio import Radio, StreamError
from firmware_bridge.modem import beacons
from firmware_bridge.modem.beacons import HEAD_FRAMES, LEG_FRAMES, Sighting
from firmware_bridge.modem.lock import Lock, aim, fit, follow, middle, read_head
from firmware_bridge.modem.ofdm import Complex, Numerology, turn
from firmware_bridge.modem.patterns import next_tag
from firmware_bridge.protocol.messages import Mode, State
from omuaa.arrays import energy

T = TypeVar("T")
Steps = Generator[None, None, T]

# Against the template, beacons must be this share as alike as they are among themselves.
_STILL_THE_SAME_CHANNEL = 0.9
# A 12-bit converter's last step is at 0.9995.
_AT_THE_RAIL = 0.999
# Empty tones watched on each side of the band. The nearest catches our own spill, and is left out.
_BESIDE = 5


class Call(NamedTuple):
    """The train that a device waits for, and when to answer it."""

    tag: int
    delay: int
    slot: int = 0
    slots: int = 1


@dataclass
class Tally:
    """What a job has done so far. It is true at every step, since a job can be cut short."""

    state: State = State.WAITING
    share: float = 0.0
    clipped: float = 0.0
    stray: float = 0.0
    offset_hz: float = 0.0
    template: Complex | None = None
    captured: list[Complex] = field(default_factory=list)


def _until(ask: Callable[[], T | None]) -> Steps[T]:
    while (answer := ask()) is None:
        yield
    return answer


@dataclass(frozen=True)
class Exchange:
    """`drive` turns square-root milliwatts into converter units."""

    radio: Radio
    grid: Numerology
    mode: Mode
    drive: float

    @property
    def _marks(self) -> tuple[int, ...]:
        return beacons.marks(Mode.SHARED_CLOCK in self.mode)

    def answer(self, cells: Complex, call: Call, tally: Tally) -> Steps[State]:
        """Send `cells` when called. Without a template in `tally`, keep the train's as one."""
        total, cursor = energy(cells), self.radio.now()
        for leg, first in enumerate(range(0, len(cells), LEG_FRAMES)):
            seen, early, called = yield from self._find(cursor, next_tag(call.tag, leg), call)
            if not called:
                return State.NOT_CALLED
            lock = yield from self._lock(seen, early, tally)
            if lock is None:
                return State.STALE
            part = cells[first : first + LEG_FRAMES]
            start, samples = aim(part * np.float32(self.drive), lock, call.delay, self.grid)
            kept = self._transmit(start, samples)
            # Charged as it is queued: the radio sends what it holds even if we are cut short,
            # and no driver says how much of a broken burst went out.
            tally.share += kept * energy(part) / total if total else 0.0
            if not (yield from _until(self.radio.drained)):
                return State.STREAM_FAULT
            cursor = start + samples.size
        return State.DONE

    def capture(
        self, call: Call, called: NDArray[np.bool_], frames: int, power_mw: float, tally: Tally
    ) -> Steps[State]:
        """For each leg, send a train, then keep one quiet frame and the leg's frames."""
        grid, amplitude = self.grid, np.float32(self.drive * power_mw**0.5)
        lead = round(self.radio.turnaround_s * self.radio.sample_rate_hz) + grid.frame
        for leg, first in enumerate(range(0, frames, LEG_FRAMES)):
            head = grid.modulate(beacons.head(grid, next_tag(call.tag, leg), called) * amplitude)
            base = head[grid.frame : 2 * grid.frame]
            start = self.radio.now() + lead
            self._transmit(start, head)
            for mark in self._marks:
                self._transmit(start + mark * grid.frame, base)
            quiet = start + (self._marks[-1] + call.delay - 1) * grid.frame
            samples = yield from self._read(quiet, min(LEG_FRAMES, frames - first) + 1)
            if not (yield from _until(self.radio.drained)):
                return State.STREAM_FAULT
            railed = np.count_nonzero(np.abs(samples.view(np.float32)) >= _AT_THE_RAIL)
            tally.clipped = max(tally.clipped, railed / (2 * samples.size))
            wide = Numerology(grid.tones + 2 * _BESIDE, grid.size).demodulate(samples)
            guards = np.hstack([wide[:, : _BESIDE - 1], wide[:, 1 - _BESIDE :]])
            tally.stray = max(tally.stray, float(np.mean(np.abs(guards) ** 2, axis=1).max()))
            tally.captured.append(wide[:, _BESIDE:-_BESIDE].copy())
        return State.DONE

    def _find(self, cursor: int, tag: int, call: Call) -> Steps[tuple[Sighting, Complex, bool]]:
        """Listen until a train bears `tag`: its start, two responses, and whether it calls us."""
        grid = self.grid
        while True:
            start, samples = yield from _until(
                lambda: self.radio.listen(cursor, 5 * grid.frame)  # noqa: B023
            )
            rough = beacons.find_sync(samples, grid)
            # A SYNC near the end may be cut off, so the next stretch overlaps this one.
            if rough is None or rough.start > samples.size - 2 * grid.frame:
                cursor = start + samples.size - 5 * grid.frame // 2
                continue
            cursor = start + rough.start + grid.frame // 2
            seen = beacons.refine(samples[rough.start :][: 2 * grid.frame], rough, grid)
            if seen is None:
                continue
            seen = Sighting(start + seen.start, seen.radians_per_sample)
            if Mode.SHARED_CLOCK in self.mode:
                seen = seen._replace(radians_per_sample=0.0)
            try:
                cells = yield from self._cells(seen, 1, HEAD_FRAMES - 1)
            except StreamError:
                continue
            ours, called = read_head(cells, grid, tag, call.slot, call.slots)
            if ours:
                return seen, cells[:2] * beacons.keys(grid, tag).conj(), called

    def _lock(self, seen: Sighting, early: Complex, tally: Tally) -> Steps[Lock | None]:
        """Follow the rest of the train. None if the channel is no longer the sounded one."""
        responses, base = [early], beacons.fixed_frames(self.grid)[1].conj()
        for mark in self._marks:
            responses.append((yield from self._cells(seen, mark, 1)) * base)
        gaps = (1, *(mark - 1 for mark in self._marks))
        train = follow(
            np.concatenate(responses), gaps, self.grid, free=Mode.SHARED_CLOCK not in self.mode
        )
        if tally.template is None:
            tally.template = train.template
        moved = fit(train.last[None], tally.template, self.grid)
        if moved.likeness[0] < _STILL_THE_SAME_CHANNEL * train.likeness:
            return None
        offset = seen.radians_per_sample + train.radians_per_sample
        tally.offset_hz = offset * self.radio.sample_rate_hz / (2 * np.pi)
        start = seen.start + self._marks[-1] * self.grid.frame
        if Mode.UNCORRECTED in self.mode:
            return Lock(start)
        return Lock(start, float(moved.delay[0]), train.stretch, float(moved.phase[0]), offset)

    def _cells(self, seen: Sighting, frame: int, count: int) -> Steps[Complex]:
        """Frames of a train, less its rough frequency offset, counted from its last frame."""
        grid = self.grid
        samples = yield from self._read(seen.start + frame * grid.frame, count)
        first = (frame - self._marks[-1]) * grid.frame - middle(grid)
        return grid.demodulate(turn(samples, first, -seen.radians_per_sample))

    def _read(self, start: int, frames: int) -> Steps[Complex]:
        return _until(lambda: self.radio.receive(start, frames * self.grid.frame))

    def _transmit(self, start: int, samples: Complex) -> float:
        """Clip to the converter's range and queue. Returns the share of the energy that is left."""
        clipped = np.clip(samples.view(np.float32), -1, 1).view(np.complex64)
        self.radio.transmit(start, clipped)
        return energy(clipped) / (energy(samples) or 1.0)
