"""bm1gen infer"""

from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bm1gen.cli.common import INPUT_FILE, OUTPUT_FILE, Request, add_design_options, port_option
from bm1gen.report import log_info

if TYPE_CHECKING:
    from bm1gen.compiler.design import Design
    from bm1gen.link.host import Connection


@click.command("infer")
@add_design_options
@click.argument("data", type=INPUT_FILE)
@port_option
@click.option("-o", "--output", type=OUTPUT_FILE, help="Write the answers to this CSV file.")
@click.option("--board", metavar="NAME", help="The board or board file, for its baud rate.")
@click.option("--baud", type=int, help="[default: the board's, or else each default rate in turn]")
@click.option("--timeout", default=10.0, show_default=True, help="The maximum wait for an answer, in seconds.")
def command(
    request: Request,
    as_json: bool,
    data: Path,
    port: str | None,
    output: Path | None,
    board: str | None,
    baud: int | None,
    timeout: float,
) -> None:
    """Send the readings in DATA to a board, and show its answers.

    If the board stops answering, the rows that it did answer go to OUTPUT's name with .partial.csv.
    """
    from bm1gen.cli.results import Report
    from bm1gen.fpga.board import load_board
    from bm1gen.link.rates import BAUD_RATES
    from bm1gen.link.session import LinkError

    request.check_output_paths(output, inputs=[data, Path(board) if board else None])
    if board is not None and baud is None:
        baud = load_board(board).uart.baud
        baud = None if baud in BAUD_RATES else baud  # the board may have been flashed for another of those
    X = request.load_readings(data, request.load_model())
    design, connection = _connect(_iter_candidate_designs(request, board), port=port, baud=baud, timeout=timeout)
    with connection:
        try:
            run = connection.run(X)
        except LinkError, KeyboardInterrupt:
            _save_partial_answers(connection, output or Path(data.name))
            raise
    report = Report(design, X, as_json)
    report.gather([run], output)
    report.show()


def _iter_candidate_designs(request: Request, board: str | None) -> Iterator[Design]:
    """Yield the design for `board` or, if that is None, the default and each distinct design for a built-in board."""
    from bm1gen.fpga.board import list_board_names, load_board

    get_design, fingerprints = request.make_design_factory(), set()
    for name in [board] if board else [None, *list_board_names()]:
        design = get_design(load_board(name) if name else None)
        if design.fingerprint not in fingerprints:
            fingerprints.add(design.fingerprint)
            yield design


def _connect(designs: Iterator[Design], **link_options: Any) -> tuple[Design, Connection]:
    """Return the first of `designs` that the board runs, and a connection to it."""
    from bm1gen.link.host import Connection
    from bm1gen.link.session import DesignMismatchError

    mismatches = []
    for design in designs:
        if mismatches:
            log_info(f"the board holds another design; trying the one for another FPGA, with engine {design.engine}")
        try:
            return design, Connection.open(design, **link_options)
        except DesignMismatchError as mismatch:
            mismatches.append(mismatch)
    raise mismatches[0]


def _save_partial_answers(connection: Connection, output: Path) -> None:
    """Write the answers received so far to a new .partial.csv file, so that they are not mistaken for a full result."""
    from bm1gen.cli.answers import open_csv_writer, should_show_posterior, split_run

    if len(run := connection.received()):
        names = (f"{output.stem}.partial{number or ''}.csv" for number in count())
        path = next(path for name in names if not (path := output.with_name(name)).exists())
        with open_csv_writer(run.model, path, should_show_posterior(run.model, run.spec, None)) as write:
            for batch in split_run(run, "writing"):
                write(batch)
        log_info(f"the first {len(run):,} answers are in {path}")
