"""A chain's prediction step in gateware: one scheduled row of transitions per clock."""

from typing import Any

import numpy as np
from amaranth.hdl import Cat, Module, Mux, Signal, Value

from bm1gen.blocks.logsum.gateware import add_log_sum, add_log_sum_tree
from bm1gen.blocks.memories import read_rom
from bm1gen.blocks.pipeline import delay_signal, register
from bm1gen.blocks.table_ids import TableId
from bm1gen.engines.tracker.chain import ChainMoves
from bm1gen.engines.tracker.prediction_gateware import PredictionUnit, saturate
from bm1gen.engines.tracker.schedule import build_schedule_memories
from bm1gen.engines.tracker.spec import SCHEDULE_LATENCY


class ChainPredictionUnit(PredictionUnit):
    """The costs have two banks, since a state is read after others have been written."""

    def elaborate(self, platform: Any) -> Module:
        m, spec, moves = Module(), self.spec, self.spec.moves
        assert isinstance(moves, ChainMoves)
        word = self._read_schedule(m, build_schedule_memories(spec, moves))
        m.d.comb += self.strobe.eq(
            word["strobe"] & delay_signal(m, self.busy, SCHEDULE_LATENCY, "running", reset_less=False)
        )
        bank = Signal()
        m.d.sync += bank.eq(bank ^ self.last)
        memory, parts = self.add_cost_memory(m, 2 * spec.hypothesis_count, bank), []
        for lane in range(moves.lanes):
            source, cost = (
                word[name].word_select(lane, len(word[name]) // moves.lanes) for name in ("sources", "costs")
            )
            (belief,) = self.read_beliefs(m, memory, Cat(~bank, source))
            parts.append(register(m, saturate(belief + cost, spec.bits), "part"))
        total = add_log_sum_tree(m, spec.log_sum, parts)
        if moves.accumulates:
            running = Signal(spec.bits, reset_less=True)
            total = add_log_sum(m, spec.log_sum, running, total)
            m.d.sync += running.eq(Mux(word["first"], spec.saturated, total))
        m.d.comb += self.predicted[0].eq(total)
        return m

    def _read_schedule(self, m: Module, memories: dict[str, dict[str, np.ndarray]]) -> dict[str, Value]:
        """Return the schedule's fields by name, `SCHEDULE_LATENCY` clocks after their address."""
        length, parts = len(memories["schedule"]["strobe"]), {}
        clock = Signal(range(length))
        m.d.sync += clock.eq(Mux(self.busy & ~self.last, clock + (clock != length - 1), 0))
        for memory, fields in memories.items():
            bits = np.hstack(list(fields.values()))
            table_id = TableId.TRANSITIONS if memory == "moves" else None
            word = register(m, read_rom(m, bits, clock, memory, table_id=table_id), "word")
            for name, field in fields.items():
                parts[name], word = word[: field.shape[1]], word[field.shape[1] :]
        return parts
