"""Formatting of arbitrary text as Verilog comments that contain no tool directive."""

import re
import textwrap

# A comment that starts with a word such as `synthesis` or `verilator` is a directive, so the prefix has a bar.
_PREFIX = "// | "
_WIDTH = 116
_ASCII_SUBSTITUTES = str.maketrans({"±": "+/-", "×": "x"})
_UNSAFE = re.compile(
    r"""[^ -~] | [\\`]              # all but printable ASCII; continuations and macros
      | (?<=[*/])/ | (?<=[(/])\* | \*(?=\))  # comment and attribute delimiters
      | (?<=translate)_             # some tools look for translate_off anywhere in a comment
    """,
    re.VERBOSE | re.IGNORECASE,
)
_NO_BREAK_SPACE = "\N{NO-BREAK SPACE}"


def format_comment(text: str = "", indent: int = 0) -> list[str]:
    """Return one paragraph as comment lines. An unsafe character is written as its code point, as in <U+00E9>."""
    escaped = _UNSAFE.sub(lambda match: f"<U+{ord(match[0]):04X}>", text.translate(_ASCII_SUBSTITUTES))
    prefix = _PREFIX + " " * indent
    if escaped and escaped == escaped.strip() and len(prefix + escaped) <= _WIDTH:  # skip textwrap, which is slow
        return [prefix + escaped]
    lines = textwrap.wrap(
        escaped.replace(" = ", f"{_NO_BREAK_SPACE}={_NO_BREAK_SPACE}"),
        _WIDTH,
        initial_indent=prefix,
        subsequent_indent=prefix + "  " * bool(indent),
        break_on_hyphens=False,
    )
    return [line.replace(_NO_BREAK_SPACE, " ") for line in lines] or [_PREFIX.rstrip()]
