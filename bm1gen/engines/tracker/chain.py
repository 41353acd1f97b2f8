"""A chain's transition tables, and their schedule in hardware."""

from functools import cached_property

import numpy as np

from bm1gen.blocks.logsum.spec import LogSum
from bm1gen.blocks.packing import count_tree_levels
from bm1gen.errors import InputError
from bm1gen.structs import FrozenStruct

THREADS = LogSum.latency + 1  # running sums are interleaved, since each accepts one addend in this many clocks


class ChainMoves(FrozenStruct, frozen=True, tag="chain"):
    """The transitions into each state, as `rounds[state]` rows of `sources` and `costs`, with one column per lane.

    A tree sums each row, which is then added to its state's running sum. Padding entries have the saturated cost.
    """

    sources: np.ndarray
    costs: np.ndarray
    rounds: np.ndarray

    contents = ("sources", "costs")

    def __post_init__(self) -> None:
        if not (self.sources.shape == self.costs.shape and self.rounds.sum() == len(self.costs) and self.rounds.all()):
            raise InputError("a chain needs a source for each cost, and a row or more of them for each state")
        if self.sources.min() < 0 or self.sources.max() >= len(self.rounds):
            raise InputError(f"ChainMoves.sources must be state indices in [0, {len(self.rounds) - 1}]")

    @property
    def lanes(self) -> int:
        return self.costs.shape[1]

    @property
    def accumulates(self) -> bool:
        return len(self.costs) > len(self.rounds)

    @cached_property
    def starts(self) -> np.ndarray:
        """The clock of each state's first row. Its others follow `THREADS` clocks apart, and states end in order."""
        free_clocks, starts, last_end = list(range(THREADS)), [], -1
        for length in (THREADS * (self.rounds - 1)).tolist():
            earliest = last_end + 1 - length
            start = min(max(clock, earliest + (clock - earliest) % THREADS) for clock in free_clocks)
            starts.append(start)
            last_end = start + length
            free_clocks[start % THREADS] = last_end + THREADS
        return np.array(starts)

    @property
    def ends(self) -> np.ndarray:
        return self.starts + THREADS * (self.rounds - 1)

    @property
    def clocks(self) -> np.ndarray:
        """The clock in which each row is processed."""
        first_rows = self.rounds.cumsum() - self.rounds
        return np.repeat(self.starts - THREADS * first_rows, self.rounds) + THREADS * np.arange(len(self.costs))

    @property
    def latency(self) -> int:
        """Clocks from a state's last row of beliefs to its sum."""
        return 1 + LogSum.latency * (count_tree_levels(self.lanes) + self.accumulates)
