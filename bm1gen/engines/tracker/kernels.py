"""Bit-exact kernels for the tracker's datapath. `stored` holds the costs between calls."""

from typing import NamedTuple

import numpy as np
from numba import njit
from numba.extending import register_jitable

from bm1gen.blocks.logsum.spec import compute_log_sum
from bm1gen.blocks.logsum.vector import WIDTH, add_vector
from bm1gen.engines.tracker.grid import MANTISSA_BITS, MANTISSAS, MASS_FRACTION, MAX_MASS_SHIFT

register_jitable(inline="always")(compute_log_sum)
RULED_OUT = 1 << 29  # as a sum of terms


class Words(NamedTuple):
    """The spec's parameters that every step reads."""

    table: np.ndarray
    shift: int
    saturated: int
    guard: int  # the mask of the guard bit
    excluded: int
    prior: np.ndarray


class Rows(NamedTuple):
    """A batch of steps. `costs` come in as the sums of the terms, and are replaced. `masks` may have no rows."""

    costs: np.ndarray
    restart: np.ndarray
    masks: np.ndarray
    min_cost: np.ndarray
    best: np.ndarray

    def part(self, steps: slice) -> Rows:
        """Return the subset `steps`. The batch must have no masks."""
        return Rows(self.costs[steps], self.restart[steps], self.masks, self.min_cost[steps], self.best[steps])


@njit(cache=True, inline="always")
def _normalize_costs(stored: np.ndarray, saturated: int, guard: int, belief: np.ndarray) -> None:
    """Fill `belief` with `stored` minus its minimum. An odd minimum was just flagged, so it clears all guard bits."""
    min_cost = stored[0]
    for state in range(len(stored)):
        min_cost = min(min_cost, stored[state])
    base, keep_mask = min_cost & ~guard, ~(min_cost & guard)
    for state in range(len(stored)):
        belief[state] = min((stored[state] & keep_mask) - base, saturated)


@njit(cache=True, inline="always")
def _store(predicted: np.ndarray, step: int, rows: Rows, excluded: int, stored: np.ndarray) -> None:
    costs, masks, min_cost, best = rows.costs, rows.masks, np.iinfo(np.int32).max, 0
    for state in range(len(stored)):
        cost = predicted[state] + (costs[step, state] if costs[step, state] < RULED_OUT else excluded)
        if len(masks):
            cost ^= masks[step, state]
        costs[step, state] = stored[state] = cost
        best, min_cost = state if cost < min_cost else best, min(cost, min_cost)
    rows.min_cost[step], rows.best[step] = min_cost, best


@njit(cache=True)
def _sum_rows(parts: np.ndarray, count: int, table: np.ndarray, shift: int) -> None:
    """Log-sum the first `count` rows into row 0, in the order of the gateware's tree."""
    gap, flat, cells = 1, parts.reshape(-1), parts.shape[1]
    while gap < count:
        for left in range(0, count - gap, 2 * gap):
            for cell in range(0, cells - WIDTH + 1, WIDTH):
                add_vector(flat, left * cells + cell, flat, (left + gap) * cells + cell, 0, RULED_OUT, table, shift)
            for cell in range(cells - cells % WIDTH, cells):
                parts[left, cell] = compute_log_sum(parts[left, cell], parts[left + gap, cell], table, shift)
        gap *= 2


@njit(cache=True)
def run_chain(
    words: Words, rows: Rows, stored: np.ndarray, sources: np.ndarray, costs: np.ndarray, targets: np.ndarray
) -> None:
    """`sources` and `costs` are by lane. Rows come round by round, so that the sums of different states overlap."""
    table, shift, saturated = words.table, words.shift, words.saturated
    belief, predicted, parts = np.empty_like(stored), np.empty_like(stored), np.empty_like(costs)
    for step in range(len(rows.restart)):
        if rows.restart[step]:
            _store(words.prior, step, rows, words.excluded, stored)
            continue
        _normalize_costs(stored, saturated, words.guard, belief)
        for lane in range(len(costs)):
            for row in range(len(targets)):
                parts[lane, row] = min(belief[sources[lane, row]] + costs[lane, row], saturated)
        if len(costs) > 1:
            _sum_rows(parts, len(costs), table, shift)
        for state in range(len(predicted)):
            predicted[state] = parts[0, state] if len(targets) == len(predicted) else saturated
        for row in range(len(targets) if len(targets) > len(predicted) else 0):
            predicted[targets[row]] = compute_log_sum(predicted[targets[row]], parts[0, row], table, shift)
        _store(predicted, step, rows, words.excluded, stored)


