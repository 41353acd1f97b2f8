"""The layout of a core's beats in 32-bit words, common to all buses. Each bus marks the last beat in its own way."""

from bm1gen.blocks.interface import Interface, Stream
from bm1gen.blocks.spec import Inputs
from bm1gen.buses.registers import WORD_BITS, Bits


def get_packed_fields(stream: Stream) -> list[Bits]:
    """Return the stream's fields except `last`, packed from bit 0."""
    fields, low = [], 0
    for field in stream.fields:
        if field.name != "last":
            fields.append(Bits(field.name, low, field.width, field.meaning))
            low += field.width
    return fields


def get_packed_width(stream: Stream) -> int:
    return sum(field.width for field in get_packed_fields(stream))


def count_beat_words(stream: Stream) -> int:
    return -(-get_packed_width(stream) // WORD_BITS)


def pack_observation_beats(interface: Interface, inputs: Inputs) -> list[list[int]]:
    """Return, for each observation, the packed bits of each of its beats."""
    stream, observations, beats = interface.observations, [], []
    relocations = [
        (stream.get_offset(field.name), (1 << field.width) - 1, field.low) for field in get_packed_fields(stream)
    ]
    for payload in interface.pack(inputs.codes, inputs.restart):
        beats.append(sum((payload >> source & mask) << low for source, mask, low in relocations))
        if interface.is_last_payload(payload):
            observations.append(beats)
            beats = []
    return observations


def pack_observation_words(interface: Interface, inputs: Inputs) -> list[list[int]]:
    """Return, for each observation, the words to write: the last to ASK, and the others to INPUT."""
    shifts = range(0, get_packed_width(interface.observations), WORD_BITS)
    return [
        [beat >> shift & (1 << WORD_BITS) - 1 for beat in beats for shift in shifts]
        for beats in pack_observation_beats(interface, inputs)
    ]
