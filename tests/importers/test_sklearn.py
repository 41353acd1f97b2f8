"""An imported model gives the estimator's own posterior, on raw readings."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import datasets
from sklearn import preprocessing as pre
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest, VarianceThreshold
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import BernoulliNB, CategoricalNB, ComplementNB, GaussianNB, MultinomialNB
from sklearn.pipeline import make_pipeline as chain

import bm1gen
from bm1gen import from_sklearn
from bm1gen.errors import InputError
from bm1gen.model.file import read_model

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:sklearn")

IRIS, SPECIES = datasets.load_iris(return_X_y=True)
DIGITS, DIGIT = (part[:600] for part in datasets.load_digits(return_X_y=True))


def make_discretizer(encode="ordinal"):
    return pre.KBinsDiscretizer(4, encode=encode)


NUMERIC = {
    "gaussian": lambda: GaussianNB(),
    "bernoulli": lambda: BernoulliNB(binarize=3),
    "categorical": lambda: CategoricalNB(min_categories=17),
    "multinomial": lambda: MultinomialNB(alpha=0.3),
    "complement": lambda: ComplementNB(),
    "complement, normalised": lambda: ComplementNB(norm=True),
    "standard": lambda: chain(pre.StandardScaler(), GaussianNB(var_smoothing=1e-3)),
    "not centred": lambda: chain(pre.StandardScaler(with_mean=False), MultinomialNB()),
    "two scalers": lambda: chain(pre.RobustScaler(), "passthrough", pre.MaxAbsScaler(), GaussianNB()),
    "shifted counts": lambda: chain(pre.MinMaxScaler((0.5, 3)), MultinomialNB()),
    "fractions of a bit": lambda: chain(pre.MinMaxScaler(), BernoulliNB(binarize=None)),
    "scaled, truncated": lambda: chain(pre.MinMaxScaler((1, 5)), CategoricalNB(min_categories=99)),
    "binarizer": lambda: chain(pre.StandardScaler(), pre.Binarizer(), BernoulliNB()),
    "binarizer, counts": lambda: chain(pre.Binarizer(threshold=3), MultinomialNB()),
    "scaled bins": lambda: chain(pre.StandardScaler(), make_discretizer(), CategoricalNB(min_categories=4)),
    "clipped bins": lambda: chain(pre.MinMaxScaler(clip=True), make_discretizer(), CategoricalNB(min_categories=4)),
    "one-hot bins": lambda: chain(make_discretizer("onehot"), BernoulliNB()),
    "one-hot bins, selected": lambda: chain(make_discretizer("onehot"), VarianceThreshold(0.1), ComplementNB()),
    "bins, gaussian": lambda: chain(make_discretizer(), pre.StandardScaler(), GaussianNB(var_smoothing=0.1)),
    "bins, encoded": lambda: chain(make_discretizer(), pre.OneHotEncoder(handle_unknown="ignore"), BernoulliNB()),
    "selected": lambda: chain(VarianceThreshold(), chain(SelectKBest(k=2), GaussianNB())),
    "searched": lambda: GridSearchCV(GaussianNB(), {"var_smoothing": [1e-2, 1e-1]}, cv=2),
    "a column twice": lambda: chain(
        make_column_transformer(
            (pre.StandardScaler(), [2, 3]), (make_discretizer(), slice(2, 4)), ("drop", [0]), remainder="passthrough"
        ),
        GaussianNB(var_smoothing=0.01),
    ),
}


def assert_same_posterior(estimator, X, tolerance=1e-7):
    model = from_sklearn(estimator)
    np.testing.assert_allclose(model.predict_proba(X), estimator.predict_proba(X), atol=tolerance)
    assert model.classes_.tolist() == estimator.classes_.tolist()
    return model


@pytest.mark.parametrize("kind", NUMERIC)
@pytest.mark.parametrize(("X", "y"), [(IRIS, SPECIES), (DIGITS, DIGIT)], ids=["iris", "digits"])
def test_numeric_pipelines(kind, X, y):
    assert_same_posterior(NUMERIC[kind]().fit(X[::2], y[::2]), X)


def test_negative_readings_shifted_into_counts():
    assert_same_posterior(chain(pre.MinMaxScaler(), MultinomialNB()).fit(IRIS - 3, SPECIES), IRIS - 3.5)


@pytest.mark.parametrize("classifier", [GaussianNB(), MultinomialNB()])
def test_clipping_scaler_clamps_readings(classifier):
    estimator = chain(pre.MinMaxScaler(clip=True), classifier).fit(IRIS, SPECIES)
    assert_same_posterior(estimator, np.vstack([IRIS, IRIS * 3, -IRIS]))


@pytest.mark.filterwarnings("ignore:divide by zero")
@pytest.mark.parametrize(
    "estimator",
    [
        GaussianNB(priors=[0, 0.2, 0.8]),
        CategoricalNB(class_prior=[1, 2, 7]),
        ComplementNB(class_prior=[0.9, 0.05, 0.05]),
        MultinomialNB(class_prior=[0.9, 0.05, 0.05]),
    ],
)
def test_priors(estimator):
    assert_same_posterior(estimator.fit(IRIS, SPECIES), IRIS)


@pytest.fixture
def frame():
    rng = np.random.default_rng(1)
    kind = rng.integers(3, size=300)
    colour = np.array(["red", "none", "NA", "blue", "teal"])[(kind + rng.geometric(0.6, 300)) % 5]
    X = pd.DataFrame({"colour": colour, "size": kind + rng.normal(size=300), "legs": 2 * rng.binomial(3, kind / 3)})
    return X, np.array(["ant", "bee", "cat"])[kind]


@pytest.mark.parametrize(
    ("encoder", "classifier"),
    [
        (pre.OrdinalEncoder(), CategoricalNB()),
        (pre.OrdinalEncoder(max_categories=3), GaussianNB(var_smoothing=0.01)),
        (pre.OneHotEncoder(drop="first"), BernoulliNB()),
        (pre.OneHotEncoder(max_categories=3, drop="if_binary"), MultinomialNB()),
    ],
)
def test_frame_columns_match_by_name(frame, encoder, classifier, tmp_path):
    X, y = frame
    steps = make_column_transformer((encoder, ["legs", "colour"]), (make_discretizer(), make_column_selector("size")))
    estimator = chain(steps, classifier).fit(X, y)
    bm1gen.save(assert_same_posterior(estimator, X), tmp_path / "model.toml")
    model = read_model(tmp_path / "model.toml")
    np.testing.assert_allclose(model.predict_proba(X.iloc[:, ::-1]), estimator.predict_proba(X), atol=1e-9)
    assert len(model.sensors) == 3


def test_unseen_category_is_flagged_and_uninformative():
    estimator = CategoricalNB().fit([[0], [1], [1]], ["a", "b", "b"])
    model = from_sklearn(estimator)
    assert model.sensors[0].scale.encode(np.array([0, 1.9, 2, 7]))[1].tolist() == [False, False, True, True]
    np.testing.assert_allclose(model.predict_proba([[7]]), [[1 / 3, 2 / 3]])


@pytest.mark.filterwarnings("ignore::RuntimeWarning:sklearn")
@pytest.mark.parametrize("kind", [BernoulliNB, MultinomialNB])
def test_zero_smoothing_gives_limit_instead_of_nan(kind):
    model = from_sklearn(kind(alpha=0).fit([[1, 0], [0, 1]], ["a", "b"]))
    np.testing.assert_array_equal(model.predict_proba([[1, 0], [1, 1]]), [[1, 0], [np.nan, np.nan]])


@pytest.mark.parametrize("hold", [np.asarray, sparse.csr_matrix, sparse.csr_array, pd.DataFrame])
def test_training_spans_round_trip_through_file(hold, tmp_path):
    bm1gen.save(from_sklearn(MultinomialNB().fit(IRIS, SPECIES), hold(IRIS)), tmp_path / "model.toml")
    spans = [sensor.span for sensor in read_model(tmp_path / "model.toml").sensors]
    assert spans == [(4.3, 7.9), (2.0, 4.4), (1.0, 6.9), (0.1, 2.5)]


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (chain(PCA(2), GaussianNB()), "PCA cannot"),
        (chain(make_column_transformer((pre.Normalizer(), [0, 1])), GaussianNB()), "Normalizer cannot"),
        (chain(pre.FunctionTransformer(np.log), GaussianNB()), "FunctionTransformer: .* give the training readings"),
        (chain(SimpleImputer(add_indicator=True), GaussianNB()), "SimpleImputer: add_indicator"),
        (LogisticRegression(max_iter=500), "LogisticRegression: .* give the training readings"),
        (RidgeClassifier(), "not RidgeClassifier"),
    ],
)
def test_unsupported_step_is_rejected(estimator, message):
    with pytest.raises(InputError, match=message):
        from_sklearn(estimator.fit(IRIS, SPECIES))


def test_unfitted_or_mismatched_estimator_is_rejected():
    fitted = GaussianNB().fit(IRIS, SPECIES)
    for arguments, message in [
        ((GaussianNB(),), "GaussianNB is not fitted"),
        ((GaussianNB,), "not the class GaussianNB"),
        ((chain(pre.StandardScaler(), fitted),), "StandardScaler is not fitted"),
        ((fitted, IRIS[:, :3]), "X: expected rows of 4"),
        ((GaussianNB(var_smoothing=0).fit(DIGITS, DIGIT),), "var_smoothing"),
    ]:
        with pytest.raises(InputError, match=message):
            from_sklearn(*arguments)


def test_column_transformer_weights():
    steps = make_column_transformer((pre.MaxAbsScaler(), [0, 1]), (make_discretizer(), [3]))
    steps.set_params(transformer_weights={"maxabsscaler": 5, "kbinsdiscretizer": 0.5})
    assert_same_posterior(chain(steps, MultinomialNB()).fit(IRIS, SPECIES), IRIS)
