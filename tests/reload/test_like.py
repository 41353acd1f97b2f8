"""A retrained model in an earlier design's ports and codes, or the reason why not."""

import numpy as np
import pandas as pd
import pytest
from c_header import CompiledHeader
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from retrained import compile_version, make_chain_model, make_mixed_model, make_table_model, perturb_model
from sklearn import datasets
from sklearn.base import clone
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import CategoricalNB, GaussianNB, MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KBinsDiscretizer, OneHotEncoder, StandardScaler
from support import assert_gateware_equal, make_random_inputs
from tracker_models import make_plane_model

import bm1gen
from bm1gen import Gaussian, Model
from bm1gen.compiler.alignment import align_model
from bm1gen.errors import Bm1genWarning, InputError

pytestmark = pytest.mark.filterwarnings("ignore::bm1gen.errors.Bm1genWarning")

IRIS, SPECIES = datasets.load_iris(return_X_y=True, as_frame=True)
TEXTS = np.array(["win cash now", "cash prize now", "see you at lunch", "lunch at noon", "win a prize", "see you"])
SPAM = np.array([1, 1, 0, 0, 1, 0])


def refit(estimator, seed, X=IRIS, y=SPECIES):
    rows = np.random.default_rng(seed).integers(len(y), size=len(y))
    return clone(estimator).fit(X.iloc[rows], y.iloc[rows]), X.iloc[rows]


def run_behind_old_interface(old, new, X):
    """Run the `new` core between the encoder and decoder of `old`."""
    assert new.spec.interface.ports == old.spec.interface.ports
    answers = new.spec.simulate(old.encode(X)[0])
    return old.classes_[answers.best], old.spec.compute_posterior(answers)


@pytest.mark.parametrize("reloadable", [False, True])
@pytest.mark.parametrize("fold", [False, True])
@pytest.mark.parametrize("estimator", [GaussianNB(), make_pipeline(StandardScaler(), LogisticRegression())])
def test_old_encoder_drives_new_core(estimator, fold, reloadable):
    old = bm1gen.compile(*refit(estimator, 0), fold=fold, reloadable=reloadable)
    theirs, X = refit(estimator, 1, IRIS[IRIS.columns[::-1]] + 0.3)
    labels, proba = run_behind_old_interface(old, bm1gen.compile(theirs, X, like=old), X)
    assert np.mean(labels == theirs.predict(X)) >= 0.99
    assert abs(proba - theirs.predict_proba(X)).max() < 0.05


@pytest.mark.parametrize("kind", ["chain", "chain, folded", "plane", "mixed, folded"])
def test_non_reloadable_design_is_matched(kind):
    old, new = (compile_version(kind, seed, reloadable=False) for seed in (0, 1))
    X = new.model.sample(200, seed=1)[0]
    distance = abs(run_behind_old_interface(old, new, X)[1] - new.model.predict_proba(X)).sum(axis=1) / 2
    assert distance.mean() < 0.02


@given(st.integers(0, 99), st.permutations(range(3)), st.permutations(range(5)), st.floats(-3, 3))
@settings(max_examples=15)
def test_matching_by_name_keeps_posterior(seed, labels, sensors, centre):
    model = make_mixed_model(seed, ["abc"[index] for index in labels])
    recentred = [replace(item, centre=centre) if item.name == "x" else item for item in model.sensors]
    model = replace(model, sensors=tuple(recentred[index] for index in sensors), inputs=())
    matched, X = align_model(model, make_mixed_model(0)), model.sample(20, seed)[0]
    assert matched.hypotheses == tuple("abc") and matched.sensor_inputs == make_mixed_model(0).sensor_inputs
    np.testing.assert_allclose(matched.predict_proba(X)[:, labels], model.predict_proba(X), atol=1e-12)


def test_reordered_states_keep_transitions():
    model = replace(make_chain_model(1), hypotheses=(2, 0, 1))
    X = model.sample(30, 0)[0]
    np.testing.assert_allclose(
        align_model(model, make_chain_model(0)).predict_proba(X)[:, [2, 0, 1]], model.predict_proba(X)
    )


@pytest.mark.parametrize("fold", [False, True])
def test_larger_scores_keep_value_width(fold):
    X, y = IRIS[50:], SPECIES[50:]
    old = bm1gen.compile(LogisticRegression(C=0.3).fit(X, y), X, fold=fold)
    new = bm1gen.compile(theirs := LogisticRegression(C=3).fit(X, y), X, like=old)
    assert (
        new.spec.ceiling is not None and np.mean(run_behind_old_interface(old, new, X)[0] == theirs.predict(X)) >= 0.99
    )
    assert_gateware_equal(new.spec, inputs := make_random_inputs(new.spec, 40))
    assert not fold or set(new.spec.simulate(inputs).status) == {0, 2}


