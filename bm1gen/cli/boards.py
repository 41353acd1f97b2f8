"""bm1gen boards"""

from collections.abc import Callable
from typing import TYPE_CHECKING

import click

from bm1gen.cli.common import Request, add_design_options, format_table, print_result

if TYPE_CHECKING:
    from bm1gen.compiler.design import Design
    from bm1gen.fpga.board import Board


@click.command("boards")
@add_design_options
def command(request: Request, as_json: bool) -> None:
    """List the boards, and with MODEL, which of them it fits."""
    from bm1gen.fpga.board import list_board_names, load_board

    if request.source is None and request.model_options | request.compile_options:
        raise click.UsageError("these options need a MODEL")
    get_design = None if request.source is None else request.make_design_factory()
    rows = []
    for board in map(load_board, list_board_names()):
        row = {"name": board.name, "luts": board.capacity.luts, "block_rams": board.capacity.block_rams}
        if get_design is not None:
            row |= _describe_fit(get_design, board)
        else:
            tools = (
                f"bm1gen[{board.family_traits.tools}]"
                if board.family_traits.has_open_toolchain
                else board.family_traits.tools
            )
            row |= {"baud": board.uart.baud, "tools": tools, "verified": board.verified}
        rows.append(row)
    table = format_table(rows, omit="fits")
    print_result(as_json, {"boards": rows}, f"{table}\n\nNothing has run on a physical board.")


def _describe_fit(get_design: Callable[[Board], Design], board: Board) -> dict[str, object]:
    from bm1gen.fpga.estimate import DoesNotFit, Verdict, assess_fit, estimate

    try:
        design = get_design(board)
    except DoesNotFit:  # only inaccurate designs fit, so there is none to estimate
        empty_cells = dict.fromkeys(["engine", "luts_needed", "block_rams_needed"])
        return {"verdict": Verdict.DOES_NOT_FIT, "fits": False, **empty_cells}
    (verdict, _), required = assess_fit(design.spec, board), estimate(design.spec, board)
    return {
        "verdict": verdict,
        "fits": verdict is Verdict.FITS,
        "engine": design.engine,
        "luts_needed": required.luts,
        "block_rams_needed": required.block_rams,
    }


command.params[0].required = False
