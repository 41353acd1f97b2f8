"""Immutable structs that round-trip through JSON, NumPy arrays included."""

import base64
import hashlib
from functools import cache
from typing import Any, ClassVar, Union, get_origin

import msgspec
import numpy as np

# Format 1 hashed these at their defaults too, and flashed boards hold those hashes.
_ALWAYS_HASHED_KEYS = {"wrap", "low", "high", "fine", "fraction", "flips", "period", "thresholds"}


class FrozenStruct(msgspec.Struct, frozen=True, eq=False, forbid_unknown_fields=True, dict=True):
    """The base of models and designs. Subclasses repeat `frozen=True` for the type checker."""

    # The fields that fill a reloadable core's tables; the others are its shape.
    contents: ClassVar[tuple[str, ...]] = ()

    def _set_field(self, field: str, value: object) -> None:
        """Replace `field` with its validated `value`. Call only from `__post_init__`."""
        if isinstance(value, np.ndarray):
            value = value.view()
            value.flags.writeable = False
        msgspec.structs.force_setattr(self, field, value)


class OpenUnion:
    """A field annotated with a direct subclass of this holds any tagged struct that derives from that subclass."""

    @classmethod
    def list_members(cls) -> list[type]:
        descendants = cls.__subclasses__()
        for descendant in descendants:
            descendants += descendant.__subclasses__()
        return [member for member in descendants if issubclass(member, FrozenStruct) and member.__struct_config__.tag]


def to_builtins(value: object) -> Any:
    return msgspec.to_builtins(value, enc_hook=_encode_numpy)


def from_builtins[T](data: object, target_type: type[T]) -> T:
    return msgspec.convert(data, target_type, dec_hook=_decode_custom, str_keys=True)


def compute_content_hash(value: object, shape_only: bool = False) -> str:
    """Return the SHA-256 of `value`. Fields at their default are omitted, so adding one changes no stored hash."""
    return hashlib.sha256(msgspec.json.encode(to_builtins(_strip_defaults(value, shape_only)))).hexdigest()


def _strip_defaults(value: object, shape_only: bool) -> object:
    if isinstance(value, tuple) and value and isinstance(value[0], FrozenStruct):
        return [_strip_defaults(item, shape_only) for item in value]
    if not isinstance(value, FrozenStruct):
        return value
    config = value.__struct_config__
    hashed_fields: dict[str | None, object] = {} if config.tag is None else {config.tag_field: config.tag}
    for field in _get_fields(type(value)):
        key, item = field.encode_name, getattr(value, field.name)  # the serialized name, so a rename changes no hash
        if key in _ALWAYS_HASHED_KEYS or type(item) is not type(field.default) or item != field.default:
            is_content = shape_only and field.name in value.contents
            hashed_fields[key] = np.shape(item) if is_content else _strip_defaults(item, shape_only)
    return hashed_fields


_get_fields = cache(msgspec.structs.fields)


def _encode_numpy(value: np.ndarray | np.generic) -> object:
    if isinstance(value, np.generic):
        return value.item()
    array = np.ascontiguousarray(value, dtype=value.dtype.newbyteorder("<"))
    return {"dtype": array.dtype.name, "shape": array.shape, "base64": base64.b64encode(array.data).decode()}


def _decode_custom(target_type: Any, data: Any) -> Any:
    if (get_origin(target_type) or target_type) is not np.ndarray:
        members: Any = Union[*target_type.list_members()]
        return from_builtins(data, members)
    dtype = np.dtype(data["dtype"]).newbyteorder("<")
    return np.frombuffer(base64.b64decode(data["base64"]), dtype).reshape(data["shape"])
