"""The estimate against counts that Yosys 0.72 and nextpnr 0.11 gave for the same memories and designs."""

from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

import bm1gen
from bm1gen.blocks.resources import Resources, Rom, estimate_rom
from bm1gen.evidence.fold.product_bank import ProductBank
from bm1gen.evidence.fold.spec import Fold
from bm1gen.fpga.board import load_board
from bm1gen.fpga.estimate import Verdict, assess_fit, estimate, estimate_core
from bm1gen.fpga.families import FAMILIES

DESIGNS = Path(__file__).parent / "designs"


@pytest.mark.parametrize(
    "family, memory, expected",
    [
        ("ecp5", Rom(16, 9216, is_ram=True), 9),  # write enables cover nine bits, so a word takes 18
        ("ecp5", Rom(14, 84, writable=True), 0),  # the bypass makes a block cost more than LUT RAM
        ("ice40", Rom(2, 532), 0),  # a read port costs more than the block saves
        ("ice40", Rom(4, 838, readers=4), 0),  # the cost of logic does not grow with the readers
        ("ice40", Rom(22, 16, readers=4, is_ram=True), 0),
        ("ice40", Rom(22, 16, is_ram=True), 2),
    ],
)
def test_block_count_matches_synthesis(family, memory, expected):
    assert estimate_core(Resources(0, 0, (memory,)), FAMILIES[family]).block_rams == expected


def test_constant_columns_do_not_count_towards_a_block():
    bits = np.random.default_rng(0).integers(2, size=(128, 10))
    bits[:, 8:] = 0
    assert estimate_core(Resources(0, 0, (estimate_rom(bits),)), FAMILIES["ice40"]).block_rams == 0


@pytest.mark.parametrize(
    "name, board, luts, block_rams",
    [
        ("chain", "icebreaker", 1604, 13),  # its few costs are in block RAM
        ("rover", "hx8k", 7328, 51),  # line buffers with a bypass, and many carry chains
        ("reloadable", "icebreaker", 2061, 13),  # a bypass for each table
        ("mixed_latency", "icebreaker", 2794, 40),  # delay registers before its tables
    ],
)
def test_estimate_matches_packed_design(name, board, luts, block_rams):
    actual = estimate(bm1gen.load_design(DESIGNS / name).spec, load_board(board))
    assert actual.block_rams == block_rams
    assert actual.luts == pytest.approx(luts, rel=0.09)


def test_gowin_lut_ram_sites_limit_the_fit():
    """This design's tables need more LUT RAM cells than the chip's 270, though under 75% of its LUTs."""
    tables = np.random.default_rng(0).dirichlet(np.full(16, 5), (28, 4))
    model = bm1gen.Model(list("abcd"), [bm1gen.Table(f"x{index}", table) for index, table in enumerate(tables)])
    spec, board = bm1gen.compile(model, engine="log", reloadable=True).spec, load_board("tangnano9k")
    assert estimate(spec, board).luts < 0.75 * board.capacity.luts
    verdict, message = assess_fit(spec, board)
    assert verdict is Verdict.DOES_NOT_FIT
    assert "LUT RAM cells of its 270" in message


def test_filter_multiplier_is_counted_by_its_operands():
    """Yosys gives a signed product of 18 by up to 16 bits two iCE40 blocks."""
    spec = bm1gen.compile("sticky", bits=12).spec
    slope = np.full_like(spec.curve.slope, (1 << 17) - 1)
    wide = replace(spec, curve=replace(spec.curve, slope=slope))
    assert estimate(wide, load_board("icebreaker")).multipliers == 2


def test_fold_multiplier_includes_the_sign_bit():
    """An origin makes the product signed, so a slope of 17 bits is an operand of 18."""
    slope = np.array([[1, (1 << 17) - 1]])
    bank = ProductBank(slope, np.zeros_like(slope, bool), np.array([3]), sensors=np.array([0]))
    fold = Fold(np.array([8]), (bank,), np.full(2, 1 << 20), np.zeros(2, bool), shift=0, width=24)
    assert estimate_core(fold.estimate_resources(lanes=1), FAMILIES["ice40"]).multipliers == 2
