"""The channel models by name. To add one, write its file and list it here."""

from collections.abc import Callable

from omuaa.config.channel import ChannelSettings
from omuaa.errors import unknown
from simulator.channels.base import Fading
from simulator.channels.ideal import Ideal
from simulator.channels.multipath import Multipath
from simulator.channels.rayleigh import Rayleigh
from simulator.channels.trace import Trace

CHANNELS: dict[str, Callable[[ChannelSettings], Fading]] = {
    "rayleigh": Rayleigh,
    "multipath": Multipath,
    "trace": Trace,
    "ideal": Ideal,
}


def build_fading(settings: ChannelSettings) -> Fading:
    if settings.kind.lower() not in CHANNELS:
        raise unknown("channel", settings.kind, CHANNELS)
    return CHANNELS[settings.kind.lower()](settings)
