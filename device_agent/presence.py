"""A lock by which `omuaa doctor` knows that an agent runs here, and keeps out of its way."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from device_agent.state_file import StateFile
from omuaa.config import Config


def _lock_file(config: Config, device: str) -> Path:
    return StateFile.of(config, device).path.with_suffix(".lock")


@contextmanager
def present(config: Config, device: str) -> Iterator[None]:
    path = _lock_file(config, device)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_SH)
        yield


def is_present(config: Config, device: str) -> bool:
    try:
        with _lock_file(config, device).open() as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except BlockingIOError:
        return True
    return False
