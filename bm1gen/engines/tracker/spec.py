"""The tracker's fixed-point specification."""

import math
from functools import cached_property
from typing import Any, Self

import numpy as np
from msgspec import field
from msgspec.structs import replace

from bm1gen.blocks.dither.spec import DitherCounter, Requantizer, check_requantizers, get_output_scales
from bm1gen.blocks.flags.hold import FlagHold
from bm1gen.blocks.injector.injected import InjectedSpec
from bm1gen.blocks.injector.spec import InjectorSpec
from bm1gen.blocks.logsum.spec import LogSum
from bm1gen.blocks.spec import Answers, Status, ValueLaw
from bm1gen.datapath.graph import Graph
from bm1gen.datapath.trees import build_arg_min
from bm1gen.engines.tracker.chain import ChainMoves
from bm1gen.engines.tracker.grid import OCTAVES_OF_MANTISSAS, GridMoves
from bm1gen.errors import InputError
from bm1gen.evidence.fold.spec import Fold
from bm1gen.evidence.parallel import ParallelSum, select_addends
from bm1gen.evidence.table import TableTerm
from bm1gen.evidence.term import AnyTerm, Layout, Term
from bm1gen.model.scales import Scale

MAX_COST_WIDTH = 28  # so that the simulator's sums, and the bit that marks an excluded state, fit 32 bits
BELIEF_LATENCY = 4  # clocks from a stored cost's address to its belief
SCHEDULE_LATENCY = 2
TAP_LATENCY = 2
MAX_DROPOUT_LIMIT = (1 << 24) - 1
_MAX_MONITORED_SENSORS = 256  # sensors; a folded core needs a flip-flop for each


