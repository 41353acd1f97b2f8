"""A control's input codes, and their rounding to the rows of its tap tables."""

import math

from bm1gen.blocks.dither.spec import Requantizer, subdivide_scale
from bm1gen.blocks.packing import count_tree_levels
from bm1gen.model.grid import Grid
from bm1gen.model.motion import Motion
from bm1gen.model.scales import Levels, Scale

_MIN_ROWS_PER_CELL, _MAX_ROWS_PER_CELL = 24, 250
_ROWS_PER_DRIFT = 2  # a kernel's tails change with the shift on the scale of the drift
_MAX_ROW_BITS, _MAX_HEADING_ROW_BITS = 12, 10  # on each side of zero; a heading multiplies the rows
_MAX_INPUT_BITS = 20


def build_control_input(
    motion: Motion, grid: Grid, key: str, sensor: int, extra_row_bits: int
) -> tuple[Scale, Requantizer]:
    """The rows run from minus the reach to the reach, with one more at each end for whatever is beyond it.

    A turn's codes go once round the circle, so that -354 degrees is 6 degrees.
    """
    cell, reach = motion.get_cell_size(key, grid), motion.get_reach(key, grid)
    axes = [2] if key == "turn" else [0, 1]
    reach = min(reach, 180) if key == "turn" else reach
    drift = max(motion.get_drifts(grid)[axes].min(), _ROWS_PER_DRIFT / _MAX_ROWS_PER_CELL)
    required_rows = math.ceil(reach / cell * max(_MIN_ROWS_PER_CELL, _ROWS_PER_DRIFT / drift) * 2**extra_row_bits)
    max_row_bits = _MAX_HEADING_ROW_BITS if grid.heading else _MAX_ROW_BITS
    side_count = (1 << min(count_tree_levels(required_rows + 2), max_row_bits)) - 2
    row_count, offset = 2 * side_count + 3, 0
    scale = Levels(-reach / side_count * (side_count + 1), reach / side_count, row_count)
    if key == "turn":
        half_count = min(math.floor(180 * side_count / reach), 1 << _MAX_INPUT_BITS - 2)
        scale, offset = Levels(-180, 180 / half_count, 2 * half_count, wrap=True), half_count - side_count - 1
    required_bits = math.ceil(math.log2(scale.step / cell / _derive_resolution(motion, grid, axes)))
    fraction_bits = max(1, min(required_bits, _MAX_INPUT_BITS - scale.count.bit_length()))
    return subdivide_scale(scale, fraction_bits), Requantizer(sensor, fraction_bits, row_count, offset)


def _derive_resolution(motion: Motion, grid: Grid, axes: list[int]) -> float:
    """Return a step, in cells, whose rounding moves a belief by under 1/16 of the axis before drift has spread it."""
    resolution = min(motion.get_drift_variance(grid, axis) / (8 * grid.shape[axis]) for axis in axes)
    return max(resolution, 2.0**-_MAX_INPUT_BITS)
