"""The serialized names of writable tables."""

from enum import StrEnum


class TableId(StrEnum):
    """The name of each writable table in the upload key. Flashed boards store that key, so values must never change.

    `{}` is the index of a lane, a bank or an axis.
    """

    TERM = "rom"
    CURVE = "curve{}"
    CURVE_MEANS = "means"
    CURVE_END = "furthest"
    FOLD_BANK = "bank{}_rom"
    FOLD_START = "start_rom"
    TRANSITIONS = "moves"
    TAPS = "axis{}_taps"
    JUMP = "jump"
    DROPOUT_LIMIT = "dropout_limit"
    IDENTITY = "identity"
