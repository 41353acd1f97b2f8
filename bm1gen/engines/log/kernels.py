"""The log simulator's compiled inner loops. Unsigned indices avoid Numba's checks for negative indices."""

import numpy as np

from bm1gen.jit import force_compilation, kernel

SIMD_LANES = 16  # scores per vector


@kernel(force_compilation)
def add_tabulated(
    scores: np.ndarray,
    codes: np.ndarray,
    sensors: np.ndarray,
    counts: np.ndarray,
    starts: np.ndarray,
    table: np.ndarray,
    impossible_sum: np.integer,
) -> None:
    for observation in range(len(codes)):
        for term in range(len(sensors)):
            code = min(np.int64(np.uint32(codes[observation, np.uint64(sensors[term])])), counts[term])
            entry = np.uint64(starts[term] + code)
            for hypothesis in range(scores.shape[1]):
                total = scores[observation, hypothesis] + table[entry, hypothesis]
                scores[observation, hypothesis] = min(total, impossible_sum)


@kernel(force_compilation)
def add_deltas(scores: np.ndarray, beats: tuple[np.ndarray, ...], extents: np.ndarray, deltas: np.ndarray) -> None:
    """`extents` has each sensor's first entry and code count. `deltas` has shape (hypotheses, entries)."""
    starts, sensors, codes = beats
    for observation in range(len(scores)):
        for hypothesis in range(0, len(deltas), 2):
            next_hypothesis = min(hypothesis + 1, len(deltas) - 1)  # unrolled by two
            first_sum, second_sum = 0, 0
            for beat in range(np.uint64(starts[observation]), np.uint64(starts[observation + 1])):
                sensor = np.uint32(sensors[beat])
                entry = np.uint64(extents[sensor, 0] + min(codes[beat], extents[sensor, 1]))
                first_sum += deltas[hypothesis, entry]
                second_sum += deltas[next_hypothesis, entry]
            scores[observation, hypothesis] += first_sum
            scores[observation, next_hypothesis] += second_sum * (next_hypothesis != hypothesis)
