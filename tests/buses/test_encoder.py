"""The header's encoder and names, against Python's."""

import ctypes
import subprocess

import numpy as np
import pytest
from c_header import STRICT, CompiledHeader
from hypothesis import given
from hypothesis import strategies as st
from support import requires_tool

import bm1gen
from bm1gen import Gaussian, Model, Table
from bm1gen.blocks.spec import Spec
from bm1gen.buses.c_text import make_c_names
from bm1gen.errors import InputError
from bm1gen.model.preparation import Preparation
from bm1gen.model.scales import Bins, Categories, ExactLevels, InterpolatedBins, Levels
from bm1gen.model.text import Text

pytestmark = requires_tool("gcc")
BAD_READING = -1
# The second lets the compiler fuse a product with a sum, where the processor can.
FLAGS = [("-O1", "-fsanitize=undefined,float-cast-overflow", "-fsanitize-undefined-trap-on-error")]
FLAGS += [("-O2", "-march=native", "-ffp-contract=fast")]


class Scales(Spec, frozen=True, tag="scales"):
    """No engine is needed to encode."""

    hypothesis_count, value_width, max_latency_cycles = (property(lambda _, n=n: n) for n in (2, 8, 1))


def make_model(scales, clips=None, **options):
    def make_sensor(index, scale):
        if isinstance(scale, Categories):
            return Table(f"s{index}", np.ones((2, scale.count)) / scale.count, scale=scale)
        return Gaussian(f"s{index}", [0, 1], 1, clip=(clips or {}).get(index))

    return Model(("a", "b"), [make_sensor(*item) for item in enumerate(scales)], **options)


def make_random_levels(rng):
    step = 2.0 ** rng.integers(-30, 30) if rng.random() < 0.6 else 10 ** rng.uniform(-6, 6)
    first = step * rng.choice([0, rng.integers(-300, 300), rng.integers(-(1 << 23), 1 << 23), rng.normal(0, 100)])
    count, flags = int(rng.integers(1, 40)), (rng.random(2) < 0.25).tolist()
    if rng.random() < 0.3:
        return ExactLevels(first, step, count, *flags, exact=int(rng.integers(0, count + 1)))
    return Levels(first, step, count, *flags)


CURVE = {"x": (-3.0, -0.7, 0.1, 2.3, 9.0), "y": (5.0, 0.3, 0.3, 1.7, -2.1)}
SCALES = [
    Bins((-1.5, 0.1, 0.3, 7)),
    Bins(()),
    Bins((0.1, 0.2), low=-0.3, high=0.7, float32_cuts=(0.09, 0.25)),
    Bins((0.1, 0.2), float32_cuts=(0.09, 0.25)),  # clipped, so a float has become a double
    Bins((-100.1, 0, 33.3), low=-180.1, high=179.9, circular=True),
    Categories((0, 1, 2)),
    Categories((7, -2.5, 0.1, True)),
    Categories(("3", "1.5", " 2")),
    Levels(0, 1, 5),  # filled
    ExactLevels(0, 0.1, 9, exact=9),  # filled with a number that no float holds
    Levels(-2, 0.01, 600),  # through the curve
    Bins((0.3, 1.0, 1.1)),  # through the curve, and filled
    Levels(0, 0.5, 9),  # clipped
    Categories((4, 5)),  # filled
    Levels(-180, 360 / 7, 7, wrap=True),
    Levels(0, 0.25, 70_000),
    InterpolatedBins((-1.5, 0.1, 0.3, 7), low=-2.2, high=9.1, fraction_bits=3),
    InterpolatedBins((-100.1, 0, 33.3), low=-180.1, high=179.9, circular=True, fraction_bits=2),
    InterpolatedBins((5e-324, 1e-323, 0.1), low=0, high=3, fraction_bits=2),
]
CLIPS = {3: (-1, 1), 12: (0.6, 9.0)}
PREPARATIONS = [
    Preparation("s8", 9),
    Preparation("s9", 0.1),
    Preparation("s10", **CURVE),
    Preparation("s11", 1.05, **CURVE),
    Preparation("s13", 5),
]


