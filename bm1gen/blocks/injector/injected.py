"""The base class of specs that support a fault injector."""

from typing import Self

from msgspec.structs import replace

from bm1gen.blocks.injector.rates import RatesLike
from bm1gen.blocks.injector.spec import InjectorSpec
from bm1gen.blocks.spec import Spec
from bm1gen.errors import InputError


class InjectedSpec(Spec, frozen=True):
    """A subclass declares the field `flips: InjectorSpec | None`, whose thresholds are the runtime settings."""

    @property
    def _injector(self) -> InjectorSpec | None:
        return getattr(self, "flips")  # noqa: B009  # declaring it here would change the serialized field order

    @property
    def settings(self) -> tuple[int, ...]:
        return tuple(value for row in self._injector.thresholds for value in row) if self._injector else ()

    @property
    def board_hash(self) -> bytes:
        return bytes.fromhex(self.with_flip_rates(0).fingerprint)[:8] if self._injector else super().board_hash

    def with_flip_rates(self, rates: RatesLike) -> Self:
        """Return a spec with the same hardware and `settings` for `rates`."""
        if self._injector is None:
            raise InputError("this design has no fault injector; compile it with --flip-rates 0 to get one")
        return replace(self, flips=self._injector.with_rates(rates))
