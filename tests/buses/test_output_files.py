"""The output of `generate --bus`, under Icarus and FuseSoC."""

import re
import subprocess
import sys

import pytest
from bus_designs import WideValueSpec, build_wrapper, get_design, make_inputs, run_icarus
from support import ROOT, requires_icarus, run_cli, run_cli_json

import bm1gen
from bm1gen.buses import BUS_NAMES
from bm1gen.buses.wrapper import Wrapper
from bm1gen.errors import InputError, LimitError
from bm1gen.model.scales import Levels


@requires_icarus
@pytest.mark.parametrize(
    ("bus", "kind"), list(zip(BUS_NAMES, ["folded", "three_words", "tracker", "log", "bm1", "filter"], strict=True))
)
def test_testbench_passes_and_detects_wrong_answers(bus, kind, tmp_path):
    wrapper, verilog = build_wrapper(kind, bus)
    testbench = wrapper.render_testbench(make_inputs(wrapper.spec, 8))
    result = run_icarus(tmp_path, testbench + verilog)
    assert (result.returncode, result.stdout) == (0, "PASS\n")
    for port, reason in [("best", "the best"), ("status", "the status"), ("values", "a value")]:
        broken, changes = re.subn(rf"(core__results__payload\(.*)out_{port}", rf"\1~out_{port}", verilog)
        result = run_icarus(tmp_path, testbench + broken)
        assert (changes, result.returncode, f"FAIL: {reason}" in result.stdout) == (1, 1, True)


@requires_icarus
def test_fusesoc_runs_the_testbench_of_a_core_with_a_random_port(tmp_path):
    options = ["--engine", "bm1", "--rng", "external", "--cycles", 20, "--bus", "wishbone"]
    written = run_cli_json("generate", "weather", *options, "--name", "null_", "-o", tmp_path / "core")["files"]
    assert sorted(written) == sorted(path.name for path in (tmp_path / "core").glob("[!.]*"))
    (tmp_path / "fusesoc.conf").write_text("[main]\ncache_root = cache\n")
    command = [sys.executable, "-m", "fusesoc.main", "--config", "fusesoc.conf", "--cores-root", "core"]
    result = subprocess.run(
        [*command, "run", "--target", "sim", "bm1gen:designs:null_"], cwd=tmp_path, capture_output=True
    )
    assert (result.returncode, b"\nPASS\n" in result.stdout) == (0, True), result


def test_changing_bus_removes_stale_files_and_keeps_user_files(tmp_path):
    def read_contents():
        return {path.name: path.read_bytes() for path in tmp_path.glob("[!.]*")}

    design = get_design("folded")
    design.write(tmp_path, "top", bus="spi")
    with_spi = read_contents()
    (tmp_path / "main.c").write_text("mine")
    (tmp_path / "top_spi_tb.v").write_text("edited")
    run_cli("generate", tmp_path, "--bus", "axi-stream", "-o", tmp_path)
    assert set(read_contents()) ^ set(with_spi) == {"main.c", "top_spi.v", "top_axi_stream.v", "top_axi_stream_tb.v"}
    design.write(tmp_path, "top")
    assert set(read_contents()) == {"top.v", "top_tb.v", "design.json", "datasheet.md", "main.c", "top_spi_tb.v"}
    assert all(read_contents()[name] == with_spi[name] for name in ("top.v", "design.json"))
    assert bm1gen.load_design(tmp_path).fingerprint == design.fingerprint

    (tmp_path / "top.h").write_text("mine")
    before = read_contents()
    with pytest.raises(InputError, match="top.h, edited or not written by bm1gen"):
        design.write(tmp_path, "top", bus="axi-stream")
    with pytest.raises(InputError, match="did you mean 'axi-lite'"):
        design.write(tmp_path, "top", bus="axi_lite")
    assert read_contents() == before


def test_dma_widths_are_powers_of_two_up_to_1024():
    def get_widths(spec, bus):
        return [port.width for port in Wrapper(spec, "top", bus).ports if port.name.endswith(("tdata", "tkeep"))]

    assert get_widths(get_design("three_words").spec, "axi-stream") == [96, 96]
    assert get_widths(get_design("three_words").spec, "axi-stream-dma") == [128, 128, 16]
    byte = Levels(0, 1, 255)
    for sensor_count, width in [(1, 32), (8, 64), (17, 256), (128, 1024)]:
        assert get_widths(WideValueSpec((byte,) * sensor_count), "axi-stream-dma")[0] == width
    with pytest.raises(LimitError, match="s_axis_tdata needs 1032 bits.*at most 1024.*--fold"):
        get_widths(WideValueSpec((byte,) * 129), "axi-stream-dma")


def test_manual_and_datasheet_list_all_registers():
    wrapper, _ = build_wrapper("filter", "spi")
    for text in (ROOT / "docs/buses.md").read_text(), wrapper.render_datasheet_section():
        for register in wrapper.bridge.get_registers():
            assert f"| 0x{register.offset:02X} | `{register.name}` | {register.access} |" in text
            assert all(f"| {field.bit_range} | `{field.name}` |" in text for field in register.fields)
