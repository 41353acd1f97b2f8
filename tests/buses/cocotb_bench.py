"""Runs inside the simulator, with each wrapper in cases.json as a top module. It relies only on the manual."""

import itertools
import json
import logging
import os
import random
from pathlib import Path

import cocotb
from cocotb.clock import Clock
from cocotb.triggers import ClockCycles, RisingEdge, Timer
from cocotbext.axi import AxiLiteBus, AxiLiteMaster, AxiResp, AxiStreamBus, AxiStreamSink, AxiStreamSource
from cocotbext.wishbone.driver import WBOp, WishboneMaster

BUS, CASES = os.environ["BUS"], json.loads(Path("cases.json").read_text())
PIPELINED = BUS == "wishbone-pipelined"
VERSION, ID_LOW, ID_HIGH, TABLES, STATE, VALUE, IRQ_ENABLE, RESET = range(0, 32, 4)
INPUT, ASK, ASK_VALUES, SET_ADDRESS, SET_VALUE = range(32, 52, 4)
ROOM, HAS_VALUE, FAULT, DONE = (1 << bit for bit in range(28, 32))
BAD_WRITE, NO_ROOM, WRONG_LENGTH, CUT_SHORT = 1, 2, 3, 4
CLOCK_AND_RESET = {"wishbone": ("wb_clk_i", "wb_rst_i"), "spi": ("clk", "rst"), "axi": ("aclk", "aresetn")}
PERIOD = 10_000  # ps
rng = random.Random(1)


def generate_pauses(probability):
    return (rng.random() < probability for _ in itertools.count())


async def start(name, make):
    dut = cocotb.tops[CASES[name]["top"]]
    logging.getLogger(f"cocotb.{dut._name}").setLevel(logging.ERROR)
    clock, reset = CLOCK_AND_RESET[BUS.split("-")[0]]
    clock, reset, active = dut[clock], dut[reset], reset != "aresetn"
    reset.value = active
    Clock(clock, PERIOD, "ps", impl="gpi").start(start_high=False)
    await RisingEdge(clock)
    drivers = make(dut, clock)
    await ClockCycles(clock, 4)
    reset.value = not active
    await RisingEdge(clock)
    return drivers


class AxiLite:
    def __init__(self, dut, clock):
        self.dut, self.clock = dut, clock
        self.master = master = AxiLiteMaster(AxiLiteBus.from_prefix(dut, "s_axi"), clock)
        writing, reading = master.write_if, master.read_if
        for channel in writing.aw_channel, writing.w_channel, writing.b_channel, reading.ar_channel, reading.r_channel:
            channel.set_pause_generator(generate_pauses(0.5))
        self.bad_accesses = [(self.write_partial_word, [BAD_WRITE]), (self.run_concurrent_accesses, [])]

    async def read(self, offset):
        return await self.master.read_dword(offset)

    async def write(self, offset, word):
        await self.master.write_dword(offset, word)

    async def write_partial_word(self):
        response = await self.master.write(INPUT + rng.randrange(2), bytes(rng.randint(1, 3)))
        assert response.resp == AxiResp.SLVERR

    async def run_concurrent_accesses(self):
        """Check that each response matches its own access."""
        offsets = [rng.choice([VERSION, 0x80]) for _ in range(6)]
        reads = [cocotb.start_soon(self.master.read(offset, 4)) for offset in offsets]
        enabled = (DONE | FAULT).to_bytes(4, "little")
        for write in [cocotb.start_soon(self.master.write(IRQ_ENABLE, enabled)) for _ in offsets]:
            assert (await write).resp == AxiResp.OKAY
        for offset, read in zip(offsets, reads, strict=True):
            response = await read
            assert (response.resp, any(response.data)) == ((AxiResp.SLVERR, False) if offset else (AxiResp.OKAY, True))


