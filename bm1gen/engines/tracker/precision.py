"""The precision that a tracker's model needs, and the order in which others are tried."""

import math
from collections.abc import Iterator

from bm1gen.engines.options import Options
from bm1gen.engines.tracker.dead_band import derive_max_spacing, derive_max_step
from bm1gen.engines.tracker.grid import MANTISSA_BITS
from bm1gen.engines.tracker.lower import Precision, get_max_term_bits, is_positive
from bm1gen.engines.validation import ValidationSuite
from bm1gen.model.model import Model

_MAX_GRID_OCTAVE_BITS = 13  # a grid has dozens of log-sum units, and a chain one
_MAX_TABLE_BITS = 7
_TERM_RANGE_BITS = 10  # so that a term holds 1,024 factors of two
_GUARDED_RANGE_BITS = 5  # a chain with zeros has no floor, so its beliefs need range more than resolution
_BELIEF_RANGE_BITS = 7
_MIN_BIAS = 1e-5  # nats
_INPUT_REFINEMENTS = 4


def derive_precision(suite: ValidationSuite, options: Options, fold: bool) -> Precision:
    """Return the precision at which neither bias nor the dead band misleads, as far as a cost's width allows."""
    model = suite.model
    max_bits = get_max_term_bits(model) - _TERM_RANGE_BITS
    if model.motion:
        max_bits = min(max_bits, _MAX_GRID_OCTAVE_BITS)
    elif not is_positive(model):
        max_bits -= _GUARDED_RANGE_BITS
    if options.bits is not None:
        max_bits = min(max_bits, options.bits - _BELIEF_RANGE_BITS)
    required_bits = _count_octave_bits(min(derive_max_step(model), suite.bias_tolerance))
    octave_bits = max(min(required_bits, max_bits), _get_min_octave_bits(options))
    bias = max(suite.bias_tolerance, _MIN_BIAS)
    table_bits = min(octave_bits, _derive_table_bits(model, options))
    return Precision(octave_bits, table_bits, 0, options.bits, fold, bias)


def generate_refined_precisions(start: Precision, has_headroom: bool) -> Iterator[Precision]:
    """Yield `start`, and then halve its step and its inputs' levels in turn.

    With `has_headroom` all are one bit finer: a retrained chain may have more near ties, whose labels count.
    """
    refinements = [(inputs + extra, inputs) for inputs in range(_INPUT_REFINEMENTS) for extra in (0, 1)]
    if has_headroom:
        refinements = [(extra_bits + 1, inputs + 1) for extra_bits, inputs in refinements]
    if start.bits is not None:  # a given width trades rounding against range
        refinements += [(-fewer, 0) for fewer in range(1, start.octave_bits - MANTISSA_BITS + 1)]
    for extra_bits, inputs in refinements:
        octave_bits = start.octave_bits + extra_bits
        table_bits = min(octave_bits, start.table_bits + max(extra_bits + 1, 0) // 2, _MAX_TABLE_BITS)
        yield start._replace(
            octave_bits=octave_bits, table_bits=table_bits, extra_input_bits=inputs, bias=start.bias / 2**extra_bits
        )


def generate_coarser_precisions(options: Options, start: Precision) -> Iterator[Precision]:
    """Yield `start`, and then ever smaller designs for a chip that it does not fit, down to what the goal needs."""
    min_bits = _get_min_octave_bits(options)
    for octave_bits in range(start.octave_bits, min_bits - 1, -1):
        bias = max(start.bias, math.log(2) / (1 << octave_bits))
        yield start._replace(octave_bits=octave_bits, table_bits=min(start.table_bits, octave_bits), bias=bias)
    yield start._replace(octave_bits=min_bits, table_bits=min(start.table_bits, min_bits), bias=math.inf)


def _count_octave_bits(step: float) -> int:
    """Return the bits to a factor of two for a unit of at most `step` nats."""
    return math.ceil(math.log2(math.log(2) / min(max(step, 1e-300), 1)))


def _get_min_octave_bits(options: Options) -> int:
    return max(_count_octave_bits(options.accuracy), MANTISSA_BITS)


def _derive_table_bits(model: Model, options: Options) -> int:
    spacing = min(derive_max_spacing(model), 2 * options.accuracy)
    return min(max(_count_octave_bits(spacing), MANTISSA_BITS), _MAX_TABLE_BITS)
