"""Stress-test readings generated from a model: rare, extreme and contradictory inputs, for every engine.

A corruption lasts for one segment: a row, or a run of steps in a sequential model.
"""

import math
from collections.abc import Callable, Iterator
from itertools import product

import numpy as np
from msgspec.structs import replace

from bm1gen.compiler.forced_paths import draw_forced_chain, draw_forced_track
from bm1gen.engines.bias import draw_in_range
from bm1gen.engines.validation import EvaluationSet
from bm1gen.model.input_scales import find_constant_classes
from bm1gen.model.model import Model
from bm1gen.model.sensors import Count, Gaussian, Sensor

Readings = dict[str, np.ndarray]
FRACTIONAL_COUNTS = "fractional counts"

_MAX_EXHAUSTIVE_FACTOR = 8  # inputs are enumerated if their count is at most this multiple of a set's size
_RECALL_GROWS_FROM = 1000  # per-class recall needs many draws, so its set grows where draws are cheap


def draw_typical_set(model: Model, integer_inputs: frozenset[str], size: int, seed: int) -> EvaluationSet:
    """Sample `size` rows. Counts get a fractional part, as weights and lengths have, to expose their rounding."""
    readings = model.get_readings_by_input(model.columns(model.sample(size, seed)[0]))
    rng = np.random.default_rng([seed, 1])
    for name, sensor in model.input_sensor_pairs:
        if _is_free_count(sensor):
            counts = readings[name].astype(np.float64)
            readings[name] = counts + (counts > 0) * rng.uniform(-0.5, 0.5, size)
    return EvaluationSet(model, _round_integer_inputs(readings, integer_inputs), "draws from the model")


