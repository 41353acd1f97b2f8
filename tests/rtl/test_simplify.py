"""Simplifying a netlist must not change its behaviour."""

import itertools
import operator

from amaranth.hdl import Cat, Const, Module, Mux, Signal, signed
from amaranth.lib import wiring
from amaranth.sim import Simulator
from bus_designs import run_icarus
from support import requires_icarus

from bm1gen.rtl.verilog import generate_verilog

BINARY_OPERATORS = [getattr(operator, name) for name in "add sub mul and_ or_ xor eq ne lt ge".split()]
TESTBENCH = """
module tb;
  reg clk = 0;
  reg [2:0] x = 0;
  wire [{top_bit}:0] y;
  top dut (.clk(clk), .rst(1'b0), .x(x), .y(y));
  initial repeat (8) begin #1 clk = 1; #1 clk = 0; $display("%h", y); x = x + 1; end
endmodule
"""


def make_expressions(x):
    """Return each operator on operands that are variable, constant and partly constant, signed and unsigned."""
    operands = [x, x.as_signed(), Cat(x[0], Const(1, 2)), Const(0, 3), Const(5, 3), Const(7, 3), Const(-3, signed(3))]
    expressions = []
    for left, right in itertools.product(operands, repeat=2):
        expressions += [apply(left, right) for apply in BINARY_OPERATORS]
        expressions += [left >> right.as_unsigned(), (left - right)[:2], Mux(left[1], right, x)]
    for operand in operands:
        expressions += [-operand, ~operand, operand.any(), operand.all(), operand.xor(), operand << x[:2]]
    return expressions


class Expressions(wiring.Component):
    def __init__(self):
        width = len(Cat(make_expressions(Signal(3)))) + 3
        super().__init__({"x": wiring.In(3), "y": wiring.Out(width)})

    def elaborate(self, platform):
        m, registers = Module(), [Signal(name=f"flag{index}", init=index == 2) for index in range(3)]
        with m.If(self.x == 3):  # only the first register is constant
            m.d.sync += [registers[0].eq(0), registers[1].eq(1), registers[2].eq(0)]
        m.d.comb += self.y.eq(Cat(*make_expressions(self.x), *registers))
        return m


@requires_icarus
def test_simplified_verilog_matches_amaranth_simulator(tmp_path):
    component, expected = Expressions(), []

    async def sample_outputs(context):
        for x in range(8):
            context.set(component.x, x)
            await context.tick()
            expected.append(context.get(component.y))

    simulator = Simulator(component)
    simulator.add_clock(1e-8)
    simulator.add_testbench(sample_outputs)
    simulator.run()
    verilog = generate_verilog(Expressions(), "top")
    output = run_icarus(tmp_path, verilog + TESTBENCH.format(top_bit=len(component.y) - 1)).stdout
    assert [int(line, 16) for line in output.split()] == expected
    assert "flag0" not in verilog
