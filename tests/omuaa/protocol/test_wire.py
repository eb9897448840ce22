import contextlib

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from omuaa.learning.scoring import Score
from omuaa.protocol import wire
from omuaa.protocol.air import Burst
from omuaa.protocol.rounds import Report, ScoreReply
from omuaa.protocol.wire import BadMessageError, Reassembler

TOPIC = "omuaa/fleet/uplink/pi/burst"


def burst(size=8, **changes):
    symbols = np.random.default_rng(size).normal(size=2 * size).astype("f4").view("c8")
    fields = {"device": "pi", "run": "r", "round": 1, "attempt": 2, "weight": 0.5}
    return Burst(**{"symbols": symbols, **fields, **changes})


def receive(payloads, kind=Burst, reassembler=None):
    reassembler = reassembler or Reassembler()
    *_, message = (reassembler.decode(kind, TOPIC, payload) for payload in payloads)
    return message


@pytest.mark.parametrize("size", [0, 1, 7840, 8180, 8192, 500_000])
def test_arrays_survive_and_no_packet_nears_a_brokers_limit(size):
    payloads = list(wire.encode(burst(size)))
    assert max(map(len, payloads)) < 66_000
    assert np.array_equal(receive(payloads).symbols, burst(size).symbols)


def test_an_array_is_its_raw_little_endian_bytes():
    (payload,) = wire.encode(burst(symbols=np.array([1 + 2j], "c8")))
    assert payload.startswith(b"OM\x04\x00")
    assert bytes.fromhex("0000803f00000040") in payload


@given(st.lists(st.tuples(st.sampled_from([0, 1]), st.integers(0, 3)), max_size=14))
def test_chunks_in_any_order_give_a_whole_message_or_none(order):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(wire, "CHUNK_BYTES", 24)
        sent = [burst(8, round=1), burst(8, round=2, symbols=-burst(8).symbols)]
        chunks = [list(wire.encode(message, serial)) for serial, message in enumerate(sent)]
        reassembler = Reassembler()
        for serial, index in order:
            with contextlib.suppress(BadMessageError):
                if got := reassembler.decode(Burst, TOPIC, chunks[serial][index]):
                    assert np.array_equal(got.symbols, sent[got.round - 1].symbols)
        assert receive(chunks[0], reassembler=reassembler).round == 1


@pytest.mark.filterwarnings("ignore:overflow")
@given(st.data())
def test_damaged_bytes_give_a_sound_message_or_a_clean_refusal(data):
    payload = bytearray(*wire.encode(burst()))
    for _ in range(data.draw(st.integers(1, 4))):
        start = data.draw(st.integers(0, len(payload)))
        payload[start : start + data.draw(st.integers(0, 6))] = data.draw(st.binary(max_size=6))
    with contextlib.suppress(BadMessageError):
        if message := receive([payload]):
            assert np.isfinite(message.symbols).all()
            assert 0 <= message.weight <= 1


@pytest.mark.parametrize("bad", [float("nan"), float("inf"), -float("inf")])
def test_no_number_may_be_non_finite(bad):
    names = ["loss", "update_rms", "gain", "budget_mw", "demand", "power", "queue", "step_s"]
    report = Report(device="pi", run="r", round=1, attempt=1, sent=True, **dict.fromkeys(names, 1))
    assert receive(wire.encode(report), Report).queue == 1
    damaged = [msgspec.structs.replace(report, **{name: bad}) for name in names]
    damaged += [burst(weight=bad), burst(symbols=np.array([1, bad], "c8"))]
    for field in ("mean", "variation", "error"):
        score = Score(**{field: bad})
        damaged.append(ScoreReply(device="pi", run="r", round=1, score=score, unseen=True))
    for message in damaged:
        with pytest.raises(BadMessageError):
            receive(wire.encode(message), type(message))


def test_a_device_cannot_speak_as_another():
    with pytest.raises(BadMessageError, match="other than its topic"):
        receive(wire.encode(burst(device="another")))


def test_another_wire_version_is_named():
    (payload,) = wire.encode(burst())
    with pytest.raises(BadMessageError, match="wire version 9"):
        receive([payload[:2] + b"\x09" + payload[3:]])


def test_deep_nesting_is_refused():
    (payload,) = wire.encode(burst())
    with pytest.raises(BadMessageError):
        receive([payload[:12] + b"\x97" + payload[13:] + b"\x91" * 60_000])
