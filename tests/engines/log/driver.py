"""A testbench for the core that can also reset it or access its internal state."""

import numpy as np
from amaranth.hdl import ClockDomain, Fragment, Module
from amaranth.sim import Simulator


def simulate_core(spec, inputs, stalls=False, setup=None, core=None):
    """Return the answers' values, best, status and cycles, and the cycle at which each observation was accepted."""
    m = Module()
    core = core or spec.gateware()
    rng = np.random.default_rng(0)
    m.domains.sync = domain = ClockDomain()
    m.submodules.core = core
    fragment = Fragment.get(m, None)
    words = spec.pack(inputs)
    accept_cycles, answers = [], []

    async def run_testbench(ctx):
        if setup:
            await setup(ctx, core, domain, fragment)
        values, valid = [], False
        for cycle in range(20 * (len(words) + 1) * spec.max_latency_cycles):
            valid = len(accept_cycles) < len(words) and (valid or not stalls or rng.random() < 0.6)
            ready = not stalls or rng.random() < 0.6
            ctx.set(core.observations.valid, valid)
            ctx.set(core.observations.payload.codes, words[len(accept_cycles)] if valid else -1)
            ctx.set(core.results.ready, ready)
            if valid and ctx.get(core.observations.ready):
                accept_cycles.append(cycle)
                valid = False
            if ready and ctx.get(core.results.valid):
                beat = ctx.get(core.results.payload)
                values += list(beat["values"])
                if beat.last:
                    latency = cycle - accept_cycles[len(answers)]
                    answers.append((values[: spec.hypothesis_count], beat.best, beat.status, latency))
                    values = []
            if len(answers) == len(words):
                return
            await ctx.tick()

    simulator = Simulator(fragment)
    simulator.add_clock(1e-6)
    simulator.add_testbench(run_testbench)
    simulator.run()
    return [list(field) for field in zip(*answers, strict=True)], accept_cycles


def to_lists(answers):
    return [field.tolist() for field in answers]
