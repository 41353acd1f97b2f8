"""The simulator's faults against the same faults forced in the gateware."""

import numpy as np
import pytest
from engines.stochastic.specs import make_random_spec
from msgspec.structs import replace
from scipy.stats import binomtest
from support import make_random_inputs

from bm1gen.blocks.bit_flips import flip_bits
from bm1gen.engines.stochastic.faults import simulate_faulty
from bm1gen.engines.stochastic.stop import StopRule
from bm1gen.rtl.amaranth_backend import run_amaranth

RATE, SEED = 0.05, 4
VARIANTS = {"bm1": {}, "paper": {"rng": "xsadd", "cell": "comparator", "counter": "binary", "stop": StopRule(100)}}


@pytest.fixture(params=VARIANTS)
def spec(request):
    return make_random_spec(3, rows=6, **VARIANTS[request.param])


def assert_matches_faulty_simulator(spec, inputs, site, actual):
    faulty = simulate_faulty(spec, inputs, site, RATE, np.random.default_rng(SEED))
    assert (faulty.values != spec.simulate(inputs).values).any()
    assert actual.tolist() == np.column_stack(faulty).tolist()


def test_table_faults_match_gateware(spec):
    rng, inputs = np.random.default_rng(SEED), make_random_inputs(spec, 4)
    corrupted = replace(spec, tables=tuple(flip_bits(values, spec.bits, RATE, rng) for values in spec.tables))
    assert_matches_faulty_simulator(spec, inputs, "tables", run_amaranth(corrupted, inputs))


def test_stream_faults_match_gateware(spec):
    rng, inputs = np.random.default_rng(SEED), make_random_inputs(spec, 4)
    lengths = spec.get_run_lengths(simulate_faulty(spec, inputs, "streams", RATE, np.random.default_rng(SEED)))

    async def inject_faults(context, core):
        for length in lengths.tolist():
            flips = np.unpackbits(
                flip_bits(np.zeros((spec.hypothesis_count, 16), np.uint64), 64, RATE, rng).view(np.uint8),
                axis=1,
                bitorder="little",
            )
            await context.tick().until(core.observations.valid & core.observations.ready)
            await context.tick().repeat(5)
            for mask in ((1 << np.arange(spec.hypothesis_count)) @ flips[:, :length]).tolist():
                context.set(core.counters.enables, context.get(core.counters.enables) ^ mask)
                await context.tick()

    assert_matches_faulty_simulator(
        spec, inputs, "streams", run_amaranth(spec, inputs, background_testbench=inject_faults)
    )


def test_counter_faults_match_gateware(spec):
    inputs = make_random_inputs(spec, 4)
    answers = spec.simulate(inputs)
    masks = flip_bits(np.zeros_like(answers.values), spec.value_width, RATE, np.random.default_rng(SEED))

    async def inject_faults(context, core):
        for length, row_masks in zip(spec.get_run_lengths(answers).tolist(), masks.tolist(), strict=True):
            await context.tick().until(core.observations.valid & core.observations.ready)
            await context.tick().repeat(length + 5)
            for state, mask in zip(core.counters.states, row_masks, strict=True):
                context.set(state, context.get(state) ^ mask)

    assert_matches_faulty_simulator(
        spec, inputs, "counters", run_amaranth(spec, inputs, background_testbench=inject_faults)
    )


def test_only_bits_within_width_flip_at_rate():
    flips = flip_bits(np.full((100, 200), 0b1010_1010, np.uint8), 5, 0.1, np.random.default_rng(0)) ^ 0b1010_1010
    assert flips.max() < 32
    assert all(binomtest(int((flips >> bit & 1).sum()), flips.size, 0.1).pvalue > 1e-3 for bit in range(5))
