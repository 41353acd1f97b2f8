"""The summary core: it consumes the inner core's beats as they arrive, and emits one beat after the last."""

from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value

from bm1gen.blocks.memories import read_table
from bm1gen.blocks.pipeline import compare_ge, register
from bm1gen.blocks.spec import Status
from bm1gen.blocks.summary.quotients import Strobes, add_cordic, add_divider, delay_on_strobe
from bm1gen.blocks.summary.spec import CELL_FRACTION, SummarySpec
from bm1gen.blocks.summary.sums import WeightAccumulator
from bm1gen.blocks.wrapper_core import WrapperCore


class SummaryCore(WrapperCore[SummarySpec]):
    def wrap(self, m: Module) -> None:
        spec, full, answer = self.spec, self.inner.results.payload, self.results.payload
        self._add_admission(m)
        values, valid, last = self._select_group(m)
        last_stages = Signal(spec.latency - 1)
        m.d.sync += last_stages.eq(Cat(valid & last, last_stages))
        strobes, tag = list(Cat(valid & last, last_stages)), Cat(full.best, full.status)
        if spec.odds:
            outputs, all_zero = [self._lookup_probability(m, values[0])], Const(0)
            tag = delay_on_strobe(m, tag, strobes, spec.latency - 1, spec.answer_interval)
        else:
            outputs, tag, all_zero = self._add_weighted_summary(m, values, valid, strobes, tag)

        result: Any = Signal(answer.shape(), reset_less=True)
        with m.If(strobes[-1]):
            m.d.sync += Cat(result.best, result.status).eq(tag)
            for lane, value in enumerate(outputs):
                m.d.sync += result["values"][lane].eq(Mux(all_zero | (tag[-2:] == Status.IMPOSSIBLE), 0, value))
        m.d.sync += self.results.valid.eq(strobes[-1] | self.results.valid & ~self.results.ready)
        m.d.comb += [answer.eq(result), answer.last.eq(1)]

    def _add_admission(self, m: Module) -> None:
        observations = self.observations
        inner = self.inner.observations
        busy = Signal()
        m.d.comb += [inner.payload.eq(observations.payload), inner.valid.eq(observations.valid & ~busy)]
        m.d.comb += observations.ready.eq(inner.ready & ~busy)
        if not self.is_pipeline:
            is_last = observations.payload.last if self.interface.takes_beats else 1
            accepted_last = observations.valid & observations.ready & is_last
            m.d.sync += busy.eq(accepted_last | busy & ~(self.results.valid & self.results.ready))

    def _select_group(self, m: Module) -> tuple[list[Value], Value, Value]:
        """Return the values consumed in this clock, whether they are valid, and whether they are the answer's last."""
        spec, beats = self.spec, self.inner.results
        values = list(beats.payload["values"])
        if spec.clocks_per_beat == 1:
            m.d.comb += beats.ready.eq(self.pipeline_enable)
            return values, beats.valid, beats.payload.last
        phase = Signal(range(spec.clocks_per_beat))
        is_final = Signal()
        with m.If(beats.valid | self.is_pipeline):
            m.d.sync += [phase.eq(Mux(is_final, 0, phase + 1)), is_final.eq(phase == spec.clocks_per_beat - 2)]
        m.d.comb += beats.ready.eq(self.pipeline_enable & is_final)
        group = [Signal.like(values[0], name=f"value{lane}") for lane in range(spec.lanes)]
        with m.Switch(phase):
            for clock in range(spec.clocks_per_beat):
                with m.Case(clock):
                    m.d.comb += Cat(group).eq(Cat(values[clock * spec.lanes :]))
        is_padding = beats.payload.last & compare_ge(phase, spec.last_phase + 1)
        return list(group), beats.valid & ~is_padding, beats.payload.last & (phase == spec.last_phase)

    def _lookup_probability(self, m: Module, llr: Value) -> Value:
        spec, last = self.spec, len(self.spec.probabilities) - 1
        magnitude = register(m, abs(llr), "magnitude")
        index = magnitude[spec.odds_shift :]
        index = register(m, Mux(compare_ge(index, last), last, index)[: last.bit_length()], "index")
        probability = read_table(m, spec.probabilities, index, "probabilities")
        if spec.odds is None or spec.odds.infinite is None:
            return probability
        return Mux(register(m, magnitude == spec.odds.infinite, "certain", 2), spec.certainty, probability)

    def _add_weighted_summary(
        self, m: Module, values: list[Value], valid: Value, strobes: Strobes, tag: Value
    ) -> tuple[list[Value], Value, Value]:
        """Return the summary's values, `tag` delayed to match, and whether every weight was 0."""
        spec, width = self.spec, self.spec.value_width
        sums = WeightAccumulator(m, spec, valid, strobes).accumulate(values)
        tag = delay_on_strobe(m, tag, strobes, spec.sums_stage, spec.answer_interval)
        dividends = [(sums.peak, 1)] + [(moment, width - CELL_FRACTION) for moment in sums.moments]
        dividends += [(moment, 2) for moment in sums.phasors]
        numerators = [(value[spec.dropped_bits :], integer_bits) for value, integer_bits in dividends]
        quotients, tag = add_divider(
            m, numerators, sums.total[spec.dropped_bits :], tag, width, strobes[spec.sums_stage :], spec.answer_interval
        )
        if spec.headings:
            sideband, cordic_strobes = Cat(*quotients[:3], tag), strobes[spec.quotients_stage :]
            heading, sideband = add_cordic(m, spec, quotients[3], quotients[4], sideband, cordic_strobes)
            quotients = [sideband.word_select(index, width) for index in range(3)] + [heading]
            tag = sideband[3 * width :]
        probability = quotients[0]
        last_cells = [(count - 1) << CELL_FRACTION for count in spec.shape[:2]]
        means = [last_cell - moment for last_cell, moment in zip(last_cells, quotients[1:], strict=False)]
        # A division by zero gives all ones, and no other probability has both top bits.
        return [probability | ~probability.any(), *means, *quotients[3:]], tag, probability[-2:].all()
