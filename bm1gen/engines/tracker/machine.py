"""The tracker's spec, joined to its simulator and its gateware. Amaranth is imported late, for a quick start."""

from functools import cached_property
from typing import TYPE_CHECKING

from bm1gen.blocks.reload.resources import add_loader_resources
from bm1gen.blocks.resources import Resources
from bm1gen.blocks.spec import Answers, Inputs
from bm1gen.engines.tracker.simulator import Datapath, StatefulSimulator
from bm1gen.engines.tracker.spec import TrackerSpec

if TYPE_CHECKING:
    from bm1gen.blocks.core import Core


class TrackerMachine(TrackerSpec, frozen=True, tag="tracker"):
    @cached_property
    def datapath(self) -> Datapath:
        return Datapath(self)

    def create_simulator(self) -> StatefulSimulator:
        return StatefulSimulator(self.datapath)

    def simulate(self, inputs: Inputs) -> Answers:
        return self.create_simulator()(inputs)

    def gateware(self) -> Core:
        from bm1gen.blocks.reload.gateware import add_loader
        from bm1gen.engines.tracker.gateware import TrackerCore

        return add_loader(self, TrackerCore(self))

    def estimate_resources(self) -> Resources:
        from bm1gen.engines.tracker.resources import estimate_tracker

        return add_loader_resources(estimate_tracker(self), self)
