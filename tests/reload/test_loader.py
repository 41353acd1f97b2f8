"""Reloadable gateware at its ports: all versions share hardware, and no answer comes from mixed tables."""

import random
import re
import zlib
from collections import Counter, deque

import numpy as np
import pytest
from amaranth.back import rtlil
from amaranth.hdl import ClockDomain, Module, Value
from amaranth.sim import Simulator
from retrained import RECIPES, compile_version
from support import assert_gateware_equal, make_random_inputs, requires_icarus

from bm1gen.blocks.spec import Inputs, Status
from bm1gen.rtl.netlist import elaborate_design

pytestmark = pytest.mark.filterwarnings("ignore::bm1gen.errors.Bm1genWarning")


def get_netlist(spec):
    """Return the netlist without initial memory contents. It is much faster to emit than Verilog."""
    netlist, _ = rtlil.convert_fragment(elaborate_design(spec.gateware(), "core"), emit_src=False)
    return re.sub(r"(?m)^(\s*cell \$meminit_v2 .*\n)(?:.*\n)*?\s*end$", r"\1", netlist)


@pytest.mark.parametrize("kind", RECIPES)
def test_netlists_differ_only_in_memory_contents(kind):
    first, second = compile_version(kind, 0).spec, compile_version(kind, 1).spec
    assert first.board_hash == second.board_hash and first.tables_id != second.tables_id
    assert get_netlist(first) == get_netlist(second)


def test_verilog_differs_only_in_memory_contents():
    texts = [compile_version("chain", seed).verilog().splitlines() for seed in (0, 1)]
    changed = [line for pair in zip(*texts, strict=True) if pair[0] != pair[1] for line in pair]
    assert changed and all(re.fullmatch(r"\s*\w+_from\d+\[\d+\] = \d+'[dh][0-9a-f]+;", line) for line in changed)


@pytest.mark.parametrize(
    "kind, backend",
    [
        ("mixed, wrapped", "amaranth"),
        ("mixed, folded", "amaranth"),
        ("chain, folded", "amaranth"),
        ("plane", "amaranth"),
        pytest.param("rover", "icarus", marks=requires_icarus),
    ],
)
def test_gateware_matches_simulator(kind, backend):
    spec = compile_version(kind, 1).spec
    assert_gateware_equal(spec, make_random_inputs(spec, 4 if spec.hypothesis_count > 9 else 20), backend)


def corrupt_upload(writes, other, rng):
    """Return the writes of an upload that must fail verification. None represents a reset."""
    index = rng.randrange(1, len(writes) - 1)
    address, value = writes[index]
    prefix = writes[:index]
    return rng.choice(
        [
            prefix,
            [*prefix, writes[-1]],
            [*prefix, (2, zlib.crc32(np.array([value for _, value in prefix], "<u4").tobytes()))],
            [*prefix, *writes[index + 1 :]],
            [*prefix, *writes[index - (index > 1) :][:1], *writes[index:]],
            [*prefix, (address, value ^ 1 << rng.randrange(32)), *writes[index + 1 :]],
            [*prefix, (address ^ 4, value), *writes[index + 1 :]],
            [*prefix, None, *writes[index:]],
            [*writes[:-1], (1, 0), writes[-1]],
            [*writes[:-1], other[-1]],
            [writes[0], *reversed(writes[1:-1]), writes[-1]],
        ]
    )


