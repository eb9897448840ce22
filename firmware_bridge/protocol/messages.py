"""Every message of the serial protocol, and its layout as a frame's body."""

import math
import struct
from enum import IntEnum, IntFlag
from typing import ClassVar

import msgspec

from firmware_bridge.protocol.framing import Frame

VERSION = 1
MIN_BODY = 256
# LOAD, the longer of the two messages that carry a block, has this much before its pairs.
BLOCK_HEADER = 12


class Capability(IntFlag):
    CALIBRATED = 1
    EXTERNAL_CLOCK = 2


class Mode(IntFlag):
    SHARED_CLOCK = 1
    UNCORRECTED = 2


class Fault(IntEnum):
    DAMAGED_FRAME = 1
    BAD_REQUEST = 2
    VERSION = 3
    NOT_CONFIGURED = 4
    UNSUPPORTED = 5
    NOT_READY = 6
    TOO_LOUD = 7
    UNLOCKED = 8


class State(IntEnum):
    WAITING = 0
    DONE = 1
    EXPIRED = 2
    CANCELLED = 3
    NOT_CALLED = 4
    STALE = 5
    LATE = 6
    STREAM_FAULT = 7


class Message(msgspec.Struct, frozen=True):
    """LAYOUT packs the fields in order. With TAIL, the last field is the rest of the body."""

    KIND: ClassVar[int]
    LAYOUT: ClassVar[str] = "<"
    TAIL: ClassVar[bool] = False


class Hello(Message, frozen=True):
    KIND, LAYOUT = 0x01, "<B"
    version: int = VERSION


class Configure(Message, frozen=True):
    KIND, LAYOUT = 0x02, "<HBff"
    tones: int
    mode: int
    spacing_hz: float
    ceiling_mw: float


class Sound(Message, frozen=True):
    KIND, LAYOUT = 0x03, "<IHHfI"
    tag: int
    frames: int
    delay: int
    power_mw: float
    ttl_ms: int


class Load(Message, frozen=True):
    KIND, LAYOUT, TAIL = 0x04, "<IIf", True
    tag: int
    offset: int
    scale: float
    pairs: bytes


class Arm(Message, frozen=True):
    KIND, LAYOUT = 0x05, "<IIHHHHI"
    tag: int
    sounding: int
    frames: int
    delay: int
    slot: int
    slots: int
    ttl_ms: int


class Capture(Message, frozen=True):
    KIND, LAYOUT, TAIL = 0x06, "<IHHfH", True
    tag: int
    frames: int
    delay: int
    power_mw: float
    slots: int
    called: bytes


class Report(Message, frozen=True):
    KIND, LAYOUT = 0x07, "<IHB"
    tag: int
    wait_ms: int = 0
    cancel: int = 0


class Fetch(Message, frozen=True):
    KIND, LAYOUT = 0x08, "<IIH"
    tag: int
    offset: int
    count: int


class Echo(Message, frozen=True):
    KIND, TAIL = 0x09, True
    data: bytes


class Ok(Message, frozen=True):
    KIND = 0x80


class Info(Message, frozen=True):
    KIND, LAYOUT, TAIL = 0x81, "<BBHIIf", True
    version: int
    capabilities: int
    max_body: int
    max_symbols: int
    turnaround_us: int
    sample_rate_hz: float
    name: bytes


class Outcome(Message, frozen=True):
    KIND, LAYOUT = 0x87, "<IBffff"
    tag: int
    state: int
    share: float
    clipped: float
    stray: float
    offset_hz: float


class Block(Message, frozen=True):
    KIND, LAYOUT, TAIL = 0x88, "<f", True
    scale: float
    pairs: bytes


class Echoed(Message, frozen=True):
    KIND, TAIL = 0x89, True
    data: bytes


class Error(Message, frozen=True):
    KIND, LAYOUT, TAIL = 0xFF, "<B", True
    fault: int
    text: bytes = b""


KINDS: dict[int, type[Message]] = {kind.KIND: kind for kind in Message.__subclasses__()}


def to_frame(message: Message, sequence: int) -> Frame:
    fields = list(msgspec.structs.astuple(message))
    tail = fields.pop() if message.TAIL else b""
    return Frame(message.KIND, sequence, struct.pack(message.LAYOUT, *fields) + tail)


def from_frame(frame: Frame) -> Message:
    """Raises ValueError for an unknown kind, a wrong length or a non-finite number."""
    kind = KINDS.get(frame.kind)
    if kind is None:
        raise ValueError(f"unknown kind 0x{frame.kind:02x}")
    size = struct.calcsize(kind.LAYOUT)
    if len(frame.body) < size or (len(frame.body) > size and not kind.TAIL):
        raise ValueError(f"{kind.__name__.upper()} has the wrong length")
    fields = struct.unpack_from(kind.LAYOUT, frame.body)
    if not all(map(math.isfinite, fields)):
        raise ValueError(f"{kind.__name__.upper()} holds a number that is not finite")
    return kind(*fields, *([frame.body[size:]] if kind.TAIL else []))
