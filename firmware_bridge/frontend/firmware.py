"""The reference firmware: bytes and the time in, bytes out."""

from dataclasses import dataclass

import numpy as np

from firmware_bridge.frontend.exchange import Call, Exchange, Steps, Tally
from firmware_bridge.frontend.radio import LateError, Radio, StreamError
from firmware_bridge.modem.ofdm import MAX_TONES, MIN_SPACING_HZ, MIN_TONES, Complex, Numerology
from firmware_bridge.modem.patterns import Row, pattern
from firmware_bridge.protocol import messages as m
from firmware_bridge.protocol.blocks import BYTES_PER_SYMBOL, pack_block, unpack_block
from firmware_bridge.protocol.framing import Frame, FrameParser, encode_frame
from firmware_bridge.protocol.messages import Capability, Fault, Mode, State
from omuaa.arrays import energy

MAX_BODY = 4012
MAX_SYMBOLS = 1 << 22
# OFDM peaks need this much room between the ceiling and the converter's full scale.
BACK_OFF_DB = 12
# Block scaling and float32 sums move a burst's power by far less than this.
_ROUNDING = 1.001


class _RefusalError(Exception):
    def __init__(self, fault: Fault, text: str) -> None:
        self.reply = m.Error(fault, text.encode())


def _require(condition: object, fault: Fault, text: str) -> None:
    if not condition:
        raise _RefusalError(fault, text)


@dataclass
class _Job:
    tag: int
    steps: Steps[State]
    tally: Tally
    expires: float

    def end(self, state: State) -> None:
        if self.tally.state is State.WAITING:
            self.tally.state = state
            self.steps.close()

    def outcome(self) -> m.Outcome:
        tally = self.tally
        return m.Outcome(
            self.tag, tally.state, tally.share, tally.clipped, tally.stray, tally.offset_hz
        )


