"""Bit-exact simulation of the filter's datapath."""

from typing import NamedTuple

import numpy as np

from bm1gen.blocks.spec import Status
from bm1gen.engines.filter.curve import evaluate_curve
from bm1gen.engines.filter.spec import EITHER, NEITHER, ONLY_ONE, ONLY_ZERO, FilterSpec
from bm1gen.jit import kernel, register_helper

_UNRESOLVED, _IMPOSSIBLE = int(Status.UNRESOLVED), int(Status.IMPOSSIBLE)


class RecursionParameters(NamedTuple):
    """The spec's parameters for the kernels. Each row of `beliefs` is an LLR and a mask of possible states."""

    base: np.ndarray
    slope: np.ndarray
    offset_bits: int
    fraction: int
    beliefs: np.ndarray
    top: int
    max_finite: int

    @classmethod
    def from_spec(cls, spec: FilterSpec) -> RecursionParameters:
        curve, beliefs = spec.curve, np.array([(belief.llr, belief.possible) for belief in spec.beliefs], np.int64)
        tables = curve.base.astype(np.int64), curve.slope.astype(np.int64)
        return cls(*tables, curve.offset_bits, curve.fraction, beliefs, spec.top, spec.max_finite)


def decode_all_words(bits: int) -> np.ndarray:
    """Return the integer value of each sign-magnitude word of `bits` bits."""
    magnitudes = np.arange(1 << bits - 1)
    return np.r_[magnitudes, -magnitudes]


@kernel(lambda codes, *_: codes.size)
def add_terms(
    codes: np.ndarray, counts: np.ndarray, llrs: np.ndarray, possible: np.ndarray, guard: int, width: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each step's LLR and allowed states.

    `llrs` and `possible` list each sensor's codes in turn, each followed by its missing code.
    """
    evidence, allowed = np.empty(len(codes), np.int64), np.empty(len(codes), np.uint8)
    bound = 1 << width - 1
    for step in range(len(codes)):
        total, states, offset = 1 << guard >> 1, EITHER, 0
        for sensor in range(len(counts)):
            entry = np.uint32(offset + min(np.uint32(codes[step, sensor]), counts[sensor]))
            total += llrs[entry]
            states &= possible[entry]
            offset += counts[sensor] + 1
        evidence[step] = min(max(total >> guard, -bound), bound - 1) if states == EITHER else 0
        allowed[step] = states
    return evidence, allowed


@register_helper
def _predict(parameters: RecursionParameters, word: int) -> tuple[int, int]:
    """Return the predicted LLR and possible states after `word`. One past the last word encodes the start state."""
    if word > 2 * parameters.top + 1:
        return parameters.beliefs[0, 0], parameters.beliefs[0, 1]
    negative, magnitude = word > parameters.top, word & parameters.top
    if magnitude > parameters.max_finite:
        return parameters.beliefs[2 - negative, 0], parameters.beliefs[2 - negative, 1]
    llr = evaluate_curve(
        parameters.base, parameters.slope, parameters.offset_bits, parameters.fraction, negative, magnitude
    )
    return llr, parameters.beliefs[1, 1] | parameters.beliefs[2, 1]


@register_helper
def _compute_next_word(parameters: RecursionParameters, word: int, evidence: int, allowed: int) -> tuple[int, bool]:
    """Return the next word, before flips, and whether the readings are impossible, in which case they are ignored."""
    predicted, expected = _predict(parameters, word)
    impossible, sign_bit = expected & allowed == NEITHER, parameters.top + 1
    states, total = expected if impossible else expected & allowed, predicted + evidence
    if states == EITHER:
        magnitude, negative = min(abs(total), parameters.max_finite), total < 0
    else:
        magnitude, negative = parameters.top, states != ONLY_ONE
    return magnitude + negative * sign_bit, impossible


@kernel(lambda parameters, evidence, *_: 4 * len(evidence))
def run_recursion(
    parameters: RecursionParameters,
    evidence: np.ndarray,
    allowed: np.ndarray,
    restart: np.ndarray,
    masks: np.ndarray,
    llrs: np.ndarray,
    word: int,
) -> tuple[np.ndarray, int]:
    """Fill `llrs`, starting from `word`, and return the statuses and the last word. `masks` may be empty."""
    status = np.empty(len(evidence), np.uint8)
    start = 2 * parameters.top + 2
    for step in range(len(evidence)):
        word, impossible = _compute_next_word(
            parameters, start if restart[step] else word, evidence[step], allowed[step]
        )
        if len(masks):
            word ^= int(masks[step])
        llrs[step] = -(word & parameters.top) if word > parameters.top else word
        status[step] = impossible * _IMPOSSIBLE
    return status, word


@kernel(lambda parameters, evidence, _: 8 * parameters.top * len(evidence))
def tabulate_successors(
    parameters: RecursionParameters, evidence: np.ndarray, allowed: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the next word and status by observation (row) and current word (column; the last is the start)."""
    shape = len(evidence), 2 * parameters.top + 3
    words, status = np.empty(shape, np.int32), np.empty(shape, np.uint8)
    for observation in range(shape[0]):
        for word in range(shape[1]):
            words[observation, word], impossible = _compute_next_word(
                parameters, word, evidence[observation], allowed[observation]
            )
            status[observation, word] = impossible * _IMPOSSIBLE
    return words, status


@kernel()
def run_table_recursion(
    codes: np.ndarray,
    restart: np.ndarray,
    masks: np.ndarray,
    words: np.ndarray,
    statuses: np.ndarray,
    values: np.ndarray,
    llrs: np.ndarray,
    first_word: int,
) -> tuple[np.ndarray, int]:
    """As `run_recursion` for one sensor, about three times faster, using the tables of `tabulate_successors`."""
    status = np.empty(len(codes), np.uint8)
    word, start = np.uint32(first_word), np.uint32(words.shape[1] - 1)
    for step in range(len(codes)):
        if restart[step]:
            word = start
        code = min(np.uint32(codes[step]), np.uint32(len(words) - 1))
        status[step] = statuses[code, word]
        word = np.uint32(words[code, word] ^ masks[step] if len(masks) else words[code, word])
        llrs[step] = values[word]
    return status, int(word)


@kernel()
def flag_lost_evidence(
    llrs: np.ndarray,
    restart: np.ndarray,
    status: np.ndarray,
    max_finite: int,
    uncapped_states: int,
    alternates: bool,
    lost: int,
) -> int:
    for step in range(len(llrs)):
        favoured, magnitude = ONLY_ONE if llrs[step] > 0 else ONLY_ZERO, abs(np.int64(llrs[step]))
        if restart[step] or magnitude > max_finite:
            lost = NEITHER
        elif alternates:
            lost = lost >> 1 | (lost & 1) << 1
        if lost & ~favoured and not status[step]:
            status[step] = _UNRESOLVED
        if magnitude == max_finite:
            lost = lost & ~favoured | favoured & uncapped_states  # where h is flat, nothing beyond the word matters
    return lost
