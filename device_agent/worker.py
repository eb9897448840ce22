"""One device's part in the rounds of one run: announce, estimate, load, sent, receipt."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from device_agent.model_copy import ModelCopy
from device_agent.state_history import StateHistory
from omuaa.arrays import Array
from omuaa.config.roles import AgentSettings
from omuaa.data.dataset import Dataset
from omuaa.data.feed import Batches, Feed
from omuaa.learning.amplifier import Amplifier, Ledger
from omuaa.learning.cohort import Cohort
from omuaa.learning.device_stages import Bursts, Call, DeviceStages, Step, Uplink
from omuaa.learning.scoring import Scorer
from omuaa.learning.screening import Evidence
from omuaa.models import build_model
from omuaa.plugins import require_allowed
from omuaa.protocol.air import NO_VALUES, DirectLoad, Estimate, Load, Sent, Update
from omuaa.protocol.membership import Welcome
from omuaa.protocol.rounds import Announce, Behind, Report, ScoreReply, ScoreRequest
from omuaa.protocol.wire import BadMessageError, Message, expect
from omuaa.randomness import device_keys
from omuaa.runtime.attempt_order import AttemptOrder
from omuaa.schemes import Reports, build_scheme
from omuaa.schemes.compressed import sparse_scheme
from omuaa.schemes.sparse import pack
from omuaa.state import States

_NO_EVIDENCE = Evidence(sketch=np.zeros((1, 0)), inflation=np.zeros(1))


class _Trained(NamedTuple):
    """An attempt that waits for its channel estimate."""

    announce: Announce
    heard_at: float
    outcome: tuple[Step, States]


class _Loaded(NamedTuple):
    """An attempt whose burst waits to go out."""

    announce: Announce
    heard_at: float
    bursts: Bursts


class Worker:
    def __init__(
        self, welcome: Welcome, model_file: bytes, dataset: Dataset, settings: AgentSettings
    ) -> None:
        plan = welcome.plan
        require_allowed("scheme", plan.scheme_name, settings.allow_schemes)
        require_allowed("model", plan.model.kind, settings.allow_schemes)
        scheme = build_scheme(plan.scheme_name, plan.scheme)
        self.welcome = welcome
        self._direct = scheme.air() == "none"
        self._coherent = scheme.coherent
        self._model = build_model(plan.model, plan.schema, model_file)
        amplifier = Amplifier.of(
            np.array([welcome.power_dbm]), plan.ceiling_db, plan.margin_db, settings.max_power_dbm
        )
        self.budget_mw: float = amplifier.budget_mw.item()
        self._feed, batches = self._open(dataset)
        self._row_count = len(dataset)
        self._scorer: Scorer | None = None  # made when needed, since the data may change often
        stages = DeviceStages(plan, [welcome.device], self._model, scheme, batches, amplifier)
        self.cohort = Cohort(stages)
        self.history = StateHistory(self.cohort.state)
        self.copy: ModelCopy | None = None
        if sparse_scheme(scheme, self._model.size):
            self.copy = ModelCopy(self._model.initial(plan.seed), plan.training.average_rounds or 1)
        self._attempts = AttemptOrder()
        self._estimates: dict[tuple[int, int], Array] = {}  # by lineup and round
        self._pilot_energy = 0.0
        self._trained: _Trained | None = None
        self._loaded: _Loaded | None = None

    def resume(self, ledger: Ledger, state: States) -> None:
        """Carries on from what this device had in the same run."""
        self.cohort.ledger = ledger
        self.history = StateHistory(self.cohort.state | state)

    def read(self, dataset: Dataset) -> None:
        self._feed, self.cohort.stages.batches = self._open(dataset)
        self._row_count = len(dataset)
        self._scorer = None

    def forget_attempts(self) -> None:
        """A server that was restored from a backup counts its attempts from an earlier point."""
        self._attempts = AttemptOrder()

    def is_overdue(self, now: float) -> bool:
        """Whether a trained step has waited for its estimate until past the deadline."""
        trained = self._trained
        return trained is not None and now > trained.heard_at + trained.announce.deadline_s

    def handle(
        self, message: Announce | Estimate | Sent | ScoreRequest, now: float
    ) -> Sequence[Message]:
        if isinstance(message, Sent):
            return self._on_sent(message, now)
        if message.run != self.welcome.run:
            return ()
        if isinstance(message, Announce):
            return self._on_announce(message, now)
        if isinstance(message, ScoreRequest):
            return [self._score(message)]
        self._on_estimate(message)
        return self._load()

    def _open(self, dataset: Dataset) -> tuple[Feed, Batches]:
        plan = self.welcome.plan
        feed = plan.feed(dataset)
        rows = range(len(dataset))
        keys = device_keys(plan.seed, [self.welcome.device])
        return feed, Batches(feed, [rows], keys, plan.training.batch, ahead="samples")

    def _model_in(self, message: Announce | ScoreRequest) -> Array | Behind:
        """The model to train on or to score, or why this device does not hold it."""
        if message.params is not None:
            expect(message.params, np.float32, self._model.size, "the model")
            return message.params
        if message.changes is None or self.copy is None:
            raise BadMessageError("it holds no model")
        attempt = message.attempt if isinstance(message, Announce) else None
        if self.copy.follow(message.changes):
            return self.copy.replica.result if attempt is None else self.copy.replica.model
        return Behind(
            device=self.welcome.device,
            run=message.run,
            round=message.round,
            attempt=attempt,
            holds=self.copy.checksum,
        )

    def _on_announce(self, announce: Announce, now: float) -> Sequence[Message]:
        if not self._attempts.is_new(announce.attempt, now):
            return ()
        model = self._model_in(announce)
        if isinstance(model, Behind):
            return [model]
        self._attempts.take(announce.attempt, now)
        self._trained = None
        self.cohort.state = self.history.follow(announce.receipt, announce.saved_round)
        call = Call(announce.round, announce.retry, model, announce.step, announce.recoveries)
        self._trained = _Trained(announce, now, self.cohort.train(call, np.array([announce.cap])))
        return self._load()

    def _on_estimate(self, estimate: Estimate) -> None:
        frames, subchannels = self.cohort.stages.layout.shape
        if not self._coherent:  # one mean gain serves the whole burst
            frames = subchannels = 1
        self._pilot_energy = estimate.pilot_energy
        gains = estimate.gains
        # A channel that is constant over a round has one row of gains for all frames.
        rows = 1 if gains.size == estimate.rounds * subchannels else frames
        expect(gains, np.complex64, estimate.rounds * rows * subchannels, "the estimate")
        for round, one in enumerate(gains.reshape(-1, 1, rows, subchannels), estimate.round):
            self._estimates[estimate.lineup, round] = one
        while len(self._estimates) > estimate.rounds + 2:
            del self._estimates[next(iter(self._estimates))]

    def _load(self) -> Sequence[Message]:
        """Encodes the trained step, once its estimate is there."""
        # A burst that may yet go out has not been charged, so the next must wait for it.
        if self._trained is None or self._loaded:
            return ()
        announce, heard_at, outcome = self._trained
        gains = self._estimates.pop((announce.lineup, announce.round), None)
        if gains is None and not self._direct:
            return ()
        self._trained = None
        weight = np.array([announce.weight])
        uplink = Uplink(announce.scale or 1.0, weight, gains, self._pilot_energy)
        if announce.scale is None:
            return [self._report(announce, self.cohort.probe(outcome, uplink), _NO_EVIDENCE)]
        bursts, state = self.cohort.transmit(outcome, uplink)
        self.history.offer(announce.attempt, announce.round, state)
        if self._direct:
            return [DirectLoad(update=self._update(announce, bursts), heard_at=heard_at)]
        self._loaded = _Loaded(announce, heard_at, bursts)
        load = Load(
            run=announce.run,
            round=announce.round,
            attempt=announce.attempt,
            symbols=bursts.transmission.symbols[0],
            weight=bursts.weight.item(),
            expires_at=heard_at + announce.deadline_s,
        )
        return [load]

    def _update(self, announce: Announce, bursts: Bursts) -> Update:
        symbols = bursts.transmission.symbols[0, 0]
        return Update(
            device=self.welcome.device,
            run=announce.run,
            round=announce.round,
            attempt=announce.attempt,
            symbols=NO_VALUES if self.copy else symbols,
            packed=pack(symbols) if self.copy else None,
            weight=bursts.weight.item(),
            report=self._report(announce, bursts.reports, bursts.evidence, sent=True),
        )

    def _on_sent(self, sent: Sent, now: float) -> Sequence[Message]:
        if self._loaded is None or self._loaded.announce.attempt != sent.attempt:
            return ()
        announce, heard_at, bursts = self._loaded
        self._loaded = None
        went_out = sent.share > 0
        reports = self.cohort.charge(bursts, sent.share) if went_out else bursts.reports
        step_s = max(now - heard_at - sent.waited_s, 0.0)
        report = self._report(
            announce, reports, bursts.evidence, sent=went_out, step_s=step_s, waited_s=sent.waited_s
        )
        return [report, *self._load()]

    def _report(
        self,
        announce: Announce,
        reports: Reports,
        evidence: Evidence,
        *,
        sent: bool = False,
        step_s: float = 0.0,
        waited_s: float = 0.0,
    ) -> Report:
        return Report(
            device=self.welcome.device,
            run=announce.run,
            round=announce.round,
            attempt=announce.attempt,
            loss=reports.loss.item(),
            update_rms=reports.update_rms.item(),
            gain=reports.gain.item(),
            budget_mw=reports.budget_mw.item(),
            demand=reports.demand.item(),
            power=reports.power.item(),
            queue=reports.queue.item(),
            sketch=tuple(evidence.sketch[0].tolist()),
            inflation=evidence.inflation.item(),
            sent=sent,
            step_s=step_s,
            waited_s=waited_s,
        )

    def _score(self, request: ScoreRequest) -> ScoreReply | Behind:
        model = self._model_in(request)
        if isinstance(model, Behind):
            return model
        if self._scorer is None:
            rows = self._feed.rows_to_score(range(self._row_count))
            self._scorer = Scorer(self._model, self._feed, [rows], cache=False)
        (score,) = self._scorer.score(model)
        return ScoreReply(
            device=self.welcome.device,
            run=request.run,
            round=request.round,
            score=score,
            unseen=self._scorer.unseen[0],
        )
