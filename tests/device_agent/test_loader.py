"""An agent reads its data as the server says, whenever there is any."""

import time

from omuaa import __version__
from omuaa.config import load_config
from omuaa.config.reading import as_told, reading_of
from omuaa.protocol.membership import Hello
from tests.support.operations import LoggingFleet, append_rows


def test_an_agent_with_an_empty_log_waits_for_rows(tmp_path):
    fleet = LoggingFleet(tmp_path, rows=0)
    fleet.log("dev-01").write_text("")
    fleet.play(30)
    assert fleet.run.progress.reason.startswith("0 of 2 devices have joined. dev-00: ")
    for seed, name in enumerate(fleet.agents):
        append_rows(fleet.log(name), 200, seed)
    run = fleet.finish()
    assert (run.progress.devices, run.progress.accuracy > 0.95) == (["dev-00", "dev-01"], True)


def test_a_wrong_label_is_shown_and_the_next_run_mends_it(tmp_path):
    fleet = LoggingFleet(tmp_path, rows=100, label="stat")
    fleet.play(3)
    assert "'stat'" in fleet.coordinator.admission.obstacle()
    fleet.start_another_run(**{"data.columns": ["flow"]})
    assert fleet.finish().progress.schema.columns == ("flow",)


def test_an_error_from_before_the_server_named_the_label_is_not_shown(tmp_path):
    fleet = LoggingFleet(tmp_path, rows=100)
    admission = fleet.coordinator.admission
    hello = Hello(device="dev-00", boot="1", version=__version__, profile=None, error="No label.")
    admission.greet(hello, 0.0)
    assert admission.holdup(0.0) == "0 of 2 devices have joined. dev-00: It is reading its data."
    assert admission.obstacle() == ""


def test_a_run_waits_for_a_device_that_is_still_reading(tmp_path, monkeypatch):
    class SlowFleet(LoggingFleet):
        def opener(self, name, dataset):
            def open_slowly(settings):
                while name == "dev-01" and self.now < 60:
                    self.now += 0.3
                    yield None
                yield from LoggingFleet.opener(self, name, dataset)(settings)

            return open_slowly

        def start(self, name, dataset=None):
            monkeypatch.setattr(time, "thread_time", lambda: self.now)
            super().start(name, dataset)

    run = SlowFleet(tmp_path, rows=100).finish()
    assert run.tallies["rounds"].tolist() == [30, 30]


def test_the_server_says_what_a_sample_is_and_the_device_how_its_logger_writes():
    own = {"label": "y", "data.ignore": ["note"], "data.decimal": ",", "data.window": 9}
    told = {"label": "state", "data.decimal": ".", "data.time_unit": "ms", "data.window": "2s"}
    data = as_told(load_config(None, own).data, reading_of(load_config(None, told).data))
    assert (data.label, data.window, data.ignore) == ("state", "2s", ("note",))
    assert (data.decimal, data.time_unit) == (",", "ms")
