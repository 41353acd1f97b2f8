"""Per-family constants: tools, block RAM shapes, cell names and the estimate's coefficients."""

from collections.abc import Mapping
from typing import NamedTuple


class Family(NamedTuple):
    tools: str  # the name of the pip extra, or of the vendor's tool
    bitstream: str  # the file's suffix
    block_shapes: Mapping[int, int]  # a block RAM's depth at each width
    buffer_bytes: int  # the link's frame buffer: one block
    cells: Mapping[str, tuple[str, ...]]  # nextpnr's cell types, by `Capacity` field
    block_cost: int = 128  # in Yosys's choice between a block and logic, where 16 bits of ROM cost 1
    block_ports: int = 2  # ports per block RAM, except at its maximum width
    block_byte_bits: int = 9  # the granularity of a block's write enables
    extra_luts_per_carry_chain: int = 4  # added by packing, to enter and leave the chain
    flip_flop_occupies_lut: bool = False  # whether a flip-flop with no input logic occupies a LUT
    extra_luts_per_mux: float = 0  # in a ROM built from logic, beyond what an ECP5's wide multiplexers need
    extra_luts_per_compared_bit: float = 0
    has_lut_ram: bool = True
    scales_lut_ram_cost: bool = False  # whether Yosys's cost of a LUT RAM counts only the data bits that are used
    luts_per_lut_ram_site: int | None = None  # None if the LUTs run out before the sites do
    flip_flops_per_lut_ram: int = 0  # that the cell makes unusable
    multiplier_bits: int = 18
    luts_per_partial_product: float = 4.4  # in a multiplier built from logic

    @property
    def has_open_toolchain(self) -> bool:
        return bool(self.cells)


_LARGE_DESIGN_FLIP_FLOPS = 8000
_18_KBIT = {1: 16384, 2: 8192, 4: 4096, 9: 2048, 18: 1024, 36: 512}

FAMILIES = {
    "ice40": Family(
        "ice40",
        ".bin",
        {2: 2048, 4: 1024, 8: 512, 16: 256},
        512,
        {"luts": ("ICESTORM_LC",), "block_rams": ("ICESTORM_RAM",), "multipliers": ("ICESTORM_DSP",)},
        block_cost=64,
        block_ports=1,
        block_byte_bits=1,
        extra_luts_per_carry_chain=1,
        flip_flop_occupies_lut=True,
        extra_luts_per_mux=0.6,
        extra_luts_per_compared_bit=1,  # its carry chain cannot invert an input
        has_lut_ram=False,
        multiplier_bits=16,
        luts_per_partial_product=2.4,
    ),
    "ecp5": Family(
        "ecp5",
        ".bit",
        _18_KBIT,
        2048,
        {
            "luts": ("TRELLIS_COMB",),
            "flip_flops": ("TRELLIS_FF",),
            "block_rams": ("DP16KD",),
            "multipliers": ("MULT18X18D",),
        },
    ),
    "gowin": Family(
        "gowin",
        ".fs",
        _18_KBIT,
        2048,
        {
            "luts": ("LUT4",),
            "flip_flops": ("DFF",),
            "block_rams": ("BSRAM",),
            "multipliers": ("MULT9X9", "MULT18X18", "MULT36X36"),
        },
        extra_luts_per_carry_chain=2,
        flip_flop_occupies_lut=True,
        extra_luts_per_mux=0.35,
        scales_lut_ram_cost=True,
        luts_per_lut_ram_site=32,
        flip_flops_per_lut_ram=6,
    ),
    "xilinx": Family("Vivado", ".bit", _18_KBIT, 2048, {}),
    "intel": Family(
        "Quartus",
        ".rbf",
        {1: 8192, 2: 4096, 4: 2048, 9: 1024, 18: 512, 36: 256},
        1024,
        {},
        extra_luts_per_mux=0.6,
        has_lut_ram=False,
    ),
}


def choose_ecp5_strategy(flip_flops: int) -> str:
    """Return nextpnr options. Its defaults give small designs a higher Fmax, but are far slower on large ones."""
    return "--placer static --router router2 --tmg-ripup" if flip_flops > _LARGE_DESIGN_FLIP_FLOPS else ""
