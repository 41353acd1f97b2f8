"""A design's utilization of a board, estimated without synthesis."""

from enum import StrEnum
from functools import cache
from typing import NamedTuple, Protocol

from msgspec.structs import asdict

from bm1gen.blocks.packing import count_tree_levels
from bm1gen.blocks.resources import Resources, Rom, estimate_mux_luts
from bm1gen.blocks.spec import Spec
from bm1gen.errors import LimitError, format_list
from bm1gen.fpga.board import Board, Capacity, list_board_names, load_board
from bm1gen.fpga.families import FAMILIES, Family
from bm1gen.link.gateware import estimate_link_resources

RESOURCE_NAMES = {"luts": "LUTs", "flip_flops": "flip-flops", "block_rams": "block RAMs", "multipliers": "multipliers"}

# Yosys's costs for emulating port behaviour, in the units of `Family.block_cost`.
_READ_PORT_COST = 2
_COLLISION_COST = 6  # for each port of a block RAM that must return the old word during a write

# Fitted to synthesis results.
_ROM_BITS_PER_LUT = 9
_LUTS_PER_MULTIPLIER = 190  # for unknown operand widths
_LUTS_PER_RAM_BIT = 2.5  # its flip-flop's cell, and its share of the decoder and the multiplexer
_PACKED_FLIP_FLOPS_PER_LUT = 0.7

# Placement can fail at 90% utilization, so this allows the estimate to be 17% low.
_SAFE_UTILIZATION = {"luts": 0.75, "flip_flops": 0.75, "lut_rams": 0.75}
# Above 1, because the LUT estimate can be high. Block RAMs and multipliers follow Yosys's mapping rules.
_MAX_UTILIZATION = {"luts": 1.1, "flip_flops": 1.1, "block_rams": 1.0, "multipliers": 1.0, "lut_rams": 1.0}


class DoesNotFit(LimitError):
    """A design is too large for a board."""


class Verdict(StrEnum):
    """Whether a design and its link fit a board, by the estimate."""

    FITS = "fits"
    MAY_NOT_FIT = "may not fit"
    DOES_NOT_FIT = "does not fit"


class Use(Protocol):
    """Resource counts, estimated or measured."""

    @property
    def luts(self) -> int: ...
    @property
    def flip_flops(self) -> int: ...
    @property
    def block_rams(self) -> int: ...
    @property
    def multipliers(self) -> int: ...


class _Mapping(NamedTuple):
    cost: float
    blocks: int
    luts: int
    flip_flops: int = 0
    lut_rams: int = 0


def _map_memory(memory: Rom, family: Family) -> _Mapping:
    """Return the cheapest mapping of `memory`, by the costs of Yosys's `memory_libmap`."""
    memory = memory._replace(width=memory.width - memory.constant_columns)
    choices = [_map_to_blocks(memory, family, width) for width in family.block_shapes]
    choices.append(_map_to_flip_flops(memory) if memory.has_write_port else _map_rom_to_logic(memory, family))
    if memory.has_write_port and family.has_lut_ram and memory.depth > 1:
        choices.append(_map_to_lut_ram(memory, family))
    return min(choices)


