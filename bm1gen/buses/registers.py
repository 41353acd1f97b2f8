"""The register map of AXI4-Lite, Wishbone and SPI. The gateware, testbench, datasheet and header derive from it."""

from enum import IntEnum
from typing import NamedTuple

from bm1gen.blocks.interface import Interface

WORD_BITS = 32
OFFSET_BITS = 8  # of a byte offset
INDEX_BITS = OFFSET_BITS - 2  # of a register's index
MAP_VERSION = 0xB1610001  # neither all zeros nor all ones, which an empty bus reads


class Bits(NamedTuple):
    name: str
    low: int
    width: int
    meaning: str

    @property
    def mask(self) -> int:
        return (1 << self.width) - 1 << self.low

    @property
    def span(self) -> slice:
        return slice(self.low, self.low + self.width)

    @property
    def bit_range(self) -> str:
        """The bit range in Verilog notation."""
        return str(self.low) if self.width == 1 else f"{self.low + self.width - 1}:{self.low}"


class Register(NamedTuple):
    name: str
    offset: int
    access: str  # "read", "write" or "read, write"
    meaning: str
    fields: tuple[Bits, ...] = ()

    @property
    def word_index(self) -> int:
        return self.offset // 4


class Cause(IntEnum):
    """The cause of a fault."""

    BAD_WRITE = 1
    NO_ROOM = 2
    WRONG_LENGTH = 3
    CUT_SHORT = 4


BEST = Bits("BEST", 0, 16, "with DONE: the number of the best hypothesis")
STATUS = Bits("STATUS", 16, 2, "with DONE: 0 ok, 1 clipped, 2 unresolved, 3 impossible")
WORDS = Bits("WORDS", 18, 7, "how many words of observations were written since the reset, modulo 128")
CAUSE = Bits(
    "CAUSE",
    25,
    3,
    f"with FAULT: {Cause.BAD_WRITE} a write to no writable register, or of part of a word; "
    f"{Cause.NO_ROOM} a write while the core was busy; {Cause.WRONG_LENGTH} too few or too many words; "
    f"{Cause.CUT_SHORT} an access cut short",
)
ROOM = Bits("ROOM", 28, 1, "the next word may be written")
HAS_VALUE = Bits("HAS_VALUE", 29, 1, "a value waits in VALUE")
FAULT = Bits("FAULT", 30, 1, "an access was wrong; the core is stopped until RESET is written")
DONE = Bits("DONE", 31, 1, "the latest observation is answered; the next one's first word clears this")
EVENTS = (ROOM, HAS_VALUE, FAULT, DONE)

PIECE = Bits("PIECE", 0, 30, "the value; a wider one takes several reads, low bits first")
LAST = Bits("LAST", 30, 1, "this is the answer's last read")
PRESENT = Bits("PRESENT", 31, 1, "a value was waiting; without this the read took nothing")

VERSION = Register("VERSION", 0x00, "read", f"0x{MAP_VERSION:08X}, for this register map")
ID_LOW = Register("ID_LOW", 0x04, "read", "the low half of the design's identity")
ID_HIGH = Register("ID_HIGH", 0x08, "read", "its high half")
TABLES = Register("TABLES", 0x0C, "read", "which tables a reloadable core holds; 0 if not whole, or not reloadable")
STATE = Register("STATE", 0x10, "read", "progress, and the answer", (BEST, STATUS, WORDS, CAUSE, *EVENTS))
VALUE = Register("VALUE", 0x14, "read", "after ASK_VALUES, each read takes the next value", (PIECE, LAST, PRESENT))
IRQ_ENABLE = Register("IRQ_ENABLE", 0x18, "read, write", "irq is high while STATE has one of these of its bits 31:28")
RESET = Register("RESET", 0x1C, "write", "any write resets the core and its settings, and clears a fault")
INPUT = Register("INPUT", 0x20, "write", "each word of an observation but the last")
ASK = Register("ASK", 0x24, "write", "its last word; the answer is BEST and STATUS")
ASK_VALUES = Register("ASK_VALUES", 0x28, "write", "as ASK, but DONE waits until every value is read")
SET_ADDRESS = Register("SET_ADDRESS", 0x2C, "write", "which setting SET_VALUE writes")
SET_VALUE = Register("SET_VALUE", 0x30, "write", "writes that setting; only between observations")
CHECK = Register("CHECK", 0x34, "read", "STATE xor the CRC-16 of the data frames since the reset")  # SPI only


def get_register_map(interface: Interface) -> list[Register]:
    always = [VERSION, ID_LOW, ID_HIGH, TABLES, STATE, VALUE, IRQ_ENABLE, RESET, INPUT, ASK, ASK_VALUES]
    return [*always, SET_ADDRESS, SET_VALUE] if interface.has_settings else always


def get_identity_words(identity: bytes) -> dict[Register, int]:
    """Return the values of the constant registers. In hexadecimal, ID_HIGH then ID_LOW is the hash."""
    return {VERSION: MAP_VERSION, ID_LOW: int.from_bytes(identity[4:8]), ID_HIGH: int.from_bytes(identity[:4])}


def count_value_pieces(interface: Interface) -> int:
    return -(-interface.value_width // PIECE.width)
