"""Resource estimates for the ADC wrapper. The constants are fitted to synthesis results."""

import numpy as np

from bm1gen.blocks.converters.banks import Lines, Recoder, Runs, get_lookup_latency, is_varying
from bm1gen.blocks.converters.spec import ConvertedSpec
from bm1gen.blocks.packing import count_tree_levels, to_bits
from bm1gen.blocks.resources import (
    NO_RESOURCES,
    Resources,
    estimate_constant_multiplier,
    estimate_multipliers,
    estimate_rom,
    estimate_table,
)

_BITS_PER_LUT = 3  # of a comparison with a constant, or of a parity


def estimate_converters(spec: ConvertedSpec) -> Resources:
    total, widths = NO_RESOURCES, spec.inner.code_widths
    for recoder in spec.recoders:
        word_width = 1 + max(widths[sensor] for sensor in recoder.sensors)
        padding = Resources(0, word_width * (spec.latency - 1 - recoder.latency), ())
        total = total.add(estimate_recoder(recoder, word_width)).add(padding)
    unconverted = sum(width for sensor, width in enumerate(widths) if sensor not in spec.converted_sensors)
    passthrough_bits = len(widths).bit_length() + 2 if spec.defaults else unconverted
    counter_bits = count_tree_levels(spec.interval or 1) + count_tree_levels(spec.in_flight)
    counter_bits += (spec.hold_rounds or 0).bit_length()
    flip_flops = (passthrough_bits + 1 + spec.keeps_state) * spec.latency + spec.in_flight + counter_bits
    return total.add(Resources(10 + 3 * counter_bits + spec.in_flight, flip_flops, ()))


def estimate_recoder(recoder: Recoder, word_width: int) -> Resources:
    """Return the resources of `recoder`, whose output has `word_width` bits."""
    code_width, stored = int(recoder.count.max()).bit_length(), recoder.stored_directory
    delayed_bits = sum(int(stored[name].max()).bit_length() for name in ("missing", "bank") if name in stored)
    has_passthrough = recoder.bank.max() == len(recoder.banks)
    delayed_bits += word_width if has_passthrough else 1
    luts = word_width * len(recoder.banks) + (code_width if "count" in stored else 0)
    total = Resources(luts, code_width * (1 + recoder.directory_latency) + delayed_bits * recoder.bank_latency, ())
    if stored:
        bits = np.hstack([to_bits(column, int(column.max()).bit_length()) for column in stored.values()])
        total = total.add(Resources(0, bits.shape[1], (estimate_rom(bits),)))
    input_width = count_tree_levels(int(recoder.count.max()))
    for bank in recoder.banks:
        total = total.add(_estimate_lines(bank, input_width) if isinstance(bank, Lines) else _estimate_runs(bank))
        total = total.add(Resources(0, word_width * (recoder.bank_latency - bank.latency), ()))
    return total


def _estimate_lines(bank: Lines, code_width: int) -> Resources:
    width = bank.product_width
    if bank.is_one_line:
        line = estimate_constant_multiplier(code_width, int(bank.slope[0]), width, int(bank.offset[0]), bank.shift)
        return line.add(Resources(2 * code_width // _BITS_PER_LUT, 2 * bank.latency, ()))
    columns = [column for column in (bank.below, bank.above, bank.mask) if is_varying(column)]
    delayed_bits = 2 + sum(int(column.max()).bit_length() for column in columns)
    flip_flops = 5 * width - bank.shift + delayed_bits * bank.latency
    logic = Resources(2 * code_width + 2 * width, flip_flops, (), compared_bits=2 * code_width)
    return logic.add(estimate_multipliers(code_width, int(bank.slope.max()).bit_length()))


def _estimate_runs(bank: Runs) -> Resources:
    key_width, word_width = count_tree_levels(bank.key_count), int(bank.run_words.max()).bit_length()
    if bank.method == "table":
        return estimate_table(bank.table).add(Resources(0, word_width * (bank.latency - 1), ()))
    if bank.method == "compare":
        changes = int(to_bits(bank.run_words[1:] ^ bank.run_words[:-1], word_width).sum())
        compared_bits = sum(key_width - (start & -start).bit_length() for start in bank.starts[1:].tolist())
        return Resources(
            (compared_bits + changes) // _BITS_PER_LUT + len(bank.starts), len(bank.starts) + word_width, ()
        )
    total = estimate_table(bank.leaves)
    for depth, starts in enumerate(bank.levels):
        latency = get_lookup_latency(len(starts))
        step = Resources(
            key_width, (key_width + depth) * (latency + 1) + key_width * (latency - 1), (), compared_bits=key_width
        )
        total = total.add(step).add(estimate_table(starts))
    return total
