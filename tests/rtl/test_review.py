"""Properties that a reviewer expects of the Verilog, on a small design of each engine, wrapper and bus."""

import re
import subprocess
from itertools import zip_longest

import pytest
from support import ROOT, requires_verilator

import bm1gen
from bm1gen.buses import BUS_NAMES

DESIGNS = "reloadable_folded outliers sliced converter_filter tracker_chain_flips summary stochastic_filter".split()
CONSTANT = r"\d+'[hd][0-9a-f]+"


@pytest.fixture(scope="module", params=list(zip_longest(DESIGNS, BUS_NAMES)), ids=lambda pair: f"{pair[0]}-{pair[1]}")
def paths(request, tmp_path_factory):
    """The design's Verilog files, without testbenches."""
    name, bus = request.param
    design = bm1gen.load_design(ROOT / "tests/fixtures/format2" / name)
    directory = design.write(tmp_path_factory.mktemp(name), "top", bus=bus)
    return [path for path in sorted(directory.glob("*.v")) if not path.stem.endswith("_tb")]


@pytest.fixture(scope="module")
def code(paths):
    """The Verilog without comments."""
    return re.sub(r"//.*", "", "".join(path.read_text() for path in paths))


def test_identifiers_are_plain(code):
    assert re.findall(r"\\\S+|\$(?!signed\()\w*", code) == []


def test_no_constant_logic(code):
    patterns = [rf"{CONSTANT} [-+*&|^<>=!]+ {CONSTANT}", rf"[~!] {CONSTANT}", rf"if \({CONSTANT}\)"]
    patterns += [r"[&|] 1'h[01]\b", r"\b1'h[01] [&|?]", r" (\w+) <= \w+ \? \d+'h0+ : \1;"]
    assert [match[0] for match in re.finditer("|".join(patterns), code)] == []


def test_waivers_are_justified_and_closed(paths):
    for path in paths[0].parent.glob("*.v"):
        text, open_waivers = path.read_text(), []
        allowed = {"WIDTH"} if path.stem.endswith("_tb") else {"DECLFILENAME", "CASEOVERLAP"}
        for state, warning in re.findall(r"verilator lint_(on|off) (\w+)", text):
            if state == "off":
                assert warning in allowed
                open_waivers.append(warning)
            else:
                assert open_waivers.pop() == warning
        assert open_waivers == []
        assert len(re.findall(r"// Lint waiver: .*\n.*lint_off", text)) == text.count("lint_off")


def test_memory_reads_are_in_range(code):
    for module in code.split("endmodule"):
        for memory, last_address in re.findall(r"reg (?:\[\d+:0\] )?(\w+) \[(\d+):0\];", module):
            if (depth := int(last_address) + 1).bit_count() == 1:
                continue
            for enable, data, address in re.findall(rf"(?:if \((\w+)\) begin\s+)?(\w+) <?= {memory}\[(.*)\];", module):
                comparisons = re.findall(rf"assign (\w+) = {re.escape(address)} < \d+'h0*{depth:x};", module)
                guard = rf"assign {enable} = (\w+) \?" if enable else rf"(\w+) \? {data} :"
                assert set(re.findall(guard, module)) & set(comparisons), f"{memory}[{address}]"


def test_every_module_has_a_comment(paths):
    for path in paths:
        assert re.findall(r"^(?!// \| \w|// \|  ).*\n(module \S+)", path.read_text(), re.MULTILINE) == []


@requires_verilator
def test_verilator_reports_no_warnings(paths):
    result = subprocess.run(["verilator", "--lint-only", "-Wall", *paths], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
