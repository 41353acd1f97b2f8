"""The filter's spec, joined to its simulator and its gateware. Amaranth is imported late, for a quick start."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from bm1gen.blocks.dither.spec import DitherSimulator
from bm1gen.blocks.injector.spec import MaskStream
from bm1gen.blocks.resources import Resources
from bm1gen.blocks.spec import Answers, Inputs
from bm1gen.engines.filter import simulator
from bm1gen.engines.filter.spec import NEITHER, FilterSpec, compare_costs
from bm1gen.evidence.fold.simulator import FoldAccumulator

_MAX_SUCCESSORS = 1 << 17  # a larger table would fall out of the cache

if TYPE_CHECKING:
    from bm1gen.blocks.core import Core


class FilterMachine(FilterSpec, frozen=True, tag="filter"):
    def evidence(self, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each observation's LLR in steps and its mask of allowed states. `codes` are on `table_scales`."""
        if self.fold:
            costs = self._accumulator.compute_costs(codes).values
            llrs, allowed = compare_costs(costs, self.fold.impossible_cost if self.fold.excludes else -1)
            bound = 1 << self.evidence_width - 1
            return (llrs + (1 << self.guard >> 1) >> self.guard).clip(-bound, bound - 1), allowed
        llrs, possible = map(np.concatenate, zip(*self.term_tables, strict=True))
        codes, counts = np.ascontiguousarray(codes, np.int32), np.array([term.count for term in self.terms])
        return simulator.add_terms(codes, counts, llrs, possible, self.guard, self.evidence_width)

    @cached_property
    def _accumulator(self) -> FoldAccumulator:
        assert self.fold
        return FoldAccumulator(self.fold)

    def successors(self, evidence: np.ndarray, allowed: np.ndarray) -> np.ndarray:
        """Return the next word, before flips, by observation (row) and current word (column; the last is the start)."""
        return simulator.tabulate_successors(
            simulator.RecursionParameters.from_spec(self), evidence.astype(np.int64), allowed
        )[0]

    def create_simulator(self) -> StatefulSimulator:
        return StatefulSimulator(self)

    def simulate(self, inputs: Inputs) -> Answers:
        return self.create_simulator()(inputs)

    def gateware(self) -> Core:
        from bm1gen.engines.filter.gateware import FilterCore

        return FilterCore(self)

    def estimate_resources(self) -> Resources:
        from bm1gen.engines.filter.resources import estimate_filter

        return estimate_filter(self)


class StatefulSimulator:
    """Simulates a core from reset. Each call continues from the previous state."""

    def __init__(self, spec: FilterMachine) -> None:
        self._spec, self._parameters = spec, simulator.RecursionParameters.from_spec(spec)
        self._masks = MaskStream(spec.flips) if spec.flips else None
        self._dither = spec.dither and DitherSimulator(spec.scales, spec.requantizers, spec.dither)
        self._word, self._lost = 2 * spec.top + 2, NEITHER  # one past the last word encodes the start state

    def __call__(self, inputs: Inputs) -> Answers:
        spec, parameters, restart = self._spec, self._parameters, inputs.restart
        codes = np.asarray(inputs.codes)
        if self._dither:
            codes, _ = self._dither(codes, np.zeros_like(restart) if spec.fold else restart)
        masks = self._masks.draw_masks(restart) if self._masks else np.empty(0, np.uint32)
        llrs = np.empty(len(restart), np.int16 if spec.bits <= 16 else np.int32)
        if len(spec.terms) == 1 and spec.terms[0].count << spec.bits <= min(len(restart), _MAX_SUCCESSORS):
            tables = simulator.tabulate_successors(
                parameters, *spec.evidence(np.arange(spec.terms[0].count + 1)[:, None])
            )
            status, self._word = simulator.run_table_recursion(
                codes[:, 0], restart, masks, *tables, simulator.decode_all_words(spec.bits), llrs, self._word
            )
        else:
            status, self._word = simulator.run_recursion(
                parameters, *spec.evidence(codes), restart, masks, llrs, self._word
            )
        if spec.uncapped_states:
            self._lost = simulator.flag_lost_evidence(
                llrs, restart, status, spec.max_finite, spec.uncapped_states, spec.alternates, self._lost
            )
        cycles = np.broadcast_to(np.int64(spec.max_latency_cycles), len(llrs))
        return Answers(llrs[:, None], (llrs > 0).view(np.uint8), status, cycles)
