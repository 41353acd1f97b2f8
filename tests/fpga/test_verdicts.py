"""Every command gives a design the same fit verdict."""

import shutil
import warnings

import pytest
from support import run_cli, run_cli_json

import bm1gen
from bm1gen.compiler.search import Search
from bm1gen.errors import LimitError
from bm1gen.fpga import board as board_module
from bm1gen.fpga.board import load_board
from bm1gen.fpga.estimate import DoesNotFit, estimate

BOARD_NAME = "de0-nano"  # without Quartus, `build` only writes a project


@pytest.fixture(scope="module")
def design():
    return bm1gen.compile("weather", engine="log")


@pytest.fixture(scope="module")
def design_directory(design, tmp_path_factory):
    return design.write(tmp_path_factory.mktemp("design"))


def install_board(monkeypatch, tmp_path, design, utilization):
    """Return the file of a board whose LUTs `design` fills to `utilization`, and make `boards` list it last."""
    lut_count = round(estimate(design.spec, load_board(BOARD_NAME)).luts / utilization)
    path = tmp_path / "small.toml"
    path.write_text(f'base = "{BOARD_NAME}"\ncapacity.luts = {lut_count}')
    shutil.copy(board_module.BOARD_DIRECTORY / f"{BOARD_NAME}.toml", tmp_path)
    monkeypatch.setattr(board_module, "BOARD_DIRECTORY", tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    return path


@pytest.mark.parametrize("utilization, expected", [(0.7, "fits"), (0.9, "may not fit"), (1.05, "may not fit")])
@pytest.mark.parametrize("stored", [True, False])
def test_commands_agree(monkeypatch, tmp_path, design, design_directory, utilization, expected, stored):
    board = install_board(monkeypatch, tmp_path, design, utilization)
    source = [design_directory] if stored else ["weather", "--like", design_directory]
    row = run_cli_json("boards", *source)["boards"][-1]
    assert (row["verdict"], row["fits"]) == (expected, expected == "fits")
    assert any(line.startswith("small") and expected in line for line in run_cli("boards", *source).stdout.splitlines())
    for command in ("generate", "build"):
        arguments = [command, *source, "--board", board, "-o", tmp_path / command]
        assert run_cli_json(*arguments)["verdict"] == expected
        assert f"it {expected} small" in run_cli(*arguments).stdout
    for options in ({"like": design}, {"engine": "log"}):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            bm1gen.compile("weather", board=board, **options)
        assert any("may not fit small" in str(item.message) for item in caught) == (expected != "fits")


def test_commands_reject_oversized_design(monkeypatch, tmp_path, design, design_directory):
    board = install_board(monkeypatch, tmp_path, design, 1.5)
    row = run_cli_json("boards", design_directory)["boards"][-1]
    assert (row["verdict"], row["fits"]) == ("does not fit", False)
    for command in ("generate", "build"):
        result = run_cli(command, design_directory, "--board", board, "-o", tmp_path / command, ok=False)
        assert "it does not fit small" in result.stderr
    with pytest.raises(LimitError, match="it does not fit small"):
        bm1gen.compile("weather", board=board, like=design)


def test_boards_lists_board_whose_search_fails(monkeypatch):
    find_best = Search.find_best

    def fail_on_icestick(search, board):
        if board.name == "icestick":
            raise DoesNotFit("no design that fits icestick keeps the promise about ok answers")
        return find_best(search, board)

    monkeypatch.setattr(Search, "find_best", fail_on_icestick)
    rows = {row["name"]: row for row in run_cli_json("boards", "weather", "--engine", "log")["boards"]}
    assert [rows[name]["verdict"] for name in ("icestick", "icebreaker")] == ["does not fit", "fits"]
    assert rows["icestick"].keys() == rows["icebreaker"].keys()


def test_datasheet_reports_board_estimate(tmp_path, design_directory):
    result = run_cli_json("generate", design_directory, "--board", "icestick", "-o", tmp_path)
    datasheet = (tmp_path / "datasheet.md").read_text()
    assert (
        "| {luts:,} | {flip_flops:,} | {block_rams} | {multipliers} |".format(**result["board_estimate"]) in datasheet
    )
    assert "| 1,280 | 1,280 | 16 | 0 |" in datasheet and "it fits icestick" in datasheet and "ECP5" not in datasheet
