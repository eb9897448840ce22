"""What the experiments share: their scope, runs over seeds, and the tuning of baselines."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple, TypeAlias

from omuaa.config import load_config
from omuaa.config.data import SAMPLE
from omuaa.errors import OmuaaError
from simulator.sweep.grid import SEED
from simulator.sweep.outcome import RunOutcome
from simulator.sweep.runner import Runner
from simulator.sweep.table import Row, row

Setting: TypeAlias = Mapping[str, Any]  # dotted keys, over the default scenario
Grid: TypeAlias = tuple[Setting, Sequence[Setting]]  # a setting, and the choices to tune it over

SCHEMES = ("error-free", "omuaa-delta", "truncated", "omuaa", "r-ota", "ota")
OURS = "omuaa-delta"
TALK_DBM = 16
# Every scheme trains as in the talk unless a setting holds this, which leaves it its own recipe.
OWN_RECIPE: Setting = {"training.recipe": None}
AUTHORS_CORRELATION: Setting = {"channel.correlation": 0.997}
# No default was chosen on a seed this high.
_FRESH_SEEDS_FROM = 1000

_COLOURS = {
    "error-free": "black",
    "omuaa-delta": "#0072b2",
    "truncated": "#56b4e9",
    "omuaa": "#d55e00",
    "r-ota": "#009e73",
    "ota": "#cc79a7",
    "truncated-feedback": "#e69f00",
    "comudo": "#882255",
    "band-limited": "#117733",
    "noncoherent": "#aa4499",
    "compressed": "0.5",
}


def style(scheme: str) -> dict[str, Any]:
    """How a scheme's line is drawn, which is the same in every plot."""
    dashed = scheme in ("error-free", "truncated")
    return {"color": _COLOURS[scheme], "linestyle": "--" if dashed else "-"}


class Sources(NamedTuple):
    """The paths that the command was given."""

    data: str | None = None
    fashion: str | None = None
    sensors: str | None = None
    trace: str | None = None

    def images(self) -> dict[str, Setting]:
        """The settings of each set of images, by its name."""
        sets = {"MNIST" if self.data else "The shipped digits": self.data or SAMPLE}
        if self.fashion:
            sets["Fashion-MNIST"] = self.fashion
        return {name: {"data.path": path} for name, path in sets.items()}

    def all(self) -> dict[str, Setting]:
        """The images, and the logs of an office, whose test set is of later days."""
        if not self.sensors:
            return self.images()
        occupancy = {
            "data.path": str(Path(self.sensors, "datatraining.txt")),
            "data.test": str(Path(self.sensors, "datatest2.txt")),
            "data.label": "Occupancy",
        }
        return {**self.images(), "Occupancy": occupancy}


class Scope(NamedTuple):
    """How much is run: the seeds, the rounds, and the values that each experiment tries."""

    seeds: Sequence[int]
    rounds: int
    cnn_rounds: int
    cnn_eval_every: int  # scoring the CNN costs as much as ten rounds of training it
    powers_dbm: Sequence[float]
    kappas: Sequence[float]
    thresholds: Sequence[float]
    rival_powers_dbm: Sequence[float]
    rival_choices: int | None  # how many of each scheme's are tried. None for all
    scale_factors: Sequence[float]  # times the automatic λ, so that the grid suits any data
    gammas: Sequence[float]
    finalists: int  # how many choices go on from the first seed to all of them
    epsilons: Sequence[float]
    fleets: Sequence[int]
    antennas: Sequence[int]
    antenna_rounds: int
    limit_models: Sequence[str]
    limit_fleets: Sequence[int]

    @property
    def fresh_seeds(self) -> list[int]:
        return [_FRESH_SEEDS_FROM + seed for seed in self.seeds]


FULL = Scope(
    seeds=(0, 1, 2),
    rounds=500,
    cnn_rounds=500,
    cnn_eval_every=25,
    powers_dbm=(-14, -11, -8, -4, 0, 8, 16, 24),
    kappas=(0.002, 0.01, 0.03, 0.1, 0.3, 1, 1.5),
    thresholds=(0.01, 0.03, 0.1, 0.3, 0.6),
    rival_powers_dbm=(-23, -20, -17, -14),
    rival_choices=None,
    scale_factors=(0.5, 0.7, 1, 1.4, 2),
    gammas=(0.01, 0.05, 0.2, 1, 5),
    finalists=2,
    epsilons=(0.2, 0.14, 0.1, 0.07, 0.05),
    fleets=(1, 3, 10, 30, 100, 300, 1000),
    antennas=(1, 2, 4, 8),
    antenna_rounds=30,
    limit_models=("softmax", "mlp", "cnn"),
    limit_fleets=(3, 10, 100),
)
QUICK = Scope(
    seeds=(0, 1),
    rounds=40,
    cnn_rounds=6,
    cnn_eval_every=3,
    powers_dbm=(-8, 16),
    kappas=(0.03, 0.3),
    thresholds=(0.1, 0.3),
    rival_powers_dbm=(-20, -17),
    rival_choices=1,
    scale_factors=(0.7, 1.4),
    gammas=(1,),
    finalists=1,
    epsilons=(0.25, 0.12),
    fleets=(1, 10, 130),
    antennas=(1, 4),
    antenna_rounds=2,
    limit_models=("softmax",),
    limit_fleets=(3,),
)


