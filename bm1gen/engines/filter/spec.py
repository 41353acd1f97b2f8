"""The filter's fixed-point specification.

The stored word is a sign-magnitude LLR, with the sign in the top bit. A mask of the possible states, with bit i for
state i, accompanies each LLR so that zero probabilities stay exact.
"""

import math
from functools import cached_property
from typing import Any, Self

import numpy as np
from msgspec import field
from msgspec.structs import replace

from bm1gen.blocks.dither.spec import DitherCounter, Requantizer, check_requantizers, get_output_scales
from bm1gen.blocks.injector.injected import InjectedSpec
from bm1gen.blocks.injector.spec import RATE_BITS, InjectorSpec
from bm1gen.blocks.spec import Answers, ValueLaw
from bm1gen.datapath.graph import Graph
from bm1gen.engines.filter.curve import Curve
from bm1gen.errors import InputError
from bm1gen.evidence.fold.spec import Fold
from bm1gen.evidence.parallel import ParallelSum
from bm1gen.evidence.term import IMPOSSIBLE, AnyTerm, Layout
from bm1gen.model.scales import Scale
from bm1gen.structs import FrozenStruct

MIN_BITS, MAX_BITS = 4, 32

# Sets of possible states.
NEITHER, ONLY_ZERO, ONLY_ONE, EITHER = range(4)


class Belief(FrozenStruct, frozen=True, eq=True):
    """An LLR in steps, which is valid only if `possible` allows both states."""

    llr: int
    possible: int


