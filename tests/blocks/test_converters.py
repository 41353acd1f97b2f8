"""A core that takes ADC codes matches its engine on the corresponding readings, and flags clipping."""

from functools import cache

import numpy as np
import pytest
import tracker_models
from filter_models import make_chain_model
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from sklearn.datasets import load_iris
from sklearn.impute import SimpleImputer
from sklearn.naive_bayes import CategoricalNB, GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KBinsDiscretizer, PowerTransformer, StandardScaler
from support import assert_gateware_equal, make_random_inputs, make_random_model, requires_icarus

import bm1gen
from bm1gen import Bins, Count, Gaussian, Levels, Model, Table
from bm1gen.blocks.converters.banks import METHODS, Runs
from bm1gen.blocks.converters.lower import add_converters
from bm1gen.blocks.converters.mappings import Mapping
from bm1gen.blocks.flags.hold import FlagHold
from bm1gen.blocks.spec import Inputs, Status
from bm1gen.fpga.estimate import estimate_size
from bm1gen.rtl.backends import run_backend

pytestmark = pytest.mark.filterwarnings("ignore::bm1gen.Bm1genWarning")

IRIS, SPECIES = load_iris(return_X_y=True)
TWELVE_BITS = Levels(-0.096, 0.002, 4096)


def make_mixed_model():
    """Return a model with a sensor of each kind: uniform levels, circular, binned, count and categorical."""
    binned = Table("bin", [[5, 3, 1, 1], [1, 1, 3, 5]], scale=Bins((-1.5, 0.1, 0.35), -4, 4))
    sensors = Gaussian("x", [0, 2], [1, 0.5]), Gaussian("angle", [10, 170], 40, 360), binned
    return Model(("a", "b"), (*sensors, Count("n", np.log([2, 5]), [2, 5]), Table("kind", [[1, 2], [2, 1]])))


_MIXED = {"*": Levels(-20, 0.01, 4096), "angle": Levels(0, 360 / 1024, 1024), "n": Levels(0, 1, 200)}
_COUNT = Count("n", np.log([1, 2, 4]), [1, 2, 4])
_WIDE = {"*": Levels(-30, 0.07, 1000)}
_RECIPES = {
    "mixed": (make_mixed_model, {"input_levels": _MIXED}),
    "mixed, folded": (make_mixed_model, {"input_levels": _MIXED, "fold": True, "answer": "summary"}),
    "lanes": (lambda: make_random_model(1, 5, 4, continuous=True), {"input_levels": _WIDE, "lanes": 2}),
    "20 bits": (lambda: make_random_model(2, continuous=True), {"input_levels": {"s1": Levels(-25, 5e-5, 1 << 20)}}),
    "bm1": (lambda: make_random_model(1, continuous=True), {"input_levels": _WIDE, "engine": "bm1", "cycles": 32}),
    "filter": (
        lambda: make_chain_model(0.3, 0.2, Gaussian("x", [0, 1], 1)),
        {"input_levels": _WIDE, "flip_rates": 0.01},
    ),
    "tracker": (lambda: tracker_models.chain("left to right", 3), {"input_levels": _WIDE}),
    "tracker, folded": (
        lambda: tracker_models.make_plane_model(3, 3, dx="east"),
        {"input_levels": {"r": Levels(-9, 0.1, 256), "east": Levels(-2, 0.02, 256)}, "fold": True, "accuracy": 0.1},
    ),
    "tracker, counts": (
        lambda: replace(tracker_models.chain("ring", 3), sensors=(Gaussian("x", [0, 1, 2], 0.6), _COUNT), inputs=()),
        {"input_levels": _WIDE | {"n": Levels(0, 1, 64)}, "fold": True},
    ),
}


@cache
def get_design(kind):
    model, options = _RECIPES[kind]
    return bm1gen.compile(model(), **options)


