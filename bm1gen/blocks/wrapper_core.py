"""The base class of wrapper cores."""

from amaranth.hdl import EnableInserter, Module, Signal
from amaranth.lib import wiring

from bm1gen.blocks.core import Core
from bm1gen.blocks.wrapper import Wrapper


class WrapperCore[S: Wrapper](Core):
    """Forwards the inner core's settings and loose ports. `wrap` connects the observations and the results.

    A stall must not change any latency. So if the inner core is a pipeline, everything stalls unless `pipeline_enable`.
    Otherwise `pipeline_enable` is always high, and `wrap` must admit one observation at a time.
    """

    def __init__(self, spec: S) -> None:
        super().__init__(spec)
        self.spec = spec
        self.is_pipeline = spec.interval is not None
        self.inner: Core = spec.inner.gateware()
        self.inner.in_lockstep = self.is_pipeline
        self.pipeline_enable = Signal()

    def elaborate(self, platform: object) -> Module:
        top, logic = Module(), Module()
        top.submodules.inner = self.inner
        if self.interface.has_settings:
            wiring.connect(top, wiring.flipped(self.settings), self.inner.settings)
        for port in self.interface.sideband_ports:
            outside, inside = getattr(self, port.name), getattr(self.inner, port.name)
            top.d.comb += inside.eq(outside) if port.is_input else outside.eq(inside)
        top.d.comb += self.pipeline_enable.eq(self.get_pipeline_enable(self.results.valid) if self.is_pipeline else 1)
        self.wrap(logic)
        name = str(self.spec.__struct_config__.tag)
        top.submodules[name] = EnableInserter(self.pipeline_enable)(logic) if self.is_pipeline else logic
        return top

    def wrap(self, m: Module) -> None:
        raise NotImplementedError
