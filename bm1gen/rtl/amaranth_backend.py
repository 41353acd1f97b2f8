"""The backend that runs gateware in Amaranth's simulator."""

import random
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from pathlib import Path

import numpy as np
from amaranth.hdl import Value
from amaranth.sim import Simulator, SimulatorContext  # pyright: ignore[reportAttributeAccessIssue]

from bm1gen.blocks.core import Core
from bm1gen.blocks.spec import Inputs, Spec
from bm1gen.errors import ToolError
from bm1gen.report import create_progress_bar
from bm1gen.rtl.testbench import get_timeout_cycles


def run_amaranth(
    spec: Spec,
    inputs: Inputs,
    stalls: bool = False,
    vcd: Path | None = None,
    background_testbench: Callable[[SimulatorContext, Core], Awaitable[None]] | None = None,
) -> np.ndarray:
    """Return a row for each answer: its values, then best, status and cycles.

    `background_testbench(context, core)` runs concurrently, to monitor or force the core's signals.
    """
    core = spec.gateware()
    observations, results = core.observations, core.results
    pending, rows = deque(spec.pack(inputs)), []

    async def drive_streams(context: SimulatorContext) -> None:
        rng, start_cycles, values = random.Random(0), deque(), []
        in_valid, cycle, idle_cycles = False, 0, 0
        edges = context.tick().sample(observations.ready, results.valid, results.payload)
        with create_progress_bar("simulating the gateware", len(inputs.codes), "obs") as bar:
            while pending or start_cycles:
                if not in_valid:
                    in_valid = bool(pending) and (not stalls or rng.random() < 0.75)
                    context.set(observations.valid, in_valid)
                    context.set(Value.cast(observations.payload), pending[0] if in_valid else -1)
                out_ready = not stalls or rng.random() < 0.5
                context.set(results.ready, out_ready)
                _, _, ready, valid, beat = await edges
                if in_valid and ready:
                    if spec.interface.is_last_payload(pending.popleft()):
                        start_cycles.append(cycle)
                    in_valid, idle_cycles = False, 0
                idle_cycles = 0 if valid else idle_cycles + 1
                if idle_cycles > get_timeout_cycles(spec):
                    raise ToolError(f"timeout: no beat from the core for observation {len(rows)}")
                if valid and out_ready:
                    values += list(beat["values"])
                    if beat.last:
                        latency = cycle - start_cycles.popleft()
                        rows.append([*values[: spec.value_count], beat.best, beat.status, latency])
                        values = []
                        bar.update()
                cycle += out_ready or not valid  # latency excludes the cycles in which a beat is stalled

    async def replay_random_words(context: SimulatorContext) -> None:
        recording, word_index = spec.get_random_words(), 0
        while True:
            context.set(core.random_words, recording[word_index % len(recording)])
            _, _, running = await context.tick().sample(core.random_run)
            word_index = word_index + 1 if running else 0

    async def run_background_testbench(context: SimulatorContext) -> None:
        if background_testbench is not None:
            await background_testbench(context, core)

    simulator = Simulator(core)
    simulator.add_clock(1e-8)
    simulator.add_testbench(drive_streams)
    if spec.random_width:
        simulator.add_testbench(replay_random_words, background=True)
    simulator.add_testbench(run_background_testbench, background=True)
    with simulator.write_vcd(str(vcd)) if vcd else nullcontext():
        simulator.run()
    return np.array(rows, dtype=np.int64)
