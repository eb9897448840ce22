"""Whether the power limits hold in fleets whose devices differ in distance and in budget."""

from itertools import product

from simulator.reproduce.markdown import table
from simulator.reproduce.study import OURS, OWN_RECIPE, Study

_UNEQUAL = {"fleet.distance_m": [50, 100, 200], "power.dbm": [4, 10, 16, 20]}
_HEADER = ("Scheme", "Mean power over budget, dB", "Highest round over budget, dB", "Last model")


def limits(study: Study) -> str:
    """Gives the worst device of all the runs of each scheme, with its defaults, on one seed."""
    scope = study.scope
    fleets = list(product(scope.limit_models, scope.limit_fleets))
    rows = []
    for scheme in ("omuaa", OURS):
        setting = {**_UNEQUAL, **OWN_RECIPE, "scheme.name": scheme, "run.eval_every": 0}
        settings = [setting | {"model.kind": kind, "fleet.devices": n} for kind, n in fleets]
        measured = study.measure("limits", settings, scope.seeds[:1])
        mean_db = max(runs.mean("over_budget_db") for runs in measured)
        peak_db = max(runs.mean("peak_over_budget_db") for runs in measured)
        accuracy = [100 * runs.mean("accuracy") for runs in measured]
        spread = f"{min(accuracy):.1f} to {max(accuracy):.1f}"
        rows.append((f"`{scheme}`", f"{mean_db:+.2f}", f"{peak_db:+.2f}", spread))
    return table(_HEADER, rows)