class Runs(NamedTuple):
    """One setting, over the seeds."""

    choice: Setting  # the keys that were tuned
    outcomes: list[RunOutcome]

    def values(self, figure: str = "mean_accuracy") -> list[float]:
        return [value for run in self.outcomes if (value := getattr(run, figure)) is not None]

    def mean(self, figure: str = "mean_accuracy") -> float:
        return fmean(self.values(figure))


class Study:
    """Makes the runs that experiments ask for, and keeps a row of the table for each."""

    def __init__(self, runner: Runner, scope: Scope, folder: Path, sources: Sources) -> None:
        self.runner = runner
        self.scope = scope
        self.folder = folder
        self.sources = sources
        self.base = load_config(None, {"data": sources.data or SAMPLE, "rounds": scope.rounds})
        self.rows: dict[str, Row] = {}

    def run(self, title: str, settings: Sequence[Setting]) -> list[RunOutcome]:
        """Makes one run of each setting, which names its seed."""
        planned = [{"training.recipe": "plain", **setting} for setting in settings]
        configs = [load_config(self.base, values) for values in planned]
        outcomes = list(self.runner.run(configs, title))
        for values, config, outcome in zip(planned, configs, outcomes, strict=True):
            if outcome.state == "failed" or outcome.mean_accuracy is None:
                raise OmuaaError(f"A run failed. {outcome.reason or 'The data has no test set.'}")
            usual = {
                "data.path": config.data.path,
                "model.kind": config.model.kind,
                "power.dbm": config.power.dbm,
            }
            self.rows[repr(config)] = row(usual | values, outcome)
        return outcomes

    def measure(
        self, title: str, settings: Sequence[Setting], seeds: Sequence[int] | None = None
    ) -> list[Runs]:
        """Runs each setting on these seeds, or on the scope's."""
        seeds = seeds or self.scope.seeds
        outcomes = self.run(title, [{**one, SEED: seed} for one in settings for seed in seeds])
        starts = range(0, len(outcomes), len(seeds))
        return [Runs({}, outcomes[start : start + len(seeds)]) for start in starts]

    def tune(self, title: str, grids: Sequence[Grid]) -> list[Runs]:
        """The best choice for each setting. All are tried on one seed, and the best few on all.

        The winner is picked on the seeds that are reported, which flatters what is tuned.
        """
        shortlists = []
        first_tries = self._try(title, grids, self.scope.seeds[:1])
        for (setting, _), tried in zip(grids, first_tries, strict=True):
            best = sorted(tried, key=Runs.mean, reverse=True)[: self.scope.finalists]
            shortlists.append((setting, [runs.choice for runs in best]))
        return [max(tried, key=Runs.mean) for tried in self._try(title, shortlists)]

    def _try(
        self, title: str, grids: Sequence[Grid], seeds: Sequence[int] | None = None
    ) -> list[list[Runs]]:
        """Runs every choice of every grid. They are measured together, to keep all workers busy."""
        settings = [{**setting, **choice} for setting, choices in grids for choice in choices]
        measured = iter(self.measure(title, settings, seeds))
        return [
            [Runs(choice, next(measured).outcomes) for choice in choices] for _, choices in grids
        ]

    def compare(self, title: str, settings: Sequence[Setting]) -> list[dict[str, Runs]]:
        """Every scheme in each setting: the baselines tuned, and ours left automatic."""
        choices: dict[str, Sequence[Setting]] = {
            "r-ota": [{"scheme.kappa": kappa} for kappa in self.scope.kappas],
            "truncated": [{"scheme.threshold": level} for level in self.scope.thresholds],
        }
        grids = [
            ({"scheme.name": scheme, **setting}, choices.get(scheme, [{}]))
            for setting in settings
            for scheme in SCHEMES
        ]
        tuned = iter(self.tune(title, grids))
        return [{scheme: next(tuned) for scheme in SCHEMES} for _ in settings]