def make_mostly_valid_inputs(design, count):
    """Return samples with some readings missing. Arbitrary codes occur in the first half, and then one end code."""
    arbitrary, sampled = make_random_inputs(design.spec, count), design.encode(design.model.sample(count, seed=1)[0])[0]
    draws, is_second_half = np.random.default_rng(0).random(arbitrary.codes.shape), np.arange(count) >= count // 2
    codes = np.where((draws[:, :1] < 0.3) & ~is_second_half[:, None], arbitrary.codes, sampled.codes)
    codes = np.where(draws > 0.9, [scale.count for scale in design.spec.scales], codes)
    codes[count // 2, 0] = 0
    return Inputs(codes.astype(np.int32), arbitrary.restart & ~is_second_half)


@requires_icarus
@pytest.mark.parametrize("kind", _RECIPES)
def test_verilog_matches_simulator_under_stalls(kind):
    spec, inputs = get_design(kind).spec, make_mostly_valid_inputs(get_design(kind), 150)
    assert {Status.OK, Status.CLIPPED} <= set(spec.simulate(inputs).status)
    assert_gateware_equal(spec, inputs, "icarus")


@requires_icarus
@pytest.mark.parametrize("method", METHODS)
def test_each_lookup_method_matches_simulator_on_all_codes(method):
    model = Model((0, 1), [Table("x", np.random.default_rng(0).random((2, 11)), scale=Bins(np.arange(10) ** 1.5))])
    spec = bm1gen.compile(model, input_levels={"x": Levels(-3, 0.03, 1000)}).spec
    (recoder,) = spec.recoders
    assert isinstance(recoder.banks[0], Runs)
    spec = replace(spec, recoders=(replace(recoder, banks=(replace(recoder.banks[0], method=method),)),))
    assert_gateware_equal(spec, Inputs(np.arange(1024, dtype=np.int32)[:, None], np.zeros(1024, bool)), "icarus")


@given(st.floats(-40, 5), st.floats(0.3, 80), st.integers(2, 1 << 14), st.sampled_from([0, 1, 2, 3]))
def test_recoder_matches_host_encoder(first, span, count, sensor):
    bare, levels = get_design("mixed").spec.bare, Levels(first, span * np.pi / 3 / count, count)
    mapping = Mapping(levels, get_design("mixed").model.sensors[sensor], bare.scales[sensor])
    (recoder,) = add_converters(bare, {sensor: mapping}, estimate_size, FlagHold(0)).recoders
    words = recoder.recode(0, np.arange(count + 1))
    codes, clipped = bare.scales[sensor].encode(np.r_[levels.values, np.nan])
    assert np.array_equal(words >> 1, codes)
    # A code may also be flagged where its interval holds a bin edge.
    cuts = np.array(getattr(bare.scales[sensor], "cuts", ()))
    straddles = np.r_[(abs(levels.values[:, None] - cuts) <= levels.step / 2).any(axis=1), False]
    assert (words & 1 >= clipped).all() and (words & 1 <= clipped | straddles)[1:-2].all()


@requires_icarus
@pytest.mark.parametrize(
    "steps",
    [
        [StandardScaler(), GaussianNB()],
        [KBinsDiscretizer(6, encode="ordinal"), CategoricalNB()],
        [SimpleImputer(), PowerTransformer(), GaussianNB()],
    ],
    ids=["gaussian", "binned", "filled and bent"],
)
def test_verilog_on_raw_codes_matches_sklearn_labels(steps):
    estimator, X = make_pipeline(*steps).fit(IRIS, SPECIES), IRIS.copy()
    design = bm1gen.compile(estimator, IRIS, input_levels={"*": TWELVE_BITS})
    X[::7, 2] = np.nan if isinstance(steps[0], SimpleImputer) else X[::7, 2]
    codes = np.where(np.isnan(X), 4096, np.rint(X * 500) + 48).astype(np.int32)
    answers = run_backend(design.spec, Inputs(codes, np.zeros(len(X), bool)), "icarus")
    assert np.mean(answers.best == estimator.predict(X)) >= 0.99 and not answers.status.any()
    assert np.array_equal(design.predict(X), answers.best) and design.meets_goal


@pytest.mark.parametrize("kind", [np.float64, np.float32])
def test_adc_readings_keep_bins_despite_float_rounding(kind):
    rng = np.random.default_rng(0)
    codes = rng.integers(1, 63, (500, 1))
    X = (codes * 0.1).astype(kind)
    estimator = make_pipeline(KBinsDiscretizer(20, encode="ordinal"), CategoricalNB()).fit(X, codes[:, 0] // 3 % 2)
    spec = bm1gen.compile(estimator, X, input_levels={"*": Levels(0, 0.1, 64)}).spec
    assert np.array_equal(spec.translator(codes)[0], estimator[0].transform(X))


def test_end_code_is_flagged_unless_it_bounds_the_data():
    def get_statuses(levels, X):
        design = bm1gen.compile(Model((0, 1), [Gaussian("x", [1, 2], 1)]), X, input_levels={"x": levels})
        codes = np.array([[0], [1], [levels.count - 2], [levels.count - 1]], dtype=np.int32)
        return design.spec.simulate(Inputs(codes, np.zeros(4, bool))).status.tolist()

    assert get_statuses(Levels(0, 0.01, 300), None) == [1, 0, 0, 1]
    assert get_statuses(Levels(0, 0.01, 300), [[0], [1], [2.5]]) == [0, 0, 0, 1]
    assert get_statuses(Levels(0, 0.01, 300), [[-1], [0], [2.99]]) == [1, 0, 0, 0]


def test_gaussian_levels_align_with_adc_to_avoid_multiplier():
    spec = bm1gen.compile(GaussianNB().fit(IRIS, SPECIES), IRIS, input_levels={"*": TWELVE_BITS}).spec
    assert sum(recoder.banks[0].slope[0] == 1 for recoder in spec.recoders) >= 3


def test_circular_converter_has_no_flagged_end_codes():
    run = get_design("mixed").run([[1, angle, 0, 3, 1] for angle in (-90, 270, 0, 359.9)])
    assert set(run.status) == {"ok"} and np.array_equal(run.values[0], run.values[1])


def test_integer_data_does_not_flag_higher_resolution_converter():
    X = np.random.default_rng(0).integers(0, 9, (2000, 1))
    design = bm1gen.compile(Model((0, 1), [Gaussian("x", [3, 5], 2)]), X, input_levels={"x": Levels(-4, 0.013, 1400)})
    assert set(design.run(X).status) == {"ok"}


def test_counter_meets_goal_and_host_flags_fractions():
    design = bm1gen.compile(Model((0, 1, 2), [_COUNT]), input_levels={"n": Levels(0, 1, 256)})
    assert design.meets_goal and design.run([0, 3, 2.5]).status.tolist() == ["ok", "ok", "clipped"]


@pytest.mark.parametrize(
    "model",
    [
        make_chain_model(0.01, 0.01, Gaussian("x", [0, 0.1], 1)),
        tracker_models.chain("ring", 4, leave=0.02, sigma=2),
        tracker_models.make_plane_model(8, 8, sigma=0.1),
    ],
    ids=["filter", "ring", "grid"],
)
def test_answers_affected_by_outlier_are_flagged(model):
    model = replace(model, sensors=tuple(replace(sensor, outliers=0.0, outlier_range=None) for sensor in model.sensors))
    design = bm1gen.compile(model, accuracy=0.1, input_levels={model.inputs[0]: Levels(-8, 0.01, 2400)})
    X = model.sample(3000, seed=4)[0]
    X[100::600, 0], X[400::600, 0] = 300, -300
    X[1301:1500, 0] = X[1901:2100] = np.nan  # a wrong belief may last for as long as its sensor is silent
    answers = design.spec.simulate(design.encode(X)[0])  # with no help from the host
    errors = abs(design.spec.compute_posterior(answers) - model.predict_proba(X)).sum(axis=1) / 2
    ok = answers.status == Status.OK
    assert errors[~ok].max() > 0.5 and errors[ok].max() < 0.2 and ok.mean() > 0.2
    assert ok[1499] == model.is_two_state_chain  # whose forgetting is proven, whatever is read
    first = design.run(X[:102])
    assert np.array_equal(np.r_[first.answers.status, design.resume(X[102:]).answers.status], answers.status)


def test_accuracy_check_detects_coarse_converter():
    with pytest.warns(bm1gen.Bm1genWarning, match="misses the accuracy goal"):
        assert not bm1gen.compile(GaussianNB().fit(IRIS, SPECIES), input_levels={"*": Levels(-8, 1, 32)}).meets_goal


@pytest.mark.parametrize(
    ("levels", "message"),
    [
        ({"angel": TWELVE_BITS}, "did you mean 'angle'"),
        ({"kind": TWELVE_BITS}, "'kind' has categories"),
        ({"x": (0, 1, 5)}, "needs a Levels"),
        (TWELVE_BITS, "expected a dict"),
        ("x=0:0:4096", "step must be above 0"),
        ("x=5:-0.001:4096", "step must be above 0"),
        ("x=0:1:1", "2 codes or more"),
        ("x=0:1:99999999999999999999", "past the limit"),
        ("x=nan:1:16", "not distinct, finite"),
        ("x=1e20:1:16", "not distinct, finite"),
        ("x=0:1:4096.5", "not of the form"),
        ("0:1:4096", "not of the form"),
        (["x=0:1:16", "x=0:2:16"], "given twice"),
    ],
)
def test_invalid_levels_are_rejected(levels, message):
    with pytest.raises(ValueError, match=message):
        bm1gen.compile(make_mixed_model(), input_levels=levels)


@pytest.mark.parametrize("with_rows", [False, True])
def test_code_that_straddles_bin_edge_is_flagged(with_rows):
    estimator = make_pipeline(KBinsDiscretizer(5, encode="ordinal"), CategoricalNB()).fit(IRIS, SPECIES)
    levels = {"*": Levels(0, 10 / 4096, 4096)}
    design = bm1gen.compile(bm1gen.from_sklearn(estimator, IRIS), IRIS if with_rows else None, input_levels=levels)
    X = np.r_[IRIS, IRIS + np.random.default_rng(0).uniform(-0.05, 0.05, IRIS.shape)]
    run = design.run(X)
    errors = abs(run.proba - estimator.predict_proba(X)).sum(axis=1) / 2
    assert errors.max() > 0.5 > errors[run.status == "ok"].max()
    assert np.mean(run.status[150:] == "ok") > 0.9


def test_code_that_straddles_constant_is_flagged():
    model = Model(("off", "on"), [Gaussian("current", [0, 1], [1e-5, 1])])
    off_level, on_level = (
        bm1gen.compile(model, input_levels={"*": Levels(first, 0.01, 1024)}) for first in (-5.003, -5)
    )
    assert off_level.run([0, 0.5]).status.tolist() == ["clipped", "ok"]
    assert (on_level.run([0]).status[0], on_level.predict([0])[0]) == ("ok", "off")
