"""The sliced machine and the filter: the simulator against a reference model, and the gateware against both."""

import numpy as np
import pytest
from engines.stochastic.specs import compute_cell_bits, make_random_spec
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from support import assert_gateware_equal, make_random_inputs, requires_icarus

from bm1gen.blocks.generators import GENERATORS
from bm1gen.engines.stochastic.faults import SITES, simulate_faulty
from bm1gen.engines.stochastic.regeneration import AxisMotion, Filtering, Slicing
from bm1gen.engines.stochastic.stop import StopRule
from bm1gen.errors import InputError


def make_sliced_spec(seed, rows=3, sensors=5, columns=2, rng="sobol", bits=6, length=64, **options):
    random, columns, stop = np.random.default_rng(seed), min(columns, sensors), StopRule(length, min_count=1 + seed % 3)
    base_spec, mantissa_limit = (
        make_random_spec(2 * seed, rows, sensors, bits=bits, stop=stop, **options),
        1 << min(bits, 8),
    )
    slicing = Slicing(
        columns,
        random.integers(mantissa_limit // 2, mantissa_limit, rows, np.uint16),
        random.integers(0, 5, rows, np.uint16),
    )
    slicing = replace(slicing, passes=1 + seed // 2 % 3)
    return replace(base_spec, slicing=slicing, generator=GENERATORS[rng].from_seed(columns + 1, bits, length, seed))


def make_filter_spec(seed, shape=(3, 4), rng="sobol", bits=6, stop=None, **options):
    random, stop = np.random.default_rng(seed), stop or StopRule(192, (30, 12, 4))
    base_spec, axes = make_random_spec(seed, shape[0] * shape[1], 2, bits=bits, stop=stop, **options), []
    for index, count in enumerate(shape):
        control = index if base_spec.scales[index].count > 3 else None
        size = 1 if control is None else base_spec.scales[index].count + 1, random.integers(1, 5)
        bounds = np.sort(random.integers(0, 1 << bits, size, np.uint16))
        bounds[:, -1] = (1 << bits) - 1
        axes.append(AxisMotion(count, -int(random.integers(size[1])), bounds, control))
    generator = GENERATORS[rng].from_seed(len(base_spec.tables) + 3, bits, stop.max_cycles, seed)
    return replace(base_spec, filtering=Filtering(tuple(axes), seed % 3, seed % 2, seed // 2 % 3), generator=generator)


common_strategies = {
    "seed": st.integers(0, 9999),
    "rng": st.sampled_from(list(GENERATORS)),
    "cell": st.sampled_from(["bitplane", "comparator"]),
    "counter": st.sampled_from(["lfsr", "binary"]),
    "bits": st.sampled_from([2, 5, 9, 13]),
}
sliced_specs = st.builds(
    make_sliced_spec,
    rows=st.sampled_from([1, 2, 3, 11]),
    sensors=st.integers(1, 5),
    columns=st.integers(1, 3),
    length=st.sampled_from([1, 2, 33, 70]),
    **common_strategies,
)
filter_specs = st.builds(
    make_filter_spec,
    shape=st.sampled_from([(1, 1), (1, 4), (3, 2), (3, 4)]),
    stop=st.sampled_from([None, StopRule(40, min_count=2)]),
    lanes=st.sampled_from([1, 5]),
    shared=st.booleans(),
    **common_strategies,
)


def is_impossible(spec, codes):
    masks = [mask[codes[index]] for index, mask in spec.zero_probability_mask.items() if codes[index] < len(mask)]
    return bool(masks) and np.any(masks, axis=0).all()


def compute_prior_bits(spec, values, word, bits):
    return compute_cell_bits("bitplane", bits, np.array(values), word >> (spec.bits - bits))


def simulate_sliced_reference(spec, codes):
    """Return the values and status of one observation, cycle by cycle. A weight is mantissa * 2 ** power."""
    bits, columns, rows = min(spec.bits, 8), spec.slicing.columns, spec.hypothesis_count
    mantissas, powers, low_count_rows = spec.slicing.mantissas.tolist(), -spec.slicing.exponents.astype(int), set()
    for first in [*range(0, len(codes), columns)] * spec.slicing.passes:
        counts = np.zeros(rows, int)
        for words in next(spec.generator.iter_chunks(spec.stop.max_cycles)).T.tolist():
            fired = compute_prior_bits(spec, mantissas, words[-1], bits)
            for word, table, code in zip(words[:-1], spec.tables[first:], codes[first:], strict=False):
                if code < len(table):
                    fired &= compute_cell_bits(spec.cell, spec.bits, table[code], word)
            counts += fired
        for row, count in enumerate(counts.tolist()):
            digits = f"{max(count, 1):b}"
            mantissas[row], powers[row] = int(digits.ljust(bits, "0")[:bits], 2), powers[row] + len(digits)
            if count < spec.stop.min_count:
                low_count_rows.add(row)
    gaps = powers.max() - powers
    unresolved = any(2.0 ** gaps[row] < 4 * max(rows - 1, 1) for row in low_count_rows)
    values = [int(mantissa * 2.0 ** (12 - bits - gap)) for mantissa, gap in zip(mantissas, gaps, strict=True)]
    return values, 3 if is_impossible(spec, codes) else 2 if unresolved else 0


def simulate_filter_reference(spec, inputs):
    """Yield the counts and status of each step, cycle by cycle."""
    (x, y), rule, bits, belief, hold_counter = spec.filtering.axes, spec.stop, min(spec.bits, 12), None, 0
    surprise = 0
    for codes, restart in zip(inputs.codes.tolist(), inputs.restart, strict=True):
        belief, hold_counter = (None, 0) if restart else (belief, hold_counter)
        history, likelihood_cycles, impossible, threshold_met = [], 0, is_impossible(spec, codes), False
        control_codes = [
            0 if axis.control is None else min(codes[axis.control], len(axis.bounds) - 1) for axis in (x, y)
        ]
        for words in next(spec.generator.iter_chunks(rule.max_cycles)).T.tolist():
            fired = np.ones(spec.hypothesis_count, bool)
            for index, (table, code) in enumerate(zip(spec.tables, [*codes, belief is not None], strict=False)):
                if code < len(table):
                    cell_outputs = compute_cell_bits(spec.cell, spec.bits, table[int(code)], words[index])
                    fired &= cell_outputs[spec.taps[index]] if spec.taps else cell_outputs
            likelihood_cycles += int(fired.any())
            if belief is not None:
                dx, dy = (
                    axis.min_offset
                    + compute_cell_bits("comparator", spec.bits, axis.bounds[control_code], word).argmax()
                    for axis, control_code, word in zip((x, y), control_codes, words[-2:], strict=True)
                )
                plane = np.pad(compute_prior_bits(spec, belief, words[-3], bits).reshape(x.count, y.count), 4)
                fired &= plane[4 - dx : 4 - dx + x.count, 4 - dy : 4 - dy + y.count].ravel()
            history.append(fired)
            if rule.thresholds and len(history) % 64 == 0:
                threshold_met = (
                    np.any(history[:-16], axis=1).sum() >= rule.thresholds[(len(history) // 64 - 1).bit_length()]
                )
                if threshold_met or impossible:
                    break
        counts = np.sum(history, axis=0).tolist()
        saturated = [
            axis.control is not None and control_code in (0, len(axis.bounds) - 2)
            for axis, control_code in zip((x, y), control_codes, strict=True)
        ]
        resolved = threshold_met if rule.thresholds else max(counts) >= rule.min_count
        excess = (
            likelihood_cycles.bit_length()
            - int(np.any(history, axis=1).sum()).bit_length()
            - spec.filtering.surprise_allowance
        )
        surprise = 0 if belief is None else max(0, surprise + excess)
        lost = (
            impossible
            or not resolved
            or (belief is not None and any(saturated))
            or surprise > spec.filtering.max_surprise
        )
        yield counts, 3 if impossible else 2 if lost or hold_counter else 0
        belief = None if lost else [int(count * 2.0 ** (bits - max(counts).bit_length())) for count in counts]
        hold_counter = spec.filtering.flag_hold_steps if lost else max(0, hold_counter - 1)


def get_values_and_statuses(answers):
    return list(zip(answers.values.tolist(), answers.status.tolist(), strict=True))


@settings(max_examples=40)
@given(sliced_specs)
def test_sliced_simulator_matches_reference(spec):
    inputs = make_random_inputs(spec, 4)
    assert get_values_and_statuses(spec.simulate(inputs)) == [
        simulate_sliced_reference(spec, row) for row in inputs.codes.tolist()
    ]


@settings(max_examples=25)
@given(filter_specs)
def test_filter_simulator_matches_reference(spec):
    inputs = make_random_inputs(spec, 8)
    assert get_values_and_statuses(spec.simulate(inputs)) == list(simulate_filter_reference(spec, inputs))


@settings(max_examples=15)
@given(sliced_specs, st.booleans())
def test_sliced_gateware_matches_simulator(spec, stalls):
    assert_gateware_equal(spec, make_random_inputs(spec, 3), "amaranth", stalls)


@settings(max_examples=12)
@given(filter_specs, st.booleans())
def test_filter_gateware_matches_simulator(spec, stalls):
    assert_gateware_equal(spec, make_random_inputs(spec, 6), "amaranth", stalls)


@requires_icarus
@pytest.mark.parametrize(
    "spec",
    [
        make_sliced_spec(4),
        make_sliced_spec(2, rng="external"),
        make_filter_spec(5),
        make_filter_spec(7, rng="external"),
    ],
)
def test_verilog_matches_simulator(spec):
    inputs = make_random_inputs(spec, 20)
    assert_gateware_equal(spec, inputs, "icarus", stalls=True)


def test_filter_keeps_state_between_calls():
    spec = make_filter_spec(1)
    inputs, step = make_random_inputs(spec, 12), spec.create_simulator()
    parts = [step(inputs.part(rows)).values for rows in (slice(5), slice(5, None))]
    assert (np.vstack(parts) == spec.simulate(inputs).values).all()


@pytest.mark.parametrize("site", SITES)
@pytest.mark.parametrize("spec", [make_sliced_spec(4), make_filter_spec(1)])
def test_fault_site_changes_values_only_at_nonzero_rate(spec, site):
    inputs = make_random_inputs(spec, 10)
    fault_free, faulty = (
        simulate_faulty(spec, inputs, site, rate, np.random.default_rng(0)).values for rate in (0, 0.1)
    )
    assert (fault_free == spec.simulate(inputs).values).all()
    assert (faulty != fault_free).any()


def test_invalid_specs_are_rejected():
    spec, filter_spec = make_sliced_spec(0), make_filter_spec(0)
    with pytest.raises(InputError, match="mantissa of 6 bits"):
        replace(spec, slicing=replace(spec.slicing, mantissas=spec.slicing.mantissas << 1))
    with pytest.raises(InputError, match="one lane"):
        replace(spec, lanes=2)
    x, y = filter_spec.filtering.axes
    with pytest.raises(InputError, match="rising bounds"):
        replace(filter_spec, filtering=replace(filter_spec.filtering, axes=(x, replace(y, bounds=y.bounds >> 1))))
