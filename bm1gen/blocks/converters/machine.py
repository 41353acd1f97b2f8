"""The ADC wrapper's spec with its simulator and gateware. Amaranth is imported lazily, for fast startup."""

from functools import cached_property
from typing import TYPE_CHECKING

from bm1gen.blocks.converters.resources import estimate_converters
from bm1gen.blocks.converters.simulator import ConvertedSimulator, Translator
from bm1gen.blocks.converters.spec import ConvertedSpec
from bm1gen.blocks.resources import Resources

if TYPE_CHECKING:
    from bm1gen.blocks.core import Core


class Converted(ConvertedSpec, frozen=True, tag="converted"):
    @cached_property
    def translator(self) -> Translator:
        return Translator(self)

    def create_simulator(self) -> ConvertedSimulator:
        return ConvertedSimulator(self.translator)

    def gateware(self) -> Core:
        from bm1gen.blocks.converters.gateware import ConvertedCore

        return ConvertedCore(self)

    def estimate_resources(self) -> Resources:
        return self.inner.estimate_resources().add(estimate_converters(self))
