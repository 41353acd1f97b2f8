"""Reading a file's bytes or text, and rejecting unsupported formats with instructions to convert them."""

import gzip
import io
import re
import zlib
from pathlib import Path

from bm1gen.errors import InputError
from bm1gen.limits import LIMITS, check_limit

_PICKLE_START = re.compile(rb"\x80[\x02-\x05]")  # the opcode that gives the protocol
_PMML_ROOT = re.compile(rb"(?s)(?:\xef\xbb\xbf)?(?:\s|<\?.*?\?>|<!--.*?-->)*+<(?:\w+:)?PMML\b")


def get_extension(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def is_workbook(path: Path) -> bool:
    return get_extension(path) in (".xlsx", ".xlsm")


def reject_foreign_format(path: Path) -> None:
    extension, start = get_extension(path), b""
    if extension in (".xls", ".xlsb", ".ods", ".numbers", ".parquet", ".feather", ".zip", ".bz2", ".xz"):
        raise InputError(f"{extension} files are not read; save the table as .csv, .csv.gz or .xlsx")
    if path.is_file():  # A pipe can be read only once.
        with path.open("rb") as file:
            start = file.read(1 << 14)
    if extension in (".pkl", ".pickle", ".joblib") or _PICKLE_START.match(start):
        raise InputError(
            "this is a pickle or joblib file, which can run code when it is opened, so bm1gen never loads one. "
            "If you trust it, load it in Python: write an estimator with "
            "bm1gen.save(bm1gen.from_sklearn(estimator), 'model.toml'), or a table with to_csv"
        )
    if extension == ".pmml" or _PMML_ROOT.match(start):
        raise InputError(
            "this is a PMML file, which bm1gen does not read. Give the training data to `bm1gen fit`, or the fitted "
            "estimator to bm1gen.from_sklearn, or copy its numbers into a TOML model file"
        )


def read_text(path: str | Path) -> str:
    remedy = "save it as UTF-8 text (in a spreadsheet: Save As, CSV UTF-8)"
    try:
        text = io.TextIOWrapper(io.BytesIO(read_bytes(Path(path))), "utf-8-sig").read()
    except UnicodeDecodeError as error:
        line_number = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"line {line_number} is not UTF-8; {remedy}") from None
    if (offset := text.find("\0")) >= 0:
        raise InputError(f"line {text.count('\n', 0, offset) + 1} holds a NUL character; {remedy}")
    return text


def read_bytes(path: Path) -> bytes:
    try:
        if path.suffix.lower() != ".gz":
            return path.read_bytes()
        with gzip.open(path) as file:
            content = file.read(LIMITS["bytes unpacked from a .gz file"] + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"this is not a whole gzip file ({error})") from None
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}") from None
    check_limit("bytes unpacked from a .gz file", len(content))
    return content
