# amaranth: UnusedElaboratable=no
"""The files and commands that build a design for a board: Amaranth's plan, adapted to current tool versions."""

import json
import re
from typing import Any, NamedTuple

from amaranth.back.verilog import YosysError  # pyright: ignore[reportAttributeAccessIssue]  # not in the stubs
from amaranth.build.res import ResourceError
from jinja2 import UndefinedError

from bm1gen.blocks.spec import Spec
from bm1gen.errors import InputError
from bm1gen.fpga.board import Board
from bm1gen.fpga.estimate import has_multipliers_for
from bm1gen.fpga.families import choose_ecp5_strategy
from bm1gen.fpga.platform import Top, check_pins, create_platform, get_clock_hz
from bm1gen.fpga.toolchain import Step, find_yosys_file, make_floorplan_steps
from bm1gen.rtl.tools import check_address_space

TOP = "top"  # the design's name is user input, so it stays out of every script
REPORT = "report.json"

# The link's two RAMs are never read while they are written, which Amaranth cannot express.
_NO_COLLISIONS = "setparam -set COLLISION_X_MASK 1'b1 *.frames_in/t:$memrd_v2 *.responder/t:$memrd_v2"

# Replaces the first command of the `map_ram` stage of `synth_gowin`.
_GOWIN_MAPPING = "memory_libmap -lib +/gowin/lutrams.txt -lib brams.txt"

_STAGES = {
    "yosys": "synthesis",
    "nextpnr": "place and route",
    "vivado": "Vivado",
    "quartus_map": "synthesis",
    "quartus_fit": "place and route",
    "quartus_sta": "timing analysis",
}


class Plan(NamedTuple):
    files: dict[str, bytes]
    steps: list[Step]
    bitstream: str


def plan_build(spec: Spec, board: Board) -> Plan:
    try:
        check_pins(board)
        platform = create_platform(board)
        overrides = _get_tool_overrides(spec, board, platform)
        plan = platform.prepare(Top(spec, board), TOP, emit_src=False, **overrides)
    except InputError:
        raise
    except YosysError as error:  # a vendor's project is in Verilog, which Amaranth generates with Yosys
        check_address_space(str(error))
        raise
    except (ResourceError, NameError, KeyError, ValueError, UndefinedError) as error:
        raise InputError(f"board {board.name} has a wrong pin, device or package: {error}") from None
    files = {name: text.encode() for name, text in plan.files.items() if not name.endswith(".debug.v")}
    commands = json.loads(files.pop(f"build_{TOP}.json"))["commands"]
    steps = [Step(_STAGES.get(argv[0].split("-")[0], "bitstream"), _update_gowin_options(argv)) for argv in commands]
    if board.family == "ecp5":
        steps[1:1] = make_floorplan_steps(files[f"{TOP}.il"], TOP, int(platform.device[-3:-1]))  # as in LFE5U-25F
    return Plan(files, steps, TOP + (".svf" if _is_max10(platform) else board.family_traits.bitstream))


def _get_tool_overrides(spec: Spec, board: Board, platform: Any) -> dict[str, str]:
    if board.family == "intel":
        # openFPGALoader takes a MAX 10's SRAM image as SVF, and no compressed RBF.
        settings = {"ON_CHIP_BITSTREAM_DECOMPRESSION": "OFF"}
        if _is_max10(platform):  # without ERAM its memories cannot have initial contents
            settings = {"GENERATE_SVF_FILE": "ON", "INTERNAL_FLASH_UPDATE_MODE": '"SINGLE IMAGE WITH ERAM"'}
        return {"add_settings": "\n".join(f"set_global_assignment -name {k} {v}" for k, v in settings.items())}
    if not board.family_traits.has_open_toolchain:
        return {}
    dsp_option, no_dsp_option = ("-dsp", "") if board.family == "ice40" else ("", "-nodsp")
    synth_options = dsp_option if has_multipliers_for(spec, board) else no_dsp_option
    overrides = {"synth_opts": synth_options, "nextpnr_opts": f"--report {REPORT} --freq {get_clock_hz(board) / 1e6:g}"}
    overrides["script_after_read"] = _NO_COLLISIONS
    if board.family == "ecp5":
        overrides["nextpnr_opts"] += f" {choose_ecp5_strategy(spec.estimate_resources().flip_flops)}".rstrip()
    if board.family == "gowin":
        if platform.series.startswith("GW2A"):
            synth_options += " -family gw2a"
        platform.add_file("brams.txt", _patch_gowin_bram_library())
        overrides["script_after_read"] += f"; synth_gowin {synth_options} -top {TOP} -run :map_ram; {_GOWIN_MAPPING}"
        overrides["synth_opts"] = f"{synth_options} -run map_ram:"
    return overrides


def _patch_gowin_bram_library() -> str:
    """Return Yosys's block RAM library, without the 36-bit width of the single-port block.

    nextpnr 0.11 counts that shape's address hold time four times, and so rejects valid designs
    (https://github.com/YosysHQ/nextpnr/issues/1803).
    """
    library = find_yosys_file("gowin/brams.txt", "gowin").read_text()
    return re.sub(r"(\$__GOWIN_SP_ \{[^}]*?widths[\d ]*) 36", r"\1", library)


def _is_max10(platform: object) -> bool:
    return getattr(platform, "device", "").startswith("10M")


def _update_gowin_options(command: list[str]) -> list[str]:
    """Replace the options of the original nextpnr-gowin, which Amaranth still writes, with `--vopt`."""
    arguments, result = iter(command), []
    for argument in arguments:
        is_obsolete = command[0] == "nextpnr-gowin" and argument in ("--family", "--cst")
        result += ["--vopt", f"{argument[2:]}={next(arguments)}"] if is_obsolete else [argument]
    return result
