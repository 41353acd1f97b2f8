"""The register map on AXI4-Lite."""

from collections.abc import Sequence

from amaranth.hdl import Module, Mux

from bm1gen.blocks.interface import Port
from bm1gen.buses.bridge import AXI_CLOCK, AXI_RESET
from bm1gen.buses.register_file import IRQ, RegisterBridge
from bm1gen.buses.registers import OFFSET_BITS, WORD_BITS

_OKAY, _SLVERR = 0, 2
_PINS = (
    (
        Port("s_axi_awaddr", True, OFFSET_BITS, "the byte offset of the register to write"),
        Port("s_axi_awprot", True, 3, "ignored"),
        Port("s_axi_awvalid", True, 1, "an address is offered"),
        Port("s_axi_awready", False, 1, "it is taken, together with its data"),
        Port("s_axi_wdata", True, WORD_BITS, "the word to write"),
        Port("s_axi_wstrb", True, 4, "must be all ones"),
        Port("s_axi_wvalid", True, 1, "a word is offered"),
        Port("s_axi_wready", False, 1, "it is taken, together with its address"),
        Port("s_axi_bresp", False, 2, "OKAY, or SLVERR for a write that was refused"),
        Port("s_axi_bvalid", False, 1, "the write is over"),
        Port("s_axi_bready", True, 1, "the response is taken"),
    ),
    (
        Port("s_axi_araddr", True, OFFSET_BITS, "the byte offset of the register to read"),
        Port("s_axi_arprot", True, 3, "ignored"),
        Port("s_axi_arvalid", True, 1, "an address is offered"),
        Port("s_axi_arready", False, 1, "it is taken"),
        Port("s_axi_rdata", False, WORD_BITS, "the word read"),
        Port("s_axi_rresp", False, 2, "OKAY, or SLVERR where there is no register"),
        Port("s_axi_rvalid", False, 1, "the word is offered"),
        Port("s_axi_rready", True, 1, "it is taken"),
    ),
    (IRQ,),
)


class AxiLite(RegisterBridge):
    """Every output is registered. A stalled response blocks only accesses of its own kind."""

    title = "AXI4-Lite"
    testbench = "axi_lite_tb.v.jinja"
    rules = "A write's address and data may come in either order. An access takes three clocks."
    clock, reset, reset_active_low = AXI_CLOCK, AXI_RESET, True

    def get_pins(self) -> list[Sequence[Port]]:
        return list(_PINS)

    def elaborate(self, platform: object) -> Module:
        m, pins = Module(), self.get_pins_by_prefix("s_axi_")
        register_file = self.add_register_file(m)
        idle = ~register_file.read & ~register_file.write
        reads = idle & pins.arvalid & ~pins.rvalid
        writes = idle & pins.awvalid & pins.wvalid & ~pins.bvalid & ~reads
        m.d.sync += [register_file.read.eq(reads), register_file.write.eq(writes)]
        m.d.sync += register_file.index.eq(Mux(reads, pins.araddr, pins.awaddr)[2:])
        m.d.sync += [register_file.write_data.eq(pins.wdata), register_file.partial.eq(~pins.wstrb.all())]
        m.d.comb += [
            pins.awready.eq(register_file.write),
            pins.wready.eq(register_file.write),
            pins.arready.eq(register_file.read),
        ]
        m.d.comb += pins.rdata.eq(register_file.read_data)
        m.d.comb += [pins.bresp.eq(Mux(register_file.write_error, _SLVERR, _OKAY))]
        m.d.comb += [pins.rresp.eq(Mux(register_file.read_error, _SLVERR, _OKAY))]
        m.d.sync += pins.bvalid.eq(register_file.write | pins.bvalid & ~pins.bready)
        m.d.sync += pins.rvalid.eq(register_file.read | pins.rvalid & ~pins.rready)
        return m
