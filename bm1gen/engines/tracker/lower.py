"""Lowering a sequential model to a tracker spec at a given precision."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from bm1gen.blocks.dither.spec import Requantizer, get_output_scales
from bm1gen.blocks.flags.hold import MAX_ROUNDS, FlagHold
from bm1gen.blocks.logsum.spec import LogSum
from bm1gen.blocks.packing import count_tree_levels
from bm1gen.engines.tracker.chain import ChainMoves
from bm1gen.engines.tracker.controls import build_control_input
from bm1gen.engines.tracker.dead_band import derive_dropout_limit
from bm1gen.engines.tracker.evidence import (
    build_fold_requantizers,
    build_sensor_term,
    choose_sensor_scales,
    collapse_headings,
)
from bm1gen.engines.tracker.grid import Axis, GridMoves
from bm1gen.engines.tracker.machine import TrackerMachine
from bm1gen.engines.tracker.spec import MAX_COST_WIDTH
from bm1gen.engines.validation import ValidationSuite
from bm1gen.errors import InputError, LimitError
from bm1gen.evidence.fold.lower import lower_fold
from bm1gen.evidence.quantization import Quantization
from bm1gen.evidence.table import TableTerm
from bm1gen.fpga.board import Board
from bm1gen.limits import check_limit
from bm1gen.model.grid import Grid
from bm1gen.model.kernels import compute_shift_probabilities, compute_turn_probabilities
from bm1gen.model.model import Model
from bm1gen.model.motion import Motion
from bm1gen.model.scales import Levels, Scale
from bm1gen.model.sensors import Gaussian

# In nats.
_MARGIN = 5  # between the largest unsaturated value and saturation
_MAX_UNGUARDED_RANGE = 100  # of unguarded beliefs
_MAX_UNGUARDED_FLOOR = 32  # a jump that is rarer is replaced by a guarded floor
MIN_GUARD_FLOOR, MAX_GUARD_FLOOR = 24, 160
_RECOVERY_RATE = 0.25  # per step

_TERM_HEADROOM = 6  # bits of a term beyond a belief's
_GUARDED_CHAIN_BITS = 24


class Precision(NamedTuple):
    octave_bits: int  # of a term's unit
    table_bits: int  # log2 of the log-sum table's entries per octave
    extra_input_bits: int  # each halves the inputs' quantization step
    bits: int | None = None
    fold: bool = False
    bias: float = math.inf  # nats a step, that rounding an input or a mean may add
    # To match another design:
    scales: tuple[Scale, ...] = ()
    control_requantizers: tuple[Requantizer, ...] = ()
    term_bits: int = MAX_COST_WIDTH
    table_options: tuple[bool, bool | None] = False, None  # of a fold


class Units(NamedTuple):
    """The cost units for one precision, with or without a guard bit."""

    step: float
    steps_per_unit: int
    log_sum: LogSum

    @property
    def spacing(self) -> float:
        """The spacing of the log-sum table, in nats."""
        return self.step * (1 << self.log_sum.shift)

    def to_costs(self, probabilities: np.ndarray) -> np.ndarray:
        """Return the quantized costs as floats, since a probability of 0 has an infinite cost."""
        with np.errstate(divide="ignore"):
            return self.steps_per_unit * np.rint(-np.log(probabilities) / (self.step * self.steps_per_unit))

    def to_steps(self, nats: float) -> int:
        return self.steps_per_unit * math.ceil(nats / (self.step * self.steps_per_unit))


def lower(suite: ValidationSuite, precision: Precision, lanes: int, board: Board | None = None) -> TrackerMachine:
    """Return an unguarded spec if beliefs can be wide enough that saturation is harmless, else a guarded one."""
    spec = try_lower(suite, precision, lanes, board, guarded=False) or try_lower(
        suite, precision, lanes, board, guarded=True
    )
    assert spec is not None
    return spec


def try_lower(
    suite: ValidationSuite, precision: Precision, lanes: int, board: Board | None, guarded: bool
) -> TrackerMachine | None:
    model, octave_bits, steps_per_unit = suite.model, precision.octave_bits + guarded, 1 + guarded
    if not (guarded or is_positive(model)):
        return None
    step = math.log(2) / (1 << octave_bits)
    units = Units(step, steps_per_unit, LogSum.from_step(step, octave_bits - precision.table_bits, steps_per_unit))
    scales, requantizers = precision.scales, precision.control_requantizers
    if not scales:
        scales, requantizers = _build_inputs(suite, precision)
    prior = collapse_headings(model, units.to_costs(model.prior / model.prior.max())[None])

    if model.motion is None:
        moves, required_range = build_chain_moves(model.transition, units, lanes)
    else:
        moves, required_range = build_grid_moves(model, get_output_scales(scales, requantizers), units, lanes)
    if not guarded:
        required_range = max(required_range, int(prior.max()))
        bits = precision.bits or required_range.bit_length()
        if required_range >= 1 << bits or required_range * step > _MAX_UNGUARDED_RANGE:
            return None
    elif model.motion is None:  # its costs can grow without end, and width is cheap in a chain
        bits = precision.bits or min(_GUARDED_CHAIN_BITS, get_max_term_bits(model) - 2)
    else:
        bits = precision.bits or required_range.bit_length()
    min_range = required_range if isinstance(moves, GridMoves) else int(moves.costs.min()) + units.to_steps(_MARGIN)
    min_bits = min_range.bit_length()
    if bits < min_bits:
        raise InputError(f"this tracker's beliefs need {min_bits} bits or more, not {bits}")

    term_bits = min(get_term_bits(model, bits, guarded), precision.term_bits)
    if term_bits <= bits:
        raise LimitError(
            f"beliefs of {bits} bits and {len(model.evidence):,} sensors would need too wide a cost; "
            "lower --bits or use fewer sensors"
        )
    values_per_beat = lanes if isinstance(moves, GridMoves) else 1
    terms = []
    for index in range(0 if precision.fold else len(model.evidence)):
        resolution = step * steps_per_unit, term_bits, precision.extra_input_bits, precision.bias
        term, requantizer = build_sensor_term(suite, index, scales[index], *resolution, values_per_beat, board)
        terms.append(term)
        if requantizer:
            requantizers += (requantizer,)
    fold = None
    if precision.fold:
        requantizers += build_fold_requantizers(
            model, scales, step * steps_per_unit, precision.extra_input_bits, precision.bias
        )
        sources = list(zip(model.sensors, get_output_scales(scales, requantizers), strict=True))
        lean, from_zero = precision.table_options
        fold = lower_fold(sources, Quantization(step * steps_per_unit, term_bits), lean=lean, from_zero=from_zero)
    max_term_width = fold.max_term_width if fold else max(term.width for term in terms)
    saturated = (1 << bits) - 1
    prior_costs = prior.clip(max=saturated).astype(np.uint32)
    hold = suite.flag_hold
    if guarded and not is_positive(model):
        hold = _extend_hold(hold, model, saturated * step, precision.extra_input_bits)
    return TrackerMachine(
        scales,
        tuple(terms),
        TableTerm(prior_costs, np.zeros(prior_costs.shape, bool), count=1, width=int(prior_costs.max()).bit_length()),
        saturate_moves(moves, saturated),
        units.log_sum,
        octave_bits,
        bits,
        guarded,
        hold.rounds,
        ceiling_bits=term_bits - 1 + guarded if max_term_width >= term_bits else None,
        fold=fold,
        requantizers=requantizers,
        witness_count=hold.witness_count,
        dropout_limit=derive_dropout_limit(model, step * steps_per_unit, units.spacing),
    )


def _extend_hold(hold: FlagHold, model: Model, belief_range: float, doublings: int) -> FlagHold:
    """Lengthen `hold` for the evidence that saturation discarded before a saturated belief became the best.

    In a chain that is about `belief_range` nats. On a grid it depends on the readings, so the hold doubles with each
    refinement that validation requires.
    """
    if hold.rounds is None:
        return hold
    rounds = hold.rounds << doublings if model.motion else max(hold.rounds, math.ceil(belief_range / _RECOVERY_RATE))
    return replace(hold, rounds=min(rounds, MAX_ROUNDS))


def _build_inputs(suite: ValidationSuite, precision: Precision) -> tuple[tuple[Scale, ...], tuple[Requantizer, ...]]:
    """Return every input's scale, and the controls' requantizers."""
    model, requantizers = suite.model, []
    scales = list(choose_sensor_scales(suite, precision.extra_input_bits, precision.bias))
    if model.motion and model.grid:
        for key in model.motion.controls:
            scale, requantizer = build_control_input(
                model.motion, model.grid, key, len(scales), precision.extra_input_bits
            )
            scales.append(scale)
            requantizers.append(requantizer)
    return tuple(scales), tuple(requantizers)


def is_positive(model: Model) -> bool:
    """Return whether every prior and transition probability is large enough for unguarded beliefs."""
    return bool(model.prior.all() and model.transition.all()) and not _is_floor_guarded(model)


def get_term_bits(model: Model, bits: int, guarded: bool) -> int:
    """Return the width at which a term saturates, for beliefs of `bits` bits."""
    return min(bits + _TERM_HEADROOM, get_max_term_bits(model)) - guarded


def get_max_term_bits(model: Model) -> int:
    return MAX_COST_WIDTH - count_tree_levels(len(model.evidence) + 1)


def saturate_moves(moves: ChainMoves | GridMoves, saturated: int) -> ChainMoves | GridMoves:
    if isinstance(moves, ChainMoves):
        return replace(moves, costs=moves.costs.clip(max=saturated).astype(np.uint32))
    axes = tuple(replace(axis, costs=axis.costs.clip(max=saturated).astype(np.uint32)) for axis in moves.axes)
    return replace(moves, axes=axes)


def build_chain_moves(
    transition: np.ndarray, units: Units, lanes: int, reserved_rounds: np.ndarray | None = None
) -> tuple[ChainMoves, int]:
    """Return the moves, and the minimum saturation value if all transitions are possible.

    `reserved_rounds`, if given, fixes the number of rows of each state.
    """
    in_degrees = np.count_nonzero(transition, axis=0)
    if reserved_rounds is None and lanes > in_degrees.max():
        raise InputError(f"lanes must be at most the {in_degrees.max()} transitions into a state, not {lanes}")
    rounds = np.maximum(1, -(-in_degrees // lanes)) if reserved_rounds is None else reserved_rounds
    if len(overfull := np.flatnonzero(in_degrees > rounds * lanes)):
        state = overfull[0]
        limit = f"the design has room for {rounds[state] * lanes}"
        raise InputError(f"{in_degrees[state]} transitions lead into state number {state + 1}, and {limit}")
    sources, probabilities = np.zeros(rounds.sum() * lanes, np.uint16), np.zeros(rounds.sum() * lanes)
    for column, first in zip(transition.T, (rounds.cumsum() - rounds) * lanes, strict=True):
        nonzero = np.flatnonzero(column)
        sources[first : first + len(nonzero)], probabilities[first : first + len(nonzero)] = nonzero, column[nonzero]
    # A log-sum is below its smallest operand, so every cost is offset by the maximum decrease.
    max_decrease = units.log_sum.max_correction
    running = (
        min(int(rounds.max()) * max_decrease, units.log_sum.max_difference + max_decrease) if rounds.max() > 1 else 0
    )
    cost_offset = count_tree_levels(lanes) * max_decrease + running + -running % units.steps_per_unit
    costs = units.to_costs(probabilities / probabilities.max()) + cost_offset
    required_range = int(costs[probabilities > 0].max()) + units.to_steps(math.log(len(transition)) + _MARGIN)
    return ChainMoves(sources.reshape(-1, lanes), costs.reshape(-1, lanes), rounds), required_range


def build_grid_moves(
    model: Model,
    scales: tuple,
    units: Units,
    lanes: int,
    taps: Sequence[range] = (),
    max_guard_floor: float = MAX_GUARD_FLOOR,
) -> tuple[GridMoves, int]:
    """Return the moves and the minimum saturation value.

    Each axis has the given `taps`, or by default those whose probability exceeds the floor.
    """
    grid, motion = model.grid, model.motion
    assert grid is not None and motion is not None
    guarded = _is_floor_guarded(model)
    floor = _compute_jump_cost(model)
    if guarded:
        floor = min(floor, max(_derive_guard_floor(grid, motion), _compute_max_evidence(model)), max_guard_floor)
    axes, cost_offset = [], 0
    for index, (column, gains) in reversed(list(enumerate(motion.get_control_gains(grid)))):
        count, drift, wraps = grid.shape[index], motion.get_drifts(grid)[index], index == 2
        control = None if column is None else model.sensor_inputs.index(column)
        shifts = (
            np.zeros((1, 1))
            if control is None
            else np.outer(_get_control_values(scales[control]), gains[: 1 if wraps else None])
        )
        min_probability, axis_taps = math.exp(-max(floor, _MARGIN)), taps[len(axes)] if taps else None
        offsets, probabilities = _compute_kernels(count, shifts, drift, wraps, min_probability, axis_taps)
        check_limit("taps along an axis", len(offsets))
        max_decrease = count_tree_levels(len(offsets)) * units.log_sum.max_correction
        if index == 0:  # also offset for the floor, whose cost is lowest when the belief is uniform
            lowest_floor = units.to_steps(floor - math.log(8 * len(grid))) + cost_offset + max_decrease
            max_decrease += units.log_sum.max_correction + max(0, -lowest_floor)
        stride = math.prod(grid.shape[index + 1 :])
        axes.append(Axis(count, stride, wraps, int(offsets[0]), units.to_costs(probabilities) + max_decrease, control))
        cost_offset += max_decrease
    cost = int(units.to_costs(np.exp(-floor))) + cost_offset + guarded
    required_range = cost + units.to_steps(_MARGIN + math.log(max(len(axis.offsets) for axis in axes)))
    return GridMoves(tuple(axes), grid.heading or 1, cost, lanes), required_range


def _derive_guard_floor(grid: Grid, motion: Motion) -> float:
    """Return a depth, in nats, at which drift reaches every cell with more mass in one step than the floor gave it.

    A cell keeps the guard bit of its largest source, so one that fills more slowly would stay marked, and be flagged.
    """
    rates = [max(motion.get_drift_variance(grid, axis) / 2, 1e-3) for axis in range(len(grid.shape))]
    depths = [side * (-math.log(rate) - 1) for side, rate in zip(grid.shape, rates, strict=True)]
    return max(MIN_GUARD_FLOOR, sum(depths))


def _compute_max_evidence(model: Model) -> float:
    """Return the nats by which a reading at an extreme mean favours a cell. It would lift a shallower floor to best."""
    gaussians = (sensor for sensor in model.evidence if isinstance(sensor, Gaussian))
    logs = (sensor.compute_log_density(np.quantile(sensor.mean, [0, 1])) for sensor in gaussians)
    return max((float(np.ptp(pair, axis=1).max()) for pair in logs), default=0)


def _get_control_values(scale: Levels) -> np.ndarray:
    """Return each row's control value. The two out-of-range rows repeat their neighbours."""
    return np.pad(scale.values[1:-1], 1, mode="edge")


