"""A grid's prediction step in gateware: a streaming convolution along each axis, then the jump floor."""

from typing import Any

from amaranth.hdl import Array, Cat, Const, Module, Mux, Signal, Value
from amaranth.lib.memory import Memory

from bm1gen.blocks.core import split_codes
from bm1gen.blocks.logsum.gateware import add_log_sum, add_log_sum_tree
from bm1gen.blocks.memories import read_number, read_rom
from bm1gen.blocks.packing import count_tree_levels
from bm1gen.blocks.pipeline import compare_ge, reduce_tree, register
from bm1gen.blocks.table_ids import TableId
from bm1gen.engines.tracker.grid import MANTISSA_BITS, MANTISSAS, MASS_FRACTION, MAX_MASS_SHIFT, Axis, GridMoves
from bm1gen.engines.tracker.prediction_gateware import PredictionUnit, add_counter, saturate
from bm1gen.engines.tracker.spec import BELIEF_LATENCY, TAP_LATENCY


class GridPredictionUnit(PredictionUnit):
    """Writes costs back in place, behind the read address. Each stage has a position counter, and never pauses."""

    def elaborate(self, platform: Any) -> Module:
        m, spec, moves = Module(), self.spec, self.spec.moves
        assert isinstance(moves, GridMoves)
        clock = Signal(range(spec.max_latency_cycles + 1))
        m.d.sync += clock.eq(Mux(self.busy, clock + 1, 0))
        with m.If(clock == spec.first_strobe - 1):
            m.d.sync += self.strobe.eq(1)
        with m.If(clock == spec.first_strobe - 1 + spec.beats):
            m.d.sync += self.strobe.eq(0)

        (address,) = self._add_position_counter(m, "read", [spec.beats], spec.read_start)
        beliefs = self.read_beliefs(m, self.add_cost_memory(m, spec.beats), address)
        start_clock = spec.read_start + BELIEF_LATENCY
        for index, axis in enumerate(moves.axes):
            beliefs = self._convolve_axis(m, index, axis, beliefs, start_clock + axis.get_input_delay(moves.lanes))
            start_clock += axis.latency(moves.lanes)
        floor = self._compute_floor(m, moves)
        for predicted, belief in zip(self.predicted, beliefs, strict=True):
            m.d.comb += predicted.eq(add_log_sum(m, spec.log_sum, belief, floor))
        return m

    def _add_position_counter(self, m: Module, name: str, counts: list[int], start_clock: int) -> list[Value]:
        """Return the digits, least significant first, of a clock counter that is 0 in clock `start_clock` of a step."""
        digits, carry, quotient = [], Const(1), -start_clock
        for index, count in enumerate(counts):
            quotient, start = divmod(quotient, count)
            digit, carry = add_counter(m, f"{name}_digit{index}", count, carry, start, hold=~self.busy)
            digits.append(digit)
        return digits

    def _convolve_axis(
        self, m: Module, axis_index: int, axis: Axis, beliefs: list[Value], start_clock: int
    ) -> list[Value]:
        """Return `beliefs` convolved along `axis`. The first beat's taps are added in clock `start_clock`."""
        spec, lanes, name = self.spec, len(beliefs), f"axis{axis_index}"
        window = _add_window(m, name, Cat(beliefs), axis.window(lanes))
        cells_per_beat = lanes if axis.stride == 1 else 1  # cells of this axis in a beat
        counts = [max(1, axis.stride // lanes), axis.count // cells_per_beat]
        _, position = self._add_position_counter(m, name, counts, start_clock - 1 - axis.wraps)
        taps, predicted = self._read_taps(m, axis_index, axis, lanes, start_clock), []
        for lane in range(lanes):
            parts = []
            for offset, tap in zip(axis.offsets, taps[lane], strict=True):
                # The source is at position * cells_per_beat + lane % cells_per_beat - offset.
                low, high = (-((lane % cells_per_beat - offset - end) // cells_per_beat) for end in (0, axis.count))
                outside = register(
                    m, ~_compare_position(position, low) | _compare_position(position, high), f"{name}_outside"
                )
                sources = [
                    window[beat].word_select(source_lane, spec.bits)
                    for beat, source_lane in axis.get_sources(lanes, lane, offset)
                ]
                if axis.wraps:
                    sources, outside = [register(m, Mux(outside, sources[-1], sources[0]), f"{name}_source")], 0
                parts.append(register(m, saturate(sources[0] + tap, spec.bits, outside), f"{name}_part"))
            predicted.append(add_log_sum_tree(m, spec.log_sum, parts))
        return predicted

    def _read_taps(self, m: Module, axis_index: int, axis: Axis, lanes: int, start_clock: int) -> list[list[Value]]:
        """Return the tap costs, by lane and tap."""
        spec, bits = self.spec, axis.pack_taps(lanes, self.spec.reserved_move_width)
        name, table_id = f"axis{axis_index}", TableId.TAPS.format(axis_index) if spec.reloadable else None
        if axis.control is None and spec.reloadable:
            word = read_rom(m, bits, Const(0), f"{name}_taps", table_id=table_id)
            return [[word.word_select(tap, spec.bits) for tap in range(len(axis.offsets))]] * lanes
        if axis.control is None:
            return [[Const(int(cost)) for cost in axis.costs[0, 0]]] * lanes
        code, (rows, headings, count) = split_codes(spec, self.codes)[axis.control], axis.costs.shape
        row = register(m, Mux(code >= rows, rows // 2, code), f"{name}_row")
        groups, table_lanes = max(1, headings // lanes), min(headings, lanes)
        (heading,) = self._add_position_counter(m, f"{name}_heading", [groups], start_clock - TAP_LATENCY)
        word = read_rom(m, bits, Cat(heading[: count_tree_levels(groups)], row), f"{name}_taps", table_id=table_id)
        word, width = register(m, word, f"{name}_taps"), len(word) // (table_lanes * count)
        return [
            [word.word_select(lane % table_lanes * count + tap, width) for tap in range(count)] for lane in range(lanes)
        ]

    def _compute_floor(self, m: Module, moves: GridMoves) -> Value:
        """Return the cost of a jump, from the total mass of the answer that ended `mass_latency` clocks earlier."""
        spec, octave_bits, levels = self.spec, self.spec.octave_bits, count_tree_levels(moves.lanes)
        shift_width, octave = MAX_MASS_SHIFT.bit_length(), self.min_cost[self.spec.octave_bits :]
        masses = []
        for lane in range(moves.lanes):
            cost = self.beat.word_select(lane, spec.value_width)
            rise = register(m, saturate((cost[octave_bits:] - octave)[: len(octave)], shift_width), "rise")
            mantissa = Array(MANTISSAS.tolist())[cost[octave_bits - MANTISSA_BITS : octave_bits]]
            masses.append(register(m, register(m, mantissa, "mantissa") >> rise, "cell_mass"))
        beat_mass = reduce_tree(masses, lambda a, b: register(m, a + b, "shares"), lambda a: register(m, a, "shares"))
        # An answer's beats follow one another with no gap.
        first = register(m, ~register(m, self.answering, "answering"), "first")
        drop = register(m, (register(m, octave, "octave") - octave)[: len(octave)], "drop")
        clear_total = register(m, first | Cat(drop[shift_width:], 0).any(), "clear_total", 1 + levels)
        total = Signal(moves.mass_width, reset_less=True)
        m.d.sync += total.eq(
            Mux(clear_total, 0, total >> register(m, drop[:shift_width], "drop", 1 + levels)) + beat_mass
        )

        exponent = Signal(range(moves.mass_width), reset_less=True)
        leading = Signal(MANTISSA_BITS, reset_less=True)
        for top in range(MASS_FRACTION - 1, moves.mass_width):
            with m.If(total[top]):
                m.d.sync += [exponent.eq(top - MASS_FRACTION + 1), leading.eq(total[top - MANTISSA_BITS : top])]
        fraction = self.base[spec.guarded : octave_bits].shift_left(spec.guarded)
        jump = read_number(m, moves.floor, spec.bits, TableId.JUMP) if spec.reloadable else moves.floor
        remainder = register(m, jump + (1 << octave_bits) - fraction, "remainder")
        mass = register(m, exponent.shift_left(octave_bits) + Array(spec.mantissa_logs.tolist())[leading], "mass")
        floor = Signal(spec.bits, reset_less=True)
        with m.If(register(m, self.last, "ended", moves.mass_latency - 1)):
            m.d.sync += floor.eq(remainder - mass)
        return floor


def _compare_position(value: Value, bound: int) -> Value:
    """Return `value >= bound`, for any integer `bound`."""
    return compare_ge(value, max(bound, 0))


def _add_window(m: Module, name: str, beat: Value, beat_offsets: list[int]) -> dict[int, Value]:
    """Return the beat at each of `beat_offsets`. The first is `beat`, and the others are delayed copies."""
    if not (depth := Axis.get_buffer_depth(beat_offsets)):
        window = {beat_offsets[0]: beat}
        for newer, older in zip(beat_offsets, beat_offsets[1:], strict=False):
            window[older] = register(m, window[newer], f"{name}_window", newer - older)
        return window
    # The gaps are equal, so one memory holds all lines, and each line's output feeds the next.
    m.submodules[f"{name}_lines"] = lines = Memory(shape=len(beat) * (len(beat_offsets) - 1), depth=depth, init=[])
    write: Any = lines.write_port()
    read: Any = lines.read_port()
    write_lead = beat_offsets[0] - beat_offsets[1] - 2  # reading and its register take a clock each
    write_address = Signal(range(depth), init=write_lead)
    read_address = Signal(range(depth))
    m.d.sync += [write_address.eq(write_address + 1), read_address.eq(read_address + 1)]
    all_beats = Cat(beat, register(m, read.data, f"{name}_window"))
    m.d.comb += [write.addr.eq(write_address), write.data.eq(all_beats), write.en.eq(1), read.addr.eq(read_address)]
    return {offset: all_beats.word_select(index, len(beat)) for index, offset in enumerate(beat_offsets)}
