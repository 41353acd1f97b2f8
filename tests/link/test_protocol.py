import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT

from bm1gen.blocks.spec import Spec
from bm1gen.link.protocol import Command, Frame, FrameDecoder, WireFormat
from bm1gen.model.scales import Levels

escape_heavy_bytes = st.lists(st.sampled_from([0x7E, 0x7D, 0x5E, 0x5D]) | st.integers(0, 255), max_size=40).map(bytes)
frames = st.builds(Frame, st.integers(0, 255), st.sampled_from([0, 0x7E7D, 0x5E7D, 0xFFFF]), escape_heavy_bytes)


def test_frame_crc_matches_crc32_check_value():
    assert Frame(ord("1"), 0x3332, b"456789").encode() == b"\x7e123456789\x26\x39\xf4\xcb\x7e"


def test_flags_and_escapes_are_escaped():
    assert Frame(2, 0x7D7E, b"\x7d\x5e").encode().startswith(bytes.fromhex("7e 02 7d5e 7d5d 7d5d 5e"))


@settings(max_examples=300)
@given(st.lists(st.tuples(escape_heavy_bytes, frames), max_size=4), st.integers(1, 50))
def test_decoder_finds_frames_among_garbage(parts, chunk):
    stream, decoder = b"".join(garbage + frame.encode() for garbage, frame in parts), FrameDecoder(40)
    decoded = [frame for start in range(0, len(stream), chunk) for frame in decoder.feed(stream[start : start + chunk])]
    assert [frame for frame in decoded if frame] == [frame for _, frame in parts]


@given(frames)
def test_single_bit_flip_yields_no_frame(frame):
    sent = int.from_bytes(frame.encode())
    for bit in range(8 * len(frame.encode())):
        assert not any(FrameDecoder(40).feed((sent ^ 1 << bit).to_bytes(len(frame.encode()))))


def test_decoder_buffer_is_bounded():
    decoder = FrameDecoder(10)
    for _ in range(100):
        assert decoder.feed(bytes(1000)) == []
    assert len(decoder._buffer) < 100
    assert decoder.feed(Frame(1, 2).encode()) == [None, Frame(1, 2)]


@pytest.mark.parametrize("width, lanes, is_signed", [(1, 9, False), (8, 1, True), (13, 3, True), (59, 4, False)])
def test_answers_are_read_from_packed_beats(width, lanes, is_signed):
    class Shaped(Spec, frozen=True):
        hypothesis_count, max_latency_cycles, value_width, values_per_beat, signed = 70, 300, width, lanes, is_signed

    rng, beats = np.random.default_rng(width), -(-70 // lanes)
    values = rng.integers(1 << width, size=(beats, lanes)) - is_signed * (1 << width - 1)
    words = [sum(int(value) % (1 << width) << lane * width for lane, value in enumerate(beat)) for beat in values]
    payload = b"".join(word.to_bytes(-(-width * lanes // 8), "little") for word in words) + b"\x16\x01\x2c\x01"
    answers = WireFormat(Shaped((Levels(0, 1, 2),)).interface).decode_answers(Command.POSTERIOR, payload * 2)
    assert answers.values.tolist() == [values.ravel()[:70].tolist()] * 2
    assert (answers.best.tolist(), answers.status.tolist(), answers.cycles.tolist()) == ([69] * 2, [2] * 2, [300] * 2)


def test_manual_lists_all_command_numbers():
    listed = re.findall(r"^\| (\d) \| `(\w+)`", (ROOT / "docs" / "protocol.md").read_text(), re.MULTILINE)
    assert {name: int(number) for number, name in listed} == {command.name: command.value for command in Command}
