"""bm1gen emulate"""

import signal
from contextlib import suppress

import click

from bm1gen.cli.common import Request, add_design_options, get_design_metadata, print_result
from bm1gen.report import log_info


@click.command("emulate")
@add_design_options
@click.option("--board", metavar="NAME", help="Choose an engine that fits this board.")
@click.option(
    "--backend",
    type=click.Choice(["verilator", "amaranth", "bitstream"]),
    help="What runs the gateware; bitstream needs an iCE40 --board. [default: Verilator where it is installed]",
)
def command(request: Request, as_json: bool, board: str | None, backend: str | None) -> None:
    """Run a virtual board on a serial port, until Ctrl-C.

    The first line of standard output is the port, for `bm1gen infer --port`.
    """
    from bm1gen.fpga.board import load_board
    from bm1gen.link.virtual import serve, simulated_line

    def print_port(port: str) -> None:
        print_result(as_json, {"port": port} | get_design_metadata(design), port)
        log_info("the virtual board is ready; Ctrl-C stops it")

    if backend == "bitstream":
        from bm1gen.fpga.unpacked import open_bitstream_line, remove_dsp_blocks

        if board is None:
            raise click.UsageError("--backend bitstream needs a --board")
        target = remove_dsp_blocks(load_board(board))
        design = request.get_design(board)
        simulation = open_bitstream_line(design.spec, target)
    else:
        design = request.get_design(board)
        simulation = simulated_line(design.spec, backend)
    with simulation as line, suppress(KeyboardInterrupt):
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        serve(line, print_port)
