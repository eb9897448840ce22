"""A server's real parts with no broker: the simulator plays the rounds, and the test saves them."""

import shutil
import ssl
import time
from contextlib import ExitStack, closing, contextmanager

import httpx
import msgspec
import numpy as np
import pytest

from omuaa import __version__
from omuaa.config import load_config
from omuaa.config.roles import ServerSettings
from omuaa.data.sources import open_test_data, open_training_data
from omuaa.learning.run import Run
from omuaa.learning.scorekeeping import record_score
from omuaa.learning.scoring import Score
from omuaa.protocol.membership import Hello, Holding
from omuaa.protocol.releases import DriftCheck
from omuaa.runtime.node import Failed
from omuaa.store.folder import RunFolder
from omuaa.store.materials import Materials
from server.api.routes import create_app
from server.api.site import Site
from server.api.sources import LiveSource
from server.api.web import Web
from server.coordination.coordinator import Control, Coordinator
from server.coordination.keeper import Keeper
from server.operations.desk import Desk
from simulator.engine import Engine

TOKEN = "a-token-for-the-tests"
READ_TOKEN = "a-token-that-only-reads"


def need(program):
    return shutil.which(program) or pytest.skip(f"needs {program}")


@contextmanager
def serving(site, **settings):
    """Serves the API on a free port, and yields its address."""
    web = Web(ServerSettings(port=0, **settings))
    with closing(web), web.serving(create_app(site)), closing(site):
        yield web.address


class Rig:
    def __init__(self, path, settings=None):
        config = load_config(None, {"data": "sample", "devices": 3, **(settings or {})})
        materials = Materials(config, open_test_data(config.data))
        dataset = open_training_data(config.data.path, config.data)
        self._stack = ExitStack()
        self._profile = dataset.profile()
        self.path = path
        self.run = Run.new(config)
        self._engine = Engine(self.run, materials, dataset)
        self._scorer = materials.test_scorer(self.run.progress.schema)
        self.coordinator = Coordinator(self.run, materials, time.monotonic())
        self.members = self.coordinator.admission.members
        self.folder = self._stack.enter_context(closing(RunFolder(path, resume=False)))
        self.folder.database.save_setup(self.run, b"")
        self.desk = Desk(config, path / "runs", path)
        self.source = LiveSource(self.coordinator, b"", path, self.desk)
        self._keeper = Keeper(self.coordinator, materials, self.folder, self.source.refresh)
        self._posted = []
        self.site = Site(self.desk.catalogue, self.desk)
        self.site.show(self.source, self._posted.append)
        for device in config.device_ids():
            self.hello(device)

    @property
    def orders(self):
        must_stop = self.desk.queue.must_stop and not self.run.ended
        return self._posted + ["stop"] * must_stop

    def serve(self, **settings):
        """A client of the API. Orders wait in `orders` until `obey` is called."""
        self.address = self._stack.enter_context(serving(self.site, **settings))
        trust = "cert" in settings and ssl.create_default_context(cafile=settings["cert"])
        client = httpx.Client(base_url=self.address, verify=trust, trust_env=False, timeout=60)
        return self._stack.enter_context(client)

    def hello(self, device, features=None, **fields):
        profile = self._profile
        if features:
            profile = msgspec.structs.replace(profile, shape=(features,), outline=())
        usual = {"boot": "1", "version": __version__, "profile": profile}
        hello = Hello(device=device, **usual | fields)
        self.coordinator.admission.greet(hello, time.monotonic())
        self.desk.devices.note_hello(hello, time.time())

    def play(self, rounds):
        """Plays rounds, and scores them at once, so that no test waits for the keeper's thread."""
        self.run.set_state("running")
        for _ in range(rounds):
            self._engine.play_round()
            self.run.set_state("running")
            while self.run.backlog.unscored:
                round, params = self.run.backlog.unscored.pop(0)
                record_score(self.run, round, params, self._scorer.score(params)[0])

    def check_release(self, device, right, **fields):
        """The device holds the release, and finds this many of its 200 newest rows right."""
        released = self.desk.releases.present
        sha256 = released.release.sha256
        truth = np.arange(200) % 10
        guesses = np.where(np.arange(200) < right, truth, (truth + 1) % 10)
        newest = Score.of_classes(truth, guesses, 10)
        usual = Score.of_classes(truth, truth, 10)
        check = DriftCheck(
            device=device, sha256=sha256, newest=newest, usual=usual, unseen=True, **fields
        )
        self.hello(device, holding=Holding(sha256=sha256))
        self.desk.devices.note_check(check, released, time.time())
        self.desk.devices.pool_checks()

    def fail(self, reason):
        """Fails the run as an error in a round would, and saves it."""
        self.coordinator.handle(Failed(reason), time.monotonic())
        self.save()

    def obey(self):
        order = self._posted.pop(0) if self._posted else self.orders[0]
        self.coordinator.handle(Control(order), time.monotonic())

    def save(self):
        self._keeper.tick(time.monotonic() + 1)

    def close(self):
        self._stack.close()
