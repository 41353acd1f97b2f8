import numpy as np
import pytest
from msgspec.structs import replace
from support import make_random_model, run_cli

import bm1gen
from bm1gen.compiler.validation import build_validation_suite
from bm1gen.engines.accuracy import Accuracy, compute_total_variation
from bm1gen.errors import InputError


def test_default_engine_is_log_unless_model_overrides(capsys):
    assert bm1gen.compile("weather").engine == "log"
    assert bm1gen.compile(bm1gen.load("boat", grid=4)).engine == "bm1"
    assert bm1gen.compile(replace(make_random_model(0, rows=8, sensors=80), engine="bm1")).engine == "log"
    first, second, third = capsys.readouterr().err.splitlines()
    assert first.startswith("engine log; on 4,000 draws from the model: mean TV 0.0")
    assert "worst ok answer" in first and "recall at most" in first
    assert second.startswith("engine bm1; ")
    assert third.startswith("engine log (not bm1: ")


def test_model_engine_is_saved_and_validated(tmp_path):
    bm1gen.save(bm1gen.load("boat", grid=2), tmp_path / "boat.toml")
    assert bm1gen.load(tmp_path / "boat.toml").engine == "bm1"
    with pytest.raises(InputError, match="the model's engine: unknown engine 'lgo'; did you mean 'log'"):
        bm1gen.compile(replace(bm1gen.load("weather"), engine="lgo"))
    assert bm1gen.compile(replace(bm1gen.load("sticky"), engine="bm1")).engine == "filter"


def test_explicit_engine_is_kept_and_violation_reported():
    with pytest.warns(bm1gen.Bm1genWarning, match=r"misses the accuracy goal: mean TV is .* times the goal"):
        design = bm1gen.compile(bm1gen.load("boat", grid=8), engine="bm1", cycles=16)
    assert (design.engine, design.meets_goal) == ("bm1", False)


def test_option_selects_supporting_engine():
    assert bm1gen.compile("weather", lanes=3).engine == "log"
    assert bm1gen.compile("weather", rng="lfsr").engine == "bm1"
    assert bm1gen.compile("sticky").engine == "filter"


def test_small_board_falls_back_from_bm1_to_log():
    assert bm1gen.compile(bm1gen.load("boat", grid=16), board="icebreaker").engine == "log"


def test_reported_accuracy_uses_user_data():
    model = bm1gen.load("weather")
    X = model.sample(50, seed=9)[0]
    design = bm1gen.compile(model, X)
    assert design.accuracy.observations == 50
    assert design.accuracy.mean_tv == pytest.approx(
        np.abs(design.predict_proba(X) - model.predict_proba(X)).sum() / 100
    )


@pytest.mark.parametrize("rows", [None, 100, 3000])
def test_tuning_and_validation_share_no_observation(rows):
    model = bm1gen.Model([0, 1], [bm1gen.Gaussian("x", [0, 1], 1)])
    suite = build_validation_suite(model, rows and model.sample(rows, seed=0)[0], seed=0)
    assert not set(suite.tuning.columns[0]) & set(suite.check.columns[0])


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"mean_tv": 0.051}, "mean TV"),
        ({"p99_tv": 0.31}, "worst 1%"),
        ({"unresolved": 0.011}, "unresolved"),
        ({"agreement": 0.994}, "labels"),
    ],
)
def test_validation_limits_tail_errors(changes, cause):
    good = {"observations": 4000, "mean_tv": 0.049, "p99_tv": 0.29, "unresolved": 0.009, "agreement": 0.996}
    assert Accuracy(**good).accuracy_violation(0.05) is None
    assert cause in Accuracy(**good | changes).accuracy_violation(0.05)


