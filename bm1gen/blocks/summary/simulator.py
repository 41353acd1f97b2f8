"""The bit-exact simulator of the summary."""

import numpy as np

from bm1gen.blocks.spec import Answers, Status
from bm1gen.blocks.summary.spec import CELL_FRACTION, GUARD_BITS, SummarySpec
from bm1gen.jit import kernel

_INT64_MAX = np.iinfo(np.int64).max
# The columns of the sums. `_MOMENTS` sums each weight times its distance from the last cell, along x and then y.
_TOTAL, _PEAK, _MOMENTS, _PHASORS = 0, 1, 2, 4


def summarize_answers(spec: SummarySpec, full: Answers) -> Answers:
    values = _summarize_odds(spec, full.values) if spec.odds else _summarize_weights(spec, full.values)
    values[full.status == Status.IMPOSSIBLE] = 0
    return Answers(values, full.best, full.status, full.cycles + spec.added_cycles)


def _summarize_odds(spec: SummarySpec, llrs: np.ndarray) -> np.ndarray:
    assert spec.odds is not None
    magnitudes = np.abs(llrs)
    values = spec.probabilities.take(magnitudes >> spec.odds_shift, mode="clip")
    if spec.odds.infinite is not None:
        values[magnitudes == spec.odds.infinite] = spec.certainty
    return values


def _summarize_weights(spec: SummarySpec, full: np.ndarray) -> np.ndarray:
    sums = _compute_sums(spec, np.ascontiguousarray(full, dtype=np.int64)) >> spec.dropped_bits
    total = sums[:, _TOTAL].clip(min=1)
    columns = [((sums[:, _PEAK] * spec.certainty) // total).clip(min=1)]
    for axis, count in enumerate(spec.shape[:2]):
        columns.append(((count - 1) << CELL_FRACTION) - (sums[:, _MOMENTS + axis] << CELL_FRACTION) // total)
    if spec.headings:
        fraction = spec.value_width - 2
        columns.append(_compute_angle(spec, *((sums[:, _PHASORS:].T << fraction) // total - (1 << fraction))))
    return np.column_stack(columns) * (sums[:, :1] > 0)


def _compute_angle(spec: SummarySpec, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    turn, is_left_half = 1 << spec.value_width + GUARD_BITS, x < 0
    x, y = (np.where(is_left_half, ~component, component) << GUARD_BITS for component in (x, y))
    angle = is_left_half * (turn // 2)
    for step, rotation in enumerate(spec.rotations):
        sign = np.where(y < 0, -1, 1)
        x, y, angle = x + sign * (y >> step), y - sign * (x >> step), angle + sign * rotation
    return angle % turn >> GUARD_BITS


def _compute_sums(spec: SummarySpec, full: np.ndarray) -> np.ndarray:
    if spec.costs:
        factor, fraction = spec.octaves_per_cost
        excluded = _INT64_MAX if spec.costs.infinite is None else spec.costs.infinite
        octaves, mantissas = (factor, fraction - spec.fraction_bits, spec.fraction_bits, excluded), spec.mantissas
        left_shift = spec.weight_width - spec.mantissa_bits
    else:
        octaves, mantissas, left_shift = (-1, 0, 0, 0), np.zeros(0, np.int64), spec.best_bits
    cell = spec.headings or spec.lanes
    row = spec.hypothesis_count // spec.shape[0] if spec.shape else 0
    sums = np.zeros((len(full), _PHASORS + 2), np.int64)
    widths = left_shift, spec.weight_width, spec.jump_bits, spec.jumps, spec.phasor_bits
    _accumulate_weights(full, sums, octaves, mantissas, spec.phasor_table, widths, (spec.lanes, cell, row))
    return sums


@kernel(lambda full, *_: 2 * full.size)
def _accumulate_weights(
    full: np.ndarray,
    sums: np.ndarray,
    octaves: tuple[int, ...],
    mantissas: np.ndarray,
    phasor_table: np.ndarray,
    widths: tuple[int, ...],
    lengths: tuple[int, ...],
) -> None:
    """Fill `sums`. If `mantissas` is empty the values are counts; if `phasor_table` is empty there is no heading."""
    (factor, excess, fraction, excluded), (left_shift, width, jump_bits, jumps, phasor_bits) = octaves, widths
    (lanes, cell_length, row_length), count = lengths, full.shape[1]
    keys, minima = np.empty(count, np.int64), np.empty(-(-count // lanes), np.int64)
    for answer in range(len(full)):
        values = full[answer]
        for index in range(count):  # in two parts, since the full product may overflow
            keys[index] = (values[index] >> excess) * factor + ((values[index] & (1 << excess) - 1) * factor >> excess)
        if lanes == 1:
            minima = keys
        else:
            for group in range(len(minima)):
                minima[group] = keys[group * lanes : (group + 1) * lanes].min()
        total, peak, row, moment_x, moment_y, cosines, sines, cell_offset, row_offset = 0, 0, 0, 0, 0, 0, 0, 0, 0
        # Keys in [`floor`, `ceiling`) have a non-zero weight. The keys of counts are negative.
        reference = minima[0] >> fraction + jump_bits
        floor = reference << fraction + jump_bits if len(mantissas) else -_INT64_MAX
        ceiling = floor + (width << fraction) if len(mantissas) else 0
        for group in range(len(minima)):
            if minima[group] < floor:
                previous, reference = reference, minima[group] >> fraction + jump_bits
                floor = reference << fraction + jump_bits
                ceiling = floor + (width << fraction)
                right_shift = (previous - reference) << jump_bits if previous - reference < jumps else 63
                total, peak, row = total >> right_shift, 0, row >> right_shift
                cosines, sines = cosines >> right_shift, sines >> right_shift
                moment_x, moment_y = moment_x >> right_shift, moment_y >> right_shift
            if row_offset == 0:
                moment_x, row = moment_x + total, 0
            elif cell_offset == 0:
                moment_y += row if len(phasor_table) else row * lanes
            for lane in range(min(lanes, count - group * lanes) if minima[group] < ceiling else 0):
                key, mantissa, right_shift = keys[group * lanes + lane], values[group * lanes + lane], 0
                if len(mantissas):
                    if key >= ceiling or mantissa >= excluded:
                        continue
                    mantissa, right_shift = mantissas[key & (1 << fraction) - 1], (key - floor) >> fraction
                weight = mantissa << left_shift >> right_shift
                total, row, peak = total + weight, row + weight, max(peak, weight)
                if len(phasor_table):
                    cosine, sine = phasor_table[cell_offset + lane, 0], phasor_table[cell_offset + lane, 1]
                    cosines += mantissa * cosine << left_shift >> phasor_bits >> right_shift
                    sines += mantissa * sine << left_shift >> phasor_bits >> right_shift
                else:
                    moment_y += weight * (lanes - 1 - lane)
            cell_offset = cell_offset + lanes if cell_offset + lanes < cell_length else 0
            row_offset = row_offset + lanes if row_offset + lanes < row_length else 0
        sums[answer, _TOTAL], sums[answer, _PEAK] = total, peak
        sums[answer, _MOMENTS], sums[answer, _MOMENTS + 1] = moment_x, moment_y
        sums[answer, _PHASORS], sums[answer, _PHASORS + 1] = cosines, sines
