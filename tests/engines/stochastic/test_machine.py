"""The fast simulator against a reference model, and the gateware against the fast simulator."""

import numpy as np
import pytest
from amaranth.hdl import ClockDomain, Module
from amaranth.sim import Simulator
from engines.stochastic.specs import make_random_spec, simulate_reference
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from support import assert_gateware_equal, make_random_inputs, requires_icarus, requires_verilator

from bm1gen.blocks.generators import GENERATORS
from bm1gen.blocks.spec import Inputs
from bm1gen.engines.stochastic.cells import CELLS
from bm1gen.engines.stochastic.counters import COUNTERS
from bm1gen.engines.stochastic.readout import QUEUE_DEPTH
from bm1gen.engines.stochastic.stop import StopRule
from bm1gen.engines.stochastic.streams import STREAM_GENERATORS
from bm1gen.model.scales import Levels

specs = st.builds(
    make_random_spec,
    seed=st.integers(0, 9999),
    rows=st.sampled_from([1, 2, 3, 7, 9, 17, 35]),
    sensors=st.integers(1, 4),
    rng=st.sampled_from(list(GENERATORS)),
    cell=st.sampled_from(list(CELLS)),
    counter=st.sampled_from(list(COUNTERS)),
    bits=st.integers(2, 9),
    stop=st.none() | st.builds(StopRule, st.sampled_from([1, 2, 3, 63, 64, 65, 130])),
    lanes=st.sampled_from([1, 2, 3, 4, 8]),
    shared=st.booleans(),
)


def assert_matches_reference(spec, inputs):
    answers = spec.simulate(inputs)
    actual = zip(answers.values.tolist(), answers.status.tolist(), spec.get_run_lengths(answers).tolist(), strict=True)
    assert list(actual) == [simulate_reference(spec, codes) for codes in inputs.codes.tolist()]
    assert answers.values.max() <= spec.stop.max_count


@settings(max_examples=60)
@given(specs)
def test_simulator_matches_reference(spec):
    assert_matches_reference(spec, make_random_inputs(spec, 6))


@pytest.mark.parametrize("stop", [StopRule(8300), StopRule.from_evidence_budget(2_400_000, 4, 16384)])
def test_runs_longer_than_one_chunk(stop):
    spec = make_random_spec(3, stop=stop)
    inputs = make_random_inputs(spec, 2)
    assert spec.get_run_lengths(spec.simulate(inputs)).max() > 8192
    assert_matches_reference(spec, inputs)


@pytest.mark.parametrize("cell", CELLS)
def test_cell_firing_rate_matches_probability(cell):
    ones = np.bitwise_count(STREAM_GENERATORS[cell](np.arange(256, dtype=np.uint32), 8, np.arange(256))).sum(axis=1)
    assert (ones / 256 == CELLS[cell].get_probabilities(8)).all()
    assert (ones[0], ones[1], ones[-1]) == (0, 1, 256)


@settings(max_examples=40)
@given(specs, st.booleans())
def test_gateware_matches_simulator(spec, stalls):
    assert_gateware_equal(spec, make_random_inputs(spec, 4), "amaranth", stalls)


@requires_icarus
@settings(max_examples=20)
@given(specs, st.booleans())
def test_verilog_matches_simulator(spec, stalls):
    assert_gateware_equal(spec, make_random_inputs(spec, 8), "icarus", stalls)


@requires_verilator
@pytest.mark.parametrize("variant", [("sobol", "bitplane", "lfsr"), ("xsadd", "comparator", "binary")])
@pytest.mark.slow
def test_multiple_banks_in_verilator(variant):
    spec = make_random_spec(5, 301, 2, *variant, lanes=5, shared=variant[0] == "sobol")
    assert_gateware_equal(spec, make_random_inputs(spec, 40), "verilator")


