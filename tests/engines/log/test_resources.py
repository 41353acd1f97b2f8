"""The estimate against synthesis."""

import pytest

import bm1gen
from bm1gen.fpga.measure import measure_core


@pytest.mark.parametrize(("grid", "options"), [(8, {"bits": 5, "lanes": 4}), (8, {}), (32, {})])
def test_the_estimate_is_near_synthesis(grid, options):
    design = bm1gen.compile(bm1gen.load("boat", grid=grid), engine="log", **options)
    measured = measure_core(design.spec, route=False)
    assert design.estimate["luts"] == pytest.approx(measured.luts, rel=0.1)
    assert design.estimate["block_rams"] >= measured.block_rams
    assert design.estimate["multipliers"] == measured.multipliers