def _map_rom_to_logic(memory: Rom, family: Family) -> _Mapping:
    bits = memory.width * memory.depth
    luts = bits // _ROM_BITS_PER_LUT if memory.luts is None else memory.luts
    luts += round(memory.muxes * family.extra_luts_per_mux)
    return _Mapping(bits // 16, 0, memory.readers * luts, memory.readers * memory.width)


def _map_to_blocks(memory: Rom, family: Family, block_width: int) -> _Mapping:
    banks = -(-memory.depth // family.block_shapes[block_width])
    ports = family.block_ports if block_width < max(family.block_shapes) else 1
    stored_width = memory.width
    if memory.has_write_port:
        # The write takes a port of every copy, and banks that share a block cannot share a write enable.
        ports, byte_bits = 1, min(family.block_byte_bits, block_width)
        stored_width += -stored_width % byte_bits
    blocks = -(-memory.readers // ports) * -(-banks * stored_width // block_width)
    cost, luts = _estimate_bank_selection(memory, banks)
    flip_flops = 0
    if memory.has_write_port and memory.may_collide:
        # A block cannot return the old word, so Yosys delays the write and bypasses it to each reader.
        # Uploaded tables share one delayed write.
        write_bits = memory.width + count_tree_levels(memory.depth)
        cost += _COLLISION_COST * (memory.readers + 1)
        luts += memory.readers * write_bits
        flip_flops = memory.readers * (memory.width + 1) + (write_bits + 1 if memory.is_ram else 1)
    return _Mapping(cost + blocks * family.block_cost, blocks, luts, flip_flops)


def _map_to_lut_ram(memory: Rom, family: Family) -> _Mapping:
    """A cell holds 16 words of 4 bits, in 6 LUTs."""
    banks, padded_width = -(-memory.depth // 16), memory.width + -memory.width % 4
    cost, luts = _estimate_bank_selection(memory, banks)
    cost += memory.readers * banks * (memory.width if family.scales_lut_ram_cost else padded_width)
    cells = memory.readers * banks * padded_width // 4
    flip_flops = memory.readers * memory.width + cells * family.flip_flops_per_lut_ram
    return _Mapping(cost, 0, luts + 6 * cells, flip_flops, cells)


def _map_to_flip_flops(memory: Rom) -> _Mapping:
    bits, output_bits = memory.width * memory.depth, memory.readers * memory.width * (memory.depth > 1)
    mux_luts = round(0.8 * (memory.depth - 1) * output_bits)
    return _Mapping(bits, 0, mux_luts + memory.depth, bits + output_bits)


def _estimate_bank_selection(memory: Rom, banks: int) -> tuple[float, int]:
    """Return Yosys's cost and the LUTs of the read ports and write enables of `memory`, split by depth into `banks`."""
    output_bits, write_enables = memory.readers * memory.width, banks if memory.has_write_port and banks > 1 else 0
    cost = _READ_PORT_COST * memory.readers + ((banks - 1) * output_bits + write_enables) / 2
    return cost, output_bits * estimate_mux_luts(banks) + write_enables


def _map_multipliers(resources: Resources, family: Family, in_blocks: bool) -> tuple[int, int]:
    """Return the DSP blocks and the LUTs of the products. Without `in_blocks`, all are built from logic."""
    if not in_blocks:
        unknown = resources.multipliers - len(resources.products)
        partial_products = sum(a * b for a, b in resources.products)
        return 0, unknown * _LUTS_PER_MULTIPLIER + round(partial_products * family.luts_per_partial_product)
    # An operand that is one bit too wide for a block gets an adder; one that is wider gets another block too.
    too_wide = [bits - family.multiplier_bits for pair in resources.products for bits in pair]
    adders, blocks = sum(bits > 0 for bits in too_wide), sum(bits > 1 for bits in too_wide)
    return resources.multipliers + blocks, adders * 2 * family.multiplier_bits


def estimate_core(resources: Resources, family: Family = FAMILIES["ecp5"], multiplier_blocks: bool = True) -> Capacity:
    """Return `resources` on a chip of `family`, with each memory mapped to block RAM or logic."""
    memories = [_map_memory(memory, family) for memory in resources.memories]
    multipliers, product_luts = _map_multipliers(resources, family, multiplier_blocks)
    ram_bits = 0 if family.has_lut_ram else resources.lut_ram_bits
    extra_luts = resources.compared_bits * family.extra_luts_per_compared_bit + ram_bits * _LUTS_PER_RAM_BIT
    return Capacity(
        luts=resources.luts + sum(memory.luts for memory in memories) + product_luts + round(extra_luts),
        flip_flops=resources.flip_flops + sum(memory.flip_flops for memory in memories) + ram_bits,
        block_rams=sum(memory.blocks for memory in memories),
        multipliers=multipliers,
    )


@cache
def _load_reference_board() -> Board:
    return load_board("ulx3s-85f")


def estimate_size(resources: Resources, board: Board | None = None) -> float:
    """Return `compute_size` for the estimated `resources` of a bare core, or of a part of one."""
    board = board or _load_reference_board()
    return compute_size(estimate_core(resources, board.family_traits, board.capacity.multipliers > 0), board)


def compute_size(use: Use, board: Board | None = None) -> float:
    """Return the sum of the utilizations of LUTs, flip-flops, block RAMs and multipliers, times the chip's LUTs.

    With no `board` it is an ECP5-85F, where a block RAM counts 402 and a multiplier 536.
    """
    chip = (board or _load_reference_board()).capacity
    flip_flop = chip.luts / max(chip.flip_flops, 1)
    block_ram = round(chip.luts / max(chip.block_rams, 1))
    multiplier = round(chip.luts / chip.multipliers) if chip.multipliers else _LUTS_PER_MULTIPLIER
    return use.luts + flip_flop * use.flip_flops + block_ram * use.block_rams + multiplier * use.multipliers


def _estimate_link(spec: Spec, family: Family) -> Resources:
    """Return the link's resources. Its memories are RAMs, which `plan_build` marks as free of collisions."""
    link = estimate_link_resources(spec.interface, family.buffer_bytes)
    return link._replace(memories=tuple(memory._replace(is_ram=True, may_collide=False) for memory in link.memories))


def estimate(spec: Spec, board: Board) -> Capacity:
    """Return the resources of the core and the link. `luts` includes any LUTs that lone flip-flops occupy."""
    family, resources = board.family_traits, spec.estimate_resources()
    core = estimate_core(resources, family, _has_enough_multipliers(resources, board))
    link = estimate_core(_estimate_link(spec, family), family)
    luts = core.luts + link.luts + resources.carry_chains * family.extra_luts_per_carry_chain
    if family.flip_flop_occupies_lut:
        rams = [_map_memory(memory, family) for memory in resources.memories if memory.has_write_port]
        luts += sum(ram.flip_flops - ram.lut_rams * family.flip_flops_per_lut_ram for ram in rams)
        luts += max(0, round(resources.flip_flops - _PACKED_FLIP_FLOPS_PER_LUT * resources.luts))
        luts += spec.interface.observations.width  # the link shifts an observation into a register
    return Capacity(
        luts=luts,
        flip_flops=core.flip_flops + link.flip_flops,
        block_rams=core.block_rams + link.block_rams,
        multipliers=core.multipliers,
    )


def has_multipliers_for(spec: Spec, board: Board) -> bool:
    """Return whether the multipliers use DSP blocks. If `board` has too few, all are built from logic."""
    return _has_enough_multipliers(spec.estimate_resources(), board)


def _has_enough_multipliers(resources: Resources, board: Board) -> bool:
    blocks, _ = _map_multipliers(resources, board.family_traits, in_blocks=True)
    return 0 < blocks <= board.capacity.multipliers


def _count_lut_rams(spec: Spec, family: Family) -> int:
    memories = spec.estimate_resources().memories + _estimate_link(spec, family).memories
    return sum(_map_memory(memory, family).lut_rams for memory in memories if memory.has_write_port)


def assess_fit(spec: Spec, board: Board) -> tuple[Verdict, str]:
    """Return the verdict, and a sentence that states it with any resources that are short."""
    required, capacity, family = asdict(estimate(spec, board)), asdict(board.capacity), board.family_traits
    if family.luts_per_lut_ram_site:
        required["lut_rams"] = _count_lut_rams(spec, family)
        capacity["lut_rams"] = board.capacity.luts // family.luts_per_lut_ram_site
    names = RESOURCE_NAMES | {"lut_rams": "LUT RAM cells"}
    for verdict, limits in [(Verdict.DOES_NOT_FIT, _MAX_UTILIZATION), (Verdict.MAY_NOT_FIT, _SAFE_UTILIZATION)]:
        if exceeded := [
            f"{'' if field == 'block_rams' else 'about '}{count:,} {names[field]} of its {capacity[field]:,}"
            for field, count in required.items()
            if field in limits and count > limits[field] * capacity[field]
        ]:
            return verdict, f"it {verdict} {board.name}, needing {' and '.join(exceeded)}"
    return Verdict.FITS, f"it fits {board.name}"


def check_fit(spec: Spec, board: Board) -> tuple[Verdict, str]:
    """Return `assess_fit`, or raise DoesNotFit with the boards that `spec` would fit."""
    verdict, message = assess_fit(spec, board)
    if verdict is Verdict.DOES_NOT_FIT:
        raise DoesNotFit(f"{message}; {suggest_boards(spec, board)}")
    return verdict, message


def find_capacity_violation(spec: Spec, board: Board, tight: bool = False) -> str | None:
    """Return the message of any verdict other than FITS, or None. With `tight`, MAY_NOT_FIT is accepted too."""
    verdict, message = assess_fit(spec, board)
    return None if verdict is Verdict.FITS or (tight and verdict is Verdict.MAY_NOT_FIT) else message


def suggest_boards(spec: Spec, tried: Board) -> str:
    boards = sorted(map(load_board, list_board_names()), key=lambda board: board.capacity.luts)
    fitting = [
        board.name for board in boards if board.name != tried.name and find_capacity_violation(spec, board) is None
    ]
    return f"it would fit {format_list(fitting)}" if fitting else "no built-in board fits it"
