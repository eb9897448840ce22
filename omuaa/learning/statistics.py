"""Counting what happens in a run: bursts, rounds and rejections."""

import math

import numpy as np
from numpy.typing import ArrayLike

from omuaa.arrays import Array, energy
from omuaa.learning.progress import PART, Round
from omuaa.learning.run import Run
from omuaa.learning.server_stages import Arrival
from omuaa.schemes import Reports
from omuaa.units import to_db

_JUDGE_POWER_EVERY = 5  # rounds
_SMOOTHING = 0.1


def count_bursts(run: Run, slots: Array, reports: Reports) -> None:
    """Adds bursts that went on air to their devices' tallies."""
    power_mw = reports.power * reports.budget_mw
    rows = run.tallies.take(slots)
    # A mean and a peak are judged against the budget, so they start afresh with a new one.
    changed = abs(rows["budget_mw"] - reports.budget_mw) > 1e-4 * reports.budget_mw
    if changed.any():
        rows["earlier_power_sum_mw"][changed] += rows["power_sum_mw"][changed]
        for name in ("bursts", "power_sum_mw", "peak_mw"):
            rows[name][changed] = 0
    rows["bursts"] += 1
    rows["budget_mw"] = reports.budget_mw
    rows["queue"] = reports.queue
    rows["power_sum_mw"] += power_mw
    rows["peak_mw"] = np.maximum(rows["peak_mw"], power_mw)
    run.tallies.put(slots, rows)


def count_round(
    run: Run, reporters: Array, reports: Reports, arrived: Array, arrival: Arrival, now: float
) -> None:
    """Adds an accepted round, played at the run's present λ. The arrays hold slots."""
    progress = run.progress
    progress.round += 1
    if run.last_round_at is not None:
        progress.elapsed_s += now - run.last_round_at
    run.last_round_at = now
    progress.loss = float(reports.weight @ reports.loss / reports.weight.sum())
    progress.loss_sum += progress.loss
    if progress.first_loss is None:
        progress.first_loss = progress.loss
    progress.silent_rounds = 0 if len(arrived) else progress.silent_rounds + 1
    if arrival.noise and (progress.round - 1) % _JUDGE_POWER_EVERY == 0:
        shortfall = run.scheme.power_shortfall(run.iterate, reports, arrival.noise, run.layout)
        share = max(_JUDGE_POWER_EVERY / (progress.round + _JUDGE_POWER_EVERY - 1), _SMOOTHING)
        progress.power_shortfall += share * (min(shortfall, 1e30) - progress.power_shortfall)

    power = np.zeros(len(run.tallies))  # it stays zero where a report was lost
    power[reporters] = reports.power
    parts = np.empty(len(arrived), PART)
    parts["slot"] = arrived
    parts["power"] = power[arrived]
    parts["queue"] = run.tallies["queue"][arrived]
    run.tallies["rounds"][arrived] += 1
    run.tallies["last_round"][arrived] = progress.round
    run.tallies["missed"] += run.tallies["last_round"] != progress.round
    run.backlog.rounds.append(
        Round(
            round=progress.round,
            elapsed_s=progress.elapsed_s,
            loss=progress.loss,
            scale=progress.scale or 0.0,
            arrived_weight=arrival.weight,
            devices=len(parts),
            mean_power_dbm=to_db(float(reports.power @ reports.budget_mw) / len(reporters)),
            max_queue=float(reports.queue.max()),
            parts=parts,
        )
    )


def count_sum_error(run: Run, step: Array, wanted: Array, *, exact: bool) -> None:
    """Adds the error of the round just counted. Sketches of both give about the same energies."""
    error = 0.0 if exact else energy(step - wanted)
    size = energy(wanted)
    if not (size > 0 and math.isfinite(error + size)):
        return
    run.progress.sum_error += error
    run.progress.sum_energy += size
    run.backlog.rounds[-1] = run.backlog.rounds[-1]._replace(sum_error_db=to_db(error / size))


def count_bytes(run: Run, up: ArrayLike, down: ArrayLike) -> None:
    """Adds each device's bytes over the network, by slot."""
    run.tallies["bytes_up"] += up
    run.tallies["bytes_down"] += down


def count_rejection(run: Run, reason: str) -> None:
    run.progress.rejected_rounds += 1
    run.progress.last_rejection = f"Round {run.progress.round + 1}: {reason}."
