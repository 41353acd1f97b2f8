import random

import numpy as np
import pytest
from amaranth.sim import Simulator
from scipy.stats import qmc

from bm1gen.blocks.generators import GENERATORS, External, Lfsr, Mt19937, Sobol, Xsadd
from bm1gen.blocks.generators.lfsr import LENGTH
from bm1gen.blocks.generators.sobol import _compute_direction_numbers


def generate_words(generator, cycles):
    return next(generator.iter_chunks(cycles))


def test_xsadd_matches_published_outputs():
    published = [1823491521, 1658333335, 1467485721, 45623648, 3336175492]
    published += [2561136018, 181953608, 768231638, 3747468990, 633754442]
    assert generate_words(Xsadd(1, 32, (1234,)), 10)[0].tolist() == published
    assert generate_words(Xsadd(1, 8, (1234,)), 10)[0].tolist() == [word >> 24 for word in published]


def test_mt19937_matches_cpython_and_cpp_standard():
    actual = generate_words(Mt19937(1, 32, (5489,)), 10_000)[0].tolist()
    state = [5489]
    for index in range(1, 624):
        state.append((1812433253 * (state[-1] ^ state[-1] >> 30) + index) % 2**32)
    twister = random.Random()
    twister.setstate((3, (*state, 624), None))
    assert actual == [twister.getrandbits(32) for _ in actual]
    assert actual[-1] == 4123659995  # the C++ standard's check value


def test_lfsr_has_maximal_period():
    """The single-step transition matrix, extracted from the generator, has order exactly 2^63 - 1."""
    images = [generate_words(Lfsr(1, 1, np.array([1 << bit])), LENGTH + 1)[0, 1:] for bit in range(LENGTH)]
    step, period = np.array(images, dtype=np.int64), 2**LENGTH - 1

    def is_identity_after(count):
        result, square = np.eye(LENGTH, dtype=np.int64), step
        for bit in range(LENGTH):
            result, square = (result @ square % 2 if count >> bit & 1 else result), square @ square % 2
        return (result == np.eye(LENGTH)).all()

    assert period == 7 * 7 * 73 * 127 * 337 * 92737 * 649657
    assert is_identity_after(period)
    assert not any(is_identity_after(period // prime) for prime in (7, 73, 127, 337, 92737, 649657))


def test_lfsr_advances_one_word_per_cycle():
    state = np.array([0x1234_5678_9ABC_DEF1])
    bits = generate_words(Lfsr(1, 1, state), 800)[0].reshape(100, 8)
    assert (generate_words(Lfsr(1, 8, state), 100)[0] == bits @ (1 << np.arange(8))).all()


@pytest.mark.parametrize("name", ["xsadd", "lfsr", "mt19937"])
def test_columns_are_uniform_and_uncorrelated(name):
    count = 1 << 16
    sample = generate_words(GENERATORS[name].from_seed(7, 8, count, seed=3), count + 2).astype(float)
    correlation = np.corrcoef(np.vstack([sample[:, :-2], sample[:, 1:-1], sample[:, 2:]]))
    assert np.abs(correlation - np.eye(21)).max() < 4.5 / count**0.5
    assert np.mean((sample < 128).all(axis=0)) == pytest.approx(2**-7, rel=0.2)


def test_unscrambled_sobol_matches_scipy():
    unscrambled = Sobol(7, 30, np.zeros(7, np.uint32), _compute_direction_numbers(7, 10).astype(np.uint32))
    assert (generate_words(unscrambled, 1024).T == qmc.Sobol(7, scramble=False).random(1024) * 2**30).all()


@pytest.mark.parametrize("seed", range(3))
def test_scrambled_sobol_is_stratified(seed):
    sample = generate_words(Sobol.from_seed(6, 8, 4096, seed), 256)
    assert (np.sort(sample, axis=1) == np.arange(256)).all()
    assert len(set(zip(sample[0] >> 4, sample[1] >> 4, strict=True))) == 256
    assert sample[:, 0].any()


@pytest.mark.parametrize("name", GENERATORS)
def test_chunks_are_contiguous(name):
    generator = GENERATORS[name].from_seed(3, 8, 1024, seed=1)
    chunks = generator.iter_chunks(192)
    assert (np.hstack([next(chunks) for _ in range(5)]) == generate_words(generator, 960)).all()


@pytest.mark.parametrize("name", ["xsadd", "lfsr", "mt19937", "sobol"])
@pytest.mark.parametrize("bits", [3, 16])
def test_gateware_matches_model_after_each_restart(name, bits):
    generator = GENERATORS[name].from_seed(2, bits, 1400, seed=2)
    source = generator.build_source()

    async def run_testbench(context):
        for cycles in (1400, 5, 700):  # past two of MT19937's blocks
            context.set(source.run, 0)
            await context.tick().repeat(2)
            context.set(source.run, 1)
            for expected in generate_words(generator, cycles).T.tolist():
                assert list(context.get(source.words)) == expected
                await context.tick()

    simulator = Simulator(source)
    simulator.add_clock(1e-8)
    simulator.add_testbench(run_testbench)
    simulator.run()


@pytest.mark.parametrize("content", [bytes([0x12, 0x34, 0x56]), b"0001 0010\r\n0011 0100\r\n0101 0110\r\n1"])
def test_recording_parses_bytes_and_text(content):
    assert External.from_recording(2, 4, content).recording.tolist() == [[1, 3, 5], [2, 4, 6]]
