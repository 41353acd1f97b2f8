"""The resources of a tracker core on an ECP5, without synthesis."""

import math

import numpy as np

from bm1gen.blocks.injector.spec import RANDOM_BITS, RATE_BITS
from bm1gen.blocks.packing import count_tree_levels
from bm1gen.blocks.resources import (
    Resources,
    Rom,
    estimate_adder_luts,
    estimate_comparator_luts,
    estimate_counter_luts,
    estimate_rom,
    sum_resources,
)
from bm1gen.datapath.estimate import estimate_graph
from bm1gen.engines.tracker.chain import ChainMoves
from bm1gen.engines.tracker.grid import MASS_FRACTION, Axis, GridMoves
from bm1gen.engines.tracker.schedule import build_schedule_memories
from bm1gen.engines.tracker.spec import TrackerSpec


def estimate_tracker(spec: TrackerSpec) -> Resources:
    moves = spec.moves
    parts = _estimate_grid(spec, moves) if isinstance(moves, GridMoves) else _estimate_chain(spec, moves)
    parts += [*_estimate_evidence(spec), *_estimate_flags(spec), _estimate_update(spec), estimate_graph(spec.arg_min)]
    if spec.fold:
        parts.append(spec.fold.estimate_resources(spec.values_per_beat))
    if spec.dither:
        parts.append(spec.dither.estimate_resources(spec.requantizers))
    return sum_resources(parts)


def _estimate_flags(spec: TrackerSpec) -> list[Resources]:
    monitored_count = len(spec.monitored_code_counts)
    parts = [Resources(3 * monitored_count, monitored_count, ())] if spec.fold else []
    if spec.guarded or spec.fold or spec.controls or spec.ceiling_bits is not None:
        parts.append(spec.flag_hold.estimate_resources())
    if width := spec.dropout_width:
        limit = (Rom(width, 1, writable=True),) if spec.reloadable else ()
        parts += [spec.dropout_hold.estimate_resources(), Resources(2 * width, width, limit)]
    return parts


def _estimate_counter(count: int) -> Resources:
    """Return the resources of `add_counter`. Beside a carry chain, its wraparound takes a LUT per bit."""
    bits = count_tree_levels(count)
    return Resources(estimate_counter_luts(bits) + (bits if bits > 4 else 1), bits + 1, (), carry_chains=int(bits > 4))


def _estimate_evidence(spec: TrackerSpec) -> list[Resources]:
    summations = spec.summation, spec.prior_summation
    # Terms with equal latency and group count share a counter.
    graphs = [graph for summation in summations for graph in summation.term_graphs if graph.live_memories]
    counters = {(graph.latency, graph.inputs[1].high + 1) for graph in graphs}
    return [
        *(summation.estimate_resources() for summation in summations),
        *(_estimate_counter(group_count) for _, group_count in counters),
        Resources(0, spec.evidence_latency, ()),
    ]


def _estimate_update(spec: TrackerSpec) -> Resources:
    """Return the resources that add the evidence to the prediction, and output the costs and their minimum."""
    lanes, width, index_bits = spec.values_per_beat, spec.value_width, count_tree_levels(spec.hypothesis_count)
    restart_luts = sum(prior.width for prior in spec.prior_summation.tree.outputs[::2] if not prior.is_constant)
    luts = lanes * estimate_adder_luts(width) + estimate_comparator_luts(width) + estimate_counter_luts(index_bits)
    luts += restart_luts + 12
    flip_flops = lanes * (spec.bits + width * (2 + spec.search_latency)) + width + 3 * index_bits + 20
    if not spec.fold:
        flip_flops += sum(spec.code_widths)
    if spec.flips:
        luts += spec.flip_width * (2 * RANDOM_BITS + RATE_BITS)
        flip_flops += spec.flip_width * (RANDOM_BITS + RATE_BITS + 3)
    return Resources(luts, flip_flops, ())


