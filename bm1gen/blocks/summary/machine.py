"""The summary's spec with its simulator and gateware. Amaranth is imported lazily, for fast startup."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from bm1gen.blocks.resources import Resources
from bm1gen.blocks.spec import Answers, Inputs
from bm1gen.blocks.summary.resources import estimate_summary
from bm1gen.blocks.summary.simulator import summarize_answers
from bm1gen.blocks.summary.spec import SummarySpec
from bm1gen.report import split_range

if TYPE_CHECKING:
    from bm1gen.blocks.core import Core

_BATCH_VALUES = 1 << 20


class Summary(SummarySpec, frozen=True, tag="summary"):
    def create_simulator(self) -> Callable[[Inputs], Answers]:
        simulate = self.inner.create_simulator()

        def simulate_batches(inputs: Inputs) -> Answers:  # a long run's full answers are never all in memory
            batches = split_range(len(inputs.restart), _BATCH_VALUES // self.inner.value_count)
            return Answers.concatenate([summarize_answers(self, simulate(inputs.part(rows))) for rows in batches])

        return simulate_batches

    def gateware(self) -> Core:
        from bm1gen.blocks.summary.gateware import SummaryCore

        return SummaryCore(self)

    def estimate_resources(self) -> Resources:
        return self.inner.estimate_resources().add(estimate_summary(self))
