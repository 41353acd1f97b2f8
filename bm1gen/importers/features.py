"""A column inside a scikit-learn pipeline, as a function of one raw reading."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from bm1gen.model.preparation import Preparation
from bm1gen.model.scales import Bins, Categories

Function = Callable[[np.ndarray], np.ndarray]

_MAX_READING = 1e150  # above any reading, and still far from overflow


@dataclass(frozen=True)
class DiscreteFeature:
    """One value for each code of `scale`; NaN where the pipeline has none."""

    column: int
    scale: Bins | Categories
    values: np.ndarray
    is_float64: bool = False  # as for `AffineFeature`
    preparation: Preparation | None = None

    def cast(self, dtype: type[np.floating]) -> DiscreteFeature:
        return replace(self, is_float64=dtype == np.float64)

    def apply_affine(self, function: Function, slope: float) -> DiscreteFeature:
        return replace(self, values=function(self.values))

    def clip_to_range(self, low: float, high: float) -> DiscreteFeature:
        return replace(self, values=self.values.clip(low, high))

    def discretize(self, edges: np.ndarray, float32_edges: np.ndarray | None = None) -> DiscreteFeature:
        """Return the feature whose value is the number of `edges` at or below this one's."""
        bins = np.searchsorted(edges, self.values, side="right")
        return replace(self, values=np.where(np.isnan(self.values), np.nan, bins))


@dataclass(frozen=True)
class AffineFeature:
    """`slope * reading + offset`, with the reading clamped to `limits`.

    `steps` replicates the pipeline's arithmetic, whose rounding decides the bin of a reading on an edge.
    `is_float64` is whether the value has been promoted to float64 even if the reading was a float32.
    The reading is the output of `preparation`. `get_training_readings` returns the column's raw training readings.
    """

    column: int
    slope: float = 1.0
    offset: float = 0.0
    limits: tuple[float, float] | None = None
    steps: tuple[Function, ...] = ()
    is_float64: bool = False
    is_cast_first: bool = False  # to float64 before any step, so that float32 and float64 readings round alike
    preparation: Preparation | None = None
    get_training_readings: Callable[[], np.ndarray] | None = None
    knots: tuple[float, ...] = ()  # raw readings at which a tabulated curve must be exact

    def to_discrete(self, scale: Bins | Categories, values: np.ndarray, is_float64: bool = False) -> DiscreteFeature:
        return DiscreteFeature(self.column, scale, values, is_float64, self.preparation)

    def cast(self, dtype: type[np.floating]) -> AffineFeature:
        is_float64 = dtype == np.float64
        if is_float64 and (self.is_float64 or not self.steps):
            return replace(self, is_float64=True, is_cast_first=self.is_cast_first or not self.steps)
        return replace(self, is_float64=is_float64, steps=(*self.steps, lambda x: x.astype(dtype)))

    def invert(self, value: np.ndarray | float) -> np.ndarray:
        return (np.asarray(value) - self.offset) / self.slope

    def apply_affine(self, function: Function, slope: float) -> AffineFeature:
        """Return the feature after `function`, which is affine with the positive slope `slope`."""
        offset = float(function(np.array(self.offset)))
        return replace(self, slope=self.slope * slope, offset=offset, steps=(*self.steps, function))

    def clip_to_range(self, low: float, high: float) -> AffineFeature:
        ends = self.invert(np.array([low, high]))
        first, last = (ends if self.limits is None else np.clip(self.limits, *ends)).tolist()
        return replace(self, limits=(first, last), steps=(*self.steps, lambda x: np.clip(x, float(low), float(high))))

    def discretize(self, edges: np.ndarray, float32_edges: np.ndarray | None = None) -> DiscreteFeature:
        """Return the feature that counts the `edges` at or below the value (`float32_edges`, for a float32 value)."""
        with np.errstate(over="ignore"):
            min_value, max_value = self.evaluate(np.array([-_MAX_READING, _MAX_READING]))
            inside = (min_value < edges) & (edges <= max_value)
            cuts, unique_indices = np.unique(self._find_min_readings(edges[inside], np.float64), return_index=True)
            bins = np.searchsorted(edges, self.evaluate(np.r_[-_MAX_READING, cuts]), side="right")
            float32_cuts = cuts
            if not self.is_cast_first:
                effective_edges = edges if float32_edges is None or self.is_float64 else float32_edges
                float32_cuts = self._find_min_readings(effective_edges[inside][unique_indices], np.float32)
            is_equivalent = (_round_up_to_float32(float32_cuts) == _round_up_to_float32(cuts)).all()
        scale = Bins(tuple(cuts), float32_cuts=() if is_equivalent else tuple(float32_cuts))
        return self.to_discrete(scale, bins.astype(np.float64), self.is_float64)

    def evaluate(self, readings: np.ndarray) -> np.ndarray:
        for step in self.steps:
            readings = step(readings)
        return readings

    def _find_min_readings(self, values: np.ndarray, dtype: type[np.floating]) -> np.ndarray:
        """Return the minimum reading of type `dtype` that reaches each of `values`, by bisection over float ranks."""
        if not self.steps:
            return values
        float_info = np.finfo(dtype)
        max_rank = np.array(min(_MAX_READING, float(float_info.max)), dtype).view(f"int{float_info.bits}")
        below, above = np.full(len(values), -max_rank), np.full(len(values), max_rank)
        for _ in range(float_info.bits):
            middle = (below >> 1) + (above >> 1) + (below & above & 1)
            reached = self.evaluate(_rank_to_float(middle, dtype)) >= values
            below, above = np.where(reached, below, middle), np.where(reached, middle, above)
        return _rank_to_float(above, dtype)


Feature = AffineFeature | DiscreteFeature


def promote_dtypes(features: list[Feature]) -> list[Feature]:
    """Cast all `features` to float64 if any is, as NumPy does with the columns of one array."""
    return [feature.cast(np.float64) for feature in features] if any(f.is_float64 for f in features) else features


def _rank_to_float(ranks: np.ndarray, dtype: type[np.floating]) -> np.ndarray:
    return np.copysign(np.abs(ranks).view(dtype), ranks, dtype=dtype, casting="unsafe")


def _round_up_to_float32(values: np.ndarray) -> np.ndarray:
    nearest = values.astype(np.float32)
    return np.where(nearest < values, np.nextafter(nearest, np.inf), nearest)
