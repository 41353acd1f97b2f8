"""Every kind of core behind every bus, under cocotb's own drivers."""

import json
from pathlib import Path

import pytest
from bus_designs import KINDS, build_wrapper, get_core_verilog, make_inputs, pack_reference_beats
from cocotb_tools.check_results import get_results
from cocotb_tools.runner import get_runner
from retrained import compile_version
from support import requires_icarus

from bm1gen.buses import BUS_NAMES


def make_case(wrapper, count):
    """A reloadable core is sent the tables of a retrained model."""
    spec, core = compile_version("tables", 1).spec if wrapper.spec.tables_id else wrapper.spec, wrapper.spec.interface
    inputs = make_inputs(spec, count)
    answers, (beats, words), stream = spec.simulate(inputs), pack_reference_beats(spec, inputs), core.observations
    return {
        "top": wrapper.name,
        "bare": f"bare_{wrapper.core_name}",
        "identity": spec.board_hash.hex(),
        "tables": spec.tables_id,
        "upload": spec.upload_writes(),
        "takes_beats": core.takes_beats,
        "words": words,
        "beats": beats,
        "bare_beats": [
            {
                f"in_{field.name}": bits >> stream.get_offset(field.name) & (1 << field.width) - 1
                for field in stream.fields
            }
            for bits in spec.pack(inputs)
        ],
        "value_width": core.value_width,
        "lanes": core.values_per_beat,
        "best_width": core.results.get_field("best").width,
        "values": (answers.values.astype(object) % (1 << core.value_width)).tolist(),
        "best": answers.best.tolist(),
        "status": answers.status.tolist(),
    }


@requires_icarus
@pytest.mark.parametrize("bus", BUS_NAMES)
def test_wrappers_pass_cocotb_bench(bus, tmp_path, monkeypatch):
    is_stream = bus.startswith("axi-stream")
    count = 16 if is_stream else 4 if bus == "spi" else 8
    kinds = {"axi-stream-dma": ["three_words"], "wishbone-pipelined": ["log", "tracker", "reloadable"]}.get(bus, KINDS)
    cases = {kind: make_case(build_wrapper(kind, bus)[0], count) for kind in kinds}
    (tmp_path / "cases.json").write_text(json.dumps(cases))
    text, tops = "".join(build_wrapper(kind, bus)[1] for kind in kinds), [case["top"] for case in cases.values()]
    if is_stream:
        text += "".join(get_core_verilog(kind).replace(f"{kind}_core", cases[kind]["bare"]) for kind in kinds)
        tops += [case["bare"] for case in cases.values()]
    (tmp_path / "all.v").write_text(text)
    monkeypatch.syspath_prepend(Path(__file__).parent)
    runner, others = get_runner("icarus"), [f"-s{top}" for top in tops[1:]]
    runner.build(
        sources=[tmp_path / "all.v"],
        hdl_toplevel=tops[0],
        build_args=others,
        build_dir=tmp_path,
        timescale=("1ps", "1ps"),
    )
    environment = {"BUS": bus, "COCOTB_REWRITE_ASSERTION_FILES": "cocotb_bench.py"}
    ran, failed = get_results(runner.test("cocotb_bench", tops[0], extra_env=environment, seed=1))
    assert (ran > len(kinds), failed) == (True, 0)
