"""A run's result in figures: what `--json` prints."""

import math

from msgspec import Struct

from omuaa.config.fields import natural_order
from omuaa.learning.costs import Costs, costs_of
from omuaa.learning.progress import MetricName, RunState
from omuaa.learning.run import Run
from omuaa.learning.scoring import Score
from omuaa.learning.warnings import RunWarning, warnings_of
from omuaa.units import to_db


class DeviceSummary(Struct, frozen=True, kw_only=True):
    id: str
    rounds: int
    missed_rounds: int
    budget_dbm: float | None
    mean_power_dbm: float | None
    peak_power_dbm: float | None
    energy_mj: float | None
    queue: float  # in budgets
    accuracy: float | None = None  # on its own rows
    bytes_up: int = 0  # over the network, from it
    bytes_down: int = 0


class ClassSummary(Struct, frozen=True, kw_only=True):
    name: str
    samples: int  # the scored rows that are of this class
    recall: float | None
    precision: float


class Summary(Struct, frozen=True, kw_only=True):
    state: RunState
    reason: str
    scheme: str
    rounds: int
    metric: MetricName
    accuracy: float | None
    mean_accuracy: float | None
    baseline: float | None
    balanced_accuracy: float | None
    threshold: float | None  # a row whose score is above it is an anomaly
    alarms: float | None  # the share of the scored rows that are
    coverage: float | None
    best_accuracy: float | None
    best_round: int | None
    mean_loss: float | None
    rounds_per_s: float | None
    airtime_ms_per_round: float | None
    whole_airtime_s: float | None  # the sums of `costs`
    whole_energy_j: float | None
    costs: Costs | None
    sum_error_db: float | None  # of the sums that arrived, over the exact ones
    rejected_rounds: int
    recoveries: int
    warnings: list[RunWarning]
    classes: list[ClassSummary]
    devices: list[DeviceSummary]


def summarize(run: Run) -> Summary:
    progress = run.progress
    channel = run.config.channel
    on_air = progress.symbols > 0
    score = progress.score or Score()
    best = progress.best_score
    scored = progress.scored_count
    devices = _devices(run)
    costs = costs_of(run, sum(device.energy_mj or 0.0 for device in devices))
    return Summary(
        state=progress.state,
        reason=progress.reason,
        scheme=run.config.scheme_name,
        rounds=progress.round,
        metric=progress.metric,
        accuracy=progress.accuracy,
        mean_accuracy=progress.accuracy_sum / scored if scored else None,
        baseline=score.baseline,
        balanced_accuracy=score.balanced_accuracy,
        threshold=progress.threshold,
        alarms=score.alarms,
        coverage=progress.coverage,
        best_accuracy=best.accuracy if best else None,
        best_round=progress.best_round if best else None,
        mean_loss=progress.loss_sum / progress.round if progress.round else None,
        rounds_per_s=(progress.round - 1) / progress.elapsed_s if progress.elapsed_s else None,
        airtime_ms_per_round=1e3 * run.frames / channel.spacing_hz if on_air else None,
        whole_airtime_s=costs.airtime_s if costs else None,
        whole_energy_j=costs.energy_j if costs else None,
        costs=costs,
        sum_error_db=to_db(progress.sum_error / progress.sum_energy)
        if progress.sum_energy
        else None,
        rejected_rounds=progress.rejected_rounds,
        recoveries=progress.recoveries,
        warnings=warnings_of(run),
        classes=_classes(run, score),
        devices=devices,
    )


def _classes(run: Run, score: Score) -> list[ClassSummary]:
    names = run.progress.schema.classes if run.progress.schema else ()
    if score.accuracy is None:  # rows with no labels are not known to be normal
        return []
    figures = zip(names, score.support, score.recall, score.precision, strict=False)
    return [
        ClassSummary(name=name, samples=samples, recall=recall, precision=precision)
        for name, samples, recall, precision in figures
    ]


def _devices(run: Run) -> list[DeviceSummary]:
    progress = run.progress
    channel = run.config.channel
    on_air = progress.symbols > 0
    burst_s = progress.symbols / channel.subchannels / channel.spacing_hz
    accuracies = run.by_slot("own scores", "accuracy", math.nan).tolist()
    devices = []
    traffic = run.tallies[["bytes_up", "bytes_down"]].tolist()
    for name, tally, accuracy, (bytes_up, bytes_down) in zip(
        progress.devices, run.tallies.tolist(), accuracies, traffic, strict=True
    ):
        bursts, rounds, missed, budget_mw, power_sum_mw, peak_mw, queue, earlier_mw, *_ = tally
        device = DeviceSummary(
            id=name,
            rounds=rounds,
            missed_rounds=missed,
            budget_dbm=to_db(budget_mw) if on_air else None,
            mean_power_dbm=to_db(power_sum_mw / max(bursts, 1)),
            peak_power_dbm=to_db(peak_mw),
            energy_mj=(earlier_mw + power_sum_mw) * burst_s if on_air else None,
            queue=queue,
            accuracy=None if math.isnan(accuracy) else accuracy,
            bytes_up=bytes_up,
            bytes_down=bytes_down,
        )
        devices.append(device)
    return sorted(devices, key=lambda device: natural_order(device.id))
