"""The summary's front end in gateware: it converts values to weights and accumulates them."""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value

from bm1gen.blocks.memories import read_table
from bm1gen.blocks.packing import count_tree_levels
from bm1gen.blocks.pipeline import compare_ge, multiply, multiply_by_shifts, multiply_constant, reduce_tree, register
from bm1gen.blocks.summary.quotients import Strobes
from bm1gen.blocks.summary.spec import SummarySpec

type _MomentNode = tuple[Value, Value, int]  # the sum, moment and lane count of a subtree


class Sums(NamedTuple):
    """Sums of the weights, valid at stage `sums_stage`."""

    total: Value
    peak: Value
    moments: list[Value]  # weighted by the distance from the last cell, along x and along y
    phasors: list[Value]  # weighted by 1 + cosine and by 1 + sine of the heading


class _Weights(NamedTuple):
    """The first two fields are valid at stage `weights_stage`, and the others once the lanes are summed."""

    lanes: list[Value]
    phasors: list[list[Value]]
    maximum: Value
    is_peak: Callable[[Value], Value]  # takes the running peak
    jumped: list[Value]  # one-hot: how many jumps to shift the sums by; all zero clears them


class WeightAccumulator:
    """Stages count clocks from accepting a group, qualified by `valid`. `strobes` track an answer's last group."""

    def __init__(self, m: Module, spec: SummarySpec, valid: Value, strobes: Strobes) -> None:
        self.m, self.spec, self.strobes = m, spec, strobes
        self.levels, self.accumulate_stage = count_tree_levels(spec.lanes), spec.sums_stage - 1
        stages = Signal(self.accumulate_stage)
        m.d.sync += stages.eq(Cat(valid, stages))
        self.valid = Cat(valid, stages)

    def accumulate(self, values: list[Value]) -> Sums:
        m, spec = self.m, self.spec
        # A padding lane gets the worst value, so that it is never the best.
        used = spec.hypothesis_count - (spec.groups - 1) * spec.lanes
        worst = -1 if spec.costs else 0
        padding = [self.strobes[0] if lane >= used else Const(0) for lane in range(spec.lanes)]
        registered = [
            register(m, Mux(is_padding, Const(worst, len(value)), value), "value")
            for value, is_padding in zip(values, padding, strict=True)
        ]
        if not spec.costs:
            return self._add_accumulators(self._convert_counts(registered))
        padding = [register(m, flag, "padding") for flag in padding]
        return self._add_accumulators(self._convert_costs(registered, padding))

    def _convert_counts(self, counts: list[Value]) -> _Weights:
        m, spec = self.m, self.spec
        products = self._multiply_phasors(counts, 1)
        phasors = [[product[: spec.weight_width + 1] for product in lanes] for lanes in products]
        counts = [register(m, count, "count", spec.phasor_latency) for count in counts]
        maximum = self._reduce_lanes(counts, lambda a, b: Mux(b > a, b, a), "maximum").shift_left(spec.best_bits)
        first = self._detect_first_group(self.accumulate_stage)
        weights = [count.shift_left(spec.best_bits) for count in counts]
        return _Weights(weights, phasors, maximum, lambda peak: first | (maximum > peak), [~first])

    def _convert_costs(self, costs: list[Value], padding: list[Value]) -> _Weights:
        m, spec, lanes = self.m, self.spec, self.spec.lanes
        assert spec.costs is not None
        (factor, bits), fraction, excluded = spec.octaves_per_cost, spec.fraction_bits, spec.costs.infinite
        key_width = max((((1 << len(costs[0])) - 1) * factor).bit_length(), bits + spec.jump_bits + 1)
        keys = [multiply_constant(m, cost, factor, key_width)[bits - fraction :] for cost in costs]
        if excluded is not None:
            padding = [flag | compare_ge(cost, excluded) for flag, cost in zip(padding, costs, strict=True)]

        stage = 1 + spec.octave_latency + self.levels
        # The low bit marks a weight of 0, so that it loses a tie.
        keys = [
            Cat(register(m, is_zero, "is_zero", spec.octave_latency), key)
            for is_zero, key in zip(padding, keys, strict=True)
        ]
        best = self._reduce_lanes(keys, lambda a, b: Mux(b < a, b, a), "minimum")
        first = self._detect_first_group(stage)
        minimum = Signal(len(best), reset_less=True)
        improves = first | (best < minimum)
        with m.If(self.valid[stage] & improves):
            m.d.sync += minimum.eq(best)
        reference = minimum[1 + fraction + spec.jump_bits :]
        difference = register(m, reference, "reference") - reference
        reference_drop = register(m, difference[: len(reference)], "reference_drop")
        continues, delay = register(m, ~first, "continues", 2), self.accumulate_stage - stage
        jumps = range(min(spec.jumps, 1 << len(reference_drop)) if spec.groups > 1 else 0)
        jumped = [register(m, continues & (reference_drop == jump), f"jumped{jump}", delay - 2) for jump in jumps]

        keys = [register(m, key, "key", self.levels + 1) for key in keys]
        if lanes > 1:
            keys.append(minimum)
        parts = [self._lookup_mantissa(key[1:], key[0], reference, lane) for lane, key in enumerate(keys)]
        left_shift = spec.weight_width - spec.mantissa_bits
        right_shifts = [register(m, right_shift, "right_shift", spec.phasor_latency) for _, right_shift in parts]
        weights = []
        for (mantissa, _), right_shift in zip(parts, right_shifts, strict=True):
            delayed = register(m, mantissa, "mantissa", spec.phasor_latency)
            weights.append(register(m, delayed.shift_left(left_shift) >> right_shift, "weight"))

        def align_phasor(product: Value, right_shift: Value) -> Value:
            aligned = product.shift_left(left_shift - spec.phasor_bits)[: spec.weight_width + 1]
            return register(m, aligned >> right_shift, "phasor")

        products = self._multiply_phasors([mantissa for mantissa, _ in parts[:lanes]], stage + 3)
        phasors = [list(map(align_phasor, by_lane, right_shifts, strict=False)) for by_lane in products]
        maximum, improved = register(m, weights[-1], "maximum", self.levels), register(m, improves, "improved", delay)
        return _Weights(weights[:lanes], phasors, maximum, lambda _: improved, jumped)

    def _lookup_mantissa(self, key: Value, is_zero: Value, reference: Value, lane: int) -> tuple[Value, Value]:
        """Return a weight's mantissa and its right shift, two clocks later."""
        m, spec = self.m, self.spec
        fraction, shift_bits = spec.fraction_bits, count_tree_levels(spec.weight_width)
        jumps = (key[fraction + spec.jump_bits :] - reference)[: len(reference)]
        right_shift = register(m, Cat(key[fraction : fraction + spec.jump_bits], jumps), "octaves")
        mantissa = read_table(m, spec.mantissas, key[:fraction], f"mantissas{lane}")
        mantissa = Mux(register(m, is_zero, "is_zero") | right_shift[shift_bits:].any(), 0, mantissa)
        return register(m, mantissa, "mantissa"), register(m, right_shift[:shift_bits], "right_shift")

    def _multiply_phasors(self, factors: list[Value], stage: int) -> list[list[Value]]:
        """Return `factors`, valid at `stage`, times their cosines and sines, `phasor_latency` clocks later."""
        m, spec = self.m, self.spec
        if not spec.headings:
            return []
        group, _ = self._add_position_counter(stage - 1, spec.headings // spec.lanes, "heading")

        def multiply_lane(part: int, lane: int) -> Value:
            turn = read_table(m, spec.phasor_table[lane :: spec.lanes, part], group, f"phasors{part}_{lane}")
            return register(m, multiply(m, factors[lane], turn), "phasor")

        return [[multiply_lane(part, lane) for lane in range(spec.lanes)] for part in range(2)]

    def _add_accumulators(self, weights: _Weights) -> Sums:
        """Accumulate each moment by adding a weight once per later cell or row, which needs no multiplier."""
        m, spec, stage = self.m, self.spec, self.accumulate_stage
        updates = []

        def make_accumulator(name: str, width: int) -> tuple[Value, Value]:
            """Return an accumulator register, and its value after the reference's jumps."""
            value = Signal(width, name=name, reset_less=True)
            rescaled = Signal(width, name=f"{name}_rescaled")
            choices = [Mux(taken, value[jump << spec.jump_bits :], 0) for jump, taken in enumerate(weights.jumped)]
            m.d.comb += rescaled.eq(reduce(operator.or_, choices, Const(0)))
            return value, rescaled

        peak = Signal(spec.weight_width, reset_less=True)
        added = self._reduce_lanes(weights.lanes, operator.add, "added")
        total, total_rescaled = make_accumulator("total", spec.sum_width)
        updates += [total.eq(total_rescaled + added), peak.eq(Mux(weights.is_peak(peak), weights.maximum, peak))]
        moments, phasors = [], []
        if spec.shape:
            row_length = spec.hypothesis_count // spec.shape[0]
            _, new_row = self._add_position_counter(stage, row_length // spec.lanes, "column")
            row, row_rescaled = make_accumulator("row", spec.weight_width + count_tree_levels(row_length))
            (x, x_rescaled), (y, y_rescaled) = (
                make_accumulator(f"moment_{axis}", spec.sum_width + count_tree_levels(count))
                for axis, count in zip("xy", spec.shape, strict=False)
            )
            row_prefix = Mux(new_row, 0, row_rescaled)
            if spec.headings:
                _, new_cell = self._add_position_counter(stage, spec.headings // spec.lanes, "heading_group")
                y_increment = Mux(new_cell, row_prefix, 0)
            else:
                y_increment = multiply_by_shifts(row_prefix, spec.lanes) + self._compute_group_moment(weights.lanes)
            updates += [
                row.eq(row_prefix + added),
                x.eq(x_rescaled + Mux(new_row, total_rescaled, 0)),
                y.eq(y_rescaled + y_increment),
            ]
            moments = [x, y]
        for name, lanes in zip(("cosines", "sines"), weights.phasors, strict=False):
            value, rescaled = make_accumulator(name, spec.sum_width + 1)
            updates.append(value.eq(rescaled + self._reduce_lanes(lanes, operator.add, name)))
            phasors.append(value)
        with m.If(self.valid[stage]):
            m.d.sync += updates
        return Sums(total, peak, moments, phasors)

    def _compute_group_moment(self, weights: list[Value]) -> Value:
        """Return the sum of each weight times the number of later lanes. Synthesis shares the adders with `added`."""
        m = self.m

        def merge_nodes(a: _MomentNode, b: _MomentNode) -> _MomentNode:
            (a_sum, a_moment, a_lanes), (b_sum, b_moment, b_lanes) = a, b
            moment = a_moment + b_moment + multiply_by_shifts(a_sum, b_lanes)
            return register(m, a_sum + b_sum, "added"), register(m, moment, "moment"), a_lanes + b_lanes

        def delay_node(a: _MomentNode) -> _MomentNode:
            return register(m, a[0], "added"), register(m, a[1], "moment"), a[2]

        return reduce_tree([(weight, Const(0), 1) for weight in weights], merge_nodes, delay_node)[1]

    def _reduce_lanes(self, lanes: Sequence[Value], join: Callable[[Value, Value], Value], name: str) -> Value:
        return reduce_tree(lanes, lambda a, b: register(self.m, join(a, b), name), lambda a: register(self.m, a, name))

    def _detect_first_group(self, stage: int) -> Value:
        """Return whether the group at `stage` is its answer's first."""
        if self.spec.groups == 1:
            return Const(1)
        first = Signal(init=1)
        with self.m.If(self.valid[stage]):
            self.m.d.sync += first.eq(self.strobes[stage])
        return first

    def _add_position_counter(self, stage: int, length: int, name: str) -> tuple[Value, Value]:
        """Return the index of the group at `stage` in a run of `length` groups, and whether it is 0."""
        if length == 1:
            return Const(0), Const(1)
        position, starts = Signal(range(length), name=name), Signal(init=1, name=f"{name}_starts")
        with self.m.If(self.valid[stage]):
            ends = position == length - 1
            self.m.d.sync += [position.eq(Mux(ends, 0, position + 1)), starts.eq(ends)]
        return position, starts
