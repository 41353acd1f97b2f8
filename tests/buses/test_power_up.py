"""Every wrapper works from random register contents after one clock of reset."""

import re
import subprocess

import pytest
from bus_designs import build_wrapper, make_inputs
from support import requires_icarus

from bm1gen.buses import BUS_NAMES

_RANDOM_SOURCE = """
module power_up;
  integer seed;
  function [127:0] draw(input unused);
    begin
      if (seed === 32'bx) if ($value$plusargs("seed=%d", seed)) repeat (8) draw = $random(seed);
      draw = {$random(seed), $random(seed), $random(seed), $random(seed)};
    end
  endfunction
endmodule
"""
# It replaces the generated stimulus, which is slow on SPI and writes RESET before its first observation.
_STIMULUS = """
  initial begin
    repeat (2) @(posedge clk);
    for (fetched = 0; !sent[fetched][32]; fetched = fetched + 1) write(INPUT, sent[fetched]);
    write(ASK, sent[fetched]);
    poll(STATE, 32'hC0000000);
    check(word == (32'h90000000 | fetched + 1 << 18 | endings[0][63:32] << 16 | endings[0][95:64]), "STATE is wrong");
    $display("PASS");
    $finish;
  end
endmodule
"""


@requires_icarus
@pytest.mark.parametrize(("kind", "bus"), [*(("filter", bus) for bus in BUS_NAMES), ("log", "wishbone")])
def test_first_answer_is_right_after_100_random_power_ups(kind, bus, tmp_path):
    wrapper, verilog = build_wrapper(kind, bus)
    testbench = wrapper.render_testbench(make_inputs(wrapper.spec, 4))
    if wrapper.bridge.get_registers():
        testbench = testbench.rpartition("  initial begin")[0] + _STIMULUS
    register = r"^( *reg (?:\[\d+:\d+\] )?(\S+) ?)(?: = [^;]+)?;"
    verilog, register_count = re.subn(register, r"\1; initial \2 = power_up.draw(0);", verilog, flags=re.MULTILINE)
    assert register_count > 10
    (tmp_path / "all.v").write_text(_RANDOM_SOURCE + testbench + verilog)
    subprocess.run(["iverilog", "-o", "tb", "all.v"], cwd=tmp_path, check=True)
    outputs = [
        subprocess.run(["vvp", "-n", "tb", f"+seed={seed}"], cwd=tmp_path, capture_output=True, text=True).stdout
        for seed in range(100)
    ]
    assert outputs.count("PASS\n") == 100, set(outputs)
