"""A core's streams as AXI4-Stream."""

from collections.abc import Sequence

from amaranth.hdl import Cat, Module, Mux, Signal

from bm1gen.blocks.interface import SETTINGS, Port, Stream
from bm1gen.buses.bridge import AXI_CLOCK, AXI_RESET, Bridge, unpack_payload
from bm1gen.buses.registers import WORD_BITS
from bm1gen.buses.words import count_beat_words, get_packed_fields, get_packed_width
from bm1gen.errors import LimitError

_PREFIXES = {"observations": "s_axis_", "results": "m_axis_", SETTINGS.name: "s_axis_set_"}
_MAX_DMA_WIDTH = 1024


class AxiStream(Bridge):
    """Adds no latency. A skid register holds a stalled beat, so that `m_axis_tready` does not reach the core."""

    title = "AXI4-Stream"
    testbench = "axi_stream_tb.v.jinja"
    rules = (
        "A transfer is one beat of the core, padded to whole 32-bit words, and an answer is one packet. "
        "Answers come in the order of the observations, with the bare core's throughput and latency."
    )
    clock, reset, reset_active_low = AXI_CLOCK, AXI_RESET, True

    def get_pins(self) -> list[Sequence[Port]]:
        return [self._get_stream_pins(stream) for stream in self.interface.streams]

    def elaborate(self, platform: object) -> Module:
        m, interface = Module(), self.interface
        for stream in interface.streams:
            if stream.is_input:
                pins, beats = self.get_pins_by_prefix(_PREFIXES[stream.name]), getattr(self.core, stream.name)
                m.d.comb += [beats.valid.eq(pins.tvalid), pins.tready.eq(beats.ready)]
                m.d.comb += unpack_payload(stream, beats.payload, pins.tdata)
                if _has_last(stream):
                    m.d.comb += beats.payload.last.eq(pins.tlast)

        pins, results = self.get_pins_by_prefix(_PREFIXES["results"]), self.core.results
        beat = Cat(
            results.payload.last, *(results.payload[field.name] for field in get_packed_fields(interface.results))
        )
        skid = Signal(len(beat), reset_less=True)
        empty = Signal(init=1)
        with m.If(empty):
            m.d.sync += skid.eq(beat)
        m.d.sync += empty.eq(pins.tready | ~pins.tvalid)
        m.d.comb += [results.ready.eq(empty), pins.tvalid.eq(results.valid | ~empty)]
        m.d.comb += Cat(pins.tlast, pins.tdata).eq(Mux(empty, beat, skid))
        return m

    def _get_stream_pins(self, stream: Stream) -> list[Port]:
        prefix, is_input = _PREFIXES[stream.name], stream.is_input
        layout = ", ".join(f"[{field.bit_range}] {field.name}" for field in get_packed_fields(stream))
        pins = [
            Port(f"{prefix}tdata", is_input, WORD_BITS * self.count_words(stream), layout),
            Port(f"{prefix}tvalid", is_input, 1, stream.valid_meaning),
            Port(f"{prefix}tready", not is_input, 1, "it is taken at a rising edge where both are high"),
        ]
        if _has_last(stream):
            pins.append(Port(f"{prefix}tlast", is_input, 1, stream.get_field("last").meaning))
        return pins


class AxiStreamDma(AxiStream):
    """AXI4-Stream with the data widths that Xilinx's AXI DMA accepts, and the TKEEP from which it counts bytes."""

    rules = AxiStream.rules.replace("whole 32-bit words", f"a power of two from 32 to {_MAX_DMA_WIDTH} bits")

    def count_words(self, stream: Stream) -> int:
        if (width := get_packed_width(stream)) > _MAX_DMA_WIDTH:
            suggestion = "--fold" if stream.is_input else "fewer --lanes or --answer summary"
            raise LimitError(
                f"{_PREFIXES[stream.name]}tdata needs {width} bits, and AXI DMA accepts at most {_MAX_DMA_WIDTH}; "
                f"compile with {suggestion}, or use --bus axi-stream and a width converter"
            )
        return 1 << (count_beat_words(stream) - 1).bit_length()

    def _get_stream_pins(self, stream: Stream) -> list[Port]:
        pins = super()._get_stream_pins(stream)
        if not stream.is_input:
            pins.append(Port("m_axis_tkeep", False, 4 * self.count_words(stream), "always all ones"))
        return pins

    def elaborate(self, platform: object) -> Module:
        m = super().elaborate(platform)
        m.d.comb += self.get_pins_by_prefix("m_axis_").tkeep.eq(-1)
        return m


def _has_last(stream: Stream) -> bool:
    return len(get_packed_fields(stream)) < len(stream.fields)
