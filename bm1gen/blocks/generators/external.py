"""Random words from an external port, such as a true random source. Simulation replays a recording."""

from collections.abc import Iterator
from itertools import count
from typing import Self

import numpy as np
from amaranth.hdl import Module
from amaranth.lib.wiring import In

from bm1gen.blocks.generators.generator import Generator, Source
from bm1gen.blocks.generators.xsadd import Xsadd


class External(Generator, frozen=True, tag="external"):
    recording: np.ndarray  # (columns, cycles)

    matrix_fields = ("recording",)
    summary = "the `random_words` port"

    @classmethod
    def from_seed(cls, columns: int, bits: int, cycles: int, seed: int) -> Self:
        """Return a generator whose recording is XSadd output, for use when the user supplies none."""
        recording = next(Xsadd.from_seed(columns, bits, cycles, seed).iter_chunks(cycles)).astype(np.uint16)
        return cls(columns, bits, recording)

    @classmethod
    def from_recording(cls, columns: int, bits: int, content: bytes) -> Self:
        """Parse `content`, raw bytes or text of 0s and 1s, ordered by cycle, then column, then bit (MSB first)."""
        text = content.removeprefix(b"\xef\xbb\xbf").translate(None, b" \t\r\n,;")
        is_text = not text.translate(None, b"01")
        stream = np.frombuffer(text, np.uint8) & 1 if is_text else np.unpackbits(np.frombuffer(content, np.uint8))
        word_bits = stream[: len(stream) - len(stream) % (columns * bits)].reshape(-1, columns, bits)
        return cls(columns, bits, (word_bits @ (1 << np.arange(bits, dtype=np.uint16)[::-1])).T.astype(np.uint16))

    def iter_chunks(self, cycles: int) -> Iterator[np.ndarray]:
        for start in count(0, cycles):
            yield self.recording.take(np.arange(start, start + cycles), axis=1, mode="wrap").astype(np.uint32)

    def build_source(self) -> Source:
        return Source(self, external_words=In(self.columns * self.bits))

    def drive_words(self, m: Module, source: Source) -> None:
        m.d.comb += source.words.eq(source.external_words)

    def estimate_column_cost(self) -> tuple[int, int]:
        return 0, 0
