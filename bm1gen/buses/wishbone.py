"""The register map on Wishbone B4."""

from collections.abc import Sequence

from amaranth.hdl import Module, Signal, Value

from bm1gen.blocks.interface import CLOCK_PORTS, Port
from bm1gen.buses.register_file import IRQ, RegisterBridge
from bm1gen.buses.registers import INDEX_BITS, OFFSET_BITS, WORD_BITS

_PINS = (
    Port("wb_cyc_i", True, 1, "a bus cycle is under way"),
    Port("wb_stb_i", True, 1, "an access is asked for"),
    Port("wb_we_i", True, 1, "it is a write"),
    Port("wb_adr_i", True, INDEX_BITS, f"the word address: bits {OFFSET_BITS - 1}:2 of a register's byte offset"),
    Port("wb_sel_i", True, 4, "must be all ones in a write"),
    Port("wb_dat_i", True, WORD_BITS, "the word to write"),
    Port("wb_dat_o", False, WORD_BITS, "the word read"),
    Port("wb_ack_o", False, 1, "the access is over"),
)
_STALL = Port("wb_stall_o", False, 1, "the request is not accepted at this edge")


class Wishbone(RegisterBridge):
    """Never ends a cycle with ERR, since a master without that input would hang."""

    title = "Wishbone B4"
    testbench = "wishbone_tb.v.jinja"
    rules = (
        "Classic cycles on a 32-bit port: hold wb_stb_i until wb_ack_o. Every access is acknowledged in its third "
        "clock, even one that is refused. To drop an access before that is a fault."
    )
    clock, reset = CLOCK_PORTS[0]._replace(name="wb_clk_i"), CLOCK_PORTS[1]._replace(name="wb_rst_i")

    def get_pins(self) -> list[Sequence[Port]]:
        return [_PINS, (IRQ,)]

    def elaborate(self, platform: object) -> Module:
        m, pins = Module(), self.get_pins_by_prefix("wb_")
        register_file = self.add_register_file(m)
        accessing = register_file.read | register_file.write
        acknowledging = Signal()
        starts, pending = self._decode_handshake(m, accessing, acknowledging)
        m.d.sync += [register_file.read.eq(starts & ~pins.we_i), register_file.write.eq(starts & pins.we_i)]
        m.d.sync += [
            register_file.index.eq(pins.adr_i),
            register_file.write_data.eq(pins.dat_i),
            register_file.partial.eq(~pins.sel_i.all()),
        ]
        m.d.sync += [
            acknowledging.eq(accessing & pending),
            register_file.aborted.eq((accessing | acknowledging) & ~pending),
        ]
        m.d.comb += [pins.ack_o.eq(acknowledging & pending), pins.dat_o.eq(register_file.read_data)]
        return m

    def _decode_handshake(self, m: Module, accessing: Value, acknowledging: Value) -> tuple[Value, Value]:
        """Return whether a request is accepted in this clock, and whether the master still awaits acknowledgement."""
        pins = self.get_pins_by_prefix("wb_")
        requested = pins.cyc_i & pins.stb_i
        return requested & ~accessing & ~acknowledging, requested


class PipelinedWishbone(Wishbone):
    """A separate bridge, because a strobe during an acknowledgement is a new request only in pipelined mode."""

    title = "pipelined Wishbone B4"
    testbench = "wishbone_pipelined_tb.v.jinja"
    rules = (
        "Pipelined cycles on a 32-bit port. A request is accepted at an edge where wb_stall_o is low, and is "
        "acknowledged two clocks later, even if it is refused. To drop wb_cyc_i before that is a fault. "
        "A master that waits for each acknowledgement is never stalled, and may leave wb_stall_o unconnected."
    )

    def get_pins(self) -> list[Sequence[Port]]:
        return [(*_PINS, _STALL), (IRQ,)]

    def _decode_handshake(self, m: Module, accessing: Value, acknowledging: Value) -> tuple[Value, Value]:
        pins = self.get_pins_by_prefix("wb_")
        m.d.comb += pins.stall_o.eq(accessing)
        return pins.cyc_i & pins.stb_i & ~accessing, pins.cyc_i
