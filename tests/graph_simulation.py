"""Runs a datapath graph's gateware in Amaranth's simulator."""

import numpy as np
from amaranth.hdl import ClockDomain, EnableInserter, Module, Shape, Signal
from amaranth.sim import Simulator

from bm1gen.datapath.gateware import add_datapath


def simulate_graph(graph, inputs):
    """Return a row of outputs for each row of the `inputs` columns, with stalls between some of them."""
    m, top, enable, rows = Module(), Module(), Signal(), []
    ports = [Signal(Shape(node.width, node.low < 0)) for node in graph.inputs]
    outputs = add_datapath(m, "datapath", graph, ports)
    top.domains.sync = ClockDomain()
    top.submodules.pipeline = EnableInserter(enable)(m)

    async def run_testbench(ctx):
        for index, values in enumerate(np.pad(np.column_stack(inputs), [(0, graph.latency), (0, 0)]).tolist()):
            if index % 5 == 3:
                ctx.set(enable, 0)
                await ctx.tick()
            for port, value in zip([enable, *ports], [1, *values], strict=True):
                ctx.set(port, value)
            rows.append([ctx.get(output) for output in outputs])
            await ctx.tick()

    simulator = Simulator(top)
    simulator.add_clock(1e-6)
    simulator.add_testbench(run_testbench)
    simulator.run()
    return np.array(rows[graph.latency :])
