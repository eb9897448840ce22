"""The accounts of whole rounds, against the modem itself and against sums by hand."""

import pytest

from firmware_bridge.frontend.local import LocalBench
from firmware_bridge.testbed import open_testbed
from omuaa.learning.timing import round_time
from omuaa.schemes.noncoherent import Noncoherent
from simulator import simulate
from simulator.virtual_air.air import VirtualAir
from tests.firmware_bridge.rigs import radio_config
from tests.support.network import blobs
from tests.support.radio_network import RadioNetwork

NARROW = {"devices": 3, "channel.subchannels": 48}


@pytest.mark.parametrize(
    ("keys", "frames"),
    [
        ({}, 8),
        ({"radio.clock": "shared"}, 8),
        ({"radio.pilot_frames": 16}, 8),
        ({}, 70),
        ({"scheme": "noncoherent", "devices": 6, "radio.virtual.profile": "soapy"}, 8),
        ({"scheme": "noncoherent"}, 300),
    ],
    ids=["free", "shared", "two soundings", "two segments", "noncoherent", "long noncoherent"],
)
def test_a_rounds_time_is_what_the_modem_takes(keys, frames):
    config = radio_config(NARROW | keys)
    air = VirtualAir(config)
    testbed = open_testbed(config, LocalBench(air).wires)
    coherent = "scheme" not in keys
    if not coherent:
        testbed.add(1)  # it surveys the links, once in a run
    before_s = air.airtime_s
    testbed.add(frames)
    time = round_time(config, config.fleet.devices, frames, coherent=coherent)
    assert time.held_s == pytest.approx(air.airtime_s - before_s, rel=0.015)


def test_a_simulated_run_counts_the_time_that_a_fleet_of_radios_takes():
    config = radio_config(NARROW | {"rounds": 3})
    network = RadioNetwork(config, blobs())
    network.play_rounds(1)
    before_s = network.air.airtime_s
    network.play_rounds(1)
    round_s = network.air.airtime_s - before_s
    assert simulate(config, train=blobs()).costs.uplink_s == pytest.approx(3 * round_s, rel=0.01)


def test_a_coherent_round_by_hand():
    result = simulate(rounds=2, power_dbm=0, eval_every=0)
    frame_s = 1 / 12_000
    model_s = 7840 * 32 / 20e6
    estimate_s = 500 * 64 / 20e6
    uplink_s = (2 * (121 + 14) + 20 + 10) * frame_s
    radiated_j = sum(device.energy_mj for device in result.devices) / 1e3
    a_round = {
        "uplink_s": uplink_s,
        "downlink_s": model_s + 10 * estimate_s,
        "data_j": 4 * 1.25 * radiated_j / 2,
        "pilots_j": 4 * 10 * 4 * frame_s * 0.001,
        "beacons_j": 4 * 2 * 7 * frame_s * 0.1,
        "downlink_j": 4 * (model_s + 10 * estimate_s) * 10**1.6 / 1e3,
        "circuits_j": 10 * 0.1 * (uplink_s + model_s + estimate_s),
        "compute_j": 10 * 20 * 7840 * 6e-9,
    }
    assert {part: getattr(result.costs, part) / 2 for part in a_round} == pytest.approx(a_round)
    joules = sum(cost for part, cost in a_round.items() if part.endswith("_j"))
    assert result.whole_energy_j == pytest.approx(2 * joules)
    assert result.whole_airtime_s == pytest.approx(2 * (uplink_s + a_round["downlink_s"]))


@pytest.mark.parametrize("scheme", ["error-free", "compressed"])
def test_a_digital_round_costs_its_counted_bytes(scheme):
    keys = {"costs.link_mbps": 8, "costs.link_dbm": 30, "costs.amplifier_efficiency": 0.5}
    keys |= {"costs.circuit_mw": 0, "costs.compute_nj": 0}
    result = simulate(None, keys, scheme=scheme, rounds=2, eval_every=0)
    sent = sum(device.bytes_up for device in result.devices) + result.devices[0].bytes_down
    assert result.whole_airtime_s == pytest.approx(sent / 1e6)
    assert result.whole_energy_j == pytest.approx(2 * sent / 1e6)


def test_a_lost_burst_costs_as_much_as_one_that_arrives():
    clear, lossy = (
        simulate(None, {"channel.dropout": share}, rounds=4, eval_every=0).costs
        for share in (0, 0.5)
    )
    assert (lossy.compute_j, lossy.uplink_s) == (clear.compute_j, clear.uplink_s)


class OwnNoncoherent(Noncoherent, frozen=True):
    pass


def test_a_users_own_noncoherent_scheme_pays_for_no_estimates():
    costs = simulate(scheme=f"{__name__}:OwnNoncoherent", rounds=2, eval_every=0).costs
    assert costs.downlink_s == pytest.approx(2 * 7840 * 32 / 20e6)  # the model's broadcasts alone
