"""Choosing a tracker's input codes, and the smallest term for each sensor."""

from functools import partial

import numpy as np
from msgspec.structs import replace

from bm1gen.blocks.dither.spec import Requantizer, subdivide_scale
from bm1gen.engines.bias import build_requantizer, derive_fraction_bits, derive_table_resolution
from bm1gen.engines.validation import ValidationSuite
from bm1gen.errors import add_error_context
from bm1gen.evidence.lower import choose_computed_term, lower_computed_terms
from bm1gen.evidence.quantization import Quantization
from bm1gen.evidence.table import TableTerm
from bm1gen.evidence.term import Layout, Term
from bm1gen.fpga.board import Board
from bm1gen.fpga.estimate import estimate_size
from bm1gen.limits import check_limit
from bm1gen.model.input_scales import SAFE_LEVELS_PER_SIGMA, Resolution, choose_input_scale
from bm1gen.model.model import Model
from bm1gen.model.scales import Scale
from bm1gen.model.sensors import Gaussian, Sensor

_INPUT_BITS, _MAX_INPUT_BITS = 12, 16
_CURVE_ENTRIES_PER_SIGMA = 16
_MAX_MEAN_RESOLUTION = 1 << 14


def choose_sensor_scales(suite: ValidationSuite, extra_bits: int, bias: float) -> tuple[Scale, ...]:
    """Return each sensor's input scale, with a quantization bias below `bias` nats."""
    resolution = Resolution(
        SAFE_LEVELS_PER_SIGMA << extra_bits, 1 / (32 << extra_bits), min(_INPUT_BITS + extra_bits, _MAX_INPUT_BITS)
    )
    scales = []
    for name, sensor in zip(suite.model.sensor_inputs, suite.coded_sensors[: len(suite.model.evidence)], strict=False):
        with add_error_context(f"sensor {sensor.name!r}"):
            scale = choose_input_scale(sensor, resolution, name in suite.integer_inputs, suite.converters.get(name))
        scales.append(subdivide_scale(scale, derive_fraction_bits(sensor, scale, bias, name in suite.converters)))
    return tuple(scales)


def build_fold_requantizers(
    model: Model, scales: tuple[Scale, ...], step: float, extra_bits: int, bias: float
) -> tuple[Requantizer, ...]:
    """Return one for each sensor that a fold can only tabulate, and whose codes are finer than a table needs."""
    requantizers = (
        _build_table_requantizer(index, sensor, scales[index], extra_bits, bias)
        for index, sensor in enumerate(model.evidence)
        if not lower_computed_terms(sensor, scales[index], Quantization(step, is_shared=True))
    )
    return tuple(filter(None, requantizers))


def _build_table_requantizer(
    index: int, sensor: Sensor, scale: Scale, extra_bits: int, bias: float
) -> Requantizer | None:
    return build_requantizer(
        index, sensor, scale, max(SAFE_LEVELS_PER_SIGMA, derive_table_resolution(bias)) * 2**extra_bits
    )


def collapse_headings(model: Model, values: np.ndarray) -> np.ndarray:
    """Return `values`, whose last axis is hypotheses, with one entry per position if all headings are equal."""
    headings = max(1, model.grid.heading) if model.grid else 1
    by_position = values.reshape(*values.shape[:-1], -1, headings)
    return by_position[..., 0] if (by_position == by_position[..., :1]).all() else values


def build_sensor_term(
    suite: ValidationSuite,
    index: int,
    scale: Scale,
    step: float,
    bits: int,
    extra_bits: int,
    bias: float,
    lanes: int,
    board: Board | None,
) -> tuple[Term, Requantizer | None]:
    """Return the smallest term for that sensor; and for a table on fewer codes than `scale`, its requantizer."""
    model, sensor = suite.model, suite.model.sensors[index]
    if isinstance(sensor, Gaussian):
        mean, sigma = collapse_headings(model, np.array([sensor.mean, sensor.sigma]))
        sensor = replace(sensor, mean=mean, sigma=sigma)
    lanes = lanes if sensor.hypothesis_count == model.hypothesis_count else 1
    entries_per_sigma = max(_CURVE_ENTRIES_PER_SIGMA, derive_table_resolution(bias)) * 2**extra_bits
    quantization = Quantization(
        step,
        bits,
        is_shared=suite.headroom and not model.grid,  # a retrained chain may have a sigma for each state
        dithered_resolution=(entries_per_sigma, np.clip(4 / bias, 1, _MAX_MEAN_RESOLUTION)),
    )
    requantizer = _build_table_requantizer(index, sensor, scale, extra_bits, bias)
    table_scale = requantizer.get_output_scale(scale) if requantizer else scale
    layout, get_size = Layout(lanes, holds_codes=True), partial(estimate_size, board=board)
    choice = choose_computed_term(sensor, scale, quantization, layout, get_size, table_scale.count)
    if choice and choice.gain > 1:
        return choice.term, None
    check_limit("table entries", sensor.hypothesis_count * table_scale.count * len(model.evidence))
    logs = sensor.compute_log_table(table_scale)
    logs = logs if isinstance(sensor, Gaussian) else collapse_headings(model, logs)
    return TableTerm.from_logs(logs, step, bits), requantizer