def _estimate_cost_memory(spec: TrackerSpec, depth: int, port_count: int = 1) -> list[Resources]:
    """Return the memory with its write counter, and the normalization at each read port."""
    lanes, width = spec.values_per_beat, spec.value_width
    belief = Resources(estimate_adder_luts(width) + spec.bits + 1, 2 * width + spec.bits, (), carry_chains=1)
    memory = Resources(0, 0, (Rom(lanes * width, depth, readers=port_count, is_ram=True),))
    return [belief.multiply(lanes * port_count), memory, _estimate_counter(spec.beats)]


def _estimate_log_sum_tree(spec: TrackerSpec, count: int) -> list[Resources]:
    """Return the log-sum of `count` beliefs, each after a saturating addition of a transition cost."""
    unpaired_count = sum(math.ceil(count / (1 << level)) % 2 for level in range(count_tree_levels(count)))
    adder = Resources(estimate_adder_luts(spec.bits + 1) + spec.bits, spec.bits, (), carry_chains=1)
    delays = Resources(0, unpaired_count * spec.bits * spec.log_sum.latency, ())
    return [adder.multiply(count), delays, spec.log_sum.estimate_resources(spec.bits).multiply(count - 1)]


def _estimate_chain(spec: TrackerSpec, moves: ChainMoves) -> list[Resources]:
    memories = build_schedule_memories(spec, moves).items()
    roms = tuple(estimate_rom(np.hstack(list(fields.values())), name == "moves") for name, fields in memories)
    parts = [Resources(0, sum(rom.width for rom in roms), roms), _estimate_counter(roms[0].depth)]
    parts += _estimate_log_sum_tree(spec, moves.lanes)
    parts += _estimate_cost_memory(spec, 2 * spec.hypothesis_count, moves.lanes)
    if moves.accumulates:
        parts += [spec.log_sum.estimate_resources(spec.bits), Resources(spec.bits, spec.bits, ())]
    return parts


def _estimate_grid(spec: TrackerSpec, moves: GridMoves) -> list[Resources]:
    lanes = moves.lanes
    # The total mass has a shifter, an adder and a priority encoder. Each lane has a shifter and a subtractor.
    total_mass = Resources(11 * moves.mass_width + 30, moves.mass_width + 50, (), carry_chains=4)
    lane_mass = Resources(6 * MASS_FRACTION, 3 * MASS_FRACTION, (), carry_chains=2)
    parts = [total_mass, lane_mass.multiply(lanes), spec.log_sum.estimate_resources(spec.bits).multiply(lanes)]
    parts += [_estimate_counter(spec.max_latency_cycles), _estimate_counter(spec.beats)]
    parts += _estimate_cost_memory(spec, spec.beats)
    for axis in moves.axes:
        parts += _estimate_axis(spec, axis, lanes)
    if spec.reloadable:
        parts.append(Resources(0, 0, (Rom(spec.bits, 1, writable=True),)))
    return parts


def _estimate_axis(spec: TrackerSpec, axis: Axis, lanes: int) -> list[Resources]:
    tap_count, window, beat_bits = len(axis.offsets), axis.window(lanes), lanes * spec.bits
    wraparound_bits = tap_count * beat_bits if axis.wraps else 0
    parts = _estimate_log_sum_tree(spec, tap_count) * lanes
    parts += [_estimate_counter(axis.count), _estimate_counter(max(1, axis.stride // lanes))]
    parts.append(Resources(tap_count + wraparound_bits, tap_count + wraparound_bits, ()))
    if depth := Axis.get_buffer_depth(window):
        width, address_bits = beat_bits * (len(window) - 1), 2 * count_tree_levels(depth)
        parts.append(Resources(address_bits, address_bits + width, (Rom(width, depth, is_ram=True),), carry_chains=2))
    else:
        parts.append(Resources(0, beat_bits * (window[0] - window[-1]), ()))
    taps = estimate_rom(axis.pack_taps(lanes, spec.reserved_move_width), spec.reloadable)
    if axis.control is not None:
        parts.append(Resources(20, 15 + taps.width, (taps,)))
    elif spec.reloadable:
        parts.append(Resources(0, 0, (taps,)))
    return parts
