"""bm1gen explore"""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import click

from bm1gen.cli.common import OUTPUT_FILE, Request, add_design_options, format_table, print_result

if TYPE_CHECKING:
    from bm1gen.analysis.explore import Point


@click.command("explore")
@add_design_options
@click.option("--board", metavar="NAME", help="Keep to designs that fit this board. [default: an ECP5-85F]")
@click.option("--synthesize", is_flag=True, help="Place and route the estimated front, for true size and Fmax.")
@click.option("--jobs", type=click.IntRange(1), help="Processes to use. [default: one a core]")
@click.option("--plot", type=OUTPUT_FILE, help="Draw the designs and their front.")
def command(
    request: Request, as_json: bool, board: str | None, synthesize: bool, jobs: int | None, plot: Path | None
) -> None:
    """Compare designs by accuracy, size and time, and name the best.

    The best has the minimum area-time product among those that meet the goal. Options that are given stay
    fixed. Finished points are kept, so an interrupted sweep resumes where it stopped.
    """
    from bm1gen.analysis.explore import explore, find_best_point, find_pareto_front
    from bm1gen.engines.options import Options, format_flags
    from bm1gen.fpga.board import load_board

    request.check_output_paths(plot=plot)
    if "like" in request.compile_options:
        raise click.UsageError("--like leaves no option to explore; use `generate` or `simulate`")
    model, user_options = request.load_model(), Options.from_keywords(**request.get_compile_keywords())
    X, target = request.load_check_readings(model), load_board(board) if board else None
    points = explore(model, X, user_options, target, synthesize, jobs or -1)
    front, best = find_pareto_front(points), find_best_point(points)
    if plot is not None:
        from bm1gen.analysis.explore_plot import plot_design_space
        from bm1gen.analysis.plots import save_figure

        save_figure(plot_design_space(points, user_options.accuracy), plot)

    command_line = None
    conclusion = "No design both fits and meets the goal."
    if best is not None:
        optional = {"group": request.group, "sheet": request.sheet, "board": board}
        options = request.model_options | request.compile_options | _get_swept_options(best)
        options |= {name: value for name, value in optional.items() if value}
        command_line = shlex.join(["bm1gen", "build" if board else "generate", request.source, *format_flags(options)])
        conclusion = f"The best that meets the goal:\n  {command_line}"
    method = "placed and routed on an ECP5" if synthesize else f"estimated for {board or 'an ECP5'}"
    front_rows = list(map(_format_row, front))
    result = {"points": list(map(_format_row, points)), "front": front_rows}
    result |= {"best": None if best is None else _format_row(best), "command": command_line}
    table = format_table(front_rows, omit="fits")
    title = f"The Pareto front of {len(points)} designs, {method}, cheapest first:"
    print_result(as_json, result, f"{title}\n\n{table}\n\n{conclusion}")


def _get_swept_options(point: Point) -> dict[str, object]:
    names = ("engine", "accuracy", "cell", "rng", "bits", "lanes")
    default = type(point.options)()
    return {name: value for name in names if (value := getattr(point.options, name)) != getattr(default, name)}


def _format_row(point: Point) -> Mapping[str, object]:
    from bm1gen.engines.options import format_flags

    names = ("mean_tv", "meets_goal", "fits", "size", "luts", "flip_flops", "block_rams", "multipliers", "cycles")
    row = {"options": " ".join(format_flags(_get_swept_options(point)))}
    row |= {name: getattr(point, name) for name in names}
    measured = {"fmax_mhz": point.fmax_mhz, "microseconds": point.time} if point.fmax_mhz else {}
    return row | measured | {"cost": point.cost}
