"""Reproduce the results of Coninx et al. (ICRC 2016): Figures 3, 4, 5, 8, 9 and 10, Table I, and the generators.

Writes figures and results.md. The switching activity needs Icarus Verilog, and Table I the `ecp5` extra.
"""

import logging
import tempfile
import warnings
from pathlib import Path

import click
import numpy as np
from matplotlib.figure import Figure
from msgspec.structs import replace
from tabulate import tabulate

import bm1gen
from bm1gen.analysis.plots import draw_maps, save_figure
from bm1gen.engines.accuracy import compute_kl_divergence
from bm1gen.engines.stochastic.stop import StopRule
from bm1gen.files import write_file
from bm1gen.fpga.measure import measure_core

CYCLE_COUNTS = np.unique(np.geomspace(1, 10_000, 17).round().astype(int))
SEED_COUNT = 20
# Table I of the paper, by grid size: Cyclone IV logic elements, then Stratix V logic and registers.
PUBLISHED = {4: (3006, 1370, 1892), 8: (6879, 3469, 3472), 16: (None, 10920, 9834), 32: (None, 52298, 35350)}


def compile_paper_design(grid: int, cycles: int = 10_000, rng: str = "xsadd") -> bm1gen.Design:
    model = bm1gen.load("boat", grid=grid)
    return bm1gen.compile(model, [model.example], engine="paper", bits=8, cycles=cycles, rng=rng)


def simulate_posteriors(design: bm1gen.Design, cycle_counts: np.ndarray, seed: int = 0) -> np.ndarray:
    """Return the posterior of the paper's example after each of `cycle_counts`, one per row."""
    spec, inputs = design.spec, design.encode([design.model.example])[0]
    seeded = replace(spec, generator=spec.generator.from_seed(len(spec.tables), spec.bits, spec.stop.max_cycles, seed))
    return np.vstack(
        [spec.compute_posterior(replace(seeded, stop=StopRule(int(n))).simulate(inputs)) for n in cycle_counts]
    )


def measure_divergences(design: bm1gen.Design) -> np.ndarray:
    """Return KL(hardware ‖ exact) at each of `CYCLE_COUNTS`, averaged over the seeds that give a nonzero count."""
    exact = design.model.predict_proba([design.model.example])
    return np.nanmean(
        [compute_kl_divergence(simulate_posteriors(design, CYCLE_COUNTS, seed), exact) for seed in range(SEED_COUNT)],
        axis=0,
    )


def measure_ideal_divergences(model: bm1gen.Model) -> np.ndarray:
    """Return the same divergences for an ideal sampler that draws one exact sample per cycle."""
    exact, rng = model.predict_proba([model.example]), np.random.default_rng(0)
    return np.array(
        [compute_kl_divergence(rng.multinomial(n, exact[0], SEED_COUNT) / n, exact).mean() for n in CYCLE_COUNTS]
    )


def measure_toggles_per_cycle(grid: int, cycles: int = 300) -> float:
    """Return the mean number of flip-flop toggles per clock cycle, from a VCD trace of the Verilog."""
    design = compile_paper_design(grid, cycles)
    with tempfile.TemporaryDirectory() as directory:
        trace = Path(directory, "trace.vcd")
        design.run([design.model.example], backend="icarus", vcd=trace)
        lines = [line.split() for line in trace.read_text().splitlines() if line]
    registers = {tokens[3] for tokens in lines if tokens[:2] == ["$var", "reg"]}
    running = next(tokens[3] for tokens in lines if tokens[:2] == ["$var", "reg"] and tokens[4] == "running")
    values, toggles = {}, 0
    for tokens in lines:
        bits, code = (tokens[0][1:], tokens[-1]) if tokens[0][0] == "b" else (tokens[0][0], tokens[0][1:])
        if code in registers and set(bits) <= {"0", "1"}:
            value = int(bits, 2)
            if values.get(running):
                toggles += (values.get(code, value) ^ value).bit_count()
            values[code] = value
    return toggles / cycles


def plot_maps(model: bm1gen.Model, maps: dict[str, np.ndarray], label: str = "probability") -> Figure:
    figure = Figure(figsize=(2.6 * len(maps) + 1.2, 3.2), layout="compressed")
    draw_maps(figure, model.grid, maps, label)
    return figure


def plot_convergence(design: bm1gen.Design, cycle_counts: list[int]) -> Figure:
    maps = {"exact": design.model.predict_proba([design.model.example])[0]}
    titles = map("after cycle {:,}".format, cycle_counts)
    return plot_maps(design.model, maps | dict(zip(titles, simulate_posteriors(design, cycle_counts), strict=True)))