def make_edge_readings(scale, rng, kind):
    """Return every edge and its neighbours, with extreme values and random bit patterns."""
    if isinstance(scale, Levels):
        edges = scale.first + scale.step * np.arange(-4, min(2 * scale.count, 160) + 5) / 2
        edges = np.r_[edges, scale.first + scale.step * (scale.count - 0.5), edges - 3 * scale.step * scale.count]
    elif isinstance(scale, Bins):
        edges = np.r_[scale.cuts, scale.float32_cuts, scale.low or 0, scale.high or 0]
        if isinstance(scale, InterpolatedBins):
            edges = np.r_[edges, scale.values, scale.values[:-1] / 2 + scale.values[1:] / 2]
        edges = np.add.outer(edges, 360 * np.arange(-9, 10)).ravel()
    else:
        edges = np.array([*map(float, scale.names), 3, -1, 0.5])
    order = np.argsort(CURVE["y"][2:])
    on_curve = np.interp(edges, np.array(CURVE["y"][2:])[order], np.array(CURVE["x"][2:])[order])
    limits = np.finfo(kind)
    extremes = [0, -0.0, np.nan, -np.nan, np.inf, limits.max, limits.tiny, limits.smallest_subnormal, 2.0**31, 2.0**63]
    edges = np.r_[edges, on_curve, CURVE["x"], extremes, np.negative(extremes)].astype(kind)
    random_bits = np.frombuffer(rng.bytes(400), kind)
    return np.r_[edges, np.nextafter(edges, kind(np.inf)), np.nextafter(edges, kind(-np.inf)), random_bits]


def encode_in_python(model, scale, sensor, readings):
    """Return each reading's code and status. Readings that Python rejects are found by bisection."""
    try:
        X = np.zeros((len(readings), len(model.inputs)), readings.dtype)
        X[:, sensor] = readings
        codes, clipped = scale.encode(model.columns(X)[sensor])
        return list(zip(codes.tolist(), clipped.astype(int).tolist(), strict=True))
    except InputError:
        halves = np.array_split(readings, 2) if len(readings) > 1 else []
        return [result for half in halves for result in encode_in_python(model, scale, sensor, half)] or [BAD_READING]


def assert_encodes_as_python(c, model, scales, kind):
    rng, code = np.random.default_rng(0), np.zeros(1, c.code_type)
    encode, number = (c.encode_one, ctypes.c_double) if kind is np.float64 else (c.encode_one_float, ctypes.c_float)
    for sensor, scale in enumerate(scales):
        readings = np.sort(make_edge_readings(scale, rng, kind))
        for reading, expected in zip(readings, encode_in_python(model, scale, sensor, readings), strict=True):
            status = encode(sensor, number(reading), code)
            assert (status if status < 0 else (code[0], status)) == expected, (scale, reading)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("flags", FLAGS, ids=["checked", "fused"])
def test_all_scale_kinds_match_python_encoder(flags, tmp_path):
    rng = np.random.default_rng(len(flags[1]))
    scales = (*SCALES, *(make_random_levels(rng) for _ in range(30)))
    model = make_model(scales, CLIPS, preparations=PREPARATIONS)
    c = CompiledHeader(tmp_path, Scales(scales), model, flags=flags)
    assert_encodes_as_python(c, model, scales, np.float64)
    assert_encodes_as_python(c, model, scales, np.float32)
    assert can_compile(tmp_path, "", "g++", *STRICT[1:], "-fsyntax-only", "-xc++")