class TrackerSpec(InjectedSpec, frozen=True, tag="tracker"):
    """Stores a cost for each state: its negative log probability, in `2 ** octave_bits` steps per factor of two.

    A step subtracts the minimum cost and saturates the resulting belief to `bits`. It applies `moves`, or on a restart
    takes `prior`, and adds a term for each sensor. A term may be shared by all headings. With a `fold` there are no
    `terms`, and an observation arrives as beats.

    If a saturated belief could affect the answer, the spec is `guarded`: all other addends are even, so an odd cost
    derives from a saturated one and is only a lower bound. An answer is unresolved if the minimum cost is odd or
    reaches `2 ** ceiling_bits`, or a control is out of range; `flag_hold` extends that to later answers. `dropout_hold`
    does the same after `dropout_limit` consecutive steps with no reading.
    """

    terms: tuple[AnyTerm, ...]
    prior: TableTerm
    moves: ChainMoves | GridMoves
    log_sum: LogSum
    octave_bits: int
    bits: int
    guarded: bool
    hold_rounds: int | None = field(name="patience")
    ceiling_bits: int | None = None
    flips: InjectorSpec | None = None
    fold: Fold | None = None
    min_value_width: int = field(default=0, name="least_width")  # to match another design's value width
    requantizers: tuple[Requantizer, ...] = ()
    witness_count: int = 0
    dropout_limit: int = 0  # 0 for none
    logic_depth: int = 1  # of the terms, their sum and the arg-min

    contents = ("dropout_limit",)
    value_name = "costs"
    keeps_state = True

    def __post_init__(self) -> None:
        check_requantizers(self.scales, self.requantizers)
        if (
            not 0 <= self.flag_hold.witness_count <= len(self.scales)
            or not 0 <= self.dropout_limit <= MAX_DROPOUT_LIMIT
        ):
            raise InputError(
                f"a tracker needs witness_count <= {len(self.scales)} and dropout_limit in [0, {MAX_DROPOUT_LIMIT}], "
                f"got {self.witness_count} and {self.dropout_limit}"
            )
        if [term.count for term in self.terms] != [scale.count for scale in self.table_scales[: len(self.terms)]]:
            raise InputError("each sensor needs a term with as many codes as its scale")
        sizes = self.hypothesis_count, self.hypothesis_count // self.headings
        if any(term.hypothesis_count not in sizes for term in (*self.terms, self.prior)):
            raise InputError(f"each term needs values for {self.hypothesis_count} hypotheses")
        if self.fold and (self.fold.hypothesis_count, len(self.fold.counts)) != (sizes[0], len(self.scales)):
            raise InputError(f"the fold needs values for {sizes[0]} hypotheses and {len(self.scales)} inputs")
        if self.cost_width > MAX_COST_WIDTH:
            raise InputError(f"a tracker's costs have {MAX_COST_WIDTH} bits at most, not {self.cost_width}")

    @property
    def hypothesis_count(self) -> int:
        return self.moves.cells if isinstance(self.moves, GridMoves) else len(self.moves.rounds)

    @cached_property
    def table_scales(self) -> tuple[Scale, ...]:
        """The scales of the terms' and taps' codes, after requantization."""
        return get_output_scales(self.scales, self.requantizers)

    @cached_property
    def dither(self) -> DitherCounter | None:
        term_bits = [term.dither_width for term in self.terms]
        return DitherCounter.for_fractions(term_bits + [item.fraction_bits for item in self.requantizers])

    @property
    def flag_hold(self) -> FlagHold:
        return FlagHold(self.hold_rounds, self.witness_count)

    @property
    def dropout_hold(self) -> FlagHold:
        """The hold after a dropout. A reading from any sensor ends a round, since the belief is merely too sharp."""
        return FlagHold(self.hold_rounds, 1)

    @property
    def dropout_width(self) -> int:
        """The width of the dropout counter. In a reloadable core it holds any limit."""
        return (MAX_DROPOUT_LIMIT if self.reloadable and self.dropout_limit else self.dropout_limit).bit_length()

    @property
    def monitored_code_counts(self) -> list[int]:
        """The code count of each leading sensor whose readings the flag holds monitor."""
        sensor_count = (
            min(len(self.scales) - len(self.controls), _MAX_MONITORED_SENSORS)
            if self.dropout_limit
            else self.witness_count
        )
        return [scale.count for scale in self.scales[:sensor_count]]

    @property
    def reloadable(self) -> bool:
        return bool(self.prior.reservation)

    @property
    def reserved_move_width(self) -> int | None:
        """The bits of a move's cost in a reloadable core."""
        return self.bits if self.reloadable else None

    @property
    def headings(self) -> int:
        return self.moves.headings if isinstance(self.moves, GridMoves) else 1

    @property
    def controls(self) -> dict[int, int]:
        return self.moves.controls if isinstance(self.moves, GridMoves) else {}

    @property
    def values_per_beat(self) -> int:
        return self.moves.lanes if isinstance(self.moves, GridMoves) else 1

    @property
    def step(self) -> float:
        """The unit of cost, in nats."""
        return math.log(2) / (1 << self.octave_bits)

    @property
    def steps_per_unit(self) -> int:
        """The steps in a unit of a term's cost."""
        return 2 if self.guarded else 1

    @property
    def saturated(self) -> int:
        return (1 << self.bits) - 1

    @cached_property
    def addends(self) -> list[tuple[int, Term]]:
        return select_addends(enumerate(self.terms))

    @cached_property
    def summation(self) -> ParallelSum:
        layout = Layout(self.values_per_beat, self.logic_depth, holds_codes=True)
        return ParallelSum(self.addends, self.hypothesis_count, layout)

    @cached_property
    def prior_summation(self) -> ParallelSum:
        return ParallelSum([(None, self.prior)], self.hypothesis_count, self.summation.layout)

    @cached_property
    def excludes(self) -> bool:
        return self.fold.excludes if self.fold else any(term.excludes for term in self.terms)

    @cached_property
    def cost_width(self) -> int:
        max_sum = self.fold.impossible_cost if self.fold else sum(term.max_cost for term in self.terms)
        return max(
            self.min_value_width - 2 * self.excludes, (self.saturated + self.steps_per_unit * max_sum).bit_length()
        )

    @cached_property
    def default_codes(self) -> np.ndarray | None:  # pyright: ignore[reportIncompatibleMethodOverride]
        return self.fold and self.fold.get_input_defaults(self.scales, self.requantizers)

    @property
    def excluded(self) -> int:
        """Added to a state's moved belief, in place of the terms, where a reading rules it out."""
        return 2 << self.cost_width

    @property
    def value_width(self) -> int:
        return self.cost_width + 2 * self.excludes

    @property
    def flip_width(self) -> int:
        """The number of cost bits subject to faults, which excludes the guard and exclusion bits."""
        return self.cost_width - self.guarded

    @property
    def mantissa_logs(self) -> np.ndarray:
        return self.steps_per_unit * np.rint(
            OCTAVES_OF_MANTISSAS * (1 << self.octave_bits) / self.steps_per_unit
        ).astype(np.int32)

    @property
    def evidence_latency(self) -> int:
        """Clocks from a beat's strobe to the sum of its terms, and to its predicted beliefs or prior."""
        return max(self.summation.latency, self.prior_summation.latency + 1)

    @cached_property
    def move_latency(self) -> int:
        """Clocks from the first read to the first predicted belief; for a chain, from any row to its sum."""
        if isinstance(self.moves, GridMoves):
            return BELIEF_LATENCY + self.moves.filter_latency + LogSum.latency
        return SCHEDULE_LATENCY + BELIEF_LATENCY + self.moves.latency

    @cached_property
    def read_start(self) -> int:
        """The clock of the first read, delayed for the terms or the fold, and for a grid's floor."""
        waits = [0, self.evidence_latency + SCHEDULE_LATENCY - 1 - self.move_latency]
        if isinstance(self.moves, GridMoves):
            waits.append(self.moves.mass_latency + LogSum.latency - self.move_latency)
        if self.fold:
            waits.append(self.fold.latency + 1 - self.move_latency)
        return max(waits)

    @property
    def first_strobe(self) -> int:
        """The clock of the strobe for the first beat read."""
        return self.read_start + self.move_latency + 1 - self.evidence_latency

    @property
    def store_latency(self) -> int:
        """Clocks from a strobe to its stored costs."""
        return self.evidence_latency + 1 + (self.flips is not None)

    @property
    def arg_min(self) -> Graph:
        return build_arg_min(self.value_width, self.values_per_beat, self.logic_depth)

    @property
    def search_latency(self) -> int:
        return self.arg_min.latency + 1

    @cached_property
    def max_latency_cycles(self) -> int:  # pyright: ignore[reportIncompatibleMethodOverride]
        last_read = self.beats - 1 if isinstance(self.moves, GridMoves) else int(self.moves.ends[-1])
        return self.first_strobe + last_read + self.store_latency + self.search_latency + 1

    def with_injector(self, rates: Any, seed: int = 0) -> Self:
        flips = InjectorSpec.from_rates(rates, self.flip_width, seed)
        if flips.block > 1:
            raise InputError("the tracker takes the same flip rates at every step; give one row of them")
        if self.values_per_beat > 1:
            raise InputError("the fault injector flips one cost a clock, so on a grid it needs one lane")
        return replace(self, flips=flips)

    @property
    def value_law(self) -> ValueLaw:
        return ValueLaw("costs", self.step, self.excluded if self.excludes else None)

    def compute_posterior(self, answers: Answers) -> np.ndarray:
        costs = answers.values
        weights = (costs - costs.min(axis=1, keepdims=True)) * -self.step
        np.exp(weights, out=weights)
        if self.excludes:
            weights[costs >= self.excluded] = 0
            weights[answers.status == Status.IMPOSSIBLE] = np.nan
        weights /= weights.sum(axis=1, keepdims=True)
        return weights

    def describe(self) -> dict[str, str]:
        moves = self.moves
        if isinstance(moves, GridMoves):
            taps = " by ".join(str(len(axis.offsets)) for axis in reversed(moves.axes))
            motion = f"a kernel of {taps} cells, {moves.lanes} of {moves.cells} cells a clock"
        else:
            count = f"up to {moves.costs.size}" if self.reloadable else np.count_nonzero(moves.costs < self.saturated)
            motion = f"{count} transitions, {moves.lanes} a clock"
        causes = []
        if self.guarded:
            causes.append("an odd least cost, which descends from a saturated one")
        if self.ceiling_bits is not None:
            causes.append(f"a least cost of {1 << self.ceiling_bits} or more")
        if self.fold:
            causes.append("a sensor with so many beats that its sum is out of range")
        if self.controls:
            causes.append("a control beyond reach")
        metadata = {
            "Values": (
                f"{self.value_width}-bit costs, in units of {self.step:.6g} nat. The least is the best, and ties go "
                f"to the first. A probability is proportional to exp(-{self.step:.6g} * cost)"
            ),
            "Motion": f"{motion}, on beliefs of {self.bits} bits",
            "Restart": "the first observation after a reset, and any with `restart`, starts from the prior",
            "Latency": f"{self.max_latency_cycles} clocks from taking an observation to giving its last beat",
            "Throughput": f"one step every {self.max_latency_cycles + 1} clocks",
        }
        if self.excludes:
            metadata["Values"] += f". A cost of {self.excluded} or more means impossible"
        if self.fold:
            metadata["Terms"] = self.fold.describe()
            metadata["Throughput"] += f", and {self.beats} more for each beat of its observation but the last"
        if causes:
            metadata["Unresolved"] = f"an answer with {'; or '.join(causes)}; and {self.flag_hold.describe()}"
        if self.controls:
            metadata["Unresolved"] += ". A missing control counts as 0, and its own answer is unresolved"
        if self.dropout_limit:
            end = "a restart" if self.hold_rounds is None else f"{self.hold_rounds} steps have had one"
            metadata["Dropouts"] = (
                f"after {self.dropout_limit:,} steps with no reading, answers are unresolved until {end}"
            )
        if self.dither:
            metadata["Dither"] = (
                "the core rounds with a dither that advances each step, so a repeated input has no bias"
            )
        return metadata
