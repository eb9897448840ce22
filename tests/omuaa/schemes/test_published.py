import numpy as np
import pytest
from scipy.optimize import minimize

from omuaa.schemes.published import Omuaa
from simulator import simulate
from tests.support.network import blobs, small_config
from tests.support.schemes import column, local_round, noiseless_sum


@pytest.mark.parametrize("x_max", [np.inf, 0.4])
@pytest.mark.parametrize("seed", range(4))
def test_the_closed_form_is_the_numerical_solution_of_p2(seed, x_max):
    local, scheme = local_round(seed), Omuaa(gamma=0.8, x_max=x_max)
    closed = local.layout.gather(scheme.local_model(local))
    alpha, model = local.learning_rate, local.model.astype(float)
    for n in range(3):
        # The talk's own quantities, from ours: Q = qB and γ = γ′ / B².
        w, budget = local.weight[n].item(), local.budget[n].item()
        queue, gamma = local.queue[n].item() * budget, 0.8 / budget**2
        gradient = -local.update[n].astype(float) / alpha
        inversion = 1 / local.layout.gather(np.abs(local.gains[n])).astype(float)

        def p2(x, w=w, b=inversion, budget=budget, gradient=gradient, price=gamma * queue):
            g = (w / local.scale) ** 2 * np.sum((b * x) ** 2) - budget
            return gradient @ (x - model) + np.sum((x - model) ** 2) / (2 * alpha) + price * g

        box, exact = [(-x_max, x_max)] * len(model), {"ftol": 1e-15, "gtol": 1e-9}
        found = minimize(p2, 0 * model, jac="3-point", bounds=box, options=exact).x
        assert closed[n] == pytest.approx(found, abs=2e-4)
    assert (np.abs(closed) == np.float32(x_max)).any() == (x_max < np.inf)
    assert np.abs(closed - local.model - local.update).max() > 0.1


def test_the_noiseless_sum_is_the_weighted_average_of_the_local_models():
    local, scheme = local_round(), Omuaa(gamma=0.8)
    total = noiseless_sum(local, scheme.transmit(local).symbols)
    average = local.weight.ravel() @ local.layout.gather(scheme.local_model(local))
    assert scheme.receive(local.model, total, 1.0) == pytest.approx(average, abs=1e-5)


def test_an_empty_queue_gives_plain_gradient_descent():
    local = local_round(queue=column([0, 0, 0]))
    x = local.layout.gather(Omuaa().local_model(local))
    assert x == pytest.approx(local.model + local.update)


@pytest.mark.parametrize("ceiling_db", [6, np.inf])
def test_the_queue_follows_its_recursion_and_bounds_the_violation(ceiling_db):
    keys = {"power.ceiling_db": ceiling_db, "power_dbm": -25, "channel": "rayleigh"}
    history = simulate(small_config(**keys), train=blobs()).history
    g = np.array([row.parts["power"] for row in history], float) - 1
    queue = np.array([row.parts["queue"] for row in history], float)
    assert queue.max() > 0.5
    assert queue[1:] == pytest.approx(np.maximum(queue[:-1] + g[1:], 0), rel=1e-4, abs=1e-4)
    assert (g.cumsum(axis=0) <= queue * (1 + 1e-5) + 1e-4).all()
