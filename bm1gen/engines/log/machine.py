"""The log engine's specs with their simulators and gateware. Amaranth is imported lazily, for a fast startup."""

from functools import cached_property
from typing import TYPE_CHECKING

from bm1gen.blocks.reload.resources import add_loader_resources
from bm1gen.blocks.resources import Resources
from bm1gen.blocks.spec import Answers, Inputs, Status
from bm1gen.engines.log.resources import estimate_core, estimate_sequencer
from bm1gen.engines.log.simulator import ScoreAccumulator
from bm1gen.engines.log.spec import FoldedLogSpec, LogSpec
from bm1gen.evidence.fold.simulator import FoldAccumulator
from bm1gen.limits import check_limit

if TYPE_CHECKING:
    from bm1gen.blocks.core import Core


class LogMachine(LogSpec, frozen=True, tag="log"):
    @cached_property
    def accumulator(self) -> ScoreAccumulator:
        return ScoreAccumulator(self)

    def simulate(self, inputs: Inputs) -> Answers:
        return self.decode_scores(self.apply_window(self.accumulator.sum_costs(inputs.codes)))

    def gateware(self) -> Core:
        from bm1gen.blocks.reload.gateware import add_loader
        from bm1gen.engines.log.gateware import LogCore

        _check_pair_count(self)
        return add_loader(self, LogCore(self))

    def estimate_resources(self) -> Resources:
        summation = self.summation.estimate_resources().add(estimate_sequencer(self))
        return add_loader_resources(estimate_core(self, summation), self)


class FoldedLogMachine(FoldedLogSpec, frozen=True, tag="folded_log"):
    @cached_property
    def accumulator(self) -> FoldAccumulator:
        return FoldAccumulator(self.fold)

    def simulate(self, inputs: Inputs) -> Answers:
        sums, flagged = self.accumulator.compute_costs(inputs.codes)
        answers = self.decode_scores(self.apply_window(sums))
        answers.status[flagged] = Status.UNRESOLVED
        return answers

    def gateware(self) -> Core:
        from bm1gen.blocks.reload.gateware import add_loader
        from bm1gen.engines.log.gateware import FoldedLogCore

        _check_pair_count(self)
        return add_loader(self, FoldedLogCore(self))

    def estimate_resources(self) -> Resources:
        return add_loader_resources(estimate_core(self, self.fold.estimate_resources(self.lanes)), self)


Machine = LogMachine | FoldedLogMachine


def _check_pair_count(spec: Machine) -> None:
    """Reject gateware that no FPGA has the memory for, and that would take minutes to emit. Simulation still works."""
    check_limit("pairs of hypothesis and sensor in the log engine's gateware", len(spec.scales) * spec.hypothesis_count)
