"""Finding a device whose bursts work against the updates that it reports, from the sum alone."""

import hashlib

import numpy as np

from omuaa.arrays import Array
from omuaa.state import State

SKETCH_SIZE = 8
_MEMORY = 0.95  # a round
_LEAST_ROUNDS = 15
_JUDGE_EVERY = 5  # rounds. Every round is counted, and the regression costs more than that
# A device is an opponent when the sum holds less than this many times its update, and that
# explains this share of what the other updates leave unexplained.
_OPPOSED = -1.0
_EXPLAINED = 0.6


def sketch_size(parameters: int) -> int:
    return min(SKETCH_SIZE, parameters)


class Sketcher:
    """Sums a vector, under fixed random signs, in a few parts.

    The sketch of a sum is the sum of the sketches, so the server can tell what each device added
    to the sum without seeing its update.
    """

    def __init__(self, seed: int, parameters: int) -> None:
        parts = sketch_size(parameters)
        covered = parameters - parameters % parts  # equal parts are summed in one call
        bits = np.frombuffer(hashlib.shake_128(f"{seed}".encode()).digest(covered), np.int8)
        self._signs = np.where(bits < 0, np.float32(-1), np.float32(1)).reshape(parts, -1, 1)

    def __call__(self, values: Array) -> Array:
        """(..., parameters) to (..., parts), as float64."""
        covered = values[..., : self._signs.size]
        parts = covered.reshape(*values.shape[:-1], len(self._signs), 1, -1)
        sums: Array = (parts @ self._signs)[..., 0, 0]
        return sums.astype(np.float64)


def find_opponent(
    state: State, devices: int, slots: Array, sent: Array, received: Array, energy: float
) -> tuple[int | None, State]:
    """The slot, if any, whose bursts have been moving the model against the update it reports.

    `sent` holds the sketches of the slots' weighted updates, `received` that of the model's step,
    and `energy` is the expected size of their squares. Over the last rounds, the step is regressed
    on the sum of all updates and on each device's own.
    """
    # Running sums of products, named for their factors: all updates, one's own, and the step.
    total = sent.sum(axis=0)
    share = 1 / max(energy, 1e-60)  # so that each round counts alike
    fleet = share * np.array([total.dot(total), total.dot(received), received.dot(received)])
    products = np.array([np.add.reduce(sent * sent, 1), sent.dot(total), sent.dot(received)])
    own = np.zeros((devices, 3))
    own[slots] = share * products.T
    if state:
        fleet += _MEMORY * state["fleet"]
        own[: len(state["own"])] += _MEMORY * state["own"]
    rounds = int(state.get("rounds", 0)) + 1
    is_due = rounds >= _LEAST_ROUNDS and rounds % _JUDGE_EVERY == 0
    opponent = _opponent(fleet, own) if is_due else None
    if opponent is not None:
        return opponent, {}
    return None, {"fleet": fleet, "own": own, "rounds": np.array(rounds)}


def _opponent(fleet: Array, own: Array) -> int | None:
    total_total, total_step, step_step = fleet.tolist()
    if not total_total:
        return None
    own_own, own_total, own_step = own.T
    # What is left of a device's updates, and of the steps, once the sum of all is taken out.
    own_left = own_own - own_total**2 / total_total
    step_left = step_step - total_step**2 / total_total
    joint = own_step - own_total * total_step / total_total
    slope = joint / np.maximum(own_left, 1e-6 * own_own + 1e-30)
    explains = slope * joint > _EXPLAINED * step_left
    if step_left <= 0 or not explains.any():
        return None
    common = (total_step - slope * own_total) / total_total
    shares = np.where(explains, common + slope, 0)
    suspect = int(np.argmin(shares))
    return suspect if shares[suspect] < _OPPOSED else None