def plot_curves(lines: dict[str, tuple[np.ndarray, np.ndarray]], xlabel: str = "cycles") -> Figure:
    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.subplots()
    for label, (x, y) in lines.items():
        axes.loglog(x, y, marker="*" if len(x) == 1 else ".", markersize=12 if len(x) == 1 else 6, label=label)
    axes.set(xlabel=xlabel, ylabel="KL(hardware ‖ exact), nats")
    axes.grid(alpha=0.3)
    axes.legend()
    return figure


def build_resource_row(grid: int, synthesize: bool) -> dict:
    design = compile_paper_design(grid)
    utilization = measure_core(design.spec, route=False)._asdict() if synthesize else design.estimate
    published = zip(("Cyclone IV LEs", "Stratix V logic", "Stratix V registers"), PUBLISHED[grid], strict=True)
    row = {"grid": f"{grid} × {grid}"} | {f"paper: {name}": value for name, value in published}
    row |= {
        "ECP5 LUT4": utilization["luts"],
        "flip-flops": utilization["flip_flops"],
        "block RAMs": utilization["block_rams"],
    }
    return row | {"ours from": "synthesis" if synthesize else "estimate"}


@click.command(help=__doc__)
@click.option("-o", "--output", type=click.Path(path_type=Path), default=Path(__file__).parent / "out" / "bm1_paper")
@click.option("--synthesize-up-to", default=8, show_default=True, help="Larger grids in Table I are estimated.")
@click.option("--trace-up-to", default=32, show_default=True, help="The largest grid whose switching is simulated.")
def main(output: Path, synthesize_up_to: int, trace_up_to: int) -> None:
    logging.getLogger("bm1gen").setLevel(logging.WARNING)
    warnings.simplefilter("ignore")  # short runs miss the accuracy goal on purpose
    designs = {grid: compile_paper_design(grid) for grid in (4, 8, 16, 32, 64)}
    boat = designs[64].model
    by_grid = {grid: measure_divergences(design) for grid, design in designs.items()}
    by_rng = {
        rng: measure_divergences(compile_paper_design(32, rng=rng)) for rng in ("lfsr", "mt19937", "xsadd", "sobol")
    }
    toggles = {grid: measure_toggles_per_cycle(grid) for grid in designs if grid <= trace_up_to}
    likelihoods = {
        title: np.exp(boat.sensors[sensor].log_likelihood(np.array([reading]))[0])
        for title, sensor, reading in (("distance 32 from (0, 32)", 2, 32.0), ("bearing 0° from (0, 32)", 3, 0.0))
    }
    figures = {
        "figure3": plot_maps(
            boat, {title: values / values.max() for title, values in likelihoods.items()}, "scaled likelihood"
        ),
        "figure4": plot_convergence(designs[64], [3, 10, 100]),
        "figure5": plot_curves(
            {
                "BM1, 64 × 64": (CYCLE_COUNTS, by_grid[64]),
                "one exact sample a cycle": (CYCLE_COUNTS, measure_ideal_divergences(boat)),
            }
        ),
        "figure8": plot_convergence(designs[32], [1, 10, 100, 1000, 10_000]),
        "figure9": plot_curves(
            {f"{grid} × {grid}": (CYCLE_COUNTS, by_grid[grid]) for grid in PUBLISHED}
            | {"published, 32 × 32": (np.array([10_000]), np.array([0.029]))}
        ),
        "figure10": plot_curves(
            {f"{grid} × {grid}": (CYCLE_COUNTS * rate, by_grid[grid]) for grid, rate in toggles.items()},
            "flip-flop toggles in RTL simulation (a proxy for energy)",
        ),
        "generators": plot_curves({rng: (CYCLE_COUNTS, values) for rng, values in by_rng.items()}),
    }
    for name, figure in figures.items():
        save_figure(figure, output / f"{name}.png")

    is_tabulated = np.isin(CYCLE_COUNTS, [100, 1000, 10_000])
    tables = {
        "Resources (Table I)": [build_resource_row(grid, grid <= synthesize_up_to) for grid in PUBLISHED],
        f"KL by generator: 32 × 32, mean of {SEED_COUNT} seeds": [
            {"generator": rng}
            | dict(zip(map("{:,} cycles".format, CYCLE_COUNTS[is_tabulated]), values[is_tabulated], strict=True))
            for rng, values in by_rng.items()
        ],
        "Switching activity": [
            {"grid": f"{g} × {g}", "flip-flop toggles a cycle": round(n)} for g, n in toggles.items()
        ],
    }
    text = "\n\n".join(
        f"### {title}\n\n{tabulate(rows, 'keys', 'github', '.2g', ',')}" for title, rows in tables.items()
    )
    write_file(output / "results.md", text.encode() + b"\n")
    print(f"{text}\n\nwrote the figures to {output}")


if __name__ == "__main__":
    main()
