"""Selection of the smallest datapath that maps every ADC code to its word."""

import math
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from itertools import count

import numpy as np

from bm1gen.blocks.converters.banks import Lines, Recoder, Runs
from bm1gen.blocks.converters.machine import Converted
from bm1gen.blocks.converters.mappings import Mapping
from bm1gen.blocks.converters.resources import estimate_recoder
from bm1gen.blocks.flags.hold import FlagHold
from bm1gen.blocks.packing import count_tree_levels, to_signed_digits
from bm1gen.blocks.resources import Resources
from bm1gen.blocks.spec import Spec
from bm1gen.limits import check_limit
from bm1gen.model.scales import Levels

Size = Callable[[Resources], float]
Line = dict[str, int]  # one sensor's entries of `Lines`, with its own shift

_MAX_COMPARATORS, _MAX_TABLE_DEPTH = 64, 1 << 16
_MAX_PRODUCT_WIDTH = 61  # so that the simulator's product fits in 64 bits
_EXTRA_SLOPE_BITS = 2  # a slope with this many more bits may need fewer additions


def add_converters(inner: Spec, mappings: dict[int, Mapping], size: Size, hold: FlagHold) -> Converted:
    """Wrap `inner` with recoders for `mappings`, keyed by sensor index. Equal mappings should be one object."""
    scales = tuple(mappings[s].levels if s in mappings else scale for s, scale in enumerate(inner.scales))
    check_limit("runs of converter codes", sum(len(mapping.runs[0]) for mapping in set(mappings.values())))
    if inner.default_codes is None:
        recoders = tuple(_choose_recoder(inner, [sensor], mappings, size) for sensor in mappings)
        return Converted(scales, inner, recoders, (), hold.rounds, hold.witness_count)
    default_codes = inner.default_codes.tolist()
    for sensor, mapping in mappings.items():
        code = mapping.find_code(default_codes[sensor])
        default_codes[sensor] = mapping.levels.count + 1 if code is None else code
    recoder = _choose_recoder(inner, range(len(scales)), mappings, size)
    return Converted(scales, inner, (recoder,), tuple(default_codes), hold.rounds, hold.witness_count)


def _choose_recoder(inner: Spec, sensors: Sequence[int], mappings: dict[int, Mapping], size: Size) -> Recoder:
    sensor_mappings = [mappings.get(sensor) for sensor in sensors]
    pairs = [(mapping, inner.scales[sensor].count) for sensor, mapping in zip(sensors, sensor_mappings, strict=True)]
    counts = [mapping.levels.count if mapping else inner_count for mapping, inner_count in pairs]
    missing = [mapping.missing if mapping else inner_count << 1 for mapping, inner_count in pairs]
    word_width = 1 + max(inner.scales[sensor].count for sensor in sensors).bit_length()
    distinct = list(dict.fromkeys(filter(None, sensor_mappings)))
    lines = {mapping: line for mapping in distinct if (line := _fit_line(mapping))}

    def generate_recoders() -> Iterator[Recoder]:
        width = sum(max((line[key] for line in lines.values()), default=0) for key in ("shift", "integer_bits"))
        for linear in [lines, {}] if 0 < width <= _MAX_PRODUCT_WIDTH else [{}]:
            line_banks = (_make_lines_bank(sensor_mappings, linear),) if linear else ()
            nonlinear = [mapping for mapping in distinct if mapping not in linear]
            run_kinds = {mapping: kind for kind, mapping in enumerate(nonlinear)}
            choices = [line_banks]
            if run_kinds:
                choices = [(*line_banks, runs) for runs in _generate_runs_banks(sensor_mappings, run_kinds)]
            for banks in choices:
                bank_indices = dict.fromkeys(linear, 0) | dict.fromkeys(nonlinear, len(line_banks))
                bank = [bank_indices[mapping] if mapping else len(banks) for mapping in sensor_mappings]
                yield Recoder(np.array(sensors), np.array(counts), np.array(missing), np.array(bank), banks)

    return min(generate_recoders(), key=lambda recoder: size(estimate_recoder(recoder, word_width)))


