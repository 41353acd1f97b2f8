"""The example in examples/picorv32."""

import runpy

from support import ROOT, requires_tool, requires_verilator


@requires_verilator
@requires_tool("riscv64-unknown-elf-gcc")
def test_firmware_matches_design_with_10x_speedup(tmp_path):
    example = runpy.run_path(str(ROOT / "examples/picorv32/run.py"))
    classifier, design, rows = example["train"]("iris")
    rows = rows[::10]
    outcomes = example["simulate"](classifier, design, rows, tmp_path)
    hardware, plain = outcomes["hardware"], outcomes["plain C"]
    assert hardware.labels == design.predict(rows).tolist()
    assert plain.labels == classifier.predict(rows).tolist()
    assert 10 * hardware.clocks.max() <= plain.clocks.min()
