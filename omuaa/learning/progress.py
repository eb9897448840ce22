"""All that a run knows about itself, in the form in which it is stored."""

from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from msgspec import Struct

from omuaa.arrays import Array
from omuaa.data.mean_image import Outline
from omuaa.data.schema import Schema
from omuaa.learning.scoring import Score

RunState: TypeAlias = Literal[
    "waiting", "running", "paused", "finished", "stopped", "diverged", "failed"
]
# A run in one of these trains no further. A restarted server tries a failed one again, and goes
# on with a finished one that has been given more rounds.
ENDED = ("finished", "stopped", "diverged", "failed")
MetricName: TypeAlias = Literal["accuracy", "r2", "auc"]


class Progress(Struct, kw_only=True):
    id: str
    state: RunState = "waiting"
    reason: str = ""
    paused_by_operator: bool = False  # unlike a pause for a full disk, it outlasts a restart
    boots: int = 0  # how often a server has opened the run
    schema: Schema | None = None
    devices: list[str] = []  # by slot
    round: int = 0  # the last one completed
    model_round: int = 0  # the round that made the model: earlier, after a divergence
    scale: float | None = None  # λ for the next round
    symbols: int = 0  # in one burst; none for a scheme with no air
    coherent: bool = True  # as the scheme is. Reading a stored run must import no user's scheme
    elapsed_s: float = 0.0  # from the first round's end to the last one's, less any downtime
    first_loss: float | None = None
    loss: float | None = None
    loss_sum: float = 0.0
    accuracy: float | None = None
    accuracy_sum: float = 0.0
    scored_round: int = -1
    scored_count: int = 0
    score: Score | None = None  # the counts behind `accuracy`
    coverage: float | None = None  # the share of the fleet's data that the last score covers
    threshold: float | None = None  # a row whose score is above it is an anomaly
    best_round: int = 0
    best_score: Score | None = None
    best_coverage: float = 0.0
    class_weights: tuple[float, ...] = ()  # empty if all are 1
    outline: Outline = ()  # of the fleet's images, if steps along their mean are damped
    muted: dict[str, str] = {}  # the devices that are given no weight, and why
    odd_data: dict[str, str] = {}  # those of them whose data is the cause
    recoveries: int = 0  # how often it has gone back to its best model
    step_cuts: int = 0  # how often the step has been lowered, less how often raised again
    step_changed_round: int = 0
    power_shortfall: float = 0.0  # as the scheme gives it, as a running mean
    sum_error: float = 0.0  # ‖the proposed step − Σ w·u‖², over all rounds
    sum_energy: float = 0.0  # ‖Σ w·u‖², likewise
    silent_rounds: int = 0  # in a row, in which no burst arrived
    rejected_rounds: int = 0
    last_rejection: str = ""

    @property
    def metric(self) -> MetricName:
        """What every `accuracy` of the run is: R² for a value, and the ROC's area for anomalies."""
        if self.schema and self.schema.anomaly:
            return "auc"
        return "r2" if self.schema and not self.schema.classes else "accuracy"


# One row a device, by slot. Every burst sent counts, whatever became of its round.
TALLY = np.dtype(
    [
        ("bursts", "<i8"),  # under its present budget, as are `power_sum_mw` and `peak_mw`
        ("rounds", "<i8"),  # completed rounds that it was part of
        ("missed", "<i8"),  # completed rounds that it was not part of, since it joined
        ("budget_mw", "<f8"),
        ("power_sum_mw", "<f8"),
        ("peak_mw", "<f8"),
        ("queue", "<f8"),
        ("earlier_power_sum_mw", "<f8"),  # under earlier budgets
        ("last_round", "<i8"),  # that it was part of
        ("unanswered", "<i8"),  # attempts that it was invited to, and sent nothing in
        ("bytes_up", "<i8"),  # over the network, from the device
        ("bytes_down", "<i8"),
    ]
)

# One row for each device whose burst was part of a round. `power` is in budgets.
PART = np.dtype([("slot", "<u4"), ("power", "<f4"), ("queue", "<f4")])


class Round(NamedTuple):
    round: int
    elapsed_s: float
    loss: float
    scale: float
    arrived_weight: float
    devices: int
    mean_power_dbm: float | None
    max_queue: float
    parts: Array  # of PART
    accuracy: float | None = None
    sum_error_db: float | None = None  # None for an exact sum, or one that was not measured
