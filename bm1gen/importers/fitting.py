"""Fitting a naive Bayes model, or a chain of states, to labelled columns."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.naive_bayes import CategoricalNB, GaussianNB

from bm1gen.data.columns import TrainingData
from bm1gen.errors import InputError
from bm1gen.limits import check_limit
from bm1gen.model.model import Model, make_restart_mask
from bm1gen.model.readings import compute_sequence_lengths
from bm1gen.model.scales import Categories
from bm1gen.model.sensors import Gaussian, Sensor, Table

FOLD_COUNT = 5
_SIGNIFICANT_DIGITS = 6
_MAX_MAGNITUDE = 1e150
_MIN_SIGMA_FRACTION = 1e-3  # of the whole column's standard deviation


class Fitter:
    """Fits each column on the rows where it is present. With `sequence`, rows are time steps."""

    def __init__(self, data: TrainingData, sequence: bool = False) -> None:
        self.data, self.sequence = data, sequence
        self.classes = tuple(data.labels.categories.tolist())
        self.truth = data.labels.codes.astype(np.intp)
        check_limit("hypotheses", len(self.classes), "merge classes of the target, or name another --target")
        check_limit("sensors", len(data.features))
        if sequence:
            check_limit("states with a transition matrix", len(self.classes))
        self._is_used = (self.truth >= 0) & (data.weights > 0)
        if np.count_nonzero(self._is_used) < 2:
            raise InputError("fewer than 2 rows have both a target and a weight above 0")
        self.restart = make_restart_mask(len(self.truth), data.lengths)
        self._numeric = {name: c for name, c in data.features.items() if isinstance(c, np.ndarray)}
        self._categorical = {name: c for name, c in data.features.items() if isinstance(c, pd.Categorical)}
        for name, column in self._categorical.items():
            check_limit("levels", len(column.categories), f"merge categories of column {name!r}, or --ignore it")
        for name, column in self._numeric.items():
            if not 1 / _MAX_MAGNITUDE < (magnitude := np.nanmax(abs(column))) < _MAX_MAGNITUDE:
                raise InputError(
                    f"column {name!r} reaches {magnitude:g}, whose square is outside the range of a float; rescale it"
                )
        self._min_sigmas = {name: estimate_min_sigma(column) for name, column in self._numeric.items()}

    def fit_model(self, name: str = "model", rows: np.ndarray | None = None) -> Model:
        """Return the model fitted on the labelled rows, restricted to the mask `rows` if given."""
        used = self._is_used if rows is None else rows & self._is_used
        sensors: dict[str, Sensor] = {}
        for names, present in _group_by_row_mask({n: used & ~np.isnan(c) for n, c in self._numeric.items()}):
            sensors.update(zip(names, self._fit_gaussians(names, present), strict=True))
        for names, present in _group_by_row_mask({n: used & (c.codes >= 0) for n, c in self._categorical.items()}):
            sensors.update(zip(names, self._fit_tables(names, present), strict=True))
        weights = self.data.weights[used]
        prior = np.bincount(self.truth[used], weights, len(self.classes)) / weights.sum()
        transition: Any = self._fit_transition(used) if self.sequence else None
        ordered = tuple(sensors[name] for name in self.data.features)
        return Model(self.classes, ordered, prior, transition, name=name, inputs=tuple(self.data.inputs))

    def cross_validate(self) -> float:
        """Return the weighted fraction of labelled rows that a model fitted on the other folds classifies correctly."""
        labelled = np.flatnonzero(self._is_used)
        folds = np.full(len(self.truth), -1)
        if self.sequence:  # Contiguous folds, since adjacent steps are strongly correlated.
            folds = np.searchsorted(labelled, np.arange(len(folds))) * FOLD_COUNT // len(labelled)
        else:
            shuffled = np.random.default_rng(0).permutation(labelled)
            folds[shuffled[np.argsort(self.truth[shuffled], kind="stable")]] = np.arange(len(labelled)) % FOLD_COUNT
        correct_weight = 0.0
        for fold in np.unique(folds[labelled]):
            is_held_out = folds == fold
            readings = {name: np.asarray(column[is_held_out]) for name, column in self.data.features.items()}
            lengths = compute_sequence_lengths(self.restart[is_held_out])
            best = self.fit_model(rows=~is_held_out).predict_log_proba(readings, lengths).argmax(axis=1)
            correct_weight += self.data.weights[is_held_out] @ (best == self.truth[is_held_out])
        return float(correct_weight / self.data.weights[labelled].sum())

    def _fit_gaussians(self, names: list[str], rows: np.ndarray) -> list[Gaussian]:
        X = np.column_stack([self._numeric[name][rows] for name in names])
        # A class with too few rows to estimate its variance takes the whole column's.
        mean = np.tile([np.nanmean(self._numeric[name]) for name in names], (len(self.classes), 1))
        sigma = np.tile([np.nanstd(self._numeric[name]) for name in names], (len(self.classes), 1))
        if len(X):
            fitted: Any = GaussianNB(var_smoothing=0).fit(X, self.truth[rows], self.data.weights[rows])
            has_variance = np.bincount(self.truth[rows])[fitted.classes_] > 1
            mean[fitted.classes_] = fitted.theta_
            sigma[fitted.classes_[has_variance]] = np.sqrt(fitted.var_[has_variance])
        sensors = []
        for index, name in enumerate(names):
            span = float(np.nanmin(self._numeric[name])), float(np.nanmax(self._numeric[name]))
            sigmas = np.maximum(sigma[:, index], self._min_sigmas[name])
            sensors.append(make_rounded_gaussian(name, mean[:, index], sigmas, span=span))
        return sensors

    def _fit_tables(self, names: list[str], rows: np.ndarray) -> list[Table]:
        scales = [Categories(tuple(self._categorical[name].categories.tolist())) for name in names]
        logs = [np.full((len(self.classes), scale.count), -np.log(scale.count)) for scale in scales]
        if rows.any():
            X = np.column_stack([self._categorical[name].codes[rows] for name in names])
            counts: Any = [scale.count for scale in scales]
            estimator: Any = CategoricalNB(alpha=1.0, fit_prior=False, min_categories=counts)
            estimator.partial_fit(X, self.truth[rows], np.arange(len(self.classes)), self.data.weights[rows])
            logs = estimator.feature_log_prob_
        return [
            Table(name, _round_significant(np.exp(table)), scale=scale)
            for name, table, scale in zip(names, logs, scales, strict=True)
        ]

    def _fit_transition(self, used: np.ndarray) -> np.ndarray:
        """Return the transition matrix. A pseudocount of 2 per row keeps unobserved transitions possible."""
        pairs = used[:-1] & used[1:] & ~self.restart[1:]
        state_count = len(self.classes)
        counts = np.full((state_count, state_count), 2 / state_count)
        np.add.at(counts, (self.truth[:-1][pairs], self.truth[1:][pairs]), self.data.weights[1:][pairs])
        return counts / counts.sum(axis=1, keepdims=True)


def make_rounded_gaussian(name: str, mean: np.ndarray, sigma: np.ndarray, **keys: Any) -> Gaussian:
    """Return a Gaussian without insignificant digits, so that its model file is readable."""
    rounded_sigma = _round_significant(sigma)
    decimals = _SIGNIFICANT_DIGITS - 1 - int(np.floor(np.log10(rounded_sigma.min())))
    return Gaussian(name, np.array([round(value, decimals) for value in mean.tolist()]), rounded_sigma, **keys)


def _group_by_row_mask(present: dict[str, np.ndarray]) -> list[tuple[list[str], np.ndarray]]:
    """Group the columns that are present in the same rows, and so can share one estimator."""
    groups: dict[bytes, tuple[list[str], np.ndarray]] = {}
    for name, rows in present.items():
        groups.setdefault(np.packbits(rows).tobytes(), ([], rows))[0].append(name)
    return list(groups.values())


def estimate_min_sigma(column: np.ndarray) -> float:
    """Return a lower bound on a class's standard deviation, from the quantization step of `column`."""
    values = np.unique(column[~np.isnan(column)])
    quantization_sigma = np.diff(values).min() / np.sqrt(12)
    return float(max(quantization_sigma, _MIN_SIGMA_FRACTION * np.nanstd(column)))


def _round_significant(values: np.ndarray) -> np.ndarray:
    return np.array([float(f"{value:.{_SIGNIFICANT_DIGITS}g}") for value in values.flat]).reshape(values.shape)
