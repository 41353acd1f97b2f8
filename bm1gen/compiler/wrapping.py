"""Adding the wrappers that the options request, input converters and a summary, to an engine's spec."""

from dataclasses import replace
from functools import partial

import numpy as np

from bm1gen.blocks.converters.lower import add_converters
from bm1gen.blocks.converters.machine import Converted
from bm1gen.blocks.converters.mappings import Mapping
from bm1gen.blocks.spec import Spec
from bm1gen.blocks.summary.machine import Summary
from bm1gen.blocks.wrapper import list_wrappers
from bm1gen.engines.accuracy import Accuracy
from bm1gen.engines.options import Options
from bm1gen.engines.validation import EvaluationSet, ValidationSuite, measure_all
from bm1gen.errors import InputError, add_error_context, make_unknown_name_error
from bm1gen.fpga.board import Board
from bm1gen.fpga.estimate import estimate_size
from bm1gen.limits import check_limit
from bm1gen.model.matrix import is_sparse
from bm1gen.model.model import Model
from bm1gen.model.preparation import ColumnReader, Preparation, PreparedReadings
from bm1gen.model.readings import ReadingsLike
from bm1gen.model.scales import Bins, Categories, Levels, to_float_readings
from bm1gen.model.sensors import Count, Sensor

_WILDCARD = "*"


def get_converter_levels(model: Model, options: Options) -> dict[str, Levels]:
    """Return the converter levels of each input that a sensor reads. A named entry overrides `*`."""
    user_levels = {name: Levels(first, step, count) for name, first, step, count in options.input_levels or ()}
    categorical = {name for name, sensor in model.input_sensor_pairs if isinstance(sensor.scale, Categories)}
    with add_error_context("input_levels"):
        if unknown_names := user_levels.keys() - {_WILDCARD, *model.inputs}:
            raise make_unknown_name_error("input", min(unknown_names), model.inputs)
        if invalid_names := user_levels.keys() & categorical:
            name = min(invalid_names)
            raise InputError(f"input {name!r} has categories, which no converter gives; it keeps its own codes")
        entries = {name: user_levels.get(name, user_levels.get(_WILDCARD)) for name in model.sensor_inputs}
        levels = {name: entry for name, entry in entries.items() if entry and name not in categorical}
        if user_levels and not levels:
            raise InputError("no sensor reads a number from those inputs, so there is nothing to convert")
        check_limit("converter codes in all", sum(item.count for item in levels.values()))
    return levels


def find_count_inputs(model: Model, levels: dict[str, Levels]) -> frozenset[str]:
    """Return the inputs of `Count` sensors whose `levels` are consecutive integers."""
    integer_inputs = {name for name, item in levels.items() if item.step == 1 and not item.first % 1}
    return frozenset(
        name for name, sensor in model.input_sensor_pairs if name in integer_inputs and isinstance(sensor, Count)
    )


