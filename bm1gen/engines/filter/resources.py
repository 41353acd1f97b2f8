"""The resources of a filter core on an ECP5, without synthesis."""

from bm1gen.blocks.injector.spec import RANDOM_BITS, RATE_BITS
from bm1gen.blocks.packing import to_bits
from bm1gen.blocks.resources import Resources, estimate_adder_luts, estimate_multipliers, estimate_rom, sum_resources
from bm1gen.datapath.estimate import estimate_graph
from bm1gen.engines.filter.spec import FilterSpec


def estimate_filter(spec: FilterSpec) -> Resources:
    summation = spec.fold.estimate_resources(lanes=2) if spec.fold else spec.summation.estimate_resources()
    parts = [summation, estimate_graph(spec.llr_graph), _estimate_curve(spec), _estimate_update(spec)]
    if spec.dither:
        flip_flops = spec.dither.width + (0 if spec.fold else sum(spec.code_widths))
        parts.append(Resources(spec.dither.estimate_resources(spec.requantizers).luts, flip_flops, ()))
    if spec.flips:
        # Each bit has a generator's XORs, a comparator, and a multiplexer for each step's threshold.
        luts = RANDOM_BITS + 4 + RATE_BITS * spec.flips.block
        flip_flops = RANDOM_BITS + 1 + (RATE_BITS + 1) * spec.flips.block
        parts.append(Resources(luts, flip_flops, (), compared_bits=RATE_BITS).multiply(spec.flips.width))
    return sum_resources(parts)


def _estimate_curve(spec: FilterSpec) -> Resources:
    """Return the resources that compute the prediction from the stored word."""
    curve, adder_luts = spec.curve, estimate_adder_luts(spec.max_prediction.bit_length() + 1)
    if curve.has_unit_slopes:
        return Resources(adder_luts + 2 * spec.bits, 0, (estimate_rom(curve.pack_corrections()),))
    tables = [to_bits(table, int(abs(table).max()).bit_length() + 1) for table in (curve.base, curve.slope)]
    base, slope = map(estimate_rom, tables)
    if not curve.offset_bits:
        return Resources(base.luts or 0, 0, ())
    luts = (base.luts or 0) + (slope.luts or 0) + adder_luts + curve.fraction
    return estimate_multipliers(slope.width, curve.offset_bits + 1)._replace(luts=luts)  # both operands are signed


def _estimate_update(spec: FilterSpec) -> Resources:
    """Return the resources that add the evidence, saturate the magnitude and convert it to two's complement."""
    sum_width = max(spec.max_prediction.bit_length() + 1, spec.llr_graph.outputs[0].width) + 1
    # With several overflow bits, a bit of the magnitude has more inputs than one LUT.
    luts_per_bit = 4 + 2 * (sum_width > spec.bits + 1) + 3 * spec.certainty + bool(spec.uncapped_states)
    return Resources(2 * sum_width + luts_per_bit * spec.bits + 4, 2 * (spec.bits + spec.max_latency_cycles), ())