class Wishbone:
    def __init__(self, dut, clock):
        self.dut, self.clock = dut, clock
        pins = {name: f"{name}_i" for name in ("cyc", "stb", "we", "adr", "sel")}
        pins |= {"datwr": "dat_i", "datrd": "dat_o", "ack": "ack_o"}
        if PIPELINED:
            pins["stall"] = "stall_o"
        self.master = WishboneMaster(dut, "wb", clock, timeout=8, signals_dict=pins)
        self.bad_accesses = [(self.write_partial_word, [BAD_WRITE])] + [
            (self.drop, [CUT_SHORT, NO_ROOM, WRONG_LENGTH])
        ] * 3

    async def access(self, offset, word=None, sel=15):
        operation = WBOp(offset // 4, word, idle=rng.randrange(3), sel=sel, acktimeout=3)
        return (await self.master.send_cycle([operation]))[0].datrd.to_unsigned()

    read = write = access

    async def write_partial_word(self):
        await self.access(INPUT, 0, sel=rng.randrange(15))

    async def drop(self):
        dut, offset = self.dut, rng.choice([INPUT, ASK, VALUE, RESET])
        dut.wb_cyc_i.value = dut.wb_stb_i.value = 1
        dut.wb_adr_i.value, dut.wb_we_i.value, dut.wb_sel_i.value = offset // 4, offset != VALUE, 15
        await ClockCycles(self.clock, rng.randint(1, 2))
        (dut.wb_cyc_i if PIPELINED else rng.choice([dut.wb_cyc_i, dut.wb_stb_i])).value = 0
        for _ in range(3):
            await RisingEdge(self.clock)
            assert not dut.wb_ack_o.value
        dut.wb_cyc_i.value = dut.wb_stb_i.value = 0


class Spi:
    """A master with a clock of its own, from the stated limit to a third slower, in mode 0 or 3."""

    def __init__(self, dut, clock):
        self.dut, self.clock = dut, clock
        dut.spi_cs_n.value, dut.spi_sck.value, dut.spi_mosi.value = 1, 0, 0
        self.bad_accesses = [(self.send_wrong_length, [CUT_SHORT])] * 3

    async def transfer_frame(self, sent, length=40):
        dut, received, idle_level = self.dut, 0, rng.randrange(2)
        half = Timer(4 * PERIOD + rng.choice([1, rng.randrange(PERIOD * 4 // 3)]), "ps")
        dut.spi_sck.value = idle_level
        await half
        dut.spi_cs_n.value = 0
        for bit in range(length):
            dut.spi_sck.value, dut.spi_mosi.value = 0, sent >> (39 - bit) % 40 & 1
            await half
            dut.spi_sck.value, received = 1, received << 1 | int(dut.spi_miso.value)
            await half
        dut.spi_sck.value, dut.spi_cs_n.value = idle_level, 1
        return received & 0xFFFFFFFF

    async def read(self, offset):
        return await self.transfer_frame(offset << 32 | rng.getrandbits(32))

    async def write(self, offset, word):
        await self.transfer_frame(offset + 2 << 32 | word)

    async def send_wrong_length(self):
        command = rng.choice([INPUT + 2, ASK + 2, RESET + 2, VALUE])
        await self.transfer_frame(command << 32, rng.choice([1, 7, 8, 39, 41, 64, 80, 104]))


MASTER = {"axi-lite": AxiLite, "wishbone": Wishbone, "wishbone-pipelined": Wishbone, "spi": Spi}.get(BUS)


async def poll(bus, offset, bits):
    while not (word := await bus.read(offset)) & bits:
        pass
    return word


async def send(bus, case, row, with_values, between=None):
    """Send an observation. `between` is awaited before a random word, or after the last."""
    count = case["words"]
    words = [beat >> 32 * word & 0xFFFFFFFF for beat in case["beats"][row] for word in range(count)]
    injection_index = rng.randint(0, len(words))
    for index, word in enumerate(words):
        if between and index == injection_index:
            await between()
        if case["takes_beats"] and index % count == 0:
            await poll(bus, STATE, ROOM | FAULT)
        await bus.write(INPUT if index < len(words) - 1 else ASK_VALUES if with_values else ASK, word)
    if between and injection_index == len(words):
        await between()


async def check_answer(bus, case, row, with_values):
    """Check the answer to `row`. All earlier rows must have been sent since the reset."""
    for index, expected in enumerate(case["values"][row] if with_values else []):
        pieces = [await poll(bus, VALUE, 1 << 31) for _ in range(0, case["value_width"], 30)]
        assert sum(piece % (1 << 30) << 30 * piece_index for piece_index, piece in enumerate(pieces)) == expected
        assert pieces[-1] >> 30 & 1 == (index == len(case["values"][row]) - 1)
    state = await poll(bus, STATE, DONE | FAULT)
    words = sum(map(len, case["beats"][: row + 1])) * case["words"]
    assert state == DONE | ROOM | words % 128 << 18 | case["status"][row] << 16 | case["best"][row]


async def reset_and_upload(bus, case):
    await bus.write(RESET, 0)
    for address, writes in itertools.groupby(case["upload"], lambda write: write[0]):
        await bus.write(SET_ADDRESS, address)
        for _, value in writes:
            await bus.write(SET_VALUE, value)


@cocotb.test(timeout_time=20, timeout_unit="ms", skip=not MASTER)
@cocotb.parametrize(name=list(CASES))
async def test_answers_match_simulator(dut, name):
    bus, case = await start(name, MASTER), CASES[name]
    assert f"{await bus.read(ID_HIGH):08x}{await bus.read(ID_LOW):08x}" == case["identity"]
    await reset_and_upload(bus, case)
    await bus.write(IRQ_ENABLE, DONE)
    assert await bus.read(TABLES) == case["tables"]
    assert not bus.dut.irq.value
    for row in range(len(case["best"])):
        await send(bus, case, row, with_values=row % 3 != 1)
        await check_answer(bus, case, row, row % 3 != 1)
        assert bus.dut.irq.value


@cocotb.test(timeout_time=50, timeout_unit="ms", skip=not MASTER)
@cocotb.parametrize(name=["log", "tracker"])
async def test_bad_access_is_harmless_or_faults(dut, name):
    bus, case = await start(name, MASTER), CASES[name]

    async def read_random_offset():
        await bus.read(rng.choice([RESET, INPUT, ASK, ASK_VALUES, 0x34, 0xFC]))
        assert await bus.read(VALUE) == 0

    async def write_invalid_offset():
        await bus.write(rng.choice([VERSION, STATE, VALUE, SET_VALUE, 0x60, 0xA4, 0xFC]), rng.getrandbits(32))

    async def check_fault(*causes):
        assert await bus.read(STATE) & 0xFE000000 in [FAULT | cause << 25 for cause in causes]
        assert (await bus.read(VALUE), bus.dut.irq.value) == (0, 1)
        await bus.write(RESET, 0)
        assert (await bus.read(STATE), bus.dut.irq.value) == (ROOM, 0)

    await bus.write(IRQ_ENABLE, DONE | FAULT)
    bad_accesses = [(read_random_offset, []), (write_invalid_offset, [BAD_WRITE]), *bus.bad_accesses]
    for bad_access, causes in bad_accesses * (1 if BUS == "spi" else 4):
        await send(bus, case, 0, False, between=bad_access)
        if not causes:
            await check_answer(bus, case, 0, False)
            await bus.write(RESET, 0)
        else:
            await check_fault(*causes)

    await send(bus, case, 0, with_values=True)
    await poll(bus, VALUE, 1 << 31)
    await bus.write(INPUT, 0)
    await check_fault(NO_ROOM)
    for offsets in [[ASK], [INPUT] * case["words"]] if case["words"] > 1 else []:
        for offset in offsets:
            await bus.write(offset, 0)
        await check_fault(WRONG_LENGTH)
    await send(bus, case, 0, with_values=True)
    await check_answer(bus, case, 0, True)


async def run_burst(bus, requests, honours_stall):
    """Issue (offset, word or None) requests in one pipelined cycle, and return the data of each acknowledgement.

    With `honours_stall` they are back to back. Without, each strobe lasts one clock and follows the previous
    acknowledgement, as on a NEORV32.
    """
    dut, accepted_count, responses = bus.dut, 0, []
    dut.wb_cyc_i.value, dut.wb_sel_i.value = 1, 15
    while len(responses) < len(requests):
        strobe = accepted_count < len(requests) and (honours_stall or accepted_count == len(responses))
        offset, word = requests[accepted_count] if strobe else (RESET, 0)
        dut.wb_stb_i.value, dut.wb_adr_i.value = strobe, offset // 4
        dut.wb_we_i.value, dut.wb_dat_i.value = word is not None, word or 0
        await RisingEdge(bus.clock)
        accepted_count += strobe and not (honours_stall and dut.wb_stall_o.value)
        if dut.wb_ack_o.value:
            responses.append(dut.wb_dat_o.value.to_unsigned())
    dut.wb_cyc_i.value = 0
    return responses


@cocotb.test(timeout_time=1, timeout_unit="ms", skip=not PIPELINED)
@cocotb.parametrize(honours_stall=[True, False])
async def test_pipelined_requests_are_acknowledged_in_order(dut, honours_stall):
    bus, case = await start("log", MASTER), CASES["log"]
    for row, (beat,) in enumerate(case["beats"]):
        requests = [(RESET, 0), (INPUT, beat & 0xFFFFFFFF), (ASK_VALUES, beat >> 32), (VERSION, None)]
        responses = await run_burst(bus, [*requests, *[(VALUE, None)] * 40, (STATE, None)], honours_stall)
        assert responses[3] == 0xB1610001
        assert [word % (1 << 30) for word in responses[4:-1] if word] == case["values"][row]
        assert responses[-1] == DONE | ROOM | 2 << 18 | case["status"][row] << 16 | case["best"][row]


class WholeBeatBus(AxiStreamBus):
    """Omits TKEEP, with which cocotbext-axi would split each beat into bytes."""

    _optional_signals = ("tvalid", "tready", "tlast")


def create_stream_drivers(dut, clock):
    ends = {"s_axis": AxiStreamSource, "m_axis": AxiStreamSink, "s_axis_set": AxiStreamSource}
    present = {prefix: end for prefix, end in ends.items() if hasattr(dut, f"{prefix}_tdata")}
    return (
        dut,
        clock,
        *(end(WholeBeatBus.from_prefix(dut, prefix), clock, byte_lanes=1) for prefix, end in present.items()),
    )


async def count_clocks(clock, count, first, last):
    """Return the clocks from the first input beat to the end of `count` answers."""
    clocks = 0
    while count:
        await RisingEdge(clock)
        clocks += bool(clocks or all(pin.value for pin in first))
        count -= all(pin.value for pin in last)
    return clocks


async def count_bare_core_clocks(case):
    core, count = cocotb.tops[case["bare"]], len(case["best"])
    core.rst.value, core.in_valid.value, core.out_ready.value = 1, 0, 1
    if hasattr(core, "set_valid"):
        core.set_valid.value = 0
    Clock(core.clk, PERIOD, "ps", impl="gpi").start(start_high=False)
    await ClockCycles(core.clk, 2)
    core.rst.value = 0
    timing = cocotb.start_soon(
        count_clocks(core.clk, count, [core.in_valid, core.in_ready], [core.out_valid, core.out_last])
    )
    for fields in case["bare_beats"]:
        for port, value in (fields | {"in_valid": 1}).items():
            core[port].value = value
        await RisingEdge(core.clk)
        while not core.in_ready.value:
            await RisingEdge(core.clk)
    core.in_valid.value = 0
    return await timing


@cocotb.test(timeout_time=20, timeout_unit="ms", skip=bool(MASTER))
@cocotb.parametrize(name=list(CASES), stalls=[False, True])
async def test_streams_match_simulator_at_full_throughput(dut, name, stalls):
    (dut, clock, source, sink, *settings), case = await start(name, create_stream_drivers), CASES[name]
    for address, value in case["upload"]:
        await settings[0].send([value << 16 | address])
        await settings[0].wait()
    if case["upload"]:
        await ClockCycles(clock, 4)
        assert dut.tables_id.value == case["tables"]
    if stalls:
        source.set_pause_generator(generate_pauses(0.3))
        sink.set_pause_generator(generate_pauses(0.5))
    ends = [dut.s_axis_tvalid, dut.s_axis_tready], [dut.m_axis_tvalid, dut.m_axis_tready, dut.m_axis_tlast]
    timing = cocotb.start_soon(count_clocks(clock, len(case["best"]), *ends))
    for beats in case["beats"]:
        await source.send(beats)
    width, lanes = case["value_width"], case["lanes"]
    for values, best, status in zip(case["values"], case["best"], case["status"], strict=True):
        beats = (await sink.recv()).tdata
        assert len(beats) == -(-len(values) // lanes)
        actual = [beat >> width * lane & (1 << width) - 1 for beat in beats for lane in range(lanes)]
        assert actual[: len(values)] == values
        assert beats[-1] >> width * lanes == status << case["best_width"] | best
    if BUS == "axi-stream-dma":
        assert dut.m_axis_tkeep.value == (1 << len(dut.m_axis_tdata) // 8) - 1
    if not stalls:
        assert await timing == await count_bare_core_clocks(case)
