"""The cells' output bit streams, packed 64 cycles per machine word.

Every inference sees the same random words, so each column's stream for each stored value is computed once.
"""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from bm1gen.engines.stochastic.intrinsics import STRIDE
from bm1gen.engines.stochastic.spec import StochasticSpec
from bm1gen.engines.stochastic.stop import BLOCK

_CHUNK_WORDS, _MAX_CHUNK_STRIDES = 1 << 20, 8
_MAX_CACHED_WORDS = 1 << 24


class StreamBank:
    """`table` is the spec's tables in the layout of `get_table_indices`, with each value replaced by its stream ID.

    Stream 0 never fires. A chunk is an array of shape (strides, streams, STRIDE). `prior_stream_ids` maps each value of
    a regenerated prior to its stream, and `bound_stream_ids` holds the streams of each axis's move bounds.
    """

    def __init__(self, spec: StochasticSpec) -> None:
        self._spec = spec
        self._columns: list[tuple[str, int, np.ndarray]] = []
        self.count = 1
        max_value = (1 << spec.bits) - 1
        stream_ids = [self._add_column(spec.cell, spec.bits, table) for table in spec.column_tables]
        with_missing = (np.pad(table, [(0, 1), (0, 0)], constant_values=max_value) for table in spec.tables)
        self.table = spec.concatenate_by_row(
            [stream_ids[index % spec.columns][table] for index, table in enumerate(with_missing)]
        )
        if spec.slicing or spec.filtering:
            self.prior_stream_ids = self._add_column("bitplane", spec.prior_bits, np.arange(1 << spec.prior_bits))
        axes = spec.filtering.axes if spec.filtering else ()
        self.bound_stream_ids = [self._add_column("comparator", spec.bits, axis.bounds)[axis.bounds] for axis in axes]
        self.strides = int(np.clip(_CHUNK_WORDS // (self.count * STRIDE), 1, _MAX_CHUNK_STRIDES))
        self.strides = min(self.strides, -(-spec.stop.max_cycles // (STRIDE * BLOCK)))
        self.cycles = self.strides * STRIDE * BLOCK
        self._cache: dict[int, np.ndarray] = {}

    def _add_column(self, cell: str, bits: int, stored: np.ndarray) -> np.ndarray:
        """Add streams on the next generator column for the `stored` values and the maximum. Return IDs by value."""
        used = np.zeros(1 << bits, bool)
        used[stored], used[0], used[-1] = True, False, True
        values, stream_ids = np.flatnonzero(used), np.zeros(1 << bits, np.uint32)
        stream_ids[values] = self.count + np.arange(len(values))
        self._columns.append((cell, bits, values))
        self.count += len(values)
        return stream_ids

    def matches(self, spec: StochasticSpec) -> bool:
        axes, other_axes = (item.filtering.axes if item.filtering else None for item in (self._spec, spec))
        same_parts = all(getattr(self._spec, name) is getattr(spec, name) for name in ("generator", "tables", "taps"))
        return same_parts and self._spec.cell == spec.cell and axes is other_axes

    def iter_chunks(self) -> Iterator[np.ndarray]:
        """Yield chunks indefinitely from the first cycle. Early chunks are cached, since most runs need no others."""
        index = 0
        while index in self._cache:
            yield self._cache[index]
            index += 1
        generator = self._spec.generator
        for chunk_index, words in enumerate(islice(generator.iter_chunks(self.cycles), index, None), index):
            chunk = np.zeros((self.strides, self.count, STRIDE), np.uint64)
            first = 1
            for column, (cell, bits, values) in zip(words, self._columns, strict=True):
                streams = STREAM_GENERATORS[cell](column >> (generator.bits - bits), bits, values)
                chunk[:, first : first + len(values)] = streams.reshape(len(values), -1, STRIDE).swapaxes(0, 1)
                first += len(values)
            if (chunk_index + 1) * chunk.size <= _MAX_CACHED_WORDS:
                self._cache[chunk_index] = chunk
            yield chunk


_last_bank: list[StreamBank] = []


def get_stream_bank(spec: StochasticSpec) -> StreamBank:
    """Return a bank for `spec`, reusing the last one: building it dominates small batches, which tuning repeats."""
    bank = next((bank for bank in _last_bank if bank.matches(spec)), None) or StreamBank(spec)
    _last_bank[:] = [bank]
    return bank


def _generate_comparator_streams(words: np.ndarray, bits: int, values: np.ndarray) -> np.ndarray:
    min_firing_value = np.minimum(words + 1, (1 << bits) - 1)
    return np.bitwise_or.accumulate(_pack_one_hot(np.searchsorted(values, min_firing_value), len(values)), axis=0)


def _generate_bit_plane_streams(words: np.ndarray, bits: int, values: np.ndarray) -> np.ndarray:
    """Return each value's stream, the OR of its set bits' planes, from tables for its low and high halves."""
    planes, half = _pack_one_hot((np.frexp(words)[1] - 1) % bits, bits), bits // 2
    streams = _compute_unions(planes[:half])[values % (1 << half)]
    streams |= _compute_unions(planes[half:])[values >> half]
    return streams


STREAM_GENERATORS = {"bitplane": _generate_bit_plane_streams, "comparator": _generate_comparator_streams}


def _compute_unions(planes: np.ndarray) -> np.ndarray:
    unions = np.zeros((1 << len(planes), planes.shape[1]), dtype=np.uint64)
    for bit, plane in enumerate(planes):
        np.bitwise_or(unions[: 1 << bit], plane, out=unions[1 << bit : 2 << bit])
    return unions


def _pack_one_hot(slots: np.ndarray, count: int) -> np.ndarray:
    """Return `count` packed streams, where stream i is 1 in the cycles whose entry in `slots` is i."""
    cycles = np.arange(len(slots), dtype=np.uint64)
    packed = np.zeros((count, len(slots) // BLOCK), dtype=np.uint64)
    np.add.at(packed.ravel(), slots * packed.shape[1] + (cycles >> 6).astype(np.int64), 1 << (cycles & 63))
    return packed
