"""Drives a device's front-end: pilots first, then a burst."""

from typing import NamedTuple

import numpy as np

from firmware_bridge.host.driver import Driver
from firmware_bridge.modem import burst
from firmware_bridge.modem.burst import Seat
from firmware_bridge.modem.ofdm import Complex
from firmware_bridge.protocol import messages as m
from firmware_bridge.protocol.blocks import pack_block

_MAX_TTL_MS = 2**32 - 1


class Turn(NamedTuple):
    """The beacon train to answer, and how many frames after it."""

    tag: int
    delay: int


class DeviceDriver(Driver):
    @property
    def _pilot_amplitude(self) -> np.float32:
        return np.float32((self.settings.power_mw / self.settings.tones) ** 0.5)

    def sound(self, turn: Turn, frames: int, ttl_s: float) -> None:
        """Arm the pilots."""
        power_mw = self.settings.power_mw
        self.link.ask(m.Sound(turn.tag, frames, turn.delay, power_mw, _ttl_ms(ttl_s)), m.Ok)

    def gains(self, seat: Seat) -> Complex:
        """The link's gains, against noise of variance 1, from what its pilots became."""
        return seat.pilots / self._pilot_amplitude

    def load(self, tag: int, seat: Seat, symbols: Complex) -> int:
        """Load `symbols`, of shape (frames, tones). Returns the frames that will go on air."""
        cells = burst.assemble(symbols, burst.reference(seat, tag) * self._pilot_amplitude, tag)
        for block in self.blocks(cells.size):
            scale, pairs = pack_block(cells.ravel()[block.start : block.stop])
            self.link.ask(m.Load(tag, block.start, scale, pairs), m.Ok)
        return len(cells)

    def arm(self, turn: Turn, sounding: int, seat: Seat, frames: int, ttl_s: float) -> None:
        """Arm what was loaded, which was precoded for the sounding tagged `sounding`."""
        ttl_ms = _ttl_ms(ttl_s)
        request = m.Arm(turn.tag, sounding, frames, turn.delay, seat.slot, seat.slots, ttl_ms)
        self.link.ask(request, m.Ok)


def _ttl_ms(ttl_s: float) -> int:
    return int(min(max(ttl_s * 1e3, 0), _MAX_TTL_MS))
