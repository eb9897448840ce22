"""Chooses the server's end of the air."""

from functools import partial

from omuaa.config import Config
from omuaa.protocol.node import Node
from omuaa.schemes import build_scheme
from server.channel_receiver import ChannelReceiver


def build_air_end(config: Config) -> Node:
    radio = config.radio
    if radio.port is None or not build_scheme(config.scheme_name, config.scheme).uses_air:
        return ChannelReceiver()
    from firmware_bridge.air.server_end import ServerEnd
    from firmware_bridge.air.threaded import Threaded
    from firmware_bridge.host.link import SerialWire

    return Threaded(ServerEnd(config, partial(SerialWire, radio.port, radio.baud)))
