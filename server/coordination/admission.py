"""The join: devices say hello, the run agrees on a schema, and those that fit are welcomed."""

import hashlib
from collections.abc import Sequence

import msgspec

from omuaa.config import Config
from omuaa.config.device_names import cautious_power_dbm, describe_unclaimed, unclaimed
from omuaa.config.fields import MAX_DEVICES, natural_order
from omuaa.config.reading import digest_of, reading_of
from omuaa.data.profile import Profile
from omuaa.errors import OmuaaError
from omuaa.learning.plan import Plan
from omuaa.learning.run import Run
from omuaa.protocol.membership import MAX_TEXT, Briefing, Hello, Refusal, Welcome
from omuaa.protocol.wire import BadMessageError, Message
from omuaa.runtime.node import log
from omuaa.store.materials import Materials
from server.coordination.roster import TWO_AGENTS, Member

_RESEND_MODEL_S = 10.0


class Admission:
    def __init__(self, run: Run, materials: Materials, limits: Config, now: float) -> None:
        self._limits = limits
        self._run = run
        self._materials = materials
        self._fleet = run.config.fleet
        file = materials.model_file
        self._model_hash = hashlib.sha256(file).hexdigest() if file else ""
        self.members = {
            device: Member(device, slot, left_at=now)
            for slot, device in enumerate(run.progress.devices)
        }
        self._last_arrival = now
        self.reading = reading_of(run.config.data)
        self._reading_digest = digest_of(self.reading)
        self._trouble = ""
        self._plan: Plan | None = None
        if run.progress.schema:
            self._fix_plan()

    def greet(self, hello: Hello, now: float) -> Sequence[Message]:
        if hello.device not in self.members:
            self._last_arrival = now
        member = self._member(hello.device)
        was_contested = now < member.contested_until
        member.greet(hello, now)
        if now < member.contested_until and not was_contested:
            log.warning("%s: %s", member.id, TWO_AGENTS)
        if self.profile_of(member):
            return self._answer(member, now)
        member.refuse("")  # it has left any run, and has nothing to be judged by yet
        if not self.is_briefed(member):
            self._last_arrival = now
            return [Briefing(device=member.id, reading=self.reading)]
        if not hello.error:  # it is still reading, and worth waiting for
            self._last_arrival = now
        return ()

    def profile_of(self, member: Member) -> Profile | None:
        """Its data as this run reads it, if it has any."""
        return member.hello.profile if member.hello and self.is_briefed(member) else None

    def is_briefed(self, member: Member) -> bool:
        return member.hello is not None and member.hello.reading == self._reading_digest

    def turn_away(self, device: str, reason: str) -> Sequence[Message]:
        """For an agent of another wire version. It cannot read the Refusal, and says why."""
        self._member(device).refuse(reason)
        return [Refusal(device=device, reason=reason)]

    def expect_everyone_back(self, now: float) -> None:
        """After the broker was away, nobody is known to be there."""
        for member in self.members.values():
            member.lose_broker(now)

    def tick(self, now: float) -> Sequence[Message]:
        """Notices who has gone quiet, and begins the run once enough devices are there."""
        for member in self.members.values():
            member.check_silence(now)
        present = self._with_data() if self._plan is None else []
        if not self._enough(len(present), self._fleet.devices, now):
            return ()
        present.sort(key=lambda member: natural_order(member.id))
        try:
            self._materials.begin(self._run, list(filter(None, map(self.profile_of, present))))
        except OmuaaError as error:
            if str(error) != self._trouble:
                log.warning("The run cannot start: %s", error)
            self._trouble = str(error)
            return ()
        self._fix_plan()
        self._trouble = ""
        self._last_arrival = now
        return [reply for member in present for reply in self._answer(member, now)]

    def holdup(self, now: float) -> str:
        """Why rounds should not start yet, if they should not."""
        members = self.members.values()
        if self._plan is None:
            joined = f"{len(self._with_data())} of {self._fleet.devices} devices have joined."
            return self._trouble or f"{joined}{self._lack_of_data()}"
        if self._run.progress.round == 0:
            count = sum(member.able for member in members)
            welcomed = len(self._run.tallies)
            if not self._enough(count, welcomed, now):
                errors = (f" {m.id}: {m.error}" for m in members if m.error and not m.able)
                return f"{count} of {welcomed} devices are ready to train.{next(errors, '')}"
        waited_since = now - self._fleet.rejoin_wait_s
        if away := [m.id for m in members if m.left_at > waited_since and not m.able]:
            return f"Waiting a moment for {', '.join(away[:5])} to come back."
        return ""

    def obstacle(self) -> str:
        """Why the run has not begun, if that is more than a wait for devices to come or to read."""
        if self._run.progress.round or self._trouble:
            return self._trouble
        online = [member for member in self.members.values() if member.online]
        is_blocked = self._plan is None or all(map(self._error_of, online))
        errors = (f"{member.id}: {member.error}" for member in online if self._error_of(member))
        return next(errors, "") if is_blocked else ""

    def failure(self) -> str:
        """Why the run cannot go on, if its code has raised errors on too many devices."""
        enrolled = [member for member in self.members.values() if member.slot is not None]
        failed = [member for member in enrolled if member.failed]
        quorum = self._fleet.quorum
        if not failed or sum(member.able for member in enrolled) >= quorum:
            return ""
        # A minority's errors do not end a run whose other devices may yet come back.
        if 2 * len(failed) < len(enrolled) and len(enrolled) - len(failed) >= quorum:
            return ""
        return f"{len(failed)} of {len(enrolled)} devices failed. {failed[0].id}: {failed[0].error}"

    def _with_data(self) -> list[Member]:
        return [m for m in self.members.values() if m.online and self.profile_of(m)]

    def _lack_of_data(self) -> str:
        for member in self.members.values():
            if member.online and not self.profile_of(member):
                return f" {member.id}: {self._error_of(member) or 'It is reading its data.'}"
        return ""

    def _error_of(self, member: Member) -> str:
        """Until it has read its data by the run's keys, its error is of other keys."""
        return "" if member.hello and not self.is_briefed(member) else member.error

    def _member(self, device: str) -> Member:
        if device not in self.members:
            if len(self.members) >= MAX_DEVICES:
                raise BadMessageError(f"a fleet has {MAX_DEVICES:,} devices at most")
            self.members[device] = Member(device)
        return self.members[device]

    def _enough(self, count: int, expected: int, now: float) -> bool:
        patient = now < self._last_arrival + self._fleet.join_wait_s
        return count >= (expected if patient else self._fleet.quorum)

    def _fix_plan(self) -> None:
        run = self._run
        has_test_set = self._materials.test is not None
        self._plan = Plan.of(run, has_test_set=has_test_set)
        for name in unclaimed(run.config, self.members):
            log.warning("%s", describe_unclaimed(run.config, name, self.members))
        self._digest = hashlib.sha256(
            msgspec.msgpack.encode([run.progress.id, self._plan, self._model_hash])
        ).hexdigest()[:32]

    def _answer(self, member: Member, now: float) -> Sequence[Message]:
        """A Refusal, a Welcome, or nothing if it has accepted one already."""
        hello = member.hello
        run = self._run
        profile = self.profile_of(member)
        if self._plan is None or hello is None or profile is None:
            return ()
        if reason := self._plan.schema.misfit(profile, member=member.slot is not None):
            refusal = f"Its data does not fit the run: {reason}."[:MAX_TEXT]
            if refusal != member.refusal:
                log.warning("Refused %s. %s", member.id, refusal)
            member.refuse(refusal)
            return [Refusal(device=member.id, reason=refusal)]
        slot = member.slot
        if slot is None:
            slot = len(run.progress.devices)
            run.enrol([member.id])
        configs = (run.config, self._limits)
        power_dbm = min(cautious_power_dbm(config, member.id, self.members) for config in configs)
        digest = f"{self._digest}/{slot}/{power_dbm:.6g}"
        member.admit(slot, joined=hello.digest == digest)
        lacks_model = hello.model_hash != self._model_hash and bool(self._model_hash)
        may_have_it_soon = not member.link.clear or now < member.welcomed_at + _RESEND_MODEL_S
        if member.joined or (lacks_model and may_have_it_soon):
            return ()
        member.welcome(now)
        if lacks_model:
            member.link.load(now)
        welcome = Welcome(
            device=member.id,
            digest=digest,
            run=run.progress.id,
            slot=slot,
            power_dbm=power_dbm,
            plan=self._plan,
            model_hash=self._model_hash,
            model_file=self._materials.model_file if lacks_model else b"",
        )
        return [welcome]