def test_zero_weight_feature_keeps_input():
    first = IRIS.assign(late=0.0)
    second = IRIS.assign(late=(SPECIES == 1) * 1.0)
    old, theirs = (LogisticRegression(max_iter=500).fit(X, SPECIES) for X in (first, second))
    new = bm1gen.compile(theirs, second, like=bm1gen.compile(old, first, reloadable=True))
    assert np.mean(new.predict(second) == theirs.predict(second)) >= 0.99
    with pytest.raises(InputError, match="reads inputs that the design does not: 'late'"):
        bm1gen.compile(theirs, second, like=bm1gen.compile(old, first))


def test_words_and_categories_can_be_removed_but_not_added():
    pipeline = make_pipeline(CountVectorizer(), MultinomialNB())
    whole, part = clone(pipeline).fit(TEXTS, SPAM), clone(pipeline).fit(TEXTS[1:3], SPAM[1:3])
    new = bm1gen.compile(part, like=bm1gen.compile(whole, fold=True, reloadable=True))
    np.testing.assert_allclose(new.predict_proba(TEXTS), part.predict_proba(TEXTS), atol=0.02)
    with pytest.raises(InputError, match="words that the design does not: 'noon', 'win'; give the vectorizer"):
        bm1gen.compile(whole, like=bm1gen.compile(part, fold=True))

    X = pd.DataFrame({"colour": ["blue", "green", "red", "red", "green", "blue"]})
    pipeline = make_pipeline(OneHotEncoder(), LogisticRegression())
    whole, part = clone(pipeline).fit(X, SPAM), clone(pipeline).fit(X[1:5], [0, 1, 1, 0])
    old = bm1gen.compile(whole, X)
    found = run_behind_old_interface(old, bm1gen.compile(part, X[1:5], like=old), X[1:5])[1]
    np.testing.assert_allclose(found, part.predict_proba(X[1:5]), atol=0.02)
    with pytest.raises(InputError, match="no code for the categories 'blue'"):
        bm1gen.compile(whole, X, like=bm1gen.compile(part, X[1:5]))


@pytest.mark.parametrize(
    "steps, X, y, cause",
    [
        ([KBinsDiscretizer(4, encode="ordinal", strategy="uniform"), CategoricalNB()], IRIS, SPECIES, "edges where"),
        ([SimpleImputer(), GaussianNB()], IRIS, SPECIES, "filled or bent otherwise"),
        ([TfidfVectorizer(), MultinomialNB()], pd.Series([*TEXTS] * 4), pd.Series([*SPAM] * 4), "weighs words"),
    ],
)
def test_changed_preprocessing_is_rejected(steps, X, y, cause):
    first, rows = refit(make_pipeline(*steps), 0, X, y)
    old = bm1gen.compile(first, rows, reloadable=True)
    with pytest.raises(InputError, match=f"{cause}.*fit only the classifier again"):
        bm1gen.compile(*refit(first, 1, X, y), like=old)
    first[-1].fit(first[:-1].transform(X), y)
    assert np.mean(bm1gen.compile(first, X, like=old).predict(X) == first.predict(X)) >= 0.99


def test_bin_edges_can_change_behind_converter():
    pipeline = make_pipeline(KBinsDiscretizer(4, encode="ordinal", strategy="uniform"), CategoricalNB())
    old = bm1gen.compile(*refit(pipeline, 0), input_levels={"*": bm1gen.Levels(-2, 0.01, 1200)})
    theirs, X = refit(pipeline, 1, IRIS + 0.503)
    assert (
        np.mean(run_behind_old_interface(old, bm1gen.compile(theirs, X, like=old), X)[0] == theirs.predict(X)) >= 0.99
    )


def make_gaussian_model(means=(0, 1), sigma=1.0, name="x"):
    return Model(("a", "b"), [Gaussian(name, np.array(means), sigma)])


