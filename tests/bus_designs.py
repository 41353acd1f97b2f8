"""A tiny design of each kind, and its Verilog behind each bus."""

import subprocess
import warnings
from functools import cache

import numpy as np
from amaranth.hdl import Module, Mux
from retrained import compile_version
from support import make_random_inputs, make_random_model
from tracker_models import get_tracker_design as tracker

import bm1gen
from bm1gen.blocks.core import Core
from bm1gen.blocks.spec import Answers, Inputs, Spec
from bm1gen.buses.wrapper import Wrapper

REGISTER_BUSES = ["axi-lite", "wishbone", "spi"]


class WideValueSpec(Spec, frozen=True, tag="broad"):
    """Values wider than any engine's: three signed 41-bit multiples of the code."""

    factors = (-(3**23), 5**16, -1)
    signed = True
    hypothesis_count, values_per_beat, value_width, max_latency_cycles = (
        property(lambda _, n=n: n) for n in (3, 3, 41, 1)
    )

    def simulate(self, inputs):
        zeros = np.zeros(len(inputs.codes), int)
        return Answers(inputs.codes.astype(np.int64) * self.factors, zeros + 2, zeros, zeros + 1)

    def gateware(self):
        return WideValueCore(self)


class WideValueCore(Core):
    def elaborate(self, platform):
        m, answer = Module(), self.results.payload
        m.d.comb += [self.observations.ready.eq(~self.results.valid), answer.last.eq(1), answer.best.eq(2)]
        m.d.sync += self.results.valid.eq(Mux(self.results.valid, ~self.results.ready, self.observations.valid))
        for value, factor in zip(answer["values"], WideValueSpec.factors, strict=True):
            with m.If(self.observations.ready):
                m.d.sync += value.eq(self.observations.payload.codes * factor)
        return m


_GAUSSIANS = bm1gen.Model(["a", "b"], [bm1gen.Gaussian("x", [0, 1], 1, clip=(-30, 9)), bm1gen.Gaussian("y", [2, 0], 1)])
_RECIPES = {
    "bm1": lambda: bm1gen.compile(make_random_model(1, zeros=0.3), engine="bm1", cycles=40),
    "paper": lambda: bm1gen.compile(make_random_model(2), engine="paper", cycles=30),
    # Two words in, and five values in beats of two.
    "log": lambda: bm1gen.compile(make_random_model(3, 5, 8, zeros=0.3, continuous=True), engine="log", lanes=2),
    "folded": lambda: bm1gen.compile(make_random_model(4, 4, 4, zeros=0.2), fold=True, lanes=1),
    "filter": lambda: bm1gen.compile(bm1gen.load("sticky"), flip_rates=0.02),
    "tracker": lambda: tracker("uneven, folded"),
    # With a converter on one input, too.
    "summary": lambda: bm1gen.compile(
        bm1gen.load("boat", grid=3), engine="log", answer="summary", input_levels={"d0": bm1gen.Levels(0, 0.5, 256)}
    ),
    "converted": lambda: bm1gen.compile(_GAUSSIANS, input_levels={"*": bm1gen.Levels(-20, 0.05, 1024)}),
    "reloadable": lambda: compile_version("tables", 0),
    # Three words in each direction, which is not a power of two.
    "three_words": lambda: bm1gen.compile(make_random_model(5, 6, 14, continuous=True), engine="log", lanes=4),
}
KINDS = [kind for kind in _RECIPES if kind not in ("converted", "three_words")]


@cache
def get_design(kind):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bm1gen.errors.Bm1genWarning)
        return _RECIPES[kind]()


@cache
def get_core_verilog(kind):
    return get_design(kind).verilog(f"{kind}_core")


@cache
def build_wrapper(kind, bus):
    """Return the wrapper, and the Verilog of both it and the core."""
    wrapper = Wrapper(get_design(kind).spec, f"{kind}_core", bus)
    return wrapper, wrapper.generate_verilog() + get_core_verilog(kind)


def make_inputs(spec, count):
    """Return random codes; for a folded core, one observation has only default codes."""
    codes, restart = make_random_inputs(spec, count)
    if spec.interface.takes_beats:
        codes[2] = spec.interface.default_codes
    return Inputs(codes, restart | (np.arange(count) == 3))


def pack_reference_beats(spec, inputs):
    """Return each observation's beats and the words per beat, computed from the manual without bm1gen.buses."""
    core, observations = spec.interface, []
    for codes, restart in zip(inputs.codes.tolist(), inputs.restart.tolist(), strict=True):
        if core.takes_beats:
            widths = [len(codes).bit_length(), max(core.code_widths)]
            beats = [[sensor, code] for sensor, code in enumerate(codes) if code != core.default_codes[sensor]]
        else:
            widths, beats = list(core.code_widths), [codes]
        offsets = np.cumsum([0, *widths]).tolist()
        fields = [[*beat, restart and core.keeps_state] for beat in beats or [[len(codes), 0]]]
        observations.append(
            [sum(field << offset for field, offset in zip(beat, offsets, strict=True)) for beat in fields]
        )
    return observations, -(-(offsets[-1] + core.keeps_state) // 32)


def run_icarus(directory, text):
    (directory / "all.v").write_text(text)
    subprocess.run(["iverilog", "-o", "tb", "all.v"], cwd=directory, check=True)
    return subprocess.run(["vvp", "-n", "tb"], cwd=directory, capture_output=True, text=True)