@pytest.mark.parametrize("counter", COUNTERS)
@pytest.mark.parametrize(
    "stop", [StopRule(63), StopRule(64), StopRule(126), StopRule(127), StopRule(512, (64, 113, 241, 1))]
)
def test_always_firing_row_does_not_overflow(counter, stop):
    spec = make_random_spec(0, rows=2, counter=counter, stop=stop)
    all_missing = Inputs(np.array([[scale.count for scale in spec.scales]], np.int32), np.ones(1, bool))
    expected = 320 if stop.thresholds else stop.max_cycles  # each threshold exceeds the evidence at its check by one
    assert spec.simulate(all_missing).values.tolist() == [[expected] * 2]
    assert_gateware_equal(spec, all_missing)


def test_count_bound_is_tight():
    spec = make_random_spec(0, rows=2, stop=StopRule(512, (49, 113, 1, 1)))
    all_missing = Inputs(np.array([[scale.count for scale in spec.scales]], np.int32), np.ones(1, bool))
    # The checks after 64 and 128 cycles see 48 and 112 ones, so the run ends after 192.
    assert spec.simulate(all_missing).values.max() == spec.stop.max_count == 192
    assert_gateware_equal(spec, all_missing)


def test_out_of_range_codes_exclude_no_row():
    spec = make_random_spec(0, rows=2, sensors=1, stop=StopRule(3))
    tables, barred = (np.zeros((4, 2), np.uint16),), {0: np.ones((4, 2), bool)}
    spec = replace(spec, scales=(Levels(0, 1, 4),), tables=tables, zero_probability_mask=barred)
    inputs = Inputs(np.arange(8, dtype=np.int32)[:, None], np.ones(8, bool))
    assert spec.simulate(inputs).status.tolist() == [3] * 4 + [0] * 4
    assert_gateware_equal(spec, inputs)


@pytest.mark.parametrize("lanes", [1, 2])
def test_slow_consumer_with_more_counts_than_queue_depth(lanes):
    spec = make_random_spec(0, rows=5 * QUEUE_DEPTH * lanes**2, lanes=lanes)
    assert_gateware_equal(spec, make_random_inputs(spec, 2), stalls=True)


def test_every_status_is_reached():
    spec = replace(make_random_spec(1, rows=2, sensors=3), stop=StopRule(128, (40, 40)))
    inputs = make_random_inputs(spec, 40)
    assert set(spec.simulate(inputs).status) == {0, 2, 3}
    assert_gateware_equal(spec, inputs)


@pytest.mark.parametrize("variant", [("sobol", "bitplane", "lfsr"), ("mt19937", "comparator", "binary")])
def test_reset_in_any_cycle_clears_state(variant):
    spec = make_random_spec(0, 11, 2, *variant, stop=StopRule(64, (20,)))
    inputs = make_random_inputs(spec, 2, seed=1)
    (aborted, word), expected = spec.pack(inputs), spec.simulate(inputs).values[1].tolist()
    m = Module()
    m.domains.sync = domain = ClockDomain()
    m.submodules.core = core = spec.gateware()

    async def send_observation(context, codes):
        context.set(core.observations.payload.codes, codes)
        context.set(core.observations.valid, 1)
        await context.tick().until(core.observations.ready)
        context.set(core.observations.valid, 0)

    async def run_testbench(context):
        context.set(core.results.ready, 1)
        for reset_cycle in [*range(1, 6), *range(60, 100)]:
            await send_observation(context, aborted)
            await context.tick().repeat(reset_cycle)
            context.set(domain.rst, 1)
            await context.tick()
            context.set(domain.rst, 0)
            while not context.get(core.observations.ready):
                assert not context.get(core.results.valid), reset_cycle
                await context.tick()
            await send_observation(context, word)
            beats = [await context.tick().sample(core.results.payload).until(core.results.valid) for _ in expected]
            assert [beat["values"][0] for (beat,) in beats] == expected, reset_cycle
            assert beats[-1][0].last

    simulator = Simulator(m)
    simulator.add_clock(1e-8)
    simulator.add_testbench(run_testbench)
    simulator.run()
