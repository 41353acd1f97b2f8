"""bm1gen energy, and faults and simulate on a filter."""

import subprocess
import sys

import numpy as np
import pytest
from filter_models import make_chain_model
from support import ROOT, run_cli, run_cli_json

import bm1gen
from bm1gen.analysis.filter_plots import plot_llr

SMALL_FILTER_ARGUMENTS = "sticky", "--bits", 6, "--samples", 100_000


@pytest.mark.filterwarnings("ignore:.*misses the accuracy goal")
def test_energy_compares_and_writes_a_design(tmp_path):
    result = run_cli_json(
        "energy",
        *SMALL_FILTER_ARGUMENTS,
        "-o",
        tmp_path / "d",
        "--allocation",
        "water-filling",
        "--plot",
        tmp_path / "e.png",
    )
    uniform, water_filling, optimised = result["equal_energy"]
    assert [row["energy"] for row in result["equal_energy"]] == pytest.approx([15] * 3)
    assert (
        result["fault_free_error"]
        < optimised["predicted_error"]
        < water_filling["predicted_error"]
        < uniform["predicted_error"]
    )
    assert water_filling["gap_bound"] < min(uniform["gap_bound"], optimised["gap_bound"])
    assert 0 == pytest.approx(result["equal_error"][0]["saving"]) and result["equal_error"][2]["saving"] > 0.4
    for row in result["equal_energy"] + result["equal_error"]:
        assert row["error"] == pytest.approx(row["predicted_error"], abs=2 * row["error_margin"])
        assert row["gap"] == pytest.approx(row["predicted_gap"], abs=2 * row["gap_margin"])
    design = bm1gen.load_design(tmp_path / "d")
    np.testing.assert_allclose(design.spec.flips.rates, 0.5 * np.exp(-np.array(water_filling["energies"])), atol=1e-8)
    assert (
        design.fingerprint
        == result["fingerprint"]
        == bm1gen.compile("sticky", flip_rates=water_filling["rates"]).fingerprint
    )
    assert (tmp_path / "e.png").stat().st_size > 10_000
    # The written design is accepted as MODEL.
    assert (
        run_cli_json("energy", tmp_path / "d", "--error", 0.07, "--samples", 100)["equal_error"][2]["predicted_error"]
        <= 0.07
    )


def test_block_allocation_is_nonuniform_for_large_exponent():
    rows = run_cli_json("energy", *SMALL_FILTER_ARGUMENTS, "--exponent", 3, "--block", 2, "--energy", 0.1)[
        "equal_energy"
    ]
    assert np.sum(rows[1]["energies"], axis=1) == pytest.approx([1, 0])


def test_energy_text_output():
    text = run_cli("energy", *SMALL_FILTER_ARGUMENTS, "--error", 0.07).stdout
    assert "at a decision error of 0.07" in text and "water-filling" in text and "units a bit" not in text


@pytest.mark.parametrize("arguments", [("setup1",), ("sticky", "--energy", 0), ("sticky", "--energy", 500)])
def test_allocations_have_equal_error_in_degenerate_cases(arguments):
    rows = run_cli_json("energy", *arguments, "--bits", 5, "--samples", 1000)["equal_energy"]
    assert [row["predicted_error"] for row in rows] == pytest.approx([rows[0]["predicted_error"]] * 3, abs=1e-3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["boat"], "no transitions"),
        (["sticky", "--energy", 1, "--error", 0.1], "not both"),
        (["sticky", "--energy", -1], "at least 0"),
        (["sticky", "--energy", "nan"], "at least 0"),
        (["sticky", "--error", 0.01], "the fault-free error is"),
        (["sticky", "--error", 6], "between 0 and 1"),
        (["sticky", "--block", 0], "at least 1 step"),
        (["sticky", "--allocation", "uniform"], "give -o"),
        (["sticky", "--flip-rates", 0.1], "cannot apply"),
        (["sticky", "--samples", 10**9], "past the limit"),
    ],
)
def test_energy_rejects_invalid_arguments(arguments, message):
    assert message in run_cli("energy", "--samples", 100, *arguments, ok=False).stderr


def test_fault_gap_is_within_bounds(tmp_path):
    rows = run_cli_json("faults", *SMALL_FILTER_ARGUMENTS, "--rates", "0,0.01,0.2", "--plot", tmp_path / "f.png")[
        "rows"
    ]
    assert [row["rate"] for row in rows] == [0, 0.01, 0.2]
    assert rows[0]["gap"] < rows[1]["gap"] < rows[2]["gap"] and rows[0]["disagreement"] < rows[2]["disagreement"]
    for row in rows:
        assert 0 < row["lower_bound"] < row["gap"] < row["upper_bound"]
        assert row["error"] == pytest.approx(row["predicted_error"], abs=2 * row["error_margin"])
        assert 0.002 < row["error_margin"] < 0.008
    assert (tmp_path / "f.png").stat().st_size > 10_000


def test_faults_on_data_with_no_bound(tmp_path):
    bm1gen.save(make_chain_model(0, 0.1), tmp_path / "m.toml")
    (tmp_path / "x.csv").write_text("x\n" + "1\n1\n0\n" * 20)
    rows = run_cli_json("faults", tmp_path / "m.toml", tmp_path / "x.csv", "--bits", 12, "--plot", tmp_path / "f.svg")[
        "rows"
    ]
    assert all(row["upper_bound"] is None and "error" not in row for row in rows)
    assert rows[0]["gap"] < 0.1 < rows[-1]["gap"]


def test_llr_plot_shows_exact_and_hardware(tmp_path):
    model = bm1gen.Model(["$x_", "$^"], bm1gen.load("sticky").sensors, transition=[[0.9, 0.1], [0.1, 0.9]])
    figure = plot_llr(bm1gen.compile(model).run([1, 0]), [1, 0])
    figure.savefig(tmp_path / "labels.png")
    exact, hardware = (line.get_ydata() for line in figure.axes[0].lines[1:])
    assert exact == pytest.approx(np.log([4, 0.74 / 0.26 / 4])) and hardware == pytest.approx(exact, abs=0.04)
    run_cli("simulate", "sticky", "--plot", tmp_path / "s.png")
    assert (tmp_path / "s.png").stat().st_size > 10_000


def test_figure1_script(tmp_path):
    arguments = [ROOT / "sim" / "llr_figure1.py", "--steps", "2000", "--trials", "3", "-o", tmp_path / "1.png"]
    stdout = subprocess.run([sys.executable, *arguments], check=True, capture_output=True, encoding="utf-8").stdout
    assert "A* 7.6230" in stdout and (tmp_path / "1.png").exists()
