"""Fast bit-exact simulation of the tracker."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from bm1gen.blocks.dither.spec import DitherSimulator
from bm1gen.blocks.injector.spec import MaskStream
from bm1gen.blocks.logsum.vector import WIDTH
from bm1gen.blocks.spec import Answers, Inputs
from bm1gen.engines.tracker import kernels
from bm1gen.engines.tracker.chain import ChainMoves
from bm1gen.engines.tracker.flags import StatusSimulator
from bm1gen.engines.tracker.grid import GridMoves
from bm1gen.engines.tracker.kernels import RULED_OUT, Rows, Words
from bm1gen.engines.tracker.spec import TrackerSpec
from bm1gen.evidence.fold.simulator import FoldAccumulator

_TABLE_ENTRIES = 1 << 23  # over all terms; a term that exceeds its fraction is computed on demand
_CHUNK_ENTRIES = 1 << 15  # costs that stay in the cache from their terms to their step
_MIN_SEGMENT_STEPS, _INITIAL_REPLAY_STEPS = 200, 24  # steps
_NO_FLIPS = np.empty((0, 0), np.int32)


class _TermInputs(NamedTuple):
    codes: np.ndarray  # after any requantizers
    phases: np.ndarray  # of the dither counter


class Datapath:
    """A spec's tables, laid out for the kernels."""

    def __init__(self, spec: TrackerSpec) -> None:
        self.spec, count = spec, spec.hypothesis_count
        prior = np.repeat(spec.prior.cost[0], count // spec.prior.hypothesis_count).astype(np.int32)
        table = np.array(spec.log_sum.table, np.int32)
        self.words = Words(table, spec.log_sum.shift, spec.saturated, int(spec.guarded), spec.excluded, prior)
        self.cost_tables = {
            sensor: self._compute_costs(sensor, np.arange(term.count + 1))
            for sensor, term in spec.addends
            if term.count * term.hypothesis_count * len(spec.addends) <= _TABLE_ENTRIES and not term.dither_width
        }
        self.folded = spec.fold and FoldAccumulator(spec.fold)
        self.moves = (
            _build_grid_tables(spec.moves) if isinstance(spec.moves, GridMoves) else _build_chain_tables(spec.moves)
        )

    def _compute_costs(self, sensor: int, codes: np.ndarray) -> np.ndarray:
        return np.minimum(self.spec.terms[sensor].compute_costs(codes) * self.spec.steps_per_unit, RULED_OUT).astype(
            np.int32
        )

    def sum_terms(self, codes: np.ndarray, phases: np.ndarray, out: np.ndarray) -> np.ndarray | bool:
        """Write the sums of the terms to `out`, and return a mask of the steps whose sums overflowed."""
        if self.folded:
            sums, flagged = self.folded.compute_costs(codes)
            ruled_out = self.spec.excludes & (sums == self.folded.fold.impossible_cost)
            out[:] = np.where(ruled_out, RULED_OUT, sums * self.spec.steps_per_unit)
            return flagged
        out[:] = 0
        for sensor, term in self.spec.addends:
            selected, table = codes[:, sensor], self.cost_tables.get(sensor)
            if table is None and not term.excludes:
                dither = self.spec.dither and self.spec.dither.get_fraction(phases, term.dither_width)
                term.add_costs(out, selected, dither, int(self.spec.guarded))
                continue
            costs = (
                self._compute_costs(sensor, selected) if table is None else table.take(selected, axis=0, mode="clip")
            )
            out += costs if costs.shape == out.shape else costs.repeat(self.spec.headings, axis=1)
            if term.excludes:
                np.minimum(out, RULED_OUT, out=out)
        return False

    def can_run_segments(self, steps: int) -> bool:
        """Return whether parallel segments are faster for `steps` steps. They need a chain that forgets its start."""
        spec, moves = self.spec, self.spec.moves
        is_supported = isinstance(moves, ChainMoves) and moves.lanes == 1 and moves.accumulates and not spec.flips
        return is_supported and spec.hold_rounds is not None and steps >= WIDTH * _MIN_SEGMENT_STEPS

    def run(self, rows: Rows, codes: np.ndarray, stored: np.ndarray) -> None:
        spec, moves = self.spec, self.spec.moves
        if isinstance(moves, GridMoves):
            tap_rows = np.array([axis.select_rows(codes) for axis in moves.axes])
            mass = moves.floor, moves.lanes, spec.octave_bits, spec.mantissa_logs
            kernels.run_grid(self.words, rows, stored, tap_rows, mass, *self.moves)
        else:
            kernels.run_chain(self.words, rows, stored, *self.moves)


def _build_chain_tables(moves: ChainMoves) -> tuple[Any, ...]:
    targets = np.repeat(np.arange(len(moves.rounds)), moves.rounds)
    order = np.argsort(moves.clocks - moves.starts[targets], kind="stable")
    sources = np.array(moves.sources[order].T, np.uint32, order="C")
    return sources, np.array(moves.costs[order].T, np.int32, order="C"), targets[order].astype(np.uint32)


def _build_grid_tables(moves: GridMoves) -> tuple[Any, ...]:
    shapes = np.array([(axis.count, axis.stride, axis.wraps, axis.first_offset) for axis in moves.axes])
    return shapes, tuple(np.array(axis.costs.swapaxes(1, 2), np.int32, order="C") for axis in moves.axes)


class StatefulSimulator:
    """Simulates a core from reset. Each call continues from the previous state."""

    def __init__(self, datapath: Datapath) -> None:
        self._datapath, spec = datapath, datapath.spec
        self._stored = np.zeros(spec.hypothesis_count, np.int32)
        self._masks = spec.flips and MaskStream(spec.flips)
        self._dither = spec.dither and DitherSimulator(spec.scales, spec.requantizers, spec.dither)
        self._status = StatusSimulator(spec)
        self._started = False

    def __call__(self, inputs: Inputs) -> Answers:
        spec, steps, restart = self._datapath.spec, len(inputs.codes), inputs.restart.copy()
        restart[:1] |= not self._started
        self._started |= steps > 0
        costs, codes = np.empty((steps, spec.hypothesis_count), np.int32), np.asarray(inputs.codes)
        dither_restart = np.zeros_like(restart) if spec.fold else restart
        table_codes, phases = (
            self._dither(codes, dither_restart) if self._dither else (codes, np.empty(steps, np.int32))
        )
        terms = _TermInputs(table_codes, phases)
        rows = Rows(costs, restart, _NO_FLIPS, np.empty(steps, np.int32), np.empty(steps, np.int32))
        error_flags = np.zeros(steps, bool)
        done = self._run_segments(terms, rows, error_flags) if self._datapath.can_run_segments(steps) else 0
        for part in self._iter_chunks(done, steps):
            error_flags[part] = self._run_sequentially(terms, rows, part)
        status = self._status(rows.min_cost, codes, table_codes, restart, error_flags)
        return Answers(costs, rows.best, status, np.broadcast_to(np.int64(spec.max_latency_cycles), steps))

    def _iter_chunks(self, start: int, end: int) -> Iterator[slice]:
        size = max(1, _CHUNK_ENTRIES // len(self._stored))
        return (slice(first, min(first + size, end)) for first in range(start, end, size))

    def _run_sequentially(self, terms: _TermInputs, rows: Rows, part: slice) -> np.ndarray | bool:
        selected = rows.part(part)
        flagged = self._datapath.sum_terms(terms.codes[part], terms.phases[part], selected.costs)
        self._datapath.run(
            selected._replace(masks=self._draw_flip_masks(selected.costs)), terms.codes[part], self._stored
        )
        return flagged

    def _run_segments(self, terms: _TermInputs, rows: Rows, error_flags: np.ndarray) -> int:
        """Simulate `WIDTH` segments speculatively, each from a uniform belief, and return the number of rows done.

        Each segment is then replayed from its true start until the stored costs equal the speculated ones, after which
        the speculation is exact. That usually takes a few dozen steps.
        """
        length = len(error_flags) // WIDTH
        for part in self._iter_chunks(0, length * WIDTH):
            error_flags[part] = self._datapath.sum_terms(terms.codes[part], terms.phases[part], rows.costs[part])
        kernels.run_chain_segments(self._datapath.words, rows.part(slice(length * WIDTH)), *self._datapath.moves)
        for end in range(length, length * WIDTH + 1, length):
            first, size = end - length, _INITIAL_REPLAY_STEPS
            while first < end:
                last = min(first + size, end) - 1
                speculated = rows.costs[last].copy()
                self._run_sequentially(terms, rows, slice(first, last + 1))
                first, size = end if np.array_equal(speculated, self._stored) else last + 1, 2 * size
            self._stored[:] = rows.costs[end - 1]
        return length * WIDTH

    def _draw_flip_masks(self, costs: np.ndarray) -> np.ndarray:
        if not self._masks:
            return _NO_FLIPS
        masks = self._masks.draw_masks(np.zeros(costs.size, bool)).astype(np.int32)
        return masks.reshape(costs.shape) << int(self._datapath.spec.guarded)
