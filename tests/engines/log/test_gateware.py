"""The core against the fast simulator."""

import numpy as np
import pytest
from engines.log.driver import simulate_core, to_lists
from engines.log.specs import make_mixed_spec, make_random_inputs
from hypothesis import given, settings
from hypothesis import strategies as st

from bm1gen.blocks.spec import Inputs, Status
from bm1gen.engines.log.variants import generate_parallel_variants
from bm1gen.evidence.quantization import Quantization
from bm1gen.model.model import Model
from bm1gen.model.scales import Levels
from bm1gen.model.sensors import Count, Gaussian, Table


@settings(max_examples=40, deadline=None)
@given(st.integers(0, 1000), st.integers(1, 13), st.integers(1, 13), st.sampled_from([None, 3, 6]), st.booleans())
def test_random_cores_match_simulator(seed, hypothesis_count, lanes, bits, stalls):
    spec = make_mixed_spec(seed, hypothesis_count, min(lanes, hypothesis_count), bits)
    inputs = make_random_inputs(spec, 12)
    field_count = 3 if stalls else 4
    assert simulate_core(spec, inputs, stalls)[0][:field_count] == to_lists(spec.simulate(inputs))[:field_count]


@pytest.mark.parametrize(("lanes", "cycles"), [(1, 12), (2, 6), (5, 3), (12, 1)])
def test_initiation_interval_is_hypotheses_per_lane(lanes, cycles):
    spec = make_mixed_spec(1, 12, lanes)
    assert set(np.diff(simulate_core(spec, make_random_inputs(spec, 6))[1])) == {cycles}


@pytest.mark.parametrize("lanes", [1, 2, 3, 4, 7])
def test_ties_select_lowest_index_and_zero_probability_is_impossible(lanes):
    likelihood = [
        [1, 0, 0, 1],
        [1, 0, 1, 1],
        [1, 0, 2, 1],
        [1, 0, 2, 1],
        [1, 0, 2, 1],
        [1, 0, 0, 1],
        [1, 0, 2, 3],
    ]
    sensor = Table("t", likelihood)
    spec = next(
        generate_parallel_variants(Model(tuple(range(7)), (sensor,)), (sensor.scale,), Quantization(np.log(2)), lanes)
    )
    (values, best, status, _), _ = simulate_core(spec, Inputs(np.arange(5)[:, None], np.zeros(5, bool)))
    assert best == [0, 0, 2, 6, 0]
    assert status == [Status.OK, Status.IMPOSSIBLE, Status.OK, Status.OK, Status.OK]
    impossible_score = 2**spec.value_width - 1
    assert values[2] == [impossible_score, 1, 0, 0, 0, impossible_score, 0]


def test_uninformative_model_scores_zero():
    scale = Levels(0, 1, 4)
    model = Model(("a", "b"), (Gaussian("g", [1, 1], [2]), Count("c", [-1, -1], [1, 1])))
    for lanes in (1, 2):
        spec = next(generate_parallel_variants(model, (scale, scale), Quantization(0.1), lanes))
        inputs = make_random_inputs(spec, 4)
        assert simulate_core(spec, inputs)[0] == to_lists(spec.simulate(inputs))
        assert not spec.simulate(inputs).values.any()


@pytest.mark.parametrize("lanes", [1, 2, 3, 7])
@pytest.mark.parametrize("cycles", [1, 3, 11, 17, 30])
def test_reset_mid_run_flushes_pipeline(lanes, cycles):
    spec = make_mixed_spec(3, 7, lanes)
    inputs = make_random_inputs(spec, 4)

    async def reset_mid_run(ctx, core, domain, _):
        ctx.set(core.observations.valid, 1)
        ctx.set(core.results.ready, cycles % 2)
        await ctx.tick().repeat(cycles)
        ctx.set(domain.rst, 1)
        await ctx.tick()
        ctx.set(domain.rst, 0)

    assert simulate_core(spec, inputs, setup=reset_mid_run)[0] == to_lists(spec.simulate(inputs))
