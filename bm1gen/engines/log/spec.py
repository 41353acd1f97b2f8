"""The log engine's integer specs."""
# pyright: reportIncompatibleMethodOverride=false, reportIncompatibleVariableOverride=false

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from bm1gen.blocks.spec import Answers, Spec, Status, ValueLaw
from bm1gen.datapath.graph import Graph
from bm1gen.datapath.trees import build_arg_min
from bm1gen.errors import InputError
from bm1gen.evidence.fold.spec import Fold
from bm1gen.evidence.parallel import ParallelSum, describe_terms, select_addends
from bm1gen.evidence.table import TableTerm
from bm1gen.evidence.term import AnyTerm, Layout
from bm1gen.structs import FrozenStruct


class Window(FrozenStruct, frozen=True):
    """Scores of `width` bits, to match another design: `sum - low`, clamped to [0, `max_score`].

    If `low` > 0, an answer with a score of 0 is unresolved.
    """

    low: int
    width: int

    @property
    def max_score(self) -> int:
        return (1 << self.width) - 2


class ScoreSpec(Spec, frozen=True):
    """The base of the parallel and folded specs. Each subclass declares these fields itself, in its hash order."""

    if TYPE_CHECKING:

        @property
        def step(self) -> float: ...
        @property
        def lanes(self) -> int: ...
        @property
        def ceiling(self) -> int | None: ...
        @property
        def window(self) -> Window | None: ...
        @property
        def logic_depth(self) -> int: ...
        @property
        def excludes(self) -> bool: ...
        @property
        def sum_width(self) -> int: ...
        @property
        def sum_latency(self) -> int: ...

    value_name = "scores"
    reads_sparse = True

    def _check_scoring(self) -> None:
        if not 1 <= self.lanes <= self.hypothesis_count:
            raise InputError(f"lanes must be in [1, {self.hypothesis_count}], got {self.lanes}")
        if not 0 < self.step < np.inf:
            raise InputError(f"step must be positive and finite, got {self.step}")
        if self.ceiling is not None and self.ceiling < 0:
            raise InputError(f"ceiling must be >= 0, got {self.ceiling}")

    @property
    def value_width(self) -> int:
        return self.window.width if self.window else self.sum_width

    @property
    def impossible_sum(self) -> int:
        return (1 << self.sum_width) - 1

    @property
    def score_latency(self) -> int:
        """Cycles from the sums to the scores."""
        return 2 if self.window else int(self.excludes)

    @property
    def can_underflow(self) -> bool:
        """Whether a score of 0 may represent a sum below the window."""
        return self.window is not None and self.window.low > 0

    def apply_window(self, sums: np.ndarray) -> np.ndarray:
        if self.window is None:
            return sums
        clamped = (sums.astype(np.int64) - self.window.low).clip(0, self.window.max_score)
        return np.where(self.excludes & (sums == self.impossible_sum), self.impossible_score, clamped)

    @property
    def impossible_score(self) -> int:
        """All ones, which no sum reaches."""
        return (1 << self.value_width) - 1

    @property
    def values_per_beat(self) -> int:
        return self.lanes

    @property
    def arg_min(self) -> Graph:
        return build_arg_min(self.value_width, self.lanes, self.logic_depth)

    @property
    def search_latency(self) -> int:
        """Cycles from a beat's scores to the running minimum."""
        return self.arg_min.latency + (self.beats > 1)

    @property
    def max_latency_cycles(self) -> int:
        return self.sum_latency + self.search_latency + self.beats

    @property
    def interval(self) -> int:
        return self.beats

    def decode_scores(self, scores: np.ndarray) -> Answers:
        """Return the answers for `scores`, of shape (observations, hypotheses): the arg-min and its status."""
        best = (scores[:, 1] < scores[:, 0]).astype(np.intp) if scores.shape[1] == 2 else scores.argmin(axis=1)
        status = np.zeros(len(best), np.uint8)
        if self.ceiling is not None:
            status[scores[np.arange(len(best)), best] >= self.ceiling] = Status.UNRESOLVED
        if self.can_underflow:
            status[scores[np.arange(len(best)), best] == 0] = Status.UNRESOLVED
        if self.excludes:
            status[scores[np.arange(len(best)), best] == self.impossible_score] = Status.IMPOSSIBLE
        return Answers(scores, best, status, np.full(len(best), self.max_latency_cycles))

    @property
    def value_law(self) -> ValueLaw:
        return ValueLaw("costs", self.step, self.impossible_score if self.excludes else None)

    def compute_posterior(self, answers: Answers) -> np.ndarray:
        scores = answers.values
        weights = (scores - scores.min(axis=1, keepdims=True)) * -self.step
        np.exp(weights, out=weights)
        if self.excludes:
            weights[scores == self.impossible_score] = 0
        with np.errstate(invalid="ignore"):
            weights /= weights.sum(axis=1, keepdims=True)
        return weights

    def _describe_values(self) -> str:
        sentences = [
            f"{self.value_width}-bit scores, in units of {self.step:.6g} nat",
            "The least is the best, and ties go to the first",
            f"A probability is proportional to exp(-{self.step:.6g} * score)",
        ]
        if self.ceiling is not None:
            sentences.append(f"Costs saturate, so a best score of {self.ceiling} or more is unresolved")
        if self.can_underflow:
            sentences.append("A score of 0 makes the answer unresolved")
        if self.excludes:
            sentences.append(f"A score of {self.impossible_score} means impossible")
        return ". ".join(sentences)


