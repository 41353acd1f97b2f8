"""The real driver against the real gateware."""

import os
import time
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
import serial
from rig import (
    DESIGNS,
    Cable,
    FrameCorruptor,
    assert_same_run,
    get_board_design,
    sample_readings,
    serve_on_pseudo_terminal,
)
from rig import host_clock as host_clock
from sklearn.datasets import load_iris
from sklearn.naive_bayes import GaussianNB
from support import requires_verilator

import bm1gen
from bm1gen.compiler.connection import ConnectedDesign
from bm1gen.errors import InputError
from bm1gen.link import ports, virtual
from bm1gen.link.host import Connection
from bm1gen.link.protocol import REPLY, Command, Frame, FrameDecoder
from bm1gen.link.session import DesignMismatchError, LinkError, LinkTimeoutError, PortError
from bm1gen.link.virtual import simulated_line

pytestmark = pytest.mark.filterwarnings("ignore::bm1gen.errors.Bm1genWarning")


def open_line(kind):
    return simulated_line(get_board_design(kind).spec, "verilator")


def read_until_idle(line):
    received = line.step()
    while not line.idle:
        received += line.step()
    return received


@requires_verilator
@pytest.mark.parametrize("kind", DESIGNS)
def test_virtual_board_matches_simulator(kind):
    design = get_board_design(kind)
    X = sample_readings(design, 400)
    lengths = [150, 250] if kind == "filter" else None
    with open_line(kind) as line, serve_on_pseudo_terminal(line) as port, bm1gen.connect(design, port) as board:
        assert_same_run(board.run(X, lengths), design.run(X, lengths))
        assert board.predict(X, lengths).tolist() == design.predict(X, lengths).tolist()
        np.testing.assert_array_equal(board.predict_proba(X[:1]), design.predict_proba(X[:1]))
        assert len(board.run(X[:0])) == len(board.predict(X[:0])) == 0
    assert kind != "paper" or None in design.predict(X).tolist()


def test_amaranth_backend_works_with_minimum_slot_size(monkeypatch):
    monkeypatch.setattr(virtual, "BUFFER_BYTES", 2)  # a slot grows to hold one record, so settings take many frames
    design = get_board_design("filter")
    X = sample_readings(design, 12)
    with simulated_line(design.spec, "amaranth") as line, serve_on_pseudo_terminal(line) as port:
        with bm1gen.connect(design, port) as board:
            assert_same_run(board.run(X), design.run(X))


@requires_verilator
@pytest.mark.parametrize("kind", ["log", "filter"])
@pytest.mark.parametrize("baud_error", [0.98, 1.02])
def test_corrupted_frames_cause_no_wrong_answer(kind, baud_error):
    """With flips injected, one observation fed twice would change all of the filter's later answers."""
    design, corruptor = get_board_design(kind), FrameCorruptor(0.25, seed=round(100 * baud_error))
    with open_line(kind) as line:
        line.period /= baud_error
        board = Connection(design, Cable(line, corruptor, corruptor), timeout=60)
        for seed in range(1000):
            X = sample_readings(design, 1 + seed * 37 % 300, seed)
            assert_same_run(board.run(X), design.run(X))
            assert board.predict(X).tolist() == design.predict(X).tolist()
            if corruptor.count >= 1000:
                break
    assert corruptor.count >= 1000 and board.session.retries > 200


@requires_verilator
def test_tags_wrap_around_in_long_sequence():
    design = get_board_design("filter")
    X = sample_readings(design, 700)
    with open_line("filter") as line:
        board = Connection(design, Cable(line, to_host=FrameCorruptor(0.3, seed=1)))
        board.session._tag = 0xFF00
        assert_same_run(board.run(X), design.run(X))
    assert board.session._position < 0xFF00


@requires_verilator
def test_filter_resumes_and_accepts_new_flip_rates():
    design = get_board_design("filter")
    X, fault_free = sample_readings(design, 300), bm1gen.compile("sticky", flip_rates=0, accuracy=0.99)
    with open_line("filter") as line:
        board = ConnectedDesign(design, line)
        with pytest.raises(InputError, match="no finished run"):
            board.resume(X)
        parts = [board.run(X[:100]), board.resume(X[100:101]), board.resume(X[101:])]
        assert np.vstack([part.llr for part in parts]).tolist() == design.run(X).llr.tolist()
        board.set_flip_rates(0)
        assert board.run(X).llr.tolist() == fault_free.run(X).llr.tolist() != design.run(X).llr.tolist()
        assert_same_run(Connection(fault_free, line).run(X), fault_free.run(X))  # other rates are the same bitstream


