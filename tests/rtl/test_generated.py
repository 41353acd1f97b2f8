"""The output of `generate`, under Icarus and Verilator."""

import re
import subprocess

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT, make_random_model, requires_icarus, requires_verilator, run_cli

import bm1gen
from bm1gen.blocks.generators import GENERATORS
from bm1gen.engines.stochastic.cells import CELLS
from bm1gen.errors import InputError
from bm1gen.rtl import verilog
from bm1gen.rtl.tools import run_tool

pytestmark = pytest.mark.filterwarnings("ignore::bm1gen.errors.Bm1genWarning")

DESIGNS = {
    "tuned": ["boat", "--grid", 3, "--engine", "bm1"],
    "published": ["weather", "--engine", "paper", "--cycles", 200],
    "outside": ["weather", "--engine", "bm1", "--rng", "external", "--cycles", 100],
    "summed": ["boat", "--grid", 5, "--engine", "log", "--lanes", 2],
    "filtered": ["sticky", "--flip-rates", 0.01],
    "wide32": ["boat", "--grid", 2, "--engine", "paper", "--bits", 8, "--cycles", 50, "--rng", "mt19937"],
}


@pytest.fixture(scope="module")
def directories(tmp_path_factory):
    root = tmp_path_factory.mktemp("designs")
    for name, arguments in DESIGNS.items():
        run_cli("generate", *arguments, "--name", name, "-o", root / name)
    return root


def run_icarus(tmp_path, *arguments):
    subprocess.run(["iverilog", "-o", tmp_path / "tb", *arguments], check=True)
    return subprocess.run(["vvp", "-n", tmp_path / "tb"], capture_output=True, text=True)


@requires_icarus
@pytest.mark.parametrize("standard", ["-g2005", "-g2012"])
@pytest.mark.parametrize("name", DESIGNS)
def test_testbench_passes(directories, name, standard, tmp_path):
    result = run_icarus(tmp_path, standard, *(directories / name).glob("*.v"))
    assert (result.returncode, result.stdout.split()[0]) == (0, "PASS")


stochastic_options = st.fixed_dictionaries(
    {"engine": st.sampled_from(["bm1", "paper"]), "cycles": st.integers(1, 80), "bits": st.integers(2, 9)},
    optional={"rng": st.sampled_from(list(GENERATORS)), "cell": st.sampled_from(list(CELLS))},
)
log_options = st.fixed_dictionaries({"engine": st.just("log"), "lanes": st.integers(1, 4)})


@requires_icarus
@settings(max_examples=16)
@given(st.integers(0, 999), st.sampled_from([4, 5, 8, 32]), stochastic_options | log_options)
def test_random_design_reloads_and_passes_testbench(tmp_path_factory, seed, rows, options):
    model = make_random_model(seed, rows, sensors=3, zeros=0.2, continuous=True)
    design = bm1gen.compile(model, **options)
    directory = design.write(tmp_path_factory.mktemp("any"))
    assert bm1gen.load_design(directory).fingerprint == design.fingerprint
    assert run_icarus(directory, *directory.glob("*.v")).stdout.split()[0] == "PASS"


