"""A Pi's temperature and supply, as the kernel shows them. Other boards may show neither."""

from contextlib import suppress
from pathlib import Path

from omuaa.protocol.membership import Health


def read_health(classes: Path = Path("/sys/class")) -> Health:
    temperature_c = under_voltage = None
    with suppress(OSError, ValueError):
        millidegrees = int((classes / "thermal/thermal_zone0/temp").read_text())
        temperature_c = millidegrees / 1000 if -100_000 < millidegrees < 300_000 else None
    for name in classes.glob("hwmon/hwmon*/name"):
        with suppress(OSError):
            if name.read_text().strip() == "rpi_volt":
                under_voltage = name.with_name("in0_lcrit_alarm").read_text().strip() == "1"
    return Health(temperature_c=temperature_c, under_voltage=under_voltage)
