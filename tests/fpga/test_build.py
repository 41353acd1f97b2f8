"""Builds with the real toolchain, and the handling of their outputs."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from rig import assert_same_run, get_board_design, sample_readings
from support import requires_icarus, requires_tool, run_cli, run_cli_json

import bm1gen
from bm1gen.errors import InputError, ToolError
from bm1gen.fpga import toolchain
from bm1gen.fpga.board import load_board
from bm1gen.fpga.build import build
from bm1gen.fpga.estimate import estimate
from bm1gen.fpga.measure import measure_core
from bm1gen.fpga.toolchain import Step, run_cached
from bm1gen.fpga.unpacked import open_bitstream_line
from bm1gen.link.host import Connection

WEATHER = ("weather", "--engine", "log")


# Each format's synchronisation word; Gowin's file is in ASCII bits.
@pytest.mark.parametrize(
    "kind, board, marker",
    [
        ("log", "icestick", bytes.fromhex("7eaa997e")),
        ("lanes", "ecpix5-45f", bytes.fromhex("ffffbdb3")),
        pytest.param("log", "tangnano9k", b"1010010111000011", marks=pytest.mark.slow),
    ],
    ids=["ice40", "ecp5", "gowin"],
)
def test_bitstream_meets_timing_and_matches_estimate(tmp_path, kind, board, marker):
    design = get_board_design(kind)
    report, estimated = design.build(board, tmp_path), estimate(design.spec, load_board(board))
    assert marker in report.bitstream.read_bytes()[:1000] and report.bitstream.parent == tmp_path
    assert report.fmax_mhz >= report.clock_mhz
    assert estimated.block_rams >= report.use["block_rams"] > 0
    assert estimated.luts == pytest.approx(report.use["luts"], rel=0.25)
    assert json.loads((tmp_path / "build.json").read_text())["use"] == report.use


@requires_icarus
@requires_tool("icebox_vlog")
@pytest.mark.parametrize(
    "kind", [*(pytest.param(kind, marks=pytest.mark.slow) for kind in ("squares", "bm1")), "filter"]
)
def test_packed_bitstream_matches_simulator(kind):
    """The first design's ROMs leave columns of their blocks unused, which Yosys before 0.72 gets wrong."""
    design = get_board_design(kind)
    X = sample_readings(design, 40 if kind == "filter" else 3)
    with open_bitstream_line(design.spec, load_board("icebreaker")) as line:
        assert_same_run(Connection(design, line, timeout=300).run(X), design.run(X))


@pytest.mark.slow
def test_gowin_block_ram_output_resets_are_tied_low():
    netlist = json.loads((get_board_design("bm1").build("tangnano9k").logs / "top.syn.json").read_text())
    pins = [cell["connections"] for cell in netlist["modules"]["top"]["cells"].values()]
    ground_nets = {"0"} | {cell["G"][0] for cell in pins if list(cell) == ["G"]}  # the net of the GND cell
    resets = [cell[pin][0] for cell in pins if "DO" in cell and "OCE" in cell for pin in cell if "RESET" in pin]
    assert len(resets) > 4 and set(resets) <= ground_nets


def test_measure_core_reports_resources_and_fmax():
    spec = get_board_design("log").spec
    measured = measure_core(spec)
    assert measured.flip_flops >= spec.value_width and 10 < measured.luts < 500 and 50 < measured.fmax_mhz < 1000
    assert measure_core(spec, route=False)[:5] == (*measured[:4], None)
    with_settings = measure_core(get_board_design("filter").spec, route=False)
    assert with_settings.flip_flops > measured.flip_flops


def test_unchanged_design_uses_build_cache(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first = get_board_design("log").build("icestick").bitstream.read_bytes()
    monkeypatch.setattr(toolchain, "_run_step", None)
    assert run_cli_json("build", *WEATHER, "--board", "icestick")["bitstream"] == "build/weather-icestick/weather.bin"
    assert (tmp_path / "build/weather-icestick/weather.bin").read_bytes() == first


@pytest.mark.parametrize("failure", ["interrupt", "oversized", "options"])
def test_failed_build_deletes_only_stale_bitstream(tmp_path, monkeypatch, failure):
    def interrupt(step, directory):
        (directory / "top.bin").write_text("half")
        raise KeyboardInterrupt

    (tmp_path / "notes.txt").write_text("mine")
    run_cli("build", *WEATHER, "--board", "icestick", "-o", tmp_path)
    monkeypatch.setattr(toolchain, "_run_step", interrupt)
    arguments = {
        "interrupt": [*WEATHER, "--bits", 5],
        "oversized": ["boat", "--engine", "log"],
        "options": [*WEATHER, "--lanes", 99],
    }
    for _ in range(2):  # the second run must not find the partial bitstream in the cache
        run_cli("build", *arguments[failure], "--board", "icestick", "-o", tmp_path, ok=False)
    assert [path.name for path in tmp_path.glob("[!.]*")] == ["notes.txt"]


def test_timing_failure_raises(tmp_path):
    (tmp_path / "fast.toml").write_text(
        'family = "ice40"\nuart = {baud = 1000000, rx = 9, tx = 8}\n'
        "capacity = {luts = 1280, flip_flops = 1280, block_rams = 16}\n"
        'chip = {device = "iCE40HX1K", package = "TQ144", clock_pin = 21, clock_mhz = 400}\n'
    )
    with pytest.raises(ToolError, match=r"timing is missed on fast: .* the clock is 400 MHz"):
        get_board_design("log").build(tmp_path / "fast.toml", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_build_preserves_design_directory_and_user_files(tmp_path):
    design = get_board_design("log")
    with pytest.raises(InputError, match="folder of its own"):
        design.build("icestick", design.write(tmp_path / "rtl"))
    assert (tmp_path / "rtl" / "weather.v").exists()
    (tmp_path / "weather.bin").write_text("mine")
    with pytest.raises(InputError, match="not written by bm1gen"):
        design.build("icestick", tmp_path)
    assert (tmp_path / "weather.bin").read_text() == "mine"


def test_concurrent_builds_run_tools_once(tmp_path, monkeypatch):
    monkeypatch.setattr(toolchain, "get_cache_directory", lambda kind: tmp_path)
    steps = [Step("slow", ["sh", "-c", "echo run >> ../runs; sleep 0.3; cp in out"])]
    with ThreadPoolExecutor(3) as pool:
        directories = list(pool.map(lambda text: run_cached({"in": text}, steps, ""), [b"a", b"a", b"b"]))
    assert [(directory / "out").read_bytes() for directory in directories] == [b"a", b"a", b"b"]
    assert (tmp_path / "runs").read_text() == "run\nrun\n"


def test_user_names_stay_out_of_scripts(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    hostile_name = 'EVIL"; exec rm [x] */\n'
    model = bm1gen.Model([hostile_name, "b"], [bm1gen.Table(hostile_name, [[0.9, 0.1], [0.2, 0.8]])], name=hostile_name)
    design = bm1gen.compile(model, engine="log")
    project = design.build("arty-a7-35t", tmp_path / "a b").project
    assert not any("EVIL" in path.name + path.read_text() for path in project.iterdir())
    with pytest.raises(InputError, match="cannot name"):
        build(design.spec, "../up", load_board("icestick"), tmp_path)
