"""bm1gen simulate"""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from bm1gen.cli.common import INPUT_FILE, OUTPUT_FILE, Request, add_design_options

if TYPE_CHECKING:
    from bm1gen.compiler.design import Design
    from bm1gen.model.readings import ReadingsLike

_DEFAULT_SAMPLE_COUNT, _DEFAULT_STEP_COUNT = 10, 300


@click.command("simulate")
@add_design_options
@click.argument("data", type=INPUT_FILE, required=False)
@click.option("-o", "--output", type=OUTPUT_FILE, help="Write the answers to this CSV file.")
@click.option("--plot", type=OUTPUT_FILE, help="Draw the first row's posterior, or a run in time; a .gif animates it.")
@click.option(
    "--posterior/--no-posterior",
    default=None,
    help="Give each hypothesis's probability in the CSV and JSON. [default: unless the model has motion]",
)
@click.option("--vcd", type=OUTPUT_FILE, help="Write waveforms; needs a backend other than fast.")
@click.option(
    "--backend",
    type=click.Choice(["fast", "amaranth", "icarus", "verilator"]),
    help="What runs the design. [default: fast, or amaranth with --vcd]",
)
def command(
    request: Request,
    as_json: bool,
    data: Path | None,
    output: Path | None,
    plot: Path | None,
    posterior: bool | None,
    vcd: Path | None,
    backend: str | None,
) -> None:
    """Show what the hardware answers, bit for bit.

    DATA is a CSV file of readings. Without it, the model's example is used, or else draws from the model.
    """
    from bm1gen.cli.results import Report

    request.check_output_paths(output, vcd, inputs=[data], plot=plot)
    design = request.get_design()
    X = _get_default_readings(design) if data is None else request.load_readings(data, design.model)
    report = Report(design, X, as_json, posterior)
    is_fast = backend in (None, "fast") and vcd is None
    runs = design.runs(X) if is_fast else [design.run(X, backend=backend, vcd=vcd)]
    if plot is None:
        report.gather(runs, output)
    else:
        from bm1gen.analysis.views import create_plot

        plotter = create_plot(design.spec, design.model, X, plot)
        report.callbacks.append(plotter.add)
        report.gather(runs, output)
        plotter.save(plot)
    report.show(is_user_data=data is not None)


def _get_default_readings(design: Design) -> ReadingsLike:
    """Return the model's example, or else random draws, with ground truth if the model is sequential."""
    from bm1gen.model.readings import Recording

    model = design.model
    if model.example:
        return [model.example]
    row_count = _DEFAULT_STEP_COUNT if model.sequential else _DEFAULT_SAMPLE_COUNT
    X, labels = model.sample(row_count, seed=design.options.seed)
    if not model.sequential:
        return X
    truth = model.grid.points[labels, :2] if model.grid else (labels[:, None] == model.classes_).argmax(axis=1)
    return Recording(dict(zip(model.inputs, X.T, strict=True)), None, truth)
