# amaranth: UnusedElaboratable=no
"""The buses by name."""

from bm1gen.blocks.spec import Spec
from bm1gen.buses import BUS_NAMES
from bm1gen.buses.axi_lite import AxiLite
from bm1gen.buses.axi_stream import AxiStream, AxiStreamDma
from bm1gen.buses.bridge import Bridge
from bm1gen.buses.spi import Spi
from bm1gen.buses.wishbone import PipelinedWishbone, Wishbone
from bm1gen.errors import make_unknown_name_error

_BRIDGES: dict[str, type[Bridge]] = dict(
    zip(BUS_NAMES, (AxiStream, AxiStreamDma, AxiLite, Wishbone, PipelinedWishbone, Spi), strict=True)
)


def create_bridge(bus: str, spec: Spec) -> Bridge:
    if bus not in _BRIDGES:
        raise make_unknown_name_error("bus", bus, BUS_NAMES)
    return _BRIDGES[bus](spec.interface, spec.board_hash)
