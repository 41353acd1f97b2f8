"""The register map on SPI."""

from collections.abc import Sequence

from amaranth.hdl import Cat, Module, Mux, Signal, Value

from bm1gen.blocks.interface import Port
from bm1gen.buses import registers as reg
from bm1gen.buses.register_file import IRQ, RegisterBridge, RegisterFile
from bm1gen.buses.registers import INDEX_BITS, WORD_BITS, Register

WRITE_FLAG = 2  # in the command byte, beside the register's byte offset
FRAME_BITS = 8 + WORD_BITS
CLOCKS_PER_BIT = 8  # minimum
CRC_POLYNOMIAL, CRC_INIT = 0x1021, 0xFFFF  # CRC-16/CCITT-FALSE

_PINS = (
    Port("spi_sck", True, 1, f"at most 1/{CLOCKS_PER_BIT} as fast as clk, and unrelated to it"),
    Port("spi_cs_n", True, 1, f"low for one frame of {FRAME_BITS} bits"),
    Port("spi_mosi", True, 1, "taken at the rising edge of spi_sck"),
    Port("spi_miso", False, 1, "changes 1 to 2 periods of clk after the falling edge of spi_sck"),
    Port("spi_miso_oe", False, 1, "where the line is shared, drive spi_miso onto it only while this is high"),
)


class Spi(RegisterBridge):
    """Pins are sampled with the core's clock. A write is deferred to the frame's end, when its length is known."""

    title = "SPI"
    testbench = "spi_tb.v.jinja"
    rules = (
        f"Mode 0 or 3, the most significant bit first. A frame is five bytes: the register's offset, plus {WRITE_FLAG} "
        "for a write; then the word, on spi_mosi or spi_miso. A frame of any other length is a fault. "
        f"Each level of spi_sck, and of spi_cs_n, must last {CLOCKS_PER_BIT // 2} periods of clk, and as long must "
        "pass between an edge of spi_cs_n and a rising edge of spi_sck."
    )

    def get_pins(self) -> list[Sequence[Port]]:
        return [_PINS, (IRQ,)]

    def get_registers(self) -> list[Register]:
        return [*super().get_registers(), reg.CHECK]

    def elaborate(self, platform: object) -> Module:
        m, pins = Module(), self.get_pins_by_prefix("spi_")
        register_file = self.add_register_file(m)
        sck, mosi = _synchronize(m, pins.sck, "sck"), _synchronize(m, pins.mosi, "mosi")
        # Without a reset, this synchronizer's power-up values would outlast a one-clock reset and start a frame.
        selected = _synchronize(m, ~pins.cs_n, "selected", reset_less=False)
        previous_sck = Signal(reset_less=True)
        count = Signal(range(FRAME_BITS + 1))
        too_long = Signal()
        writing = Signal()
        reading_check = Signal()
        word = Signal(WORD_BITS, reset_less=True)
        fetched = Signal()
        m.d.comb += [register_file.write_data.eq(word), pins.miso_oe.eq(~pins.cs_n)]
        m.d.sync += [previous_sck.eq(sck), fetched.eq(register_file.read)]
        m.d.sync += [register_file.read.eq(0), register_file.write.eq(0), register_file.aborted.eq(0)]

        # `word` shifts after the rising edge, so its top bit is held until the falling edge. A register after
        # the multiplexer would halve the master's setup time at the highest rate.
        held_miso = Signal()
        m.d.comb += pins.miso.eq(Mux(sck, held_miso, word[-1]))
        m.d.sync += held_miso.eq(pins.miso)

        frame_crc = Signal(16, reset_less=True)  # includes the current frame, which `crc` may not cover
        crc = Signal(16, init=CRC_INIT)
        covered = _detect_covered_frame(m, register_file, writing, reading_check)
        with m.If(count == 0):
            m.d.sync += frame_crc.eq(crc)
        with m.If(~selected):
            complete = (count == FRAME_BITS) & ~too_long
            m.d.sync += [count.eq(0), too_long.eq(0)]
            m.d.sync += [
                register_file.write.eq(complete & writing),
                register_file.aborted.eq(~complete & (count.any() | too_long)),
            ]
            with m.If(complete & covered):
                m.d.sync += crc.eq(frame_crc)
        with m.Elif(sck & ~previous_sck):
            m.d.sync += [count.eq(count + 1), too_long.eq(too_long | (count == FRAME_BITS))]
            bit = Mux(writing | (count < 8), mosi, held_miso)
            m.d.sync += frame_crc.eq(frame_crc << 1 ^ Mux(frame_crc[-1] ^ bit, CRC_POLYNOMIAL, 0))
            # The command's last bit is unused: the word is fetched during it.
            with m.If(count != INDEX_BITS + 1):
                m.d.sync += word.eq(Cat(mosi, word))
            with m.If((count == INDEX_BITS) & ~too_long):
                is_check = (word[:INDEX_BITS] == reg.CHECK.word_index) & ~mosi
                m.d.sync += [
                    register_file.index.eq(Mux(is_check, reg.STATE.word_index, word)),
                    reading_check.eq(is_check),
                ]
                m.d.sync += [writing.eq(mosi), register_file.read.eq(~mosi)]
        with m.If(fetched):
            m.d.sync += word.eq(register_file.read_data ^ Mux(reading_check, crc, 0))
        with m.If(register_file.core_reset):
            m.d.sync += crc.eq(CRC_INIT)
        return m


def _detect_covered_frame(m: Module, register_file: RegisterFile, writing: Value, reading_check: Value) -> Signal:
    """Return a signal that is high if the CRC covers the current frame.

    It excludes the accesses that firmware may make without the driver, which could not track them: polling,
    IRQ_ENABLE, and settings after the first read of CHECK.
    """
    check_was_read = Signal()
    covered = Signal()
    m.d.sync += check_was_read.eq(~register_file.core_reset & (check_was_read | register_file.read & reading_check))
    is_input = register_file.is_addressed(reg.INPUT, reg.ASK, reg.ASK_VALUES)
    is_setting = register_file.is_addressed(reg.SET_ADDRESS, reg.SET_VALUE)
    is_value = register_file.is_addressed(reg.VALUE) & register_file.read_data[reg.PRESENT.low]
    m.d.sync += covered.eq(Mux(writing, is_input | is_setting & ~check_was_read, is_value))
    return covered


def _synchronize(m: Module, pin: Value, name: str, reset_less: bool = True) -> Signal:
    """Return `pin` after two registers, which the attribute asks a vendor's tools to keep together."""
    attrs = {"ASYNC_REG": "TRUE"}
    first, second = (Signal(name=name + suffix, reset_less=reset_less, attrs=attrs) for suffix in ("_raw", ""))
    m.d.sync += [first.eq(pin), second.eq(first)]
    return second
