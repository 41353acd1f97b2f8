"""The stochastic core: accepts an observation, runs the matrix and reads out the counts."""

from typing import Any, NamedTuple

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value

from bm1gen.blocks.core import Core, split_codes
from bm1gen.blocks.pipeline import FLOORPLAN_ATTRIBUTE, delay_signal
from bm1gen.blocks.spec import Status
from bm1gen.engines.stochastic.belief import BeliefUnit
from bm1gen.engines.stochastic.counters import COUNTERS
from bm1gen.engines.stochastic.matrix import Matrix, SupportCheck
from bm1gen.engines.stochastic.readout import Readout
from bm1gen.engines.stochastic.spec import StochasticSpec
from bm1gen.engines.stochastic.stop_controller import StopController
from bm1gen.engines.stochastic.timing import CELL_LATENCY, DRAIN_LATENCY

_CONGESTION_ROWS = 200  # from this row count, shared streams cause routing congestion


class SharedParts(NamedTuple):
    codes: Signal  # the registered observation
    words: Any
    matrix: Matrix
    stop_controller: StopController
    impossible: Value


class MatrixCore(Core):
    """Base class of the unsliced and sliced cores."""

    def __init__(self, spec: StochasticSpec) -> None:
        super().__init__(spec)
        self.spec = spec
        self.counters = COUNTERS[spec.counter](spec.hypothesis_count, spec.counter_width, spec.lanes)
        if spec.hypothesis_count >= _CONGESTION_ROWS and 2 * spec.cell_count <= spec.hypothesis_count * spec.columns:
            self.counters.enables.attrs[FLOORPLAN_ATTRIBUTE] = 1

    def add_shared_parts(self, m: Module, start: Value, running: Value, prior_ones: Value | None = None) -> SharedParts:
        """Add the datapath from the random source to the counters. `prior_ones` is a regenerated prior's column."""
        spec = self.spec
        m.submodules.source = source = spec.generator.build_source()
        m.submodules.matrix = matrix = Matrix(spec)
        m.submodules.counters = counters = self.counters
        m.submodules.stop_controller = stop_controller = StopController(spec.stop, spec.hypothesis_count)
        codes = Signal(sum(spec.code_widths), reset_less=True)
        m.d.sync += codes.eq(Mux(start, self.observations.payload.codes, codes))

        impossible: Value = Const(0)
        if spec.zero_probability_mask:
            m.submodules.support = support = SupportCheck(spec)
            m.d.comb += support.codes.eq(codes)
            impossible = support.impossible
        if spec.random_width:
            m.d.comb += [source.external_words.eq(self.random_words), self.random_run.eq(running)]

        m.d.comb += [
            source.run.eq(running),
            matrix.words.eq(source.words),
            matrix.running.eq(running),
            counters.ones.eq(matrix.ones if prior_ones is None else matrix.ones & prior_ones),
            counters.counting.eq(delay_signal(m, running, CELL_LATENCY - 1, "counting", reset_less=False)),
            stop_controller.running.eq(running),
            stop_controller.fired.eq(counters.fired),
            stop_controller.impossible.eq(impossible),
        ]
        return SharedParts(codes, source.words, matrix, stop_controller, impossible)

    def connect_results(self, m: Module, readout: Readout, impossible: Value, resolved: Value) -> None:
        beat, last = self.results.payload, readout.beats.payload.last
        status = Mux(impossible, int(Status.IMPOSSIBLE), Mux(resolved, int(Status.OK), int(Status.UNRESOLVED)))
        m.d.comb += [
            readout.beats.ready.eq(self.results.ready),
            self.results.valid.eq(readout.beats.valid),
            beat["values"].eq(readout.beats.payload.counts),
            beat.last.eq(last),
            # Masked, since a stalled beat must stay stable.
            beat.best.eq(Mux(last, readout.best, 0)),
            beat.status.eq(Mux(last, status, 0)),
        ]


class StochasticCore(MatrixCore):
    """Runs one inference at a time. After a reset it first flushes the counters, which are reset-less."""

    def elaborate(self, platform: object) -> Module:
        m = Module()
        spec, counters = self.spec, self.counters
        flush_steps = spec.counter_steps - spec.beats
        m.submodules.readout = readout = Readout(
            spec.hypothesis_count, spec.value_width, flush_steps, spec.stop.min_count, spec.lanes
        )
        belief = BeliefUnit(spec) if spec.filtering else None

        # One-hot states; a reset enters `draining` with `discard` set, so it produces no result.
        idle = Signal()
        running = Signal()
        reading = Signal()
        draining = Signal(DRAIN_LATENCY, init=1)
        discard = Signal(init=1)
        threshold_met = Signal()
        start = idle & self.observations.valid
        parts = self.add_shared_parts(m, start, running, None if belief is None else belief.ones)
        run_done, readout_done = running & parts.stop_controller.final, reading & readout.done
        m.d.sync += [
            running.eq(start | running & ~run_done),
            draining.eq(draining << 1 | run_done),
            reading.eq(draining[-1] | reading & ~readout_done),
            idle.eq(readout_done | idle & ~start),
            discard.eq(discard & ~idle),
            threshold_met.eq(Mux(running, parts.stop_controller.threshold_met, threshold_met)),
        ]

        # The stored prior has one reading, which is marked missing after a filter's first step.
        readings = [*split_codes(spec, parts.codes), Const(0) if belief is None else ~belief.untracked]
        m.d.comb += [port.eq(code) for port, code in zip(parts.matrix.readings, readings, strict=False)]
        m.d.comb += [
            self.observations.ready.eq(idle),
            counters.step.eq(readout.step),
            counters.clear.eq(idle),
            readout.start.eq(draining[-1]),
            readout.discard.eq(discard),
            readout.counts.eq(counters.counts),
        ]

        resolved = threshold_met if spec.stop.thresholds else ~readout.below_min_count
        if belief is not None:
            m.submodules.belief = belief
            m.d.comb += [
                belief.codes.eq(parts.codes),
                belief.words.eq(Cat(parts.words[spec.columns + index] for index in range(len(belief.words)))),
                belief.likelihood_ones.eq(parts.matrix.ones),
                belief.fired.eq(counters.fired),
                belief.running.eq(running),
                belief.counts_valid.eq(readout.enqueue),
                belief.counts.eq(readout.enqueued_counts),
                belief.max_count.eq(readout.max_count),
                belief.restart.eq(start & self.observations.payload.restart),
                belief.finish.eq(readout_done & ~discard),
                belief.resolved.eq(resolved & ~parts.impossible),
            ]
            resolved = belief.reliable
        self.connect_results(m, readout, parts.impossible, resolved)
        return m
