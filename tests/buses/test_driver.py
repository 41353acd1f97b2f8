"""The header's driver against the Verilog, and its reading of answers against Python's."""

import ctypes
import itertools
from functools import cache

import numpy as np
import pytest
from bus_designs import KINDS, REGISTER_BUSES, WideValueSpec, get_design, make_inputs, pack_reference_beats, run_icarus
from c_header import Answer, CompiledHeader, Driver, open_driver, run_hardware, simulate_answers
from retrained import compile_version
from support import make_random_model, requires_icarus, requires_tool

import bm1gen
from bm1gen.blocks.spec import Inputs, Status
from bm1gen.buses.wrapper import Wrapper
from bm1gen.model.scales import Levels
from bm1gen.rtl.verilog import generate_core_verilog

pytestmark = [requires_tool("gcc"), requires_icarus, pytest.mark.filterwarnings("ignore::bm1gen.errors.Bm1genWarning")]
BAD_ARGUMENT, NO_ANSWER, OTHER_DESIGN, OTHER_TABLES, NOT_OPEN, FAULTED, OUT_OF_STEP, TIMED_OUT = range(-2, -10, -1)
STATE, VALUE, RESET, SET_ADDRESS, SET_VALUE = 0x10, 0x14, 0x1C, 0x2C, 0x30


@pytest.mark.parametrize(("kind", "bus"), list(zip(KINDS[:-1], itertools.cycle(REGISTER_BUSES))))
def test_driver_matches_simulator(kind, bus, tmp_path):
    with open_driver(kind, bus, tmp_path) as driver:
        inputs = make_inputs(driver.spec, 4 if bus == "spi" else 140 if kind == "filter" else 10)
        assert driver.infer(inputs.codes[0]) == NOT_OPEN
        assert driver.open() == 0
        driver.assert_answers(inputs)


@pytest.mark.parametrize("kind", ["log", "converted"])
def test_predict_matches_design_labels_and_statuses(kind, tmp_path):
    design, answer = get_design(kind), Answer()
    X = design.model.sample(24, seed=1)[0].astype(float)
    X[1::4, 1], X[2::8, 1], X[3::8, 1], X[4::8, 0] = np.nan, 25, -1e6, 15
    run = design.run(X)
    assert {"ok", "clipped"} <= set(run.status)
    with open_driver(kind, "wishbone", tmp_path) as driver:
        assert driver.open() == 0
        for readings, best, status in zip(X, run.best, run.status, strict=True):
            assert driver.c.predict(driver.device, readings, ctypes.byref(answer), None) == 0
            assert (answer.best, Status(answer.status).name.lower()) == (best, status)


def test_clip_flag_is_held_until_error_decays(tmp_path):
    sensors = [bm1gen.Gaussian("x", [0, 1], 1)]
    model = bm1gen.Model(["low", "high"], sensors, transition=[[0.9, 0.1], [0.1, 0.9]])
    c, clip_state, codes = (
        CompiledHeader(tmp_path, bm1gen.compile(model).spec, model),
        np.zeros(1, np.uint32),
        np.zeros(1, "u4"),
    )

    def get_statuses(readings, restart_at=None):
        encoded = [c.encode(np.array([reading], float), codes) for reading in readings]
        return [c.follow(clip_state, int(step == restart_at), status, codes) for step, status in enumerate(encoded)]

    # Each step contracts an error by 0.8, and 0.8 ** 11 is the first power below 0.1.
    assert get_statuses([0, 1e6] + [0] * 13) == [Status.OK] + [Status.CLIPPED] * 12 + [Status.OK] * 2
    assert get_statuses([1e6, 0, 0, 0], restart_at=2) == [Status.CLIPPED] * 2 + [Status.OK] * 2


