import pytest
from support import run_cli, run_cli_json

import bm1gen
from bm1gen.analysis.fault_campaign import _compute_confidence_interval, sweep_flip_rates


@pytest.mark.parametrize("engine", ["paper", "bm1", "log"])
def test_only_nonzero_rate_degrades_accuracy_at_every_site(engine, tmp_path):
    arguments = ("faults", "boat", "--grid", 4, "--engine", engine, "--rates", "0,0.1", "--samples", 100)
    rows = run_cli_json(*arguments, "--plot", tmp_path / "f.png")["rows"]
    assert len(rows) == 6
    for fault_free, faulty in zip(rows[::2], rows[1::2], strict=True):
        assert fault_free["same_best"] == 1
        assert fault_free["mean_tv_low"] < fault_free["mean_tv"] < fault_free["mean_tv_high"] < faulty["mean_tv_low"]


def test_sweep_accepts_single_row():
    assert sweep_flip_rates(bm1gen.compile("weather"), [0.0], [["dark", 990]])[0]["mean_tv"] < 0.05


def test_confidence_interval_uses_student_t():
    # The standard error is 0.1 / sqrt(3), and t is 4.303 at two degrees of freedom.
    assert _compute_confidence_interval("x", [0.4, 0.5, 0.6])["x_high"] == pytest.approx(
        0.5 + 4.303 * 0.1 / 3**0.5, abs=1e-4
    )


def test_rate_above_one_is_rejected():
    assert "from 0 to 1" in run_cli("faults", "weather", "--rates", "2", ok=False).stderr
