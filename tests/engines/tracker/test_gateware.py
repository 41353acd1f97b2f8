"""The tracker's gateware and its Verilog against the fast simulator, under stalls."""

import numpy as np
import pytest
from msgspec.structs import replace
from support import requires_icarus
from tracker_models import DESIGNS, get_tracker_design

from bm1gen.blocks.spec import Inputs
from bm1gen.rtl.backends import assert_equal_to_simulator

pytestmark = pytest.mark.filterwarnings("ignore::bm1gen.errors.Bm1genWarning")


def make_stress_inputs(design, steps):
    """Return samples with restarts, and a fraction of the codes replaced by arbitrary port values."""
    rng, spec = np.random.default_rng(1), design.spec
    codes = design.encode(design.model.sample(steps, seed=2)[0])[0].codes
    odd = rng.integers(1 << np.array(spec.code_widths), size=codes.shape)
    ends = np.array([scale.count - 1 for scale in spec.scales]) + rng.integers(2, size=codes.shape)
    picks = rng.choice(3, codes.shape, p=[0.7, 0.2, 0.1])
    picks[16:60] = 0  # long enough for a flag to expire
    codes = np.choose(picks, [codes, odd, ends])
    codes[2] = [scale.count - 1 for scale in spec.scales]
    return Inputs(codes.astype(np.int32), np.isin(np.arange(steps), [3, 9, 10, 70, 100]))


@requires_icarus
@pytest.mark.parametrize("kind", DESIGNS)
def test_verilog_matches_simulator(kind):
    design = get_tracker_design(kind)
    inputs = make_stress_inputs(design, 56 if design.model.grid else 150)
    assert_equal_to_simulator(design.spec, inputs, "icarus", stalls=True)


@pytest.mark.parametrize("kind", ["uneven", "faulty", "walled", "rover"])
def test_gateware_matches_simulator(kind):
    design = get_tracker_design(kind)
    assert_equal_to_simulator(design.spec, make_stress_inputs(design, 5), "amaranth", stalls=True)


@requires_icarus
@pytest.mark.parametrize("kind", ["dense", "plane, folded"])
def test_verilog_flags_long_dropout(kind):
    design = get_tracker_design(kind)
    spec = replace(design.spec, dropout_limit=5, hold_rounds=3)
    X = design.model.sample(30, seed=0)[0]
    X[2:7, : len(design.model.evidence)] = X[8:16, : len(design.model.evidence)] = X[17, 0] = np.nan
    inputs = design.encode(X)[0]
    last_flagged = 18 if len(design.model.evidence) > 1 else 19
    assert np.flatnonzero(spec.simulate(inputs).status).tolist() == list(range(13, last_flagged + 1))
    assert_equal_to_simulator(spec, inputs, "icarus", stalls=True)
