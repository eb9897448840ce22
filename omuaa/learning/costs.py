"""What whole rounds cost, by the model of docs/method.md. It reads only what a run has counted."""

import numpy as np
from msgspec import Struct

from omuaa.arrays import Array
from omuaa.learning.run import Run
from omuaa.learning.timing import FRAME_PERIODS, round_time
from omuaa.units import from_db

_BYTES_A_GAIN = np.dtype(np.complex64).itemsize


class Costs(Struct, frozen=True, kw_only=True):
    """Of all devices and the server's radio, over the run. Energy is what their supplies give."""

    uplink_s: float
    downlink_s: float
    data_j: float  # the devices' updates, with their prefixes
    pilots_j: float
    beacons_j: float
    downlink_j: float
    circuits_j: float  # the devices' radios, for being on
    compute_j: float

    @property
    def airtime_s(self) -> float:
        return self.uplink_s + self.downlink_s

    @property
    def energy_j(self) -> float:
        sent_j = self.data_j + self.pilots_j + self.beacons_j + self.downlink_j
        return sent_j + self.circuits_j + self.compute_j


def costs_of(run: Run, radiated_mj: float) -> Costs | None:
    """None before the first round. `radiated_mj` is that of the fleet's data symbols."""
    played = int(_rounds_played(run).sum())
    if not (run.progress.round and played):
        return None
    training = run.config.training
    samples = played * training.local_steps * training.batch
    compute_j = 1e-9 * run.config.costs.compute_nj * len(run.params) * samples
    if run.progress.symbols:
        return _over_the_air(run, radiated_mj, compute_j)
    return _digital(run, compute_j)


def _over_the_air(run: Run, radiated_mj: float, compute_j: float) -> Costs:
    """The model is broadcast. Each device of a coherent scheme is also sent its own estimate."""
    config = run.config
    attempts = run.progress.round + run.progress.rejected_rounds
    by_device = _rounds_played(run)
    played = int(by_device.sum())
    devices = max(round(played / attempts), 1)
    time = round_time(config, devices, run.frames, coherent=run.progress.coherent)
    model_s = _link_s(run, run.params.nbytes)
    gains = config.channel.subchannels if run.progress.coherent else 0
    estimate_s = _link_s(run, gains * _BYTES_A_GAIN)
    downlink_s = attempts * model_s + played * estimate_s
    pilots_mj = float(by_device @ run.tallies["budget_mw"]) * time.pilots_s
    beacons_mj = attempts * time.beacons_s * from_db(config.radio.beacon_dbm)
    return Costs(
        uplink_s=attempts * time.held_s,
        downlink_s=downlink_s,
        data_j=_drawn_j(run, radiated_mj * FRAME_PERIODS),
        pilots_j=_drawn_j(run, pilots_mj),
        beacons_j=_drawn_j(run, beacons_mj),
        downlink_j=_drawn_j(run, downlink_s * from_db(config.costs.link_dbm)),
        circuits_j=1e-3 * config.costs.circuit_mw * played * (time.held_s + model_s + estimate_s),
        compute_j=compute_j,
    )


def _digital(run: Run, compute_j: float) -> Costs:
    """Devices take turns, and sleep through the others'. One broadcast serves them all."""
    settings = run.config.costs
    link_mw = from_db(settings.link_dbm)
    uplink_s = _link_s(run, int(run.tallies["bytes_up"].sum()))
    downlink_s = _link_s(run, int(run.tallies["bytes_down"].max()))
    listening_s = _link_s(run, int(run.tallies["bytes_down"].sum()))
    return Costs(
        uplink_s=uplink_s,
        downlink_s=downlink_s,
        data_j=_drawn_j(run, uplink_s * link_mw),
        pilots_j=0.0,
        beacons_j=0.0,
        downlink_j=_drawn_j(run, downlink_s * link_mw),
        circuits_j=1e-3 * settings.circuit_mw * (uplink_s + listening_s),
        compute_j=compute_j,
    )


def _rounds_played(run: Run) -> Array:
    """By slot. `bursts` has the lost ones too, but starts afresh with a new budget."""
    played: Array = np.maximum(run.tallies["bursts"], run.tallies["rounds"])
    return played


def _link_s(run: Run, size_bytes: int) -> float:
    return 8 * size_bytes / (1e6 * run.config.costs.link_mbps)


def _drawn_j(run: Run, radiated_mj: float) -> float:
    return 1e-3 * radiated_mj / run.config.costs.amplifier_efficiency
