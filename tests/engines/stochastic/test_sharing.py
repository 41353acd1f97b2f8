"""Stream sharing and readout lanes, as selected by the compiler."""

import numpy as np
import pytest
from engines.stochastic.specs import make_random_spec
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from support import make_random_inputs

import bm1gen
from bm1gen.engines.stochastic.sharing import StreamSharing
from bm1gen.errors import InputError
from bm1gen.fpga.board import load_board
from bm1gen.fpga.estimate import find_capacity_violation

pytestmark = pytest.mark.filterwarnings("ignore::bm1gen.errors.Bm1genWarning")


@settings(max_examples=20)
@given(st.integers(0, 9999))
def test_merging_identical_rows_preserves_counts(seed):
    spec = make_random_spec(seed, rows=40, bits=2, sensors=3)
    merged, inputs = StreamSharing(spec).build_machine(), make_random_inputs(spec, 8)
    assert merged.cell_count <= spec.cell_count
    assert (merged.simulate(inputs).values == spec.simulate(inputs).values).all()


@settings(max_examples=20)
@given(st.integers(0, 9999), st.integers(1, 12))
def test_zero_probability_row_never_fires_on_shared_stream(seed, streams):
    spec = make_random_spec(seed, rows=40, sensors=3)
    shared = StreamSharing(spec).build_machine([streams] * 3)
    for column, table in enumerate(shared.tables[:3]):
        zero_mask = spec.zero_probability_mask.get(column, np.zeros((len(table), 40), bool))
        assert not table[:, shared.taps[column]][zero_mask].any()
        assert table.shape[1] <= max(streams, len(np.unique(zero_mask, axis=1).T))


def test_similar_rows_share_stream_in_any_order():
    rng = np.random.default_rng(0)
    clusters = rng.permutation(np.arange(60) % 3)
    sensor = bm1gen.Gaussian("s", 4.0 * clusters + rng.uniform(-0.05, 0.05, 60), 1)
    spec = bm1gen.compile(bm1gen.Model([f"h{row}" for row in range(60)], [sensor]), engine="bm1", streams=3).spec
    assert len(set(zip(spec.taps[0].tolist(), clusters.tolist(), strict=True))) == spec.tables[0].shape[1] == 3


def test_boat_model_fits_ulx3s_25f():
    design = bm1gen.compile("boat")
    assert (design.engine, design.meets_goal) == ("bm1", True)
    assert find_capacity_violation(design.spec, load_board("ulx3s-25f")) is None


def test_paper_preset_has_no_sharing_or_lanes():
    spec = bm1gen.compile(bm1gen.load("boat", grid=8), engine="paper", cycles=100).spec
    assert (spec.cell_count, spec.lanes) == (6 * 64, 1)


def test_lanes_shorten_readout_and_preserve_counts():
    model = bm1gen.load("boat", grid=8)
    X = model.sample(20, seed=1)[0]
    single_lane, eight_lanes = (bm1gen.compile(model, cycles=500, lanes=lanes).run(X) for lanes in (1, 8))
    assert (single_lane.counts == eight_lanes.counts).all()
    assert set(single_lane.cycles - eight_lanes.cycles) == {64 - (64 // 8 + 3)}  # three levels compare eight lanes


def test_invalid_taps_and_lanes_are_rejected():
    spec = make_random_spec(0, shared=True)
    with pytest.raises(InputError, match="must tap one"):
        replace(spec, taps=tuple(tap + 5 for tap in spec.taps))
    with pytest.raises(InputError, match="1 to 64 counts at once, not 65"):
        bm1gen.compile("weather", engine="bm1", lanes=65)
