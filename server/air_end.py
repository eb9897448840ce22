"""Chooses the server's end of the air."""

from omuaa.config import Config
from omuaa.protocol.node import Node
from server.channel_receiver import ChannelReceiver


def build_air_end(config: Config) -> Node:
    return ChannelReceiver()
