"""The ADC wrapper core: a pipeline that recodes each payload, and clip flags that track it through the inner core."""

from typing import NamedTuple

from amaranth.hdl import Cat, Const, EnableInserter, Module, Mux, Signal, Value

from bm1gen.blocks.converters.recoding import add_recoder
from bm1gen.blocks.converters.spec import ConvertedSpec
from bm1gen.blocks.core import split_codes
from bm1gen.blocks.flags.gateware import add_flag_hold
from bm1gen.blocks.packing import count_tree_levels
from bm1gen.blocks.pipeline import compare_ge, register
from bm1gen.blocks.spec import Status
from bm1gen.blocks.wrapper_core import WrapperCore


class _Flags(NamedTuple):
    """Flags of the payload presented to the inner core."""

    clipped: Value
    missing_witness: Value  # one of the witness sensors has no reading


class ConvertedCore(WrapperCore[ConvertedSpec]):
    """Accepts a payload only if the inner core will be ready when it arrives, so that no payload stalls."""

    def wrap(self, m: Module) -> None:
        spec, observations, inner = self.spec, self.observations, self.inner.observations
        frontend = Module()
        stages = Signal(spec.latency)
        advance = Signal()
        m.d.comb += [inner.valid.eq(stages[-1]), advance.eq(inner.ready | ~inner.valid)]
        m.d.comb += observations.ready.eq(self.pipeline_enable & advance & self._add_rate_limiter(m, stages))
        frontend.d.sync += stages.eq(Cat(observations.valid & observations.ready, stages))
        if self.interface.takes_beats:
            flags, needs_beat = self._recode_beat(frontend)
        else:
            flags, needs_beat = self._recode_word(frontend), Const(0)
        if spec.keeps_state:
            restart = register(frontend, observations.payload.restart, "restart", spec.latency)
            frontend.d.comb += inner.payload.restart.eq(restart)
        # A core is not ready at its initiation interval only in special states, such as with invalid tables.
        m.submodules.front = EnableInserter(advance)(frontend)

        accepted = accepted_last = inner.valid & inner.ready
        if self.interface.takes_beats:
            accepted_last = accepted & inner.payload.last
            accumulated = Signal(len(flags))
            flags = _Flags(*(current | previous for current, previous in zip(flags, accumulated, strict=True)))
            with m.If(accepted):
                m.d.sync += accumulated.eq(Mux(inner.payload.last, 0, Cat(flags)))
            is_pending = self._is_witness_pending(m, accepted, needs_beat)
            flags = flags._replace(missing_witness=flags.missing_witness | is_pending)
        flagged = flags.clipped
        if spec.keeps_state:
            restart, present = inner.payload.restart, ~flags.missing_witness
            hold, trigger = spec.flag_hold, flags.clipped
            flagged |= add_flag_hold(
                m, hold, "clip", advance=accepted_last, trigger=trigger, restart=restart, present=present
            )
        self._add_result_flags(m, accepted_last, flagged)

    def _add_rate_limiter(self, m: Module, stages: Value) -> Value:
        observations, interval = self.observations, self.spec.interval
        if interval is None:
            return self.inner.observations.ready & ~stages.any()
        if interval == 1:
            return Const(1)
        countdown = Signal(range(interval), reset_less=True)
        may_accept = Signal(init=1)
        m.d.sync += countdown.eq(Mux(may_accept, interval - 2, countdown - 1))
        m.d.sync += may_accept.eq(Mux(may_accept, ~(observations.valid & observations.ready), countdown == 0))
        return may_accept

    def _recode_word(self, m: Module) -> _Flags:
        spec, clipped, missing_flags = self.spec, [], []
        recoders = {int(recoder.sensors[0]): recoder for recoder in spec.recoders}
        fields = split_codes(spec.inner, self.inner.observations.payload.codes)
        for sensor, code in enumerate(split_codes(spec, self.observations.payload.codes)):
            name = f"sensor{sensor}"
            if recoder := recoders.get(sensor):
                word, missing = add_recoder(m, recoder, Const(0), register(m, code, name), name)
                delay = spec.latency - 1 - recoder.latency
                word, missing = register(m, word, f"{name}_early", delay), register(m, missing, "missing", delay)
                code = word[1:]
                clipped.append(word[0])
            else:
                code = register(m, code, name, spec.latency)
                missing = compare_ge(code, spec.scales[sensor].count)
            m.d.comb += fields[sensor].eq(code)
            missing_flags.append(missing)
        return _Flags(Cat(clipped).any(), Cat(missing_flags[: spec.witness_count]).any())

    def _recode_beat(self, m: Module) -> tuple[_Flags, Value]:
        """Return the beat's flags, and whether its sensor is `witness_needs_beat`."""
        spec, beat, inner = self.spec, self.observations.payload, self.inner.observations.payload
        sensor, delay = register(m, beat.sensor, "sensor"), spec.latency - 1
        word, missing = add_recoder(m, spec.recoders[0], sensor, register(m, beat.code, "code"), "beat")
        known, is_witness = (
            register(m, ~compare_ge(sensor, count), name, delay)
            for name, count in (("known", len(spec.scales)), ("is_witness", spec.witness_count))
        )
        m.d.comb += [inner.sensor.eq(register(m, sensor, "sensor", delay)), inner.code.eq(Mux(known, word[1:], 0))]
        m.d.comb += inner.last.eq(register(m, beat.last, "last", spec.latency))
        needs_beat = is_witness
        if 0 < sum(spec.witness_needs_beat) < spec.witness_count:
            flag = Cat(map(Const, spec.witness_needs_beat)).bit_select(sensor, 1)
            needs_beat = register(m, flag, "needs_beat", delay)
        return _Flags(known & word[0], is_witness & missing), needs_beat

    def _is_witness_pending(self, m: Module, accepted: Value, needs_beat: Value) -> Value:
        """Return whether a `witness_needs_beat` sensor still has no beat, counting the current one."""
        if not (count := sum(self.spec.witness_needs_beat)):
            return Const(0)
        remaining = Signal(range(count + 1), init=count, name="pending_witnesses")
        last = self.inner.observations.payload.last
        with m.If(accepted):
            m.d.sync += remaining.eq(Mux(last, count, remaining - (needs_beat & remaining.any())))
        return remaining > needs_beat

    def _add_result_flags(self, m: Module, accepted_last: Value, flagged: Value) -> None:
        """Queue the flags of in-flight observations in a shift register, and apply them to the status."""
        inner, depth = self.inner.results, self.spec.in_flight
        flags = Signal(depth, reset_less=True)
        bits = max(1, count_tree_levels(depth))
        oldest = Signal(bits, init=(1 << bits) - 1)
        with m.If(accepted_last):
            m.d.sync += flags.eq(Cat(flagged, flags))
        m.d.sync += oldest.eq(oldest + accepted_last - (inner.valid & inner.ready & inner.payload.last))
        flag = flags.bit_select(oldest, 1) if depth > 1 else flags
        m.d.comb += [self.results.valid.eq(inner.valid), self.results.payload.eq(inner.payload)]
        m.d.comb += inner.ready.eq(self.pipeline_enable if self.is_pipeline else self.results.ready)
        with m.If(flag & (inner.payload.status == Status.OK)):
            m.d.comb += self.results.payload.status.eq(Status.CLIPPED)
