"""Notes, warnings and progress. All go to standard error, which leaves standard output to results."""

import logging
import sys
import warnings
from collections.abc import Iterable, Iterator
from decimal import ROUND_UP, Context
from pathlib import Path

from tqdm import tqdm

from bm1gen.errors import Bm1genWarning


class _CurrentStderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(record.getMessage(), file=sys.stderr)


_logger = logging.getLogger("bm1gen")
_logger.addHandler(_CurrentStderrHandler())
_logger.propagate = False
if _logger.level == logging.NOTSET:
    _logger.setLevel(logging.INFO)


def log_info(message: str) -> None:
    _logger.info(message)


def warn(message: str) -> None:
    """Issue a Bm1genWarning, attributed to the first stack frame outside this package."""
    frame, level = sys._getframe(), 1
    while frame.f_back and Path(frame.f_code.co_filename).is_relative_to(Path(__file__).parent):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, Bm1genWarning, stacklevel=level)


def create_progress_bar(description: str, total: int | None, unit: str = "it") -> tqdm:
    """Return a progress bar that appears on a terminal after one second."""
    return tqdm(desc=description, total=total, unit=unit, delay=1, leave=False, disable=None)


def track_progress[T](items: Iterable[T], description: str, unit: str = "it", total: int | None = None) -> Iterable[T]:
    """Iterate over `items` with a progress bar, as `create_progress_bar` returns."""
    return tqdm(items, description, total, unit=unit, delay=1, leave=False, disable=None)


def split_range(total: int, size: int) -> list[slice]:
    """Return one or more slices of length `size`, or 1 if that is smaller, that cover `total` rows."""
    size = max(1, size)
    return [slice(start, start + size) for start in range(0, max(1, total), size)]


def iter_batches(description: str, total: int, size: int) -> Iterator[slice]:
    """Yield the slices of `split_range`, and show a progress bar of observations."""
    if total <= max(1, size):  # a progress bar is slow to create
        yield slice(None)
        return
    with create_progress_bar(description, total, "obs") as bar:
        for rows in split_range(total, size):
            yield rows
            bar.update(min(rows.stop, total) - rows.start)


def format_upper_bound(bound: float) -> str:
    """Format `bound` rounded up to two significant digits, so that it remains an upper bound."""
    return f"{float(Context(prec=2, rounding=ROUND_UP).create_decimal(repr(float(bound)))):g}"
