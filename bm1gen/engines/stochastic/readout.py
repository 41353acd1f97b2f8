"""Streaming readout of the counters, with a running arg-max."""

from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from bm1gen.blocks.packing import count_tree_levels
from bm1gen.blocks.pipeline import delay_signal, reduce_tree
from bm1gen.engines.stochastic.timing import READ_LATENCY

QUEUE_DEPTH = 8  # covers the read latency, so that a ready consumer gets a beat every cycle


def get_queue_depth(lanes: int) -> int:
    """Return the queue depth in beats. Comparing several lanes adds latency, which needs a deeper queue."""
    return QUEUE_DEPTH if lanes == 1 else 2 * QUEUE_DEPTH


class Readout(wiring.Component):
    """From `start` until `done`, steps the counters and streams their counts. With `discard`, it only steps them.

    A step is issued only when the queue has a free entry for its counts, so back-pressure never has to reach the rows
    within one cycle. `best` and `below_min_count` are valid on the last beat, and `max_count` until the next `start`.
    `enqueued_counts` outputs each beat as it enters the queue, while `enqueue` is high.
    """

    start: Signal
    discard: Signal
    step: Signal
    counts: Any
    beats: Any
    best: Signal
    max_count: Signal
    below_min_count: Signal
    enqueue: Signal
    enqueued_counts: Any
    done: Signal

    def __init__(self, rows: int, width: int, flush_steps: int, min_count: int = 1, lanes: int = 1) -> None:
        counts = data.ArrayLayout(width, lanes)
        beats = stream.Signature(data.StructLayout({"counts": counts, "last": 1}))
        ports = {"start": In(1), "discard": In(1), "step": Out(1), "counts": In(counts), "beats": Out(beats)}
        ports |= {"max_count": Out(width), "enqueue": Out(1), "enqueued_counts": Out(counts)}
        super().__init__(ports | {"best": Out(range(max(rows, 2))), "below_min_count": Out(1), "done": Out(1)})
        self._lanes, self._min_count = lanes, min_count
        self._beat_count = -(-rows // lanes)
        self._step_count = self._beat_count + flush_steps

    def elaborate(self, platform: object) -> Module:
        m = Module()
        lanes, depth, levels = self._lanes, get_queue_depth(self._lanes), count_tree_levels(self._lanes)
        count, lane = _find_max(m, [self.counts[lane] for lane in range(lanes)])
        counts = delay_signal(m, self.counts.as_value(), levels, "counts")

        # The beat counters double as the queue pointers, which a library FIFO would duplicate.
        step_index = Signal(range(max(self._step_count, 2 * depth)))
        write_index = Signal(range(max(self._beat_count, 2 * depth)))
        read_index = Signal(range(2 * depth))
        stepping = Signal()
        capturing = Signal()
        sending = Signal()
        max_count = self.max_count
        full = step_index[: len(read_index)] == (read_index ^ depth)
        counts_valid = delay_signal(m, self.step & capturing, READ_LATENCY + levels, "counts_valid", reset_less=False)

        with m.If(self.step):
            m.d.sync += step_index.eq(step_index + 1)
            with m.If(step_index == self._beat_count - 1):
                m.d.sync += capturing.eq(0)
            with m.If(step_index == self._step_count - 1):
                m.d.sync += stepping.eq(0)
        first_row: Value = write_index.shift_left(levels)
        if lanes != 1 << levels:
            first_row = Signal.like(self.best, name="first_row")
            m.d.sync += first_row.eq(Mux(self.start, 0, Mux(counts_valid, first_row + lanes, first_row)))
        with m.If(counts_valid):
            m.d.sync += write_index.eq(write_index + 1)
            with m.If(count > max_count):
                m.d.sync += [max_count.eq(count), self.best.eq(first_row + lane)]
        with m.If(self.beats.valid & self.beats.ready):
            m.d.sync += [read_index.eq(read_index + 1), sending.eq(~self.beats.payload.last)]
        with m.If(self.start):
            m.d.sync += [stepping.eq(1), capturing.eq(~self.discard), sending.eq(~self.discard)]
            m.d.sync += Cat(step_index, write_index, read_index, max_count, self.best).eq(0)

        m.submodules.queue = queue = Memory(shape=len(counts) + 1, depth=depth, init=[])
        write_port: Any = queue.write_port()
        read_port: Any = queue.read_port(domain="comb")
        m.d.comb += [
            self.step.eq(stepping & ~(capturing & full)),
            write_port.en.eq(counts_valid),
            write_port.addr.eq(write_index),
            write_port.data.eq(Cat(counts, write_index == self._beat_count - 1)),
            read_port.addr.eq(read_index),
            self.beats.valid.eq(write_index[: len(read_index)] != read_index),
            self.beats.payload.eq(read_port.data),
            self.enqueue.eq(counts_valid),
            self.enqueued_counts.eq(counts),
            self.below_min_count.eq(max_count < self._min_count),
            self.done.eq(~stepping & ~sending),
        ]
        return m


def _find_max(m: Module, counts: list[Value]) -> tuple[Value, Value]:
    """Return the maximum count and the lowest lane that holds it, with one cycle of latency per tree level."""

    def delay_pair(pair: tuple[Value, Value]) -> tuple[Value, Value]:
        return delay_signal(m, pair[0], 1, "larger"), delay_signal(m, pair[1], 1, "larger_lane")

    def select_larger(first: tuple[Value, Value], second: tuple[Value, Value]) -> tuple[Value, Value]:
        second_is_larger = second[0] > first[0]
        return delay_pair((Mux(second_is_larger, second[0], first[0]), Mux(second_is_larger, second[1], first[1])))

    leaves: list[tuple[Value, Value]] = [(count, Const(lane, range(len(counts)))) for lane, count in enumerate(counts)]
    return reduce_tree(leaves, select_larger, delay_pair)