def _compute_kernels(
    count: int, shifts: np.ndarray, drift: float, wraps: bool, min_probability: float, taps: range | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the tap offsets, and their probabilities by row and heading.

    The offsets are `taps` if given, or else those that reach `min_probability` for some shift.
    """
    offsets = np.arange(count) - (count - 1) // 2 if wraps else np.arange(1 - count, count)
    probabilities = np.array(
        [
            compute_turn_probabilities(count, shift, drift)[offsets]
            if wraps
            else compute_shift_probabilities(offsets, shift, drift)
            for shift in shifts.flat
        ]
    )
    significant = np.flatnonzero((probabilities.max(axis=0) >= min_probability) | (offsets == 0))
    if taps is not None:
        if not set(offsets[significant].tolist()) <= set(taps):
            raise InputError(f"its motion reaches further than the {len(taps)} cells that the design has room for")
        significant = np.flatnonzero(np.isin(offsets, taps))
    kept = slice(significant[0], significant[-1] + 1)
    return offsets[kept], probabilities[:, kept].reshape(*shifts.shape, -1)


def _compute_jump_cost(model: Model) -> float:
    """Return the cost, in nats, of a jump to one given cell relative to no jump."""
    jump = model.motion.jump if model.motion else 0
    return math.log(model.hypothesis_count * (1 - jump)) - math.log(jump) if jump else math.inf


def _is_floor_guarded(model: Model) -> bool:
    return model.motion is not None and _compute_jump_cost(model) > _MAX_UNGUARDED_FLOOR
