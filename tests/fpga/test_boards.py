"""Board files, resource estimates and vendor projects. Few of these tests need synthesis."""

import json
import os
import re
import subprocess
import sys
import sysconfig

import numpy as np
import pytest
from msgspec.structs import replace
from rig import get_board_design
from support import run_cli, run_cli_json

import bm1gen
from bm1gen.blocks.resources import Resources, Rom
from bm1gen.engines.log.variants import generate_parallel_variants
from bm1gen.errors import InputError, LimitError, ToolError
from bm1gen.evidence.quantization import Quantization
from bm1gen.fpga import toolchain
from bm1gen.fpga.board import list_board_names, load_board
from bm1gen.fpga.estimate import estimate, estimate_core, estimate_size, find_capacity_violation
from bm1gen.fpga.families import FAMILIES
from bm1gen.fpga.flash import describe_flash
from bm1gen.fpga.plan import plan_build
from bm1gen.link.rates import BAUD_RATES
from bm1gen.rtl.tools import run_tool

CHIP_TEMPLATE = """
family = "{family}"
capacity = {{ luts = 5000, flip_flops = 5000, block_rams = 20 }}
uart = {{ baud = 115200, rx = "3", tx = "4" }}
chip = {{ {names}, clock_pin = 35, clock_mhz = 12, leds = [39] }}
"""


def write_board_file(directory, text):
    (directory / "my.toml").write_text(text)
    return directory / "my.toml"


def render_plan_text(board):
    return b"".join(plan_build(get_board_design("log").spec, load_board(board)).files.values()).decode()


@pytest.mark.parametrize(
    "name", [name for name in list_board_names() if load_board(name).family_traits.has_open_toolchain]
)
def test_open_toolchain_boards_drive_two_leds(name):
    assert len(set(re.findall(r"led_\d_", render_plan_text(name)))) == 2


def test_gowin_library_omits_36_bit_single_port_ram():
    library = plan_build(get_board_design("log").spec, load_board("tangnano9k")).files["brams.txt"].decode()
    max_widths = dict(re.findall(r"GOWIN_(\w+)_ \{[^}]*?(\d+) per_port", library))
    assert (max_widths["SP"], max_widths["SDP"]) == ("18", "36")


@pytest.mark.parametrize("name", [name for name in list_board_names() if name.startswith("ulx3s")])
def test_ulx3s_drives_esp32_boot_pin(name):
    assert 'LOCATE COMP "hold_0__io" SITE "L2"' in render_plan_text(name)


def test_hold_pins_drive_constant_levels(tmp_path):
    path = write_board_file(tmp_path, 'base = "icebreaker"\nhold = {2 = 1, "pmod_0:1" = 0}')
    assert "set_io hold_0__io 2\nset_io hold_1__io 4\n" in render_plan_text(path)
    top = json.loads((get_board_design("log").build(path).logs / "top.json").read_text())["modules"]["top"]
    pads = [cell["connections"] for cell in top["cells"].values() if cell["type"] == "SB_IO"]
    levels = {pad["PACKAGE_PIN"][0]: pad.get("D_OUT_0") for pad in pads}
    assert [levels[top["ports"][f"hold_{number}__io"]["bits"][0]] for number in (0, 1)] == [["1"], ["0"]]


def test_tang_primer_note_lists_switch_and_known_issues():
    message = describe_flash(load_board("tangprimer20k"), "SRAM", persist=False, dry_run=False)
    assert "DIP switch 1" in message and "514 and 541" in message


