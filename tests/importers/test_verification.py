"""An import gives the answers of the library that it came from, or is refused with the name of the cause."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from random_pipelines import CubeRootTransformer, NegatingSelector, TemperedPipeline, draw_case
from scipy import sparse
from sklearn import preprocessing as pre
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_digits, load_iris
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import BernoulliNB, CategoricalNB, GaussianNB, MultinomialNB
from sklearn.pipeline import make_pipeline

from bm1gen import from_hmmlearn, from_pgmpy, from_sklearn
from bm1gen.errors import Bm1genWarning, InputError
from bm1gen.importers import sklearn_verification
from bm1gen.model.scales import Categories
from bm1gen.model.sensors import Count

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:sklearn", "ignore::RuntimeWarning:sklearn")

IRIS, SPECIES = load_iris(return_X_y=True)
DIGITS, DIGIT = load_digits(return_X_y=True)
IRIS_WITH_NAN = np.where(np.random.default_rng(0).random(IRIS.shape) < 0.1, np.nan, IRIS)
TEXTS, TEXT_LABELS = ["cheap pills today", "notes from class", "cheap watches", "class today"], [1, 0, 1, 0]


class ClampingSelector(SelectKBest):
    def transform(self, X):
        return np.minimum(super().transform(X), IRIS.max())


class FillingSelector(SelectKBest):
    def transform(self, X):
        return super().transform(np.nan_to_num(X))


class RoundingSelector(SelectKBest):
    def transform(self, X):
        return super().transform(X).round(6)


def make_normal_quantiles():
    return pre.QuantileTransformer(n_quantiles=150, output_distribution="normal")


@pytest.mark.parametrize(
    ("steps", "X"),
    [
        ([make_normal_quantiles(), GaussianNB()], IRIS),
        ([pre.FunctionTransformer(np.nan_to_num), GaussianNB()], IRIS_WITH_NAN),
        ([CubeRootTransformer(), GaussianNB()], IRIS),
        ([pre.PowerTransformer(), pre.KBinsDiscretizer(9, encode="ordinal"), CategoricalNB()], IRIS),
        ([pre.FunctionTransformer(np.log), pre.OrdinalEncoder(), CategoricalNB()], IRIS),
        ([pre.StandardScaler(copy=False), GaussianNB()], IRIS.astype(np.float32)),
    ],
)
def test_import_equals_estimator(steps, X):
    pipeline, rows = make_pipeline(*steps).fit(X.copy(), SPECIES), X.copy()
    model = from_sklearn(pipeline, rows)
    np.testing.assert_array_equal(rows, X)
    np.testing.assert_allclose(model.predict_proba(X), pipeline.predict_proba(X.copy()), atol=1e-3)


def test_whitened_digits_equal_estimator():
    pipeline = make_pipeline(PCA(whiten=True), LogisticRegression(max_iter=200)).fit(DIGITS, DIGIT)
    np.testing.assert_allclose(
        from_sklearn(pipeline, DIGITS).predict_proba(DIGITS), pipeline.predict_proba(DIGITS), atol=1e-3
    )


def test_boolean_vectorizer_counts_each_word_once():
    pipeline = make_pipeline(CountVectorizer(dtype=bool), MultinomialNB()).fit(TEXTS, TEXT_LABELS)
    texts = ["cheap cheap cheap cheap class notes"]
    np.testing.assert_allclose(from_sklearn(pipeline).predict_proba(texts), pipeline.predict_proba(texts))


@pytest.mark.parametrize(
    ("steps", "X", "message"),
    [
        ([make_normal_quantiles(), GaussianNB()], IRIS.astype(np.float32), "^QuantileTransformer .* on X"),
        ([pre.StandardScaler(), NegatingSelector(k=2), GaussianNB()], IRIS, "^NegatingSelector .* on X"),
        ([make_column_transformer((NegatingSelector(k=1), [2, 3])), GaussianNB()], IRIS, "of NegatingSelector"),
        ([ClampingSelector(k="all"), LogisticRegression(max_iter=500)], IRIS, "^ClampingSelector .* on probe rows"),
        ([FillingSelector(k=2), GaussianNB()], IRIS, "^FillingSelector .* on probe rows"),
        ([RoundingSelector(k=2), BernoulliNB(binarize=1.75)], IRIS, "^RoundingSelector .* on probe rows"),
    ],
)
def test_mismatch_is_refused_by_name(steps, X, message):
    with pytest.raises(InputError, match=message):
        from_sklearn(make_pipeline(*steps).fit(X, SPECIES), X)


def test_whitened_constant_column_is_equal_or_refused():
    """Whitening amplifies the column's rounding noise, which depends on the BLAS library."""
    X = np.c_[IRIS, np.ones(len(IRIS))]
    pipeline = make_pipeline(PCA(whiten=True), LogisticRegression(max_iter=200)).fit(X, SPECIES)
    assert_equal_or_refused(pipeline, X, X, pipeline.predict_proba(X))


