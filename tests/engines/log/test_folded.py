"""Folded cores: against exact inference, against their own gateware, and on boards."""

import subprocess

import numpy as np
import pytest
from support import assert_gateware_equal, make_random_inputs, make_random_model, requires_icarus, run_cli

import bm1gen
from bm1gen.blocks.beats import Beats
from bm1gen.blocks.spec import Inputs, Status
from bm1gen.engines.log.faults import simulate_faulty
from bm1gen.engines.log.folding import build_folded_spec
from bm1gen.fpga.board import load_board
from bm1gen.fpga.estimate import find_capacity_violation
from bm1gen.rtl.backends import run_backend

pytestmark = pytest.mark.filterwarnings("ignore::bm1gen.errors.Bm1genWarning")

STEP = 1 / 64


def make_mixed_model(seed, hypothesis_count, kinds="tgac"):
    """Return a model of tables, binary tables, Gaussians, angles and counts. Odd seeds add zero probabilities."""
    rng = np.random.default_rng(seed)

    def sample_logs(*shape):
        logs = rng.normal(0, 2, shape)
        return np.where((rng.random(shape) < 0.1 * (seed % 2)) & (logs < logs.max(axis=-1)[..., None]), -np.inf, logs)

    def sample_levels():
        return bm1gen.Levels(0, 0.5, int(rng.integers(2, 20)))

    def make_angle_sensor(name):
        angle_count = int(rng.choice([16, 18]))
        angle_scale = bm1gen.Levels(0, 360 / angle_count, angle_count, wrap=True)
        return bm1gen.Gaussian(name, rng.uniform(0, 360, hypothesis_count), [30], 360, scale=angle_scale)

    factories = {
        "t": lambda name: bm1gen.Table.from_logs(name, sample_logs(hypothesis_count, int(rng.integers(1, 7)))),
        "b": lambda name: bm1gen.Table.from_logs(name, rng.normal(0, 1, (hypothesis_count, 2))),
        "g": lambda name: bm1gen.Gaussian(
            name, rng.uniform(-2, 9, hypothesis_count), rng.uniform(0.5, 3, hypothesis_count), scale=sample_levels()
        ),
        "a": make_angle_sensor,
        "c": lambda name: bm1gen.Count(
            name, sample_logs(hypothesis_count), np.ones(hypothesis_count), scale=sample_levels()
        ),
    }
    sensors = [factories[kind](f"s{index}") for index, kind in enumerate(rng.permutation(list(kinds * 3)))]
    return bm1gen.Model(list(range(hypothesis_count)), sensors, prior=np.exp(sample_logs(hypothesis_count)))


def make_folded_spec(model, lanes=1, **options):
    return build_folded_spec(model, tuple(sensor.scale for sensor in model.sensors), STEP, lanes, **options)


CASES = [(0, 3, 1, "tgac"), (1, 5, 2, "tgac"), (2, 2, 2, "c"), (3, 2, 1, "tc"), (4, 2, 2, "b"), (5, 19, 1, "bc")]
CASES += [(6, 35, 2, "g"), (7, 1, 1, "t"), (8, 4, 4, "a")]


@pytest.mark.parametrize(("seed", "hypothesis_count", "lanes", "kinds"), CASES)
def test_score_error_is_within_bound(seed, hypothesis_count, lanes, kinds):
    model = make_mixed_model(seed, hypothesis_count, kinds)
    spec = make_folded_spec(model, lanes)
    inputs = make_random_inputs(spec, 500, seed)
    X = {
        sensor.name: np.append(sensor.scale.values, np.nan)[codes.clip(max=sensor.scale.count)]
        for sensor, codes in zip(model.sensors, inputs.codes.T, strict=True)
    }
    exact, answers = model.predict_log_proba(X), spec.simulate(inputs)
    np.testing.assert_array_equal(answers.values == spec.impossible_score, ~np.isfinite(exact))
    errors = np.ma.masked_invalid(answers.values * STEP + exact)
    assert (
        np.ma.ptp(errors, axis=1).max()
        <= 2 * spec.fold.bound_error(list(zip(model.sensors, spec.scales, strict=True)), STEP)
        < 8
    )
    assert np.nanmean(abs(spec.compute_posterior(answers) - np.exp(exact)).sum(axis=1)) / 2 < STEP
    assert Status.UNRESOLVED not in answers.status