def test_tool_resolution_ignores_script_directory(monkeypatch, tmp_path):
    monkeypatch.setattr(sysconfig, "get_path", lambda name: str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    assert run_tool([*toolchain.resolve_command("yosys"), "-V"]).startswith("Yosys")


@pytest.mark.skipif(sys.platform != "linux", reason="other systems ignore this limit")
@pytest.mark.parametrize("arguments", ["generate", "build --board arty-a7-35t", "build --board icestick"])
def test_address_space_limit_gives_clear_error(tmp_path, arguments):
    script = f'ulimit -v 3500000; exec "$0" -m bm1gen {arguments} weather --engine log --bits 3 --accuracy 0.9 -o out'
    process = subprocess.run(["sh", "-c", script, sys.executable], cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 1 and "ulimit -v" in process.stderr and "Traceback" not in process.stderr


def test_baud_detection_covers_all_boards():
    assert {load_board(name).uart.baud for name in list_board_names()} <= set(BAUD_RATES)


def test_board_names_ignore_case_and_separators():
    assert load_board("ULX3S_85F").name == "ulx3s-85f" and load_board("Tang Nano 9K").name == "tangnano9k"
    with pytest.raises(InputError, match="did you mean 'icebreaker'"):
        load_board("icebraker")


def test_board_file_overrides_uart_pins(tmp_path):
    path = write_board_file(tmp_path, '\ufeffbase = "icebreaker"\n[uart]\nbaud = 115200\nrx = "pmod_0:1"\ntx = 11\n')
    board, text = load_board(path), render_plan_text(path)
    assert (board.name, board.capacity.block_rams, board.verified) == ("my", 30, "not verified")
    assert "set_io link_0__rx__io 4\n" in text and "set_io link_0__tx__io 11\n" in text
    assert "set_io led_1__io 37\n" in text and "led_0" not in text  # pin 11 was the first LED's


@pytest.mark.parametrize(
    "family, names, expected",
    [
        ("ice40", 'device = "iCE40UP5K", package = "SG48"', "set_io link_0__rx__io 3"),
        ("ecp5", 'device = "LFE5U-25F", package = "BG256", speed = "6"', "--package CABGA256"),
        ("gowin", 'device = "GW1NR-9C", package = "GW1NR-LV9QN88PC6/I5"', 'IO_LOC "clk_0__io" 35'),
    ],
)
def test_board_file_defines_custom_chip(tmp_path, family, names, expected):
    assert expected in render_plan_text(write_board_file(tmp_path, CHIP_TEMPLATE.format(family=family, names=names)))


@pytest.mark.parametrize(
    "text, message",
    [
        ("", "missing required field"),
        ("base = [", "not a TOML file"),
        ('base = "nothing"', "unknown board"),
        ('base = "icestick"\ncolour = 1', "unknown field `colour`"),
        ('base = "icestick"\nuart.rx = 1', "both `rx` and `tx`"),
        ('base = "icestick"\nuart = {rx = "1; exec rm", tx = 2}', "uart.rx"),
        ('base = "icestick"\nuart = {rx = "1\\n", tx = 2}', "uart.rx"),
        ('base = "icestick"\nuart = {rx = "pmod_9:1", tx = 2}', "wrong pin"),
        ('base = "icestick"\nuart = {rx = 21, tx = 2}', "wrong pin"),
        ('base = "icestick"\nhold = {"1; exec rm" = 1}', "hold"),
        ('base = "icestick"\nhold = {1 = 2}', "hold"),
        ('base = "icestick"\nhold = {21 = 1}', "wrong pin"),
        ('base = "icestick"\nuart.baud = 5000000', "too fast"),
        ('base = "icestick"\nprogrammer.board = "--bulk-erase"', "programmer.board"),
        ('base = "icestick"\nplatform = "os.system"', "platform"),
        ('base = "icestick"\nplatform = "absent.APlatform"', "has no platform"),
        ('base = "icestick"\nplatform = "de0nano.DE0NanoPlatform"', "not of the ice40 family"),
        ('base = "de10-lite"\nplatform = "de0nano.DE0NanoPlatform"', "no UART of its own"),
        ('base = "icestick"\nname = "../elsewhere"', "unknown field `name`"),
        (CHIP_TEMPLATE.format(family="ice40", names='device = "iCE99", package = "SG48"'), "wrong pin, device"),
        (CHIP_TEMPLATE.format(family="ecp5", names='device = "iCE99", package = "SG48"'), "wrong pin, device"),
        (CHIP_TEMPLATE.format(family="gowin", names='device = "iCE99", package = "SG48"'), "wrong pin, device"),
    ],
)
def test_invalid_board_file_is_rejected(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        get_board_design("log").build(write_board_file(tmp_path, text))


@pytest.mark.parametrize(
    "family, width, depth, blocks",
    [("ecp5", 18, 1024, 1), ("ecp5", 19, 1024, 2), ("ecp5", 64, 512, 2), ("ecp5", 4, 16, 0), ("ice40", 20, 1024, 5)],
)
def test_block_ram_counts_match_datasheets(family, width, depth, blocks):
    assert estimate_core(Resources(0, 0, (Rom(width, depth),)), FAMILIES[family]).block_rams == blocks


def test_size_sums_utilization_fractions():
    resources = Resources(100, 30, (Rom(16, 1024),), multipliers=2)
    assert estimate_size(resources) == 100 + 30 + 402 + 2 * 536
    assert estimate_size(resources, load_board("icebreaker")) == pytest.approx(5280 * (130 / 5280 + 4 / 30 + 2 / 8))
    assert estimate_size(resources, load_board("icestick")) == 130 + 4 * 80 + 2 * 190  # its multipliers are logic


def test_small_table_estimate_matches_ice40_synthesis():
    """The expected count is from nextpnr: an iCE40 has no wide multiplexers, and a register occupies a cell."""
    tables = np.random.default_rng(0).dirichlet(np.ones(16), (60, 4))
    model = bm1gen.Model(list("abcd"), [bm1gen.Table(f"x{n}", table) for n, table in enumerate(tables)])
    scales, board = tuple(sensor.scale for sensor in model.sensors), load_board("icebreaker")
    spec = next(iter(generate_parallel_variants(model, scales, Quantization(0.25), 1, board)))  # as synthesized
    assert estimate(spec, board).luts == pytest.approx(4_341, rel=0.1)
    assert "may not fit" in find_capacity_violation(spec, board)
    assert find_capacity_violation(spec, board, tight=True) is None


def test_multiplier_cost_depends_on_operand_widths():
    def get_size(board, *products):
        return estimate_size(Resources(0, 0, (), len(products), products), load_board(board))

    assert (
        get_size("hx8k", (16, 16)) == pytest.approx(4 * get_size("hx8k", (8, 8)), rel=0.01)
        and get_size("hx8k", (16, 16)) > 500
    )
    assert (
        get_size("icebreaker", (16, 16)) == 660 and get_size("icebreaker", (18, 16)) >= 2 * 660
    )  # its blocks are 16 by 16
    assert get_size("ulx3s-85f", (18, 18)) == 536


def test_oversized_design_is_rejected_before_synthesis(monkeypatch):
    monkeypatch.setattr(toolchain, "_run_step", None)
    with pytest.raises(LimitError, match=r"block RAMs of its 16.*would fit .*icebreaker"):
        bm1gen.compile(bm1gen.load("boat", grid=32), engine="log").build("icestick")


def test_compiler_reserves_placement_headroom():
    model = replace(bm1gen.load("weather"), engine="bm1")
    assert [bm1gen.compile(model, board=board).engine for board in ("icestick", "icebreaker")] == ["log", "bm1"]


def test_compile_and_boards_select_engine_that_fits():
    rows = {row["name"]: row for row in run_cli_json("boards", "boat", "--grid", 8)["boards"]}
    assert [rows[name]["engine"] for name in ("icebreaker", "ulx3s-85f")] == ["log", "bm1"]
    assert rows["icebreaker"]["fits"]
    assert bm1gen.compile(bm1gen.load("boat", grid=8), board="icebreaker").engine == "log"
    assert all(name in run_cli("boards").stdout for name in rows)
    assert "need a MODEL" in run_cli("boards", "--grid", 8, ok=False).stderr


@pytest.mark.parametrize("board, extra", [("icestick", "ice40"), ("tangnano9k", "gowin")])
def test_missing_tool_error_has_install_command(monkeypatch, board, extra):
    monkeypatch.setitem(toolchain.PIP_TOOLS, "yosys", ("not-installed-anywhere", "yosys"))
    with pytest.raises(ToolError, match=re.escape(f'pip install "bm1gen[{extra}]"')):
        get_board_design("log").build(board)


@pytest.mark.parametrize(
    "board, file, expected",
    [
        ("arty-a7-35t", "top.xdc", "set_property LOC A9"),
        ("de10-lite", "top.qsf", "SINGLE IMAGE WITH ERAM"),
        ("de0-nano", "top.qsf", '"link_0__rx__io" PIN_B4'),
    ],
)
def test_missing_vendor_tool_writes_project_only(tmp_path, monkeypatch, board, file, expected):
    monkeypatch.setenv("PATH", str(tmp_path))
    report = get_board_design("log").build(board, tmp_path / "out")
    assert report.bitstream is None and "not built" in str(report)
    assert expected in (tmp_path / "out" / file).read_text() and "module top" in (tmp_path / "out/top.v").read_text()


FAKE_VIVADO = """
echo bits > top.bit; echo '| Slice LUTs*  |  612 |  0 | 20800 |' > top_utilization_place.rpt
printf '    WNS(ns)      TNS(ns)\\n    -------      -------\\n    %s        0.000\\n' SLACK > top_timing.rpt
"""
FAKE_QUARTUS = """
echo bits > top.rbf; echo 'Total logic elements : 1,612 / 22,320 ( 7 % )' > top.fit.summary
printf "Type  : Slow Setup 'c'\\nSlack : %s\\n\\nType  : Slow Hold 'c'\\nSlack : 0.3\\n" SLACK > top.sta.summary
"""


@pytest.mark.parametrize(
    "board, tools, script, luts, fmax",
    [
        ("arty-a7-35t", ["vivado"], FAKE_VIVADO, 612, 125),
        ("de0-nano", [f"quartus_{step}" for step in ("map", "fit", "asm", "sta")], FAKE_QUARTUS, 1612, 55.6),
    ],
    ids=["vivado", "quartus"],
)
@pytest.mark.parametrize("slack", ["2.000", "-0.010"])
def test_fake_vendor_tool_reports_are_parsed(tmp_path, monkeypatch, board, tools, script, luts, fmax, slack):
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(toolchain, "get_cache_directory", lambda kind: tmp_path)
    for tool in tools:
        (tmp_path / tool).write_text("#!/bin/sh" + script.replace("SLACK", slack))
        (tmp_path / tool).chmod(0o755)
    if slack.startswith("-"):
        with pytest.raises(ToolError, match="timing is missed"):
            get_board_design("log").build(board, tmp_path / "out")
        assert not (tmp_path / "out").exists()
    else:
        report = get_board_design("log").build(board, tmp_path / "out")
        assert (report.use["luts"], report.fmax_mhz, report.bitstream.read_text()) == (luts, fmax, "bits\n")
