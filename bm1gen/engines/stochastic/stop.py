"""The stop rule, which determines the length of a run."""

import numpy as np
from msgspec import field

from bm1gen.errors import InputError
from bm1gen.limits import check_limit
from bm1gen.structs import FrozenStruct

BLOCK = 64  # cycles between two checks of the evidence
LAG = 16  # the last cycles of a block, which are still in the pipeline at the check


class StopRule(FrozenStruct, frozen=True):
    """Run for `max_cycles` cycles, or with `thresholds`, stop early at the end of a block that has enough evidence.

    Evidence is the number of cycles in which any row fired. It bounds every count and needs one shared counter, whereas
    the maximum count would need a comparator per row. Block b requires `thresholds[b.bit_length()]`. A fixed-length run
    is resolved if its maximum count reaches `min_count`.
    """

    max_cycles: int = field(name="cap")
    thresholds: tuple[int, ...] = ()
    min_count: int = field(default=1, name="least_count")

    def __post_init__(self) -> None:
        if min(self.max_cycles, self.min_count, *self.thresholds) < 1 or (self.thresholds and self.max_cycles % BLOCK):
            raise InputError(
                f"StopRule values must be positive, and with thresholds the cycle limit must be a multiple of {BLOCK}; "
                f"got {self.max_cycles} cycles, thresholds={self.thresholds}, min_count={self.min_count}"
            )
        check_limit("cycles", self.max_cycles)

    @property
    def min_resolved_rate(self) -> float:
        """The firing rate below which an answer is unlikely to be resolved."""
        return (min(self.thresholds[-1], self.max_cycles) if self.thresholds else self.min_count) / self.max_cycles

    @classmethod
    def from_evidence_budget(cls, budget: int, min_evidence: int, max_cycles: int) -> StopRule:
        """Return a rule whose thresholds halve from `budget` as the run length doubles, down to `min_evidence`."""
        octaves = range((max_cycles // BLOCK - 1).bit_length() + 1)
        # Any threshold above the elapsed cycles is unreachable, so clamp it to keep the register narrow.
        return cls(max_cycles, tuple(min(max(budget >> octave, min_evidence), BLOCK << octave) for octave in octaves))

    @property
    def max_count(self) -> int:
        """The upper bound on any count, since a run continues only while its evidence is below the threshold."""
        if not self.thresholds:
            return self.max_cycles
        return min(self.max_cycles, max(self.thresholds) - 1 + LAG + BLOCK)

    def get_block_thresholds(self, first_block: int, block_count: int) -> np.ndarray:
        """Return the thresholds of `block_count` blocks from `first_block`; unreachable ones for a fixed length."""
        if not self.thresholds:
            return np.full(block_count, self.max_cycles + 1)
        octaves = np.frexp(np.arange(first_block, first_block + block_count))[1]
        return np.array(self.thresholds)[octaves.clip(max=len(self.thresholds) - 1)]
