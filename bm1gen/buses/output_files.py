"""The files that a bus adds to a design's directory."""

from bm1gen.blocks.flags.hold import FlagHold
from bm1gen.blocks.spec import Inputs
from bm1gen.buses.header import render_header
from bm1gen.buses.tables_file import encode_tables_file
from bm1gen.buses.wrapper import Wrapper, get_wrapper_name
from bm1gen.model.model import Model


def list_bus_files(core_name: str, bus: str, reloadable: bool = False) -> list[str]:
    top = get_wrapper_name(core_name, bus)
    names = [f"{top}.v", f"{top}_tb.v", f"{core_name}.h", f"{core_name}.core"]
    return [*names, f"{core_name}_tables.bin"] if reloadable else names


def generate_bus_files(
    wrapper: Wrapper, model: Model, clip_hold: FlagHold | None, test_inputs: Inputs
) -> dict[str, bytes]:
    texts = (
        wrapper.generate_verilog(),
        wrapper.render_testbench(test_inputs),
        render_header(wrapper, model, clip_hold),
        wrapper.render_fusesoc_core(),
    )
    contents = [text.encode() for text in texts]
    if wrapper.spec.reloadable:
        contents.append(encode_tables_file(wrapper.spec, model))
    return dict(zip(list_bus_files(wrapper.core_name, wrapper.bus, wrapper.spec.reloadable), contents, strict=True))
