"""The fast simulator of a sliced machine, which processes each round for all observations at once."""

import numpy as np

from bm1gen.blocks.spec import Answers
from bm1gen.engines.stochastic.regeneration import SLICED_VALUE_BITS, rescale_counts
from bm1gen.engines.stochastic.simulator import FaultHooks, MatrixRunner, compute_statuses, find_impossible
from bm1gen.engines.stochastic.spec import StochasticSpec
from bm1gen.report import track_progress


def simulate_sliced(spec: StochasticSpec, codes: np.ndarray, faults: FaultHooks) -> Answers:
    assert spec.slicing is not None
    runner = MatrixRunner(spec, faults)
    bank, columns, batch_size = runner.bank, spec.slicing.columns, len(codes)
    indices = spec.get_table_indices(codes)
    max_cycles = np.full(batch_size, spec.stop.max_cycles)
    mantissas = np.tile(spec.slicing.mantissas, (batch_size, 1))
    exponents = np.tile(spec.slicing.exponents.astype(np.int64), (batch_size, 1))
    low_count = np.zeros(mantissas.shape, bool)
    prior_indices = len(bank.table) + np.arange(batch_size)  # appended after the sensor tables

    for first in track_progress([*range(0, len(spec.tables), columns)] * spec.passes, "running the rounds", "round"):
        table = np.vstack([bank.table, bank.prior_stream_ids[mantissas]])
        round_indices = np.column_stack([indices[:, first : first + columns], prior_indices])
        counts = runner.run(round_indices, max_cycles, table).counts
        low_count |= counts < spec.stop.min_count
        counts = counts.clip(min=1)  # a zero count gives an upper bound, not zero probability
        lengths = np.frexp(counts)[1]  # in bits
        mantissas = rescale_counts(counts, lengths, spec.prior_bits)
        exponents += spec.counter_width - lengths

    exponent_gap = (exponents - exponents.min(axis=1, keepdims=True)).clip(max=SLICED_VALUE_BITS)
    values = (mantissas << (SLICED_VALUE_BITS - spec.prior_bits) >> exponent_gap).astype(np.int32)
    resolved = ~(low_count & (exponent_gap <= spec.contending_octaves)).any(axis=1)
    status = compute_statuses(find_impossible(spec, codes), resolved)
    return Answers(values, values.argmax(axis=1), status, np.full(batch_size, spec.max_latency_cycles))
