"""The gateware and its Verilog against the fast simulator."""

import numpy as np
import pytest
from amaranth.hdl import ClockDomain, Module
from amaranth.sim import Simulator
from filter_models import chain_models, make_chain_model, tune_filter_spec
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from support import assert_gateware_equal, make_random_inputs, requires_icarus, requires_verilator

import bm1gen
from bm1gen.blocks.beats import Beats
from bm1gen.blocks.injector.spec import MaskStream
from bm1gen.blocks.spec import Inputs, Status
from bm1gen.rtl.backends import run_backend

TWO_KINDS = bm1gen.Table("t", [[0.7, 0.3, 0, 0], [0.1, 0.6, 0.3, 0]]), bm1gen.Gaussian("g", [0, 9], [1, 2])
CASES = {
    "sticky": (make_chain_model(0.01, 0.02), {}),
    "faulty": (make_chain_model(0.01, 0.02), {"flip_rates": [0.3, 0.2, 0.1, 0.1, 0.05, 0.02, 0.02]}),
    "narrow, block, sign": (make_chain_model(0.9, 0.8), {"bits": 4, "flip_rates": "0.1/0/0.5", "flip_sign": True}),
    "wide": (make_chain_model(0.01, 0.02), {"bits": 16, "flip_rates": 0.05}),
    "certain": (make_chain_model(0, 0.1, *TWO_KINDS, prior=[0, 1]), {"bits": 11, "flip_rates": 0.02}),
    "long memory": (make_chain_model(1e-6, 1e-4, *TWO_KINDS), {}),
    "no way back": (make_chain_model(1e-3, 0, TWO_KINDS[1]), {}),
    "alternating": (make_chain_model(1, 1, *TWO_KINDS), {"bits": 32, "flip_rates": 0.01, "flip_sign": True}),
    "folded": (make_chain_model(0, 0.1, *TWO_KINDS), {"fold": True, "bits": 11, "flip_rates": 0.02}),
    "no information": (make_chain_model(0.5, 0.5, crossover=0.5), {}),
}


@given(
    chain_models(), st.integers(4, 12) | st.integers(17, 32), st.sampled_from([None, 0.1, "0.3/0/0.02"]), st.booleans()
)
def test_gateware_matches_simulator_on_random_designs(model, bits, rates, sign):
    spec = tune_filter_spec(model, bits=bits, flip_rates=rates, flip_sign=sign and rates is not None)
    assert_gateware_equal(spec, make_random_inputs(spec, 80), stalls=bits % 2 == 0)


@given(chain_models(continuous=False), st.sampled_from([None, 0.1]))
def test_table_recursion_matches_general_recursion(model, rates):
    spec = tune_filter_spec(replace(model, sensors=model.sensors[:1]), bits=7, flip_rates=rates)
    inputs = make_random_inputs(spec, 1000)
    for long, short in zip(spec.simulate(inputs), spec.simulate(inputs.part(slice(127))), strict=True):
        np.testing.assert_array_equal(long[:127], short)


@requires_icarus
@pytest.mark.parametrize("case", CASES)
def test_verilog_matches_simulator(case):
    spec = tune_filter_spec(CASES[case][0], **CASES[case][1])
    assert_gateware_equal(spec, make_random_inputs(spec, 2000), "icarus")


@requires_verilator
def test_rare_flips_in_verilator():
    spec = tune_filter_spec(make_chain_model(0.01, 0.02), flip_rates=1e-5)
    inputs = make_random_inputs(spec, 100_000)
    assert MaskStream(spec.flips).draw_masks(inputs.restart).any()
    assert_gateware_equal(spec, inputs, "verilator")


def test_overflowed_fold_is_unresolved_until_restart():
    spec = tune_filter_spec(make_chain_model(0.01, 0.02), fold=True)
    lengths, restart = np.array([1, 9, 1, 1, 1]), np.array([1, 0, 0, 1, 0], dtype=bool)
    beats = Beats(np.r_[0, lengths.cumsum()], np.zeros(13, np.int32), np.ones(13, np.int32), spec.default_codes)
    statuses = run_backend(spec, Inputs(beats, restart), "amaranth").status.tolist()
    assert statuses == [Status.OK, Status.UNRESOLVED, Status.UNRESOLVED, Status.OK, Status.OK]


