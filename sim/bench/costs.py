"""The size and latency of a design on held-out observations."""

from bisect import bisect_left
from statistics import median

from msgspec.structs import replace

import bm1gen
from bm1gen.blocks.spec import Spec
from bm1gen.engines.stochastic.machine import StochasticMachine
from bm1gen.engines.stochastic.stop import StopRule
from bm1gen.engines.validation import EvaluationSet
from bm1gen.fpga.estimate import compute_size, estimate_core
from bm1gen.fpga.measure import measure_core


def sample_evaluation_set(model: bm1gen.Model, count: int = 2000) -> EvaluationSet:
    return EvaluationSet(model, model.sample(count, seed=77)[0])


def measure_mean_cycles(spec: Spec, evaluation_set: EvaluationSet) -> float:
    return float(spec.simulate(evaluation_set.get_inputs(spec)).cycles.mean())


def measure_cost(spec: Spec, evaluation_set: EvaluationSet, placements: int = 1) -> dict:
    utilization, cycles = measure_core(spec, route=False), measure_mean_cycles(spec, evaluation_set)
    fmax_values = [measure_core(spec, seed=seed).fmax_mhz for seed in range(1, placements + 1)]
    fmax_range = {"MHz, range": f"{min(fmax_values):.0f}–{max(fmax_values):.0f}" if placements > 1 else None}
    area = {
        "LUT4s": utilization.luts,
        "flip-flops": utilization.flip_flops,
        "block RAMs": utilization.block_rams,
        "DSPs": utilization.multipliers,
    }
    area["size"] = round(compute_size(utilization))
    timing = {"MHz": median(fmax_values)} | fmax_range | {"cycles": round(cycles), "µs": cycles / median(fmax_values)}
    return (
        {"mean TV": round(evaluation_set.measure(spec).mean_tv, 4)}
        | area
        | timing
        | {"cost": area["size"] * timing["µs"]}
    )


def estimate_cost(spec: Spec, evaluation_set: EvaluationSet) -> dict:
    utilization = estimate_core(spec.estimate_resources())
    return {
        "block RAMs": utilization.block_rams,
        "size": round(compute_size(utilization)),
        "cycles": round(measure_mean_cycles(spec, evaluation_set)),
    }


def tune_paper_engine(evaluation_set: EvaluationSet, mean_tv: float) -> StochasticMachine:
    """Return the 8-bit `paper` spec with the fewest cycles that reaches `mean_tv` on `evaluation_set`."""
    paper, cycle_counts = (
        bm1gen.compile(evaluation_set.model, engine="paper", cycles=1 << 15, bits=8).spec,
        range(8, 1 << 15, 8),
    )
    index = bisect_left(
        cycle_counts, True, key=lambda n: evaluation_set.measure(replace(paper, stop=StopRule(n))).mean_tv <= mean_tv
    )
    return replace(paper, stop=StopRule(cycle_counts[index]))
