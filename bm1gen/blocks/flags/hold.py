"""The definition of how long a flag lasts, for the gateware, the simulators, the host and the C header."""

from collections.abc import Sequence

import numpy as np

from bm1gen.blocks.resources import Resources
from bm1gen.errors import InputError
from bm1gen.jit import kernel
from bm1gen.structs import FrozenStruct

# The C header keeps the countdown and the set of sensors seen in one 32-bit word.
MAX_ROUNDS = (1 << 16) - 1
MAX_WITNESS_COUNT = 16


class FlagHold(FrozenStruct, frozen=True, eq=True):
    """A trigger flags its own step, and later steps until `rounds` rounds are complete or the sequence restarts.

    A round is complete once each of the first `witness_count` sensors has had a reading, so with none every step is a
    round. If `rounds` is None, only a restart ends the flag.
    """

    rounds: int | None
    witness_count: int = 0

    def __post_init__(self) -> None:
        if (self.rounds or 0) < 0 or not 0 <= self.witness_count <= MAX_WITNESS_COUNT:
            raise InputError(
                f"FlagHold needs rounds >= 0 and witness_count in [0, {MAX_WITNESS_COUNT}], "
                f"got {self.rounds} and {self.witness_count}"
            )

    def is_at_least(self, other: FlagHold) -> bool:
        if self.rounds is None or other.rounds is None:
            return self.rounds is None
        return self.rounds >= other.rounds and bool(self.witness_count) >= bool(other.witness_count)

    def describe(self) -> str:
        if self.rounds is None:
            return "all later answers of its sequence"
        if not self.witness_count:
            return f"the next {self.rounds} answers of its sequence"
        sensors = (
            "each sensor"
            if self.witness_count < MAX_WITNESS_COUNT
            else f"each of the first {MAX_WITNESS_COUNT} sensors"
        )
        return f"later answers of its sequence for {self.rounds} rounds, each of which needs a reading from {sensors}"

    def estimate_resources(self) -> Resources:
        width = (self.rounds or 1).bit_length()
        return Resources(5 * width // 2 + 2 * self.witness_count + 1, width + self.witness_count, ())


def find_present(codes: np.ndarray, code_counts: Sequence[int]) -> np.ndarray:
    """Return where each of the first `len(code_counts)` sensors has a reading, shape (steps, sensors)."""
    return np.asarray(codes)[:, : len(code_counts)] < np.array(code_counts, np.int32)


class FlagHoldSimulator:
    """The state of one `FlagHold`. Each call continues from the last."""

    def __init__(self, hold: FlagHold) -> None:
        self._rounds = -1 if hold.rounds is None else hold.rounds
        self._witness_count = hold.witness_count
        self._remaining = self._seen = 0

    def __call__(self, trigger: np.ndarray, restart: np.ndarray, present: np.ndarray) -> np.ndarray:
        """Return a mask of the flagged steps. The first columns of `present` are the witnesses'."""
        if not (self._rounds and (self._remaining or trigger.any())):
            return trigger
        masks = present[:, : self._witness_count] @ (1 << np.arange(self._witness_count))
        flagged, self._remaining, self._seen = _hold_flags(
            trigger, restart, masks, (1 << self._witness_count) - 1, self._rounds, self._remaining, self._seen
        )
        return flagged


@kernel()
def _hold_flags(
    trigger: np.ndarray, restart: np.ndarray, masks: np.ndarray, all_seen: int, rounds: int, remaining: int, seen: int
) -> tuple[np.ndarray, int, int]:
    """A negative `rounds` never counts down."""
    flagged = np.empty(len(trigger), np.bool_)
    for step in range(len(trigger)):
        if restart[step]:
            remaining = 0
        flagged[step] = trigger[step] or remaining != 0
        seen |= masks[step]
        if trigger[step]:
            remaining, seen = rounds, 0
        elif seen == all_seen:
            remaining, seen = remaining - (remaining > 0), 0
    return flagged, remaining, seen
