"""bm1gen generate"""

from pathlib import Path

import click

from bm1gen.buses import BUS_NAMES
from bm1gen.cli.common import OUTPUT_DIRECTORY, Request, add_design_options, get_design_metadata, print_result


@click.command("generate")
@add_design_options
@click.option("-o", "--output", type=OUTPUT_DIRECTORY, help="The output directory. [default: rtl_out/TOP]")
@click.option("--name", metavar="TOP", help="The top module's name. [default: the model's]")
@click.option("--board", metavar="NAME", help="Choose a design that fits this board.")
@click.option("--bus", type=click.Choice(BUS_NAMES), help="Also write a wrapper for this bus, and a C header.")
def command(
    request: Request, as_json: bool, output: Path | None, name: str | None, board: str | None, bus: str | None
) -> None:
    """Write Verilog, a testbench, design.json and a datasheet."""
    from msgspec.structs import asdict

    from bm1gen.buses.output_files import list_bus_files
    from bm1gen.fpga.board import load_board
    from bm1gen.fpga.estimate import check_fit, estimate
    from bm1gen.rtl.names import validate_module_name

    if name is not None:
        validate_module_name(name)
    design = request.get_design(board)
    top = name or design.name
    result = get_design_metadata(design) | {"name": top, "estimate": design.estimate}
    if board is None:
        summary = f"estimated on an ECP5: {_format_counts(design.estimate)}"
    else:
        target = load_board(board)
        verdict, message = check_fit(design.spec, target)  # a stored design was not chosen for this board
        counts = asdict(estimate(design.spec, target))
        result |= {"board_estimate": counts, "verdict": verdict}
        summary = f"estimated on {board}, with the link: {_format_counts(counts)}\n{message}"
    directory = design.write(output, name, bus=bus, board=board)
    files = [f"{top}.v", f"{top}_tb.v", "design.json", "datasheet.md"]
    if bus:
        files += list_bus_files(top, bus, design.spec.reloadable)
    result |= {"folder": directory, "files": files}
    print_result(as_json, result, f"wrote {', '.join(files)} to {directory}\n{summary}")


def _format_counts(counts: dict[str, int]) -> str:
    return (
        f"{counts['luts']:,} LUT4s, {counts['flip_flops']:,} flip-flops, "
        f"{counts['block_rams']} block RAMs, {counts['multipliers']} multipliers"
    )