@requires_verilator
def test_power_loss_mid_sequence_causes_no_wrong_answer():
    design = get_board_design("filter")
    X, frames = sample_readings(design, 1000), []
    with open_line("filter") as line, open_line("filter") as power_cycled:

        def swap(frame):
            frames.append(frame)
            cable.line = power_cycled if len(frames) > 6 else line
            return frame

        board = Connection(design, cable := Cable(line, to_host=swap))
        with pytest.raises(LinkError, match="may have been reset"):
            board.run(X)
        received = board.received()
        assert 0 < len(received) < len(X)
        assert_same_run(received, design.run(X[: len(received)]))
        with pytest.raises(InputError, match="no finished run"):
            board.resume(X)
        assert_same_run(board.run(X), design.run(X))


@requires_verilator
def test_filter_ignores_invalid_positions():
    with open_line("filter") as line:

        def get_reply_size(command, tag, count=0):
            line.write(Frame(command, tag, bytes(count)).encode())
            (reply,) = FrameDecoder(300).feed(read_until_idle(line))
            assert (reply.command, reply.tag) == (command | REPLY, tag)
            return len(reply.payload)

        assert get_reply_size(Command.BEST, 0, 3) == 0  # before any restart
        assert get_reply_size(Command.RESTART, 1000) == get_reply_size(0x55, 7, 20) == 0
        assert get_reply_size(Command.BEST, 1001, 3) == 0  # a gap
        assert get_reply_size(Command.BEST, 1000, 200) == get_reply_size(Command.BEST, 1100, 200) == 200
        assert get_reply_size(Command.BEST, 1300 - 255, 1) == 1
        assert get_reply_size(Command.BEST, 1300 - 256, 1) == 0  # forgotten


@requires_verilator
@pytest.mark.parametrize("kind", ["lanes", "bm1", "filter"])
def test_any_request_with_valid_crc_gets_one_reply(kind):
    design, rng = get_board_design(kind), np.random.default_rng(0)
    with open_line(kind) as line:
        for _ in range(150):
            request = Frame(int(rng.choice([*range(8), 0x82])), int(rng.integers(4)), rng.bytes(rng.integers(20)))
            line.write(request.encode())
            (reply,) = FrameDecoder(9999).feed(read_until_idle(line))
            assert reply.is_reply_to(request)
        X = sample_readings(design, 20)
        assert_same_run(Connection(design, line).run(X), design.run(X))


@requires_verilator
def test_host_connects_after_truncated_frame():
    design = get_board_design("lanes")
    X = sample_readings(design, 20)
    with open_line("lanes") as line, serve_on_pseudo_terminal(line) as port:
        with serial.Serial(port) as killed:
            request = Frame(Command.POSTERIOR, 0, bytes(240)).encode()
            killed.write(request * 2 + request[:50] + b"\x7d")
        with bm1gen.connect(design, port) as board:
            assert_same_run(board.run(X), design.run(X))


@requires_verilator
def test_other_design_is_rejected_and_port_is_released():
    with open_line("log") as line, serve_on_pseudo_terminal(line) as port:
        with pytest.raises(DesignMismatchError, match="holds another design"):
            bm1gen.connect(get_board_design("paper"), port)
        with bm1gen.connect(get_board_design("log"), port), pytest.raises(PortError, match="another program"):
            bm1gen.connect(get_board_design("log"), port)


@requires_verilator
def test_other_protocol_version_is_rejected():
    def set_newer_version(wire):
        (frame,) = FrameDecoder(99).feed(wire)
        return frame._replace(payload=b"\x02").encode()

    with open_line("log") as line, pytest.raises(LinkError, match="version 2"):
        Connection(get_board_design("log"), Cable(line, to_host=set_newer_version)).run(
            sample_readings(get_board_design("log"), 1)
        )


@requires_verilator
def test_timeout_preserves_received_labels():
    design, replies = get_board_design("log"), iter(range(3))
    X = sample_readings(design, 2000)
    with open_line("log") as line:
        board = Connection(design, Cable(line, to_host=lambda frame: frame * (next(replies, None) is not None)), 2)
        with pytest.raises(LinkTimeoutError, match="no answer for 2 s"):
            board.predict(X)
    labels = board.received().labels.tolist()
    assert 0 < len(labels) < len(X) and labels == design.predict(X[: len(labels)]).tolist()