@pytest.mark.parametrize(
    "model, cause",
    [
        (replace(make_gaussian_model(), hypotheses=("a", "c")), "only one of the two has 'c', 'b'"),
        (make_gaussian_model(name="y"), "reads inputs that the design does not: 'y'"),
        (make_gaussian_model((100, 101)), "have a reading that has no code, most often of 'x'"),
        (make_gaussian_model((0, 0.02), 0.02), "sensor 'x': a deviation is narrower than the design has room for"),
        (make_gaussian_model((0, 0.3), 0.3), "misses the accuracy goal"),
        (replace(make_gaussian_model(), prior=[1, 0]), "no room for a probability of zero"),
        (replace(make_gaussian_model(), transition=np.eye(2)), "one has transitions"),
    ],
)
def test_model_exceeding_reserved_capacity_is_rejected(model, cause):
    old = bm1gen.compile(make_gaussian_model(), reloadable=True, fold=True)
    with pytest.raises(InputError, match=f"cannot be compiled like model: .*{cause}"):
        bm1gen.compile(model, like=old, accuracy=1e-4)


def test_motion_beyond_taps_is_rejected():
    model = perturb_model(make_plane_model(3, 4), 0)
    old = bm1gen.compile(replace(model, motion=replace(model.motion, sigma=0.05)), reloadable=True, accuracy=0.2)
    with pytest.raises(InputError, match="its motion reaches further than the 3 cells"):
        bm1gen.compile(replace(model, motion=replace(model.motion, sigma=1)), like=old)


def test_options_and_engines():
    assert (
        bm1gen.compile(make_chain_model(0, 2), reloadable=True).engine == "tracker"
    )  # where two states usually get the filter
    with pytest.raises(InputError, match="engine filter, which cannot be matched.*with engine tracker"):
        bm1gen.compile(make_chain_model(1, 2), like=bm1gen.compile(make_chain_model(0, 2)))
    with pytest.raises(InputError, match="engine bm1 takes no option reloadable"):
        bm1gen.compile(make_table_model(0), engine="bm1", reloadable=True)
    with pytest.raises(InputError, match="takes its options, so lanes cannot be 1"):
        bm1gen.compile(make_table_model(1), like=compile_version("tables", 0), lanes=1)
    assert (
        bm1gen.compile(make_table_model(1), like=compile_version("tables", 0), lanes=2).options
        == compile_version("tables", 0).options
    )


def test_overwriting_design_with_other_codes_warns(tmp_path, recwarn):
    bm1gen.compile(make_gaussian_model()).write(tmp_path)
    bm1gen.compile(make_gaussian_model((0.5, 2)), like=tmp_path).write(tmp_path)
    assert not recwarn.list
    with pytest.warns(Bm1genWarning, match="had other input codes.*--like"):
        bm1gen.compile(make_gaussian_model((0.5, 1.5))).write(tmp_path)

    bm1gen.compile(make_gaussian_model((0.5, 1.5)), like=tmp_path / "replaced.json").write(tmp_path)
    assert repr(bm1gen.load_design(tmp_path).spec.scales) == repr(bm1gen.compile(make_gaussian_model()).spec.scales)
    assert not recwarn.list


def compile_reordered_generations(directory):
    """Return a design, and the second `like` generation with its estimator and rows. Each has another column order."""
    old = design = bm1gen.compile(GaussianNB().fit(IRIS, SPECIES), IRIS, engine="log")
    for generation, order in enumerate(([0, 2, 1, 3], [3, 2, 1, 0])):
        X = IRIS.iloc[:, order]
        estimator = GaussianNB().fit(X, SPECIES)
        design = bm1gen.load_design(bm1gen.compile(estimator, X, like=design).write(directory / str(generation)))
    return old, design, estimator, X


def test_encoder_order_survives_two_generations(tmp_path):
    _, design, estimator, X = compile_reordered_generations(tmp_path)
    bm1gen.save(design.model, tmp_path / "model.toml")
    assert design.model.encoder_order == bm1gen.load(tmp_path / "model.toml").encoder_order == tuple(IRIS.columns)
    np.testing.assert_allclose(design.predict_proba(X.to_numpy()), estimator.predict_proba(X), atol=0.05)


def test_c_encoder_keeps_old_input_order(tmp_path):
    old, design, _, _ = compile_reordered_generations(tmp_path)
    header = CompiledHeader(tmp_path / "c", design.spec, design.model)
    codes = np.zeros(4, header.code_type)
    header.encode(IRIS.to_numpy()[0].copy(), codes)
    assert codes.tolist() == old.encode(IRIS[:1])[0].codes[0].tolist()


def test_encoder_inputs_must_cover_sensors():
    with pytest.raises(InputError, match="encoder_inputs lacks inputs that sensors read: 'a'"):
        Model([0, 1], [Gaussian("a", [0, 1], 1)], encoder_inputs=("b",))
