"""Reading and writing the TOML model file."""

import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

import msgspec
import numpy as np
import tomlkit

from bm1gen.errors import InputError, add_error_context, make_unknown_name_error
from bm1gen.files import write_file
from bm1gen.model.model import Model
from bm1gen.model.motion import Motion
from bm1gen.model.scales import Bins, Categories, Levels, Scale
from bm1gen.model.schema import FORMAT, GridKeys, ModelKeys, SensorKeys, Spacing
from bm1gen.model.sensors import Gaussian, Sensor, Table
from bm1gen.model.text import Text

BUILT_IN_MODELS = {path.stem: path for path in sorted((Path(__file__).parent / "builtin").glob("*.toml"))}
_SENSOR_KINDS = {keys.__struct_config__.tag: keys for keys in get_args(SensorKeys)}
_SUBTABLES = {"grid": GridKeys, "motion": Motion, "text": Text, "levels": Spacing, "x": Spacing, "y": Spacing}


def read_model(path: Path, grid: int | tuple[int, int] | None = None) -> Model:
    """Return the model in the file at `path`. `grid` overrides the number of grid points along x and y."""
    with add_error_context(path):
        grid_size = None if grid is None else _parse_grid_size(grid)
        document = _read_document(path)
        _check_keys(document, ModelKeys)
        try:
            keys = msgspec.convert(document, ModelKeys)
        except msgspec.ValidationError as error:
            raise InputError(_format_validation_error(str(error), document)) from None
        return keys.build_model(path.stem, grid_size)


def _parse_grid_size(grid: int | tuple[int, int]) -> tuple[int, int]:
    sizes = np.ravel(grid).tolist()
    if len(sizes) not in (1, 2) or not all(type(size) is int and size >= 1 for size in sizes):
        raise InputError(f"a grid size is one or two integers of at least 1, not {'x'.join(map(str, sizes))}")
    return sizes[0], sizes[-1]


