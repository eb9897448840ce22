"""Packs the omuaa that is running into a wheel, so that every machine gets the same code."""

import base64
import csv
import hashlib
import io
import zipfile
from collections.abc import Mapping
from importlib.metadata import distribution
from pathlib import Path

_PACKAGES = ("omuaa", "device_agent", "firmware_bridge", "server", "simulator")
_WHEEL = b"Wheel-Version: 1.0\nGenerator: omuaa\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def own_wheel() -> tuple[str, bytes]:
    """Its file name and its bytes, which are the same for the same code."""
    top, installed = Path(__file__).parents[2], distribution("omuaa")
    files = {
        path.relative_to(top).as_posix(): path.read_bytes()
        for package in _PACKAGES
        for path in (top / package).rglob("*")
        if path.is_file() and not any(map(_is_litter, path.relative_to(top).parts))
    }
    stem = f"omuaa-{installed.version}"
    for entry in installed.files or ():
        is_metadata = entry.parts[0] == f"{stem}.dist-info"
        if is_metadata and entry.parts[1] in ("METADATA", "entry_points.txt", "licenses"):
            files[entry.as_posix()] = entry.read_binary()
    files[f"{stem}.dist-info/WHEEL"] = _WHEEL
    return f"{stem}-py3-none-any.whl", pack(files, f"{stem}.dist-info/RECORD")


def pack(files: Mapping[str, bytes], record_name: str) -> bytes:
    record, packed = io.StringIO(), io.BytesIO()
    rows = csv.writer(record, lineterminator="\n")
    with zipfile.ZipFile(packed, "w") as archive:

        def add(name: str, content: bytes) -> None:
            entry = zipfile.ZipInfo(name)  # dated 1980
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED, compresslevel=1)

        for name, content in sorted(files.items()):
            digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=")
            rows.writerow([name, f"sha256={digest.decode()}", len(content)])
            add(name, content)
        rows.writerow([record_name, "", ""])
        add(record_name, record.getvalue().encode())
    return packed.getvalue()


def _is_litter(name: str) -> bool:
    return name == "__pycache__" or name.startswith(".")
