"""The self-checking testbench, and the harness that it shares with the RTL backends."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bm1gen.blocks.spec import Inputs, Spec
from bm1gen.rtl.render import render
from bm1gen.rtl.verilog import CoreModules

_MULTIPLIER = 0x9E3779B97F4A7C15  # odd, so that any one changed chunk changes the checksum
_MAX_WORK = 1 << 20  # row-cycles; keeps a run under Icarus to seconds
_BEAT_WORK = 16  # of a beat under one hypothesis, in row-cycles
_MAX_VALUES = 1 << 13


def get_timeout_cycles(spec: Spec) -> int:
    """Return the number of cycles without a beat after which a simulation fails."""
    return 2 * spec.max_latency_cycles + 1000


def get_harness_context(spec: Spec) -> dict[str, object]:
    return {
        "core": spec.interface,
        "recording": spec.get_random_words() if spec.random_width else [],
        "max_in_flight": min(spec.max_latency_cycles + 2, 1 << 14),
        "timeout_cycles": get_timeout_cycles(spec),
    }


def render_harness(template: str, spec: Spec, name: str, **values: object) -> str:
    return render(template, name=name, **get_harness_context(spec), **values)


def truncate_inputs(spec: Spec, inputs: Inputs) -> Inputs:
    """Return the leading observations of `inputs` that simulate quickly, and at least two."""
    cost = spec.simulate(inputs).cycles.cumsum() * spec.hypothesis_count
    if spec.interface.takes_beats:
        ends = np.flatnonzero(spec.interface.is_last_payload(np.array(spec.pack(inputs))))
        cost += ends * spec.hypothesis_count * _BEAT_WORK
    return inputs.part(slice(max(2, min(int(np.searchsorted(cost, _MAX_WORK)), _MAX_VALUES // spec.value_count))))


def render_testbench(modules: CoreModules, inputs: Inputs) -> str:
    """Return the testbench. Its expected values do not pass through Yosys, so it also detects faults in the Verilog."""
    spec, inputs = modules.spec, truncate_inputs(modules.spec, inputs)
    tables = list(_compute_table_checksums(modules))
    return render_harness(
        "testbench.v.jinja",
        spec,
        modules.name,
        observations=spec.pack(inputs),
        answers=spec.simulate(inputs),
        tables=tables,
        max_table_width=32 * max((table.chunk_count for table in tables), default=1),
        multiplier=_MULTIPLIER,
        format_literal=format_literal,
    )


def format_literal(value: int, width: int, step: int = 4096) -> str:
    """Return `value` as a concatenation of Verilog literals, since simulators limit the length of a token."""
    chunks = [f"{min(step, width - low)}'h{value >> low & (1 << step) - 1:x}" for low in range(0, width, step)]
    return chunks[0] if len(chunks) == 1 else "{" + ", ".join(reversed(chunks)) + "}"


class _Table(NamedTuple):
    path: str
    depth: int
    chunk_count: int  # of 32 bits, in a word
    checksum: int


def _compute_table_checksums(modules: CoreModules) -> Iterator[_Table]:
    """Yield a checksum of each memory's initial contents."""
    for path, width, words in modules.netlist.get_memories():
        chunk_count = -(-width // 32)
        content = b"".join(word.to_bytes(4 * chunk_count, "little") for word in words)
        if content:
            digits = np.frombuffer(content, "<u4").astype(np.uint64)
            powers = np.r_[np.uint64(1), np.full(len(digits) - 1, _MULTIPLIER, dtype=np.uint64).cumprod()]
            yield _Table(path, len(words), chunk_count, int(digits @ powers[::-1]))
