import zlib
from fractions import Fraction

import numpy as np
import pytest
from amaranth.hdl import Assert, Fragment, Module, Signal
from amaranth.sim import Simulator
from formal import prove

from bm1gen.errors import InputError
from bm1gen.fpga.board import list_board_names, load_board
from bm1gen.fpga.platform import get_clock_hz
from bm1gen.link.framing import FrameChecker, FrameReceiver, FrameSender
from bm1gen.link.protocol import ESCAPE, FLAG, Frame
from bm1gen.link.uart import UartReceiver, UartTransmitter, compute_bit_period

SLOT = 16


def simulate(design, run_testbench, *background):
    simulator = Simulator(design)
    simulator.add_clock(1e-6)
    simulator.add_testbench(run_testbench)
    for process in background:
        simulator.add_testbench(process, background=True)
    simulator.run()


def make_escape_heavy_bytes(rng, max_size):
    size = rng.integers(max_size + 1)
    return bytes(
        np.where(rng.random(size) < 0.4, rng.choice([0x7E, 0x7D, 0x5E], size), rng.integers(256, size=size)).tolist()
    )


def receive_frames(stream, hold_until=0):
    """Return the frames that a receiver emits for `stream`, with `ready` low until byte `hold_until`."""
    receiver, frames, sent = FrameReceiver(SLOT), [b""], []

    async def send(ctx):
        for byte in stream + bytes([FLAG]) * 4 * SLOT:
            ctx.set(receiver.tokens.ready, len(sent) >= hold_until)
            sent.append(byte)
            ctx.set(receiver.bytes.payload, byte)
            ctx.set(receiver.bytes.valid, 1)
            await ctx.tick()
            ctx.set(receiver.bytes.valid, 0)
            await ctx.tick().repeat(2)

    async def collect(ctx):
        async for _, _, valid, ready, token in ctx.tick().sample(
            receiver.tokens.valid, receiver.tokens.ready, receiver.tokens.payload
        ):
            if valid and ready and token.end:
                frames.append(b"")
            elif valid and ready:
                frames[-1] += bytes([token.byte])

    simulate(receiver, send, collect)
    return [Frame(body[0], int.from_bytes(body[1:3], "little"), body[3:]) for body in frames[:-1]]


def test_receiver_emits_only_valid_frames():
    rng, stream, valid_frames = np.random.default_rng(0), b"", []
    for _ in range(200):
        frame = Frame(int(rng.integers(256)), int(rng.choice([5, 0x7D7E])), make_escape_heavy_bytes(rng, SLOT - 5))
        wire, kind = bytearray(frame.encode()), rng.integers(6)
        if kind == 0:
            wire[rng.integers(1, len(wire) - 1)] ^= 1 << rng.integers(8)
        elif kind == 1:
            del wire[rng.integers(1, len(wire) - 1) :]
        elif kind == 2:
            wire.insert(-1, ESCAPE)
        elif len(frame.payload) + 7 <= SLOT:
            valid_frames.append(frame)
        stream += make_escape_heavy_bytes(rng, 5) + wire
    assert len(valid_frames) > 50
    assert receive_frames(stream) == valid_frames


@pytest.mark.parametrize("body", [b"", b"\x01", b"\x01\x02"])
def test_frame_with_valid_crc_and_short_header_is_dropped(body):
    runt = b"\x7e" + body + zlib.crc32(body).to_bytes(4, "little")
    assert receive_frames(runt + Frame(1, 2).encode()) == [Frame(1, 2)]


def test_oversized_frame_is_dropped():
    max_frame = Frame(1, 2, bytes(SLOT - 7))
    assert receive_frames(max_frame.encode()[:-1] + b"more" + max_frame.encode()) == [max_frame]


def test_frame_is_dropped_when_slots_are_full():
    frames = [Frame(2, tag, bytes([tag]) * 8) for tag in range(5)]
    stream = b"".join(frame.encode() for frame in frames[:4]) + b"\x7e" * 30 + frames[4].encode()
    assert receive_frames(stream, hold_until=3 * 17 + 2) == [frames[0], frames[1], frames[4]]


