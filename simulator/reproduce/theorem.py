"""The theorem's trend: with α = γ = ε and λ = ε², the loss gap and the violation shrink with ε.

The problem is least squares over a steady channel. The budget grows as 1 / λ², so that for every
ε it means ‖x‖ ≤ R, which binds. P1 is then one fixed problem, whose optimum is known exactly.
"""

import math
from typing import NamedTuple

import numpy as np

from omuaa.arrays import Array
from omuaa.config import load_config
from omuaa.data.dataset import Dataset
from omuaa.randomness import generator
from simulator.air import Air
from simulator.api import simulate
from simulator.reproduce.markdown import table
from simulator.reproduce.study import Study, style
from simulator.sweep.drawing import band, log_axis, panels

_SAMPLES, _FEATURES, _DEVICES, _RADIUS = 400, 8, 4, 0.5
_SCENARIO = {
    "fleet": {"devices": _DEVICES},
    "data": {"partition": "iid"},
    "model": {"bias": False},
    "training": {"batch": 1},
    "power": {"ceiling_db": math.inf},
    "channel": {
        "kind": "multipath",
        "subchannels": _FEATURES,
        "taps": 1,
        "rician_k": 1e6,
        "shadowing_variance_db2": 0,
    },
}


class Trend(NamedTuple):
    loss_gap: float  # the mean of f(x̂) over the rounds, less f*
    violation: float  # the worst device's mean of g, in budgets


def problem() -> tuple[Array, Array]:
    """Inputs and targets in standard units already, so that the simulator leaves them alone."""
    random = generator("theorem")
    inputs = random.normal(size=(_SAMPLES, _FEATURES))
    targets = inputs @ random.normal(size=_FEATURES) + random.normal(size=_SAMPLES)
    inputs = (inputs - inputs.mean(axis=0)) / inputs.std(axis=0)
    return inputs, (targets - targets.mean()) / targets.std()


def least_loss(inputs: Array, targets: Array, radius: float) -> float:
    """The minimum of half the mean squared error within ‖x‖ ≤ radius, by bisection on the ridge."""
    curvature, slope = inputs.T @ inputs / len(inputs), inputs.T @ targets / len(inputs)
    low, high = 0.0, float(np.linalg.norm(slope)) / radius
    for _ in range(60):
        ridge = (low + high) / 2
        x = np.linalg.solve(curvature + ridge * np.eye(len(slope)), slope)
        low, high = (ridge, high) if np.linalg.norm(x) > radius else (low, ridge)
    return float(np.mean((inputs @ x - targets) ** 2) / 2)


def trend(epsilon: float, seed: int) -> Trend:
    inputs, targets = problem()
    config, scale = load_config(_SCENARIO), epsilon**2
    site = Air(config.channel, seed, 1, exact=False).sites(
        ["any"], np.array([config.distance_m("")])
    )
    budget_dbm = 20 * math.log10(_RADIUS / _DEVICES / scale / site.amplitude.item())
    data = Dataset.from_arrays(inputs, targets)
    result = simulate(
        config,
        # γ′ = γB², and the budget is R² in the model's units.
        {"scheme.lambda": scale, "scheme.gamma": epsilon * _RADIUS**4},
        train=data,
        test=data,
        learning_rate=epsilon,
        rounds=math.ceil(epsilon**-3),
        power_dbm=budget_dbm,
        seed=seed,
        eval_every=1,
    )
    loss = (1 - (result.mean_accuracy or 0.0)) / 2  # the score is R², on the training data
    worst_dbm = max(device.mean_power_dbm or -math.inf for device in result.devices)
    violation = 10 ** ((worst_dbm - budget_dbm) / 10) - 1
    return Trend(loss - least_loss(inputs, targets, _RADIUS), violation)


def theorem(study: Study) -> str:
    epsilons = study.scope.epsilons
    trends = np.array([[trend(e, seed) for seed in study.scope.seeds] for e in epsilons])
    titles = ("loss gap", "power violation, budgets")
    with panels(study.folder / "theorem.png", 2) as both:
        for index, (panel, title) in enumerate(zip(both, titles, strict=True)):
            seeds = trends[:, :, index]
            band(panel, epsilons, seeds.tolist(), label="omuaa", marker="o", **style("omuaa"))
            slope = seeds[0].mean() * np.array(epsilons) / epsilons[0]
            panel.plot(epsilons, slope, "k:", label="in proportion to ε")
            panel.set(xlabel="ε", ylabel=title)
            log_axis(panel.xaxis)
            log_axis(panel.yaxis)
    rows = [
        (f"{epsilon:g}", f"{math.ceil(epsilon**-3):,}", *(f"{v:.2g}" for v in seeds.mean(axis=0)))
        for epsilon, seeds in zip(epsilons, trends, strict=True)
    ]
    header = ("ε", "Rounds", *map(str.capitalize, titles))
    return f"![The loss gap and the violation against ε](theorem.png)\n\n{table(header, rows)}"
