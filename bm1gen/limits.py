"""The documented limits on input, each checked before anything of that size is allocated."""

from bm1gen.errors import LimitError

_FEWER_HYPOTHESES = "use fewer hypotheses (on a grid, a smaller --grid or `heading`)"
_FEWER_SENSORS = "use fewer sensors (--ignore, feature selection or a vectorizer's max_features)"
_FEWER_PAIRS = f"every sensor has parameters for every hypothesis, so {_FEWER_HYPOTHESES} or {_FEWER_SENSORS}"
_FEWER_CODES = "lower COUNT in input_levels (--input-levels), or give it for fewer inputs"
_SAVE_AS_CSV = "save the table as CSV UTF-8"

# The maximum of each quantity, and the cause and suggested fix that its error states.
_MAXIMA_AND_SUGGESTIONS = {
    "hypotheses": (1 << 16, _FEWER_HYPOTHESES),
    "states with a transition matrix": (1 << 10, "merge states, or describe a moving target by [grid] and [motion]"),
    "sensors": (1 << 16, _FEWER_SENSORS),
    "sensors that are not folded": (1 << 11, "use --fold with engine log or tracker"),
    "sensors in a stochastic product": (1 << 8, f"use --engine log, or {_FEWER_SENSORS}"),
    "levels": (1 << 16, "give the sensor or axis fewer `levels`, `cuts` or `categories`"),
    "pairs of hypothesis and sensor": (1 << 23, _FEWER_PAIRS),
    "pairs of hypothesis and sensor in the log engine's gateware": (1 << 20, _FEWER_PAIRS),
    "table entries": (
        1 << 26,
        "a sensor's table has an entry for each hypothesis and input code, so use fewer codes (COUNT in input_levels, "
        "the sensor's `levels`, or a looser --accuracy), fewer hypotheses or fewer sensors",
    ),
    "words or characters in an n-gram": (32, "lower the second number of `ngram_range`"),
    "bytes unpacked from a .gz file": (1 << 28, "decompress the file first"),
    "bytes unpacked from a workbook": (1 << 26, _SAVE_AS_CSV),
    "cells in a sheet": (1 << 23, _SAVE_AS_CSV),
    "codes of a converter": (1 << 24, _FEWER_CODES),
    "converter codes in all": (1 << 30, _FEWER_CODES),
    "runs of converter codes": (1 << 22, f"each run maps to one of the engine's input codes, so {_FEWER_CODES}"),
    "taps along an axis": (
        128,
        "one step can cross that many cells, so lower `sigma`, `turn_sigma` or `reach` in [motion], "
        "or use a smaller --grid",
    ),
    "cycles": (1 << 24, "lower --cycles, loosen --accuracy, or use --engine log"),
    "steps in a block": (64, "lower --block, or give fewer steps in --flip-rates"),
    "readings in a filter's test stream": (1 << 25, "each step has a reading of every sensor, so lower --samples"),
}
LIMITS = {quantity: maximum for quantity, (maximum, _) in _MAXIMA_AND_SUGGESTIONS.items()}


def check_limit(quantity: str, count: int, suggestion: str = "") -> None:
    """Raise LimitError if `count` exceeds the limit on `quantity`. `suggestion` replaces the default fix."""
    if count > LIMITS[quantity]:
        suggestion = suggestion or _MAXIMA_AND_SUGGESTIONS[quantity][1]
        raise LimitError(f"{count:,} {quantity} is past the limit of {LIMITS[quantity]:,}; {suggestion}")
