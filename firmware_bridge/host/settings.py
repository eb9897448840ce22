"""What the config asks of a front-end."""

from typing import NamedTuple

from firmware_bridge.modem.burst import MIN_REFERENCE_TONES
from firmware_bridge.modem.ofdm import FRAME_PERIODS, MAX_TONES, MIN_SPACING_HZ, MIN_TONES
from firmware_bridge.protocol.messages import Mode
from omuaa.config import Config
from omuaa.errors import OmuaaError
from omuaa.units import from_db

_MAX_CEILING_DB = 30


class Settings(NamedTuple):
    """`power_mw` is that of this radio's pilots and reference frames, or of its beacons."""

    tones: int
    spacing_hz: float
    power_mw: float
    ceiling_mw: float
    mode: Mode

    @property
    def frame_s(self) -> float:
        return FRAME_PERIODS / self.spacing_hz

    @property
    def max_devices(self) -> int:
        return self.tones // MIN_REFERENCE_TONES


def device_settings(config: Config, budget_dbm: float) -> Settings:
    if config.power.ceiling_db > _MAX_CEILING_DB:
        raise OmuaaError(
            f"A radio needs a power ceiling. Set power.ceiling_db to {_MAX_CEILING_DB} or less."
        )
    return _settings(config, from_db(budget_dbm), from_db(budget_dbm + config.power.ceiling_db))


def server_settings(config: Config) -> Settings:
    beacon_mw = from_db(config.radio.beacon_dbm)
    settings = _settings(config, beacon_mw, beacon_mw)
    if config.fleet.devices > settings.max_devices:
        raise OmuaaError(
            f"{settings.tones} tones serve at most {settings.max_devices} radios, and "
            f"fleet.devices is {config.fleet.devices}. Raise channel.subchannels."
        )
    return settings


def _settings(config: Config, power_mw: float, ceiling_mw: float) -> Settings:
    tones, spacing_hz = config.channel.subchannels, config.channel.spacing_hz
    if not MIN_TONES <= tones <= MAX_TONES or spacing_hz < MIN_SPACING_HZ:
        raise OmuaaError(
            f"The modem takes {MIN_TONES} to {MAX_TONES} tones, at least {MIN_SPACING_HZ:.0f} Hz "
            "apart. Change channel.subchannels or channel.spacing_hz."
        )
    mode = Mode.SHARED_CLOCK * (config.radio.clock == "shared")
    mode |= Mode.UNCORRECTED * (not config.radio.correct)
    return Settings(tones, spacing_hz, power_mw, ceiling_mw, Mode(mode))