class Firmware:
    """One front-end, from power-on. Make a new one to reset it."""

    def __init__(self, radio: Radio) -> None:
        self._radio = radio
        self._parser = FrameParser()
        self._request: Frame | None = None
        self._reply = b""
        self._greeted = False
        self._forget()

    def _forget(self) -> None:
        self._exchange: Exchange | None = None
        self._ceiling_mw = 0.0
        self._job: _Job | None = None
        self._sounded: _Job | None = None
        self._loaded_tag, self._loaded_count = 0, 0
        self._loaded: list[Complex] = []
        self._reply_due: float | None = None

    @property
    def wake_at(self) -> float | None:
        """When a held REPORT is due."""
        return self._reply_due

    def feed(self, data: bytes, now: float) -> bytes:
        frames = self._parser.feed(data)
        replies = [self._serve(frame, now) for frame in frames if frame is not None]
        # One complaint for a spell of noise, and none if a request came through after it.
        if frames and frames[-1] is None:
            replies.append(encode_frame(m.to_frame(m.Error(Fault.DAMAGED_FRAME), 0)))
        return b"".join(replies)

    def poll(self, now: float) -> bytes:
        """Run the job as far as the radio allows, and answer a held REPORT if it is time."""
        job = self._job
        if job is None:
            return b""
        if now >= job.expires:
            job.end(State.EXPIRED)
        if job.tally.state is State.WAITING:
            try:
                next(job.steps)
            except StopIteration as finished:
                job.end(finished.value)
            except LateError:
                job.end(State.LATE)
            except StreamError:
                job.end(State.STREAM_FAULT)
        due = self._reply_due
        if due is None or (now < due and job.tally.state is State.WAITING):
            return b""
        self._reply_due = None
        return self._answer(job.outcome())

    def _serve(self, frame: Frame, now: float) -> bytes:
        # A port that echoes hands us our own replies; answering them would never end.
        if frame.kind >= m.Ok.KIND:
            return b""
        if frame == self._request and frame.kind != m.Hello.KIND:
            return self._reply
        self._request, self._reply, self._reply_due = frame, b"", None
        try:
            reply = self._obey(m.from_frame(frame), now)
        except ValueError as error:
            reply = m.Error(Fault.BAD_REQUEST, str(error).encode())
        except _RefusalError as refusal:
            reply = refusal.reply
        return b"" if reply is None else self._answer(reply)

    def _answer(self, reply: m.Message) -> bytes:
        assert self._request is not None
        self._reply = encode_frame(m.to_frame(reply, self._request.sequence))
        return self._reply

    def _obey(self, request: m.Message, now: float) -> m.Message | None:
        if isinstance(request, m.Hello):
            return self._hello(request)
        if isinstance(request, m.Echo):
            _require(len(request.data) <= MAX_BODY, Fault.BAD_REQUEST, "the body is too long")
            return m.Echoed(request.data)
        _require(self._greeted, Fault.NOT_CONFIGURED, "HELLO must come first")
        if isinstance(request, m.Configure):
            return self._configure(request)
        exchange = self._exchange
        if exchange is None:
            raise _RefusalError(Fault.NOT_CONFIGURED, "CONFIGURE must come first")
        match request:
            case m.Load():
                self._load(request)
            case m.Sound():
                self._sound(request, exchange, now)
            case m.Arm():
                self._arm(request, exchange, now)
            case m.Capture():
                self._capture(request, exchange)
            case m.Report():
                self._report(request, now)
                return None
            case m.Fetch():
                return self._fetch(request)
        return m.Ok()

    def _hello(self, request: m.Hello) -> m.Info:
        self._forget()
        self._greeted = request.version == m.VERSION
        _require(self._greeted, Fault.VERSION, f"this front-end speaks version {m.VERSION}")
        radio = self._radio
        able = Capability.CALIBRATED * (radio.full_scale_dbm is not None)
        able |= Capability.EXTERNAL_CLOCK * radio.external_clock
        turnaround_us, name = round(radio.turnaround_s * 1e6), radio.name.encode()[:64]
        return m.Info(
            m.VERSION, able, MAX_BODY, MAX_SYMBOLS, turnaround_us, radio.sample_rate_hz, name
        )

    def _configure(self, request: m.Configure) -> m.Ok:
        self._forget()
        radio, tones, mode = self._radio, request.tones, Mode(request.mode & 3)
        sane = MIN_TONES <= tones <= MAX_TONES and request.spacing_hz >= MIN_SPACING_HZ
        _require(sane and request.ceiling_mw > 0, Fault.BAD_REQUEST, "a setting is out of range")
        size = round(radio.sample_rate_hz / request.spacing_hz)
        exact = abs(size * request.spacing_hz / radio.sample_rate_hz - 1) < 1e-6 if size else False
        _require(
            exact and size % 16 == 0 and 3 * size >= 4 * tones,
            Fault.UNSUPPORTED,
            f"{radio.sample_rate_hz:.0f} samples/s do not fit {tones} tones of "
            f"{request.spacing_hz:g} Hz; use "
            f"{Numerology.fitting(tones).size * request.spacing_hz:.0f} samples/s",
        )
        clocked = radio.external_clock or Mode.SHARED_CLOCK not in mode
        _require(clocked, Fault.UNSUPPORTED, "a shared clock needs an external clock source")
        needed_dbm = 10 * np.log10(request.ceiling_mw) + BACK_OFF_DB
        full_scale_dbm = needed_dbm if radio.full_scale_dbm is None else radio.full_scale_dbm
        _require(
            needed_dbm <= full_scale_dbm + 0.01,
            Fault.UNSUPPORTED,
            f"the ceiling needs a full scale of {needed_dbm:.1f} dBm, and the radio has "
            f"{full_scale_dbm:.1f}; lower the power or raise the transmit gain",
        )
        drive = float(10 ** (-full_scale_dbm / 20))
        self._exchange = Exchange(radio, Numerology(tones, size), mode, drive)
        self._ceiling_mw = request.ceiling_mw
        return m.Ok()

    def _load(self, request: m.Load) -> None:
        count, odd = divmod(len(request.pairs), BYTES_PER_SYMBOL)
        fits = request.offset + count <= MAX_SYMBOLS and 0 <= request.scale <= 1
        _require(count and not odd and fits, Fault.BAD_REQUEST, "the block is malformed")
        if request.offset == 0:
            self._loaded_tag, self._loaded_count, self._loaded = request.tag, 0, []
        follows = (request.tag, request.offset) == (self._loaded_tag, self._loaded_count)
        _require(follows, Fault.NOT_READY, "the block does not follow the last one")
        self._loaded.append(unpack_block(request.scale, request.pairs))
        self._loaded_count += count

    def _check(self, frames: int, delay: int, power_mw: float, exchange: Exchange) -> None:
        """What must hold before anything goes on air."""
        sized = 0 < frames * exchange.grid.tones <= MAX_SYMBOLS and delay >= 2 and power_mw >= 0
        _require(sized, Fault.BAD_REQUEST, "the frames, delay or power are out of range")
        _require(power_mw <= self._ceiling_mw * _ROUNDING, Fault.TOO_LOUD, "over the ceiling")
        _require(self._radio.locked(), Fault.UNLOCKED, "the radio has lost its clock reference")

    def _sound(self, request: m.Sound, exchange: Exchange, now: float) -> None:
        self._check(request.frames, request.delay, request.power_mw, exchange)
        tones, tally = exchange.grid.tones, Tally()
        pilots = (
            pattern(request.tag, Row.PILOT, tones) * np.float32(request.power_mw / tones) ** 0.5
        )
        cells = np.tile(pilots.astype(np.complex64), (request.frames, 1))
        steps = exchange.answer(cells, Call(request.tag, request.delay), tally)
        self._job = self._sounded = _Job(request.tag, steps, tally, now + request.ttl_ms / 1e3)

    def _arm(self, request: m.Arm, exchange: Exchange, now: float) -> None:
        tones, sounded = exchange.grid.tones, self._sounded
        _require(request.slot < request.slots <= tones, Fault.BAD_REQUEST, "no such slot")
        whole = (self._loaded_tag, self._loaded_count) == (request.tag, request.frames * tones)
        _require(whole and self._loaded, Fault.NOT_READY, "these frames are not loaded")
        cells = np.concatenate(self._loaded).reshape(-1, tones)
        self._check(request.frames, request.delay, energy(cells) / request.frames, exchange)
        if sounded is None or (sounded.tag, sounded.tally.state) != (request.sounding, State.DONE):
            raise _RefusalError(Fault.NOT_READY, "that sounding was not the last one completed")
        tally = Tally(template=sounded.tally.template)
        call = Call(request.tag, request.delay, request.slot, request.slots)
        steps = exchange.answer(cells, call, tally)
        self._job = _Job(request.tag, steps, tally, now + request.ttl_ms / 1e3)
        self._loaded, self._loaded_count = [], 0

    def _capture(self, request: m.Capture, exchange: Exchange) -> None:
        self._check(request.frames, request.delay, request.power_mw, exchange)
        listed = request.slots > 0 and len(request.called) == -(-request.slots // 8)
        _require(listed, Fault.BAD_REQUEST, "the call list has the wrong length")
        bits = np.unpackbits(np.frombuffer(request.called, np.uint8), bitorder="little")
        call, called, tally = Call(request.tag, request.delay), bits[: request.slots] > 0, Tally()
        steps = exchange.capture(call, called, request.frames, request.power_mw, tally)
        self._job = _Job(request.tag, steps, tally, np.inf)

    def _named(self, tag: int) -> _Job:
        if self._job is None or self._job.tag != tag:
            raise _RefusalError(Fault.NOT_READY, "the last job has another tag")
        return self._job

    def _report(self, request: m.Report, now: float) -> None:
        job = self._named(request.tag)
        if request.cancel:
            job.end(State.CANCELLED)
        self._reply_due = now + request.wait_ms / 1e3

    def _fetch(self, request: m.Fetch) -> m.Block:
        tally = self._named(request.tag).tally
        _require(tally.state is State.DONE and tally.captured, Fault.NOT_READY, "no capture")
        if len(tally.captured) > 1:
            tally.captured = [np.concatenate(tally.captured)]
        symbols = tally.captured[0].ravel()[request.offset :][: request.count]
        fits = request.count * BYTES_PER_SYMBOL + m.BLOCK_HEADER <= MAX_BODY
        _require(fits and symbols.size == request.count, Fault.BAD_REQUEST, "no such block")
        return m.Block(*pack_block(symbols))
