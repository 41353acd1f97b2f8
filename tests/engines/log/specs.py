"""Small specs with every kind of term."""

import numpy as np

from bm1gen.blocks.spec import Inputs
from bm1gen.engines.log.machine import LogMachine
from bm1gen.evidence.lower import lower_computed_terms
from bm1gen.evidence.quantization import Quantization
from bm1gen.evidence.table import TableTerm
from bm1gen.model.scales import Levels
from bm1gen.model.sensors import Count, Gaussian


def make_mixed_spec(seed, hypothesis_count, lanes, bits=None):
    rng = np.random.default_rng(seed)
    step = 0.2

    def sample_logs(*shape):
        return np.where(rng.random(shape) < 0.1 * (seed % 2), -np.inf, rng.normal(0, 2, shape))

    def sample_levels():
        return Levels(0, 0.5, int(rng.integers(2, 20)))

    angle_count = int(rng.choice([16, 18]))
    angle_scale = Levels(0, 360 / angle_count, angle_count, wrap=True)
    sensors = [
        Gaussian(
            "g", rng.uniform(-2, 9, hypothesis_count), rng.uniform(0.5, 3, hypothesis_count), scale=sample_levels()
        ),
        Gaussian("a", rng.uniform(0, 360, hypothesis_count), [30], 360, scale=angle_scale),
        Count("c", sample_logs(hypothesis_count), np.ones(hypothesis_count), scale=sample_levels()),
    ]
    terms = [
        lower_computed_terms(sensor, sensor.scale, Quantization(step, bits, is_shared=True))[0] for sensor in sensors
    ]
    terms += [
        TableTerm.from_logs(sample_logs(int(rng.integers(1, 7)), hypothesis_count), step, bits)
        for _ in range(seed % 3 + 1)
    ]
    terms = terms[seed // 2 % 4 :]
    scales = tuple(Levels(0, 1, term.count) for term in terms)
    return LogMachine(scales, tuple(terms), TableTerm.from_logs(sample_logs(1, hypothesis_count), step), step, lanes)


def make_random_inputs(spec, count):
    """Return codes that are uniform over the port widths, so that many readings are missing."""
    codes = np.random.default_rng(1).integers(1 << np.array(spec.code_widths), size=(count, len(spec.scales)))
    return Inputs(codes.astype(np.int32), np.zeros(count, dtype=bool))
