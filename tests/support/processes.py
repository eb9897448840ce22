"""Real processes for tests: the command, and a Mosquitto on loopback."""

import os
import subprocess
import time
from pathlib import Path

import pytest

from omuaa.config.roles import BrokerSettings
from simulator.demo.brokers import find_mosquitto, free_port, mosquitto_config, require_reachable
from simulator.demo.children import omuaa_command

ROOT = Path(__file__).parents[2]


def wait_for(condition, timeout=90):
    """The condition's first true value."""
    give_up_at = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < give_up_at, "the condition never came true"
        time.sleep(0.05)
    return value


def need_mosquitto():
    return find_mosquitto() or pytest.skip("needs mosquitto")


class Processes:
    command = staticmethod(omuaa_command)

    def __init__(self, folder):
        self.folder, self._logs = folder, {}
        self.environment = {**os.environ, "XDG_STATE_HOME": str(folder / "state")}

    def start(self, command):
        log = self.folder / f"process-{len(self._logs)}.log"
        with log.open("wb") as output:
            process = subprocess.Popen(
                command, cwd=self.folder, env=self.environment, stdout=output, stderr=output
            )
        self._logs[process] = log
        return process

    def omuaa(self, *arguments):
        return self.start(self.command(*arguments))

    def mosquitto(self, port=None, extra=""):
        """Returns its URL and its process, once it listens."""
        port = port or free_port()
        config = self.folder / f"mosquitto-{port}.conf"
        config.write_text(extra + mosquitto_config(port))
        process = self.start([need_mosquitto(), "-c", config])
        url = f"mqtt://127.0.0.1:{port}"
        require_reachable(BrokerSettings(url=url), patience_s=30)
        return url, process

    def output(self, process):
        return self._logs[process].read_text()

    def close(self):
        for process in self._logs:
            process.kill()
        for process in self._logs:
            process.wait()
            print(f"--- {' '.join(map(str, process.args[3:]))}\n{self.output(process)[-1500:]}")