def draw_hard_sets(
    model: Model, integer_inputs: frozenset[str], size: int, seed: int, scale: int = 1
) -> list[EvaluationSet]:
    """Return the hard sets that apply to `model`, of about `size * scale` rows each."""
    rng = np.random.default_rng(seed)
    generator = _HardSetGenerator(model, integer_inputs, size * scale, rng)
    recall_size = max(size, size * size // _RECALL_GROWS_FROM)
    recall_generator = generator
    if not (model.grid or model.sequential):
        recall_generator = _HardSetGenerator(model, integer_inputs, recall_size, rng)
    return [recall_generator.build_balanced_set(), *generator.generate_corrupted_sets()]


class _HardSetGenerator:
    """Derives most sets by corrupting one valid sample, in which all hypotheses are equally frequent."""

    def __init__(self, model: Model, integer_inputs: frozenset[str], size: int, rng: np.random.Generator) -> None:
        self.model, self.size, self.rng = model, size, rng
        self.integer_inputs = integer_inputs
        self.sensors = dict(model.input_sensor_pairs)
        self.controls: Readings = {}
        if model.motion:
            self.truth, self.segment_indices, self.lengths, self.controls = draw_forced_track(model, size, rng)
        elif model.sequential:
            self.truth, self.segment_indices, self.lengths = draw_forced_chain(model, size, rng)
        else:
            self.truth = np.resize(rng.permutation(np.flatnonzero(model.prior)), size)
            self.segment_indices, self.lengths = np.arange(size), None
        self.segment_count = int(self.segment_indices[-1]) + 1
        self.valid_readings = self._draw_all(lambda sensor: sensor.sample(self.truth, rng))

    def build_balanced_set(self) -> EvaluationSet:
        name = "forced changes of state" if self.model.sequential else "every hypothesis in equal shares"
        return self._build_set(name, self.valid_readings, ordinary=self.model.sequential, truth=self.truth)

    def generate_corrupted_sets(self) -> Iterator[EvaluationSet]:
        model, rng, sensors = self.model, self.rng, self.sensors.values()
        if not model.sequential and (exhaustive := _enumerate_inputs(self.sensors, _MAX_EXHAUSTIVE_FACTOR * self.size)):
            yield EvaluationSet(model, exhaustive, "every input", ordinary=False)
        if model.grid and any(isinstance(sensor, Gaussian) for sensor in sensors):
            yield self._build_set("places between grid points", self._draw_between_points())
        others = rng.integers(model.hypothesis_count, size=self.segment_count)[self.segment_indices]
        yield self._build_set(
            "one sensor contradicting", self._replace_one_sensor(lambda sensor: sensor.sample(others, rng))
        )
        yield self._build_set("one sensor stuck", self._replace_one_sensor(self._draw_stuck_readings))
        yield self._build_set("wide tails", self._draw_all(lambda sensor: sensor.widen_tails().sample(self.truth, rng)))
        incomplete = {name: self._drop_readings(readings) for name, readings in self.valid_readings.items()}
        yield self._build_set("missing readings", incomplete)
        if names := [name for name, sensor in self.sensors.items() if len(find_constant_classes(sensor))]:
            yield self._build_set(
                "readings beside a constant", self._replace_one_sensor(self._draw_near_constant, names)
            )
        if any(map(_is_free_count, sensors)):
            counts = self._draw_fractional_counts()
            yield EvaluationSet(model, counts, FRACTIONAL_COUNTS, ordinary=False, lengths=self.lengths)

    def _build_set(
        self, name: str, readings: Readings, ordinary: bool = False, truth: np.ndarray | None = None
    ) -> EvaluationSet:
        rounded = _round_integer_inputs(readings, self.integer_inputs)
        return EvaluationSet(self.model, rounded, name, ordinary, truth, self.lengths)

    def _draw_all(self, draw: Callable[[Sensor], np.ndarray]) -> Readings:
        return {name: draw(item) for name, item in self.sensors.items() if name not in self.controls} | self.controls

    def _replace_one_sensor(
        self, draw: Callable[[Sensor], np.ndarray], candidates: list[str] | None = None
    ) -> Readings:
        """Return the valid readings, with one random sensor's replaced by `draw` in each segment."""
        names, readings = candidates or list(self.sensors), dict(self.valid_readings)
        picks = self.rng.integers(len(names), size=self.segment_count)
        for pick in np.unique(picks):
            name = names[pick]
            readings[name] = np.where(picks[self.segment_indices] == pick, draw(self.sensors[name]), readings[name])
        return readings

    def _draw_stuck_readings(self, sensor: Sensor) -> np.ndarray:
        if sensor.name in self.controls:  # sometimes beyond reach
            values = self.rng.uniform(-1.5, 1.5, self.segment_count) * abs(self.controls[sensor.name]).max()
        else:
            values = draw_in_range(sensor, self.segment_count, self.rng)
        return values[self.segment_indices]

    def _drop_readings(self, readings: np.ndarray) -> np.ndarray:
        return np.where((self.rng.random(self.segment_count) < 0.3)[self.segment_indices], np.nan, readings)

    def _draw_near_constant(self, sensor: Sensor) -> np.ndarray:
        """Draw at log-uniform distances from a constant class's mean, from 0.1 of its sigma to the largest sigma."""
        assert isinstance(sensor, Gaussian)
        constant = self.rng.choice(find_constant_classes(sensor), len(self.truth))
        distance = np.exp(self.rng.uniform(np.log(sensor.sigma[constant]) - np.log(10), np.log(sensor.sigma.max())))
        return sensor.mean[constant] + self.rng.choice([-1, 1], len(constant)) * distance

    def _draw_fractional_counts(self) -> Readings:
        """Scale each row's counts down by one factor and add small offsets, to resemble frequencies or weights."""
        factor, readings = 10 ** self.rng.uniform(-1.5, 0, len(self.truth)), dict(self.valid_readings)
        for name, sensor in self.sensors.items():
            if _is_free_count(sensor):
                readings[name] = factor * (readings[name] + self.rng.random(len(factor)) ** 2)
        return readings

    def _draw_between_points(self) -> Readings:
        """Draw at off-grid positions, interpolating a Gaussian's mean and sigma from the surrounding grid points."""
        assert self.model.grid is not None
        shape, nearest = np.array(self.model.grid.shape), self.truth
        indices = np.column_stack(np.unravel_index(nearest, shape))
        offsets = self.rng.uniform(-0.5, 0.5, indices.shape)
        corners = []
        for corner_offset in map(np.array, product([0, 1], repeat=len(shape))):
            corner = (indices + corner_offset * np.sign(offsets).astype(int)).clip(0, shape - 1)
            weight = np.where(corner_offset, abs(offsets), 1 - abs(offsets)).prod(axis=1)
            corners.append((np.ravel_multi_index(tuple(corner.T), shape), weight))

        def draw(sensor: Sensor) -> np.ndarray:
            if not isinstance(sensor, Gaussian):
                return sensor.sample(nearest, self.rng)
            mean, sigma = sensor.mean[nearest], np.zeros(len(nearest))
            for corner, weight in corners:
                difference = sensor.mean[corner] - sensor.mean[nearest]
                difference -= sensor.period * np.rint(difference / sensor.period) if sensor.period else 0
                mean, sigma = mean + weight * difference, sigma + weight * sensor.sigma[corner]
            return replace(sensor, mean=mean, sigma=sigma).sample(np.arange(len(mean)), self.rng)

        return self._draw_all(draw)


def _enumerate_inputs(sensors: dict[str, Sensor], max_rows: int) -> Readings:
    """Return every combination of readings, including missing ones, or {} if there are more than `max_rows`."""
    scales = [sensor.scale for sensor in sensors.values() if sensor.scale is not None]
    if len(scales) < len(sensors) or math.prod(scale.count + 1 for scale in scales) > max_rows:
        return {}
    shape = [scale.count + 1 for scale in scales]
    readings, quotient = {}, np.arange(math.prod(shape))
    for name, scale, count in zip(sensors, scales, shape, strict=True):
        quotient, codes = np.divmod(quotient, count)
        readings[name] = np.append(scale.values, np.nan)[codes]
    return readings


def _is_free_count(sensor: Sensor) -> bool:
    return isinstance(sensor, Count) and sensor.scale is None


def _round_integer_inputs(readings: Readings, integer_inputs: frozenset[str]) -> Readings:
    return {name: np.rint(x.astype(np.float64)) if name in integer_inputs else x for name, x in readings.items()}