@requires_verilator
@pytest.mark.parametrize("name", DESIGNS)
def test_verilator_lint_is_clean(directories, name):
    command = ["verilator", "--lint-only", "-Wall", directories / name / f"{name}.v"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize("engine", ["bm1", "log"])
def test_single_hypothesis_has_no_zero_width_wire(engine):
    assert "[-1:0]" not in bm1gen.compile(make_random_model(0, rows=1), engine=engine).verilog()


@requires_icarus
@pytest.mark.parametrize("name", DESIGNS)
def test_testbench_fails_on_flipped_table_bit(directories, name, tmp_path):
    text = (directories / name / f"{name}.v").read_text()
    entries = list(re.finditer(r"\[\d+\] = \d+'[hd][0-9a-f]*([0-9a-f]);", text))
    digit = entries[len(entries) // 2]
    (tmp_path / "bad.v").write_text(f"{text[: digit.start(1)]}{int(digit[1], 16) ^ 1:x}{text[digit.end(1) :]}")
    result = run_icarus(tmp_path, directories / name / f"{name}_tb.v", tmp_path / "bad.v")
    assert result.returncode != 0
    assert "FAIL" in result.stdout
    assert "PASS" not in result.stdout


@requires_icarus
@pytest.mark.parametrize(("port", "reason"), [("values", "a value"), ("best", "the best"), ("status", "the status")])
def test_testbench_fails_on_wrong_output_with_valid_tables(directories, port, reason, tmp_path):
    top, rest = (directories / "tuned/tuned.v").read_text().split("endmodule", 1)
    top, changes = re.subn(rf"(results__payload\(.*)out_{port}", r"\1original", top)
    assert changes == 1
    bits = re.findall(rf"(\[\d+:0\]) +out_{port}", top)[0]
    top = top.replace("\n);\n", f"\n);\n  wire {bits} original;\n  assign out_{port} = 1 ^ original;\n", 1)
    text = f"{top}endmodule{rest}"
    (tmp_path / "bad.v").write_text(text)
    result = run_icarus(tmp_path, "-DNETLIST", directories / "tuned/tuned_tb.v", tmp_path / "bad.v")
    assert result.returncode != 0
    assert f"FAIL: {reason}" in result.stdout


@requires_icarus
@pytest.mark.parametrize("engine", ["bm1", "log"])
def test_testbench_fails_on_table_corrupted_by_writer(engine, tmp_path, monkeypatch):
    def corrupt_first_words(*arguments, **options):
        written = run_tool(*arguments, **options)
        return re.sub(r"(\[0\] = \d+'h\w*)(\w);", lambda word: f"{word[1]}{int(word[2], 16) ^ 1:x};", written)

    monkeypatch.setattr(verilog, "run_tool", corrupt_first_words)
    directory = bm1gen.compile("weather", engine=engine).write(tmp_path / "out")
    assert "FAIL: table 1 is corrupted" in run_icarus(tmp_path, *directory.glob("*.v")).stdout


@pytest.mark.parametrize("name", DESIGNS)
def test_every_register_has_plain_name(directories, name):
    text = (directories / name / f"{name}.v").read_text()
    registers = set(re.findall(r"^ +(\S+) +<= ", text, re.MULTILINE))
    assert len(registers) > 10
    assert not [register for register in registers if re.search(r"^_|\$|__", register)]
    assert name != "filtered" or {"stored", "llr", "threshold0_0", "cost_q"} <= registers


@pytest.mark.parametrize("name", DESIGNS)
def test_top_module_ports_match_manual_and_datasheet(directories, name):
    expected = ["clk", "rst", "in_valid", "in_ready", "in_codes"] + ["in_restart"] * (name == "filtered")
    expected += ["out_valid", "out_ready", "out_values", "out_best", "out_status", "out_last"]
    expected += ["set_valid", "set_address", "set_value"] * (name == "filtered")
    expected += ["random_words", "random_run"] * (name == "outside")
    listed = (directories / name / f"{name}.v").read_text().split(f"\nmodule {name} (\n")[1].split("\n);")[0]
    ports = re.findall(r"^  (in|out)put +wire +(?:\[(\d+):0\])? +(\w+),? +// (.+)", listed, re.MULTILINE)
    assert [port for _, _, port, _ in ports] == expected
    datasheet = (directories / name / "datasheet.md").read_text()
    for direction, top, port, meaning in ports:
        assert f"| `{port}` | {direction} | {int(top or 0) + 1} | {meaning} |" in datasheet


def test_header_lists_input_codes_and_hypotheses():
    sensors = [
        bm1gen.Table("door", [[0.9, 0.1], [0.2, 0.8]], scale=bm1gen.Categories(("shut", "open"))),
        bm1gen.Table("heat", np.full((2, 4), 0.25), scale=bm1gen.Bins((-1.5, 0.0, 7.0))),
    ]
    text = bm1gen.compile(bm1gen.Model(["out", "home"], sensors), engine="log").verilog("top")
    header = " ".join(text.split("module top")[0].replace("// |", "").split())
    assert "posterior probabilities of 2 hypotheses" in header
    assert 'in_codes[1:0] is "door"; missing = 2 0 = shut, 1 = open in_codes[4:2] is "heat"; missing = 4' in header
    assert "below x: -1.5, 0.0, 7.0 The hypotheses are 0 = out, 1 = home." in header


def test_long_legend_is_complete_wrapped_and_follows_ports():
    bins = bm1gen.Bins(tuple(np.arange(1, 100) / 7))
    sensors = [bm1gen.Table(f"s{index}", np.full((2, 100), 0.01), scale=bins) for index in range(40)]
    text = bm1gen.compile(bm1gen.Model(["a", "b"], sensors), engine="log").verilog("top")
    assert text[: text.index("endmodule")].count("\n") < 50
    comments = [line for line in text.splitlines() if line.startswith("//")]
    assert max(map(len, comments)) <= 120
    assert "\n".join(comments).count(repr(99 / 7)) == 40


def test_only_synthesis_attributes_are_written():
    def find_attributes(text):
        return set(re.findall(r"\(\* (.*?) \*\)", text)) - {"parallel_case"}

    # At 8 bits the transition is a table in logic.
    assert find_attributes(bm1gen.compile("sticky", bits=8).verilog()) == {'rom_style = "logic"'}
    banked = bm1gen.compile(make_random_model(0, rows=289, sensors=1), engine="bm1", cycles=64).verilog()
    assert find_attributes(banked) == {"keep = 1"}
    assert re.search(r"\(\* keep = 1 \*\)\s+reg \S+ sensor0_draw_copy1 ", banked)


@requires_icarus
def test_designs_compile_together(directories, tmp_path):
    result = run_icarus(tmp_path, "-s", "published_tb", *directories.glob("*/*.v"))
    assert result.stdout.split()[0] == "PASS"


@pytest.mark.parametrize("name", DESIGNS)
def test_output_is_reproducible_and_has_no_paths(directories, name, tmp_path):
    run_cli("generate", *DESIGNS[name], "--name", name, "-o", tmp_path / "again")
    run_cli("generate", directories / name, "-o", tmp_path / "stored")
    for path in (directories / name).iterdir():
        assert path.read_bytes() == (tmp_path / "again" / path.name).read_bytes()
        assert path.read_bytes() == (tmp_path / "stored" / path.name).read_bytes()
        assert not re.search(rf"{re.escape(str(ROOT))}|\.py\b|site-packages|Yosys \d", path.read_text())


@requires_icarus
@pytest.mark.parametrize(
    "text", ["module", "9 lives", 'a"b\n*/ $finish; `x |', "é", "日本", "x" * 300, "verilator bad\\"]
)
def test_user_names_appear_only_in_comments(text, tmp_path):
    def compile_design(labels, sensors, name):
        tables = [bm1gen.Table(sensor, [[0.9, 0.1], [0.2, 0.8]]) for sensor in sensors]
        return bm1gen.compile(bm1gen.Model(labels, tables, name=name), engine="bm1", cycles=64)

    special = compile_design([text, text + " "], [text, text + "_"], text)
    texts = special.verilog("top"), compile_design(["a", "b"], ["s", "t"], "plain").verilog("top")
    assert len({re.sub(r"(?m)^// \|.*\n", "", verilog) for verilog in texts}) == 1
    assert texts[0].isascii()
    directory = special.write(tmp_path / "out")
    assert run_icarus(tmp_path, "-g2012", *directory.glob("*.v")).stdout.split()[0] == "PASS"
    rows = [line for line in (directory / "datasheet.md").read_text().splitlines() if line.endswith("0 = 0, 1 = 1 |")]
    assert [len(re.findall(r"(?<!\\)\|", row)) for row in rows] == [5, 5]


@pytest.mark.parametrize("name", ["wire", "logic", "1st", "a b", "../up", "a;b", ""])
def test_invalid_top_name_is_rejected(name, tmp_path):
    with pytest.raises(InputError, match="cannot name a Verilog module"):
        bm1gen.compile("weather", engine="log").write(tmp_path, name)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "arguments"),
    {"boat4": ["boat", "--grid", 4], "weather": ["weather", "--engine", "log"], "sticky": ["sticky"]}.items(),
)
def test_the_committed_designs_are_current(name, arguments, tmp_path):
    """Run `make rtl` after a change that alters them."""
    run_cli("generate", *arguments, "-o", tmp_path)
    committed = ROOT / "rtl_out" / name
    assert (tmp_path / "datasheet.md").read_text() == (committed / "datasheet.md").read_text()
    assert (tmp_path / f"{name}_tb.v").read_text() == (committed / f"{name}_tb.v").read_text()
    # Yosys's releases number and order their nets differently.
    fresh, stored = (
        sorted(re.sub(r"_\d+_", "_", (f / f"{name}.v").read_text()).splitlines()) for f in (tmp_path, committed)
    )
    assert fresh == stored