def test_fold_selects_filter_only_if_tracker_is_excluded():
    assert bm1gen.compile("setup1", fold=True).engine == "tracker"
    assert bm1gen.compile("setup1", fold=True, flip_rates=0.01, flip_sign=True).engine == "filter"
    design = bm1gen.compile("setup1", engine="filter", fold=True)
    X = design.model.sample(500, seed=1)[0]
    assert design.spec.fold and abs(design.predict_proba(X) - design.model.predict_proba(X)).max() < 0.03


def run_script(spec, script):
    """Run `script(stream, write, reset)`, whose arguments are async functions on one core."""
    core = spec.gateware()

    async def bench(ctx):
        async def stream(inputs, drain=True):
            llrs = []
            ctx.set(core.results.ready, 1)
            for word in spec.pack(inputs) + [None] * spec.max_latency_cycles * drain:
                ctx.set(core.observations.valid, word is not None)
                ctx.set(core.observations.payload.as_value(), word or 0)
                assert ctx.get(core.observations.ready)
                llrs += [ctx.get(core.results.payload.values[0])] * ctx.get(core.results.valid)
                await ctx.tick()
            ctx.set(core.observations.valid, 0)
            return llrs

        async def write(settings):
            for address, value in settings:
                ctx.set(core.settings.valid, 1)
                ctx.set(core.settings.payload, {"address": address, "value": value})
                await ctx.tick()
            ctx.set(core.settings.valid, 0)

        async def reset():
            ctx.set(domain.rst, 1)
            await ctx.tick()
            ctx.set(domain.rst, 0)

        await script(stream, write, reset)

    top = Module()
    top.domains.sync = domain = ClockDomain()
    top.submodules.core = core
    simulator = Simulator(top)
    simulator.add_clock(1e-8)
    simulator.add_testbench(bench)
    simulator.run()


def simulate_llrs(spec, inputs):
    return spec.simulate(inputs).values[:, 0].tolist()


def test_one_core_sweeps_rates_at_one_observation_a_clock():
    spec = tune_filter_spec(make_chain_model(0.01, 0.02), bits=6, flip_rates="0/0")
    inputs = make_random_inputs(spec, 61)

    async def script(stream, write, reset):
        for rates in 0.3, [[0.5, 0, 0, 1, 0], [0, 0.1, 0.2, 0, 0.3]], 0, 0.3:
            expected = spec.with_flip_rates(rates)
            await write(enumerate(expected.settings))
            assert await stream(inputs) == simulate_llrs(expected, inputs)
        await write([(1 << 15, 0)])  # no such setting: it only reseeds
        assert await stream(inputs) == simulate_llrs(expected, inputs)

    run_script(spec, script)


@pytest.mark.parametrize("taken", [1, 3, 4, 17])
def test_reset_in_mid_run(taken):
    spec = tune_filter_spec(make_chain_model(0.01, 0.02, prior=[0.9, 0.1]), flip_rates="0.1/0.3/0")
    inputs = Inputs(make_random_inputs(spec, 40).codes, np.zeros(40, bool))

    async def script(stream, write, reset):
        await write(enumerate(spec.with_flip_rates(0.5).settings))
        await stream(inputs.part(slice(taken)), drain=False)
        await reset()
        assert await stream(inputs) == simulate_llrs(spec, inputs)

    run_script(spec, script)


@pytest.mark.parametrize(("above", "flipped"), [(0, 0), (1, 7)])
def test_bit_flips_only_below_threshold(above, flipped):
    spec = tune_filter_spec(make_chain_model(0.5, 0.5, crossover=0.5), bits=4, flip_rates=0)
    spec = spec.with_flip_rates([((seed >> 6) + above) / 2**26 for seed in spec.flips.seeds])
    inputs = make_random_inputs(spec, 1)
    assert simulate_llrs(spec, inputs) == [flipped]
    assert_gateware_equal(spec, inputs)


def test_design_without_injector_has_no_injector_logic():
    plain, faulty = (bm1gen.compile("sticky", flip_rates=rates).verilog() for rates in (None, 0))
    for word in "threshold", "rng_state", "set_valid":
        assert word in faulty and word not in plain
