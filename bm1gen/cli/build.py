"""bm1gen build"""

from pathlib import Path

import click

from bm1gen.cli.common import (
    OUTPUT_DIRECTORY,
    Request,
    add_design_options,
    board_option,
    get_design_metadata,
    print_result,
)


@click.command("build")
@add_design_options
@board_option
@click.option("-o", "--output", type=OUTPUT_DIRECTORY, help="The output directory. [default: build/MODEL-BOARD]")
def command(request: Request, as_json: bool, board: str, output: Path | None) -> None:
    """Build a bitstream, and report its use and Fmax."""
    from bm1gen.fpga.board import load_board
    from bm1gen.fpga.build import build, delete_build, get_default_directory

    # Named and cleared before the model is read, which can fail too.
    target, grid = load_board(board), "x".join(map(str, request.model_options.get("grid", ())))
    directory = output or get_default_directory(Path(request.source).resolve().stem + grid, target)
    delete_build(directory)
    design = request.get_design(board)
    report = build(design.spec, design.name, target, directory)
    print_result(as_json, get_design_metadata(design) | vars(report), str(report))
