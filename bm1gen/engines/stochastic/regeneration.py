"""Integer specs for regeneration, in which one run's rescaled counts become the next run's prior.

A sliced machine regenerates between rounds of a few sensors, and a filter between time steps.
"""

import numpy as np
from msgspec import field

from bm1gen.errors import InputError
from bm1gen.structs import FrozenStruct

MANTISSA_BITS, BELIEF_BITS = 8, 12  # maximum width of a regenerated prior: sliced machine, filter
SLICED_VALUE_BITS = 12


def rescale_counts(counts: np.ndarray, lengths: np.ndarray | int, bits: int) -> np.ndarray:
    """Return `counts` as `bits`-bit values, shifted so that a count of `lengths` bits fills that width."""
    return counts.astype(np.int64) << bits >> lengths


class Slicing(FrozenStruct, frozen=True):
    """Round r multiplies `columns` sensors, starting at r * columns. Each row's prior is mantissa / 2 ** exponent.

    Only the mantissa becomes a stream, so an improbable row fires as often as a probable one. `mantissas` and
    `exponents` are those of the first round. All rounds repeat `passes` times, and the tables hold the `passes`-th root
    of each likelihood, which has a much higher firing rate.
    """

    columns: int
    mantissas: np.ndarray
    exponents: np.ndarray
    passes: int = 1

    def check(self, row_count: int, sensor_count: int, bits: int) -> None:
        arrays = self.mantissas, self.exponents
        if not 1 <= self.columns <= sensor_count or self.passes < 1:
            raise InputError(
                f"Slicing needs columns in [1, {sensor_count}] and passes >= 1, got {self.columns} and {self.passes}"
            )
        is_valid = all(array.shape == (row_count,) and array.dtype.kind == "u" for array in arrays)
        if not is_valid or int(self.mantissas.max()) >> bits:
            raise InputError(f"each of {row_count} rows needs an unsigned exponent and a mantissa of {bits} bits")


class AxisMotion(FrozenStruct, frozen=True):
    """Motion along one axis of `count` grid points. In each cycle, a random word selects one move for all rows.

    The first move whose bound exceeds the word is selected, and move k shifts by `min_offset` + k points. `bounds` has
    one row, or with a `control`, one per code of that input and one for a missing reading. The control's first and last
    codes mean that it is saturated.
    """

    count: int
    min_offset: int = field(name="first")
    bounds: np.ndarray
    control: int | None = None

    @property
    def offsets(self) -> range:
        return range(self.min_offset, self.min_offset + self.bounds.shape[1])

    def check(self, code_counts: list[int], bits: int) -> None:
        row_counts = {None: 1} | {index: count + 1 for index, count in enumerate(code_counts)}
        bounds, max_value = self.bounds, (1 << bits) - 1
        is_table = bounds.dtype.kind == "u" and bounds.ndim == 2 and bounds.size > 0
        has_all_rows = is_table and len(bounds) == row_counts.get(self.control)
        if not has_all_rows or (bounds[:, 1:] < bounds[:, :-1]).any() or (bounds[:, -1] != max_value).any():
            raise InputError(
                f"AxisMotion needs rising bounds up to {max_value} for each code of control={self.control}"
            )


class Filtering(FrozenStruct, frozen=True):
    """Filter parameters. An unresolved step loses the track: the filter restarts, and flags `flag_hold_steps` steps.

    A CUSUM test also detects track loss. A step's surprise is the bit length of the number of cycles in which any row
    fired without the prior, minus that with the prior. The surprise minus `surprise_allowance` is accumulated, clamped
    at zero, and the track is lost when the sum exceeds `max_surprise`.
    """

    axes: tuple[AxisMotion, AxisMotion]
    flag_hold_steps: int = field(name="settling")
    surprise_allowance: int = field(name="usual_surprise")
    max_surprise: int = field(name="most_surprise")

    def check(self, row_count: int, code_counts: list[int], bits: int) -> None:
        x, y = self.axes
        if x.count * y.count != row_count or x.count < 1:
            raise InputError(f"row_count={row_count} must equal x.count * y.count, got {x.count} * {y.count}")
        if min(limits := (self.flag_hold_steps, self.surprise_allowance, self.max_surprise)) < 0:
            raise InputError(f"flag_hold_steps, surprise_allowance and max_surprise must be >= 0, got {limits}")
        for axis in self.axes:
            axis.check(code_counts, bits)
