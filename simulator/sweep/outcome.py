"""One run, boiled down to the figures and curves that a sweep keeps."""

from typing import Literal

import numpy as np
from msgspec import Struct

from omuaa.config import Config
from omuaa.errors import OmuaaError
from omuaa.units import from_db, to_db
from simulator.api import Result, simulate
from simulator.sweep.identity import identify, load_data

LATE_ROUNDS = 50
_CURVE_POINTS = 200


class Curves(Struct, frozen=True, kw_only=True):
    """Time averages up to each of `rounds`. Loss and power end where the run did."""

    rounds: list[int] = []
    accuracy: list[float] = []
    loss: list[float] = []
    power_dbm: list[float | None] = []


class Outcome(Struct, frozen=True, kw_only=True):
    version: Literal[1] = 1
    state: str
    reason: str = ""
    rounds: int = 0
    accuracy: float | None = None
    mean_accuracy: float | None = None
    late_accuracy: float | None = None  # over the last LATE_ROUNDS
    mean_loss: float | None = None
    median_lambda: float | None = None
    over_budget_db: float | None = None  # the worst device's mean power, over its budget
    peak_over_budget_db: float | None = None
    energy_mj: float | None = None  # of the whole fleet
    airtime_ms_per_round: float | None = None
    curves: Curves = Curves()


def run_one(config: Config, identity: str, session: str) -> Outcome:
    """What a worker does. A run that fails is an outcome too, so that the others go on."""
    if identify(config, session) != identity:
        raise OmuaaError(
            "A worker has other data, another scheme or another omuaa than the sweep started "
            "with. Give every machine the same files, restart the workers, and run it again."
        )
    data = load_data(config, session)
    try:
        return _boil_down(simulate(config, train=data.train, test=data.test))
    except OmuaaError as error:
        return Outcome(state="failed", reason=str(error))
    except Exception as error:  # a user's scheme can raise anything
        return Outcome(state="failed", reason=repr(error))


def _boil_down(result: Result) -> Outcome:
    last, every = result.config.run.rounds, result.config.run.eval_every
    rounds = np.array([*range(every or last, last, every or last), last])
    # After a divergence the fleet is left with the model that was kept. Scoring that model for
    # the rounds that remain keeps an early failure from looking like a good average.
    scored = {row.round: row.accuracy for row in result.history if row.accuracy is not None}
    accuracy = np.array([scored.get(round, result.accuracy) for round in rounds.tolist()], float)
    known = result.accuracy is not None

    losses = [row.loss for row in result.history]
    powers = [0 if r.mean_power_dbm is None else from_db(r.mean_power_dbm) for r in result.history]
    shown = np.unique(np.linspace(0, len(rounds) - 1, _CURVE_POINTS).round().astype(int))
    played = rounds[shown][rounds[shown] <= len(losses)]
    curves = Curves(
        rounds=rounds[shown].tolist(),
        accuracy=(accuracy.cumsum()[shown] / (shown + 1)).tolist() if known else [],
        loss=(np.cumsum(losses)[played - 1] / played).tolist(),
        power_dbm=[to_db(power) for power in (np.cumsum(powers)[played - 1] / played).tolist()],
    )
    excess = [
        (d.mean_power_dbm - d.budget_dbm, d.peak_power_dbm - d.budget_dbm)
        for d in result.devices
        if d.budget_dbm is not None and d.mean_power_dbm is not None
        if d.peak_power_dbm is not None
    ]
    on_air = result.airtime_ms_per_round is not None and bool(losses)
    return Outcome(
        state=result.state,
        reason=result.reason,
        rounds=result.rounds,
        accuracy=result.accuracy,
        mean_accuracy=float(accuracy.mean()) if known else None,
        late_accuracy=float(accuracy[rounds > last - LATE_ROUNDS].mean()) if known else None,
        mean_loss=result.mean_loss,
        median_lambda=float(np.median([r.scale for r in result.history])) if on_air else None,
        over_budget_db=max((mean for mean, _ in excess), default=None),
        peak_over_budget_db=max((peak for _, peak in excess), default=None),
        energy_mj=sum(device.energy_mj or 0.0 for device in result.devices) if on_air else None,
        airtime_ms_per_round=result.airtime_ms_per_round,
        curves=curves,
    )