@pytest.mark.parametrize(("seed", "hypothesis_count", "lanes", "kinds"), CASES)
def test_gateware_matches_simulator(seed, hypothesis_count, lanes, kinds):
    spec = make_folded_spec(make_mixed_model(seed, hypothesis_count, kinds), lanes)
    inputs = make_random_inputs(spec, 60 // hypothesis_count + 3, seed)
    inputs.codes[1] = spec.default_codes
    assert_gateware_equal(spec, inputs)


@requires_icarus
@pytest.mark.parametrize("options", [{}, {"bits": 7}, {"lean": True}])
def test_verilog_matches_simulator(options):
    spec = make_folded_spec(make_mixed_model(1, 18, "bgac"), **options)
    inputs = make_random_inputs(spec, 40)
    assert (Status.UNRESOLVED in spec.simulate(inputs).status) == bool(options)
    assert_gateware_equal(spec, inputs, "icarus")


def run_beats(spec, *observations):
    sensors, codes = np.array([beat for beats in observations for beat in beats], dtype=np.int32).T.copy()
    beats = Beats(np.cumsum([0, *map(len, observations)]), sensors, codes, spec.default_codes)
    inputs = Inputs(beats, np.zeros(len(beats), dtype=bool))
    return run_backend(spec, inputs, "amaranth"), spec.simulate(inputs)


def test_reordered_repeated_and_unknown_sensor_beats():
    sensors = [bm1gen.Count(name, [0, -1.5], [1, 1], scale=bm1gen.Levels(0, 1, 7)) for name in "abcde"]
    spec = make_folded_spec(bm1gen.Model(["u", "v"], sensors), 2)
    ordered, swapped = [(0, 2), (3, 1)], [(3, 1), (0, 2)]
    repeated, unknown = [(0, 1), (3, 1), (0, 1)], [(5, 3), (7, 1)]
    actual, expected = run_beats(spec, ordered, swapped, repeated, ordered + unknown, unknown, [(1, 6)] * 9, ordered)
    np.testing.assert_array_equal(actual.values, expected.values)
    assert (np.diff(actual.values)[[0, 1, 2, 3, 4, 6], 0] * STEP).tolist() == [4.5, 4.5, 4.5, 4.5, 0, 4.5]
    assert actual.status.tolist() == expected.status.tolist() == [0] * 5 + [Status.UNRESOLVED, 0]
    for repeats in 15, 17, 30:  # some of these sums wrap back into range
        assert run_beats(spec, [(1, 6)] * repeats)[0].status.tolist() == [Status.UNRESOLVED]


def test_lean_table_flags_missing_reading_and_halves_memory():
    model = make_mixed_model(0, 4, "bb")
    full, lean = make_folded_spec(model), make_folded_spec(model, lean=True)
    inputs = Inputs(np.array([[0, 1, 0, 1, 1, 0], [0, 1, 2, 1, 1, 0]]), np.zeros(2, dtype=bool))
    assert lean.simulate(inputs).status.tolist() == [Status.OK, Status.UNRESOLVED]
    np.testing.assert_array_equal(lean.simulate(inputs).values[0], full.simulate(inputs).values[0])
    assert 2 * lean.fold.banks[0].cost.size == full.fold.banks[0].cost.size


@requires_icarus
def test_folded_design_round_trips_and_passes_testbench(tmp_path):
    model = make_random_model(3, rows=4, sensors=9, zeros=0.2, continuous=True)
    bm1gen.save(model, tmp_path / "m.toml")
    run_cli("generate", tmp_path / "m.toml", "--fold", "-o", tmp_path / "out", "--name", "top")
    design, X = bm1gen.load_design(tmp_path / "out"), model.sample(300, seed=5)[0]
    assert design.meets_goal and design.fingerprint == bm1gen.compile(model, fold=True).fingerprint
    assert abs(design.predict_proba(X) - model.predict_proba(X)).sum(axis=1).mean() / 2 < 0.01
    assert 'in_sensor = 8 is "s8"' in (tmp_path / "out/top.v").read_text()
    subprocess.run(["iverilog", "-o", "tb", "top_tb.v", "top.v"], cwd=tmp_path / "out", check=True)
    assert "PASS" in subprocess.run(["vvp", "tb"], cwd=tmp_path / "out", capture_output=True, text=True).stdout


def test_design_is_folded_only_if_parallel_exceeds_board(caplog):
    rng = np.random.default_rng(0)
    sensors = [bm1gen.Gaussian(f"s{i}", rng.normal(0, 0.3, 4), rng.uniform(1, 2, 4)) for i in range(60)]
    model = bm1gen.Model(list("abcd"), sensors)
    design = bm1gen.compile(model, board="icebreaker")
    assert design.spec.interface.takes_beats and design.meets_goal
    assert find_capacity_violation(design.spec, load_board("icebreaker")) is None
    assert not bm1gen.compile("weather", board="icebreaker").spec.interface.takes_beats
    with caplog.at_level("INFO", "bm1gen"):
        assert not bm1gen.compile(model).spec.interface.takes_beats
    assert "with --fold it would be about" in caplog.text


@pytest.mark.parametrize("site", ["tables", "sums", "results"])
def test_faults_affect_folded_core(site):
    spec = make_folded_spec(make_mixed_model(0, 3))
    inputs, rng = make_random_inputs(spec, 50), np.random.default_rng(0)
    clean = spec.simulate(inputs).values
    np.testing.assert_array_equal(simulate_faulty(spec, inputs, site, 0, rng).values, clean)
    assert (simulate_faulty(spec, inputs, site, 0.05, rng).values != clean).any()
