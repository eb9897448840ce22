"""Running the experiments, and writing up what they show."""

from collections.abc import Callable, Sequence

from omuaa.config import load_config
from omuaa.errors import OmuaaError, unknown
from omuaa.files import replacing
from simulator.channels import build_fading
from simulator.reproduce.airtime import airtime
from simulator.reproduce.antennas import antennas
from simulator.reproduce.costs import costs
from simulator.reproduce.defaults import defaults
from simulator.reproduce.limits import limits
from simulator.reproduce.power import calibration, power
from simulator.reproduce.rivals import rivals
from simulator.reproduce.study import Study
from simulator.reproduce.theorem import theorem
from simulator.reproduce.training import cnn, impairments, rounds
from simulator.sweep.api import TABLE
from simulator.sweep.drawing import NO_MATPLOTLIB, can_draw
from simulator.sweep.identity import load_data
from simulator.sweep.table import write_table

EXPERIMENTS: dict[str, tuple[str, Callable[[Study], str]]] = {
    "rounds": ("Accuracy, loss and power against rounds", rounds),
    "power": ("Accuracy against the power limit", power),
    "defaults": ("Our defaults against the published rule", defaults),
    "rivals": ("Like for like, against the strongest rivals", rivals),
    "costs": ("Accuracy against joules and seconds on air", costs),
    "calibration": ("Automatic λ and γ against a grid", calibration),
    "impairments": ("Impairments", impairments),
    "cnn": ("The CNN", cnn),
    "airtime": ("Airtime against fleet size", airtime),
    "antennas": ("The sum's error against antennas", antennas),
    "limits": ("Power limits in unequal fleets", limits),
    "theorem": ("The theorem's trend", theorem),
}


def run_experiments(study: Study, only: Sequence[str]) -> str:
    """Writes the plots, `report.md` and the table of all runs, and returns the report."""
    chosen = [name.strip().lower() for names in only for name in names.split(",")]
    if wrong := set(chosen) - set(EXPERIMENTS):
        raise unknown("experiment", min(wrong), EXPERIMENTS)
    if not can_draw():
        raise OmuaaError(NO_MATPLOTLIB)
    if study.sources.trace:  # a bad file should fail now, not after minutes of runs
        config = load_config({"channel": {"kind": "trace", "trace": study.sources.trace}})
        build_fading(config.channel)
    for setting in study.sources.all().values():
        load_data(load_config(study.base, setting), study.runner.session)
    samples = len(load_data(study.base, study.runner.session).train)
    study.runner.prepare()
    seeds = ", ".join(map(str, study.scope.seeds))
    parts = [
        "# Results",
        f"{samples:,} training samples, {study.scope.rounds} rounds, seeds {seeds}. Accuracy is "
        "in %: the mean over seeds ± half their range. † marks a run that diverged.",
    ]
    for name, (title, experiment) in EXPERIMENTS.items():
        if not chosen or name in chosen:
            parts.append(f"## {title}\n\n{experiment(study)}")
    write_table(study.folder / TABLE, list(study.rows.values()))
    report = "\n\n".join(parts)
    with replacing(study.folder / "report.md") as file:
        file.write(f"{report}\n".encode())
    return report