class Scoreboard:
    """Drives random observations and stalls, and checks each answer against the tables valid when it was accepted."""

    def __init__(self, core, specs, rng):
        self.core, self.specs, self.dice = core, {spec.tables_id: spec for spec in specs}, rng
        self.inputs, self.counts = make_random_inputs(specs[0], 64), Counter()
        self.epoch = 0  # counts the starts of uploads
        self.tables_id, self.step = specs[0].tables_id, None
        self.reset()

    def reset(self):
        self.beats, self.started_with, self.pending, self.values, self.stalled_beat = deque(), None, deque(), [], None
        self.input_valid, self.step = False, None

    async def step_clock(self, context, stall=0.3):
        core, rng = self.core, self.dice
        if not self.beats:
            self.row = self.inputs.part(np.array([rng.randrange(64)]))
            self.beats += core.spec.pack(self.row)
        self.input_valid = self.input_valid or rng.random() < 0.7
        output_ready = rng.random() >= stall
        context.set(core.observations.valid, self.input_valid)
        context.set(Value.cast(core.observations.payload), self.beats[0])
        context.set(core.results.ready, output_ready)
        signals = core.observations.ready, core.results.valid, core.results.payload, core.tables_id
        _, _, ready, valid, beat, tables_id = await context.tick().sample(*signals)
        if tables_id != self.tables_id:
            self.tables_id, self.step, self.epoch = tables_id, None, self.epoch + (tables_id == 0)
        if self.input_valid and ready:
            self._record_input()
        assert self.stalled_beat is None or (valid and beat == self.stalled_beat), "a waiting beat changed"
        self.stalled_beat = beat if valid and not output_ready else None
        if valid and output_ready:
            self.values += list(beat["values"])
            if beat.last:
                self._check_answer(beat)

    def _record_input(self):
        self.started_with, self.input_valid = self.started_with or (self.tables_id, self.epoch), False
        self.beats.popleft()
        if not self.beats:
            expected = None
            if self.tables_id and self.started_with == (self.tables_id, self.epoch):
                self.step = self.step or self.specs[self.tables_id].create_simulator()
                expected = self.step(Inputs(*self.row))
            self.pending.append((expected, self.epoch))
            self.started_with = None

    def _check_answer(self, beat):
        (expected, epoch), spec = self.pending.popleft(), self.core.spec
        values, self.values = self.values[: spec.value_count], []
        if beat.status == Status.IMPOSSIBLE and values[-1] == (1 << spec.value_width) - 1:
            assert expected is None or epoch < self.epoch, "an answer is invalidated without an upload"
            self.counts["invalid"] += 1
        else:
            assert expected is not None, "an answer came from invalid tables"
            assert (values, beat.best, beat.status) == (expected.values[0].tolist(), *expected.best, *expected.status)
            self.counts["correct"] += 1


@pytest.mark.parametrize("kind, uploads", [("tables", 200), ("tables, folded", 40), ("chain", 25)])
def test_no_answer_comes_from_mixed_tables(kind, uploads):
    specs, rng = [compile_version(kind, seed).spec for seed in range(3)], random.Random(0)
    writes, core = [spec.upload_writes() for spec in specs], specs[0].gateware()
    scoreboard, top = Scoreboard(core, specs, rng), Module()
    top.domains.sync = sync = ClockDomain()
    top.submodules.core = core

    async def upload(context, writes):
        stall = rng.choice([0, 0.3, 1])  # at 1, what is in flight outlasts the whole upload
        for write in writes:
            if write is None:
                context.set(core.settings.valid, 0)
                context.set(sync.rst, 1)
                await context.tick()
                context.set(sync.rst, 0)
                scoreboard.reset()
            else:
                context.set(core.settings.valid, 1)
                context.set(core.settings.payload, dict(zip(("address", "value"), write, strict=True)))
                await scoreboard.step_clock(context, stall)
        context.set(core.settings.valid, 0)
        for _ in range(rng.choice([2, 4, 2 * core.spec.max_latency_cycles])):
            await scoreboard.step_clock(context)

    async def drive(context):
        for _ in range(uploads):
            target, other = rng.sample(range(3), 2)
            await upload(context, corrupt_upload(writes[target], writes[other], rng))
            assert context.get(core.tables_id) == 0
            if rng.random() < 0.5:
                await upload(context, writes[other])
                assert context.get(core.tables_id) == specs[other].tables_id
                for _ in range(3 * core.spec.max_latency_cycles):
                    await scoreboard.step_clock(context)
                # Neither an upload for another shape, nor stray words, nor a reset affects valid tables.
                await upload(context, [(0, writes[target][0][1] ^ 1), *writes[target][1:4], writes[target][-1], None])
                assert context.get(core.tables_id) == specs[other].tables_id

    simulator = Simulator(top)
    simulator.add_clock(1e-8)
    simulator.add_testbench(drive)
    simulator.run()
    assert min(scoreboard.counts["invalid"], scoreboard.counts["correct"]) > uploads / 4, scoreboard.counts
