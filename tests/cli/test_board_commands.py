"""The `flash`, `infer` and `emulate` commands."""

import csv
import json
import os
import shlex
import subprocess
import sys

import pytest
import serial
from rig import Cable, get_board_design, sample_readings, serve_on_pseudo_terminal
from serial.tools import list_ports
from support import requires_tool, requires_verilator, run_cli, run_cli_json

from bm1gen.errors import InputError
from bm1gen.fpga import flash
from bm1gen.fpga.board import list_board_names, load_board
from bm1gen.link.protocol import REPLY, Command, FrameDecoder
from bm1gen.link.virtual import simulated_line

WEATHER = ("weather", "--engine", "log")
FLASH = ("flash", *WEATHER, "--board", "icestick")


@pytest.fixture
def install_loader(tmp_path, monkeypatch):
    """Return a function that puts a fake openFPGALoader on PATH, which records the arguments of a write."""
    monkeypatch.setattr(list_ports, "comports", list)

    def install(output="Done", status=0, boards=1):
        path = tmp_path / "openFPGALoader"
        scan = "".join(f"echo 001 01{n} 0x0403:0x6010 FTDI2232 Lattice none Cable; " for n in range(boards))
        path.write_text(f"""#!/bin/sh
            case $1 in
              --list-boards) echo ice40_generic ft2232;;
              --list-cables) echo ft2232 0x0403:6010;;
              --scan-usb) {scan};;
              *) echo "$@" > "$0.args"; echo {shlex.quote(output)}; exit {status};;
            esac""")
        path.chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
        return tmp_path / "openFPGALoader.args"

    return install


@pytest.fixture
def data(tmp_path):
    design = get_board_design("log")
    with (tmp_path / "data.csv").open("w", newline="") as file:
        rows = [["NA" if cell != cell else cell for cell in row] for row in sample_readings(design, 1500).tolist()]
        csv.writer(file).writerows([design.model.inputs, *rows])
    return tmp_path / "data.csv"


def test_target_memory_prefers_sram():
    def list_memories(name):
        return [flash.get_target_memory(load_board(name), persist) for persist in (False, True)]

    assert list_memories("ulx3s-85f") == ["SRAM", "flash"] and list_memories("icebreaker") == ["flash", "flash"]
    with pytest.raises(InputError, match="leave out --persist"):
        list_memories("de10-lite")


def test_dry_run_only_prints_command(install_loader, tmp_path):
    arguments = install_loader()
    (tmp_path / "my.toml").write_text('base = "icestick"\nprogrammer.sram = true')
    for options, flag, memory in [([], ["-m"], "SRAM"), (["--persist"], ["-f", "--verify"], "flash")]:
        result = run_cli("flash", *WEATHER, "--board", tmp_path / "my.toml", "--dry-run", *options)
        bitstream = str(get_board_design("log").build("icestick").bitstream)
        assert shlex.split(result.stdout) == ["openFPGALoader", "-b", "ice40_generic", *flag, bitstream]
        assert f"would write to the {memory}" in result.stderr and not arguments.exists()


@requires_verilator
def test_flash_programs_then_runs_self_test(install_loader):
    def corrupt_posterior(wire):
        (frame,) = FrameDecoder(9999).feed(wire)
        is_posterior = frame.command == Command.POSTERIOR | REPLY
        return frame._replace(payload=bytes([frame.payload[0] ^ is_posterior]) + frame.payload[1:]).encode()

    arguments = install_loader()
    with simulated_line(get_board_design("log").spec) as line:
        with serve_on_pseudo_terminal(line) as port:
            result = run_cli(*FLASH, "--port", port, "--json")
        assert json.loads(result.stdout)["checked"] == 64
        assert result.stderr.index("writing to the flash") < result.stderr.index("Done")
        assert arguments.read_text().startswith("-b ice40_generic --busdev-num 1:10 -f --verify /")
        with serve_on_pseudo_terminal(Cable(line, to_host=corrupt_posterior)) as port:
            assert "self-test failed" in run_cli(*FLASH, "--port", port, ok=False).stderr


@pytest.mark.parametrize(
    "output, status, advice",
    [
        ("unable to open ftdi device: -3 (device not found)", 1, "no board was found"),
        ("unable to open ftdi device: -4 (usb_open() failed)", 1, "/etc/udev/rules.d"),
        ("Wait for CDONE FAIL", 0, "could not program"),
        ("Reset and Wait for CDONE:\nFail", 0, "could not program"),
        ("\x1b[31mFail\x1b[0m", 0, "could not program"),
        ("Verification failed at 256\nDone", 0, "could not program"),
        ("Error: block protection is set\nWait for CDONE DONE", 0, "could not program"),
        ("Done", 0, "was programmed, but the self-test cannot run"),
    ],
)
def test_loader_errors_give_advice(install_loader, monkeypatch, tmp_path, output, status, advice):
    install_loader(output, status)
    monkeypatch.setattr(flash, "_RECONNECT_TIMEOUT_SECONDS", 0)
    assert advice in run_cli(*FLASH, ok=False).stderr


