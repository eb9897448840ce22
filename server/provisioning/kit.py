"""What makes a folder of keys and configs a bundle: the software, and the means to install it."""

import os
from pathlib import Path

from server.provisioning import units
from server.provisioning.register import Manifest, save, write
from server.provisioning.wheel import own_wheel

MANIFEST = "bundle.json"


class Kit:
    def __init__(self) -> None:
        self._wheel_name, self._wheel = own_wheel()
        script = Path(__file__).with_name("install.sh").read_text(encoding="utf-8")
        self._script = script.replace("@WHEEL@", self._wheel_name)
        self._first_wheel: Path | None = None

    def add_to(self, bundle: Path, manifest: Manifest) -> None:
        for old in bundle.glob("omuaa-*.whl"):
            old.unlink()
        # One copy on disk serves however many bundles.
        if self._first_wheel is None:
            self._first_wheel = bundle / self._wheel_name
            write(self._first_wheel, self._wheel)
        else:
            os.link(self._first_wheel, bundle / self._wheel_name)
        write(bundle / "install.sh", self._script, 0o755)
        for service in manifest.services:
            write(bundle / f"{units.name_of(service)}.service", units.unit(service))
        save(bundle / MANIFEST, manifest)
