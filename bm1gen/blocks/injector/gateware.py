"""The fault injector's gateware."""

from typing import Any

from amaranth.hdl import Array, Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from bm1gen.blocks.core import make_stream_member
from bm1gen.blocks.injector.spec import RANDOM_BITS, RATE_BITS, InjectorSpec, step_xorshift32
from bm1gen.blocks.interface import SETTINGS


class Injector(wiring.Component):
    """Updates `mask` on each clock with `draw` high. With `restart` also high, it uses the block's first step.

    Setting `step * width + bit` is that bit's threshold at that step. Any settings write reseeds the generators.
    """

    settings: Any
    draw: Signal
    restart: Signal
    mask: Signal

    def __init__(self, spec: InjectorSpec) -> None:
        self.spec = spec
        ports = {"settings": make_stream_member(SETTINGS), "draw": In(1), "restart": In(1)}
        super().__init__(ports | {"mask": Out(spec.width)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        spec = self.spec
        rows = [
            [Signal(RATE_BITS + 1, init=value, name=f"threshold{step}_{bit}") for bit, value in enumerate(row)]
            for step, row in enumerate(spec.thresholds)
        ]
        rng_states = [Signal(RANDOM_BITS, init=seed, name=f"rng_state{bit}") for bit, seed in enumerate(spec.seeds)]
        thresholds: list[Any] = rows[0]
        if spec.block > 1:
            next_phase = Signal(range(spec.block))
            phase = Signal(range(spec.block))
            m.d.comb += phase.eq(Mux(self.restart, 0, next_phase))
            with m.If(self.draw):
                m.d.sync += next_phase.eq(Mux(phase == spec.block - 1, 0, phase + 1))
            thresholds = [Array(column)[phase] for column in zip(*rows, strict=True)]

        with m.If(self.draw):
            pairs = zip(rng_states, thresholds, strict=True)
            m.d.sync += self.mask.eq(Cat(state[-RATE_BITS:] < threshold for state, threshold in pairs))
            m.d.sync += [state.eq(step_xorshift32(state)) for state in rng_states]
        with m.If(self.settings.valid):
            m.d.sync += [state.eq(state.init) for state in rng_states]
        for address, threshold in enumerate(threshold for row in rows for threshold in row):
            with m.If(self.settings.valid & (self.settings.payload.address == address)):
                m.d.sync += threshold.eq(self.settings.payload.value)
        return m
