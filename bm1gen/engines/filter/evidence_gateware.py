"""The gateware that adds the sensors' terms into one observation LLR."""

from amaranth.hdl import Const, EnableInserter, Module, Signal, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from bm1gen.blocks.core import make_layout, split_codes
from bm1gen.blocks.dither.gateware import add_dither_counter, requantize, requantize_beat
from bm1gen.blocks.pipeline import register
from bm1gen.datapath.gateware import add_datapath
from bm1gen.engines.filter.spec import FilterSpec
from bm1gen.evidence.fold.gateware import FoldUnit
from bm1gen.evidence.fold.spec import Fold
from bm1gen.evidence.gateware import add_parallel_sum


class Evidence(wiring.Component):
    """Outputs the LLR `spec.evidence_latency` enabled clocks after an `observation`, or after its last beat.

    `llr` is 0 unless both states are `allowed`. `flagged` means that a fold's sum overflowed.
    """

    enable: Signal
    valid: Signal
    restart: Signal
    observation: data.View
    llr: Signal
    llr_minus_one: Signal
    allowed: Signal
    flagged: Signal

    def __init__(self, spec: FilterSpec) -> None:
        self.spec, observation = spec, make_layout(spec.interface.observations.fields)
        inputs = {"enable": In(1), "valid": In(1), "restart": In(1), "observation": In(observation)}
        llrs = {"llr": Out(signed(spec.evidence_width)), "llr_minus_one": Out(signed(spec.evidence_width + 1))}
        super().__init__(inputs | llrs | {"allowed": Out(2), "flagged": Out(1)})

    def elaborate(self, platform: object) -> Module:
        m, spec = Module(), self.spec
        sums = self._add_fold(m, spec.fold) if spec.fold else self._add_terms(m)
        outputs = add_datapath(m, "llr", spec.llr_graph, [value for lane in sums for value in lane])
        ports = self.llr, self.llr_minus_one, self.allowed
        m.d.comb += [port.eq(value) for port, value in zip(ports, outputs, strict=True)]
        return EnableInserter(self.enable)(m)

    def _add_terms(self, m: Module) -> list[tuple[Value, ...]]:
        spec = self.spec
        codes = split_codes(spec, register(m, self.observation.codes, "codes", bool(spec.dither)))
        if spec.dither:
            phase = add_dither_counter(m, spec.dither, self.valid, self.restart)
            for item in spec.requantizers:
                codes[item.sensor] = requantize(item, codes[item.sensor], spec.scales[item.sensor].count, phase)
        return add_parallel_sum(m, spec.summation, codes, lambda *_: Const(0))

    def _add_fold(self, m: Module, fold: Fold) -> list[tuple[Value, ...]]:
        spec, beat, phase = self.spec, self.observation, Const(0)
        m.submodules.fold = unit = FoldUnit(fold, lanes=2)
        if spec.dither:  # beats need the phase before the last one signals a restart, so it never resets
            phase = add_dither_counter(m, spec.dither, self.valid & beat.last, Const(0))
        payload, costs = unit.beats.payload, unit.costs.payload
        m.d.comb += [
            unit.beats.valid.eq(self.valid),
            payload.sensor.eq(beat.sensor),
            payload.code.eq(requantize_beat(beat, spec.requantizers, spec.scales, phase, len(payload.code))),
            payload.last.eq(beat.last),
            unit.costs.ready.eq(1),
            self.flagged.eq(register(m, costs.flagged, "flagged", spec.llr_graph.latency)),
        ]
        return list(zip(costs["values"], costs.impossible, strict=True))
