"""Simulators that clock a board's gateware and expose only its UART pins."""

import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from amaranth.sim import Simulator

from bm1gen.errors import ToolError
from bm1gen.link.gateware import Link
from bm1gen.link.line import Pins

# Drives a module `board` from standard input, one character per clock, as `Pins` describes.
PIN_DRIVER = """
module pin_driver;
  reg clk = 0, rx = 1;
  wire tx, busy;
  integer level, from_host, to_host;
  board board (.clk(clk), .rst(1'b0), .rx(rx), .tx(tx), .busy(busy));
  initial begin
    from_host = 32'h8000_0000;
    to_host = 32'h8000_0001;
    level = 0;
    while (level != -1) begin
      level = $fgetc(from_host);
      if (level == 10) $fflush(to_host);
      else if (level != -1) begin
        rx = level[0];
        #1 clk = 1;
        #1 clk = 0;
        $write("%c", {6'b001100, busy, tx});
      end
    end
    $finish;
  end
endmodule
"""

_CHUNK_BYTES = 4096  # the minimum pipe capacity


@contextmanager
def open_program_pins(command: Sequence[str | Path]) -> Iterator[Pins]:
    """Run `command`, a compiled `PIN_DRIVER`, and yield its pins."""
    # A separate session shields it from Ctrl-C; it exits when its input closes.
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True) as process:

        def drive_pins(levels: bytes) -> bytes:
            assert process.stdin and process.stdout
            outputs = b""
            for start in range(0, len(levels), _CHUNK_BYTES):
                chunk = levels[start : start + _CHUNK_BYTES]
                process.stdin.write(chunk + b"\n")
                process.stdin.flush()
                outputs += process.stdout.read(len(chunk))
            if len(outputs) != len(levels):
                raise ToolError("the simulator has stopped")
            return outputs

        try:
            yield drive_pins
        finally:
            process.kill()


def make_amaranth_pins(link: Link) -> Pins:
    inputs, outputs = bytearray(), bytearray()

    async def run_testbench(ctx: Any) -> None:
        while True:
            ctx.set(link.rx, inputs[len(outputs)] & 1)
            *_, tx, busy = await ctx.tick().sample(link.tx, link.busy)
            outputs.append(ord("0") + tx + 2 * busy)
            await ctx.delay(0)  # lets `drive_pins` return before the next level is needed

    simulator = Simulator(link)
    simulator.add_clock(1e-6)
    simulator.add_testbench(run_testbench)

    def drive_pins(levels: bytes) -> bytes:
        inputs[:] = levels
        outputs.clear()
        while len(outputs) < len(levels):
            simulator.advance()
        return bytes(outputs)

    return drive_pins