def test_failure_pattern_ignores_bitstream_path(install_loader):
    arguments = install_loader("Open file /home/fail/top.bin DONE")
    flash.program([flash.LOADER, "/home/fail/top.bin"])
    assert arguments.exists()


def test_two_boards_abort_before_build(install_loader):
    arguments = install_loader(boards=2)
    result = run_cli(*FLASH, "--no-check", ok=False)
    assert "several boards" in result.stderr and "engine" not in result.stderr and not arguments.exists()


def test_missing_loader_aborts_before_build(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    result = run_cli(*FLASH, ok=False)
    assert "apt install openfpgaloader" in result.stderr and "engine" not in result.stderr


@requires_tool("openFPGALoader")
def test_real_loader_supports_all_boards_and_flags():
    def run_loader(option):
        return subprocess.run(["openFPGALoader", option], capture_output=True, text=True).stdout

    assert {load_board(name).programmer.board for name in list_board_names()} <= set(
        run_loader("--list-boards").split()
    )
    assert all(flag in run_loader("--help") for flag in ("-b, --board", "-m, --write-sram", "-f, --write-flash"))
    assert "--busdev-num" in run_loader("--help") and "ft4232" in run_loader("--list-cables").split()


@requires_tool("openFPGALoader")
def test_real_loader_reports_missing_board():
    if any(port.vid == 0x0403 for port in list_ports.comports()):
        pytest.skip("a board may be attached, and this would write to it")
    assert "no board was found" in run_cli(*FLASH, ok=False).stderr


@requires_verilator
def test_infer_on_emulated_board_matches_simulate(tmp_path, data):
    with subprocess.Popen([sys.executable, "-m", "bm1gen", "emulate", *WEATHER], stdout=subprocess.PIPE) as board:
        try:
            # This board runs in another process, so only a long timeout keeps machine load from failing the test.
            link = "--port", board.stdout.readline().decode().strip(), "--timeout", 600
            # With no engine named, the compiler takes bm1 and the board holds log, as after a flash to a small board.
            result = run_cli_json("infer", "weather", data, *link, "-o", tmp_path / "board.csv")
            mismatch = run_cli("infer", "weather", data, "--engine", "bm1", *link, ok=False)
            assert "is an input" in run_cli("infer", *WEATHER, data, *link, "-o", data, ok=False).stderr
        finally:
            board.terminate()
    assert board.returncode == 0 and result["engine"] == "log" and "holds another design" in mismatch.stderr
    run_cli("simulate", *WEATHER, data, "-o", tmp_path / "simulated.csv")
    assert (tmp_path / "board.csv").read_bytes() == (tmp_path / "simulated.csv").read_bytes()


@requires_verilator
def test_infer_saves_partial_answers_on_timeout(tmp_path, data):
    answers = iter(range(3))

    def drop_later_answers(wire):
        return wire if wire[1] == Command.IDENTIFY | REPLY or next(answers, None) is not None else b""

    (tmp_path / "out.partial.csv").write_text("earlier")
    with (
        simulated_line(get_board_design("log").spec) as line,
        serve_on_pseudo_terminal(Cable(line, to_host=drop_later_answers)) as port,
    ):
        result = run_cli("infer", *WEATHER, data, "--port", port, "--timeout", 2, "-o", tmp_path / "out.csv", ok=False)
    run_cli("simulate", *WEATHER, data, "-o", tmp_path / "whole.csv")
    partial_text = (tmp_path / "out.partial1.csv").read_text()
    assert "out.partial1.csv" in result.stderr and not (tmp_path / "out.csv").exists()
    assert (tmp_path / "whole.csv").read_text().startswith(partial_text) and 10 < partial_text.count("\n") < 1500
    assert (tmp_path / "out.partial.csv").read_text() == "earlier"


@requires_verilator
def test_infer_detects_earlier_baud_rate(monkeypatch, tmp_path):
    write = serial.Serial.write
    monkeypatch.setattr(serial.Serial, "write", lambda port, data: write(port, data if port.baudrate == 4e6 else b"0"))
    design = get_board_design("log")
    (tmp_path / "one.csv").write_text(f"{','.join(design.model.inputs)}\n{','.join(['NA'] * len(design.model.inputs))}")
    with simulated_line(design.spec) as line, serve_on_pseudo_terminal(line) as port:
        assert run_cli_json("infer", *WEATHER, tmp_path / "one.csv", "--port", port, "--board", "icestick")["engine"]


def test_bitstream_emulation_requires_ice40():
    assert "needs a --board" in run_cli("emulate", *WEATHER, "--backend", "bitstream", ok=False).stderr
    assert (
        "only an iCE40"
        in run_cli("emulate", *WEATHER, "--backend", "bitstream", "--board", "ulx3s-85f", ok=False).stderr
    )
