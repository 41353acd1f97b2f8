"""Aligning a retrained model with an earlier design's labels, sensor order and input codes.

The posterior is unchanged. A model that cannot be aligned raises InputError.
"""

from collections.abc import Container

import numpy as np
from msgspec.structs import asdict, replace

from bm1gen.errors import InputError, add_error_context, format_list
from bm1gen.model.model import Model, fold_into_prior
from bm1gen.model.motion import Motion
from bm1gen.model.scales import Bins, Categories, Scale
from bm1gen.model.sensors import Count, Gaussian, Linear, Sensor, Table
from bm1gen.model.text import Text
from bm1gen.report import log_info
from bm1gen.structs import to_builtins

_REFIT_ADVICE = "keep the steps that the first fit made, and fit only the classifier again"
_UNSEEN_LOG_LIKELIHOOD = np.log(1e-12)  # equal for all hypotheses, so uninformative; small, so rarely sampled


def align_model(model: Model, old: Model, recoded: Container[str] = ()) -> Model:
    """Return `model` aligned with `old`. Its `inputs` keep their order, to match the estimator's arrays.

    The C header keeps the order of `old`, which existing firmware depends on. Inputs in `recoded`, which a new core
    converts internally, keep their bins, clips, fills and curves.
    """
    order = _match_labels(model, old)
    _check_preprocessing(model, old, recoded)
    new_sensors = {sensor.name: sensor for sensor in model.evidence}
    old_names = [sensor.name for sensor in old.evidence]
    added_names = new_sensors.keys() - old_names
    if extra := [name for name, sensor in new_sensors.items() if name in added_names and _is_informative(sensor)]:
        kind = "words" if model.text else "inputs"
        advice = "; give the vectorizer vocabulary=design.model.inputs" if model.text else ""
        raise InputError(f"it reads {kind} that the design does not: {format_list(map(repr, extra))}{advice}")
    inputs = set(model.inputs)
    missing_inputs = [name for name in dict.fromkeys(old.sensor_inputs) if name not in inputs]
    if missing_inputs and (model.text is None or model.text.norm or model.text.idf):
        raise InputError(f"it lacks inputs that the design reads: {format_list(map(repr, missing_inputs))}")

    sensors = []
    intercept = np.zeros(len(order))  # the part that no sensor of the design holds
    for name in added_names:
        if (dropped_intercept := new_sensors[name].intercept) is not None:
            intercept += dropped_intercept[order]
    for name, old_sensor in zip(old.sensor_inputs, old.evidence, strict=False):
        new_sensor = new_sensors.get(old_sensor.name)
        sensor = _make_uninformative(old_sensor) if new_sensor is None else _permute_hypotheses(new_sensor, order)
        with add_error_context(f"sensor {old_sensor.name!r}"):
            sensor = _match_sensor(sensor, old_sensor, name in recoded)
        if isinstance(sensor, Linear) and isinstance(old_sensor, Linear):  # its centre has a code of its own
            intercept += sensor.weight * (old_sensor.centre - sensor.centre)
            sensor = replace(sensor, centre=old_sensor.centre)
        if sensor.intercept is not None and old_sensor.intercept is None:
            intercept += sensor.intercept
            sensor = replace(sensor, intercept=None)
        sensors.append(sensor)
    prior = model.prior[order]
    if model.sequential:
        sensors = _add_intercept(sensors, intercept, old)
    else:
        with add_error_context("its readings are centred too far from the design's"):
            prior = fold_into_prior(prior, intercept)
    if [name for name in new_sensors if name not in added_names] != [name for name in old_names if name in new_sensors]:
        log_info("its inputs are in another order than the design's, and were matched by name")
    return replace(
        model,
        hypotheses=old.hypotheses,
        sensors=tuple(sensors),
        prior=prior,
        transition=model.transition[np.ix_(order, order)] if model.transition.size else model.transition,
        inputs=(*model.inputs, *missing_inputs),
        encoder_inputs=() if (*model.inputs, *missing_inputs) == old.encoder_order else old.encoder_order,
        motion=_align_motion(model, old),
        example=(),
    )


def _add_intercept(sensors: list[Sensor], intercept: np.ndarray, old: Model) -> list[Sensor]:
    """Add `intercept` to the sensor that has one in `old`, since the design has a table for that sensor."""
    if not np.ptp(intercept):
        return sensors
    index = next((index for index, sensor in enumerate(old.evidence) if sensor.intercept is not None), None)
    if index is None:
        raise InputError(
            "it has an intercept or other centres, and the design has no intercept; compile without --like"
        )
    if (existing := sensors[index].intercept) is not None:
        intercept = intercept + existing
    return [*sensors[:index], replace(sensors[index], intercept=intercept), *sensors[index + 1 :]]


def _match_labels(model: Model, old: Model) -> np.ndarray:
    """Return the index in `model` of each hypothesis of `old`."""
    if (model.sequential, model.motion is None) != (old.sequential, old.motion is None):
        raise InputError("one has transitions or motion, and the other has not")
    if model.grid or old.grid:
        if to_builtins(model.hypotheses) != to_builtins(old.hypotheses):
            raise InputError("its grid is not the design's")
        return np.arange(model.hypothesis_count)
    labels, old_labels = model.classes_.tolist(), old.classes_.tolist()
    if set(labels) != set(old_labels):
        unmatched = [repr(label) for label in labels + old_labels if label not in labels or label not in old_labels]
        raise InputError(f"its labels are not the design's; only one of the two has {format_list(unmatched)}")
    if labels != old_labels:
        log_info("its labels are in another order than the design's, and were matched by name")
    indices = {label: index for index, label in enumerate(labels)}
    return np.array([indices[label] for label in old_labels])


