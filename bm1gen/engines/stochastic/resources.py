"""Resource estimates for the stochastic core on an ECP5. The constants are fitted to synthesis results."""

import math

from bm1gen.blocks.packing import count_tree_levels
from bm1gen.blocks.resources import Resources, Rom, estimate_counter_luts, estimate_gate_luts, estimate_rom
from bm1gen.engines.stochastic.banks import split_into_banks
from bm1gen.engines.stochastic.cells import CELLS, ComparatorCells, pad_table
from bm1gen.engines.stochastic.counters import COUNTERS
from bm1gen.engines.stochastic.readout import get_queue_depth
from bm1gen.engines.stochastic.spec import StochasticSpec

_LUTS_PER_PLANE = 0.8  # in the multiplexer that selects one bit of a row's prior


def estimate_stochastic_resources(spec: StochasticSpec) -> Resources:
    cell, counter = CELLS[spec.cell], COUNTERS[spec.counter]
    rows, columns, width = spec.hypothesis_count, spec.columns, spec.counter_width
    banks = [table[:, bank] for table in spec.column_tables for bank in split_into_banks(table.shape[1])]
    cells, lanes = spec.cell_count, spec.lanes
    if cell is ComparatorCells:  # synthesis merges the comparators of equal cells
        cells = sum(len({column.tobytes() for column in bank.T}) for bank in banks)
    memories = [estimate_rom(cell.encode_table(bank, spec.bits)) for bank in banks]
    masks = spec.zero_probability_mask.values()
    memories += [estimate_rom(pad_table(mask[:, bank])) for mask in masks for bank in split_into_banks(rows)]
    memories += counter.get_roms(width, lanes)
    memories += [Rom(*shape) for shape in spec.generator.column_memories * spec.generator.columns]

    cell_luts, cell_flops = cell.estimate_cell_cost(spec.bits)
    source_luts, source_flops = spec.generator.estimate_column_cost()
    and_gates = math.ceil(columns / 3)
    any_fired_tree = 0.35 if spec.stop.thresholds else 0
    support_check = (len(spec.zero_probability_mask) + 1) // 3
    row_luts = and_gates + any_fired_tree + support_check + counter.estimate_row_luts(width, spec.beats)
    row_flops = len(spec.zero_probability_mask) + width + 1.3
    control_flops = 50 + 7 * width + 5 * rows.bit_length() + (50 if spec.stop.thresholds else 0)
    # Each extra lane adds chain head registers, a queue column and a comparator.
    lane_flops = width * (count_tree_levels(lanes) + 2 + (width if spec.counter == "lfsr" else 0))
    luts = rows * row_luts + cells * cell_luts + _estimate_control_luts(spec)
    flops = rows * row_flops + cells * cell_flops + (lanes - 1) * lane_flops
    words = spec.generator.columns
    draw_luts = 5 if cell is ComparatorCells else 1.4 * spec.bits - 2  # a bit plane is chosen by a priority encoder
    if spec.slicing or spec.filtering:
        extra_luts, extra_flops = _estimate_slicing(spec) if spec.slicing else _estimate_filtering(spec)
        luts, flops = luts + extra_luts, flops + extra_flops
    return Resources(
        luts=round(luts + words * (source_luts + draw_luts)),
        flip_flops=round(flops + words * (source_flops + 12) + control_flops),
        memories=tuple(memories),
        compared_bits=(cells * spec.bits if cell is ComparatorCells else 0) + width * lanes,
        lut_ram_bits=get_queue_depth(lanes) * (spec.value_width * lanes + 1),
    )


def _estimate_control_luts(spec: StochasticSpec) -> int:
    """Return the LUTs of the state machine, the stop rule and the readout."""
    width, lanes = spec.counter_width, spec.lanes
    luts = 35 + 2 * spec.hypothesis_count.bit_length() + estimate_counter_luts(count_tree_levels(spec.stop.max_cycles))
    luts += lanes * (2 * width + 2) + 6 * math.ceil((spec.value_width * lanes + 1) / 4)  # the arg-max and the queue
    if spec.stop.thresholds:
        luts += 2 * width + 3
    if spec.counter == "lfsr":  # each chain's control, and each lane's OR of the chain heads
        luts += 3 * width + lanes * width * estimate_gate_luts(min(width, spec.beats))
    return luts


def _estimate_slicing(spec: StochasticSpec) -> tuple[float, float]:
    """Return the LUTs and flip-flops of the rows' weights, the selection of each round's readings, and rescaling."""
    rows, code_bits = spec.hypothesis_count, sum(spec.code_widths)
    weight_bits = spec.prior_bits + spec.exponent_width + 1
    address_bits = spec.columns * len(spec.column_tables[0]).bit_length()
    luts = rows * _LUTS_PER_PLANE * spec.prior_bits + code_bits + 5 * address_bits + 12 * spec.counter_width + 150
    return luts, rows * (weight_bits + 2) + code_bits + 3 * address_bits + 3 * weight_bits + spec.counter_width + 70


def _estimate_filtering(spec: StochasticSpec) -> tuple[float, float]:
    """Return the LUTs and flip-flops of the stored counts, their streams, and the motion shifters."""
    assert spec.filtering is not None
    rows, width, axes = spec.hypothesis_count, spec.counter_width, spec.filtering.axes
    moves = sum(len(axis.offsets) for axis in axes)
    bounds = sum(axis.bounds.size * spec.bits for axis in axes if axis.control is not None)
    luts = rows * (_LUTS_PER_PLANE * width + 0.7 * moves + 1.35) + moves * spec.bits + bounds / 16 + 120
    return luts, rows * (width + 2.35) + 2 * moves + 80
