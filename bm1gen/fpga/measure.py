"""Measurement of a bare core's resources and Fmax on an ECP5-85F of speed grade 6."""

from pathlib import Path
from typing import NamedTuple

from amaranth.back import rtlil  # pyright: ignore[reportAttributeAccessIssue]  # the stubs lack it
from amaranth.hdl import Const, Value
from amaranth.lib import wiring

from bm1gen.blocks.spec import Spec
from bm1gen.fpga.families import choose_ecp5_strategy
from bm1gen.fpga.toolchain import Step, make_floorplan_steps, read_cell_counts, read_fmax, run_cached

# After synthesis all ports but the clock are removed, so that no design runs out of pins. nextpnr's
# out-of-context mode would route the clock through the fabric, which stalls on large designs.
_SYNTHESIS_SCRIPT = (
    "synth_ecp5 -top core; tee -q -o cells.json stat -json; delete -port core/x:* core/w:clk %d; write_json core.json"
)
_ROUTING_COMMAND = (
    "nextpnr-ecp5 --quiet --log nextpnr.log --85k --speed 6 --package CABGA381 --lpf-allow-unconstrained "
    "--freq 100 --timing-allow-fail --json core.json --report report.json"
)
# A distributed RAM takes four LUT4s for its bits and two for its write port.
_LUT4S_PER_CELL = {"LUT4": 1, "CCU2C": 2, "TRELLIS_DPR16X4": 6}


class Measurement(NamedTuple):
    luts: int  # LUT4s, counting those of carry cells and of distributed RAM
    flip_flops: int
    block_rams: int
    multipliers: int
    fmax_mhz: float | None  # from register to register; None unless routed
    logs: Path  # the directory with yosys.log and, if routed, nextpnr.log with the critical path


def measure_core(spec: Spec, route: bool = True, seed: int = 1) -> Measurement:
    return measure(spec.gateware(), route, seed)


def measure(component: wiring.Component, route: bool = True, seed: int = 1) -> Measurement:
    flat = component.signature.flatten(component)
    members = {"__".join(map(str, path)): Value.cast(value) for path, _, value in flat}
    # A stream that is always ready has a constant in place of that port.
    ports = {name: (value, None) for name, value in members.items() if not isinstance(value, Const)}
    source = rtlil.convert(component, name="core", ports=ports, emit_src=False).encode()
    return _measure_source("read_rtlil", "core.il", source, route, seed)


def measure_verilog(verilog: str, route: bool = True, seed: int = 1) -> Measurement:
    """Measure `verilog`, whose top module must be named `core`."""
    return _measure_source("read_verilog", "core.v", verilog.encode(), route, seed)


def _measure_source(reader: str, file_name: str, source: bytes, route: bool, seed: int) -> Measurement:
    script = f"{reader} {file_name}; {_SYNTHESIS_SCRIPT}"
    synthesis = Step("synthesis", ["yosys", "-q", "-l", "yosys.log", "-p", script])
    logs = run_cached({file_name: source}, [synthesis], "ecp5", log=lambda _: None)
    cells = read_cell_counts(logs / "cells.json")
    if route:
        files = {name: (logs / name).read_bytes() for name in ("core.json", "yosys.log")}
        strategy = choose_ecp5_strategy(cells.get("TRELLIS_FF", 0)).split()
        routing = Step("place and route", [*_ROUTING_COMMAND.split(), *strategy, "--seed", str(seed)])
        logs = run_cached(files, [*make_floorplan_steps(source, "core", 85), routing], "ecp5", log=lambda _: None)
    return Measurement(
        luts=sum(cells.get(cell, 0) * luts for cell, luts in _LUT4S_PER_CELL.items()),
        flip_flops=cells.get("TRELLIS_FF", 0),
        block_rams=cells.get("DP16KD", 0) + cells.get("PDPW16KD", 0),
        multipliers=cells.get("MULT18X18D", 0),
        fmax_mhz=read_fmax(logs / "report.json") if route else None,
        logs=logs,
    )
