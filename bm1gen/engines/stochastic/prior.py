"""Gateware that regenerates a prior from counts: one register per row, loaded during readout, and its stream."""

from collections.abc import Sequence

from amaranth.hdl import Cat, Const, Module, Mux, Value, ValueLike

from bm1gen.blocks.pipeline import delay_signal
from bm1gen.engines.stochastic.cells import BitPlaneCells


def shift_registers(registers: Sequence[ValueLike], incoming: Sequence[ValueLike]) -> list:
    """Return statements that shift `registers` towards index 0 and append `incoming`."""
    next_values = [*registers[len(incoming) :], *incoming]
    return [Value.cast(register).eq(value) for register, value in zip(registers, next_values, strict=True)]


def compute_bit_length(value: Value) -> Value:
    length: Value = Const(0)
    for bit in range(len(value)):
        length = Mux(value[bit], bit + 1, length)
    return length


def generate_prior_streams(m: Module, values: Sequence[Value], word: Value, bits: int, length: Value | int) -> Value:
    """Return a bit-plane stream per value, three cycles after `word`, rescaled from `length` bits to `bits` bits.

    Rescaling changes no register: it only offsets the plane index that all rows read.
    """
    position = BitPlaneCells.prepare(m, word[-bits:], "regenerated") + length - bits
    plane = delay_signal(m, position[: max(1, (len(values[0]) - 1).bit_length())], 1, "regenerated_plane")
    underflow = delay_signal(m, position < 0, 1, "plane_underflow")
    return delay_signal(m, Mux(underflow, 0, Cat(value.bit_select(plane, 1) for value in values)), 1, "regenerated")
