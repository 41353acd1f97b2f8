"""The fast simulator of the stochastic filter, which processes one time step at a time."""

from functools import partial

import numpy as np

from bm1gen.blocks.spec import Answers, Inputs
from bm1gen.engines.stochastic.intrinsics import STRIDE
from bm1gen.engines.stochastic.regeneration import rescale_counts
from bm1gen.engines.stochastic.simulator import (
    FaultHooks,
    MatrixRunner,
    compute_statuses,
    find_impossible,
    get_max_cycles,
)
from bm1gen.engines.stochastic.spec import StochasticSpec
from bm1gen.jit import kernel


class FilterSimulator:
    """Stateful simulator. Starts in the gateware's reset state; each call continues from the previous one."""

    def __init__(self, spec: StochasticSpec, faults: FaultHooks) -> None:
        assert spec.filtering is not None
        self._spec, self._filtering, self._runner = spec, spec.filtering, MatrixRunner(spec, faults)
        self._belief: np.ndarray | None = None  # each row's prior stream ID; None selects the stored prior
        self._hold_counter = self._surprise = 0

    def __call__(self, inputs: Inputs) -> Answers:
        spec, filtering, runner = self._spec, self._filtering, self._runner
        codes = inputs.codes
        indices = spec.get_table_indices(codes)
        impossible = find_impossible(spec, codes)
        sensor_indices = np.ascontiguousarray(indices[:, : len(spec.scales)])  # without the stored prior
        max_cycles = get_max_cycles(spec, impossible)
        (x_bounds, y_bounds), saturated = self._select_bounds(codes)
        counts = np.zeros((len(codes), spec.hypothesis_count), np.int32)
        lengths, reliable = np.zeros(len(codes), np.int64), np.zeros(len(codes), bool)

        for step in range(len(codes)):
            if inputs.restart[step]:
                self._belief, self._hold_counter = None, 0
            batch, untracked = slice(step, step + 1), self._belief is None
            if untracked:
                run = runner.run(indices[batch], max_cycles[batch])
            else:
                predict = partial(self._predict_streams, x_bounds[step], y_bounds[step])
                run = runner.run(sensor_indices[batch], max_cycles[batch], gates=predict)
            counts[step], lengths[step] = run.counts[0], run.lengths[0]
            likelihood_length, posterior_length = (count.bit_length() for count in run.active_cycles[0].tolist())
            excess = likelihood_length - posterior_length - filtering.surprise_allowance
            self._surprise = 0 if untracked else max(0, self._surprise + excess)
            tracking = untracked or not (saturated[step] or self._surprise > filtering.max_surprise)
            if run.resolved[0] and not impossible[step] and tracking:
                values = rescale_counts(counts[step], int(counts[step].max()).bit_length(), spec.prior_bits)
                reliable[step] = not self._hold_counter
                self._belief = runner.bank.prior_stream_ids[values]
                self._hold_counter = max(0, self._hold_counter - 1)
            else:
                self._belief, self._hold_counter = None, filtering.flag_hold_steps
        status = compute_statuses(impossible, reliable)
        return Answers(counts, counts.argmax(axis=1), status, lengths + spec.overhead_cycles)

    def _select_bounds(self, codes: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
        """Return each axis's bound stream IDs per step, after a leading 0, and the steps with a saturated control."""
        bounds, saturated = [], np.zeros(len(codes), bool)
        for axis, stream_ids in zip(self._filtering.axes, self._runner.bank.bound_stream_ids, strict=True):
            control_codes = np.zeros(len(codes), int)
            if axis.control is not None:
                control_codes = codes[:, axis.control].clip(max=len(stream_ids) - 1)
                saturated |= (control_codes == 0) | (control_codes == len(stream_ids) - 2)
            bounds.append(np.pad(stream_ids, [(0, 0), (1, 0)])[control_codes])
        return bounds, saturated

    def _predict_streams(self, x_bounds: np.ndarray, y_bounds: np.ndarray, streams: np.ndarray) -> np.ndarray:
        assert self._belief is not None
        x, y = self._filtering.axes
        shape, min_offsets = (x.count, y.count), (x.min_offset, y.min_offset)
        return _shift_streams(streams, self._belief, shape, min_offsets, x_bounds, y_bounds)


@kernel(lambda streams, belief, *_: 4 * len(streams) * len(belief) * STRIDE)
def _shift_streams(
    streams: np.ndarray,
    belief: np.ndarray,
    shape: tuple[int, int],
    min_offsets: tuple[int, int],
    x_bounds: np.ndarray,
    y_bounds: np.ndarray,
) -> np.ndarray:
    """Return each row's prior stream after motion, shape (strides, rows, STRIDE). Mass leaving the grid is dropped."""
    width, height = shape
    shifted = np.zeros((len(streams), width * height, STRIDE), np.uint64)
    selected, after_x = np.empty(STRIDE, np.uint64), np.empty((width * height, STRIDE), np.uint64)
    nonzero = np.zeros(width * height, np.bool_)
    for stride in range(len(streams)):
        inputs, outputs = streams[stride], shifted[stride]
        after_x[:] = 0
        for move in range(len(x_bounds) - 1):
            offset = (min_offsets[0] + move) * height
            for block in range(STRIDE):
                selected[block] = inputs[x_bounds[move + 1], block] & ~inputs[x_bounds[move], block]
            for row in range(max(0, -offset), min(len(belief), len(belief) - offset)):
                source = belief[row]
                if source:
                    nonzero[row + offset] = True
                    for block in range(STRIDE):
                        after_x[row + offset, block] |= inputs[source, block] & selected[block]
        for move in range(len(y_bounds) - 1):
            offset = min_offsets[1] + move
            for block in range(STRIDE):
                selected[block] = inputs[y_bounds[move + 1], block] & ~inputs[y_bounds[move], block]
            for start in range(0, len(belief), height):
                for row in range(start + max(0, -offset), start + min(height, height - offset)):
                    if nonzero[row]:
                        for block in range(STRIDE):
                            outputs[row + offset, block] |= after_x[row, block] & selected[block]
    return shifted
