"""A spec that wraps another and transforms its core's inputs or outputs."""
# pyright: reportIncompatibleMethodOverride=false

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, ClassVar, Self

from msgspec.structs import fields, replace

from bm1gen.blocks.injector.rates import RatesLike
from bm1gen.blocks.spec import Answers, Inputs, Spec
from bm1gen.structs import compute_content_hash


def _forward_to_inner(name: str) -> Any:
    return property(lambda self: getattr(self.inner, name))


class Wrapper(Spec, frozen=True):
    """Delegates to the `inner` spec whatever a subclass does not override."""

    inner: Any  # a `Spec`, which design.json stores separately

    overrides_scales: ClassVar[bool] = False

    value_name = _forward_to_inner("value_name")
    signed = _forward_to_inner("signed")
    keeps_state = _forward_to_inner("keeps_state")
    reads_sparse = _forward_to_inner("reads_sparse")
    hypothesis_count = _forward_to_inner("hypothesis_count")
    value_width = _forward_to_inner("value_width")
    value_count = _forward_to_inner("value_count")
    values_per_beat = _forward_to_inner("values_per_beat")
    interval = _forward_to_inner("interval")
    clipping_persists = _forward_to_inner("clipping_persists")
    settings = _forward_to_inner("settings")
    default_codes = _forward_to_inner("default_codes")
    random_width = _forward_to_inner("random_width")
    reloadable = _forward_to_inner("reloadable")
    tables_id = _forward_to_inner("tables_id")
    answered_by_status = _forward_to_inner("answered_by_status")
    converted_sensors = _forward_to_inner("converted_sensors")
    value_law = _forward_to_inner("value_law")
    has_posterior = _forward_to_inner("has_posterior")
    bare = _forward_to_inner("bare")
    compute_posterior = _forward_to_inner("compute_posterior")
    get_answered_mask = _forward_to_inner("get_answered_mask")
    get_host_model = _forward_to_inner("get_host_model")
    get_random_words = _forward_to_inner("get_random_words")
    upload_writes = _forward_to_inner("upload_writes")

    def with_bare(self, bare: Spec) -> Self:
        return replace(self, inner=self.inner.with_bare(bare))

    def with_flip_rates(self, rates: RatesLike) -> Self:
        return replace(self, inner=self.inner.with_flip_rates(rates))

    @property
    def added_fields(self) -> Mapping[str, object]:
        """The fields added to the inner spec. As in every spec hash, fields at their defaults are omitted."""
        inherited = ("inner",) if self.overrides_scales else ("inner", "scales")
        items = ((field, getattr(self, field.name)) for field in fields(self) if field.name not in inherited)
        tag = {"type": self.__struct_config__.tag}
        return tag | {field.encode_name: value for field, value in items if value != field.default}

    @cached_property
    def board_hash(self) -> bytes:
        field_hashes = {name: compute_content_hash(value) for name, value in self.added_fields.items()}
        return bytes.fromhex(compute_content_hash((self.inner.board_hash.hex(), field_hashes)))[:8]

    def create_simulator(self) -> Callable[[Inputs], Answers]:
        raise NotImplementedError

    def simulate(self, inputs: Inputs) -> Answers:
        return self.create_simulator()(inputs)


def list_wrappers(spec: Spec) -> list[Wrapper]:
    """Return the wrappers of `spec`, innermost first."""
    return [*list_wrappers(spec.inner), spec] if isinstance(spec, Wrapper) else []
