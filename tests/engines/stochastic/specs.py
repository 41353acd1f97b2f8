"""Random specs, and a cycle-by-cycle reference model of the machine."""

import numpy as np

from bm1gen.blocks.generators import GENERATORS
from bm1gen.engines.stochastic.machine import StochasticMachine
from bm1gen.engines.stochastic.stop import StopRule
from bm1gen.model.scales import Levels


def make_random_spec(
    seed, rows=5, sensors=2, rng="sobol", cell="bitplane", counter="lfsr", bits=4, stop=None, lanes=1, shared=False
):
    random = np.random.default_rng(seed)
    stop = stop or StopRule.from_evidence_budget(int(random.integers(20, 200)), 4, 256)
    code_counts = [*random.integers(1, 6, sensors).tolist(), *[1] * (seed % 2)]  # odd seeds have a prior
    tables = [random.integers(0, 3 << bits >> 1, (count, rows)).clip(max=(1 << bits) - 1) for count in code_counts]
    zero_masks = {
        index: random.random(tables[index].shape) < random.choice([0.2, 0.8])
        for index in range(0, sensors * (seed % 3 > 0), 2)
    }
    for index, mask in zero_masks.items():
        tables[index][mask] = 0
    scales = tuple(Levels(0, 1, count) for count in code_counts[:sensors])
    generator = GENERATORS[rng].from_seed(len(tables), bits, stop.max_cycles, seed)
    taps = ()
    if shared:
        tables = [table[:, : random.integers(1, rows + 1)] for table in tables]
        taps = tuple(random.integers(0, table.shape[1], rows, np.uint16) for table in tables)
    tables = tuple(table.astype(np.uint16) for table in tables)
    return StochasticMachine(scales, tables, zero_masks, generator, cell, counter, stop, taps, min(lanes, rows))


def compute_cell_bits(cell, bits, values, word):
    values, plane = values.astype(int), word.bit_length() - 1 if word else bits - 1
    return (values >> plane & 1 == 1) if cell == "bitplane" else (word < values) | (values == (1 << bits) - 1)


def simulate_reference(spec, codes):
    """Return the counts, status and run length of one observation."""
    rule = spec.stop
    present = [
        (index, code) for index, code in enumerate([*codes, 0][: len(spec.tables)]) if code < len(spec.tables[index])
    ]
    masks = [spec.zero_probability_mask[index][code] for index, code in present if index in spec.zero_probability_mask]
    impossible = bool(masks) and np.any(masks, axis=0).all()
    history, words = [], next(spec.generator.iter_chunks(rule.max_cycles)).T.tolist()
    while True:
        fired = np.ones(spec.hypothesis_count, dtype=bool)
        for index, code in present:
            word, values = words[len(history)][index], spec.tables[index][code].astype(int)
            values = values[spec.taps[index]] if spec.taps else values
            fired &= compute_cell_bits(spec.cell, spec.bits, values, word)
        history.append(fired)
        length, is_check = len(history), rule.thresholds and len(history) % 64 == 0
        threshold_met = (
            is_check and np.any(history[:-16], axis=1).sum() >= rule.thresholds[(length // 64 - 1).bit_length()]
        )
        if length == rule.max_cycles or threshold_met or (is_check and impossible):
            resolved = threshold_met if rule.thresholds else np.any(history)
            return np.sum(history, axis=0).tolist(), 3 if impossible else 0 if resolved else 2, length
