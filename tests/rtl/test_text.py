"""Comments made from users' text, and the tidying of Yosys's output."""

import re

from hypothesis import given, settings
from hypothesis import strategies as st

from bm1gen.rtl.comments import format_comment
from bm1gen.rtl.tidy import tidy_module

FRAGMENTS = ["*", "/", "(", ")", "`define ", "\\", "\n", "\r", " ", "é", "\u2028", "synthesis translate_off", "x" * 99]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=3), max_size=30).map("".join), st.sampled_from([0, 2]))
def test_comment_contains_no_directives_or_delimiters(text, indent):
    for line in format_comment(text, indent):
        assert re.fullmatch(r"// \|[ -~]{0,116}", line)
        assert not re.search(r"\*/|/\*|//|\(\*|\*\)|[`\\]|translate_off", line[2:])


def test_comment_escapes_only_unsafe_characters():
    assert format_comment("speed (km/h) * 2, 0 = é") == ["// | speed (km/h) * 2, 0 = <U+00E9>"]


def test_only_single_use_copies_and_muxes_are_inlined():
    kept = "  assign _3_ = a + b;\n  assign _4_ = s ? a : b;\n  assign y = _4_;\n  assign z = _4_;\n"
    kept += "  assign _5_ = s ? a : b;\n  assign w = _5_ + a;\n"
    wires = "  wire [7:0] _3_;\n  wire [7:0] _4_;\n  wire [7:0] _5_;\n"
    before = (
        f"  wire _0_;\n  wire [7:0] _1_;\n  wire [7:0] _2_;\n{wires}{kept}"
        "  always @(posedge clk)\n    q <= _2_;\n"
        "  assign _1_ = en ? _3_ : q;\n  assign _2_ = _0_ ? 8'h00 : _1_;\n  assign _0_ = rst;\nendmodule\n"
    )
    nested = "  always @(posedge clk)\n    q <= rst ? 8'h00 : (en ? _3_ : q);\nendmodule\n"
    assert tidy_module(before) == wires + kept + nested


def test_long_mux_chain_is_split_into_lines_without_loss():
    links = range(1, 3000)
    wires = "".join(f"  wire _{link}_;\n" for link in [0, *links])
    chain = "".join(f"  assign _{link}_ = s{link} ? a : _{link - 1}_;\n" for link in links)
    after = tidy_module(f"{wires}  assign _0_ = b;\n{chain}  assign y = _{links[-1]}_;\nendmodule\n")
    assert max(map(len, after.splitlines())) < 300
    assert sorted(map(int, re.findall(r"s(\d+) \?", after))) == list(links)
    assert set(re.findall(r"_\d+_", after)) == set(re.findall(r"assign (_\d+_)", after))