class Wrapping:
    """Wraps specs for one model and its options, caching what is independent of the spec."""

    def __init__(
        self, suite: ValidationSuite, X: ReadingsLike | None, options: Options, levels: dict[str, Levels]
    ) -> None:
        self.suite, self.options, self.levels = suite, options, levels
        self._mappings: dict[tuple, Mapping] = {}
        self._raw_readings = _get_binned_readings(suite.model, X, levels)
        # Integer data does not make an input an integer if its converter has fractional levels.
        suite.integer_inputs -= {name for name, item in levels.items() if item.first % 1 or item.step % 1}
        curved = {item.name for item in suite.model.preparations if item.x}
        suite.converters = {name: item for name, item in levels.items() if name not in curved}

    def add_converters(self, spec: Spec, board: Board | None) -> Spec:
        if not self.levels:
            return spec
        model, mappings = self.suite.model, {}
        preparations = {item.name: item for item in model.preparations}
        for index, (name, sensor) in enumerate(model.input_sensor_pairs):
            if name in self.levels:
                host_side = preparations.get(name), self._raw_readings.get(name)
                mapping = Mapping(self.levels[name], sensor, spec.scales[index], *host_side)
                mappings[index] = self._mappings.setdefault(mapping.key, mapping)
        return add_converters(spec, mappings, partial(estimate_size, board=board), self.suite.flag_hold)

    def add_converters_like(self, spec: Spec, old: Spec) -> Spec:
        """Add converters to `spec`, reusing those of a reloadable `old`, whose flag holds have headroom."""
        converters = [wrapper for wrapper in list_wrappers(old) if isinstance(wrapper, Converted)]
        if not (converters and spec.reloadable):
            return self.add_converters(spec, None)
        if not converters[0].flag_hold.is_at_least(self.suite.flag_hold):
            raise InputError("it needs a longer flag hold after a clipped reading than the design has")
        return converters[0].with_bare(spec)

    def add_summary(self, spec: Spec) -> Spec:
        grid = self.suite.model.grid
        return Summary(spec.scales, spec, grid.shape if grid else ()) if self.options.answer == "summary" else spec

    def measure(self, spec: Spec) -> Accuracy:
        """Return the end-to-end accuracy of `spec`, including its converters' quantization and clipping."""
        if not self.levels:
            return self.suite.measure(spec)
        return measure_all(spec, [self.to_raw_readings(item) for item in self.suite.evaluation_sets])

    def to_raw_readings(self, evaluation_set: EvaluationSet) -> EvaluationSet:
        """Return `evaluation_set` with preprocessing inverted for the inputs that have a converter."""
        model, columns = self.suite.model, evaluation_set.columns
        if not self.levels or is_sparse(columns):
            return evaluation_set
        preparations, raw = {item.name: item for item in model.preparations}, {}
        prepared = PreparedReadings(zip(model.sensor_inputs, columns, strict=True))
        for name, sensor in dict(model.input_sensor_pairs).items():
            if levels := self.levels.get(name):
                preparation = preparations.get(name, Preparation(name))
                raw[name] = _clamp_to_converter(to_float_readings(prepared[name]), sensor, preparation, levels)
                prepared[name] = preparation.apply_to(raw[name])
        evaluation_set = replace(evaluation_set, X=prepared)
        evaluation_set.columns = list(map(raw.get, model.sensor_inputs, columns, strict=True))
        return evaluation_set


def _get_binned_readings(model: Model, X: ReadingsLike | None, levels: dict[str, Levels]) -> dict[str, np.ndarray]:
    """Return the user's raw readings of each binned input that has a converter."""
    pairs = enumerate(model.input_sensor_pairs)
    indices = {name: index for index, (name, sensor) in pairs if name in levels and isinstance(sensor.scale, Bins)}
    if X is None or not indices:
        return {}
    columns = ColumnReader(model.inputs, model.sensor_inputs, model.text, ()).columns(X)
    return {} if is_sparse(columns) else {name: columns[index] for name, index in indices.items()}


def _clamp_to_converter(readings: np.ndarray, sensor: Sensor, preparation: Preparation, levels: Levels) -> np.ndarray:
    """Return raw readings, without the impossible samples, such as negative lengths, that no converter must cover.

    A sample is clamped to `levels` at an end that the data does not exceed, or if that leaves its code unchanged.
    """
    raw, last = preparation.invert_curve(readings), levels.first + levels.step * (levels.count - 1)
    low, high = levels.first + levels.step, last - levels.step
    clamped = raw.clip(low, high).clip(*(preparation.x[0], preparation.x[-1]) if preparation.x else (-np.inf, np.inf))
    before, after = (
        preparation.apply_to(item) if sensor.scale is None else sensor.scale.encode(preparation.apply_to(item))[0]
        for item in (raw, clamped)
    )
    raw = np.where(before == after, clamped, raw)
    if sensor.span is None:
        return raw
    span = np.sort(preparation.invert_curve(np.array(sensor.span)))
    return raw.clip(*np.where(levels.encode(span)[1], [-np.inf, np.inf], [min(low, span[0]), max(high, span[1])]))
