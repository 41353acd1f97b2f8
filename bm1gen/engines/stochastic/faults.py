"""Fault injection for the stochastic machine."""

import numpy as np
from msgspec.structs import replace

from bm1gen.blocks.bit_flips import check_fault, flip_bits
from bm1gen.blocks.spec import Answers, Inputs
from bm1gen.engines.stochastic.counters import COUNTERS
from bm1gen.engines.stochastic.machine import StochasticMachine
from bm1gen.engines.stochastic.simulator import FaultHooks
from bm1gen.engines.stochastic.stop import BLOCK

# "tables": the stored likelihoods and prior. "streams": each row's product, in each cycle.
# "counters": each counter's register, between each run and its readout.
SITES = ("tables", "streams", "counters")


def simulate_faulty(
    spec: StochasticMachine, inputs: Inputs, site: str, rate: float, rng: np.random.Generator
) -> Answers:
    """Simulate with each bit at `site` flipped with probability `rate`. A table flip persists for the whole call."""
    check_fault(site, SITES, rate)
    counters = COUNTERS[spec.counter]
    rows, width = spec.hypothesis_count, spec.counter_width

    def draw_stream_flips(block_count: int) -> np.ndarray:
        return flip_bits(np.zeros((rows, block_count), np.uint64), BLOCK, rate, rng)

    def flip_counter_bits(counts: np.ndarray) -> np.ndarray:
        flips = flip_bits(np.zeros_like(counts), width, rate, rng)
        return counters.decode_states(counters.encode_counts(counts, width) ^ flips, width)

    if site == "tables":
        spec = replace(spec, tables=tuple(flip_bits(table, spec.bits, rate, rng) for table in spec.tables))
    hooks = {"streams": FaultHooks(streams=draw_stream_flips), "counters": FaultHooks(counters=flip_counter_bits)}
    return spec.create_simulator(hooks.get(site, FaultHooks()))(inputs)