def test_row_is_indexed_by_input_and_has_one_status(tmp_path):
    scales = (
        Levels(0, 1, 4),
        Categories(("red", "1", "green", "7", "07")),
        Levels(0, 2, 4),
        Categories(("green", "blue", "7", "07")),
    )
    uniform = [np.ones((2, scale.count)) / scale.count for scale in scales]
    columns = ["x", "colour", "x", "colour"]
    sensors = [Table(f"s{n}", uniform[n], scale=scales[n], column=columns[n]) for n in range(4)]
    model = Model(("a", "b"), sensors, inputs=("unused", "colour", "x"))
    c, codes = CompiledHeader(tmp_path, spec := Scales(scales), model), np.zeros(4, np.uint8)
    rows = [("green", 2), ("green", 5), ("blue", 1), ("1", 0), ("7", 0), ("07", 0), ("red", np.nan), ("gree", 0)]
    for colour, x in [*rows, ("greens", 0)]:
        reading = c.category(1, colour.encode(), restype=ctypes.c_double)
        status = c.encode(np.array([np.inf, reading, x]), codes)
        expected, clipped = spec.encode(model.columns([[0, colour, x]]), model.sensor_inputs)
        assert (codes.tolist(), status) == (expected[0].tolist(), clipped[0])
    assert c.encode(np.array([0.0, 0, 1]), codes) == 1  # as in Python, 0 is none of these categories
    assert c.encode(np.array([0, 1, np.inf]), codes) == BAD_READING


NAMES = [
    'say "hi"',
    "back\\",
    "*/ x /*",
    "??/",
    "é",
    "e",
    "É1",
    "a b",
    "a-b",
    "A_B_8",
    "",
    "new\nline\r",
    "%s",
    "\x7f7",
    "😀",
]


def test_names_are_escaped(tmp_path):
    sensors = [Table(name or "_", np.eye(len(NAMES)), scale=Categories(tuple(NAMES))) for name in NAMES]
    model = Model(tuple(NAMES), sensors, name="*/ ??/")
    c = CompiledHeader(tmp_path, bm1gen.compile(model, engine="log").spec, model, flags=["-trigraphs"])
    assert c.text.isascii()
    for number, name in enumerate(NAMES):
        assert c.label(number, restype=ctypes.c_char_p).decode() == name
        assert c.input_name(number, restype=ctypes.c_char_p).decode() == (name or "_")
        assert c.category(3, name.encode(), restype=ctypes.c_double) == number
    assert c.label(-1, restype=ctypes.c_char_p) is c.label(len(NAMES), restype=ctypes.c_char_p) is None


@given(st.lists(st.text("aA_1-é *", max_size=3) | st.text(max_size=60), max_size=12))
def test_macro_names_are_distinct_identifiers(texts):
    names = make_c_names(texts)
    assert len(set(names)) == len(texts)
    assert all(name and name.isascii() and f"X_{name}".isidentifier() for name in names)


def can_compile(directory, source, *command):
    (directory / "use.c").write_text(f'#include "top.h"\n{source}\n')
    return subprocess.run([*command, "use.c"], cwd=directory, capture_output=True).returncode == 0


def test_inexact_configurations_do_not_compile(tmp_path):
    scales, use = (Levels(0, 0.1, 5),), "int f(double *x, top_code *c) { return top_encode%s(x, c); }"
    gcc = ["gcc", *STRICT, "-fsyntax-only"]
    CompiledHeader(tmp_path / "plain", Scales(scales), make_model(scales))
    assert can_compile(tmp_path / "plain", use % "", *gcc)
    assert can_compile(tmp_path / "plain", "", *gcc, "-ffast-math")
    assert not can_compile(tmp_path / "plain", use % "", *gcc, "-ffast-math")
    CompiledHeader(tmp_path / "text", Scales(scales), make_model(scales, text=Text(idf=(2.0,))))
    assert can_compile(tmp_path / "text", use % "_vectorised", *gcc)
    assert not can_compile(tmp_path / "text", use % "", *gcc)


@requires_tool("riscv64-unknown-elf-gcc")
@pytest.mark.parametrize(
    ("flag", "call"),
    [("-DTOP_NO_FLOAT", "top_infer(d, (top_code *)x, a, 0)"), ("-DNOTHING", "top_predict_float(d, (float *)x, a, 0)")],
)
def test_target_without_fpu_needs_no_library(flag, call, tmp_path):
    scales = Levels(-1, 0.25, 50), Levels(8, 2, 9)
    CompiledHeader(tmp_path, Scales(scales), make_model(scales))
    source = f"int _start(top_device *d, void *x, top_answer *a) {{ return {call}; }}"
    target = "-march=rv32i -mabi=ilp32 -ffreestanding -nostdlib -Os".split()
    assert can_compile(tmp_path, source, "riscv64-unknown-elf-gcc", *STRICT, *target, flag)
