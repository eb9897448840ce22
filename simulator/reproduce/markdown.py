"""Figures as Markdown."""

from collections.abc import Iterable, Sequence

from simulator.reproduce.study import Runs


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def percent(runs: Runs, figure: str = "mean_accuracy") -> str:
    """The mean over seeds, and half their range. A dagger marks a run that diverged."""
    values = runs.values(figure)
    mark = " †" * any(outcome.state == "diverged" for outcome in runs.outcomes)
    return f"{100 * runs.mean(figure):.2f} ± {50 * (max(values) - min(values)):.2f}{mark}"


def choice(runs: Runs) -> str:
    return ", ".join(f"{key.partition('.')[2]} {value:.2g}" for key, value in runs.choice.items())