def _read_document(path: Path) -> dict[str, Any]:
    try:
        text = path.read_text(encoding="utf-8-sig")
        document = tomllib.loads(text, parse_float=_parse_float)
    except UnicodeDecodeError:
        raise InputError("this is not UTF-8 text; save the model file as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"this is not a TOML model file: {error}") from None
    except RecursionError:
        raise InputError("this is not a model file: its brackets are nested too deeply") from None
    except InputError:
        raise
    except ValueError as error:  # an integer of thousands of digits
        raise InputError(f"this is not a model file: {error}") from None
    if not document:
        raise InputError("the model file is empty")
    check_format(document.get("format", FORMAT), FORMAT)
    return document


def _parse_float(text: str) -> float:
    value = float(text)
    if value == 0 and re.match(r"[^eE]*[1-9]", text):
        raise InputError(f"{text} is too small for a float; a table can give its logarithm, under `log_likelihoods`")
    return value


def check_format(version: object, max_version: int) -> None:
    if type(version) is not int or version < 1:
        raise InputError(f"format must be an integer of at least 1, not {version!r}")
    if version > max_version:
        raise InputError(
            f"format {version} is newer than the format {max_version} that this bm1gen reads; upgrade bm1gen"
        )


def _check_keys(table: dict[str, Any], schema: type[msgspec.Struct]) -> None:
    """Raise InputError for a key that `schema` lacks, suggesting the closest valid one, which msgspec does not."""
    for key, value in table.items():
        if key not in schema.__struct_fields__ and key != schema.__struct_config__.tag_field:
            if schema is not ModelKeys and key in ModelKeys.__struct_fields__:
                raise InputError(f"`{key}` belongs at the top of the file, above the first [table]")
            raise make_unknown_name_error("key", key, schema.__struct_fields__)
        if key in _SUBTABLES and isinstance(value, dict):
            with add_error_context(key):
                _check_keys(value, _SUBTABLES[key])
        elif key == "sensor":
            if not isinstance(value, list) or not all(isinstance(sensor, dict) for sensor in value):
                raise InputError("start each sensor with [[sensor]], in double brackets")
            for index, sensor in enumerate(value):
                with add_error_context(_describe_sensor(value, index)):
                    if "kind" not in sensor:
                        raise InputError(f"it needs a `kind`: {', '.join(_SENSOR_KINDS)}")
                    if str(sensor["kind"]) not in _SENSOR_KINDS:
                        raise make_unknown_name_error("kind", sensor["kind"], _SENSOR_KINDS)
                    _check_keys(sensor, _SENSOR_KINDS[sensor["kind"]])


def _describe_sensor(sensors: list[dict[str, Any]], index: int) -> str:
    return f"sensor {sensors[index].get('name', index + 1)!r}"


def _format_validation_error(message: str, document: dict[str, Any]) -> str:
    """Return msgspec's `message` with the location first, and sensors identified by name."""
    problem, _, location = message.replace(" | null", "").partition(" - at `$.")
    location = re.sub(
        r"^sensor\[(\d+)\]\.?", lambda m: f"{_describe_sensor(document['sensor'], int(m[1]))}: ", location
    )
    location = location.rstrip("`: ")
    problem = problem.replace("Object missing required field", "missing key").replace("Expected", "expected")
    return f"{location}: {problem}" if location and not problem.startswith(f"{location}: ") else problem


def save(model: Model, path: str | Path) -> None:
    """Write a model file that `bm1gen.load` reads back to the same model."""
    write_file(Path(path), format_model(model).encode())


def format_model(model: Model) -> str:
    top_level: dict[str, object] = {"format": FORMAT, "name": model.name}
    if model.grid is None:
        top_level["hypotheses"] = model.hypotheses
    if np.ptp(model.prior) or model.transition.size:
        top_level["prior"] = model.prior
    if model.transition.size:
        top_level["transition"] = model.transition
    if list(model.inputs) != model.sensor_inputs:
        top_level["inputs"] = model.inputs
    if model.encoder_inputs:
        top_level["encoder_inputs"] = model.encoder_inputs
    sections = [_format_keys(top_level | {"example": model.example or None, "engine": model.engine or None})]
    if model.grid is not None:
        axes = {"x": _serialize_levels(model.grid.x), "y": _serialize_levels(model.grid.y)}
        sections.append("[grid]\n" + _format_keys(axes | {"heading": model.grid.heading or None}))
    if model.motion is not None:
        nonzero_fields = {key: value for key, value in msgspec.structs.asdict(model.motion).items() if value != 0}
        sections.append("[motion]\n" + _format_keys({"sigma": model.motion.sigma} | nonzero_fields))
    if model.text is not None:
        sections.append("[text]\n" + _format_keys(_get_nonempty_fields(model.text)))
    sections += ["[[prepare]]\n" + _format_keys(_get_nonempty_fields(step)) for step in model.preparations]
    sections += ["[[sensor]]\n" + _format_keys(_serialize_sensor(sensor)) for sensor in model.evidence]
    return "\n".join(sections)


def _get_nonempty_fields(struct: msgspec.Struct) -> dict[str, object]:
    return {key: value for key, value in msgspec.structs.asdict(struct).items() if value != ()}


def _serialize_sensor(sensor: Sensor) -> dict:
    keys = {"name": sensor.name, "kind": sensor.__struct_config__.tag, "column": sensor.column}
    keys |= _serialize_scale(sensor.scale) | {"span": sensor.span, "clip": sensor.clip, "intercept": sensor.intercept}
    if isinstance(sensor, Table):
        if sensor.logs is not None:
            return keys | {"log_likelihoods": sensor.logs}
        normalised = np.allclose(sensor.likelihood.sum(axis=1), 1)
        return keys | {"probabilities" if normalised else "likelihoods": sensor.likelihood}
    if isinstance(sensor, Gaussian):
        keys |= {"outliers": sensor.outliers or None, "outlier_range": sensor.outlier_range}
    return keys | {key: value for key, value in msgspec.structs.asdict(sensor).items() if key not in {"scale", *keys}}


def _serialize_scale(scale: Scale | None) -> dict:
    if isinstance(scale, Categories):
        return {"categories": scale.names}
    if isinstance(scale, Bins):
        keys = {"cuts": scale.cuts, "float32_cuts": scale.float32_cuts or None, "low": scale.low, "high": scale.high}
        return keys | {"circular": scale.circular or None}
    return {"levels": None if scale is None else _serialize_levels(scale)}


def _serialize_levels(levels: Levels) -> dict:
    keys = {"first": levels.first, "step": levels.step, "count": levels.count}
    return keys | {"wrap": True} if levels.wrap else keys


def _format_keys(keys: Mapping[str, object]) -> str:
    return "".join(f"{key} = {_format_value(value)}\n" for key, value in keys.items() if value is not None)


def _format_value(value: object) -> str:
    """Format `value` as TOML, with one line for each matrix row. TOML libraries are too slow at that."""
    if isinstance(value, np.ndarray):
        if value.ndim == 1:
            return repr(value.tolist())
        return "[\n" + "".join(f"    {row!r},\n" for row in value.tolist()) + "]"
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_format_value(item)}" for key, item in value.items()) + " }"
    if isinstance(value, tuple):
        return "[" + ", ".join(map(_format_value, value)) + "]"
    if isinstance(value, str):  # TOML 1.0, which tomllib reads, has no \e
        return tomlkit.string(value).as_string().replace("\\\\", "\\u005c").replace("\\e", "\\u001b")
    return repr(value) if type(value) is float else tomlkit.item(value).as_string()