def _check_preprocessing(model: Model, old: Model, recoded: Container[str]) -> None:
    """Raise InputError if the host's preprocessing differs, since an existing encoder has it built in."""
    new_steps, old_steps = ({step.name: step for step in source.preparations} for source in (model, old))
    for name in old.sensor_inputs:
        if name not in recoded and new_steps.get(name) != old_steps.get(name):
            raise InputError(f"input {name!r} is filled or bent otherwise than in the design; {_REFIT_ADVICE}")
    if get_text_settings(model) != get_text_settings(old):
        raise InputError(f"it splits or weighs words otherwise than the design does; {_REFIT_ADVICE}")


def get_text_settings(model: Model) -> tuple[Text, dict[str, float]] | None:
    """Return the vectorizer's settings, independent of vocabulary order, or None without a vectorizer."""
    if model.text is None:
        return None
    return replace(model.text, column="", idf=()), dict(zip(model.inputs, model.text.idf, strict=False))


def _align_motion(model: Model, old: Model) -> Motion | None:
    if model.motion is None or old.motion is None:
        return None
    if model.motion.controls != old.motion.controls:
        raise InputError("its motion has other controls than the design's")
    reaches = {name: getattr(model.motion, name) or getattr(old.motion, name) for name in ("reach", "turn_reach")}
    return replace(model.motion, **reaches)


def _is_informative(sensor: Sensor) -> bool:
    if isinstance(sensor, Gaussian):
        return sensor.is_informative
    sensor = replace(sensor, intercept=None)
    values = sensor.weight if isinstance(sensor, Count | Linear) else sensor.compute_log_table(sensor.scale).T  # pyright: ignore
    return bool((values != values[0]).any())


def _permute_hypotheses(sensor: Sensor, order: np.ndarray) -> Sensor:
    arrays = {name: values[order] for name, values in asdict(sensor).items() if isinstance(values, np.ndarray)}
    return replace(sensor, **arrays)


def _make_uninformative(sensor: Sensor) -> Sensor:
    """Return a sensor with the same input as `sensor` and the same likelihood for every hypothesis."""
    sensor = replace(sensor, intercept=None)
    if isinstance(sensor, Table):
        return replace(sensor, likelihood=np.ones_like(sensor.likelihood), logs=None)
    uniform = _permute_hypotheses(sensor, np.zeros(sensor.hypothesis_count, dtype=int))
    return replace(uniform, weight=np.zeros_like(uniform.weight)) if isinstance(uniform, Count | Linear) else uniform


def _match_sensor(sensor: Sensor, old: Sensor, is_recoded: bool) -> Sensor:
    if type(sensor) is not type(old):
        raise InputError(f"it is a {type(sensor).__name__}, and the design's is a {type(old).__name__}")
    for field in ("column", "period") if is_recoded else ("column", "period", "clip"):
        if (actual := getattr(sensor, field, None)) != (expected := getattr(old, field, None)):
            raise InputError(f"its {field} is {actual}, and the design's is {expected}; {_REFIT_ADVICE}")
    if is_recoded and isinstance(sensor, Table) or to_builtins(sensor.scale) == to_builtins(old.scale):
        return sensor
    if not isinstance(sensor, Table):
        raise InputError("its levels are not the design's")
    assert sensor.scale is not None and old.scale is not None
    _check_scale_is_coarser(sensor.scale, old.scale)
    shared = {"scale": old.scale, "column": sensor.column, "clip": sensor.clip, "intercept": sensor.intercept}
    table = replace(sensor, intercept=None).compute_log_table(sensor.scale)
    codes = sensor.scale.encode(old.scale.values)[0]
    logs = np.vstack([table, np.full(sensor.hypothesis_count, _UNSEEN_LOG_LIKELIHOOD)])[codes]
    return Table.from_logs(sensor.name, logs.T, **shared)


def _check_scale_is_coarser(scale: Scale, old: Scale) -> None:
    """Raise InputError unless each code of `old` maps to exactly one code of `scale`."""
    if isinstance(scale, Categories) and isinstance(old, Categories):
        reached = set(scale.encode(old.values)[0].tolist())
        if new := [repr(name) for code, name in enumerate(scale.names) if code not in reached]:
            raise InputError(f"the design has no code for the categories {format_list(new)}")
    elif isinstance(scale, Bins) and isinstance(old, Bins) and not (scale.circular or old.circular):
        low, high = -np.inf if old.low is None else old.low, np.inf if old.high is None else old.high
        if new_cuts := sorted({cut for cut in scale.cuts if low < cut <= high} - set(old.cuts)):
            edges = format_list(new_cuts, 3)
            raise InputError(f"its bins have edges where the design's have none ({edges}); {_REFIT_ADVICE}")
    else:
        raise InputError("its levels, bins or categories are not the design's")