@njit(cache=True)
def run_chain_segments(words: Words, rows: Rows, sources: np.ndarray, costs: np.ndarray, targets: np.ndarray) -> None:
    """As `run_chain` for one lane and no faults, on `WIDTH` equal segments of `rows` in parallel.

    Each segment starts from a uniform belief, so its first answers are wrong.
    """
    table, shift, saturated, guard, excluded, prior = words
    answers, restart, _, min_costs, bests = rows
    states, length = len(prior), len(restart) // WIDTH
    belief, predicted = np.zeros(states * WIDTH, np.int32), np.empty(states * WIDTH, np.int32)
    for step in range(length):
        for index in range(len(predicted)):
            predicted[index] = saturated
        for row in range(len(targets)):
            add_vector(
                predicted, targets[row] * WIDTH, belief, sources[0, row] * WIDTH, costs[0, row], saturated, table, shift
            )
        for segment in range(WIDTH):
            row_index, min_cost = np.uint64(segment * length + step), np.iinfo(np.int64).max
            if restart[row_index]:
                for state in range(states):
                    predicted[state * WIDTH + segment] = prior[state]
            for state in range(states):
                evidence = answers[row_index, state]
                cost = predicted[np.uint64(state * WIDTH + segment)] + (evidence if evidence < RULED_OUT else excluded)
                answers[row_index, state], min_cost = cost, min(min_cost, cost << 32 | state)
            min_costs[row_index], bests[row_index], min_cost = min_cost >> 32, min_cost & 0xFFFFFFFF, min_cost >> 32
            base, keep_mask = min_cost & ~guard, ~(min_cost & guard)
            for state in range(states):
                belief[np.uint64(state * WIDTH + segment)] = min(
                    (answers[row_index, state] & keep_mask) - base, saturated
                )


@njit(cache=True)
def _compute_log_mass(stored: np.ndarray, lanes: int, octave_bits: int, guard: int, logs: np.ndarray) -> int:
    """Return the logarithm of the total mass relative to the best cell's, in steps."""
    total, min_cost, mantissa_shift = 0, stored[0], octave_bits - MANTISSA_BITS
    for first in range(0, len(stored), lanes):
        previous_octave = min_cost >> octave_bits
        for cell in range(first, first + lanes):
            min_cost = min(min_cost, stored[cell])
        octave = min_cost >> octave_bits
        total = total >> previous_octave - octave if previous_octave - octave <= MAX_MASS_SHIFT else 0
        for cell in range(first, first + lanes):
            rise = min((stored[cell] >> octave_bits) - octave, MAX_MASS_SHIFT)
            total += MANTISSAS[stored[cell] >> mantissa_shift & len(MANTISSAS) - 1] >> rise
    top = MASS_FRACTION - 1
    while total >> top + 1:
        top += 1
    exponent = top - MASS_FRACTION << octave_bits
    return exponent + logs[total >> top - MANTISSA_BITS & len(logs) - 1] + (min_cost & ~guard & (1 << octave_bits) - 1)


@njit(cache=True)
def _convolve_axis(belief: np.ndarray, shape: np.ndarray, taps: np.ndarray, words: Words, parts: np.ndarray) -> None:
    """Convolve `belief` along one axis, in place. `taps` has shape (taps, headings)."""
    count, stride, wraps, first_offset = shape
    saturated, span, cells = np.int32(words.saturated), count * stride, len(belief)
    for tap in range(len(taps)):
        part, move = parts[tap], (first_offset + tap) * stride
        low, high = max(move, 0), cells + min(move, 0)
        destination, source, cost = part[low:high], belief[low - move : high - move], taps[tap, 0]
        if taps.shape[1] == 1 and not wraps:
            for cell in range(len(destination)):
                destination[cell] = min(source[cell] + cost, saturated)
        else:
            for cell in range(len(destination)):
                destination[cell] = source[cell]
        edge, across = (0, span - move) if move > 0 else (span + move, -span - move)
        for line in range(edge, cells, span):
            for cell in range(line, line + abs(move)):
                part[cell] = belief[cell + across] if wraps else saturated
        if taps.shape[1] > 1 or wraps:
            for first in range(0, cells, taps.shape[1]):
                for heading in range(taps.shape[1]):
                    part[first + heading] = min(part[first + heading] + taps[tap, heading], saturated)
    _sum_rows(parts, len(taps), words.table, words.shift)
    for cell in range(cells):
        belief[cell] = parts[0, cell]


@njit(cache=True)
def run_grid(
    words: Words,
    rows: Rows,
    stored: np.ndarray,
    tap_rows: np.ndarray,
    mass: tuple[int, int, int, np.ndarray],
    shapes: np.ndarray,
    taps: tuple[np.ndarray, ...],
) -> None:
    (floor, lanes, octave_bits, logs), table, shift = mass, words.table, words.shift
    belief = np.empty_like(stored)
    parts = np.empty((max([axis_taps.shape[1] for axis_taps in taps]), len(stored)), np.int32)
    for step in range(len(rows.restart)):
        if rows.restart[step]:
            _store(words.prior, step, rows, words.excluded, stored)
            continue
        _normalize_costs(stored, words.saturated, words.guard, belief)
        for axis in range(len(taps)):
            _convolve_axis(belief, shapes[axis], taps[axis][tap_rows[axis, step]], words, parts)
        jump_cost = floor - _compute_log_mass(stored, lanes, octave_bits, words.guard, logs)
        for cell in range(len(belief)):
            belief[cell] = compute_log_sum(belief[cell], jump_cost, table, shift)
        _store(belief, step, rows, words.excluded, stored)
