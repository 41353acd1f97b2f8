"""Figure 1 of Dupraz and Varshney: the gap of the noisy LLR recursion between its bounds, and the sticky chain too."""

from pathlib import Path

import click
import numpy as np
from matplotlib.figure import Figure

import bm1gen
from bm1gen.analysis.filter_bounds import Chain
from bm1gen.analysis.filter_noise import noisy_gap
from bm1gen.analysis.plots import save_figure

NOISE_LEVELS = (0.1, 0.5, 1.0, 1.5, 2.0)


@click.command(help=f"{__doc__} At the paper's size this takes over a minute.")
@click.option("--steps", type=click.IntRange(1), default=100_000, show_default=True)
@click.option("--trials", type=click.IntRange(2), default=1000, show_default=True)
@click.option("--noise", "kind", type=click.Choice(["laplace", "gaussian"]), default="laplace", show_default=True)
@click.option("-o", "--output", type=Path, default=Path(__file__).parent / "out" / "llr_figure1.png")
def main(steps: int, trials: int, kind: str, output: Path) -> None:
    figure = Figure(figsize=(12, 4), layout="constrained")
    noise_grid = np.linspace(0, NOISE_LEVELS[-1], 101)
    for axes, name in zip(figure.subplots(1, 3), ("setup1", "setup2", "sticky"), strict=True):
        model = bm1gen.load(name)
        chain, gaps = Chain.of(model), []
        for noise in NOISE_LEVELS:
            gaps.append(gap := noisy_gap(model, noise, steps, trials, kind))
            print(f"{name}, noise {noise}: gap {gap.mean:.4f} ± {gap.margin:.1g}, A* {chain.upper_bound(noise):.4f}")
        axes.plot(noise_grid, [chain.linear_bound(noise) for noise in noise_grid], ":", label="linear bound")
        axes.plot(noise_grid, [chain.upper_bound(noise) for noise in noise_grid], label="fixed point A*")
        axes.plot(noise_grid, noise_grid, "--", label="lower bound")
        axes.errorbar(NOISE_LEVELS, *np.transpose(gaps), fmt="o", color="black", label="simulated")
        axes.set(title=f"{name}: α = {chain.alpha:g}, β = {chain.beta:g}", xlabel="mean absolute noise a step")
        axes.set(ylabel="mean gap", ylim=(0, 1.15 * chain.upper_bound(NOISE_LEVELS[-1])))
        axes.legend()
    save_figure(figure, output)
    print(f"wrote {output}")


if __name__ == "__main__":
    main()
