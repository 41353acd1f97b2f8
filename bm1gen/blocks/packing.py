"""Packing of integer arrays into the wide words of ports and memories."""

from collections.abc import Sequence

import numpy as np


def to_bits(values: np.ndarray, width: int) -> np.ndarray:
    """Return the low `width` bits of `values` along a new last axis, LSB first."""
    octets = values.astype("<u8")[..., None].view(np.uint8)
    return np.unpackbits(octets, axis=-1, count=width, bitorder="little")


def to_words(bits: np.ndarray) -> list[int]:
    """Return each row of the 0/1 matrix `bits` as an integer, with column 0 as the LSB."""
    return [int.from_bytes(row.tobytes(), "little") for row in np.packbits(bits, axis=1, bitorder="little")]


def pack_columns(fields: Sequence[tuple[np.ndarray, int]]) -> list[int]:
    """Concatenate the (values, width) columns into one integer per row, from the low bits up."""
    return to_words(np.hstack([to_bits(values, width) for values, width in fields]))


def count_tree_levels(leaves: int) -> int:
    """Return ceil(log2(`leaves`)): the depth of a binary tree, and the width of a leaf index."""
    return max(leaves - 1, 0).bit_length()


def to_signed_digits(number: int) -> list[tuple[int, int]]:
    """Return the canonical signed digits of `number` as (bit, sign) pairs, lowest first."""
    digits, bit = [], 0
    while number:
        if number & 1:
            digits.append((bit, 2 - number % 4))
            number -= digits[-1][1]
        number, bit = number >> 1, bit + 1
    return digits
