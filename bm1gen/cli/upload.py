"""bm1gen upload"""

from pathlib import Path

import click

from bm1gen.cli.common import get_design_metadata, json_option, port_option, print_result


@click.command("upload")
@click.argument("directory", metavar="DIR", type=click.Path(exists=True, path_type=Path))
@port_option
@click.option("--baud", type=int, help="[default: each default rate in turn]")
@click.option("--timeout", default=10.0, show_default=True, help="The maximum wait for a reply, in seconds.")
@json_option
def command(directory: Path, port: str | None, baud: int | None, timeout: float, as_json: bool) -> None:
    """Put a design's tables into a running board, with no synthesis.

    The board must hold a reloadable design, and DIR must be that one or one that was generated --like it.
    """
    from bm1gen.compiler.connection import connect
    from bm1gen.compiler.sources import load_design

    design = load_design(directory)
    connect(design, port, baud, timeout, upload=True).close()
    tables_id = f"{design.spec.tables_id:08x}"
    text = f"the board has verified tables {tables_id}, and holds them until it is switched off"
    print_result(as_json, get_design_metadata(design) | {"tables_id": tables_id}, text)
