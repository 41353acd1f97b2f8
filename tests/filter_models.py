"""Models with transitions, for the filter's tests."""

import numpy as np
from hypothesis import strategies as st
from support import make_random_model

import bm1gen
from bm1gen.compiler.validation import build_validation_suite
from bm1gen.engines.filter.engine import FILTER
from bm1gen.engines.options import Options


def make_chain_model(alpha, beta, *sensors, crossover=0.2, prior=None):
    sensors = sensors or (bm1gen.Table("x", [[1 - crossover, crossover], [crossover, 1 - crossover]]),)
    return bm1gen.Model((0, 1), sensors, prior, [[1 - alpha, alpha], [beta, 1 - beta]])


def tune_filter_spec(model, **options):
    return FILTER.tune(build_validation_suite(model, None, seed=5, slowdown=13), Options(**options))


@st.composite
def chain_models(draw, corners=True, continuous=True):
    """With `corners`, probabilities of 0 and 1 turn up in the transitions, the start and the sensors."""
    rng = np.random.default_rng(seed := draw(st.integers(0, 1 << 20)))
    probability = st.sampled_from([None] * 3 + [0.0, 1.0] * corners)
    alpha, beta, start = (
        rng.uniform(0.05, 0.99) ** rng.choice([1, 2]) if (given := draw(probability)) is None else given
        for _ in range(3)
    )
    zeros = draw(st.sampled_from([0.0, 0.3 * corners]))
    sensors = make_random_model(seed, 2, draw(st.integers(1, 4)), zeros, continuous=continuous and draw(st.booleans()))
    return make_chain_model(alpha, beta, *sensors.sensors, prior=[1 - start, start])
