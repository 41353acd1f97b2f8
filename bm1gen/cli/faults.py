"""bm1gen faults"""

from pathlib import Path

import click

from bm1gen.cli.common import (
    INPUT_FILE,
    OUTPUT_FILE,
    Request,
    SeparatedList,
    add_design_options,
    format_table,
    get_design_metadata,
    print_result,
)


@click.command("faults")
@add_design_options
@click.argument("data", type=INPUT_FILE, required=False)
@click.option("--rates", type=SeparatedList(float, "P,P,..."), help="The probabilities that a bit flips.")
@click.option("--samples", type=click.IntRange(1, 10**8), help="Draws from the model, where there is no DATA.")
@click.option("--plot", type=OUTPUT_FILE, help="Draw accuracy against the flip rate.")
def command(
    request: Request,
    as_json: bool,
    data: Path | None,
    rates: tuple[float, ...] | None,
    samples: int | None,
    plot: Path | None,
) -> None:
    """Measure accuracy under bit flips, with 95% confidence intervals.

    Flips go into stored likelihoods, streams or sums, and counters; for a filter or a tracker, into its stored state.
    """
    from bm1gen.analysis.plots import save_figure
    from bm1gen.analysis.views import get_fault_campaign

    if data is not None and samples is not None:
        raise click.UsageError("give DATA or --samples, not both")
    request.check_output_paths(inputs=[data], plot=plot)
    design = request.get_bare_design()
    campaign = get_fault_campaign(design.spec)
    X = None if data is None else request.load_readings(data, design.model)
    rows = campaign.sweep_flip_rates(design, rates, X, samples)
    if plot is not None:
        save_figure(campaign.plot_sweep(rows), plot)
    print_result(as_json, get_design_metadata(design) | {"rows": rows}, format_table(rows))
