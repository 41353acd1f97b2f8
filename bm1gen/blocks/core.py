"""A core's interface as an Amaranth component."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any, Protocol

from amaranth.hdl import Module, Shape, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from bm1gen.blocks.interface import Field, Interface, Stream


class HasInterface(Protocol):
    """Any spec. `Spec` creates its core, so importing it here would be a cycle."""

    @cached_property
    def interface(self) -> Interface: ...


def make_layout(fields: Iterable[Field]) -> data.StructLayout:
    def get_shape(field: Field) -> Shape | data.ArrayLayout:
        number = Shape(field.number_width, field.signed)
        return number if field.lanes is None else data.ArrayLayout(number, field.lanes)

    return data.StructLayout({field.name: get_shape(field) for field in fields})


def make_stream_member(description: Stream) -> wiring.Member:
    flow = In if description.is_input else Out
    return flow(stream.Signature(make_layout(description.fields), always_ready=description.always_ready))


def make_core_signature(interface: Interface) -> wiring.Signature:
    streams = {description.name: make_stream_member(description) for description in interface.streams}
    sideband = {port.name: (In if port.is_input else Out)(port.width) for port in interface.sideband_ports}
    return wiring.Signature(streams | sideband)


class Core(wiring.Component):
    """Observations in and result beats out, on ready/valid streams in the `sync` domain.

    It has only the members that `interface` lists. A beat's `best` and `status` are valid only if `last` is set.
    """

    observations: Any
    results: Any
    settings: Any
    random_words: Signal
    random_run: Signal
    tables_id: Signal

    def __init__(self, spec: HasInterface) -> None:
        self.interface = spec.interface
        self.in_lockstep = False  # set by a wrapper, whose `results.ready` is then the pipeline enable
        super().__init__(make_core_signature(self.interface))

    def get_pipeline_enable(self, output_valid: Value) -> Value:
        """Return the enable of a pipeline that stalls as a whole while `output_valid` is high and not accepted."""
        return self.results.ready if self.in_lockstep else self.results.ready | ~output_valid

    def elaborate(self, platform: object) -> Module:
        raise NotImplementedError

    def upload_writes(self) -> list[tuple[int, int]]:
        raise NotImplementedError


def split_codes(spec: HasInterface, codes: Value) -> list[Value]:
    """Return each sensor's field of an observation's `codes`."""
    return [codes[bits] for bits in spec.interface.code_bits]
