"""A whole fleet in one process: the agents' and the server's own code, with no messages."""

import time
from collections.abc import Iterable, Sequence, Set
from typing import NamedTuple, TypeVar

import numpy as np

from omuaa.arrays import Array
from omuaa.data.dataset import Dataset
from omuaa.data.feed import Batches
from omuaa.data.partition import partition
from omuaa.errors import OmuaaError
from omuaa.learning.aggregator import Aggregator, Turnout, Verdict
from omuaa.learning.amplifier import Amplifier
from omuaa.learning.cohort import Cohort
from omuaa.learning.device_stages import DeviceStages, Step, Uplink
from omuaa.learning.plan import Plan
from omuaa.learning.run import Run
from omuaa.learning.screening import Evidence
from omuaa.learning.server_stages import Arrival
from omuaa.learning.statistics import count_bytes
from omuaa.randomness import device_keys
from omuaa.runtime.allocator import reuse_scratch_memory
from omuaa.schemes import Reports
from omuaa.schemes.compressed import sparse_scheme
from omuaa.schemes.sparse import pack
from omuaa.state import States, choose_rows
from omuaa.store.materials import Materials
from omuaa.units import from_db
from simulator.air import Air, Links, Sites
from simulator.scores import Scores

# Devices are worked in blocks of about this many parameters in all, which stay in the CPU's cache.
_BLOCK_VALUES = 100_000
# Up to this many blocks, we can afford to hold a whole round's arrays at once.
_MAX_KEPT_BLOCKS = 100
_MAX_DEVICES_AHEAD = 1000  # whose batches are chosen for several rounds at once
# A server leaves a faulty device out for a minute. We have no clock, and count rounds.
_BENCH_ROUNDS = 1000
_MAX_ATTEMPTS = 100

_Columns = TypeVar("_Columns", Reports, Evidence)


class _Block(NamedTuple):
    slots: slice
    cohort: Cohort
    sites: Sites


class _Prepared(NamedTuple):
    """A block that has trained, and whose channel has been drawn."""

    block: _Block
    trained: tuple[Step, States]
    links: Links


class _Invitation(NamedTuple):
    slots: Sequence[int]
    muted: Set[str]  # those who were given no weight
    mask: Array  # bool by slot
    weights: Array  # by slot. Those who are not invited are worked too, and their bursts ignored


class _Heard(NamedTuple):
    """What the server has heard of an attempt, besides the reports."""

    total: Array
    weight: float
    arrived: Array  # bool by slot
    evidence: Evidence  # by slot
    wanted: Array | None = None  # as in Arrival


