"""Resource counts, and estimates for the primitives that gateware is built from."""

from collections.abc import Iterable
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

import numpy as np

from bm1gen.blocks.packing import count_tree_levels, to_bits, to_signed_digits

MULTIPLIER_BITS = 18
LOGIC_DEPTH = 512  # the maximum depth of a table that `read_table` builds from logic
TABLE_WIDTH = 32  # the maximum width of a writable memory: one word of an upload
MAX_LOGIC_BITS = 1 << 16  # synthesis never builds a larger memory from logic
_TRIVIAL_FUNCTIONS = np.array([0, 0xFFFF, 0xAAAA, 0xCCCC, 0xF0F0, 0xFF00])  # truth tables of constants and inputs


class Rom(NamedTuple):
    width: int
    depth: int
    luts: int | None = None  # its size if built from logic; None if its contents are unknown
    muxes: int = 0  # the two-way multiplexers in that logic
    readers: int = 1  # its read ports; `luts` and `muxes` are for one
    writable: bool = False  # by an upload
    is_ram: bool = False  # written by the gateware itself
    may_collide: bool = True  # False where synthesis is told that no read coincides with a write
    constant_columns: int = 0  # which synthesis removes before it chooses between blocks and logic

    @property
    def has_write_port(self) -> bool:
        return self.writable or self.is_ram

    @property
    def tables(self) -> list[Rom]:
        """The slices of at most `TABLE_WIDTH` bits into which a writable memory is split."""
        return [self._replace(width=min(TABLE_WIDTH, self.width - low)) for low in range(0, self.width, TABLE_WIDTH)]


class Resources(NamedTuple):
    """An estimate for an ECP5. `luts` counts LUT4s, two a carry cell, and leaves out the `memories`.

    The fields after `multipliers` describe logic that is already counted, for families on which it is larger.
    """

    luts: int
    flip_flops: int
    memories: tuple[Rom, ...]
    multipliers: int = 0
    products: tuple[tuple[int, int], ...] = ()  # the widths of each multiplier's operands
    compared_bits: int = 0
    lut_ram_bits: int = 0
    carry_chains: int = 0  # packing adds cells at the ends of each

    @property
    def memory_bits(self) -> int:
        return sum(memory.width * memory.depth for memory in self.memories)

    def add(self, other: Resources) -> Resources:
        return sum_resources([self, other])

    def multiply(self, count: int) -> Resources:
        return Resources._make(part * count for part in self)


NO_RESOURCES = Resources(0, 0, ())


def sum_resources(parts: Iterable[Resources]) -> Resources:
    luts, flip_flops, memories, multipliers, products, *counts = zip(NO_RESOURCES, *parts, strict=True)
    all_memories, all_products = tuple(chain(*memories)), tuple(chain(*products))
    return Resources(sum(luts), sum(flip_flops), all_memories, sum(multipliers), all_products, *map(sum, counts))


def estimate_adder_luts(bits: int) -> int:
    """Return `bits` rounded up to even, as a carry cell holds two."""
    return bits + bits % 2


def estimate_comparator_luts(bits: int) -> int:
    return bits + 1


def estimate_gate_luts(input_count: int) -> int:
    """Return the size of a tree of LUT4s that reduces `input_count` bits to one."""
    return (input_count + 1) // 3


def estimate_mux_luts(input_count: int) -> int:
    """Return the LUT4s per bit of a multiplexer with `input_count` data inputs."""
    return 2 * input_count // 3


def estimate_counter_luts(bits: int) -> int:
    """Return the size of a counter and of the test for its last value. Yosys gives up to 4 bits no carry chain."""
    return (bits if bits <= 4 else estimate_adder_luts(bits) + 1) + estimate_gate_luts(bits + 1)


def estimate_rom(bits: np.ndarray, writable: bool = False) -> Rom:
    """Return a ROM of `bits`. As logic it has a LUT per distinct function of 4 address bits, then multiplexers."""
    depth, width = bits.shape
    if bits.size > MAX_LOGIC_BITS or writable:
        return Rom(width, depth, writable=writable)
    return _estimate_logic_rom(bits.astype(np.uint8).tobytes(), depth, width)


@lru_cache(maxsize=256)  # lanes and candidate designs repeat the same contents
def _estimate_logic_rom(contents: bytes, depth: int, width: int) -> Rom:
    bits = np.frombuffer(contents, np.uint8).reshape(depth, width)
    padded = np.pad(bits, [(0, (1 << max(4, count_tree_levels(depth))) - depth), (0, 0)])
    nodes = padded.T.reshape(width, -1, 16) @ (1 << np.arange(16))
    trivial_functions = _TRIVIAL_FUNCTIONS & (1 << min(depth, 16)) - 1
    functions, muxes = len(np.setdiff1d(nodes, trivial_functions)), 0
    while nodes.size > width:
        low, high = nodes[:, ::2], nodes[:, 1::2]
        pairs = low << 32 | high
        muxes += len(np.unique(pairs[low != high]))
        nodes = np.unique(pairs, return_inverse=True)[1].reshape(pairs.shape)
    luts = round(max(functions, 0.45 * functions + 0.92 * muxes))  # fitted; a multiplexer absorbs some of its inputs
    return Rom(width, depth, luts, muxes, constant_columns=int((bits == bits[:1]).all(axis=0).sum()))


def estimate_table(values: np.ndarray) -> Resources:
    """Return the resources of `read_table`."""
    rom = estimate_rom(to_bits(values, max(1, int(values.max()).bit_length())))
    return Resources(0, 0, (rom,)) if rom.depth > LOGIC_DEPTH else Resources(rom.luts or 0, rom.width, ())


def estimate_multipliers(first: int, second: int) -> Resources:
    """Return the DSP blocks of `multiply`, for operands of `first` and `second` bits."""

    def split_operand(bits: int) -> list[int]:
        return [min(MULTIPLIER_BITS, bits - low) for low in range(0, bits, MULTIPLIER_BITS)]

    products = tuple((a, b) for a in split_operand(first) for b in split_operand(second))
    return Resources(0, 0, (), len(products), products)


def estimate_constant_multiplier(bits: int, factor: int, width: int, offset: int, unused: int) -> Resources:
    """Return the resources of `multiply_constant` for a value of `bits`, without the product's `unused` low bits."""
    spans = [(bit, bit + bits) for bit, _ in to_signed_digits(factor)] + [(0, width)] * bool(offset)
    luts = flip_flops = 0
    while len(spans) > 1:
        pairs = [spans[index : index + 2] for index in range(0, len(spans), 2)]
        spans = [(min(low for low, _ in pair), min(width, max(top for _, top in pair) + 1)) for pair in pairs]
        luts += sum(top - max(pair)[0] for pair, (_, top) in zip(pairs, spans, strict=True) if len(pair) == 2)
        flip_flops += sum(top - low for low, top in spans)
    return Resources(luts, max(0, flip_flops - unused), ())
