"""bm1gen flash"""

import shlex

import click

from bm1gen.cli.common import Request, add_design_options, board_option, get_design_metadata, port_option, print_result
from bm1gen.report import log_info


@click.command("flash")
@add_design_options
@board_option
@port_option
@click.option("--persist", is_flag=True, help="Write the board's flash, so that the design outlasts power-off.")
@click.option("--dry-run", is_flag=True, help="Build, and print the programmer's command in place of running it.")
@click.option("--no-check", is_flag=True, help="Skip the self-test over the serial port.")
def command(
    request: Request, as_json: bool, board: str, port: str | None, persist: bool, dry_run: bool, no_check: bool
) -> None:
    """Build if needed, program the board, and check its answers."""
    from bm1gen.errors import ToolError
    from bm1gen.fpga import flash
    from bm1gen.fpga.board import load_board

    target = load_board(board)
    memory = flash.get_target_memory(target, persist)
    if not dry_run:
        flash.find_probe(target, port)  # before the build, which may take minutes
    design = request.get_design(board)
    report = design.build(board)
    if report.bitstream is None:
        raise ToolError(f"{target.family_traits.tools} is not on PATH, so there is no bitstream; {report}")
    log_info(str(report))
    # Find the probe again: its USB address changes if it was reconnected during the build.
    options, probe = ([], None) if dry_run else flash.find_probe(target, port)
    arguments = flash.build_loader_command(target, memory, report.bitstream, options)
    result = get_design_metadata(design) | vars(report) | {"memory": memory, "command": arguments}
    log_info(flash.describe_flash(target, memory, persist, dry_run))
    if dry_run:
        log_info("a dry run looks for no board, so this command would take the first that it finds")
        print_result(as_json, result | {"programmed": False, "checked": 0}, shlex.join(arguments))
        return
    if probe:
        log_info(f"programmer: {probe}")
    flash.program(arguments)
    checked_count = 0 if no_check else flash.run_self_test(design, target, port, probe)
    check_summary = f"{checked_count} answers equal the simulator's" if checked_count else "not checked"
    result |= {"programmed": True, "checked": checked_count}
    print_result(as_json, result, f"programmed {target.name}; {check_summary}")
