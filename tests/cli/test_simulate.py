import csv
import json
import subprocess
import sys

import pandas as pd
import pytest
from matplotlib.image import imread
from support import ROOT, run_cli, run_cli_json

import bm1gen
from bm1gen.cli import COMMANDS


def read_csv_rows(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines(keepends=True)))


def test_boat_position_matches_paper():
    result = run_cli_json("simulate", "boat", "--grid", 8)
    assert (result["x"], result["y"], result["status"]) == ([32], [32], ["ok"])
    assert result["proba"][0][36] == pytest.approx(result["counts"][0][36] / sum(result["counts"][0]))


def test_example_readings_match_exact_inference(tmp_path):
    model, data = ROOT / "examples/beacons.toml", ROOT / "examples/beacons.csv"
    run_cli("simulate", model, data, "--grid", 9, "-o", tmp_path / "out.csv")
    exact = bm1gen.load(model, grid=9)
    means = exact.predict_proba([list(map(float, row.values())) for row in read_csv_rows(data)]) @ exact.grid.points
    actual = [[float(row["mean_x"]), float(row["mean_y"])] for row in read_csv_rows(tmp_path / "out.csv")]
    assert abs(means - actual).mean() < 0.05


def test_csv_escapes_labels_and_leaves_missing_answers_empty(tmp_path):
    tables = [bm1gen.Table(name, [[1, 0], [0, 1]]) for name in "st"]
    bm1gen.save(bm1gen.Model(["=1+1", 'a,"b"\né'], tables), tmp_path / "m.toml")
    (tmp_path / "in.csv").write_text("s,t\n0,0\n1,1\n0,1\n")
    result = run_cli("simulate", tmp_path / "m.toml", tmp_path / "in.csv", "-o", tmp_path / "out.csv", "--json")
    actual = [(row["best"], row["status"], row["p_=1+1"]) for row in read_csv_rows(tmp_path / "out.csv")]
    assert actual == [("'=1+1", "ok", "1"), ('a,"b"\né', "ok", "0"), ("", "impossible", "")]
    assert json.loads(result.stdout)["proba"][2] == [None, None]
    assert result.stderr.count("warning: 1 of 3 rows have no answer") == 1


def test_clipped_readings_are_reported(tmp_path):
    (tmp_path / "in.csv").write_text("sky,pressure\ndark,990\ndrak,990\ndark,99000\ndrk,990\n")
    lines = run_cli("simulate", "weather", tmp_path / "in.csv").stdout.splitlines()
    assert "  'sky': 2 of an unseen category, first 'drak' in observation 2" in lines
    assert "  'pressure': 1 out of range, first 99000.0 in observation 3" in lines


@pytest.mark.parametrize("name", ["weather", "sticky"])
def test_multi_batch_file_matches_python_api(name, tmp_path, monkeypatch):
    monkeypatch.setattr("bm1gen.cli.answers._BATCH_VALUES", 20)
    design = bm1gen.compile(name)
    X, _ = design.model.sample(45, seed=2)
    pd.DataFrame(X, columns=design.model.inputs).to_csv(tmp_path / "in.csv", index=False)
    result = run_cli_json("simulate", name, tmp_path / "in.csv", "-o", tmp_path / "out.csv")
    proba = design.predict_proba(X)
    assert pd.read_csv(tmp_path / "out.csv").filter(regex="^p_").to_numpy() == pytest.approx(proba, rel=1e-6)
    distance = abs(proba - design.model.predict_proba(X)).sum(axis=1) / 2
    assert result["against_exact"]["mean_tv"] == pytest.approx(distance.mean(), abs=1e-8)


@pytest.mark.parametrize("arguments", [["boat", "--grid", "5x3"], ["weather"], ["sticky"]])
def test_plots_are_drawn(arguments, tmp_path):
    run_cli("simulate", *arguments, "--plot", tmp_path / "p.png")
    pixels = imread(tmp_path / "p.png")[..., :3]
    assert (pixels.max(axis=2) - pixels.min(axis=2) > 0.2).mean() > 0.005


@pytest.mark.parametrize("option", ["-o", "--vcd", "--plot"])
@pytest.mark.parametrize("name", ["in.csv", "m.toml", "link"])
def test_no_input_is_overwritten(option, name, tmp_path):
    bm1gen.save(bm1gen.load("weather"), tmp_path / "m.toml")
    (tmp_path / "in.csv").write_text("sky,pressure\ndark,990\n")
    (tmp_path / "link").symlink_to(tmp_path / "in.csv")
    before = (tmp_path / name).read_bytes()
    assert (
        "is an input"
        in run_cli("simulate", tmp_path / "m.toml", tmp_path / "in.csv", option, tmp_path / name, ok=False).stderr
    )
    assert (tmp_path / name).read_bytes() == before


def test_json_error_is_single_object():
    assert "neither a file" in json.loads(run_cli("simulate", "nothing", "--json", ok=False).stdout)["error"]


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_takes_json(command):
    assert "--json" in run_cli(command, "--help").stdout


def test_help_imports_no_slow_library():
    process = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "bm1gen", "--help"], capture_output=True, text=True
    )
    assert all(command in process.stdout for command in COMMANDS)
    assert not {"numpy", "amaranth", "numba"} & {line.split("|")[-1].strip() for line in process.stderr.splitlines()}


def test_public_names_exist_and_are_documented():
    manual = (ROOT / "docs/python.md").read_text()
    for name in bm1gen.__all__:
        assert getattr(bm1gen, name).__doc__, name
        assert f"`{name}" in manual, name


def test_coordinates_far_from_the_origin_are_exact(tmp_path):
    grid = bm1gen.Grid(bm1gen.Levels(500_000.125, 0.25, 2), bm1gen.Levels(5_300_000.125, 0.25, 2))
    model = bm1gen.Model(grid, [bm1gen.Table("s", [[0.1, 0.9], [0.2, 0.8], [0.3, 0.7], [0.9, 0.1]])])
    design = bm1gen.compile(model, engine="log")
    (tmp_path / "in.csv").write_text("s\n0\n1\n")
    result = run_cli("simulate", design.write(tmp_path / "design"), tmp_path / "in.csv", "-o", tmp_path / "out.csv")
    rows, run = read_csv_rows(tmp_path / "out.csv"), design.run([[0], [1]])
    assert [(row["x"], row["y"]) for row in rows] == [("500000.375", "5300000.375"), ("500000.125", "5300000.125")]
    assert [[float(row["mean_x"]), float(row["mean_y"])] for row in rows] == run.mean.tolist()
    assert [[float(row[f"p_{index}"]) for index in range(4)] for row in rows] == run.proba.tolist()
    assert "5300000.375" in result.stdout


@pytest.mark.parametrize("delimiter", ";\t |")
def test_label_containing_delimiter_is_quoted(delimiter, tmp_path):
    label = f"a{delimiter}=1+1"
    bm1gen.save(
        bm1gen.Model([label, "b"], [bm1gen.Table("s", [[0.9, 0.1], [0.1, 0.9]])], example=(0,)), tmp_path / "m.toml"
    )
    run_cli("simulate", tmp_path / "m.toml", "--engine", "log", "-o", tmp_path / "out.csv")
    header, row = (tmp_path / "out.csv").read_text().splitlines()
    assert f',"p_{label}",' in header and row.startswith(f'"{label}",')