class Engine:
    def __init__(self, run: Run, materials: Materials, dataset: Dataset) -> None:
        reuse_scratch_memory()
        config = run.config
        devices = config.device_ids()
        shards = partition(dataset, config)
        profiles = [dataset.profile(rows) for rows in shards]
        materials.begin(run, profiles)
        run.enrol(devices)
        plan = Plan.of(run, has_test_set=materials.test is not None)
        if reason := next(filter(None, map(plan.schema.misfit, profiles)), None):
            raise OmuaaError(f"The training data does not fit the run: {reason}.")

        model = materials.model(plan.schema)
        feed = plan.feed(dataset)
        self.scores = Scores(run, materials, feed, shards)
        self._run = run
        self._aggregator = Aggregator(run)
        self._aggregator.weighting.meet(dict(enumerate(profiles)))
        self._aggregator.weighting.judge_data(materials.test_profile)
        self._direct = run.scheme.air() == "none"
        self._sparse = sparse_scheme(run.scheme, model.size) is not None
        self._air = Air(
            config.channel,
            plan.seed,
            run.layout.frames,
            exact=self._direct,
            coherent=run.scheme.coherent,
            fleet_size=len(devices),
        )
        self._names = np.array(devices, object)
        self._benched_until = np.zeros(len(devices), np.int64)
        self._invitation: _Invitation | None = None  # the last, which nearly always serves again

        self._blocks = []
        rows = max(1, _BLOCK_VALUES // max(model.size, plan.subchannels))
        if self._air.beamforms:  # one combiner serves them all
            rows = len(devices)
        self._budgets_mw = np.array([from_db(config.power_dbm(device)) for device in devices])
        for start in range(0, len(devices), rows):
            slots = slice(start, start + rows)
            ids = devices[slots]
            keys = device_keys(plan.seed, ids)
            batches = Batches(
                feed,
                shards[slots],
                keys,
                plan.training.batch,
                ahead="rows" if len(devices) <= _MAX_DEVICES_AHEAD else None,
            )
            power_dbm = np.array([config.power_dbm(device) for device in ids])
            amplifier = Amplifier.of(
                power_dbm, plan.ceiling_db, plan.margin_db, config.agent.max_power_dbm
            )
            stages = DeviceStages(plan, ids, model, run.scheme, batches, amplifier)
            sites = self._air.sites(ids, np.array([config.distance_m(device) for device in ids]))
            self._blocks.append(_Block(slots, Cohort(stages), sites))
        self._is_small = len(self._blocks) <= _MAX_KEPT_BLOCKS

    @np.errstate(all="ignore")
    def play_round(self) -> None:
        """Tries the next round until it is accepted, as a server does, or ends the run."""
        run = self._run
        for _ in range(_MAX_ATTEMPTS):
            invitation = self._invite()
            if invitation is None:
                break
            verdict = self._attempt(invitation)
            if verdict.outcome == "accepted":
                run.set_state(*self._aggregator.ending() or ("running", ""))
                return
            if verdict.outcome == "blown up":
                self.scores.serve(wait=True)  # so that the best model is the same in every run
                if ending := self._aggregator.recover():
                    run.set_state(*ending)
                    return
            self._benched_until[list(verdict.faults)] = run.progress.round + _BENCH_ROUNDS
        run.set_state("failed", f"Every attempt is rejected. {run.progress.last_rejection}")

    def _invite(self) -> _Invitation | None:
        """None if too few devices are left."""
        available = np.flatnonzero(self._benched_until <= self._run.progress.round).tolist()
        if len(available) < self._run.config.fleet.quorum:
            return None
        slots = self._aggregator.search.narrow(available)
        muted = set(self._run.progress.muted)
        last = self._invitation
        if last is None or (last.slots, last.muted) != (slots, muted):
            mask = np.zeros(len(self._names), bool)
            mask[slots] = True
            weights = np.full(len(mask), 1 / len(mask))
            weights[mask] = self._aggregator.weighting.weights(np.flatnonzero(mask))
            self._invitation = _Invitation(slots, muted, mask, weights)
        return self._invitation

    def _attempt(self, invitation: _Invitation) -> Verdict:
        run = self._run
        prepared = self._prepare(invitation)
        if run.scheme.needs_probe(run.progress.scale):
            # Others probe once in a run, which is not worth holding every block's arrays for.
            keeps = self._is_small and run.scheme.clairvoyant
            prepared = list(prepared) if keeps else prepared
            verdict = self._probe(prepared, invitation)
            if verdict.outcome != "probed":
                return verdict
            prepared = prepared if keeps else self._prepare(invitation)
        return self._transmit(prepared, invitation)

    def _prepare(self, invitation: _Invitation) -> Iterable[_Prepared]:
        """One block at a time, so that a large fleet's updates are never all in memory."""
        call = self._aggregator.call()
        caps = self._aggregator.weighting.caps()
        needs = None
        if self._air.beamforms:
            needs = invitation.mask * invitation.weights**2 / self._budgets_mw
        for block in self._blocks:
            trained = block.cohort.train(call, caps[block.slots])
            yield _Prepared(block, trained, self._air.links(block.sites, call.round, needs))

    def _uplink(self, block: _Block, links: Links, invitation: _Invitation) -> Uplink:
        scale = self._run.progress.scale or 1.0
        return Uplink(scale, invitation.weights[block.slots], links.estimated)

    def _probe(self, prepared: Iterable[_Prepared], invitation: _Invitation) -> Verdict:
        reports = [
            block.cohort.probe(trained, self._uplink(block, links, invitation))
            for block, trained, links in prepared
        ]
        nobody = np.zeros(len(self._names), bool)
        heard = _Heard(
            np.zeros(0), 0.0, nobody, Evidence(np.zeros((len(nobody), 0)), np.zeros(len(nobody)))
        )
        return self._conclude(invitation, reports, heard, probe=True)

    def _transmit(self, prepared: Iterable[_Prepared], invitation: _Invitation) -> Verdict:
        total = self._air.draw_noise(self._run.progress.round + 1)
        weight = 0.0
        wanted = np.zeros(len(self._run.params), np.float32)
        arrived = np.zeros(len(self._names), bool)
        bytes_up = np.zeros(len(self._names), np.int64)
        reports = []
        evidence = []
        states = []
        for block, trained, links in prepared:
            invited = invitation.mask[block.slots]
            shares = (invitation.weights[block.slots] * invited).astype(np.float32)
            wanted += shares.dot(trained[0].update)  # first, since a scheme may write into them
            bursts, state = block.cohort.transmit(trained, self._uplink(block, links, invitation))
            reports.append(block.cohort.charge(bursts, invited=invited))
            evidence.append(bursts.evidence)
            arrives = links.arrives & invited
            arrived[block.slots] = arrives
            weight += float(bursts.weight @ arrives)
            states.append(choose_rows(arrives, state, block.cohort.state))
            if not self._is_small:  # it keeps no second copy, and so cannot undo a rejected round
                block.cohort.state = states[-1]
            symbols = bursts.transmission.symbols
            sent = {row: symbols[row] for row in np.flatnonzero(arrives).tolist()}
            if self._direct:
                bytes_up[block.slots] = [self._bytes_of(burst[0]) for burst in symbols]
                # One at a time, as a server adds them: a sparse step magnifies any other rounding.
                total = sum(sent.values(), total)
            elif sent:
                total = total + links.superpose(sent)
        heard = _Heard(self._air.detect(total), weight, arrived, _joined(evidence), wanted)
        verdict = self._conclude(invitation, reports, heard, probe=False)
        if verdict.outcome == "accepted":
            for block, state in zip(self._blocks, states, strict=True):
                block.cohort.state = state
        # The models and updates that a fleet would send over its network, without their messages.
        bytes_down = len(verdict.packed_step or b"") if self._sparse else self._run.params.nbytes
        count_bytes(self._run, bytes_up * invitation.mask, bytes_down * invitation.mask)
        return verdict

    def _bytes_of(self, update: Array) -> int:
        return len(pack(update)) if self._sparse else update.nbytes

    def _conclude(
        self, invitation: _Invitation, block_reports: list[Reports], heard: _Heard, *, probe: bool
    ) -> Verdict:
        (reporters,) = invitation.mask.nonzero()
        sent = np.full(len(reporters), not probe)
        (arrived,) = heard.arrived.nonzero()
        turnout = Turnout(
            invitation.slots, reporters, sent, arrived, heard.evidence.rows(reporters)
        )
        devices = self._names[arrived].tolist()
        arrival = Arrival(heard.total, heard.weight, self._air.noise, devices, wanted=heard.wanted)
        reports = _joined(block_reports).rows(invitation.mask)
        return self._aggregator.conclude(turnout, arrival, reports, time.monotonic(), probe=probe)


def _joined(blocks: list[_Columns]) -> _Columns:
    """The blocks' rows, one block after another."""
    if len(blocks) == 1:
        return blocks[0]
    return type(blocks[0])(*map(np.concatenate, zip(*blocks, strict=True)))
