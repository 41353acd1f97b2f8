"""Reading the table in an Excel workbook."""

import io
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Collection

import openpyxl
from openpyxl.cell import Cell

from bm1gen.data.cells import get_name_key
from bm1gen.errors import InputError, LimitError, format_list, make_unknown_name_error
from bm1gen.limits import check_limit
from bm1gen.report import log_info

type Cells = dict[tuple[int, int], Cell]  # by row and column, from 1

# Libraries store a placeholder as each formula's result and set this flag, which openpyxl reports even if absent.
_STALE_FLAG = re.compile(rb"""[cC]alcPr\s[^<>]*(fullCalcOnLoad=["'](1|true)|calcCompleted=["'](0|false))""")


def read_workbook(content: bytes, required_names: Collection[str], sheet_name: str | None) -> list[list[object]]:
    """Return the rows of a sheet, with stored values instead of displayed ones."""
    workbook = _load_workbook(content, data_only=False)
    # `iter_rows` would create every cell up to the last styled one, and there can be billions.
    sheets = {
        sheet.title: {position: cell for position, cell in vars(sheet)["_cells"].items() if cell.value is not None}
        for sheet in workbook.worksheets
        if (sheet.title == sheet_name if sheet_name else sheet.sheet_state == "visible")
    }
    if sheet_name and not sheets:
        raise make_unknown_name_error("sheet", sheet_name, workbook.sheetnames)
    title = _select_sheet({title: cells for title, cells in sheets.items() if cells}, required_names)
    values: dict[tuple[int, int], object] = {position: cell.value for position, cell in sheets[title].items()}
    if formulas := [position for position, cell in sheets[title].items() if cell.data_type == "f"]:
        results, archive = _load_workbook(content, data_only=True)[title], zipfile.ZipFile(io.BytesIO(content))
        is_stale = any(_STALE_FLAG.search(archive.read(name)) for name in archive.namelist() if name.endswith(".xml"))
        for position in formulas:
            cell = results.cell(*position)
            if is_stale or (cell.value is None and cell.data_type != "str"):  # "str" marks an empty string result
                raise InputError(
                    f"cell {cell.coordinate} has a formula that was never calculated; "
                    "open the workbook in a spreadsheet, recalculate all formulas and save it"
                )
            values[position] = cell.value
    for merged in workbook[title].merged_cells.ranges:  # A cell merged down a column is the value of each row.
        if (value := values.get((merged.min_row, merged.min_col))) is not None and merged.min_col == merged.max_col:
            values |= dict.fromkeys(merged.left, value)
    rows, columns = {row for row, _ in values}, sorted({column for _, column in values})
    check_limit("cells in a sheet", len(columns) * len(rows))
    return [[values.get((row, column)) for column in columns] if row in rows else [] for row in range(1, max(rows) + 1)]


def _load_workbook(content: bytes, data_only: bool) -> openpyxl.Workbook:
    try:
        parts = zipfile.ZipFile(io.BytesIO(content)).infolist()
        check_limit("bytes unpacked from a workbook", sum(part.file_size for part in parts))
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions that openpyxl would not save
            return openpyxl.load_workbook(io.BytesIO(content), data_only=data_only, keep_links=False)
    except LimitError:
        raise
    except Exception as error:  # openpyxl has no exception type for a malformed file
        raise InputError(f"this is not an .xlsx workbook, or is damaged or has a password ({error})") from None


def _select_sheet(sheets: dict[str, Cells], required_names: Collection[str]) -> str:
    if not sheets:
        raise InputError("the sheet is empty")
    if len(sheets) == 1:
        return next(iter(sheets))
    keys = set(map(get_name_key, required_names))
    titles = [title for title, cells in sheets.items() if _has_header(cells, keys)]
    if len(titles) != 1:
        raise InputError(f"the table could be on the sheets {format_list(map(repr, titles or sheets))}; give --sheet")
    log_info(f"reading the sheet {titles[0]!r}")
    return titles[0]


def _has_header(cells: Cells, keys: set[str]) -> bool:
    matches = {(row, key) for (row, _), cell in cells.items() if (key := get_name_key(str(cell.value))) in keys}
    return len(keys) in Counter(row for row, _ in matches).values()
