"""User-facing exceptions and warnings."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class Bm1genError(Exception):
    """A failure whose message names the cause; the command line prints it without a traceback."""


class InputError(Bm1genError, ValueError):
    """A model, an option or a reading is invalid."""


class LimitError(InputError):
    """The input is valid, but exceeds a documented limit."""


class ToolError(Bm1genError):
    """An external program is missing or has failed."""


class Bm1genWarning(UserWarning):
    """A result is usable, but does not meet every request."""


def make_unknown_name_error(kind: str, name: object, choices: Iterable[object]) -> InputError:
    """Return the error for a `name` that is not in `choices`, suggesting the closest match."""
    names = [str(choice) for choice in choices]
    by_lower_case = {choice.lower(): choice for choice in names}
    nearest = get_close_matches(str(name).lower(), by_lower_case, n=1)
    if nearest:
        return InputError(f"unknown {kind} {name!r}; did you mean {by_lower_case[nearest[0]]!r}?")
    return InputError(f"unknown {kind} {name!r}; choose from {format_list(names)}")


def format_list(names: Iterable[object], max_count: int = 12) -> str:
    """Return `names` joined by commas, truncated with a count of the remainder if there are too many."""
    texts = [str(name) for name in names]
    return ", ".join(texts[:max_count]) + (f" and {len(texts) - max_count} more" if len(texts) > max_count else "")


@contextmanager
def add_error_context(context: object) -> Iterator[None]:
    """Prefix the message of any InputError with `context`, such as a file name or a field name."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{context}: {error}") from None
