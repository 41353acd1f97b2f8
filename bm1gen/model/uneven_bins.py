"""Non-uniform quantization, for a sensor that would need too many uniform levels."""

import math
from bisect import bisect

import numpy as np

from bm1gen.model.scales import Bins, wrap_to_range

_KNEE_SIGMAS = 3  # standard deviations from a mean, beyond which bin width grows with the distance
_UNIFORM_FRACTION = 1 / 3  # no bin is wider than if this fraction of the bins covered the range uniformly
_INITIAL_WIDTH = 0.5  # in standard deviations


def make_gaussian_bins(
    means: np.ndarray, sigmas: np.ndarray, low: float, high: float, count: int, circular: bool = False
) -> Bins:
    """Return at most `count` bins, with widths proportional to the nearest sigma plus part of the distance to its mean.

    A mean whose sigma is below the float spacing is an exact constant, and lies in the middle of a dedicated bin.
    """
    if circular:
        means = np.concatenate([wrap_to_range(means, low, high) + turns * (high - low) for turns in (-1, 0, 1)])
        sigmas = np.tile(sigmas, 3)
    order = np.argsort(means)
    centres, widths = means[order].tolist(), sigmas[order].tolist()
    for sweep in (range(1, len(centres)), range(len(centres) - 2, -1, -1)):  # a narrow neighbour narrows a wide one
        for index in sweep:
            previous = index - sweep.step
            widths[index] = min(
                widths[index], widths[previous] + abs(centres[index] - centres[previous]) / _KNEE_SIGMAS
            )

    def generate_cuts(scale: float, max_width: float) -> list[float]:
        cuts, x = [], low
        while True:
            next_index = bisect(centres, x)
            neighbours = range(max(next_index - 1, 0), min(next_index + 1, len(centres)))
            width = min(
                max_width, scale * min(widths[index] + abs(x - centres[index]) / _KNEE_SIGMAS for index in neighbours)
            )
            x = max(x + width, math.nextafter(x, math.inf))
            if x >= high:
                return cuts
            cuts.append(x)

    max_width = (high - low) / (_UNIFORM_FRACTION * count)
    scale = min(
        _INITIAL_WIDTH * (len(generate_cuts(_INITIAL_WIDTH, math.inf)) + 1) / ((1 - _UNIFORM_FRACTION) * count),
        _KNEE_SIGMAS / 2,
    )
    cuts = np.array(generate_cuts(scale, max_width))
    cuts = cuts[~np.isin(cuts, means[sigmas < np.spacing(abs(means))])]
    stride = math.ceil((len(cuts) + 1) / count)  # above 1 only if even the coarsest scale gives too many cuts
    return Bins(tuple(cuts[::stride].tolist()), low, high, circular=circular)


def make_count_bins(step: float, high: float, count: int) -> Bins:
    """Return bins for a count: one for 0 alone, then bins `step` wide, which grow to reach `high`.

    The least positive float has a bin too, so that no positive count is interpolated towards 0, which excludes nothing.
    """
    growth = 1 / count
    for _ in range(8):  # fixed-point iteration; converges quickly, as asinh varies slowly
        growth = math.asinh(high * growth / step) / (count - 2)
    cuts = step / growth * np.sinh(growth * np.arange(1, count - 2))
    return Bins((math.ulp(0), 2 * math.ulp(0), *cuts[cuts < high].tolist()), 0.0, high)
