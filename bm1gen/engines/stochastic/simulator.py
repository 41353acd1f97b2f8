"""The fast simulator, which computes each row's count by ANDs of precomputed streams and a population count."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from bm1gen.blocks.spec import Answers, Status
from bm1gen.engines.stochastic.intrinsics import STRIDE, and_into, popcount
from bm1gen.engines.stochastic.spec import StochasticSpec
from bm1gen.engines.stochastic.stop import BLOCK, LAG
from bm1gen.engines.stochastic.streams import get_stream_bank
from bm1gen.jit import kernel
from bm1gen.report import create_progress_bar

_ALL_ONES = np.uint64((1 << 64) - 1)
_PRE_LAG_MASK = np.uint64((1 << (BLOCK - LAG)) - 1)
_NO_FLIPS, _NO_GATES = np.empty((0, 0), np.uint64), np.empty((0, 0, 0), np.uint64)


class FaultHooks(NamedTuple):
    """Fault injection callbacks.

    `streams(block_count)` returns the bits to flip in one observation's next blocks, shape (rows, block_count).
    `counters(counts)` returns the corrupted counts that are read out.
    """

    streams: Callable[[int], np.ndarray] | None = None
    counters: Callable[[np.ndarray], np.ndarray] | None = None


class RunResult(NamedTuple):
    counts: np.ndarray
    lengths: np.ndarray
    resolved: np.ndarray
    active_cycles: np.ndarray  # only with `gates`: cycles in which any row fired, before and after gating


class MatrixRunner:
    """Runs the matrix once per observation of a batch, until the stop rule ends that run."""

    def __init__(self, spec: StochasticSpec, faults: FaultHooks) -> None:
        self.bank, self._rule, self._faults = get_stream_bank(spec), spec.stop, faults
        self._blocks = self.bank.cycles // BLOCK
        self._thresholds = cache(lambda start: spec.stop.get_block_thresholds(start // BLOCK, self._blocks))

    def run(
        self,
        indices: np.ndarray,
        max_cycles: np.ndarray,
        table: np.ndarray | None = None,
        gates: Callable[[np.ndarray], np.ndarray] = lambda streams: _NO_GATES,
        on_progress: Callable[[int], object] = lambda cycles: None,
    ) -> RunResult:
        """Run the observations whose `indices` select rows of `table`. `gates` returns an extra stream per row."""
        rule, bank, flips = self._rule, self.bank, self._faults.streams
        table = bank.table if table is None else table
        counts = np.zeros((len(indices), table.shape[1]), dtype=np.int32)
        evidence, threshold_met = np.zeros(len(indices), dtype=np.int64), np.zeros(len(indices), bool)
        lengths = max_cycles.copy()
        active_cycles = np.zeros((len(indices), 2), np.int64)
        running = np.arange(len(indices))
        chunks = bank.iter_chunks()
        state = counts, evidence, lengths, threshold_met, active_cycles
        for start in range(0, rule.max_cycles, bank.cycles):
            if not len(running):
                break
            streams = next(chunks)
            arguments = (streams, table, gates(streams), indices, self._thresholds(start), start, state)
            if flips is None:
                running = _advance_runs(running, _NO_FLIPS, *arguments)
            else:
                parts = [_advance_runs(single_run, flips(self._blocks), *arguments) for single_run in running[:, None]]
                running = np.concatenate(parts)
            on_progress(bank.cycles)
        if self._faults.counters:
            counts = self._faults.counters(counts)
        resolved = threshold_met if rule.thresholds else counts.max(axis=1) >= rule.min_count
        return RunResult(counts, lengths, resolved, active_cycles)


def simulate(spec: StochasticSpec, codes: np.ndarray, faults: FaultHooks) -> Answers:
    impossible = find_impossible(spec, codes)
    with create_progress_bar("running the matrix", spec.stop.max_cycles, "cycle") as progress_bar:
        indices, max_cycles = spec.get_table_indices(codes), get_max_cycles(spec, impossible)
        run = MatrixRunner(spec, faults).run(indices, max_cycles, on_progress=progress_bar.update)
    status = compute_statuses(impossible, run.resolved)
    return Answers(run.counts, run.counts.argmax(axis=1), status, run.lengths + spec.overhead_cycles)


def find_impossible(spec: StochasticSpec, codes: np.ndarray) -> np.ndarray:
    """Return a mask of the observations that have zero probability under every hypothesis."""
    if not spec.zero_probability_mask:
        return np.zeros(len(codes), dtype=bool)
    excluded = np.zeros((len(codes), spec.hypothesis_count), dtype=bool)
    for column, mask in spec.zero_probability_mask.items():
        excluded |= np.vstack([mask, np.zeros_like(mask[:1])])[codes[:, column].clip(max=len(mask))]
    return np.asarray(excluded.all(axis=1))


def get_max_cycles(spec: StochasticSpec, impossible: np.ndarray) -> np.ndarray:
    return np.where(impossible & bool(spec.stop.thresholds), BLOCK, spec.stop.max_cycles)


def compute_statuses(impossible: np.ndarray, resolved: np.ndarray) -> np.ndarray:
    return np.where(impossible, Status.IMPOSSIBLE, np.where(resolved, Status.OK, Status.UNRESOLVED)).astype(np.uint8)


@kernel(lambda running, flips, streams, table, *_: len(running) * table.shape[1] * (4 + 2 * len(streams)))
def _advance_runs(
    running: np.ndarray,
    flips: np.ndarray,
    streams: np.ndarray,
    table: np.ndarray,
    gates: np.ndarray,
    indices: np.ndarray,
    thresholds: np.ndarray,
    start: int,
    state: tuple[np.ndarray, ...],
) -> np.ndarray:
    """Advance the `running` observations through one chunk of `streams`, and return those that are unfinished."""
    counts, evidence, lengths, threshold_met, active_cycles = state
    strides, columns, rows = streams.shape[0], indices.shape[1], table.shape[1]
    is_nonzero, live_rows = np.empty(rows, table.dtype), np.empty(rows, np.uint32)
    values = np.empty((rows, columns), table.dtype)
    products = np.empty((rows, STRIDE), np.uint64)
    ungated, fired, cycle_mask = np.empty(STRIDE, np.uint64), np.empty(STRIDE, np.uint64), np.empty(STRIDE, np.uint64)
    unfinished = np.zeros(len(running), np.bool_)
    for position, observation in enumerate(running):
        # Skip rows with a stored zero, which fire only under fault injection.
        is_nonzero[:] = 1
        for column in range(0 if len(flips) else columns):
            index = indices[observation, column]
            for row in range(rows):
                is_nonzero[row] = min(is_nonzero[row], table[index, row])
        live_count = 0
        for row in range(rows):
            live_rows[live_count] = row
            live_count += is_nonzero[row]
        if not live_count:
            continue
        for column in range(columns):
            index = indices[observation, column]
            for slot in range(live_count):
                values[slot, column] = table[index, live_rows[slot]]

        for stride in range(strides):
            fired[:] = 0
            ungated[:] = 0
            for slot in range(live_count):
                for block in range(STRIDE):
                    products[slot, block] = _ALL_ONES
                for column in range(columns):
                    and_into(products, slot, streams, stride * streams.shape[1] + values[slot, column])
                if len(gates):
                    for block in range(STRIDE):
                        ungated[block] |= products[slot, block]
                    and_into(products, slot, gates, stride * rows + live_rows[slot])
                if len(flips):
                    products[slot] ^= flips[live_rows[slot], stride * STRIDE : (stride + 1) * STRIDE]
                for block in range(STRIDE):
                    fired[block] |= products[slot, block]

            cycle = start + stride * STRIDE * BLOCK
            for block in range(STRIDE):
                remaining = lengths[observation] - cycle
                cycle_mask[block] = (
                    _ALL_ONES >> np.uint64(BLOCK - min(remaining, BLOCK)) if remaining > 0 else np.uint64(0)
                )
                cycle += BLOCK
                visible_evidence = evidence[observation] + popcount(fired[block] & _PRE_LAG_MASK)
                if remaining >= BLOCK and visible_evidence >= thresholds[stride * STRIDE + block]:
                    lengths[observation], threshold_met[observation] = cycle, True
                evidence[observation] += popcount(fired[block])
                if len(gates):
                    active_cycles[observation, 0] += popcount(ungated[block] & cycle_mask[block])
                    active_cycles[observation, 1] += popcount(fired[block] & cycle_mask[block])

            for slot in range(live_count):
                ones = 0
                for block in range(STRIDE):
                    ones += popcount(products[slot, block] & cycle_mask[block])
                counts[observation, live_rows[slot]] += ones
            if lengths[observation] <= cycle:
                break
        else:
            unfinished[position] = True
    return running[unfinished]
