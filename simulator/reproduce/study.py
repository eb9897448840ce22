"""What the experiments share: their scope, runs over seeds, and the tuning of baselines."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple, TypeAlias

from omuaa.config import load_config
from omuaa.config.data import SAMPLE
from omuaa.errors import OmuaaError
from simulator.sweep.grid import SEED
from simulator.sweep.outcome import Outcome
from simulator.sweep.runner import Runner
from simulator.sweep.table import Row, row

Setting: TypeAlias = Mapping[str, Any]  # dotted keys, over the default scenario

SCHEMES = ("error-free", "omuaa-delta", "truncated", "omuaa", "r-ota", "ota")
_COLOURS = ("black", "#0072b2", "#56b4e9", "#d55e00", "#009e73", "#cc79a7")


def style(scheme: str) -> dict[str, Any]:
    dashed = scheme in ("error-free", "truncated")
    return {"color": _COLOURS[SCHEMES.index(scheme)], "linestyle": "--" if dashed else "-"}


class Scope(NamedTuple):
    seeds: Sequence[int]
    rounds: int
    cnn_rounds: int
    cnn_eval_every: int  # scoring the CNN costs as much as ten rounds of training it
    powers_dbm: Sequence[float]
    kappas: Sequence[float]
    thresholds: Sequence[float]
    lambda_factors: Sequence[float]  # times the automatic λ, so that the grid suits any data
    gammas: Sequence[float]
    finalists: int
    epsilons: Sequence[float]


FULL = Scope(
    seeds=(0, 1, 2),
    rounds=500,
    cnn_rounds=500,
    cnn_eval_every=25,
    powers_dbm=(-14, -11, -8, -4, 0, 8, 16, 24),
    kappas=(0.002, 0.01, 0.03, 0.1, 0.3, 1, 1.5),
    thresholds=(0.01, 0.03, 0.1, 0.3, 0.6),
    lambda_factors=(0.5, 0.7, 1, 1.4, 2),
    gammas=(0.01, 0.05, 0.2, 1, 5),
    finalists=2,
    epsilons=(0.2, 0.14, 0.1, 0.07, 0.05),
)
QUICK = Scope(
    seeds=(0, 1),
    rounds=40,
    cnn_rounds=6,
    cnn_eval_every=3,
    powers_dbm=(-8, 16),
    kappas=(0.03, 0.3),
    thresholds=(0.1, 0.3),
    lambda_factors=(0.7, 1.4),
    gammas=(1,),
    finalists=1,
    epsilons=(0.25, 0.12),
)


class Runs(NamedTuple):
    """One setting, over the seeds."""

    choice: Setting  # the keys that were tuned
    outcomes: list[Outcome]

    def values(self, figure: str = "mean_accuracy") -> list[float]:
        return [value for run in self.outcomes if (value := getattr(run, figure)) is not None]

    def mean(self, figure: str = "mean_accuracy") -> float:
        return fmean(self.values(figure))


class Study:
    def __init__(
        self, runner: Runner, scope: Scope, folder: Path, data: str | None, trace: str | None
    ) -> None:
        self.runner, self.scope, self.folder, self.trace = runner, scope, folder, trace
        self.base = load_config(None, {"data": data or SAMPLE, "rounds": scope.rounds})
        self.rows: dict[str, Row] = {}

    def measure(self, title: str, settings: Sequence[Setting], seeds: int = 0) -> list[Runs]:
        """Each setting on the first `seeds` seeds, or on all."""
        chosen = self.scope.seeds[: seeds or None]
        planned = [{**setting, SEED: seed} for setting in settings for seed in chosen]
        configs = [load_config(self.base, values) for values in planned]
        outcomes = list(self.runner.run(configs, title))
        for values, config, outcome in zip(planned, configs, outcomes, strict=True):
            if outcome.state == "failed" or outcome.mean_accuracy is None:
                raise OmuaaError(f"A run failed. {outcome.reason or 'The data has no test set.'}")
            usual = {"model.kind": config.model.kind, "power.dbm": config.power.dbm}
            self.rows[repr(config)] = row(usual | values, outcome)
        starts = range(0, len(outcomes), len(chosen))
        return [Runs({}, outcomes[start : start + len(chosen)]) for start in starts]

    def tune(self, title: str, grids: Sequence[tuple[Setting, Sequence[Setting]]]) -> list[Runs]:
        """The best choice for each setting. All are tried on one seed, and the best few on all.

        The winner is picked on the seeds that are reported, which flatters what is tuned.
        """
        first = iter(self.measure(title, [{**s, **c} for s, grid in grids for c in grid], 1))
        shortlists = []
        for setting, grid in grids:
            ranked = sorted(zip(grid, first, strict=False), key=lambda pair: -pair[1].mean())
            best = ranked[: self.scope.finalists]
            shortlists.append((setting, [choice for choice, _ in best]))
        final = iter(self.measure(title, [{**s, **c} for s, grid in shortlists for c in grid]))
        return [
            max((next(final)._replace(choice=choice) for choice in grid), key=Runs.mean)
            for _, grid in shortlists
        ]

    def compare(self, title: str, settings: Sequence[Setting]) -> list[dict[str, Runs]]:
        """Every scheme in each setting: the baselines tuned, and ours left automatic."""
        choices: dict[str, Sequence[Setting]] = {
            "r-ota": [{"scheme.kappa": kappa} for kappa in self.scope.kappas],
            "truncated": [{"scheme.threshold": level} for level in self.scope.thresholds],
        }
        grids = [
            ({"scheme.name": scheme, **_relevant(setting, scheme)}, choices.get(scheme, [{}]))
            for setting in settings
            for scheme in SCHEMES
        ]
        tuned = iter(self.tune(title, grids))
        return [{scheme: next(tuned) for scheme in SCHEMES} for _ in settings]


def _relevant(setting: Setting, scheme: str) -> Setting:
    """`error-free` uses no power, so one run serves for every budget."""
    return {k: v for k, v in setting.items() if scheme != "error-free" or k != "power.dbm"}
