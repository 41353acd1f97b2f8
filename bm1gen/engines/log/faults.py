"""Bit-flip fault injection for the log engine."""

import numpy as np
from msgspec.structs import replace

from bm1gen.blocks.bit_flips import check_fault, flip_bits
from bm1gen.blocks.spec import Answers, Inputs
from bm1gen.engines.log.machine import FoldedLogMachine, Machine

# "tables": the stored costs, means, gains and slopes, and the prior. "sums": each score before the arg-min.
# "results": each score at the output, after the arg-min.
SITES = ("tables", "sums", "results")


def simulate_faulty(spec: Machine, inputs: Inputs, site: str, rate: float, rng: np.random.Generator) -> Answers:
    """Simulate with each bit at `site` flipped with probability `rate`. A flip in a table persists for the call."""
    check_fault(site, SITES, rate)
    if site == "tables":
        return flip_table_bits(spec, rate, rng).simulate(inputs)
    answers = spec.simulate(inputs)
    scores = flip_bits(answers.values, spec.value_width, rate, rng)
    return spec.decode_scores(scores) if site == "sums" else answers._replace(values=scores)


def flip_table_bits(spec: Machine, rate: float, rng: np.random.Generator) -> Machine:
    def flip(values: np.ndarray, width: int) -> np.ndarray:
        return flip_bits(values, width, rate, rng)

    if isinstance(spec, FoldedLogMachine):
        return replace(spec, fold=spec.fold.flip_bits(flip))
    return replace(spec, terms=tuple(term.flip_bits(flip) for term in spec.terms), prior=spec.prior.flip_bits(flip))
