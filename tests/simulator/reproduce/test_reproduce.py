import csv

import numpy as np
import pytest
from scipy.optimize import minimize

from omuaa.config import load_config
from simulator import simulate
from simulator.reproduce import theorem
from simulator.reproduce.airtime import digital_airtime_ms
from simulator.reproduce.power import crossing
from simulator.reproduce.report import EXPERIMENTS
from simulator.reproduce.rivals import at_equal_energy, times_our_budget
from simulator.reproduce.study import QUICK, Sources, Study
from simulator.sweep.drawing import can_draw
from simulator.sweep.runner import Runner


def test_the_theorems_optimum_is_that_of_a_numerical_solver():
    inputs, targets = theorem.problem()
    ball = {"type": "ineq", "fun": lambda x: 0.25 - x @ x}
    found = minimize(
        lambda x: np.mean((inputs @ x - targets) ** 2) / 2, np.zeros(8), constraints=ball, tol=1e-12
    )
    assert np.linalg.norm(found.x) == pytest.approx(0.5)
    assert theorem.least_loss(inputs, targets, 0.5) == pytest.approx(found.fun)


def test_the_loss_gap_and_the_violation_shrink_at_least_as_fast_as_epsilon():
    coarse = theorem.trend(0.2, seed=0)
    fine = theorem.trend(0.1, seed=0)
    assert 0 < fine.loss_gap < coarse.loss_gap / 2
    assert 0 < fine.violation < coarse.violation / 2


def test_digital_airtime_is_shannons_on_a_steady_channel():
    steady = {"kind": "multipath", "taps": 1, "rician_k": 1e6, "shadowing_variance_db2": 0}
    snr = 10 * 10 ** ((16 - 97.54 + 174 - 10) / 10) / 7.5e6
    expected_ms = 1e3 * 10 * 8000 / (7.5e6 * np.log2(1 + snr))
    config = load_config({"channel": steady})
    assert digital_airtime_ms(config, 8000) == pytest.approx(expected_ms, rel=1e-3)


@pytest.mark.parametrize(("target", "cost"), [(0.5, -8), (0.85, -6), (0.95, None)])
def test_a_crossing_is_never_extrapolated(target, cost):
    assert crossing([0.8, 0.9], [-8, -4], target) == pytest.approx(cost)


@pytest.mark.parametrize(
    ("target", "times"), [(0.85, "2.00"), (0.7, "0.50 or less"), (0.95, "over 7.94")]
)
def test_a_rivals_budget_is_bounded_where_it_is_off_the_grid(target, times):
    assert times_our_budget([0.8, 0.9], [-20, -8], target, -17) == times


@pytest.mark.parametrize(
    ("scheme", "keys"), [("comudo", {"two_reals": False}), ("band-limited", {"share": 0.25})]
)
def test_a_rival_may_spend_as_much_on_a_round_as_we_may(scheme, keys):
    def allowed(setting):
        result = simulate(None, {"channel.subchannels": 10, **setting}, rounds=1, eval_every=0)
        return 10 ** (result.devices[0].budget_dbm / 10) * result.airtime_ms_per_round

    theirs = allowed({"scheme": scheme, **at_equal_energy(scheme, keys, -17)})
    assert theirs == pytest.approx(allowed({"power.dbm": -17}))


def test_a_missing_data_set_is_refused_before_any_run(omuaa, tmp_path):
    done = omuaa("reproduce", "--quick", "--sensors", "nowhere")
    assert done.returncode and "datatraining.txt" in done.stderr
    assert not (tmp_path / "reproduced").exists()


def test_tuning_finds_the_best_choice_of_each_setting(tmp_path):
    study = Study(Runner(tmp_path), QUICK._replace(rounds=10), tmp_path, Sources())
    setting = {"scheme.name": "r-ota"}
    grids = [(setting, [{"scheme.kappa": k} for k in ks]) for ks in ([50, 0.1, 90], [0.2, 70])]
    assert [runs.choice["scheme.kappa"] for runs in study.tune("", grids)] == [0.1, 0.2]


@pytest.mark.heavy
@pytest.mark.skipif(not can_draw(), reason="needs matplotlib")
def test_the_quick_mode_runs_every_experiment(omuaa, tmp_path):
    done = omuaa("reproduce", "--quick")
    out = tmp_path / "reproduced"
    assert done.returncode == 0, done.stderr
    assert "Warning" not in done.stderr
    assert all(f"## {title}\n" in done.stdout for title, _ in EXPERIMENTS.values())
    assert (out / "report.md").read_text() == done.stdout
    plots = {path.stem for path in out.glob("*.png")}
    with_no_plot = {"defaults", "calibration", "impairments", "limits"}
    assert plots == set(EXPERIMENTS) - with_no_plot - {"costs"} | {"costs-digits"}
    runs = list(csv.DictReader((out / "results.csv").read_text().splitlines()))
    assert "diverged" in {run["state"] for run in runs if run["scheme.name"] == "ota"}


def test_an_unknown_experiment_is_refused(omuaa):
    assert "Did you mean 'theorem'" in omuaa("reproduce", "--only", "theorm").stderr
