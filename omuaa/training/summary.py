"""A run's result in figures: what `--json` prints, and its readable form."""

import math
import sys

import click
import msgspec
from msgspec import Struct

from omuaa.training.progress import State
from omuaa.training.run import Run
from omuaa.units import to_db

_DEVICES_SHOWN = 20


class DeviceSummary(Struct, frozen=True, kw_only=True):
    id: str
    rounds: int
    missed_rounds: int
    budget_dbm: float | None
    mean_power_dbm: float | None
    peak_power_dbm: float | None
    energy_mj: float | None
    queue: float  # in budgets


class Summary(Struct, frozen=True, kw_only=True):
    state: State
    reason: str
    scheme: str
    rounds: int
    accuracy: float | None
    mean_accuracy: float | None
    mean_loss: float | None
    rounds_per_s: float | None
    airtime_ms_per_round: float | None
    rejected_rounds: int
    devices: list[DeviceSummary]


def summarize(run: Run) -> Summary:
    progress, channel = run.progress, run.config.channel
    on_air = progress.symbols > 0
    burst_s = progress.symbols / channel.subchannels / channel.spacing_hz
    devices = [
        DeviceSummary(
            id=device,
            rounds=rounds,
            missed_rounds=missed,
            budget_dbm=to_db(budget_mw) if on_air else None,
            mean_power_dbm=to_db(power_sum_mw / max(bursts, 1)),
            peak_power_dbm=to_db(peak_mw),
            energy_mj=power_sum_mw * burst_s if on_air else None,
            queue=queue,
        )
        for device, (bursts, rounds, missed, budget_mw, power_sum_mw, peak_mw, queue) in sorted(
            zip(progress.devices, run.tallies.tolist(), strict=True),
            key=lambda pair: (len(pair[0]), pair[0]),
        )
    ]
    frames = math.ceil(progress.symbols / channel.subchannels)
    scored = progress.scored_count
    return Summary(
        state=progress.state,
        reason=progress.reason,
        scheme=run.config.scheme_name,
        rounds=progress.round,
        accuracy=progress.accuracy,
        mean_accuracy=progress.accuracy_sum / scored if scored else None,
        mean_loss=progress.loss_sum / progress.round if progress.round else None,
        rounds_per_s=(progress.round - 1) / progress.elapsed_s if progress.elapsed_s else None,
        airtime_ms_per_round=1e3 * frames / channel.spacing_hz if on_air else None,
        rejected_rounds=progress.rejected_rounds,
        devices=devices,
    )


def describe(summary: Summary) -> str:
    def shown(value: float | None, form: str) -> str:
        return "-" if value is None else format(value, form)

    lines = [
        f"{summary.scheme}: {summary.state} after {summary.rounds} rounds. {summary.reason}",
        f"  accuracy   {shown(summary.accuracy, '.1%')}"
        f" (time average {shown(summary.mean_accuracy, '.1%')})",
        f"  mean loss  {shown(summary.mean_loss, '.4g')}",
        f"  speed      {shown(summary.rounds_per_s, '.1f')} rounds/s",
    ]
    if summary.airtime_ms_per_round is not None:
        lines.append(f"  airtime    {summary.airtime_ms_per_round:.2f} ms a round")
        lines.append("\n  device        budget dBm  mean dBm  peak dBm  energy mJ  queue  missed")
        lines += [
            f"  {d.id:<13} {shown(d.budget_dbm, '.2f'):>10}{shown(d.mean_power_dbm, '.2f'):>10}"
            f"{shown(d.peak_power_dbm, '.2f'):>10}{shown(d.energy_mj, '.4g'):>11}"
            f"{d.queue:>7.2f}{d.missed_rounds:>8}"
            for d in summary.devices[:_DEVICES_SHOWN]
        ]
        if (more := len(summary.devices) - _DEVICES_SHOWN) > 0:
            lines.append(f"  and {more} more, which --json lists")
    return "\n".join(line.rstrip() for line in lines)


def print_and_exit(summary: Summary, *, as_json: bool) -> None:
    """How every command that makes a run ends: non-zero unless the run finished."""
    click.echo(msgspec.json.encode(summary).decode() if as_json else describe(summary))
    sys.exit(0 if summary.state == "finished" else 1)
