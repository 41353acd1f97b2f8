"""Count encodings of the binary and LFSR counters."""

from functools import cache

import numpy as np

# The second tap that maximizes each width's period; a third tap would cost one LUT per row.
# Width 8 is omitted: synthesis builds that decoder from 200 LUTs, but width 9's from a block RAM.
LFSR_TAPS = {2: 0, 3: 1, 4: 2, 5: 2, 6: 4, 7: 5, 9: 4, 10: 6, 11: 8, 12: 10, 13: 9, 14: 12, 15: 13}


def get_counter_width(counter: str, max_count: int) -> int | None:
    """Return the minimum width at which a `counter` reaches `max_count`, or None if no width does."""
    if counter == "binary":
        return max_count.bit_length()
    widths = (width for width in LFSR_TAPS if max_count < 1 << width and max_count < len(get_lfsr_states(width)))
    return next(widths, None)


def get_flush_steps(counter: str, width: int) -> int:
    """Return the number of extra steps that clear the counters after the last count is read."""
    return width - 1 if counter == "lfsr" else 0


@cache
def get_lfsr_states(width: int) -> np.ndarray:
    """Return one period of states, starting from zero."""
    states = [0]
    while True:
        feedback = 1 ^ (states[-1] >> (width - 1) ^ states[-1] >> LFSR_TAPS[width]) & 1
        next_state = (states[-1] << 1 | feedback) % (1 << width)
        if next_state == 0:
            return np.array(states)
        states.append(next_state)


@cache
def get_lfsr_decode_table(width: int) -> np.ndarray:
    """Return the count of each state; 0 for states that only a fault can reach."""
    counts = np.zeros(1 << width, dtype=np.int32)
    counts[get_lfsr_states(width)] = np.arange(len(get_lfsr_states(width)))
    return counts
