"""Linear classifiers, text, imputers and curves, against scikit-learn itself."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from rig import serve_on_pseudo_terminal
from scipy import sparse
from sklearn import datasets
from sklearn import preprocessing as pre
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer, TfidfVectorizer
from sklearn.feature_selection import SelectKBest, chi2
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import BernoulliNB, ComplementNB, GaussianNB, MultinomialNB
from sklearn.pipeline import make_pipeline
from support import requires_verilator, run_cli_json

import bm1gen
from bm1gen.errors import InputError
from bm1gen.link.virtual import simulated_line

pytestmark = [
    pytest.mark.filterwarnings("ignore::bm1gen.errors.Bm1genWarning"),
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
]

WINE, WINES = datasets.load_wine(return_X_y=True)


def make_logistic_regression():
    return LogisticRegression(C=0.3, max_iter=300)


def compute_distance(actual, expected):
    return abs(actual - expected).sum(axis=1) / 2


def save_and_reload(model, directory):
    bm1gen.save(model, directory / "model.toml")
    return bm1gen.load(directory / "model.toml")


LINEAR = {
    "alone": [make_logistic_regression()],
    "scaled": [pre.StandardScaler(), make_logistic_regression()],
    "clipped": [pre.MinMaxScaler(clip=True), make_logistic_regression()],
    "lda": [LinearDiscriminantAnalysis()],
    "pca": [
        pre.StandardScaler(),
        PCA(5, whiten=True),
        pre.RobustScaler(),
        SelectKBest(k=3),
        make_logistic_regression(),
    ],
    "svd": [TruncatedSVD(6, random_state=0), LinearDiscriminantAnalysis()],
    "bins": [pre.KBinsDiscretizer(3, strategy="uniform"), make_logistic_regression()],
}


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("name", LINEAR)
def test_linear_models_are_imported_exactly_and_compile(name, classes, tmp_path):
    pipeline = make_pipeline(*LINEAR[name]).fit(WINE[::2], WINES[::2] % classes)
    model, expected = save_and_reload(bm1gen.from_sklearn(pipeline, WINE[::2]), tmp_path), pipeline.predict_proba(WINE)
    np.testing.assert_allclose(model.predict_proba(WINE), expected, atol=1e-9)
    design = bm1gen.compile(model, WINE[::2], fold=classes == 2)
    assert design.meets_goal and compute_distance(design.predict_proba(WINE), expected).max() < 0.05


@pytest.mark.parametrize("fold", [False, True])
def test_signed_products_in_gateware_and_a_missing_reading_is_flagged(fold):
    X = WINE[:, [0, 1, 4, 12]] - [0, WINE[:, 1].min(), 100, 0]
    design = bm1gen.compile(make_pipeline(pre.StandardScaler(), make_logistic_regression()).fit(X, WINES), X, fold=fold)
    rows = X[::20].copy()
    rows[1, 0] = np.nan
    design.check(rows)
    run = design.run(rows)
    assert run.status.tolist() == ["ok", "clipped", *["ok"] * 7]
    assert compute_distance(run.proba, design.model.predict_proba(rows)).max() < 0.03


@pytest.mark.parametrize("states", [2, 3])
def test_linear_sensor_works_in_sequential_model(states):
    sensor = bm1gen.Linear("x", [0.5, -0.5, 0][:states], mean=20, sigma=2, centre=20)
    model = bm1gen.Model(list(range(states)), [sensor], transition=0.8 * np.eye(states) + 0.2 / states)
    design, X = bm1gen.compile(model), model.sample(300, seed=1)[0]
    design.check(X[:20])
    assert compute_distance(design.predict_proba(X), model.predict_proba(X)).mean() < 0.03


def make_texts(count, seed, words=300):
    """Return texts on two topics that favour opposite ends of a vocabulary, with capitals, accents and commas."""
    rng = np.random.default_rng(seed)
    vocabulary = np.array(
        [f"{'Café' if index % 7 else 'the'}{index}" for index in range(words)] + ["the", "text", "a,"]
    )
    probabilities, topics = 1 / np.arange(20, 20 + len(vocabulary)), rng.integers(2, size=count)
    drawn = [
        rng.choice(vocabulary[:: 1 - 2 * topic], rng.integers(12), p=probabilities / probabilities.sum())
        for topic in topics
    ]
    return [" ".join(words) for words in drawn], np.array(["ham", "spam"])[topics]


TEXT = {
    "counts": [CountVectorizer(), MultinomialNB()],
    "binary": [CountVectorizer(binary=True, stop_words="english", strip_accents="unicode"), BernoulliNB()],
    "tfidf": [TfidfVectorizer(sublinear_tf=True, ngram_range=(1, 2), max_features=400), LogisticRegression(C=30)],
    "steps": [CountVectorizer(lowercase=False), TfidfTransformer(norm="l1"), SelectKBest(chi2, k=40), ComplementNB()],
    "letters": [CountVectorizer(analyzer="char_wb", ngram_range=(2, 3), max_features=100), make_logistic_regression()],
}


@pytest.mark.parametrize("name", TEXT)
def test_text_model_round_trips_through_file_and_design(name, tmp_path):
    (train, topics), test = make_texts(600, 0), [*make_texts(200, 1, words=320)[0], "", "nothing known"]
    pipeline = make_pipeline(*TEXT[name]).fit(train, topics)
    model, expected = save_and_reload(bm1gen.from_sklearn(pipeline, train), tmp_path), pipeline.predict_proba(test)
    np.testing.assert_allclose(model.predict_proba(test), expected, atol=1e-9)
    design = bm1gen.load_design(bm1gen.compile(model, train, fold=True).write(tmp_path / "out"))
    assert design.meets_goal and compute_distance(design.predict_proba(pd.Series(test)), expected).max() < 0.05
    design.check(test[-4:])


def test_commands_read_text_column(tmp_path):
    (train, topics), test = make_texts(300, 0), ["", 'Café1, "Café2"\nCafé299', "NA", "12", *make_texts(50, 1)[0]]
    pipeline = make_pipeline(CountVectorizer(), MultinomialNB()).fit(train, topics)
    bm1gen.save(bm1gen.from_sklearn(pipeline, pd.Series(train, name="message")), tmp_path / "m.toml")
    for frame in pd.DataFrame({"message": test}), pd.DataFrame({"id": range(len(test)), "message": test}):
        frame.to_csv(data := tmp_path / "d.csv", index=False)
        result = run_cli_json("simulate", tmp_path / "m.toml", data, "--fold", "--check-on", data)
        assert compute_distance(np.array(result["proba"]), pipeline.predict_proba(test)).max() < 0.05


@requires_verilator
def test_infer_sends_texts_to_a_board(tmp_path):
    pipeline = make_pipeline(CountVectorizer(), MultinomialNB()).fit(*make_texts(100, 0, words=20))
    design, test = bm1gen.compile(pipeline, fold=True), ["Café1 Café1 the", "", "Café19"]
    pd.DataFrame({"text": test}).to_csv(tmp_path / "d.csv", index=False)
    with simulated_line(design.spec) as line, serve_on_pseudo_terminal(line) as port:
        link = ["--port", port, "--baud", 115_200, "--timeout", 60]
        result = run_cli_json("infer", design.write(tmp_path / "out"), tmp_path / "d.csv", *link)
    assert compute_distance(np.array(result["proba"]), pipeline.predict_proba(test)).max() < 0.02
    assert len(design.predict([])) == 0


def test_invalid_texts_and_callables_are_rejected():
    train, topics = make_texts(50, 0)
    with pytest.raises(InputError, match="CountVectorizer: its tokenizer is the function 'split'"):
        vectorizer = CountVectorizer(tokenizer=str.split, token_pattern=None)
        bm1gen.from_sklearn(make_pipeline(vectorizer, MultinomialNB()).fit(train, topics))
    model = bm1gen.from_sklearn(make_pipeline(CountVectorizer(), MultinomialNB()).fit(train, topics))
    with pytest.raises(InputError, match="row 2 holds None"):
        model.predict(["fine", None])


@pytest.mark.parametrize("kind", [MultinomialNB, make_logistic_regression])
def test_sparse_rows_stay_sparse_above_unfolded_limit(kind):
    rng = np.random.default_rng(0)
    rows, columns = np.repeat(np.arange(30_000), 8), rng.integers(4200, size=240_000)
    X = sparse.coo_array((rng.integers(1, 4, len(rows)).astype(float), (rows, columns))).tocsr()
    estimator = kind().fit(X[:5000], (X @ rng.normal(size=4200) > 0)[:5000])
    design = bm1gen.compile(estimator, X)
    tracemalloc.start()
    actual, peak = design.predict_proba(X), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert design.spec.interface.takes_beats and design.meets_goal
    assert peak < 20e6 and compute_distance(actual, estimator.predict_proba(X)).max() < 0.05
    np.testing.assert_array_equal(design.predict_proba(X[:40].toarray()), actual[:40])


@pytest.mark.parametrize("kind", [MultinomialNB, BernoulliNB, GaussianNB, make_logistic_regression])
def test_sparse_and_dense_rows_give_equal_results(kind):
    X, y = datasets.load_digits(return_X_y=True)
    design = bm1gen.compile(kind().fit(X[:, 16:40], y), X[:, 16:40])
    many = np.tile(X[:, 16:40], (4, 1))
    many[5, 3], many[6, 4], many[7, 5], many[8, 6] = np.nan, 1e9, -7, 2.5
    runs = [design.run(each) for each in (many[:100], many, sparse.csc_matrix(many), pd.DataFrame(many))]
    for run in runs[1:]:
        np.testing.assert_array_equal(run.scores[:100], runs[0].scores)
        np.testing.assert_array_equal(run.status[:100], runs[0].status)
    many[9, 2] = np.inf
    for each in many, sparse.csr_array(many):
        with pytest.raises(InputError, match="'x2': the reading in row 10 is infinite"):
            design.predict(each)


CURVED = {
    "imputer": [pre.StandardScaler(), SimpleImputer(strategy="median"), make_logistic_regression()],
    "yeo-johnson": [SimpleImputer(), pre.PowerTransformer(), GaussianNB()],
    "box-cox": [pre.PowerTransformer("box-cox"), SimpleImputer(), LinearDiscriminantAnalysis()],
    "quantiles": [SimpleImputer(), pre.QuantileTransformer(n_quantiles=30), make_logistic_regression()],
    "normal": [
        pre.QuantileTransformer(n_quantiles=30, output_distribution="normal"),
        SimpleImputer(),
        make_logistic_regression(),
    ],
    "two": [
        pre.FunctionTransformer(np.log),
        pre.StandardScaler(),
        pre.PowerTransformer(),
        SimpleImputer(),
        GaussianNB(),
    ],
}


@pytest.mark.parametrize("name", CURVED)
def test_imputers_and_curves(name, tmp_path):
    X = np.where(np.random.default_rng(0).random(WINE.shape) < 0.1, np.nan, WINE)[:, [0, 1, 6, 9, 12]]
    pipeline = make_pipeline(*CURVED[name]).fit(X[::2], WINES[::2])
    model, expected = save_and_reload(bm1gen.from_sklearn(pipeline, X[::2]), tmp_path), pipeline.predict_proba(X)
    assert compute_distance(model.predict_proba(X), expected).max() < 1e-3
    design = bm1gen.load_design(bm1gen.compile(model, X[::2]).write(tmp_path / "out"))
    assert design.meets_goal and compute_distance(design.predict_proba(X), expected).mean() < 0.01
    draws = model.sample(200, seed=0)[0]
    assert (model.predict(draws) == pipeline.predict(draws)).mean() > 0.98


def test_missing_category_is_imputed():
    frame = pd.DataFrame({"kind": np.array(["a", "b", np.nan], object)[WINES], "x": WINE[:, 0]})
    words = make_pipeline(SimpleImputer(strategy="constant", fill_value="none"), pre.OneHotEncoder())
    both = make_column_transformer((words, ["kind"]), (pre.StandardScaler(), ["x"]))
    pipeline = make_pipeline(both, make_logistic_regression()).fit(frame, WINES)
    design = bm1gen.compile(pipeline, frame)
    assert compute_distance(design.predict_proba(frame), pipeline.predict_proba(frame)).max() < 0.03


@pytest.mark.parametrize("function", [lambda x: x / x.sum(axis=1, keepdims=True), lambda x: x - x.mean(axis=0)])
def test_non_elementwise_function_is_rejected(function):
    pipeline = make_pipeline(pre.FunctionTransformer(function), GaussianNB()).fit(WINE, WINES)
    with pytest.raises(InputError, match="mixes features or rows"):
        bm1gen.from_sklearn(pipeline, WINE)


def test_reading_outside_curve_domain_is_rejected():
    model = bm1gen.from_sklearn(make_pipeline(pre.FunctionTransformer(np.log), GaussianNB()).fit(WINE, WINES), WINE)
    with pytest.raises(InputError, match="'x0': the reading -1 in row 1 is off its curve"):
        model.predict(-np.ones((1, 13)))
