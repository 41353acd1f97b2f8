"""Compiling a retrained model like an earlier design: with its ports, input codes and answer format."""

from contextlib import AbstractContextManager
from typing import Any

import msgspec
import numpy as np

from bm1gen.blocks.flags.hold import FlagHold
from bm1gen.blocks.spec import Spec
from bm1gen.compiler.alignment import align_model
from bm1gen.compiler.design import Design
from bm1gen.compiler.differences import diff_interfaces
from bm1gen.compiler.validation import build_validation_suite
from bm1gen.compiler.wrapping import Wrapping, get_converter_levels
from bm1gen.engines.accuracy import UNRESOLVED_FACTOR
from bm1gen.engines.options import Options
from bm1gen.engines.registry import get_engine
from bm1gen.engines.validation import ValidationSuite
from bm1gen.errors import InputError, add_error_context, format_list
from bm1gen.model.model import Model
from bm1gen.model.readings import ReadingsLike
from bm1gen.model.scales import ExactLevels, to_float_readings

_VALIDATION_OPTIONS = ("accuracy", "seed")  # these do not affect the hardware
_UNDITHERED_INPUTS = (
    "its input codes predate dithering, so a stuck sensor or slow odometry can give wrong ok answers; "
    "compile without --like to avoid that"
)


def compile_like(model: Model, X: ReadingsLike | None, old: Design, user_options: dict[str, Any]) -> Design:
    """Return a design with the interface of `old`. Raise InputError if none meets the accuracy goal."""
    options = _inherit_options(old, user_options)
    aligned = align_to_design(model, old)
    suite = build_validation_suite(aligned, X, options.seed, known_integer_inputs=_get_integer_inputs(old))
    wrapping = Wrapping(suite, X, options, get_converter_levels(suite.model, options))
    violations = []
    with _add_like_context(old):
        _check_range(suite, old.spec.bare, UNRESOLVED_FACTOR * options.accuracy)
        pairs = zip(suite.model.sensors, old.spec.bare.scales, strict=True)
        scales = tuple(sensor.scale or scale for sensor, scale in pairs)
        for bare in get_engine(old.engine).generate_matching_specs(old.spec.bare, suite, scales):
            if violation := suite.measure(bare).accuracy_violation(options.accuracy):
                violations.append(violation)
                continue
            converted = wrapping.add_converters_like(bare, old.spec)
            spec, accuracy = wrapping.add_summary(converted), wrapping.measure(converted)
            if model.sequential and (old.clip_hold is None or old.accuracy.known_violation):
                accuracy = msgspec.structs.replace(accuracy, known_violation=_UNDITHERED_INPUTS)
            design = Design(old.name, suite.model, spec, options, accuracy, _get_clip_hold(suite, bare, old))
            changed = diff_interfaces(old, design)
            if not changed and old.spec.reloadable and design.spec.board_hash != old.spec.board_hash:
                changed = ["hardware"]
            if changed:
                raise InputError(f"it would have other {format_list(changed)}")
            return design
        raise InputError(f"with that design's codes and precision it misses the accuracy goal: {violations[0]}")


def align_to_design(model: Model, old: Design) -> Model:
    with _add_like_context(old):
        converted = () if old.spec.reloadable else old.spec.converted_sensors
        return align_model(model, old.model, {old.model.sensor_inputs[sensor] for sensor in converted})


def _get_clip_hold(suite: ValidationSuite, spec: Spec, old: Design) -> FlagHold:
    """Firmware that was built for a reloadable design goes on applying that design's hold after an upload."""
    required = suite.get_clip_hold(spec)
    if not old.spec.reloadable or old.clip_hold is None:
        return required
    if not old.clip_hold.is_at_least(required):
        raise InputError("it needs a longer flag hold after a clipped reading than the design has")
    return old.clip_hold


def _add_like_context(old: Design) -> AbstractContextManager[None]:
    return add_error_context(f"the model cannot be compiled like {old.name}")


def _inherit_options(old: Design, user_options: dict[str, Any]) -> Options:
    if "reloadable" not in get_engine(old.engine).options:
        engine = "tracker" if old.model.sequential else "log"
        raise InputError(
            f"{old.name} has engine {old.engine}, which cannot be matched; compile the first model with engine {engine}"
        )
    requested, inherited = Options.from_keywords(**user_options), old.options
    actual = msgspec.structs.replace(inherited, fold=old.spec.interface.takes_beats)  # a board may have chosen that
    for name in sorted({name for name, value in user_options.items() if value is not None} - set(_VALIDATION_OPTIONS)):
        if getattr(requested, name) != getattr(actual, name):
            raise InputError(f"a design like {old.name} takes its options, so {name} cannot be {user_options[name]!r}")
    overrides = {name: user_options[name] for name in _VALIDATION_OPTIONS if user_options.get(name) is not None}
    return msgspec.structs.replace(inherited, **overrides)


def _get_integer_inputs(old: Design) -> frozenset[str]:
    """Return the inputs of `old` whose scales represent only integers."""
    scales = zip(old.model.sensor_inputs, old.spec.bare.scales, strict=True)
    exact_scales = [(name, scale) for name, scale in scales if isinstance(scale, ExactLevels)]
    return frozenset(name for name, scale in exact_scales if scale.exact == scale.count > 1)


def _check_range(suite: ValidationSuite, old: Spec, max_fraction: float) -> None:
    """Raise InputError if more than `max_fraction` of the validation rows are clipped by the scales of `old`."""
    if suite.check.encode(old)[1].mean() <= max_fraction:
        return
    inputs = zip(suite.model.input_sensor_pairs, old.scales, suite.check.columns, strict=True)
    outside = {
        name: scale.encode(column)[1] & ~np.isnan(to_float_readings(column))
        for (name, sensor), scale, column in inputs
        if sensor.scale is None
    }
    if outside and (fraction := np.any(list(outside.values()), axis=0).mean()) > max_fraction:
        worst = max(outside, key=lambda name: outside[name].sum())
        raise InputError(
            f"{fraction:.1%} of the {suite.check.name} have a reading that has no code, most often of {worst!r}"
        )
