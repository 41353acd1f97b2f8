"""Board files, built-in and user-defined."""

import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from bm1gen.errors import InputError, add_error_context, make_unknown_name_error
from bm1gen.fpga.families import FAMILIES, Family

_PACKAGED_DIRECTORY = Path(__file__).parent / "boards"
BOARD_DIRECTORY = (
    _PACKAGED_DIRECTORY if _PACKAGED_DIRECTORY.is_dir() else Path(__file__).parents[2] / "boards"
)  # a wheel, or a checkout

# These reach the tools' scripts and command lines, so they are restricted to safe characters.
SafeName = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9_/-]*\Z")]
PinName = Annotated[str, Meta(pattern=r"^([A-Za-z0-9_]+:)?[A-Za-z0-9_+-]+\Z")]
Pin = PinName | Annotated[int, Meta(ge=0)]
Count = Annotated[int, Meta(ge=0)]


class _TomlTable(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    pass


class Uart(_TomlTable, frozen=True):
    """If `rx` and `tx` are None, the platform's default UART is used. `rx` is the FPGA's input."""

    baud: Annotated[int, Meta(ge=9600)]
    rx: Pin | None = None
    tx: Pin | None = None

    def __post_init__(self) -> None:
        if (self.rx is None) != (self.tx is None):
            raise ValueError("give both `rx` and `tx`, or neither")


class Capacity(_TomlTable, frozen=True):
    luts: Count
    flip_flops: Count
    block_rams: Count
    multipliers: Count = 0


class Programmer(_TomlTable, frozen=True):
    """`board` is openFPGALoader's board name; `sram` and `flash` are whether it can write each memory."""

    board: SafeName
    other_cables: tuple[SafeName, ...] = ()  # for revisions with another USB bridge; the connected one is used
    usb_name: Annotated[str, Meta(min_length=1)] | None = None  # a substring of the USB manufacturer or product
    sram: bool = True
    flash: bool = True
    note: str = ""


class Chip(_TomlTable, frozen=True):
    """The FPGA of a board that is not in amaranth-boards. On Gowin, `device` is the family and `package` the part."""

    device: SafeName
    package: SafeName
    clock_pin: Pin
    clock_mhz: Annotated[float, Meta(ge=1, le=500)]
    speed: SafeName | None = None
    leds: tuple[Pin, ...] = ()


class Board(_TomlTable, frozen=True):
    name: str
    family: Literal["ice40", "ecp5", "gowin", "xilinx", "intel"]
    capacity: Capacity
    uart: Uart
    title: str = ""
    platform: Annotated[str, Meta(pattern=r"^[a-z0-9][a-z0-9_]*\.[A-Za-z0-9_]+Platform\Z")] | None = None
    chip: Chip | None = None
    halve_clock: bool = False
    hold: dict[PinName, Literal[0, 1]] = {}  # pins that are driven to a constant level
    programmer: Programmer | None = None
    verified: str = "not verified"

    def __post_init__(self) -> None:
        if (self.platform is None) == (self.chip is None):
            raise ValueError("give either `platform` (or a `base` that has one) or a [chip] table")

    def __hash__(self) -> int:
        return hash((self.name, self.capacity))  # `hold` is unhashable

    @property
    def family_traits(self) -> Family:
        return FAMILIES[self.family]


def list_board_names() -> list[str]:
    return sorted(path.stem for path in BOARD_DIRECTORY.glob("*.toml"))


def load_board(source: str | Path | Board) -> Board:
    """Load a board file, or a built-in board by name, ignoring case, dashes, underscores and spaces."""
    if isinstance(source, Board):
        return source
    path = Path(source) if isinstance(source, Path) or source.endswith(".toml") else _find_built_in(source)
    with add_error_context(path):
        fields = _read_toml(path)
        if "base" in fields:
            base = _read_toml(_find_built_in(str(fields.pop("base"))))
            tables = [key for key in fields if isinstance(fields[key], dict) and isinstance(base.get(key), dict)]
            inherited = {key: base[key] for key in base.keys() - {"title", "verified"}}
            fields = inherited | fields | {key: base[key] | fields[key] for key in tables}
        if "name" in fields:
            raise InputError("unknown field `name`: a board takes its file's name, and `title` describes it")
        try:
            return msgspec.convert({"name": path.stem} | fields, Board)
        except msgspec.ValidationError as error:
            raise InputError(str(error).replace("`$.", "`")) from None


def _find_built_in(name: str) -> Path:
    for board_name in list_board_names():
        if re.sub("[-_ ]", "", name.lower()) == board_name.replace("-", ""):
            return BOARD_DIRECTORY / f"{board_name}.toml"
    raise make_unknown_name_error("board", name, list_board_names())


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read this board file: {error.strerror}") from None
    except ValueError as error:
        raise InputError(f"this is not a TOML file in UTF-8: {error}") from None
