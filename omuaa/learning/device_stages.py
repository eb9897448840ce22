"""The stages of the devices' half of a round, which round.py puts in order.

They work on any number of devices at once: the simulator passes many rows, and an agent one.
Overflow is found and reported here, so callers switch off NumPy's warnings.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from omuaa.arrays import Array, row_energy
from omuaa.data.feed import Batches
from omuaa.data.mean_image import mean_image
from omuaa.learning.amplifier import Amplifier, Ledger, pilot_power
from omuaa.learning.checks import OVERFLOWED, require_shape, require_state
from omuaa.learning.mean_damping import MeanDamping
from omuaa.learning.optimisers import local_optimiser
from omuaa.learning.outliers import within_reach
from omuaa.learning.plan import Plan
from omuaa.learning.screening import Evidence
from omuaa.learning.sketches import Sketcher
from omuaa.models import Model
from omuaa.randomness import Draws
from omuaa.schemes import Local, Reports, Scheme, Transmission
from omuaa.schemes.compressed import sparse_scheme
from omuaa.state import State, States, choose_rows, for_devices, read_only

# Rounds. Measuring what a scheme makes of an update costs a tenth of a step.
_MEASURE_EVERY = 4


class Call(NamedTuple):
    """What the server asks every device to train on."""

    round: int
    retry: int  # how often this round has been rejected
    model: Array  # x̂, (parameters,)
    step: float  # multiplies the learning rate; below 1 after a loss that blew up
    recoveries: int  # how often the run has gone back to an earlier model


class Step(NamedTuple):
    """The outcome of local training."""

    call: Call
    loss: Array  # (devices,)
    update: Array  # (devices, parameters)
    update_rms: Array  # (devices,), as it was before any cap
    capped_rms: Array


class Uplink(NamedTuple):
    """What the devices must be told before they can encode."""

    scale: float  # λ
    weight: Array  # w, (devices,)
    gains: Array | None  # h as estimated; None with no air
    pilot_energy: float = 0.0  # ‖s‖² of what a radio sends besides the burst


class Bursts(NamedTuple):
    transmission: Transmission
    backoff: Array  # c, (devices,); zero for a device whose arithmetic has overflowed
    delivered: Array  # the share of its values that a burst then carries: c, or c² as energies
    reports: Reports  # until the burst is charged, `power` is the pilots' alone and `queue` is old
    evidence: Evidence

    @property
    def weight(self) -> Array:
        """c·w: what each burst adds to the arrived weight."""
        weight: Array = self.delivered * self.reports.weight
        return weight


class DeviceStages:
    def __init__(
        self,
        plan: Plan,
        devices: Sequence[str],
        model: Model,
        scheme: Scheme,
        batches: Batches,
        amplifier: Amplifier,
    ) -> None:
        self.batches = batches
        self.amplifier = amplifier
        self.layout = scheme.burst_layout(model.size, plan.subchannels)
        self.is_direct = scheme.air() == "none"  # so no power is spent
        self._plan = plan
        self._devices = devices
        self._model = model
        self._scheme = scheme.suited_to(plan.training)
        self._is_sparse = sparse_scheme(scheme, model.size) is not None
        self._optimiser = local_optimiser(plan.training)
        self._damping = _mean_damping(plan, model)
        self._sketcher = Sketcher(plan.seed, model.size) if plan.training.screen else None
        self._learning_rate = plan.training.learning_rate or model.learning_rate
        self._budget = amplifier.budget_mw * self.layout.duration
        self._budget_column = _column(self._budget)
        self._burst_shape = (len(devices), *self.layout.shape)
        self._zeros = np.zeros(len(devices))
        self._ones = np.ones(len(devices))
        self._unit_gains = np.ones((len(devices), 1, 1), np.complex64)

    def initial_state(self) -> States:
        parameters = self._model.size
        one_device = {
            "optimiser": self._optimiser.initial(parameters),
            "scheme": self._scheme.device_state(parameters),
            "run": {"recoveries": np.zeros((), np.int64)},
            "feedback": {"residual": np.zeros(parameters, np.float32)},
        }
        return {name: for_devices(state, len(self._devices)) for name, state in one_device.items()}

    def follow_recovery(self, call: Call, state: States) -> States:
        """Starts afresh once the run has gone back: what was kept belongs to a wrecked model."""
        known = state["run"]["recoveries"]
        if set(known.tolist()) == {call.recoveries}:
            return state
        stale = known != call.recoveries
        recoveries = np.full(len(stale), call.recoveries)
        return choose_rows(stale, self.initial_state() | {"run": {"recoveries": recoveries}}, state)

    def optimise(self, call: Call, state: State) -> tuple[Step, State]:
        """Takes the local steps from the server's model. The update is their sum."""
        settings = self._plan.training
        loss, update, state = self._descend(call, call.model, 0, state)
        for index in range(1, settings.local_steps):
            _, further, state = self._descend(call, call.model + update, index, state)
            if settings.proximal:  # FedProx's pull back towards the server's model
                update *= np.float32(1 - settings.proximal)
            update += further
        rms = np.sqrt(row_energy(update) / self._model.size)
        return Step(call, loss, update, rms, rms), state

    def _descend(
        self, call: Call, params: Array, index: int, state: State
    ) -> tuple[Array, Array, State]:
        inputs, targets = self.batches.draw(call.round, index, call.retry)
        if self._plan.training.screen and targets.dtype.kind == "f":
            targets = within_reach(self._model, call.model, inputs, targets)
        loss, gradient = self._model.gradients(params, inputs, targets)
        if self._damping:
            gradient = self._damping(gradient)
        gradient *= -self._learning_rate * call.step
        return loss, *self._optimiser.apply(gradient, state)

    def cap(self, step: Step, cap: Array) -> Step:
        """Scales down, in place, each update whose root mean square is above its device's cap."""
        sizes = zip(step.update_rms.tolist(), cap.tolist(), strict=True)
        factors = {row: limit / size for row, (size, limit) in enumerate(sizes) if size > limit}
        for row, factor in factors.items():
            step.update[row] *= factor
        return step._replace(capped_rms=np.minimum(step.update_rms, cap)) if factors else step

    def _sketch(self, values: Array) -> Array:
        """(devices, parts), by which the server checks the sum. No parts if the run does not."""
        if self._sketcher is None:
            return np.zeros((len(values), 0))
        return self._sketcher(values)

    def encode(
        self, step: Step, uplink: Uplink, queue: Array, feedback: State, state: State
    ) -> tuple[Bursts, State]:
        """The scheme's symbols, not yet limited, and what the devices report about them."""
        local = Local(
            model=step.call.model,
            update=step.update,
            residual=feedback["residual"],
            learning_rate=self._learning_rate * step.call.step,
            scale=uplink.scale,
            weight=_column(uplink.weight),
            queue=_column(queue),
            budget=self._budget_column,
            gains=self._unit_gains if uplink.gains is None else uplink.gains,
            layout=self.layout.for_round(self._plan.seed, step.call.round),
            draws=Draws(self._plan.seed, step.call.round, self._devices),
            state=state,
        )
        sketch = self._sketch(step.update)  # first, since a scheme may write into the update
        (symbols, owed, paid), next_state = self._scheme.encode(local)
        symbols = np.ascontiguousarray(symbols, self._scheme.symbol_type)
        require_shape(symbols, self._burst_shape, "symbols", "burst_size sets its length")
        if owed is not None and paid is not None:
            require_shape(owed, step.update.shape, "owed", "it is like the update")
            require_shape(paid, step.update.shape, "paid", "it is like the update")
            if self._is_sparse:  # most of the update is held back, so the sum cannot show it
                sketch = self._sketch(paid)
        pilots = self._zeros
        if uplink.pilot_energy:
            pilots = pilot_power(uplink.pilot_energy, self._budget)
        reports = Reports(
            weight=uplink.weight,
            loss=step.loss.astype(np.float64),
            update_rms=step.update_rms.copy(),
            gain=local.mean_gain.ravel().astype(np.float64),
            budget_mw=self.amplifier.budget_mw,
            demand=self._scheme.radiated_energy(symbols) / self._budget,
            power=pilots,
            queue=queue,
        )
        transmission = Transmission(symbols, owed, paid)
        inflation = self._zeros
        if self._sketcher and step.call.round % _MEASURE_EVERY == 1:
            inflation = self._inflation(local, transmission, step.capped_rms)
        bursts = Bursts(transmission, self._ones, self._ones, reports, Evidence(sketch, inflation))
        return _silence_overflows(bursts), require_state(next_state, state, "device_state")

    def _inflation(self, local: Local, transmission: Transmission, update_rms: Array) -> Array:
        """How many times the size of its update each device is about to deliver, now or later."""
        symbols, owed, paid = transmission
        energy = self._scheme.delivered_energy(local, symbols)
        if owed is not None and paid is not None:  # it takes on a debt, and pays a part of all
            energy *= row_energy(owed - local.residual) / row_energy(paid)
        inflation = np.sqrt(energy / self._model.size) / update_rms
        return np.where(np.isfinite(inflation), np.minimum(inflation, OVERFLOWED), 0)

    def amplify(self, bursts: Bursts, ledger: Ledger) -> Bursts:
        """Scales down, in place, the bursts that would break a power limit."""
        if self.is_direct:
            return bursts
        backoff = self.amplifier.backoff(bursts.reports.demand, ledger, bursts.reports.power)
        for row, factor in enumerate(backoff.tolist()):
            if factor < 1:
                bursts.transmission.symbols[row] *= factor
        backoff *= bursts.backoff
        delivered = backoff if self._scheme.coherent else backoff * backoff
        return bursts._replace(backoff=backoff, delivered=delivered)

    def feed_back(self, bursts: Bursts, state: State) -> State:
        """Error feedback: residual = owed − c·paid."""
        _, owed, paid = bursts.transmission
        if owed is None or paid is None:
            return state
        before = state["residual"]
        residual = owed - paid
        for row, share in enumerate(bursts.delivered.tolist()):
            if share < 1:
                residual[row] = owed[row] - share * paid[row] if share else before[row]
        return read_only({"residual": residual})


def _mean_damping(plan: Plan, model: Model) -> MeanDamping | None:
    share = plan.training.mean_damping
    if not (share and plan.outline):
        return None
    image = mean_image(plan.outline, plan.schema.shape)
    return MeanDamping(image, model.size // plan.schema.outputs, share)


def _silence_overflows(bursts: Bursts) -> Bursts:
    """A device whose numbers are not finite sends nothing, and its report says so."""
    reports = bursts.reports
    figures = reports.loss + reports.update_rms + reports.demand
    if all(map(math.isfinite, figures.tolist())):
        return bursts
    sound = np.isfinite(figures)
    bursts.transmission.symbols[~sound] = 0
    reports.loss[~sound] = OVERFLOWED
    reports.update_rms[~sound] = OVERFLOWED
    reports.demand[~sound] = 0
    bursts.evidence.sketch[~sound] = 0
    share = sound.astype(np.float64)
    return bursts._replace(backoff=share, delivered=share)


def _column(values: Array) -> Array:
    """One figure a device, shaped to multiply a grid of symbols."""
    return values.astype(np.float32).reshape(-1, 1, 1)
