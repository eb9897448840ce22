"""The best model, a loss that blows up, and the settings that a run keeps."""

import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest

from omuaa.data.dataset import Dataset
from omuaa.errors import OmuaaError
from omuaa.learning import defaults
from omuaa.learning.summary import summarize
from omuaa.store.database import RunDatabase
from omuaa.store.saved_model import SavedModel
from simulator import simulate
from tests.support.network import Network, blobs, small_config


def values():
    samples = blobs().samples
    return Dataset.from_arrays(samples, samples[:, 0] - 2.0 * samples[:, 1])


@pytest.mark.parametrize("scheme", ["omuaa-delta", "error-free"])
def test_too_large_a_step_is_lowered_until_it_trains_in_a_fleet_as_in_its_twin(scheme):
    config = small_config(scheme=scheme, learning_rate=20, partition="iid", channel="rayleigh")
    twin = simulate(config, train=values())
    assert (twin.state, twin.recoveries) == ("finished", 3)  # 20 / 4³ is the first that is stable
    assert twin.accuracy > 0.99
    fleet = Network(config, values()).finish()
    assert fleet.progress.recoveries == 3
    assert fleet.params == pytest.approx(twin.params, abs=1e-3)


def test_an_endless_run_goes_back_to_its_best_model_and_on():
    network = Network(small_config(**{"run.endless": True}))
    for mishap in range(1, 3):
        network.play_rounds(100)
        sound = network.run.progress.accuracy
        network.play(until=lambda: network.coordinator.rounds.attempt)
        network.run.keep("average", iterate=network.run.iterate * -300, rounds=np.array(100))
        network.coordinator.rounds.abandon()
        network.play(until=lambda mishap=mishap: network.run.progress.recoveries == mishap)
        assert np.array_equal(network.run.iterate, network.run.best_params)
        network.play_rounds(20)
        assert network.run.progress.accuracy > sound - 0.03


def test_a_run_that_keeps_blowing_up_gives_the_real_cause():
    steep = simulate(small_config(learning_rate=1e9), train=values())
    assert (steep.state, steep.recoveries) == ("diverged", 6)
    assert "Lower the learning rate from 1e+09" in steep.reason
    noisy = simulate(scheme="ota", power_dbm=-20)
    assert noisy.state == "diverged"
    assert "power.dbm" in noisy.reason


def test_the_best_scored_model_is_kept_beside_the_latest(tmp_path):
    result = simulate(scheme="ota", out=tmp_path, power_dbm=12)
    best = max(reversed(result.history), key=lambda row: row.accuracy or 0)
    assert (result.best_round, result.best_accuracy) == (best.round, best.accuracy)
    assert "worse-than-before" in [warning.code for warning in result.warnings]
    again = simulate(scheme="ota", power_dbm=12, rounds=best.round)
    assert np.array_equal(SavedModel.load(tmp_path / "best.npz").params, again.params)
    assert np.array_equal(SavedModel.load(tmp_path / "model.npz").params, result.params)


def test_the_saved_config_shows_the_values_in_effect(tmp_path):
    simulate(rounds=1, out=tmp_path)
    saved = tomllib.loads((tmp_path / "config.toml").read_text())
    assert saved["scheme"] == {"name": "omuaa-delta", "two_reals": True, "leak": 0.03}
    assert saved["training"].keys() == set(small_config().training.__struct_fields__) - {
        "server_momentum"
    }
    assert saved["training"]["learning_rate"] == 0.75


def test_a_run_resumes_with_its_settings_whatever_the_defaults_have_become(monkeypatch):
    whole = Network(small_config(rounds=40, scheme="error-free")).finish()
    network = Network(small_config(rounds=20, scheme="error-free"))
    network.finish()
    monkeypatch.setitem(defaults._ROBUST, "average_rounds", 2)
    monkeypatch.setattr(defaults, "_server_optimiser", lambda *_: "sgd")
    network.config = small_config(rounds=40)
    network.start("server")
    run = network.finish()
    assert (run.config.scheme_name, run.config.training) == ("error-free", whole.config.training)
    assert np.array_equal(run.params, whole.params)


def test_a_run_of_format_1_resumes_under_the_published_rule(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[2] / "formats" / "run-1", tmp_path / "run")
    network = Network(small_config(rounds=30), start=False)
    network.database = RunDatabase.for_writing(folder)
    for name in ("server", "channel", *network.shards):
        network.start(name)
    config = network.finish().config
    assert (summarize(network.run).scheme, config.data.stretch_rows) == ("omuaa", 8)
    training = config.training
    assert (training.server_optimiser, training.learning_rate) == ("sgd", 0.3)
    assert (training.average_rounds, training.screen, training.l2) == (1, False, 0)


def test_a_key_of_the_published_scheme_needs_its_name():
    with pytest.raises(OmuaaError, match="--scheme omuaa"):
        simulate({"scheme": {"gamma": 2}})