def test_missing_answer_has_maximum_tv():
    none = [np.nan, np.nan]
    assert compute_total_variation(
        np.array([none, none, [1, 0]]), np.array([[0.5, 0.5], none, [0.75, 0.25]])
    ).tolist() == [
        1,
        0,
        0.25,
    ]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("weather --engine bml", "did you mean 'bm1'"),
        ("weather --rng sobel", "did you mean 'sobol'"),
        ("weather --engine log --cycles 5", "engine log takes no option cycles"),
        ("weather --flip-rates 0.1 --cell bitplane", "takes no option flip_rates; engine log takes no option cell"),
        ("weather --engine filter", "needs a model with transitions"),
        ("sticky --engine log", "has transitions"),
        ("weather --accuracy 0", "between 0 and 1"),
        ("weather --accuracy nan", "between 0 and 1"),
        ("weather --cycles 0", "from 1 up"),
        ("weather --cycles 99999999999", "limit of 16,777,216"),
        ("weather --engine bm1 --bits 40", "2 to 16 bits"),
        ("weather --engine bm1 --cycles 100000 --counter lfsr", "use --counter binary"),
        ("weather --grid 4", "hypotheses are labels"),
        ("boat --grid 0", "of at least 1"),
        ("boat --grid 2x3x4", "grid size"),
        ("boat --grid 100000", "limit of 65,536"),
        ("boat --target x", "BIF"),
        ("boot", "neither a file nor a built-in model"),
    ],
)
def test_invalid_options_raise_input_error(words, cause, tmp_path):
    lines = run_cli("generate", *words.split(), "-o", tmp_path / "out", ok=False).stderr.splitlines()
    assert len(lines) == 1
    assert cause in lines[0]
    assert not (tmp_path / "out").exists()


def test_unknown_option_is_rejected():
    with pytest.raises(InputError, match="did you mean 'cycles'"):
        bm1gen.compile("weather", cycels=10)


@pytest.mark.parametrize("name", ["weather", "sticky"])
@pytest.mark.parametrize("count", [0, 1, 5])
def test_output_shapes_are_consistent_across_sample_counts(name, count):
    design = bm1gen.compile(name)
    X = design.model.sample(count, seed=0)[0]
    assert design.predict_proba(X).shape == design.model.predict_proba(X).shape == (count, len(design.classes_))
    assert design.predict(X).shape == design.run(X).status.shape == (count,)


@pytest.mark.filterwarnings("ignore::bm1gen.errors.Bm1genWarning")
def test_validation_covers_rounding_of_fractional_counts():
    rates = np.array([[5.0, 3.4, 1.5, 0.3], [5.9, 2.8, 4.3, 1.3], [6.6, 3.0, 5.6, 2.0]])
    weights = np.log(rates / rates.sum(axis=1, keepdims=True))
    model = bm1gen.Model(list("abc"), [bm1gen.Count(f"s{i}", weights[:, i], rates[:, i]) for i in range(4)])
    design = bm1gen.compile(model, engine="bm1", cycles=1 << 15, bits=12)
    X = np.random.default_rng(0).uniform(0.5, 1.5, (2000, 4)) * rates[np.arange(2000) % 3]
    distance = np.abs(design.predict_proba(X) - model.predict_proba(X)).sum(axis=1).mean() / 2
    assert distance < 2 * design.accuracy.mean_tv


def test_term_kind_depends_on_board():
    def get_term_kinds(board):
        design = bm1gen.compile(bm1gen.load("boat", grid=8), engine="log", board=board)
        assert design.meets_goal
        return [type(term).__name__ for term in design.spec.terms]

    # Six tables would hold 200 kbit, and an iCEBreaker's block RAMs hold 120.
    assert get_term_kinds("icebreaker").count("SquareTerm") > get_term_kinds("ulx3s-85f").count("SquareTerm")


@pytest.mark.parametrize(
    ("words", "helps", "not_offered"),
    [
        ("boat --grid 16 --engine bm1", "with --engine log", "--lanes"),
        ("boat --grid 16 --lanes 16", "with --lanes 1", "--engine"),
        ("sticky --flip-rates 0.1/0/0/0/0/0/0/0/0/0/0/0/0/0/0/0/0/0/0/0/0/0/0/0", "without --flip-rates", "--grid"),
    ],
)
def test_oversized_design_is_rejected_with_advice(words, helps, not_offered, tmp_path):
    message = run_cli("generate", *words.split(), "--board", "icebreaker", "-o", tmp_path / "out", ok=False).stderr
    assert "does not fit icebreaker" in message and f"it fits icebreaker {helps}" in message
    assert not_offered not in message
    assert not (tmp_path / "out").exists()


def test_oversized_stored_design_is_rejected(tmp_path):
    directory = bm1gen.compile(bm1gen.load("boat", grid=4), lanes=16).write(tmp_path / "boat")
    assert (
        "does not fit icestick"
        in run_cli("generate", directory, "--board", "icestick", "-o", tmp_path, ok=False).stderr
    )


def test_generate_reports_estimate_for_requested_board(tmp_path):
    assert (
        "estimated on icestick, with the link"
        in run_cli("generate", "weather", "--board", "icestick", "-o", tmp_path).stdout
    )