class LogSpec(ScoreSpec, frozen=True, tag="log"):
    """A score is the `prior` cost plus one term per sensor, in units of `step` nats. The minimum is best.

    If costs saturate, an answer whose best score reaches the `ceiling` is unresolved.
    """

    terms: tuple[AnyTerm, ...]
    prior: TableTerm  # with one code
    step: float
    lanes: int
    ceiling: int | None = None
    window: Window | None = None
    logic_depth: int = 1

    def __post_init__(self) -> None:
        if [term.count for term in self.terms] != [scale.count for scale in self.scales]:
            raise InputError("each of LogSpec.terms must have the same count as its sensor's scale")
        if any(term.hypothesis_count != self.hypothesis_count for term in self.terms) or self.prior.count != 1:
            raise InputError(f"each term must have {self.hypothesis_count} hypotheses, and prior.count must be 1")
        self._check_scoring()

    @property
    def hypothesis_count(self) -> int:
        return self.prior.hypothesis_count

    @property
    def reloadable(self) -> bool:
        return bool(self.prior.reservation)

    @cached_property
    def summation(self) -> ParallelSum:
        addends = select_addends([(None, self.prior), *enumerate(self.terms)])
        return ParallelSum(addends, self.hypothesis_count, Layout(self.lanes, self.logic_depth))

    @cached_property
    def excludes(self) -> bool:
        return any(term.excludes for _, term in self.summation.addends)

    @cached_property
    def sum_width(self) -> int:
        return (sum(term.max_cost for _, term in self.summation.addends) + 1).bit_length()

    @property
    def max_term_width(self) -> int:
        return max(term.width for term in self.terms)

    @property
    def sum_latency(self) -> int:
        """Cycles from the observation register to its scores."""
        return self.summation.latency + self.score_latency

    def describe(self) -> dict[str, str]:
        return {
            "Values": self._describe_values(),
            "Terms": describe_terms((term.description, 1) for term in self.terms),
            "Latency": f"{self.max_latency_cycles} clocks from taking an observation to giving its last beat",
            "Throughput": (
                "one observation a clock" if self.beats == 1 else f"one observation every {self.beats} clocks"
            )
            + f", {self.lanes} of {self.hypothesis_count} scores a beat",
        }


class FoldedLogSpec(ScoreSpec, frozen=True, tag="folded_log"):
    """The scores are the costs of a `fold`, which includes the prior."""

    fold: Fold
    step: float
    lanes: int
    ceiling: int | None = None
    window: Window | None = None

    def __post_init__(self) -> None:
        if self.fold.counts.tolist() != [scale.count for scale in self.scales]:
            raise InputError("each of FoldedLogSpec.fold.counts must equal the count of its sensor's scale")
        self._check_scoring()

    @property
    def hypothesis_count(self) -> int:
        return self.fold.hypothesis_count

    @property
    def reloadable(self) -> bool:
        return self.fold.reservation is not None

    @property
    def logic_depth(self) -> int:
        return self.fold.logic_depth

    @property
    def sum_width(self) -> int:
        return self.fold.width

    @property
    def max_term_width(self) -> int:
        return self.fold.max_term_width

    @property
    def default_codes(self) -> np.ndarray:
        return self.fold.default_codes

    @property
    def excludes(self) -> bool:
        return self.fold.excludes

    @property
    def sum_latency(self) -> int:
        """Cycles from the registered last beat to the first scores."""
        return self.fold.latency + self.score_latency

    def describe(self) -> dict[str, str]:
        return {
            "Values": self._describe_values(),
            "Terms": self.fold.describe(),
            "Latency": f"{self.max_latency_cycles} clocks from an observation's last beat to its answer's last",
            "Throughput": ("one input beat a clock" if self.beats == 1 else f"one input beat every {self.beats} clocks")
            + f", with no gap between observations; {self.lanes} of {self.hypothesis_count} scores a beat",
        }
