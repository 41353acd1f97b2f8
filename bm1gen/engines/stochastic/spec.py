"""The integer specification of the stochastic machine."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from msgspec import field

from bm1gen.blocks.generators import AnyGenerator, External
from bm1gen.blocks.packing import count_tree_levels, pack_columns
from bm1gen.blocks.spec import Answers, Spec, Status, ValueLaw
from bm1gen.engines.stochastic.count_codes import get_counter_width, get_flush_steps
from bm1gen.engines.stochastic.regeneration import BELIEF_BITS, MANTISSA_BITS, SLICED_VALUE_BITS, Filtering, Slicing
from bm1gen.engines.stochastic.stop import StopRule
from bm1gen.engines.stochastic.timing import OVERHEAD, READ_LATENCY, ROUND_OVERHEAD
from bm1gen.errors import InputError, make_unknown_name_error

MAX_VALUE_BITS, MAX_LANES = 16, 64
CELL_KINDS, COUNTER_KINDS = ("bitplane", "comparator"), ("lfsr", "binary")


class StochasticSpec(Spec, frozen=True):
    """`tables` holds each column's stored values, shape (codes, cells): the sensors, then any non-uniform prior.

    `taps` holds, per column, the index of the cell that each row reads; if it is empty, each row has dedicated cells.
    `zero_probability_mask` maps a sensor to its mask of zero-probability entries, if it has any.
    `lanes` counts are read per cycle.

    With `slicing`, the sensors are time-multiplexed onto a few columns, and the generator has one extra word for the
    regenerated prior. With `filtering` it has three: for that prior, and for the motion along x and y.
    """

    tables: tuple[np.ndarray, ...]
    zero_probability_mask: dict[int, np.ndarray] = field(name="barred")
    generator: AnyGenerator
    cell: str
    counter: str
    stop: StopRule
    taps: tuple[np.ndarray, ...] = ()
    lanes: int = 1
    slicing: Slicing | None = None
    filtering: Filtering | None = None

    value_name = "counts"

    def __post_init__(self) -> None:
        row_count = self.hypothesis_count if self.tables else 0
        expected_shapes = [(scale.count, row_count) for scale in self.scales] if self.tables else None
        actual_shapes = [table.shape for table in self.tables]
        if self.taps:
            pairs = list(zip(self.tables, self.taps, strict=False))
            taps_valid = all(tap.dtype.kind == "u" and tap.ndim == 1 and tap.max() < t.shape[-1] for t, tap in pairs)
            if len(self.taps) != len(self.tables) or not taps_valid:
                raise InputError(
                    f"taps must index the cells of tables of shapes {actual_shapes}: each row must tap one per table"
                )
            actual_shapes = [(*table.shape[:-1], len(tap)) for table, tap in pairs]
        if not expected_shapes or actual_shapes not in (expected_shapes, [*expected_shapes, (1, row_count)]):
            raise InputError(f"tables must have (codes, hypotheses) shapes {expected_shapes}, got {actual_shapes}")
        if self.slicing:
            self.slicing.check(self.hypothesis_count, len(self.scales), self.prior_bits)
            has_other_features = self.taps or self.lanes > 1 or self.stop.thresholds or self.filtering
            if actual_shapes != expected_shapes or has_other_features:
                raise InputError("slicing requires one lane, and no taps, prior table, stop thresholds or filtering")
        if self.filtering:
            self.filtering.check(self.hypothesis_count, [scale.count for scale in self.scales], self.bits)
        word_count = self.columns + (1 if self.slicing else 3 if self.filtering else 0)
        if self.generator.columns != word_count:
            raise InputError(f"generator.columns must be {word_count}, got {self.generator.columns}")
        if not 1 < self.bits <= MAX_VALUE_BITS:
            raise InputError(f"generator.bits must be in [2, {MAX_VALUE_BITS}], got {self.bits}")
        if any(table.dtype.kind != "u" or int(table.max()) >> self.bits for table in self.tables):
            raise InputError(f"tables must hold unsigned {self.bits}-bit values")
        shapes = dict(enumerate(expected_shapes))
        if any(shapes.get(sensor) != mask.shape for sensor, mask in self.zero_probability_mask.items()):
            raise InputError(f"each zero-probability mask must have its sensor's table shape in {expected_shapes}")
        if not 1 <= self.lanes <= min(MAX_LANES, self.hypothesis_count):
            raise InputError(f"lanes must be in [1, {min(MAX_LANES, self.hypothesis_count)}], got {self.lanes}")
        for kind, name, choices in (("cell", self.cell, CELL_KINDS), ("counter", self.counter, COUNTER_KINDS)):
            if name not in choices:
                raise make_unknown_name_error(kind, name, choices)

    @property
    def hypothesis_count(self) -> int:
        return (self.taps or self.tables)[0].shape[-1]

    @property
    def cell_count(self) -> int:
        return sum(table.shape[1] for table in self.tables[: self.columns])

    @property
    def values_per_beat(self) -> int:
        return self.lanes

    @property
    def overhead_cycles(self) -> int:
        """The latency of an answer in cycles, excluding its runs."""
        if self.slicing:
            return self.rounds * (ROUND_OVERHEAD + self.counter_steps) + READ_LATENCY + 1 + self.beats
        return OVERHEAD + count_tree_levels(self.lanes) + self.beats

    @property
    def bits(self) -> int:
        return self.generator.bits

    @property
    def keeps_state(self) -> bool:  # pyright: ignore[reportIncompatibleVariableOverride]
        return self.filtering is not None

    @property
    def columns(self) -> int:
        """The number of columns of stored values. Table t is in column t % columns."""
        return self.slicing.columns if self.slicing else len(self.tables)

    @property
    def slice_count(self) -> int:
        return -(-len(self.tables) // self.columns)

    @property
    def passes(self) -> int:
        return self.slicing.passes if self.slicing else 1

    @property
    def rounds(self) -> int:
        return self.passes * self.slice_count

    @cached_property
    def column_tables(self) -> list[np.ndarray]:
        """Each column's tables, concatenated."""
        return [np.vstack(self.tables[column :: self.columns]) for column in range(self.columns)]

    @property
    def prior_bits(self) -> int:
        """The width of a regenerated prior."""
        return min(self.bits, MANTISSA_BITS if self.slicing else BELIEF_BITS)

    @property
    def exponent_width(self) -> int:
        """The width at which no exponent overflows, even for a row with a zero count in every round."""
        assert self.slicing is not None
        return max(1, (int(self.slicing.exponents.max()) + self.rounds * (self.counter_width - 1)).bit_length())

    @property
    def contending_octaves(self) -> int:
        """The exponent gap beyond which all rows of a sliced machine together weigh less than half of the best row."""
        return min(1 + count_tree_levels(self.hypothesis_count - 1), SLICED_VALUE_BITS - 1)

    @property
    def value_width(self) -> int:
        return SLICED_VALUE_BITS if self.slicing else self.counter_width

    @property
    def counter_steps(self) -> int:
        """The number of steps that read and flush the counters."""
        return self.beats + get_flush_steps(self.counter, self.counter_width)

    @cached_property
    def counter_width(self) -> int:
        width = get_counter_width(self.counter, self.stop.max_count)
        if width is None:
            raise InputError(f"{self.counter} counters cannot count to {self.stop.max_count:,}; use --counter binary")
        return width

    @property
    def max_latency_cycles(self) -> int:
        return self.rounds * self.stop.max_cycles + self.overhead_cycles

    @property
    def random_width(self) -> int:
        return self.bits * self.generator.columns if isinstance(self.generator, External) else 0

    def get_random_words(self) -> list[int]:
        words = next(self.generator.iter_chunks(self.stop.max_cycles))
        return pack_columns([(column, self.bits) for column in words])

    def concatenate_by_row(self, tables: Sequence[np.ndarray]) -> np.ndarray:
        """Expand per-cell `tables` to one entry per row through `taps`, and concatenate them."""
        if self.taps:
            tables = [table.take(tap, axis=1) for table, tap in zip(tables, self.taps, strict=True)]
        return np.vstack(tables)

    def get_table_indices(self, codes: np.ndarray) -> np.ndarray:
        """Return indices, shape (observations, tables), into the concatenated tables, each with a row for missing."""
        indices = np.tile(np.cumsum([0] + [len(table) + 1 for table in self.tables[:-1]]), (len(codes), 1))
        indices[:, : codes.shape[1]] += np.minimum(codes, [scale.count for scale in self.scales])
        return indices

    def get_run_lengths(self, answers: Answers) -> np.ndarray:
        """Return each inference's counting cycles, excluding the readout."""
        return answers.cycles - self.overhead_cycles

    def get_answered_mask(self, answers: Answers) -> np.ndarray:
        return answers.values.any(axis=1) & (answers.status != Status.IMPOSSIBLE)

    @property
    def value_law(self) -> ValueLaw:
        return ValueLaw("counts")

    def compute_posterior(self, answers: Answers) -> np.ndarray:
        totals = np.where(self.get_answered_mask(answers), answers.values.sum(axis=1), np.nan)
        return answers.values / totals[:, None]
