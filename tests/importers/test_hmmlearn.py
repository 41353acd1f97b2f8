"""The exact filter equals hmmlearn's forward pass."""

import numpy as np
import pytest
from scipy.special import softmax

from bm1gen import from_hmmlearn
from bm1gen.errors import InputError

hmm = pytest.importorskip("hmmlearn.hmm")


def make_random_hmm(kind, rng):
    features = int(rng.integers(2, 5))
    if kind in ("categorical", "multinomial"):
        model = hmm.CategoricalHMM(2) if kind == "categorical" else hmm.MultinomialHMM(2, n_trials=6)
        model.emissionprob_ = rng.dirichlet(np.ones(features), 2)
    else:
        model = hmm.GaussianHMM(2, covariance_type=kind)
        model.means_ = rng.normal(size=(2, features))
        variances = rng.uniform(0.2, 3, (2, features))
        matrices = variances[:, :, None] * np.eye(features)
        model.covars_ = {
            "diag": variances,
            "spherical": variances[:, 0],
            "full": matrices,
            "tied": matrices[0],
        }[kind]
    model.startprob_ = rng.dirichlet([1, 1]) if rng.random() < 0.7 else np.array([0.0, 1.0])
    model.transmat_ = rng.dirichlet([0.7, 0.7], 2)
    return model


def run_forward_pass(model, X):
    from hmmlearn._hmmc import forward_log

    return softmax(forward_log(model.startprob_, model.transmat_, model._compute_log_likelihood(X))[1], axis=1)


@pytest.mark.parametrize("kind", ["categorical", "multinomial", "diag", "spherical", "full", "tied"])
def test_random_hmm_matches_forward_pass(kind):
    for seed in range(10):
        model = make_random_hmm(kind, np.random.default_rng(seed))
        imported = from_hmmlearn(model)
        X, _ = model.sample(200, random_state=seed)
        expected = np.vstack([run_forward_pass(model, X[:120]), run_forward_pass(model, X[120:])])
        np.testing.assert_allclose(imported.predict_proba(X, [120, 80]), expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize("covariance", ["diag", "spherical"])
def test_last_step_matches_predict_proba(covariance):
    X, _ = make_random_hmm("diag", np.random.default_rng(3)).sample(300, random_state=0)
    model = hmm.GaussianHMM(2, covariance_type=covariance, random_state=0).fit(X)
    expected = [model.predict_proba(X[:end])[-1] for end in range(1, 20)]
    np.testing.assert_allclose(from_hmmlearn(model).predict_proba(X[:19]), expected, rtol=0, atol=1e-9)


def test_unsupported_hmm_is_rejected():
    X = np.random.default_rng(0).normal(size=(60, 2))
    for model, message in [
        (hmm.GaussianHMM(2), "not fitted"),
        (hmm.GaussianHMM(2, covariance_type="full", random_state=0).fit(X), "correlated"),
        (hmm.GMMHMM(2), "not GMMHMM"),
    ]:
        with pytest.raises(InputError, match=message):
            from_hmmlearn(model)