def _generate_runs_banks(sensor_mappings: list[Mapping | None], kinds: dict[Mapping, int]) -> Iterator[Runs]:
    bits = count_tree_levels(max(mapping.levels.count for mapping in kinds))
    starts = np.concatenate([mapping.runs[0] + (kind << bits) for mapping, kind in kinds.items()])
    words = np.concatenate([mapping.runs[1] for mapping in kinds])
    kind = np.array([kinds.get(mapping, 0) if mapping else 0 for mapping in sensor_mappings])
    if len(starts) <= _MAX_COMPARATORS:
        yield Runs(kind, starts, words, bits, "compare")
    yield Runs(kind, starts, words, bits, "search")
    if len(kinds) << bits <= _MAX_TABLE_DEPTH:
        yield Runs(kind, starts, words, bits, "table")


def _make_lines_bank(sensor_mappings: list[Mapping | None], lines: dict[Mapping, Line]) -> Lines:
    """A sensor of another bank repeats the first line, so that it makes no column vary."""
    first, shift = next(iter(lines.values())), max(line["shift"] for line in lines.values())
    rows = [lines.get(mapping, first) if mapping else first for mapping in sensor_mappings]
    columns = {name: np.array([row[name] for row in rows]) for name in first if name != "integer_bits"}
    shifts, wraps, ones = shift - columns.pop("shift"), columns.pop("wraps"), int(columns["mask"].max())
    columns["mask"] = np.where(wraps, columns["mask"], ones)
    columns["slope"] <<= shifts
    columns["offset"] = columns["offset"] << shifts & (ones + 1 << shift) - 1
    return Lines(**columns, shift=shift)


def _fit_line(mapping: Mapping) -> Line | None:
    """Return a line that is exact at both ends of every interior run, and so at every code between, or None."""
    (starts, words), scale = mapping.runs, mapping.scale
    if not isinstance(scale, Levels) or mapping.preparation.x or len(starts) < 3 or (words[1:-1] & 1).any():
        return None
    first_codes, last_codes, values = starts[1:-1], starts[2:] - 1, words[1:-1] >> 1
    mask = (1 << count_tree_levels(scale.count)) - 1
    if scale.wrap and scale.count == mask + 1:
        values = values[0] + np.r_[0, (np.diff(values) & mask).cumsum()]
    ratio, candidates = Fraction(mapping.levels.step) / Fraction(scale.step), []
    integer_bits = max(int(values.max()) + 1, math.ceil(ratio * mapping.levels.count), mask).bit_length()
    for shift in count():
        if shift + integer_bits > _MAX_PRODUCT_WIDTH or (candidates and shift > candidates[0][0] + _EXTRA_SLOPE_BITS):
            break
        nearest = math.floor(ratio * (1 << shift))
        for slope in range(max(1, nearest - 2), nearest + 4):
            minimum = int(((values << shift) - slope * first_codes).max())
            maximum = int(((values + 1 << shift) - 1 - slope * last_codes).min())
            if minimum <= maximum:
                candidates.append((shift, slope, _choose_offset(minimum, maximum)))
    if not candidates:
        return None
    shift, slope, offset = min(candidates, key=lambda line: len(to_signed_digits(line[1])) + bool(line[2]))
    ends = {"low": int(starts[1]), "high": int(starts[-1]), "below": int(words[0]), "above": int(words[-1])}
    widths = {"mask": max(1, mask), "shift": shift, "integer_bits": integer_bits, "wraps": scale.wrap}
    return ends | widths | {"slope": slope, "offset": offset}


def _choose_offset(minimum: int, maximum: int) -> int:
    """Return the integer in [`minimum`, `maximum`] with the most trailing zeros."""
    if minimum <= 0 <= maximum:
        return 0
    zeros = (minimum - 1 ^ maximum).bit_length() - 1
    return maximum >> zeros << zeros
