"""bm1gen energy"""

from dataclasses import replace
from pathlib import Path

import click

from bm1gen.cli.common import (
    OUTPUT_DIRECTORY,
    OUTPUT_FILE,
    Request,
    add_design_options,
    format_table,
    get_design_metadata,
    print_result,
)
from bm1gen.report import log_info

_DEFAULT_ENERGY_PER_BIT = 3.0
_FALLBACK_BITS, _MAX_DEFAULT_BITS = 8, 9  # the Markov chain has a state for every word


@click.command("energy")
@add_design_options
@click.option(
    "--energy", type=float, help=f"The budget, in units per magnitude bit. [default: {_DEFAULT_ENERGY_PER_BIT:g}]"
)
@click.option("--error", type=float, help="In place of a budget: find the minimum energy for this decision error.")
@click.option("--idle-rate", default=0.5, show_default=True, help="The flip rate of a bit that gets no energy.")
@click.option("--decay", default=1.0, show_default=True, help="See the law above.")
@click.option("--exponent", default=1.0, show_default=True, help="See the law above.")
@click.option("--block", default=1, show_default=True, help="Share the energy over this many steps too.")
@click.option("--samples", type=click.IntRange(2), help="Steps to simulate. [default: a million readings]")
@click.option("--plot", type=OUTPUT_FILE, help="Draw the allocations and their errors.")
@click.option("-o", "--output", type=OUTPUT_DIRECTORY, help="Write a design whose bits flip at the chosen rates.")
@click.option(
    "--allocation",
    type=click.Choice(["uniform", "water-filling", "optimised"]),
    help="The row of the first table to write. [default: optimised]",
)
def command(
    request: Request,
    as_json: bool,
    energy: float | None,
    error: float | None,
    block: int,
    samples: int | None,
    plot: Path | None,
    output: Path | None,
    allocation: str | None,
    **law_parameters: float,
) -> None:
    """Compare ways to share energy among the bits of a filter's memory.

    A bit with energy e flips at the rate IDLE_RATE * exp(-DECAY * e ** EXPONENT). Uniform, water-filling and
    optimised allocations are compared at one energy and at one decision error, predicted beside simulated.
    """
    from bm1gen.analysis.filter_bounds import Chain
    from bm1gen.analysis.filter_comparison import Comparison, add_fault_injector
    from bm1gen.analysis.filter_energy import EnergyLaw
    from bm1gen.analysis.filter_plots import plot_energy_allocations
    from bm1gen.analysis.plots import save_figure

    if energy is not None and error is not None:
        raise click.UsageError("give --energy or --error, not both")
    if allocation is not None and output is None:
        raise click.UsageError("--allocation picks the rates that -o writes; give -o too")
    if "flip_rates" in request.compile_options:
        raise click.UsageError("this command chooses the flip rates, so --flip-rates cannot apply")
    law = EnergyLaw(**law_parameters)
    request.check_output_paths(output, plot=plot)
    Chain.of(request.load_model())  # rejects a model with no transitions before it is compiled
    design = request.get_bare_design()
    width = design.spec.value_width
    if width > _MAX_DEFAULT_BITS and design.options.bits is None and not request.load_stored_design():
        log_info(f"this model's default word has {width} bits; studying {_FALLBACK_BITS}, unless you give --bits")
        design = replace(request, compile_options=request.compile_options | {"bits": _FALLBACK_BITS}).get_design()
    comparison = Comparison(design, law, block, samples)
    result = get_design_metadata(design)
    tables = {}
    if error is None:
        energy = _DEFAULT_ENERGY_PER_BIT if energy is None else energy
        result["equal_energy"] = tables[f"at {energy:g} units a bit"] = comparison.compare_at_energy(energy)
        # If the uniform allocation already reaches the fault-free error, skip the equal-error table.
        uniform_error = result["equal_energy"][0]["predicted_error"]
        error = uniform_error if uniform_error > comparison.fault_free_error * (1 + 1e-6) + 1e-12 else None
    if error is not None:
        result["equal_error"] = tables[f"at a decision error of {error:.4g}"] = comparison.compare_at_error(error)

    result["fault_free_error"] = comparison.fault_free_error
    lines = [f"{title}:\n{format_table([_format_row(row) for row in rows])}\n" for title, rows in tables.items()]
    lines.append(f"the decision error with no faults is {comparison.fault_free_error:.4g}; ± is a 95% interval")
    if plot is not None:
        save_figure(plot_energy_allocations(tables, comparison.fault_free_error), plot)
    if output is not None:
        row = next(row for row in next(iter(tables.values())) if row["allocation"] == (allocation or "optimised"))
        faulty_design = add_fault_injector(design, row["rates"], request.load_check_readings(design.model))
        result |= get_design_metadata(faulty_design)
        result |= {"folder": faulty_design.write(output), "allocation": row["allocation"]}
        lines.append(f"wrote a design with the {row['allocation']} rates {next(iter(tables))} to {output}")
    print_result(as_json, result, "\n".join(lines))


def _format_row(row: dict) -> dict[str, object]:
    return {
        "allocation": row["allocation"],
        "energy": row["energy"],
        "saving": f"{row['saving']:.0%}",
        "error:\npredicted": row["predicted_error"],
        "error:\nsimulated": f"{row['error']:.4g} ± {row['error_margin']:.1g}",
        "gap:\npredicted": row["predicted_gap"],
        "gap:\nsimulated": f"{row['gap']:.4g} ± {row['gap_margin']:.1g}",
        "gap:\nbound": row["gap_bound"],
        "energy of each bit,\nlowest first": "\n".join(" ".join(f"{e:.1f}" for e in step) for step in row["energies"]),
    }
