"""The log engine's core: terms, an adder tree and an arg-min tree, in one pipeline."""

from functools import cache
from typing import Any

from amaranth.hdl import Cat, EnableInserter, Module, Mux, Signal, Value

from bm1gen.blocks.core import Core, split_codes
from bm1gen.blocks.packing import count_tree_levels
from bm1gen.blocks.pipeline import register
from bm1gen.blocks.spec import Status
from bm1gen.datapath.gateware import add_datapath
from bm1gen.engines.log.spec import FoldedLogSpec, LogSpec, ScoreSpec
from bm1gen.evidence.fold.gateware import FoldUnit
from bm1gen.evidence.gateware import add_parallel_sum, add_running_minimum


class _ArgMinCore(Core):
    """Outputs the scores and their arg-min, `stages` cycles after `group`."""

    def __init__(self, spec: ScoreSpec, stages: int) -> None:
        super().__init__(spec)
        self.spec: Any = spec
        self.pipeline_enable = Signal()
        self.busy = Signal()  # `group` is entering the pipeline
        self.group = Signal(range(max(2, spec.beats)))
        self.last = Signal(init=spec.beats == 1)
        self.valid: Any = Signal(stages, name="valid") if stages else Cat()  # a bit for each stage

    def _drive_results(self, m: Module, scores: list[Value], valid: Value) -> None:
        spec, answer = self.spec, self.results.payload
        min_score, best = add_datapath(m, "arg_min", spec.arg_min, scores)
        if spec.beats > 1:
            min_score, best = self._track_minimum(m, min_score, best, len(self.valid) - 1)
        for lane, value in enumerate(self.delay_scores(m, scores)):
            m.d.comb += answer["values"][lane].eq(value)
        m.d.comb += [
            self.results.valid.eq(valid[-1]),
            answer.best.eq(best),
            answer.last.eq(register(m, self.last, "last", len(self.valid)) if spec.beats > 1 else 1),
        ]
        if spec.ceiling is not None:
            with m.If(min_score >= spec.ceiling):
                m.d.comb += answer.status.eq(Status.UNRESOLVED)
        if spec.can_underflow:
            with m.If(min_score == 0):
                m.d.comb += answer.status.eq(Status.UNRESOLVED)
        if spec.excludes:
            with m.If(min_score == spec.impossible_score):
                m.d.comb += answer.status.eq(Status.IMPOSSIBLE)

    def _finalize_score(self, m: Module, total: Value, impossible: Value) -> Value:
        """Return `total` clamped to the window, or all ones if `impossible`, after `score_latency` cycles."""
        spec = self.spec
        if window := spec.window:
            windowed = register(m, total - window.low, "windowed")
            impossible = register(m, impossible, "impossible")
            total = Mux(windowed < 0, 0, Mux(windowed > window.max_score, window.max_score, windowed))[: window.width]
        return register(m, Mux(impossible, spec.impossible_score, total), "score") if spec.score_latency else total

    def delay_scores(self, m: Module, scores: list[Value]) -> list[Value]:
        """Return `scores`, delayed to align with the arg-min."""
        return [register(m, score, "score", self.spec.search_latency) for score in scores]

    def _track_minimum(self, m: Module, score: Value, lane: Value, delay: int) -> tuple[Value, Value]:
        """Return the answer's running minimum and its hypothesis. A beat's minimum lags `group` by `delay` cycles."""
        lanes, count = self.spec.lanes, self.spec.hypothesis_count
        # Between answers the group is 0, so an idle cycle only restarts the search.
        first = register(m, self.last | ~self.busy, "first", delay + 1)
        if lanes.bit_count() == 1:
            hypothesis = Cat(lane[: count_tree_levels(lanes)], register(m, self.group, "group", delay))
        else:
            base = Signal(range(count), reset_less=True)
            next_base = Signal.like(base, reset_less=True)
            m.d.comb += base.eq(Mux(first, 0, next_base))
            m.d.sync += next_base.eq(base + lanes)
            hypothesis = base + lane
        return add_running_minimum(m, score, hypothesis, first, count)


class LogCore(_ArgMinCore):
    """Outputs `lanes` scores per cycle, and accepts the next observation as the last group enters the pipeline.

    Backpressure stalls the whole pipeline, so `observations.ready` depends combinationally on `results.ready`.
    Any code is legal. A reset discards all data in flight.
    """

    def __init__(self, spec: LogSpec) -> None:
        super().__init__(spec, spec.sum_latency + spec.search_latency)

    def elaborate(self, platform: object) -> Any:
        m = Module()
        spec = self.spec
        m.d.comb += [
            self.pipeline_enable.eq(self.get_pipeline_enable(self.results.valid)),
            self.observations.ready.eq(self.pipeline_enable & (self.last | ~self.busy)),
        ]
        codes = Signal.like(self.observations.payload.codes, reset_less=True)
        with m.If(self.last | ~self.busy):
            m.d.sync += [codes.eq(self.observations.payload.codes), self.busy.eq(self.observations.valid)]
        if spec.beats > 1:
            with m.If(self.busy):
                m.d.sync += self.last.eq(self.group == spec.beats - 2)
                m.d.sync += self.group.eq(self.group + 1)
                if spec.beats.bit_count() > 1:
                    with m.If(self.last):
                        m.d.sync += self.group.eq(0)
        valid = Cat(self.busy, self.valid)
        m.d.sync += self.valid.eq(valid)

        self._drive_results(m, self.build_scores(m, split_codes(spec, codes)), valid)
        return EnableInserter(self.pipeline_enable)(m)

    def build_scores(self, m: Module, codes: list[Value]) -> list[Value]:
        """Return each lane's score, `sum_latency` cycles after `codes` and `group`."""
        delay_group = cache(lambda delay: register(m, self.group, "group", delay))
        sums = add_parallel_sum(m, self.spec.summation, codes, lambda _, delay: delay_group(delay))
        return [self._finalize_score(m, total, impossible) for total, impossible in sums]


class FoldedLogCore(_ArgMinCore):
    """A `FoldUnit` followed by the arg-min. Backpressure stalls the whole pipeline."""

    def __init__(self, spec: FoldedLogSpec) -> None:
        super().__init__(spec, spec.score_latency + spec.search_latency)

    def elaborate(self, platform: object) -> Any:
        m = Module()
        spec = self.spec
        m.submodules.fold = fold = FoldUnit(spec.fold, spec.lanes)
        m.d.comb += [fold.beats.valid.eq(self.observations.valid), fold.beats.payload.eq(self.observations.payload)]
        m.d.comb += self.observations.ready.eq(fold.beats.ready & self.pipeline_enable)
        costs = fold.costs.payload
        valid = Cat(self.busy, self.valid)
        m.d.comb += [self.pipeline_enable.eq(self.get_pipeline_enable(self.results.valid)), fold.costs.ready.eq(1)]
        m.d.comb += [self.busy.eq(fold.costs.valid), self.group.eq(costs.group), self.last.eq(costs.last)]
        m.d.sync += self.valid.eq(valid)
        scores = [self._finalize_score(m, *lane) for lane in zip(costs["values"], costs.impossible, strict=True)]
        self._drive_results(m, scores, valid)
        with m.If(register(m, costs.flagged, "flagged", len(self.valid))):
            m.d.comb += self.results.payload.status.eq(Status.UNRESOLVED)
        return EnableInserter(self.pipeline_enable)(m)