@pytest.mark.parametrize("kind", ["echo", "noise", "flags"])
def test_port_without_board_times_out(kind):
    written, rng = [], np.random.default_rng(0)
    reads = {
        "echo": lambda: written.pop() if written else b"",
        "noise": lambda: rng.bytes(50),
        "flags": lambda: b"\x7e",
    }
    port = SimpleNamespace(in_waiting=0, write=written.append, read=lambda size: reads[kind]())
    with pytest.raises(LinkTimeoutError):
        Connection(get_board_design("log"), port, timeout=0.1).run(sample_readings(get_board_design("log"), 1))


@requires_verilator
def test_stalled_simulator_causes_no_timeout():
    def delay_frame(frame):
        time.sleep(0.3)
        return frame

    design = get_board_design("log")
    X = sample_readings(design, 2)
    with open_line("log") as line, serve_on_pseudo_terminal(Cable(line, to_host=delay_frame)) as port:
        with bm1gen.connect(design, port, baud=115_200, timeout=0.2) as board:
            assert_same_run(board.run(X), design.run(X))


@contextmanager
def open_silent_terminal():
    ends = os.openpty()
    yield os.ttyname(ends[1])
    for end in ends:
        os.close(end)


def test_silent_or_missing_port_raises(tmp_path):
    with open_silent_terminal() as port, pytest.raises(LinkTimeoutError, match="bm1gen flash"):
        bm1gen.connect(get_board_design("log"), port, timeout=0.3)
    with pytest.raises(PortError, match="no such port"):
        bm1gen.connect(get_board_design("log"), tmp_path / "absent")
    with pytest.raises(InputError, match="must be positive"):
        bm1gen.connect(get_board_design("log"), tmp_path / "absent", timeout=float("nan"))


@requires_verilator
def test_unplugged_board_raises():
    design = get_board_design("log")
    with open_line("log") as line, serve_on_pseudo_terminal(line) as port:
        board = bm1gen.connect(design, port)
    with board, pytest.raises(LinkError, match="unplugged"):
        board.run(sample_readings(design, 1))


@requires_verilator
def test_baud_rate_is_detected(monkeypatch):
    design, write = get_board_design("log"), serial.Serial.write
    monkeypatch.setattr(
        serial.Serial, "write", lambda port, data: write(port, data if port.baudrate == 1e6 else b"\xf0")
    )
    with open_line("log") as line, serve_on_pseudo_terminal(line) as port, bm1gen.connect(design, port) as board:
        assert board.session.port.baudrate == 1_000_000


def test_port_detection_requires_unique_match(monkeypatch):
    def find_among(*listed):
        fields = ("device", "vid", "pid", "location")
        entries = [SimpleNamespace(serial_number=None, **dict(zip(fields, entry, strict=True))) for entry in listed]
        monkeypatch.setattr(ports.list_ports, "comports", lambda: entries)
        return ports.find_port()

    programmer, uart = ("A", 0x0403, 0x6010, "1-2:1.0"), ("B", 0x0403, 0x6010, "1-2:1.1")
    single, printer, built_in = ("C", 0x0403, 0x6015, "1-3:1.0"), ("D", 0x2341, 0x0043, "1-4"), ("E", None, None, None)
    assert find_among(programmer, uart, printer, built_in) == "B"
    assert find_among(single, built_in) == "C"
    with pytest.raises(PortError, match=r"several.*\(B, C\)"):
        find_among(programmer, uart, single)
    with pytest.raises(PortError, match="other USB ports: D"):
        find_among(printer, built_in)


@requires_verilator
def test_line_utilization_exceeds_80_percent():
    X, y = load_iris(return_X_y=True)
    design, X = bm1gen.compile(GaussianNB().fit(X, y), engine="log"), np.tile(X, (10, 1))
    with simulated_line(design.spec, "verilator") as line:
        assert Connection(design, line).predict(X).tolist() == design.predict(X).tolist()
    clocks_for_readings = len(X) * -(-sum(design.spec.code_widths) // 8) * 10 * 3
    assert 0.8 < clocks_for_readings / line.clocks < 1


def test_external_random_source_is_rejected():
    design = bm1gen.compile(
        "weather", engine="bm1", rng="external", random_bits=np.random.default_rng(0).bytes(1 << 19)
    )
    with pytest.raises(InputError, match="no pins for"), simulated_line(design.spec):
        pass
    with pytest.raises(InputError, match="no pins for"):
        design.build("icebreaker")
