"""Messages as topics and bytes. See docs/protocol.md.

A payload is a fixed header and one chunk of a MessagePack body, in which each array is an
extension value that holds its raw little-endian bytes.
"""

import math
import struct
from collections.abc import Iterator
from enum import StrEnum
from functools import cache, lru_cache
from typing import Any, ClassVar

import msgspec
import numpy as np

from omuaa.arrays import Array

VERSION = 4
# A chunk that arrives is a sign of life, so even a thin link must carry one every few seconds.
CHUNK_BYTES = 2**16
MAX_CHUNKS = 4096
_MAX_PARTIAL_BYTES = 2 * 2**30

_MAGIC = b"OM"
_HEADER = struct.Struct("<2sHIHH")  # magic, version, the sender's serial number, chunk, chunks
_DTYPES = tuple(map(np.dtype, ("<f4", "<c8", "<i8")))
_INTEGERS = 2
_CODES = {dtype: code for code, dtype in enumerate(_DTYPES)}


class BadMessageError(Exception):
    """The message is dropped and counted."""


class OtherVersionError(BadMessageError):
    """The sender runs a release that cannot train with this one."""

    def __init__(self, version: int) -> None:
        super().__init__(
            f"it has wire version {version}, and this is {VERSION}. Install one omuaa release on "
            "every machine"
        )
        self.version = version


class Lane(StrEnum):
    """Who may send a message, and to whom. A broker's ACL grants whole lanes."""

    BROADCAST = "broadcast"  # server to every device
    TO_DEVICE = "to-device"  # server to one device
    TO_SERVER = "to-server"  # one device to the server
    UPLINK = "uplink"  # one device to the channel service
    DOWNLINK = "downlink"  # the channel service to one device
    TO_AIR = "to-air"  # server to the channel service
    FROM_AIR = "from-air"  # the channel service to the server


class Message(msgspec.Struct, frozen=True, kw_only=True, eq=False):
    """One with no lane stays in its process. One with a `device` field has that in its topic."""

    lane: ClassVar[Lane | None] = None


@lru_cache(maxsize=4096)
def topic(fleet: str, kind: type[Message], device: str) -> str:
    """omuaa/FLEET/LANE/DEVICE/KIND, with "-" for no device."""
    level = device if "device" in kind.__struct_fields__ else "-"
    return f"omuaa/{fleet}/{kind.lane}/{level}/{kind.__name__.lower()}"


def expect(array: Array, dtype: type[np.generic], size: int, what: str) -> None:
    if array.dtype != dtype or array.size != size:
        raise BadMessageError(
            f"{what} has {array.size} values of {array.dtype}, not {size} of {np.dtype(dtype)}"
        )


def _pack_array(value: Array) -> msgspec.msgpack.Ext:
    return msgspec.msgpack.Ext(_CODES[value.dtype], value.ravel().view(np.uint8).data)


def _unpack_array(code: int, data: memoryview) -> Array:
    if not 0 <= code < len(_DTYPES):
        raise ValueError(f"unknown array type {code}")
    # The copy aligns it, and frees it from the packet.
    values: Array = np.frombuffer(data, _DTYPES[code]).copy()
    reals = values.view("<f4")
    # One dot product clears nearly every array; only a huge sum needs a closer look.
    if code != _INTEGERS and not math.isfinite(reals.dot(reals)) and not np.isfinite(reals).all():
        raise ValueError("an array is not finite")
    return values


@cache
def _decoder(kind: type[Message]) -> "msgspec.msgpack.Decoder[Any]":
    return msgspec.msgpack.Decoder(kind, ext_hook=_unpack_array)


def encode(message: Message, serial: int = 0) -> Iterator[bytes]:
    """The message's payloads, in order. Arrays arrive flat."""
    body = memoryview(msgspec.msgpack.encode(message, enc_hook=_pack_array))
    chunks = -(-len(body) // CHUNK_BYTES)
    for index in range(chunks):
        header = _HEADER.pack(_MAGIC, VERSION, serial % 2**32, index, chunks)
        yield header + body[index * CHUNK_BYTES : (index + 1) * CHUNK_BYTES]


class Reassembler:
    """MQTT keeps one sender's order on one topic, so a gap means that the message is lost."""

    def __init__(self) -> None:
        self._partial: dict[str, tuple[int, int, bytearray]] = {}
        self._held_bytes = 0

    def decode(self, kind: type[Message], topic: str, payload: bytes | bytearray) -> Message | None:
        """The message, or None while chunks of it are still to come."""
        body = self._join(topic, payload)
        if body is None:
            return None
        try:
            message: Message = _decoder(kind).decode(body)
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            raise BadMessageError(str(error)) from error
        if getattr(message, "device", "-") != topic.split("/")[3]:
            raise BadMessageError("it names a device other than its topic's")
        return message

    def _join(self, topic: str, payload: bytes | bytearray) -> memoryview | None:
        if not _HEADER.size < len(payload) <= _HEADER.size + CHUNK_BYTES:
            raise BadMessageError(f"{len(payload)} bytes are not an omuaa message")
        magic, version, serial, index, chunks = _HEADER.unpack_from(payload)
        if magic != _MAGIC:
            raise BadMessageError("it is not an omuaa message")
        if version != VERSION:
            raise OtherVersionError(version)
        chunk = memoryview(payload)[_HEADER.size :]
        if chunks == 1:
            return chunk
        *expected, body = self._partial.pop(topic, (serial, 0, bytearray()))
        self._held_bytes -= len(body)
        if index == 0:
            body = bytearray()
        elif expected != [serial, index]:
            raise BadMessageError("a chunk before it was lost")
        if not index < chunks <= MAX_CHUNKS or self._held_bytes > _MAX_PARTIAL_BYTES:
            raise BadMessageError("it is larger than the limit")
        body += chunk
        if index + 1 == chunks:
            return memoryview(body)
        self._partial[topic] = serial, index + 1, body
        self._held_bytes += len(body)
        return None
