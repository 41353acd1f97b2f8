"""A connection to a design on a board, with named runtime settings."""

from typing import Protocol, runtime_checkable

from bm1gen.blocks.injector.rates import RatesLike
from bm1gen.blocks.predictor import Predictor
from bm1gen.blocks.spec import Spec
from bm1gen.errors import InputError
from bm1gen.link import host


@runtime_checkable
class _SupportsFlipRates(Protocol):
    def with_flip_rates(self, rates: RatesLike) -> Spec: ...


class ConnectedDesign(host.Connection):
    def set_flip_rates(self, rates: RatesLike) -> None:
        """Set the fault injector's `rates`, effective from the next `run` or `predict`."""
        if not (self.spec.settings and isinstance(self.spec, _SupportsFlipRates)):
            raise InputError("this design has no fault injector; compile a filter with flip_rates=0 to get one")
        self.spec = self.spec.with_flip_rates(rates)


def connect(
    design: Predictor,
    port: str | None = None,
    baud: int | None = None,
    timeout: float = host.TIMEOUT,
    *,
    upload: bool = False,
) -> ConnectedDesign:
    """Open the board on `port`, which must hold `design`.

    `port` defaults to the only serial port that looks like a board's. With no `baud`, the built-in boards' rates are
    tried. `timeout` is the maximum wait for an answer, in seconds. With `upload`, the design's tables are first
    uploaded to a board with matching hardware.
    """
    return ConnectedDesign.open(design, port, baud, timeout, upload)