def test_overridden_pipeline_is_refused_without_training_rows():
    with pytest.raises(InputError, match="^TemperedPipeline cannot"):
        from_sklearn(TemperedPipeline([("classifier", GaussianNB())]).fit(IRIS, SPECIES))


def test_repeated_words_are_probed():
    vectorizer = CountVectorizer()
    pipeline = make_pipeline(vectorizer, MultinomialNB()).fit(TEXTS, TEXT_LABELS)
    count_words = vectorizer.transform
    vectorizer.transform = lambda texts: count_words(texts).sign()
    with pytest.raises(InputError, match="^CountVectorizer .* on probe rows"):
        from_sklearn(pipeline, TEXTS)


def test_float32_rounding_of_huge_log_likelihoods_is_no_mismatch():
    X = DIGITS.astype(np.float32)
    estimator = GaussianNB().fit(X[:100], DIGIT[:100])  # later rows have pixels that were constant in these
    model = from_sklearn(estimator, X)
    assert abs(model.predict_proba(X) - estimator.predict_proba(X)).max() > 0.1


def test_unverifiable_import_warns():
    with pytest.warns(Bm1genWarning, match="could not be verified"):
        from_sklearn(BernoulliNB(alpha=0).fit([[1, 0], [0, 1]], ["a", "b"]))


def test_sparse_rows_are_verified_in_bounded_memory():
    X = sparse.random_array((20_000, 2_000), density=1e-3, format="csr", rng=0)  # 320 MB if dense
    estimator = MultinomialNB().fit(X, np.arange(X.shape[0]) % 2)
    model = from_sklearn(estimator)
    tracemalloc.start()
    try:
        sklearn_verification.verify_estimator(estimator, model, X, from_sklearn)
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()


def assert_equal_or_refused(pipeline, training_rows, test_rows, expected):
    try:
        model = from_sklearn(pipeline, training_rows)
    except InputError as error:
        assert any(type(step).__name__ in str(error) for step in [pipeline, *pipeline])
        return
    compared = np.ones(len(expected), dtype=bool)
    for sensor, readings in zip(model.sensors, model.columns(test_rows), strict=True):  # documented differences
        if isinstance(sensor.scale, Categories):
            compared &= np.isin(readings, sensor.scale.names)
        elif isinstance(sensor, Count):
            compared &= ~(readings < 0)
    np.testing.assert_allclose(model.predict_proba(test_rows)[compared], expected[compared], atol=0.03)


@settings(max_examples=25)
@given(st.integers(0, 2**32))
def test_random_pipeline_is_equal_or_refused(seed):
    assert_equal_or_refused(*draw_case(seed))


@pytest.mark.filterwarnings("ignore::DeprecationWarning:hmmlearn")
@pytest.mark.parametrize("is_on_probes", [True, False])
def test_hmm_with_other_emissions_is_refused(is_on_probes):
    hmm = pytest.importorskip("hmmlearn.hmm").GaussianHMM(2)
    hmm.startprob_, hmm.transmat_ = [0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]]
    hmm.means_, hmm.covars_ = np.array([[0.0], [1.0]]), np.ones((2, 1))
    X = np.array([[0.0], [1000.0]])
    from_hmmlearn(hmm, X)
    log_likelihood, threshold = hmm._compute_log_likelihood, 1 if is_on_probes else 100
    hmm._compute_log_likelihood = lambda rows: log_likelihood(np.where(rows > threshold, 0, rows))
    with pytest.raises(InputError, match="^GaussianHMM cannot be imported faithfully"):
        from_hmmlearn(hmm, None if is_on_probes else X)


def test_dependent_evidence_is_caught_without_the_graph_test(monkeypatch):
    pytest.importorskip("pgmpy")
    from pgmpy.factors.discrete import TabularCPD
    from pgmpy.models import DiscreteBayesianNetwork

    net = DiscreteBayesianNetwork([("fault", "heat"), ("heat", "alarm")])
    net.add_cpds(
        TabularCPD("fault", 2, [[0.5], [0.5]]),
        TabularCPD("heat", 2, [[0.8, 0.3], [0.2, 0.7]], ["fault"], [2]),
        TabularCPD("alarm", 2, [[0.9, 0.1], [0.1, 0.9]], ["heat"], [2]),
    )
    monkeypatch.setattr("bm1gen.importers.pgmpy._require_independent", lambda *_: None)
    with pytest.raises(InputError, match="^the network cannot be imported faithfully"):
        from_pgmpy(net, "fault", ["heat", "alarm"])
