"""A model with transitions from an hmmlearn model."""

import copy
from typing import Any

import numpy as np

from bm1gen.errors import InputError, add_error_context
from bm1gen.importers.verification import evaluate_source, verify_model
from bm1gen.model.model import Model
from bm1gen.model.readings import ReadingsLike
from bm1gen.model.sensors import Count, Gaussian, Sensor, Table

MAX_SEQUENCE_LENGTH = 64
MAX_TRANSITION_PRODUCTS = 1 << 25  # bounds the time of hmmlearn's passes over all prefixes of a sequence


def from_hmmlearn(hmm: Any, X: ReadingsLike | None = None) -> Model:
    """Return the model whose posterior at each step is the normalised forward pass of `hmm`.

    The states are 0, 1, 2..., and the inputs x0, x1... hmmlearn's own `predict_proba` also looks at later steps.
    The model is compared with `hmm` on probe sequences and on the first rows of `X`, and refused if they differ.
    """
    class_name = type(hmm).__name__
    if class_name not in _EMISSION_CONVERTERS:
        raise InputError(f"expected a GaussianHMM, a CategoricalHMM or a MultinomialHMM, not {class_name}")
    with add_error_context(class_name):
        start, transition = _get_parameter(hmm, "startprob_"), _get_parameter(hmm, "transmat_")
        sensors = tuple(_EMISSION_CONVERTERS[class_name](hmm))
        model = Model(tuple(range(len(start))), sensors, start, transition, name="hmm")
    _verify_hmm(hmm, model, X)
    return model


def _verify_hmm(hmm: Any, model: Model, X: ReadingsLike | None) -> None:
    length = int(np.clip(MAX_TRANSITION_PRODUCTS**0.5 / model.hypothesis_count / 2, 2, MAX_SEQUENCE_LENGTH))
    rng = np.random.default_rng(0)
    states = rng.integers(model.hypothesis_count, size=length)  # independent, so that rare transitions occur too
    sequences = [np.column_stack([sensor.sample(states, rng) for sensor in model.sensors])]
    if isinstance(model.sensors[0], Gaussian):
        sequences.append(3 * sequences[0])
    if X is not None:
        with add_error_context("X"):
            sequences.append(np.column_stack([column[:length] for column in model.columns(X)]))
    expected = np.vstack([_run_forward_pass(hmm, sequence, model.hypothesis_count) for sequence in sequences])
    verify_model(type(hmm).__name__, model, np.vstack(sequences), expected, [len(rows) for rows in sequences])


def _run_forward_pass(hmm: Any, sequence: np.ndarray, state_count: int) -> np.ndarray:
    """Return filtered posteriors through the public API: at a prefix's last step, smoothing equals filtering."""

    def predict_rows(steps: np.ndarray) -> np.ndarray:
        source = copy.copy(hmm)  # predict_proba sets attributes
        prefixes = np.vstack([sequence[: step + 1] for step in steps]).astype(np.float64)
        if not hasattr(hmm, "means_") and (prefixes % 1 == 0).all():
            prefixes = prefixes.astype(np.int64)
        source.n_trials = prefixes.sum(axis=1)  # so that a MultinomialHMM accepts any total count
        posteriors = source.predict_proba(prefixes, steps + 1)
        return posteriors[(steps + 1).cumsum() - 1]

    return evaluate_source(predict_rows, len(sequence), state_count)


def _get_parameter(hmm: Any, name: str) -> np.ndarray:
    if not hasattr(hmm, name):
        raise InputError(f"it is not fitted: call fit, or set {name.lstrip('_')}")
    return np.asarray(getattr(hmm, name), dtype=np.float64)


def _convert_gaussian(hmm: Any) -> list[Sensor]:
    means = _get_parameter(hmm, "means_")
    # The public covars_ fails on a model set by hand, and has the wrong shape after a spherical fit.
    covariances = _get_parameter(hmm, "_covars_")
    if hmm.covariance_type in ("full", "tied"):
        if (covariances * (1 - np.eye(means.shape[1]))).any():
            raise InputError('its features are correlated within a state; fit with covariance_type="diag"')
        covariances = np.diagonal(covariances, axis1=-2, axis2=-1)
    elif hmm.covariance_type == "spherical":
        covariances = covariances.reshape(len(means), -1)
    sigmas = np.sqrt(np.broadcast_to(covariances, means.shape))
    return [Gaussian(f"x{index}", means[:, index], sigmas[:, index]) for index in range(means.shape[1])]


def _convert_categorical(hmm: Any) -> list[Sensor]:
    return [Table("x0", _get_parameter(hmm, "emissionprob_"))]


def _convert_multinomial(hmm: Any) -> list[Sensor]:
    trials = np.mean(1 if hmm.n_trials is None else hmm.n_trials)
    with np.errstate(divide="ignore"):
        columns = enumerate(_get_parameter(hmm, "emissionprob_").T)
        return [Count(f"x{index}", np.log(probabilities), trials * probabilities) for index, probabilities in columns]


_EMISSION_CONVERTERS = {
    "GaussianHMM": _convert_gaussian,
    "CategoricalHMM": _convert_categorical,
    "MultinomialHMM": _convert_multinomial,
}
