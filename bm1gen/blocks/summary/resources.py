"""Resource estimates for the summary wrapper. The constants are fitted to synthesis results."""

from bm1gen.blocks.packing import count_tree_levels
from bm1gen.blocks.resources import Resources, estimate_constant_multiplier, estimate_multipliers, estimate_table
from bm1gen.blocks.summary.spec import GUARD_BITS, SummarySpec, partition_steps

_SHIFTER_LUTS_PER_BIT = 0.55  # per bit of the shift amount
_RESCALE_LUTS_PER_BIT = 0.5  # per jump
_DIVIDER_LUTS_PER_BIT = 2.2


def estimate_summary(spec: SummarySpec) -> Resources:
    tag_bits, output_bits = count_tree_levels(spec.hypothesis_count) + 2, spec.value_count * spec.value_width
    width = spec.inner.value_width
    gearbox_luts = round(0.75 * (spec.clocks_per_beat - 1) * spec.lanes * width)
    total = Resources(10 + gearbox_luts + output_bits, spec.latency + output_bits + tag_bits, ())
    if spec.odds:
        lookup = Resources(2 * width + 10, width + 10 + 3 * tag_bits, ())
        return total.add(estimate_table(spec.probabilities)).add(lookup)
    total = total.add(_estimate_weights(spec)).add(_estimate_sums(spec)).add(_estimate_dividers(spec, tag_bits))
    if spec.headings:
        total = total.add(_estimate_heading(spec, tag_bits))
    return total.add(Resources(0, tag_bits * -(-spec.sums_stage // spec.answer_interval), ()))


def _estimate_weights(spec: SummarySpec) -> Resources:
    lanes, width = spec.lanes, spec.inner.value_width
    if spec.costs is None:
        return Resources(2 * width * lanes, width * lanes * (2 + spec.phasor_latency), (), compared_bits=width * lanes)
    factor, factor_fraction = spec.octaves_per_cost
    product_width = width + factor.bit_length()
    key_width, shift_width = product_width - factor_fraction + spec.fraction_bits, count_tree_levels(spec.weight_width)
    octave_bits = max(0, product_width - factor_fraction)
    scaler = estimate_constant_multiplier(width, factor, product_width, 0, factor_fraction - spec.fraction_bits)
    minimum = Resources(2 * key_width, width + key_width * (count_tree_levels(lanes) + 2), (), compared_bits=key_width)
    luts = octave_bits + spec.mantissa_bits + _estimate_shifter_luts(spec.weight_width)
    flip_flops = octave_bits + (spec.mantissa_bits + shift_width) * (1 + spec.phasor_latency) + spec.weight_width
    exponential = estimate_table(spec.mantissas).add(Resources(luts, flip_flops, ()))
    total = scaler.add(minimum).multiply(lanes).add(exponential.multiply(lanes + 1 if lanes > 1 else 1))
    return total.add(Resources(octave_bits, 2 * octave_bits + 20, ()))


def _estimate_shifter_luts(width: int) -> int:
    return round(_SHIFTER_LUTS_PER_BIT * count_tree_levels(width) * width)


def _estimate_sums(spec: SummarySpec) -> Resources:
    tree_count = 3 if spec.headings else 2 if spec.shape else 1
    tree_bits = (spec.lanes - 1) * tree_count * (spec.weight_width + 2)
    sum_bits = spec.sum_width * (3 if spec.headings else 1)
    if spec.shape:
        sum_bits += spec.weight_width + count_tree_levels(spec.hypothesis_count // spec.shape[0])
        sum_bits += sum(spec.sum_width + count_tree_levels(count) for count in spec.shape[:2])
    counter_bits = 2 * spec.cell_bits + 3 * count_tree_levels(spec.headings)
    luts_per_sum_bit = (1.5 if spec.shape else 1) + _RESCALE_LUTS_PER_BIT * spec.jumps
    luts = tree_bits + round(sum_bits * luts_per_sum_bit) + counter_bits
    return Resources(luts, tree_bits + sum_bits + spec.weight_width + counter_bits + spec.sums_stage, ())


def _estimate_dividers(spec: SummarySpec, tag_bits: int) -> Resources:
    count, width = spec.value_count + (1 if spec.headings else 0), spec.sum_width - spec.dropped_bits
    unit_count = len(partition_steps(spec.value_width, spec.answer_interval))  # 0 if fully unrolled
    luts = round(count * (_DIVIDER_LUTS_PER_BIT + (1 if unit_count else 0)) * width)
    quotient_bits = spec.value_width if unit_count else spec.value_width // 2
    flip_flops = width + tag_bits + count * (width + quotient_bits)
    return Resources(luts, flip_flops, ()).multiply(unit_count or spec.value_width)


def _estimate_heading(spec: SummarySpec, tag_bits: int) -> Resources:
    factor_bits = spec.mantissa_bits if spec.costs else spec.inner.value_width
    shifter_luts = _estimate_shifter_luts(spec.weight_width) if spec.costs else 0
    table = estimate_table(spec.phasor_table[:: spec.lanes, 0])
    phasor = estimate_multipliers(factor_bits, spec.phasor_bits + 1).add(table)
    phasor = phasor.add(Resources(shifter_luts, 2 * (factor_bits + spec.phasor_bits) + spec.weight_width, ()))
    width, unit_count = spec.value_width + GUARD_BITS, len(partition_steps(len(spec.rotations), spec.answer_interval))
    cordic = Resources(width * (16 if unit_count else 6), 3 * width + 3 * spec.value_width + tag_bits, ())
    return phasor.multiply(2 * spec.lanes).add(cordic.multiply(unit_count or len(spec.rotations)))
