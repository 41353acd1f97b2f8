"""A bank for any computed term."""

from collections.abc import Callable
from typing import Self

import numpy as np
from msgspec.structs import replace

from bm1gen.blocks.beats import Beats
from bm1gen.datapath.graph import Node
from bm1gen.datapath.memory import split_lanes
from bm1gen.evidence.fold.bank import Bank, Directory, FlipBits, Reading, Sources
from bm1gen.evidence.headroom import Headroom
from bm1gen.evidence.lower import fill_terms
from bm1gen.evidence.term import AnyTerm, Cost, Layout, Term


class TermBank(Bank, frozen=True, tag="squares"):
    """`term` has all sensors' coefficients in sequence along the hypothesis axis. It excludes no hypothesis."""

    term: AnyTerm

    @property
    def description(self) -> str:
        return self.term.description

    @property
    def value_count(self) -> int:
        return self.term.hypothesis_count

    @property
    def saturates(self) -> bool:
        return self.term.saturates

    @property
    def max_term_width(self) -> int:
        return self.term.width

    def get_addend_range(self, counts: np.ndarray, shift: int) -> tuple[float, float]:
        return 0, len(counts) * float(self.term.max_cost << shift)

    def build_addends(
        self, reading: Reading, counts: np.ndarray, lanes: int, shift: int, table_id: str
    ) -> tuple[list[Cost], Node]:
        padded = replace(self.term, **{name: split_lanes(rows, lanes).ravel() for name, rows in self._rows.items()})
        address = reading.build_address(reading.row, len(counts))
        code = reading.code.delay(address.stage - reading.code.stage)
        costs = padded.build_costs(code, address, code.graph.cast(1 << padded.dither_width >> 1), Layout(lanes))
        return [Cost(value << shift, impossible) for value, impossible in costs], ~reading.missing

    def make_simulator(self, directory: Directory, shift: int) -> Callable[[np.ndarray, Beats], None]:
        return lambda sums, beats: self.term.add_beat_costs(sums, beats, directory["row"], directory["count"], shift)

    def bound_error(self, sources: Sources, step: float, shift: int) -> float:
        return sum(term.bound_error(*source, step) for term, source in zip(self._split_term(), sources, strict=True))

    def reserve_widths(self, headroom: Headroom) -> Self:
        return replace(self, term=self.term.reserve_widths(headroom.sources, headroom))

    def fill(self, sources: Sources, step: float, bits: int | None, shift: int) -> tuple[Self, float]:
        return replace(self, term=self.term.concatenate(fill_terms(self._split_term(), sources, step, bits))), 0

    def flip_bits(self, flip: FlipBits) -> Self:
        return replace(self, term=self.term.flip_bits(flip))

    @property
    def _rows(self) -> dict[str, np.ndarray]:
        return {name: getattr(self.term, name).reshape(len(self.sensors), -1) for name in self.term.fields}

    def _split_term(self) -> list[Term]:
        """Return each sensor's own term."""
        fields = self._rows.items()
        return [replace(self.term, **{name: rows[row] for name, rows in fields}) for row in range(len(self.sensors))]