def test_values_wider_than_a_word(tmp_path):
    spec, model = WideValueSpec((Levels(0, 1, 7),)), make_random_model(0, sensors=1)
    wrapper, inputs = Wrapper(spec, "broad", "wishbone"), Inputs(np.arange(8)[:, None], np.zeros(8, bool))
    verilog = wrapper.generate_verilog() + generate_core_verilog(spec, "broad")
    assert run_icarus(tmp_path, wrapper.render_testbench(inputs) + verilog).stdout == "PASS\n"
    with run_hardware(wrapper, verilog, inputs, tmp_path) as hardware:
        driver = Driver(CompiledHeader(tmp_path / "c", spec, model), spec, hardware)
        assert driver.open() == 0
        driver.assert_answers(inputs)

    c, values = CompiledHeader(tmp_path / "stream", spec, model, "axi-stream"), np.zeros(3, np.int64)
    beat = sum(7 * factor % (1 << 41) << 41 * lane for lane, factor in enumerate(spec.factors))
    c.unpack(np.frombuffer(beat.to_bytes(16, "little"), "<u4"), ctypes.byref(Answer()), values)
    assert values.tolist() == [7 * factor for factor in spec.factors]


@pytest.mark.parametrize("bus", REGISTER_BUSES)
def test_upload_is_required_and_verified(bus, tmp_path):
    old, new = get_design("reloadable").spec, compile_version("tables", 1).spec
    inputs = make_inputs(new, 4)
    assert simulate_answers(old, inputs) != simulate_answers(new, inputs)
    with open_driver("reloadable", bus, tmp_path, new) as driver:
        hardware = driver.hardware
        assert (driver.open(), driver.infer(inputs.codes[0])) == (OTHER_TABLES, NOT_OPEN)
        assert driver.c.upload(driver.device) == 0
        driver.assert_answers(inputs)

        for access in (SET_ADDRESS, 0), (SET_VALUE, old.upload_writes()[0][1]):  # someone else begins an upload
            hardware.access(1, *access)
        assert driver.infer(inputs.codes[0]) == OTHER_TABLES
        if bus != "spi":  # whose wait for the tables is slow to simulate
            fault_index = hardware.writes + 6
            hardware.on_access = lambda *access: hardware.access(
                *access[:2], access[2] ^ (hardware.writes == fault_index)
            )
            assert (driver.c.upload(driver.device), driver.infer(inputs.codes[0])) == (OTHER_TABLES, NOT_OPEN)
            assert driver.c.upload(driver.device) == 0
            driver.assert_answers(inputs)


def test_other_design_is_rejected_without_writes(tmp_path):
    other = get_design("paper").spec
    with open_driver("bm1", "wishbone", tmp_path, other) as driver:
        assert driver.open() == OTHER_DESIGN
        assert driver.infer(np.zeros(2)) == NOT_OPEN
        assert driver.hardware.writes == 0


def test_header_settings_override_reset_values(tmp_path):
    with open_driver("filter", "wishbone", tmp_path, get_design("filter").spec.with_flip_rates(0.3)) as driver:
        assert driver.open() == 0
        driver.assert_answers(make_inputs(driver.spec, 20))


@pytest.mark.parametrize("kind", ["log", "folded"])
def test_lost_or_repeated_access_causes_no_wrong_answer(kind, tmp_path):
    """Each access of an inference in turn is dropped, duplicated, or preceded by an external reset."""
    with open_driver(kind, "wishbone", tmp_path) as driver:
        hardware, inputs, outcomes = driver.hardware, make_inputs(driver.spec, 4), set()
        expected = simulate_answers(driver.spec, inputs)
        faults = [
            lambda *access: 0,
            lambda *access: (hardware.access(*access), hardware.access(*access))[1],
            lambda *access: (hardware.access(1, RESET), hardware.access(*access))[1],
        ]
        for fault, fault_index, with_values in itertools.product(faults, range(11), [False, True]):
            hardware.on_access, count, cached_access = None, itertools.count(), cache(hardware.access)
            assert (driver.open(), driver.infer(inputs.codes[0])) == (0, expected[0])

            def on_access(*access, fault=fault, fault_index=fault_index, count=count, cached_access=cached_access):
                access_index = next(count)
                if access_index > 60:  # the driver polls until its timeout, so skip the simulator
                    return cached_access(*access)
                return (fault if access_index == fault_index else hardware.access)(*access)

            hardware.on_access = on_access
            outcome = driver.infer(inputs.codes[1], with_values)
            if isinstance(outcome, int):
                outcomes.add(outcome)
                assert driver.infer(inputs.codes[1]) == NOT_OPEN
            else:
                assert outcome == (*expected[1][:2], expected[1][2] if with_values else None)
        assert outcomes == {FAULTED, OUT_OF_STEP, TIMED_OUT}


