"""The tracker's core: one pipeline reads the stored costs, predicts, adds the evidence and writes them back."""

from typing import Any

from amaranth.hdl import Cat, Const, EnableInserter, Module, Mux, Signal, Value
from amaranth.lib import wiring

from bm1gen.blocks.core import Core, split_codes
from bm1gen.blocks.dither.gateware import add_dither_counter, requantize, requantize_beat
from bm1gen.blocks.injector.gateware import Injector
from bm1gen.blocks.pipeline import compare_ge, delay_signal, register
from bm1gen.datapath.gateware import add_datapath
from bm1gen.engines.tracker.chain_gateware import ChainPredictionUnit
from bm1gen.engines.tracker.evidence_gateware import Evidence, FoldedEvidence
from bm1gen.engines.tracker.flags_gateware import add_status
from bm1gen.engines.tracker.grid import GridMoves
from bm1gen.engines.tracker.grid_gateware import GridPredictionUnit
from bm1gen.engines.tracker.spec import TrackerSpec
from bm1gen.evidence.gateware import add_running_minimum


class TrackerCore(Core):
    """Accepts an observation one clock after the previous answer's last beat. Backpressure stalls the pipeline.

    The first observation after a reset starts a sequence, with or without `restart`. Any code is legal.
    """

    def __init__(self, spec: TrackerSpec) -> None:
        super().__init__(spec)
        self.spec = spec
        self.pipeline_enable = Signal()
        self.busy = Signal()
        self.restart = Signal(reset_less=True)
        self.injector = spec.flips and Injector(spec.flips)

    def elaborate(self, platform: Any) -> Module:
        # The injector is outside the stalled module, so that its settings can be written at any time.
        top, m, spec, results = Module(), Module(), self.spec, self.results
        m.d.comb += self.pipeline_enable.eq(results.ready | ~results.valid)
        m.submodules.evidence = evidence = FoldedEvidence(spec) if spec.fold else Evidence(spec)
        missing = sum(spec.scales[index].count << spec.interface.code_bits[index].start for index in spec.controls)
        codes = Signal(sum(spec.code_widths), init=missing, reset_less=not spec.fold)
        started = Signal()
        has_observation, present = (
            self._receive_beats(m, codes, evidence) if spec.fold else self._receive_observation(m, codes)
        )
        restarts = self.observations.payload.restart | ~started
        with m.If(~self.busy):
            m.d.sync += [self.busy.eq(has_observation), self.restart.eq(restarts)]
        with m.Elif(results.valid & results.payload.last):
            m.d.sync += [self.busy.eq(0), started.eq(1)]
        phase: Value = Cat()
        if spec.dither and spec.fold:  # beats need the phase before the last one signals a restart, so it never resets
            phase = add_dither_counter(m, spec.dither, results.valid & results.payload.last, Const(0))
        elif spec.dither:
            phase = add_dither_counter(m, spec.dither, has_observation & ~self.busy, restarts)
        if isinstance(evidence, FoldedEvidence):
            sensor_requantizers = [item for item in spec.requantizers if item.sensor not in spec.controls]
            m.d.comb += evidence.beats.payload.code.eq(
                requantize_beat(
                    self.observations.payload, sensor_requantizers, spec.scales, phase, len(evidence.beats.payload.code)
                )
            )
        table_codes = self._requantize(m, codes, phase)

        prediction_unit = GridPredictionUnit(spec) if isinstance(spec.moves, GridMoves) else ChainPredictionUnit(spec)
        m.submodules.prediction = prediction_unit
        m.d.comb += [prediction_unit.busy.eq(self.busy), prediction_unit.codes.eq(table_codes)]
        m.d.comb += [
            evidence.strobe.eq(prediction_unit.strobe),
            evidence.codes.eq(table_codes),
            evidence.phase.eq(phase),
        ]

        summing = delay_signal(m, prediction_unit.strobe, spec.evidence_latency, "summing", reset_less=False)
        storing = delay_signal(m, summing, spec.store_latency - spec.evidence_latency, "storing", reset_less=False)
        stored = self._add_evidence(m, prediction_unit, evidence)
        if self.injector:
            top.submodules.injector = injector = self.injector
            wiring.connect(top, wiring.flipped(self.settings), injector.settings)
            top.d.comb += injector.draw.eq(self.pipeline_enable & summing)
            stored = [register(m, stored[0] ^ injector.mask.shift_left(spec.guarded), "flipped")[: spec.value_width]]
        m.d.comb += [prediction_unit.storing.eq(storing), prediction_unit.stored.eq(Cat(stored))]

        min_cost = self._drive_results(m, stored, storing)
        status = add_status(
            m,
            spec,
            min_cost=min_cost,
            table_codes=table_codes,
            present=present,
            restart=self.restart,
            fold_error=evidence.flagged if isinstance(evidence, FoldedEvidence) else None,
            advance=results.valid & results.payload.last,
        )
        m.d.comb += results.payload.status.eq(status)
        m.d.comb += [
            prediction_unit.beat.eq(results.payload["values"].as_value()),
            prediction_unit.min_cost.eq(min_cost),
        ]
        m.d.comb += [
            prediction_unit.answering.eq(results.valid),
            prediction_unit.last.eq(results.valid & results.payload.last),
        ]
        top.submodules.pipeline = EnableInserter(self.pipeline_enable)(m)
        return top

    def _receive_observation(self, m: Module, codes: Any) -> tuple[Value, Value]:
        """Latch an observation into `codes`. Return its valid flag, and which monitored sensors have a reading."""
        m.d.comb += self.observations.ready.eq(~self.busy)
        with m.If(~self.busy):
            m.d.sync += codes.eq(self.observations.payload.codes)
        fields = zip(split_codes(self.spec, codes), self.spec.monitored_code_counts, strict=False)
        return self.observations.valid, Cat(~compare_ge(code, count) for code, count in fields)

    def _receive_beats(self, m: Module, codes: Any, evidence: Any) -> tuple[Value, Value]:
        """As `_receive_observation`, but pass the beats to the fold and latch only the controls' codes."""
        observations, beat, fields = self.observations, self.observations.payload, split_codes(self.spec, codes)
        m.d.comb += evidence.beats.valid.eq(observations.valid & ~self.busy)
        m.d.comb += [evidence.beats.payload[name].eq(beat[name]) for name in ("sensor", "last")]
        m.d.comb += observations.ready.eq(evidence.beats.ready & ~self.busy)
        is_accepted, step_ends = observations.valid & observations.ready, self.results.valid & self.results.payload.last
        for index in self.spec.controls:
            count = self.spec.scales[index].count
            with m.If(is_accepted & (beat.sensor == index)):
                m.d.sync += fields[index].eq(Mux(beat.code < count, beat.code, count))
            with m.Elif(step_ends):
                m.d.sync += fields[index].eq(count)
        present = []
        for index, count in enumerate(self.spec.monitored_code_counts):
            has_reading = Signal(init=self.interface.default_codes[index] < count, name=f"sensor{index}_present")
            with m.If(is_accepted & (beat.sensor == index)):
                m.d.sync += has_reading.eq(~compare_ge(beat.code, count))
            with m.Elif(step_ends):
                m.d.sync += has_reading.eq(has_reading.init)
            present.append(has_reading)
        return is_accepted & beat.last, Cat(present)

    def _requantize(self, m: Module, codes: Value, phase: Value) -> Value:
        """Return `codes` with the requantized fields replaced. Those come a clock later, before anything reads them."""
        fields = split_codes(self.spec, codes)
        for item in self.spec.requantizers:
            if self.spec.fold and item.sensor not in self.spec.controls:
                continue
            code = Signal(len(fields[item.sensor]), name=f"sensor{item.sensor}_requantized", reset_less=True)
            m.d.sync += code.eq(requantize(item, fields[item.sensor], self.spec.scales[item.sensor].count, phase))
            fields[item.sensor] = code
        return Cat(fields)

    def _add_evidence(self, m: Module, prediction_unit: Any, evidence: Evidence) -> list[Value]:
        spec, costs = self.spec, []
        for lane in range(spec.values_per_beat):
            predicted = register(
                m, Mux(self.restart, evidence.prior[lane], prediction_unit.predicted[lane]), "predicted"
            )
            addend = evidence.sums[lane].shift_left(spec.guarded)
            if spec.excludes:
                addend = Mux(evidence.impossible[lane], spec.excluded, addend)
            cost = Signal(spec.value_width, name=f"lane{lane}_cost", reset_less=True)
            m.d.sync += cost.eq(predicted + addend)
            costs.append(cost)
        return costs

    def _drive_results(self, m: Module, stored: list[Value], storing: Value) -> Value:
        """Drive the result stream, and return the minimum cost up to and including the current beat."""
        spec, answer, lanes = self.spec, self.results.payload, len(stored)
        beat_cost, lane = add_datapath(m, "arg_min", spec.arg_min, stored)
        searching = delay_signal(m, storing, spec.search_latency - 1, "searching", reset_less=False)
        state = Signal(range(max(2, spec.hypothesis_count)))
        first = Signal(init=1)
        is_last = state == spec.hypothesis_count - lanes
        m.d.sync += self.results.valid.eq(searching)
        with m.If(searching):
            m.d.sync += [state.eq(Mux(is_last, 0, state + lanes)), first.eq(is_last), answer.last.eq(is_last)]
            min_cost, best = add_running_minimum(m, beat_cost, state + lane, first, spec.hypothesis_count)
        m.d.comb += answer.best.eq(best)
        for lane, cost in enumerate(stored):
            m.d.comb += answer["values"][lane].eq(register(m, cost, "value", spec.search_latency))
        return min_cost
