"""One typed TOML config drives the simulator and every role of a fleet."""

from omuaa.config.loading import ConfigSource, dump_config, load_config
from omuaa.config.whole import Config

__all__ = ["Config", "ConfigSource", "dump_config", "load_config"]
