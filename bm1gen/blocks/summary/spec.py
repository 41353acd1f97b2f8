"""The integer description of the summary.

The inner core's values become weights, which are accumulated as they stream past. Costs are converted to octaves above
a reference. It tracks the running minimum in jumps of several octaves, and each jump shifts the sums right.
"""
# pyright: reportIncompatibleMethodOverride=false, reportIncompatibleVariableOverride=false

import math
from functools import cached_property

import numpy as np

from bm1gen.blocks.packing import count_tree_levels, to_signed_digits
from bm1gen.blocks.spec import Answers, Status, ValueLaw
from bm1gen.blocks.wrapper import Wrapper
from bm1gen.errors import InputError, LimitError
from bm1gen.model.grid import Grid

CELL_FRACTION = 6  # bits of a mean position
GUARD_BITS = 2  # of the heading's CORDIC
_MIN_VALUE_BITS = 10
_MAX_RESOLUTION_BITS = 12
_MAX_SUM_WIDTH = 62  # so that the simulator's values fit in 64 bits
_ODDS_STEP, _ODDS_RANGE = 1 / 32, 7.0  # of the probability table, in nats
_UNPIPELINED_INTERVAL = 1 << 16

NO_POSTERIOR = (
    "this design answers with a summary, which has no posterior; `run` gives its labels, probability and mean. "
    "For every hypothesis's probability, compile without answer='summary'"
)


def partition_steps(steps: int, interval: int) -> list[int]:
    """Return the steps per unit of an iteration that starts every `interval` clocks. Loading a unit takes a clock."""
    return [min(interval - 1, steps - start) for start in range(0, steps, interval - 1)] if interval > 2 else []