def test_sparse_send_and_interrupt_on_folded_core(tmp_path):
    with open_driver("folded", "axi-lite", tmp_path) as driver:
        c, device, inputs, answer = driver.c, driver.device, make_inputs(driver.spec, 4), Answer()
        inputs.codes[0, 1:3] = driver.spec.interface.default_codes[1:3]
        sensors, values = np.array([3, 0], np.uint32), np.zeros(4, c.value_type)
        codes = inputs.codes[0, sensors].astype(c.code_type)
        assert driver.open() == 0
        c.interrupt(device, 1)
        assert (driver.hardware.access(0, 0x18), c.is_ready(device)) == (0xE0000000, 0)
        assert c.send_some(device, sensors + 1, codes, 2, 1) == BAD_ARGUMENT
        assert c.send_some(device, sensors, codes, 2, 1) == 0
        assert any(c.is_ready(device) for _ in range(20))
        assert c.receive(device, ctypes.byref(answer), values) == 0
        assert (answer.best, answer.status, values.tolist()) == simulate_answers(driver.spec, inputs)[0]
        assert c.receive(device, ctypes.byref(answer), None) == BAD_ARGUMENT  # and not the same answer again
        driver.hardware.access(1, STATE)
        assert driver.infer(inputs.codes[0]) == FAULTED
        c.interrupt(device, 0)
        assert driver.hardware.access(0, 0x18) == 0


@pytest.mark.parametrize(
    ("kind", "bus"), [*((kind, "axi-stream") for kind in KINDS), ("three_words", "axi-stream-dma")]
)
def test_packets_and_probabilities(kind, bus, tmp_path):
    design = get_design(kind)
    spec, core, c = design.spec, design.spec.interface, CompiledHeader(tmp_path, design.spec, design.model, bus)
    inputs = make_inputs(spec, 100)
    inputs.codes[:] = inputs.codes.clip(max=[scale.count for scale in spec.scales])
    (observations, size), answers = pack_reference_beats(spec, inputs), spec.simulate(inputs)
    width, lanes, best_width = core.value_width, core.values_per_beat, core.results.get_field("best").width
    answer_size = -(-(core.results.width - 1) // 32)
    if bus == "axi-stream-dma":
        assert (size, answer_size) == (3, 3)
        size = answer_size = 4
    for row, expected in enumerate(simulate_answers(spec, inputs)):
        words, restart = np.full(64, 0xFFFFFFFF, "<u4"), [int(inputs.restart[row])] * spec.keeps_state
        count = c.pack(inputs.codes[row].astype(c.code_type), *restart, words)
        assert words[:count].tobytes() == b"".join(beat.to_bytes(4 * size, "little") for beat in observations[row])

        packet, ending = b"", int(answers.status[row]) << best_width | int(answers.best[row])
        for first in range(0, core.value_count, lanes):
            beat = sum(value % (1 << width) << width * n for n, value in enumerate(expected[2][first : first + lanes]))
            packet += (beat | ending << width * lanes).to_bytes(4 * answer_size, "little")
        answer, values = Answer(), np.zeros(core.value_count, c.value_type)
        c.unpack(np.frombuffer(packet, "<u4"), ctypes.byref(answer), values)
        assert (answer.best, answer.status, values.tolist()) == expected

        if not spec.has_posterior:
            point, grid = np.zeros(2), design.model.grid
            assert c.probability(values, restype=ctypes.c_double) == spec.compute_probability(answers)[row]
            assert (c.mean(values, point), point.tolist()) == (0, spec.compute_mean(answers, grid)[row].tolist())
            assert (c.point(answer.best, point), point.tolist()) == (0, grid.points[answer.best].tolist())
        else:
            actual, expected_proba = np.zeros(core.hypothesis_count), spec.compute_posterior(answers)[row]
            error = c.probabilities(ctypes.byref(answer), values, actual)
            assert error == (NO_ANSWER if np.isnan(expected_proba).any() else 0)
            assert error or np.allclose(actual, expected_proba, rtol=1e-9, atol=1e-300)
