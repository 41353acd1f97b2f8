"""A core's ports as data, from which its signature, Verilog, testbench and link derive."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bm1gen.blocks.beats import Beats
from bm1gen.blocks.packing import count_tree_levels, pack_columns

_READY_MEANING = "it is taken at a rising edge where both are high"


class Field(NamedTuple):
    """A field of a stream's payload. With `lanes` it is an array of that length, element 0 in the low bits."""

    name: str
    number_width: int
    meaning: str
    lanes: int | None = None
    signed: bool = False

    @property
    def width(self) -> int:
        return self.number_width * (self.lanes or 1)


class Port(NamedTuple):
    """A port of the Verilog module."""

    name: str
    is_input: bool
    width: int
    meaning: str


CLOCK_PORTS = (
    Port("clk", True, 1, "everything acts on its rising edge"),
    Port("rst", True, 1, "synchronous, active high; abandons any inference under way"),
)


class Stream(NamedTuple):
    """A ready/valid stream. `fields` fill the payload from the low bits up."""

    name: str  # in the Amaranth component
    prefix: str  # of its Verilog ports
    is_input: bool
    valid_meaning: str
    fields: tuple[Field, ...]
    always_ready: bool = False

    @property
    def width(self) -> int:
        return sum(field.width for field in self.fields)

    def get_field(self, name: str) -> Field:
        return next(field for field in self.fields if field.name == name)

    def get_offset(self, name: str) -> int:
        return sum(field.width for field in self.fields[: self.fields.index(self.get_field(name))])

    @property
    def handshake_ports(self) -> dict[str, Port]:
        ports = {"valid": Port(f"{self.prefix}_valid", self.is_input, 1, self.valid_meaning)}
        if not self.always_ready:
            ports["ready"] = Port(f"{self.prefix}_ready", not self.is_input, 1, _READY_MEANING)
        return ports

    @property
    def payload_ports(self) -> list[Port]:
        return [Port(f"{self.prefix}_{field.name}", self.is_input, field.width, field.meaning) for field in self.fields]

    @property
    def ports(self) -> list[Port]:
        return [*self.handshake_ports.values(), *self.payload_ports]


SETTINGS = Stream(
    "settings",
    "set",
    True,
    "write a setting at this edge; tie low if unused",
    (Field("address", 16, "which setting"), Field("value", 32, "its new value")),
    always_ready=True,
)


class Upload(IntEnum):
    """The addresses of a reloadable core's `settings`."""

    START = 0  # the value is the core's shape key; any other value is ignored
    WORD = 1  # the next word of the tables
    END = 2  # zlib's CRC-32 of the key and the words, each as four little-endian bytes


_TABLES_ID = Port("tables_id", False, 32, "which tables the core holds; 0 while an upload is unfinished or broken")


def make_beat_fields(sensor_count: int, code_width: int, keeps_state: bool) -> tuple[Field, ...]:
    """Return the payload fields of one beat of a sparse observation."""
    fields = (
        Field("sensor", sensor_count.bit_length(), "the sensor's index; one past the last sensor's adds nothing"),
        Field("code", code_width, "that sensor's code"),
        Field("last", 1, "this is the observation's last beat"),
    )
    if keeps_state:
        return (*fields, Field("restart", 1, "on the last beat: this observation starts a new sequence"))
    return fields


@dataclass(frozen=True)
class Interface:
    """Everything that a wrapper or driver may know about a core. `Spec` documents the fields."""

    code_widths: tuple[int, ...]
    keeps_state: bool
    hypothesis_count: int
    value_width: int
    signed: bool
    value_count: int
    values_per_beat: int
    beats: int
    max_latency_cycles: int
    has_settings: bool
    random_width: int
    default_codes: tuple[int, ...] = ()
    flags_clipping: bool = False
    reloadable: bool = False

    @property
    def takes_beats(self) -> bool:
        """Whether an observation is one beat per non-default code, instead of one word with all codes."""
        return bool(self.default_codes)

    @cached_property
    def observations(self) -> Stream:
        if self.takes_beats:
            beat = make_beat_fields(len(self.code_widths), max(self.code_widths), self.keeps_state)
            return Stream("observations", "in", True, "a beat of an observation is offered", beat)
        fields = [Field("codes", sum(self.code_widths), "the sensors' codes, the first sensor in the low bits")]
        if self.keeps_state:
            fields.append(Field("restart", 1, "this observation starts a new sequence"))
        return Stream("observations", "in", True, "an observation is offered", tuple(fields))

    @cached_property
    def results(self) -> Stream:
        values = "the next values of the answer, the first in the low bits"
        best_width = max(1, count_tree_levels(self.hypothesis_count))
        clipped = "1 clipped, " if self.flags_clipping else ""
        fields = (
            Field("values", self.value_width, values, self.values_per_beat, self.signed),
            Field("best", best_width, "on the last beat: the index of the best hypothesis"),
            Field("status", 2, f"on the last beat: 0 ok, {clipped}2 unresolved, 3 impossible"),
            Field("last", 1, "this is the answer's last beat"),
        )
        return Stream("results", "out", False, "a beat of the answer is offered", fields)

    @property
    def streams(self) -> list[Stream]:
        streams = [self.observations, self.results]
        return [*streams, SETTINGS] if self.has_settings else streams

    @property
    def sideband_ports(self) -> list[Port]:
        """The ports outside any stream. They have the same names in the Amaranth component."""
        random_ports = [
            Port("random_words", True, self.random_width, "a fresh word for each column, the first in the low bits"),
            Port("random_run", False, 1, "the words are used in this cycle"),
        ]
        ports = random_ports if self.random_width else []
        return [*ports, _TABLES_ID] if self.reloadable else ports

    @property
    def ports(self) -> list[Port]:
        """All ports except `CLOCK_PORTS`."""
        return [port for stream in self.streams for port in stream.ports] + self.sideband_ports

    @property
    def code_bits(self) -> list[slice]:
        """Each sensor's bit range in `codes`."""
        ends = np.cumsum(self.code_widths).tolist()
        return [slice(end - width, end) for end, width in zip(ends, self.code_widths, strict=True)]

    def pack(self, codes: np.ndarray | Beats, restart: np.ndarray) -> list[int]:
        """Return the input payloads for these observations."""
        if self.takes_beats:
            return self.pack_beats(codes, restart).tolist()
        columns = {"codes": zip(np.asarray(codes).T, self.code_widths, strict=True), "restart": [(restart, 1)]}
        return pack_columns([column for field in self.observations.fields for column in columns[field.name]])

    def pack_beats(self, codes: np.ndarray | Beats, restart: np.ndarray) -> np.ndarray:
        """Return the payloads as an int64 array, for a core that takes beats."""
        beats = Beats.from_codes(codes, np.array(self.default_codes, dtype=np.int32)).pad_empty_rows()
        last = np.zeros(len(beats.codes), dtype=bool)
        last[beats.starts[1:] - 1] = True
        columns = {"sensor": beats.sensors, "code": beats.codes, "last": last, "restart": restart[beats.rows]}
        stream = self.observations
        parts = [columns[field.name].astype(np.int64) << stream.get_offset(field.name) for field in stream.fields]
        return np.sum(parts, axis=0)

    def is_last_payload[T: (int, np.ndarray)](self, payload: T) -> T | int:
        """Return 1 if `payload` ends an observation. If the core takes beats, `payload` may be an array."""
        return payload >> self.observations.get_offset("last") & 1 if self.takes_beats else 1