class SummarySpec(Wrapper, frozen=True, tag="summary"):
    """`shape` is the grid's, with any heading last, or empty if the hypotheses are labels."""

    shape: tuple[int, ...] = ()

    value_name = "summary"
    signed = False
    has_posterior = False
    value_law = None

    def __post_init__(self) -> None:
        if self.inner.value_law is None:
            raise InputError("a summary needs the engine's `value_law`, and this engine has none")
        if self.shape and (len(self.shape) not in (2, 3) or math.prod(self.shape) != self.hypothesis_count):
            cell_count = self.hypothesis_count
            raise InputError(f"a summary needs 2 or 3 axes with {cell_count} cells in all, got shape {self.shape}")
        if self.shape and self.odds:
            raise InputError("a log-odds has no summary on a grid; use --engine tracker")
        max_width = max(self.sum_width + self.cell_bits, self.sum_width - self.dropped_bits + self.value_width)
        if self.resolution > _MAX_RESOLUTION_BITS or max_width > _MAX_SUM_WIDTH:
            size = " × ".join(map(str, self.shape))
            raise LimitError(f"a grid of {size} is too large for a summary; use a smaller --grid or --answer full")

    # Input.

    @cached_property
    def costs(self) -> ValueLaw | None:
        return law if (law := self.inner.value_law).kind == "costs" else None

    @cached_property
    def odds(self) -> ValueLaw | None:
        return law if (law := self.inner.value_law).kind == "llr" else None

    @property
    def headings(self) -> int:
        return self.shape[2] if len(self.shape) == 3 else 0

    @property
    def lanes(self) -> int:
        """Values processed per clock. On a grid they must lie in one run of its last axis."""
        return math.gcd(self.inner.values_per_beat, *self.shape[-1:])

    @property
    def clocks_per_beat(self) -> int:
        return self.inner.values_per_beat // self.lanes

    @property
    def groups(self) -> int:
        """The number of groups of `lanes` values in an answer."""
        return -(-self.inner.value_count // self.lanes)

    @property
    def last_phase(self) -> int:
        """The clock, within the last beat, of the last group."""
        return (self.groups - 1) % self.clocks_per_beat

    # Precision. The worst case for the mean is a peak at each end of the longest axis.

    @property
    def cell_bits(self) -> int:
        return count_tree_levels(max(self.shape[:2], default=1))

    @property
    def resolution(self) -> int:
        """The index width of the longest axis. A heading counts as longer, since its mean vector may be short."""
        return max(4, self.cell_bits, count_tree_levels(8 * self.headings))

    @property
    def value_width(self) -> int:
        heading_bits = self.resolution + 7 if self.headings else 0
        return max(_MIN_VALUE_BITS, self.cell_bits + CELL_FRACTION, heading_bits)

    @property
    def mantissa_bits(self) -> int:
        return self.resolution + 5

    @property
    def phasor_bits(self) -> int:
        """The fraction bits of a cosine or sine."""
        return self.resolution + 5

    @property
    def tail_bits(self) -> int:
        """The total truncation error of the weights is this many bits below the largest weight."""
        return max(_MIN_VALUE_BITS, self.resolution + 4)

    @property
    def best_bits(self) -> int:
        """The minimum number of bits below the leading one of the largest weight."""
        if self.costs is None:
            return self.phasor_bits if self.headings else 0
        return self.tail_bits + count_tree_levels(self.hypothesis_count)

    @property
    def jump_bits(self) -> int:
        """The reference moves by multiples of 2 ** this many octaves."""
        return 3 if 16 < self.best_bits <= 28 else 2

    @property
    def weight_width(self) -> int:
        return self.best_bits + (1 << self.jump_bits if self.costs else self.inner.value_width)

    @property
    def jumps(self) -> int:
        """The number of simultaneous jumps that shifts a sum to zero."""
        return -(-self.weight_width >> self.jump_bits) if self.costs else 1

    @property
    def sum_width(self) -> int:
        return self.weight_width + count_tree_levels(self.hypothesis_count)

    @property
    def dropped_bits(self) -> int:
        """The number of low bits of the sums that the divisions ignore."""
        return max(0, self.best_bits - self.tail_bits - 3) if self.costs else 0

    @cached_property
    def octaves_per_cost(self) -> tuple[int, int]:
        """Octaves per unit of cost, as a factor with few signed digits and its number of fraction bits."""
        assert self.costs is not None
        exact = self.costs.step / math.log(2)
        tolerance = 0.1 * exact / (math.log(max(3, self.hypothesis_count)) * (1 << self.resolution))
        approximation = 0.0
        while abs(residual := exact - approximation) > tolerance:
            approximation += math.copysign(2.0 ** math.floor(math.log2(abs(residual) * 4 / 3)), residual)
        factor, divisor = approximation.as_integer_ratio()
        return factor, divisor.bit_length() - 1

    @property
    def fraction_bits(self) -> int:
        """The fraction bits of a cost in octaves."""
        return min(self.resolution + 2, self.octaves_per_cost[1])

    @cached_property
    def mantissas(self) -> np.ndarray:
        fractions = np.arange(1 << self.fraction_bits) / (1 << self.fraction_bits)
        return np.rint(((1 << self.mantissa_bits) - 1) * 2**-fractions).astype(np.int64)

    @cached_property
    def phasor_table(self) -> np.ndarray:
        """1 + cosine and 1 + sine of each heading, shape (headings, 2)."""
        angles = np.arange(self.headings) * 2 * np.pi / max(1, self.headings)
        return np.rint((1 + np.column_stack([np.cos(angles), np.sin(angles)])) * 2**self.phasor_bits).astype(np.int64)

    @cached_property
    def rotations(self) -> list[int]:
        """The angle of each step of the CORDIC that finds the mean heading, as a fraction of a turn."""
        turn = 1 << self.value_width + GUARD_BITS
        return [round(math.atan(2.0**-step) / math.tau * turn) for step in range(self.resolution + 2)]

    @property
    def odds_shift(self) -> int:
        assert self.odds is not None
        return max(0, math.floor(math.log2(_ODDS_STEP / self.odds.step)))

    @cached_property
    def probabilities(self) -> np.ndarray:
        """The probability for each `abs(llr) >> odds_shift`; larger magnitudes use the last entry."""
        assert self.odds is not None
        step, stride = self.odds.step, 1 << self.odds_shift
        stop = min(math.ceil(_ODDS_RANGE / step) + stride, 1 << self.inner.value_width - 1)
        nats = (np.arange(0, stop, stride) + (stride - 1) / 2) * step
        return np.rint(self.certainty / (1 + np.exp(-nats))).astype(np.int64)

    # Timing, in clocks from accepting the last group.

    @property
    def answer_interval(self) -> int:
        """The minimum number of clocks between answers."""
        return _UNPIPELINED_INTERVAL if self.interval is None else self.inner.beats * self.clocks_per_beat

    @property
    def interval(self) -> int | None:
        return None if self.inner.interval is None else self.inner.interval * self.clocks_per_beat

    @property
    def octave_latency(self) -> int:
        return count_tree_levels(len(to_signed_digits(self.octaves_per_cost[0])))

    @property
    def phasor_latency(self) -> int:
        return 2 if self.headings else 0

    @property
    def weights_stage(self) -> int:
        capture, minimum, table, mantissa, shift = 1, count_tree_levels(self.lanes) + 1, 1, 1, 1
        from_costs = self.octave_latency + minimum + table + mantissa + shift if self.costs else 0
        return capture + from_costs + self.phasor_latency

    @property
    def sums_stage(self) -> int:
        return self.weights_stage + count_tree_levels(self.lanes) + 1

    @property
    def quotients_stage(self) -> int:
        return self.sums_stage + self.value_width + len(partition_steps(self.value_width, self.answer_interval))

    @property
    def latency(self) -> int:
        if self.odds:
            magnitude, index, table, result = 1, 1, 1, 1
            return magnitude + index + table + result
        steps = len(self.rotations) if self.headings else 0
        return self.quotients_stage + steps + len(partition_steps(steps, self.answer_interval)) + 1

    @property
    def added_cycles(self) -> int:
        scaled_cycles = self.inner.beats if self.interval is None else self.inner.max_latency_cycles
        return (scaled_cycles - 1) * (self.clocks_per_beat - 1) + self.last_phase + self.latency

    @property
    def max_latency_cycles(self) -> int:
        return self.inner.max_latency_cycles + self.added_cycles

    # Output.

    @property
    def value_count(self) -> int:
        return 1 + len(self.shape)

    @property
    def values_per_beat(self) -> int:
        return self.value_count

    @property
    def certainty(self) -> int:
        """The value of a probability of 1."""
        return 1 << self.value_width - 1

    def get_answered_mask(self, answers: Answers) -> np.ndarray:
        return answers.status != Status.IMPOSSIBLE if self.answered_by_status else answers.values[:, 0] > 0

    def compute_posterior(self, answers: Answers) -> np.ndarray:
        raise InputError(NO_POSTERIOR)

    def compute_probability(self, answers: Answers) -> np.ndarray:
        return np.where(self.get_answered_mask(answers), answers.values[:, 0] / self.certainty, np.nan)

    def get_mean_scales(self, grid: Grid) -> list[tuple[float, float]]:
        """Return each axis's (origin, step): the position for a value of 0, and per unit of value."""
        plane = [(axis.first, axis.step / (1 << CELL_FRACTION)) for axis in (grid.x, grid.y)]
        return [*plane, (0.0, 360 / (1 << self.value_width))] if self.headings else plane

    def compute_mean(self, answers: Answers, grid: Grid) -> np.ndarray:
        origins, steps = np.transpose(self.get_mean_scales(grid))
        return np.where(self.get_answered_mask(answers)[:, None], origins + steps * answers.values[:, 1:], np.nan)

    def describe(self) -> dict[str, str]:
        values = [f"the best hypothesis's probability times {self.certainty}, and never below 1"]
        values += [f"the mean of i{axis} times {1 << CELL_FRACTION}" for axis in "xy"[: len(self.shape)]]
        if self.headings:
            values.append(f"the mean heading, {1 << self.value_width} to a turn")
        entries = dict(self.inner.describe())
        entries["Values"] = f"a summary. From the low bits up: {'; '.join(values)}. With no answer, all are 0"
        entries["Summary"] = "the probability is within 0.01 of the full answer's"
        if self.shape:
            entries["Summary"] += ", and the mean within a tenth of a cell"
        if self.headings:
            entries["Summary"] += ", a heading's where the mean unit vector is 0.05 long or more"
        entries["Latency"] += f". The summary adds {self.added_cycles:,}, making {self.max_latency_cycles:,} at most"
        if self.interval is None:
            entries["Throughput"] += ". The next observation also waits for the summary to be taken"
        elif self.clocks_per_beat > 1:
            entries["Throughput"] += (
                f". The lanes do not divide the grid's last axis, so the summary makes that "
                f"{self.clocks_per_beat} times as slow"
            )
        return entries
