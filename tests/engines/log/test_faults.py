"""The simulator's faults against the same faults forced in the gateware."""

import numpy as np
import pytest
from amaranth.hdl import Array, Cat, Signal
from engines.log.driver import simulate_core, to_lists
from engines.log.specs import make_mixed_spec, make_random_inputs

from bm1gen.blocks.bit_flips import flip_bits
from bm1gen.engines.log.faults import SITES, flip_table_bits, simulate_faulty
from bm1gen.engines.log.gateware import LogCore
from bm1gen.errors import InputError
from bm1gen.evidence.table import TableTerm

HYPOTHESIS_COUNT = 8
FLIP_RATE = 0.1


def make_rng():
    return np.random.default_rng(5)


def get_subfragment(fragment, name):
    return next(child for child, child_name, _ in fragment.subfragments if child_name == name)


@pytest.mark.parametrize(("seed", "lanes"), [(0, 1), (1, 2), (8, 4), (9, 1), (17, 2)])
def test_table_faults_match_memory_writes(seed, lanes):
    spec = make_mixed_spec(seed, HYPOTHESIS_COUNT, lanes)
    inputs = make_random_inputs(spec, 30)
    faulty = flip_table_bits(spec, FLIP_RATE, make_rng())

    async def write_faulty_tables(ctx, core, domain, fragment):
        for sensor, term in spec.summation.addends:
            faulty_term = faulty.prior if sensor is None else faulty.terms[sensor]
            unit = get_subfragment(get_subfragment(fragment, "core"), "prior" if sensor is None else f"term{sensor}")
            memory = get_subfragment(unit, "rom")._data
            address = 0
            for code in range(term.count) if isinstance(term, TableTerm) else [...]:
                for group in range(spec.beats):
                    word, offset = 0, 0
                    for hypothesis in range(group * lanes, (group + 1) * lanes):
                        for name, width in term.stored_widths.items():
                            word |= int(getattr(faulty_term, name)[code, hypothesis]) << offset
                            offset += width
                    ctx.set(memory[address], word)
                    address += 1

    expected = to_lists(simulate_faulty(spec, inputs, "tables", FLIP_RATE, make_rng()))
    assert simulate_core(spec, inputs, setup=write_faulty_tables)[0] == expected != to_lists(spec.simulate(inputs))


@pytest.mark.parametrize("site", ["sums", "results"])
@pytest.mark.parametrize(("seed", "lanes"), [(0, 1), (1, 2), (3, 8)])
def test_score_faults_match_signal_flips(site, seed, lanes):
    spec = make_mixed_spec(seed, HYPOTHESIS_COUNT, lanes)
    inputs = make_random_inputs(spec, 20)
    zeros = np.zeros((20, HYPOTHESIS_COUNT), np.int64)
    masks = flip_bits(zeros, spec.value_width, FLIP_RATE, make_rng()).reshape(-1, lanes)

    class FaultyCore(LogCore):
        def flip_bits(self, m, values, stage):
            beat = Signal(16)
            m.d.sync += beat.eq(beat + Cat(self.busy, self.valid)[stage])
            return [value ^ Array(masks[:, lane].tolist())[beat] for lane, value in enumerate(values)]

        def build_scores(self, m, codes):
            scores = super().build_scores(m, codes)
            return self.flip_bits(m, scores, spec.sum_latency) if site == "sums" else scores

        def delay_scores(self, m, scores):
            values = super().delay_scores(m, scores)
            return self.flip_bits(m, values, -1) if site == "results" else values

    expected, clean = simulate_faulty(spec, inputs, site, FLIP_RATE, make_rng()), spec.simulate(inputs)
    assert simulate_core(spec, inputs, core=FaultyCore(spec))[0] == to_lists(expected) != to_lists(clean)
    assert (expected.best == clean.best).all() == (site == "results")


def test_bits_flip_independently_at_given_rate():
    bits = flip_bits(np.zeros(100_000, np.uint8), 5, 0.2, make_rng())[:, None] >> np.arange(8) & 1
    np.testing.assert_allclose(bits.mean(axis=0), [0.2] * 5 + [0] * 3, atol=0.005)
    np.testing.assert_allclose(np.corrcoef(bits[:, :5].T), np.eye(5), atol=0.015)


@pytest.mark.parametrize("site", SITES)
def test_zero_rate_matches_fault_free_simulation(site):
    spec = make_mixed_spec(1, HYPOTHESIS_COUNT, 1)
    inputs = make_random_inputs(spec, 20)
    assert to_lists(simulate_faulty(spec, inputs, site, 0, make_rng())) == to_lists(spec.simulate(inputs))


@pytest.mark.parametrize(("site", "rate", "message"), [("sum", 0.1, "'sums'"), ("sums", 2, "from 0 to 1")])
def test_invalid_site_or_rate_is_rejected(site, rate, message):
    spec = make_mixed_spec(1, HYPOTHESIS_COUNT, 1)
    with pytest.raises(InputError, match=message):
        simulate_faulty(spec, make_random_inputs(spec, 1), site, rate, make_rng())


def test_table_faults_affect_every_stored_field():
    spec = make_mixed_spec(1, HYPOTHESIS_COUNT, 1)
    faulty = flip_table_bits(spec, 1, make_rng())
    for clean, faulty_term in zip((spec.prior, *spec.terms), (faulty.prior, *faulty.terms), strict=True):
        assert clean.stored_widths
        for name, width in clean.stored_widths.items():
            assert (getattr(clean, name) ^ getattr(faulty_term, name) == 2**width - 1).all()