def test_sender_matches_host_encoding_under_stalls():
    rng, sender, wire = np.random.default_rng(1), FrameSender(), bytearray()
    frames = [Frame(0x82, 0x7D7E, make_escape_heavy_bytes(rng, 6)) for _ in range(120)]

    async def send_tokens(ctx):
        for frame in frames:
            for byte in [0x82, 0x7E, 0x7D, *frame.payload, None]:
                ctx.set(sender.tokens.payload, {"byte": byte or 0, "end": byte is None})
                ctx.set(sender.tokens.valid, 1)
                await ctx.tick().until(sender.tokens.ready)
                ctx.set(sender.tokens.valid, 0)
        await ctx.tick().repeat(30)

    async def collect(ctx):
        async for _, _, valid, ready, byte in ctx.tick().sample(
            sender.bytes.valid, sender.bytes.ready, sender.bytes.payload
        ):
            wire.extend([byte] * (valid & ready))
            ctx.set(sender.bytes.ready, rng.random() < 0.6)

    simulate(sender, send_tokens, collect)
    assert wire == b"".join(frame.encode() for frame in frames)


def iter_registers(fragment):
    for statement in fragment.statements.get("sync", []):
        yield from statement._lhs_signals()
    for part, *_ in fragment.subfragments:
        yield from iter_registers(part)


@pytest.mark.parametrize("marker, resynchronises", [(FLAG, True), (ESCAPE, False)])
def test_proof_that_flag_resets_all_registers(marker, resynchronises):
    m, checker, after_marker = Module(), FrameChecker(SLOT), Signal()
    m.submodules.checker = fragment = Fragment.get(checker, None)
    state = list(iter_registers(fragment))
    assert "crc_reg" in [register.name for register in state]
    m.d.sync += after_marker.eq(checker.bytes.valid & (checker.bytes.payload == marker))
    with m.If(after_marker):
        m.d.sync += [Assert(register == register.init) for register in state]
    m.d.sync += Assert(~checker.write | (checker.length < SLOT) & ~checker.full)  # no other frame is overwritten
    assert prove(m, [checker.bytes.valid, checker.bytes.payload, checker.full]) == resynchronises


RATES = sorted({(get_clock_hz(board), board.uart.baud) for board in map(load_board, list_board_names())})


@pytest.mark.parametrize("clock, baud", [*RATES, (5e6, 1_000_000), (5.3e6, 1_000_000), (4e6, 1_000_000)])
@pytest.mark.parametrize("error", [0.98, 1.02])
def test_uart_receiver_tolerates_2_percent_baud_error(clock, baud, error):
    data = [0, 255, 0x55, 0x80, 0x7F, *np.random.default_rng(0).integers(256, size=int(300 * baud / clock)).tolist()]
    bits = [bit for byte in data for bit in (0, *(byte >> bit_index & 1 for bit_index in range(8)), 1)] + [1] * 3
    receiver, actual = UartReceiver(compute_bit_period(clock, baud)), []

    async def run_testbench(ctx):
        for time in np.arange(0, len(bits), baud * error / clock):
            ctx.set(receiver.rx, bits[int(time)])
            *_, valid, byte = await ctx.tick().sample(receiver.bytes.valid, receiver.bytes.payload)
            actual.extend([byte] * valid)

    simulate(receiver, run_testbench)
    assert actual == data


@pytest.mark.parametrize("period", [Fraction(3), Fraction(25, 3)])
def test_uart_transmitter_jitter_is_below_one_clock(period):
    transmitter, levels = UartTransmitter(period), []

    async def run_testbench(ctx):
        ctx.set(transmitter.bytes.payload, 0x55)  # an edge at every bit
        ctx.set(transmitter.bytes.valid, 1)
        for _ in range(int(100 * period)):
            levels.append((await ctx.tick().sample(transmitter.tx))[-1])

    simulate(transmitter, run_testbench)
    edges = np.flatnonzero(np.diff(levels))
    assert len(edges) == 100
    assert np.abs(edges - edges[0] - np.arange(100) * float(period)).max() < 1


def test_baud_rate_without_margin_is_rejected():
    with pytest.raises(InputError, match="too fast for a clock of 25 MHz"):
        compute_bit_period(25e6, 6_000_000)
