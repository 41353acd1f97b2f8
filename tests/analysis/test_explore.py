import json
import shlex

import pytest
from support import make_random_model, run_cli, run_cli_json

import bm1gen
from bm1gen.analysis import explore
from bm1gen.analysis.explore import Point, find_best_point, find_pareto_front
from bm1gen.engines.options import Options


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(explore, "get_cache_directory", lambda kind: tmp_path)


def make_point(tv, size, cycles, fits=True):
    return Point(Options(), tv, tv <= 0.05, fits, size, cycles)


def test_the_front_and_best_point_exclude_dominated_points():
    coarse, small, fast, accurate = (
        make_point(0.2, 10, 10),
        make_point(0.04, 20, 100),
        make_point(0.04, 100, 10),
        make_point(0.01, 500, 500),
    )
    points = [accurate, make_point(0.04, 100, 100), small, make_point(0.01, 1, 1, fits=False), fast, coarse]
    assert find_pareto_front(points) == [coarse, fast, small, accurate]
    assert find_best_point(points) == fast
    assert find_best_point([coarse]) is None


def test_printed_command_generates_best_design(tmp_path):
    result = run_cli_json("explore", "boat", "--grid", 2, "--jobs", 1, "--plot", tmp_path / "front.png")
    tried_options = " ".join(row["options"] for row in result["points"])
    assert all(
        option in tried_options for option in ("paper", "bm1", "log", "comparator", "mt19937", "--bits", "--lanes")
    )
    generated = run_cli_json(*shlex.split(result["command"])[1:], "-o", tmp_path / "best")
    assert generated["accuracy"]["mean_tv"] == result["best"]["mean_tv"] <= 0.05
    assert generated["estimate"]["luts"] == result["best"]["luts"]


def test_cached_points_survive_interrupt(monkeypatch):
    arguments = "explore", "weather", "--engine", "log", "--jobs", 1
    evaluate_point, evaluated = explore._evaluate_point, []

    def evaluate_with_interrupt(cache_key, search, *rest):
        evaluated.append(search)
        if len(evaluated) == 4:
            raise KeyboardInterrupt
        return evaluate_point(cache_key, search, *rest)

    monkeypatch.setattr(explore, "_evaluate_point", evaluate_with_interrupt)
    run_cli(*arguments, ok=False)
    result = run_cli_json(*arguments)
    assert len(evaluated) == len(result["points"]) + 1 == 13


def test_infeasible_engine_is_skipped_with_message(tmp_path):
    bm1gen.save(make_random_model(0, rows=2, sensors=200), tmp_path / "m.toml")
    result = run_cli("explore", tmp_path / "m.toml", "--bits", 8, "--jobs", 1, "--json")
    assert "leaving out bm1" in result.stderr
    assert all("--engine log" in row["options"] for row in json.loads(result.stdout)["points"])


@pytest.mark.slow
def test_board_capacity_limits_front():
    result = run_cli_json("explore", "boat", "--grid", 8, "--engine", "log", "--board", "icestick", "--jobs", 1)
    assert not all(row["fits"] for row in result["points"])
    assert all(row["luts"] < 1280 for row in result["front"])


def test_synthesize_measures_front():
    result = run_cli_json(
        "explore", "weather", "--engine", "log", "--bits", 6, "--lanes", 1, "--synthesize", "--jobs", 1
    )
    best = result["best"]
    assert best["fmax_mhz"] > 50
    assert best["microseconds"] == pytest.approx(best["cycles"] / best["fmax_mhz"])
