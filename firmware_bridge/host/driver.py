"""What a device's and a server's driver share: the handshake, blocks and reports."""

import math

from firmware_bridge.host.link import Link, RadioError, RefusedError
from firmware_bridge.host.settings import Settings
from firmware_bridge.protocol import messages as m
from firmware_bridge.protocol.blocks import BYTES_PER_SYMBOL

_MAX_FRAMES = 0xFFFF


class Driver:
    """A front-end that has shaken hands and taken its settings."""

    def __init__(self, link: Link, settings: Settings) -> None:
        self.link, self.settings = link, settings
        self.info = link.hello()
        tones, spacing_hz, _, ceiling_mw, mode = settings
        link.ask(m.Configure(tones, mode, spacing_hz, ceiling_mw), m.Ok)

    @property
    def calibrated(self) -> bool:
        return bool(self.info.capabilities & m.Capability.CALIBRATED)

    @property
    def delay(self) -> int:
        """The frames that this radio needs from the last beacon's start to a burst's.

        To its turnaround we add that beacon, and one frame for the path and the clocks' drift.
        """
        return math.ceil(self.info.turnaround_us / 1e6 / self.settings.frame_s - 1e-6) + 2

    def report(self, tag: int, *, wait_s: float = 0.0, cancel: bool = False) -> m.Outcome:
        request = m.Report(tag, round(wait_s * 1e3), cancel)
        outcome = self.link.ask(request, m.Outcome, held_s=wait_s)
        if outcome.tag != tag or outcome.state > max(m.State):
            raise RadioError(f"{self.link.wire.name} sent a report that makes no sense.")
        return outcome

    def blocks(self, symbols: int) -> list[range]:
        """Cut `symbols` into the runs that one message can carry."""
        most = min(self.info.max_symbols, _MAX_FRAMES * self.settings.tones)
        if symbols > most:
            raise RefusedError(
                f"A round needs {symbols} symbols, and the radio at {self.link.wire.name} holds "
                f"{most}. Use a smaller model.",
                m.Fault.UNSUPPORTED,
            )
        step = (self.link.max_body - m.BLOCK_HEADER) // BYTES_PER_SYMBOL
        return [range(at, min(at + step, symbols)) for at in range(0, symbols, step)]
