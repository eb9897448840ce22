"""Sample statistics against theory, in physical units."""

import numpy as np
import pytest
from scipy import stats

from omuaa.config.channel import ChannelSettings
from simulator import simulate
from simulator.air import Air
from tests.support.network import blobs, plain_config

# −174 dBm/Hz over 15 kHz, with a noise figure of 10 dB.
NOISE_DBM = -122.239


def air_with(devices, distance_m=100.0, frames=1, **keys):
    air = Air(ChannelSettings(**keys), 0, frames)
    return air, air.sites([f"d{n}" for n in range(devices)], np.full(devices, distance_m))


@pytest.mark.parametrize(("distance_m", "path_gain_db"), [(100, -97.54), (10, -64.54)])
def test_the_link_budget_is_path_loss_and_log_normal_shadowing(distance_m, path_gain_db):
    gain_db = 20 * np.log10(air_with(5000, distance_m)[1].amplitude.ravel()) + NOISE_DBM
    assert stats.kstest(gain_db, "norm", (path_gain_db, 8**0.5)).pvalue > 0.001


def test_the_noise_is_white_circular_and_of_unit_variance():
    air, _ = air_with(1, frames=100)
    z, later = (air.draw_noise(t).ravel() for t in (1, 2))
    for part in (z.real, z.imag):
        assert stats.kstest(part, "norm", (0, 0.5**0.5)).pvalue > 0.001
    for product in (z * z, z * later.conj(), z[1:] * z[:-1].conj()):
        assert abs(product.mean()) < 0.02


def test_a_whole_round_has_the_signal_to_noise_ratio_of_its_link_budget():
    """One device on a steady channel: the model's error is what its power in dBm predicts."""
    steady = {"taps": 1, "rician_k": 1e6, "shadowing_variance_db2": 0, "subchannels": 500}
    config = {"channel": steady | {"kind": "multipath"}, "fleet": {"devices": 1}}
    clean = simulate(config, scheme="error-free", rounds=1).params
    noisy = simulate(config, scheme="truncated", rounds=1, power_dbm=5)
    snr_db = 10 * np.log10(np.sum(clean**2) / np.sum((noisy.params - clean) ** 2))
    assert snr_db == pytest.approx(5 - 10 * np.log10(500) - 97.54 - NOISE_DBM, abs=0.25)
    assert noisy.devices[0].energy_mj == pytest.approx(10**0.5 * 3920 / 500 / 15_000, rel=1e-3)


@pytest.mark.parametrize("kind", ["rayleigh", "multipath", "ideal"])
def test_estimation_error_is_relative_to_the_links_mean_gain(kind):
    air, sites = air_with(40, kind=kind, estimation_error_db=-10)
    links = air.links(sites, 1)
    error = (links.estimated - links.true) / sites.amplitude
    assert np.mean(np.abs(error) ** 2) == pytest.approx(0.1, rel=0.03)
    assert abs(np.mean(error * (links.true / sites.amplitude).conj())) < 0.01


@pytest.mark.parametrize("kind", ["rayleigh", "multipath", "ideal"])
def test_phase_error_turns_a_whole_burst_by_a_normal_angle_each_round(kind):
    air, sites = air_with(2000, kind=kind, subchannels=4, phase_error_deg=25)
    turn, later = ((x.true / x.estimated)[:, 0] for x in (air.links(sites, t) for t in (1, 2)))
    assert np.abs(turn) == pytest.approx(1, abs=1e-4)
    assert np.abs(turn - turn[:, :1]).max() < 1e-4
    assert stats.kstest(np.angle(turn[:, 0], deg=True), "norm", (0, 25)).pvalue > 0.001
    assert abs(np.corrcoef(np.angle(turn[:, 0]), np.angle(later[:, 0]))[0, 1]) < 0.08


def test_dropouts_are_independent_between_devices_and_rounds():
    air, sites = air_with(100, subchannels=1, dropout=0.3)
    lost = ~np.array([air.links(sites, t).arrives for t in range(200)])
    assert lost.mean() == pytest.approx(0.3, abs=0.012)
    assert (lost[1:] & lost[:-1]).mean() == pytest.approx(0.09, abs=0.01)
    assert (lost[:, 1:] & lost[:, :-1]).mean() == pytest.approx(0.09, abs=0.01)


def test_dropouts_do_not_shrink_a_model_that_is_sent_whole():
    config = plain_config(channel="ideal", rounds=40, **{"channel.dropout": 0.5})
    exact = simulate(config, train=blobs(), scheme="error-free")
    assert min(row.devices for row in exact.history) == 0
    assert simulate(config, train=blobs(), scheme="omuaa").params == pytest.approx(
        exact.params, abs=1e-3
    )


def test_a_round_that_is_played_again_is_told_the_same_mean_gains():
    air = Air(ChannelSettings(subchannels=8), 0, 1, coherent=False, fleet_size=3)
    sites = air.sites(["a", "b", "c"], np.full(3, 100.0))
    told = [[air.links(sites, round).estimated for _ in range(2)] for round in range(1, 5)]
    assert all(np.array_equal(first, again) for first, again in told)
    assert not np.array_equal(told[0][0], told[-1][0])
