"""The dither counter and the requantizers in gateware."""

from collections.abc import Sequence

from amaranth.hdl import Module, Mux, Signal, Value
from amaranth.lib.data import View

from bm1gen.blocks.dither.spec import DitherCounter, Requantizer
from bm1gen.blocks.pipeline import compare_ge
from bm1gen.model.scales import Scale


def add_dither_counter(m: Module, counter: DitherCounter, advance: Value, restart: Value) -> Value:
    """Return the phase register. It holds `counter.start` after a reset, and after `advance` with `restart`."""
    phase = Signal(counter.width, name="dither_phase", init=counter.start)
    with m.If(advance):
        m.d.sync += phase.eq(Mux(restart, counter.start, phase + counter.increment))
    return phase


def get_dither(phase: Value, fraction_bits: int) -> Value:
    return phase[len(phase) - fraction_bits :]


def requantize(requantizer: Requantizer, code: Value, input_count: int, phase: Value) -> Value:
    """Return `Requantizer.requantize` as combinational logic."""
    count, offset, fraction_bits = requantizer.count, requantizer.offset, requantizer.fraction_bits
    rounded = (code + get_dither(phase, fraction_bits))[fraction_bits:]
    if requantizer.wraps:
        rounded = rounded[: count.bit_length() - 1]
    elif offset > 0:
        inside = Mux(compare_ge(rounded, offset + count), count - 1, rounded - offset)
        rounded = Mux(compare_ge(rounded, offset), inside, 0)
    elif offset:
        rounded = rounded - offset
    return Mux(compare_ge(code, input_count), count, rounded)[: count.bit_length()]


def requantize_beat(
    beat: View, requantizers: Sequence[Requantizer], scales: Sequence[Scale], phase: Value, width: int
) -> Value:
    """Return the code of `beat`, requantized if its sensor has a requantizer, and saturated to `width` bits."""
    code = Mux(beat.code[width:].any(), (1 << width) - 1, beat.code) if len(beat.code) > width else beat.code
    for item in requantizers:
        code = Mux(beat.sensor == item.sensor, requantize(item, beat.code, scales[item.sensor].count, phase), code)
    return code
