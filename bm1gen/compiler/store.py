"""design.json: a design as versioned data."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from bm1gen.blocks.converters.machine import Converted
from bm1gen.blocks.flags.hold import FlagHold
from bm1gen.blocks.spec import Spec
from bm1gen.blocks.summary.machine import Summary
from bm1gen.blocks.wrapper import list_wrappers
from bm1gen.compiler.migrations import FORMAT, migrate_document
from bm1gen.engines.accuracy import Accuracy
from bm1gen.engines.options import Options
from bm1gen.engines.registry import get_engine
from bm1gen.errors import InputError, add_error_context
from bm1gen.files import compute_digest
from bm1gen.model.file import check_format
from bm1gen.model.model import Model
from bm1gen.rtl.names import validate_module_name
from bm1gen.structs import from_builtins, to_builtins

DESIGN_FILE = "design.json"
_WRAPPERS: Any = Converted | Summary


@dataclass(frozen=True, eq=False, repr=False)
class DesignData:
    """The serialized fields of a design."""

    name: str
    model: Model
    spec: Spec
    options: Options  # `engine` is always named here
    accuracy: Accuracy
    clip_hold: FlagHold | None = None  # designs from before format 3 have none

    def __post_init__(self) -> None:
        spec, model = self.spec, self.model
        if spec.hypothesis_count != model.hypothesis_count or len(spec.scales) != len(model.sensors):
            raise InputError("the hardware and the model differ in their hypotheses or sensors")

    @property
    def engine(self) -> str:
        return self.options.engine or ""

    @property
    def meets_goal(self) -> bool:
        return self.accuracy.accuracy_violation(self.options.accuracy) is None

    @property
    def verdict(self) -> str:
        violation = self.accuracy.accuracy_violation(self.options.accuracy)
        measured = f"on {self.accuracy.observations:,} {self.accuracy.name}: {self.accuracy}"
        return measured if violation is None else f"{measured}. This misses the accuracy goal: {violation}"


def serialize_design(design: DesignData, name: str) -> bytes:
    content = {
        "format": FORMAT,
        "name": name,
        "options": msgspec.structs.replace(design.options, random_bits=None),  # the spec holds them
        "accuracy": design.accuracy,
        "model": design.model,
        "spec": design.spec.bare,
        "clip_hold": design.clip_hold,
    }
    if wrappers := list_wrappers(design.spec):
        content["wrappers"] = [wrapper.added_fields for wrapper in wrappers]
    document = to_builtins(content)
    document["checksum"] = _compute_checksum(document)
    return msgspec.json.format(msgspec.json.encode(document), indent=1) + b"\n"


def read_design(path: Path) -> DesignData:
    """Read a design from `path`: a design directory or its design.json."""
    path = path / DESIGN_FILE if path.is_dir() else path
    if not path.exists():
        raise InputError(f"{path.parent} is not a design directory: it has no {path.name}")
    with add_error_context(path):
        try:
            document = msgspec.json.decode(path.read_bytes(), type=dict[str, Any])
            check_format(document.get("format"), FORMAT)
            if document.pop("checksum", None) != _compute_checksum(document):
                raise InputError("its checksum is wrong, so it was damaged or edited; generate it again")
            document = migrate_document(document)
            options = from_builtins(document["options"], Options)
            spec = from_builtins(document["spec"], get_engine(options.engine).stored_type)
            for fields in document.get("wrappers", ()):
                spec = from_builtins({"scales": to_builtins(spec.scales), "inner": spec} | fields, _WRAPPERS)
            return DesignData(
                validate_module_name(document["name"]),
                from_builtins(document["model"], Model),
                spec,
                options,
                from_builtins(document["accuracy"], Accuracy),
                from_builtins(document["clip_hold"], FlagHold) if document["clip_hold"] else None,
            )
        except (msgspec.DecodeError, KeyError, TypeError) as error:
            raise InputError(f"it is damaged ({error}); generate it again") from None


def _compute_checksum(document: dict[str, Any]) -> str:
    """Hash the parsed content, so that line endings and indentation do not affect the checksum."""
    return compute_digest(msgspec.json.encode(document))
