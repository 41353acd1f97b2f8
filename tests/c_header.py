"""A generated header, compiled, and its functions called from Python."""

import ctypes
import re
import subprocess
from contextlib import contextmanager

import numpy as np
from bus_designs import build_wrapper, get_design, make_inputs

from bm1gen.buses.header import render_header
from bm1gen.buses.wrapper import Wrapper

STRICT = "-std=c99 -pedantic -Wall -Wextra -Wconversion -Wshadow -Werror".split()


class Answer(ctypes.Structure):
    _fields_ = [("best", ctypes.c_int32), ("status", ctypes.c_int)]


class CompiledHeader:
    """`c.encode(...)` calls `top_encode`. NumPy arrays go as pointers. `more` is C with functions of its own."""

    def __init__(self, directory, spec, model, bus="wishbone", flags=("-O1",), more=""):
        directory.mkdir(exist_ok=True)
        self.text = render_header(Wrapper(spec, "top", bus), model)
        self.code_type = np.dtype(re.search(r"typedef (\w+)_t top_code", self.text)[1])
        self.value_type = np.dtype(re.search(r"typedef (\w+)_t top_value", self.text)[1])
        names = set(re.findall(r"^static inline [^(]*top_(\w*[a-z])\(", self.text + more, re.MULTILINE))
        exports = "".join(f"void (*export_{name})(void) = (void (*)(void))top_{name};\n" for name in sorted(names))
        (directory / "top.h").write_text(self.text)
        (directory / "top.c").write_text(f'#include "top.h"\n{more}\n{exports}')
        subprocess.run(["gcc", *STRICT, *flags, "-shared", "-fPIC", "top.c", "-o", "top.so"], cwd=directory, check=True)
        self._library = ctypes.CDLL(str(directory / "top.so"))

    def __getattr__(self, name):
        address = ctypes.c_void_p.in_dll(self._library, f"export_{name}").value

        def call(*arguments, restype=ctypes.c_int):
            c_arguments = [
                ctypes.c_void_p(argument.ctypes.data) if isinstance(argument, np.ndarray) else argument
                for argument in arguments
            ]
            return ctypes.CFUNCTYPE(restype)(address)(*c_arguments)

        return call


_SERVER_VERILOG = """
  reg [31:0] is_write, offset, data;
  initial begin
    repeat (4) @(posedge clk);
    while ($fscanf(32'h80000000, "%h %h %h", is_write, offset, data) == 3) begin
      access(is_write, offset, data);
      idle_cycles = 0;
      $display("%h", is_write ? 0 : word);
      $fflush;
    end
    $finish;
  end
endmodule
"""


class Hardware:
    """The Verilog under Icarus, behind the bus master of its own testbench. `on_access` may change or drop one."""

    def __init__(self, process):
        self.process, self.writes, self.on_access = process, 0, None
        self.read = ctypes.CFUNCTYPE(ctypes.c_uint32, ctypes.c_void_p, ctypes.c_uint32)(
            lambda _, offset: self._dispatch_access(0, offset, 0)
        )
        self.write = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_uint32, ctypes.c_uint32)(
            lambda _, offset, word: self._dispatch_access(1, offset, word) and None
        )

    def _dispatch_access(self, *access):
        return (self.on_access or self.access)(*access)

    def access(self, is_write, offset, word=0):
        self.writes += is_write
        print(f"{is_write:x} {offset:x} {word:x}", file=self.process.stdin, flush=True)
        return int(self.process.stdout.readline(), 16)


@contextmanager
def run_hardware(wrapper, verilog, inputs, directory):
    master = wrapper.render_testbench(inputs).rpartition("  initial begin")[0]
    master = re.sub(r".*a response is wrong.*\n", "", master)
    (directory / "all.v").write_text(master + _SERVER_VERILOG + verilog)
    subprocess.run(["iverilog", "-o", "program", "all.v"], cwd=directory, check=True)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(["vvp", "-n", "program"], cwd=directory, **pipes) as process:
        yield Hardware(process)


class Driver:
    def __init__(self, c, spec, hardware):
        self.c, self.spec, self.hardware, self.device = c, spec, hardware, np.zeros(8, np.uint64)

    def open(self):
        return self.c.open(self.device, self.hardware.read, self.hardware.write, None)

    def infer(self, codes, with_values=True):
        """An error, or the answer."""
        answer, values = Answer(), np.zeros(self.spec.value_count, self.c.value_type)
        codes = codes.astype(self.c.code_type)
        error = self.c.infer(self.device, codes, ctypes.byref(answer), values if with_values else None)
        return error or (answer.best, answer.status, values.tolist() if with_values else None)

    def assert_answers(self, inputs):
        for row, expected in enumerate(simulate_answers(self.spec, inputs)):
            if self.spec.keeps_state and inputs.restart[row]:
                self.c.restart(self.device)
            with_values = row % 3 != 1
            assert self.infer(inputs.codes[row], with_values) == (*expected[:2], expected[2] if with_values else None)


def simulate_answers(spec, inputs):
    values, best, status, _ = spec.simulate(inputs)
    return list(
        zip(np.where(status == 3, -1, best.astype(int)).tolist(), status.tolist(), values.tolist(), strict=True)
    )


@contextmanager
def open_driver(kind, bus, directory, spec=None):
    """The hardware of that kind, with the header of `spec`: by default its own."""
    wrapper, verilog = build_wrapper(kind, bus)
    spec = spec or wrapper.spec
    with run_hardware(wrapper, verilog, make_inputs(wrapper.spec, 4), directory) as hardware:
        yield Driver(CompiledHeader(directory / "c", spec, get_design(kind).model, bus), spec, hardware)