class FilterSpec(InjectedSpec, frozen=True, tag="filter"):
    """Terms are in units of `step / 2 ** guard` nats, and all other values in units of `step` nats.

    `after` is the prediction that follows certainty of each state. With `certainty`, the maximum magnitude encodes an
    infinite LLR, and finite LLRs saturate one below it.

    `uncapped_states` is the mask of states whose successor is certain, so that no transition caps their evidence.
    Saturation towards such a state loses evidence, and a later answer for the other state is unresolved.
    """

    bits: int
    step: float
    terms: tuple[AnyTerm, ...]
    guard: int
    curve: Curve
    start: Belief
    after: tuple[Belief, Belief]
    certainty: bool
    flips: InjectorSpec | None = None
    uncapped_states: int = field(default=NEITHER, name="endless")
    alternates: bool = False  # whether a transition negates the LLR, and so swaps the lost evidence
    flags_later_steps: bool = False  # after a clipped reading, in a design of format 2
    requantizers: tuple[Requantizer, ...] = ()
    fold: Fold | None = None  # in place of `terms`
    logic_depth: int = 1  # of the terms and their sum

    value_name = "llr"
    signed = True
    keeps_state = True

    def __post_init__(self) -> None:
        if not (MIN_BITS <= self.bits <= MAX_BITS and 0 < self.step < math.inf and 0 <= self.guard < 32):
            raise InputError(
                f"a filter needs bits in [{MIN_BITS}, {MAX_BITS}], guard in [0, 31] and a finite step > 0, "
                f"got bits={self.bits}, guard={self.guard}, step={self.step}"
            )
        check_requantizers(self.scales, self.requantizers)
        shapes = [(term.count, term.hypothesis_count) for term in self.terms]
        if self.fold:
            shapes += [(count, self.fold.hypothesis_count) for count in self.fold.counts.tolist()]
        if shapes != [(scale.count, 2) for scale in self.table_scales]:
            raise InputError("a filter needs a term for each scale, with its codes and two states")
        covered_words = len(self.curve.base) << self.curve.offset_bits
        if covered_words > 1 << self.bits or (covered_words < 1 << self.bits and not self.curve.has_unit_slopes):
            raise InputError(f"the filter's curve does not cover words of {self.bits} bits")
        if not all(
            NEITHER <= states <= EITHER for states in (self.uncapped_states, *(b.possible for b in self.beliefs))
        ):
            raise InputError(f"a filter's state masks must be in [{NEITHER}, {EITHER}]")
        if self.flips and self.flips.width not in (self.bits - 1, self.bits):
            raise InputError(f"the injector has {self.flips.width} bits, but the word has {self.bits}")

    @property
    def hypothesis_count(self) -> int:
        return 2

    @property
    def value_count(self) -> int:
        return 1

    @property
    def value_width(self) -> int:
        return self.bits

    @cached_property
    def table_scales(self) -> tuple[Scale, ...]:
        """The scales of the terms' codes, after requantization."""
        return get_output_scales(self.scales, self.requantizers)

    def remove_dither(self) -> Self:
        """Return the filter that rounds readings to the nearest table entry, whose word is then a Markov chain."""
        return replace(self, scales=self.table_scales, requantizers=()) if self.requantizers else self

    @property
    def dither(self) -> DitherCounter | None:
        return DitherCounter.for_fractions([item.fraction_bits for item in self.requantizers])

    @cached_property
    def default_codes(self) -> np.ndarray | None:  # pyright: ignore[reportIncompatibleMethodOverride]
        return self.fold and self.fold.get_input_defaults(self.scales, self.requantizers)

    @cached_property
    def summation(self) -> ParallelSum:
        return ParallelSum(list(enumerate(self.terms)), 2, Layout(2, self.logic_depth, is_relative=True))

    @cached_property
    def llr_graph(self) -> Graph:
        """The graph from each state's sum and impossible flag to the LLR, the LLR minus 1, and the allowed states."""
        graph = Graph(self.logic_depth)
        ranges = [(node.low, node.high) for node in self.summation.tree.outputs]
        if self.fold:
            ranges = [(0, self.fold.impossible_cost), (0, int(self.fold.excludes))] * 2
        first, excludes_first, second, excludes_second = (graph.add_input("sum", *ends) for ends in ranges)
        total = first if second.low == second.high == 0 else (first - second).register("difference")
        rounded = (total + (1 << self.guard >> 1) >> self.guard).saturate(self.evidence_width - 1)
        llr = (excludes_first | excludes_second).select(0, rounded)
        allowed = ~excludes_second << 1 | ~excludes_first
        graph.set_outputs([llr.delay(1, "llr"), (llr - 1).delay(1, "llr_minus_one"), allowed.delay(1, "allowed")])
        return graph

    @property
    def sum_latency(self) -> int:
        """Cycles from taking an observation, or its last beat, to its sums."""
        return self.fold.latency + 1 if self.fold else bool(self.dither) + self.summation.latency

    @property
    def evidence_latency(self) -> int:
        return self.sum_latency + self.llr_graph.latency

    @property
    def max_latency_cycles(self) -> int:
        """The constant latency in clocks: the evidence pipeline, the stored word and the result register."""
        return self.evidence_latency + 2

    @property
    def top(self) -> int:
        """The largest magnitude."""
        return (1 << self.bits - 1) - 1

    @property
    def max_finite(self) -> int:
        return self.top - self.certainty

    @property
    def beliefs(self) -> tuple[Belief, ...]:
        """The predictions that do not come from the curve."""
        return (self.start, *self.after)

    @cached_property
    def max_prediction(self) -> int:
        max_curve_value = self.curve.get_max_value(self.top)
        return max(max_curve_value, *(abs(belief.llr) for belief in self.beliefs[: 3 if self.certainty else 1]))

    @property
    def evidence_width(self) -> int:
        """The signed width at which evidence is clamped; larger evidence would saturate any stored word."""
        return (self.top + self.max_prediction).bit_length() + 1

    @property
    def flip_rates(self) -> np.ndarray:
        """The quantized rates: a row for each step of the block, and a column for each bit, the sign last."""
        rates = self.flips.rates if self.flips else np.zeros((1, 0))
        return np.pad(rates, [(0, 0), (0, self.bits - rates.shape[1])])

    @property
    def flips_sign(self) -> bool:
        return self.flips is not None and self.flips.width == self.bits

    @property
    def clipping_persists(self) -> bool:
        return self.flags_later_steps

    def with_injector(self, rates: Any, sign: bool = False, seed: int = 0) -> Self:
        """Return this filter with a new injector, whose block has a step for each row of `rates`."""
        return replace(self, flips=InjectorSpec.from_rates(rates, self.bits - (not sign), seed))

    @cached_property
    def term_tables(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each sensor, each code's LLR and the states that it allows; a missing reading comes last."""
        if self.fold:
            raise InputError("this analysis needs each sensor's own term; compile the filter without --fold")
        return [compare_costs(term.compute_costs(np.arange(term.count + 1)), IMPOSSIBLE) for term in self.terms]

    def nats(self, values: np.ndarray) -> np.ndarray:
        """Convert the hardware's integer `values` to LLRs in nats."""
        llrs = values * self.step
        return np.where(abs(values) == self.top, np.copysign(np.inf, llrs), llrs) if self.certainty else llrs

    @property
    def value_law(self) -> ValueLaw:
        return ValueLaw("llr", self.step, self.top if self.certainty else None)

    @property
    def interval(self) -> int:
        return 1

    def compute_posterior(self, answers: Answers) -> np.ndarray:
        def to_probabilities(values: np.ndarray) -> np.ndarray:
            with np.errstate(over="ignore"):
                return 1 / (1 + np.exp(self.nats(values)[:, None] * [1, -1]))

        values = answers.values[:, 0].astype(np.intp)
        use_table = 2 * self.top < len(values)
        posterior = (
            to_probabilities(np.arange(-self.top, self.top + 1)).take(values + self.top, axis=0)
            if use_table
            else to_probabilities(values)
        )
        posterior[~self.get_answered_mask(answers)] = np.nan
        return posterior

    def describe(self) -> dict[str, str]:
        values = (
            f"One signed number of {self.bits} bits: log(P(second state) / P(first state)) in steps of "
            f"{self.step!r} nat, held to ±{self.max_finite}. `best` is 1 where it is above 0"
        )
        if self.certainty:
            values += (
                f". ±{self.top} means certainty. After an `impossible` answer the filter goes on as if "
                "those readings were missing"
            )
        if self.uncapped_states:
            values += (
                ". A transition is certain, so evidence can outgrow the word. An answer that goes against evidence "
                "which was lost in that way is unresolved"
            )
        if self.fold:
            values += ". If a sensor's repeated beats overflow a sum, answers are unresolved until a restart"
        return {
            "Values": values,
            "Sequences": "Set `restart` on the first observation of each; a reset implies it",
            "Latency": f"{self.max_latency_cycles} cycles",
            "Throughput": "One input beat a clock" if self.fold else "One observation a clock",
            "Fault injection": self._describe_flips(),
        }

    def _describe_flips(self) -> str:
        if self.flips is None:
            return "None"
        rows = "; ".join(", ".join(f"{rate:.3g}" for rate in row) for row in self.flips.rates)
        bits = "bits" if self.flips_sign else "magnitude bits"
        return (
            f"The stored sign-magnitude word's {bits} flip at these rates, lowest bit first, over a block of length "
            f"{self.flips.block} from each restart: {rows}. To change one, write rate × 2^{RATE_BITS} to "
            f"setting `step * {self.flips.width} + bit` while no observation is in the core. "
            "A reset or any such write reseeds the injector; a restart does not"
        )


def compare_costs(costs: np.ndarray, impossible_cost: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the LLR and the mask of allowed states for each row of two `costs`. The LLR is 0 unless both are."""
    allowed = (EITHER - (costs == impossible_cost) @ [ONLY_ZERO, ONLY_ONE]).astype(np.uint8)
    return np.where(allowed == EITHER, costs[:, 0] - costs[:, 1], 0), allowed
