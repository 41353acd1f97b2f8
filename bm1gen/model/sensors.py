"""Sensors: the likelihood of a reading under each hypothesis."""

from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike

from bm1gen.errors import InputError, add_error_context
from bm1gen.limits import check_limit
from bm1gen.model.scales import Categories, Levels, Scale, to_float_readings
from bm1gen.structs import FrozenStruct

_FLOAT = np.finfo(np.float64)
_UNIFORM_PERIODS = 1000  # Noise this many periods wide is uniform on the circle.
_OUTLIER_SIGMAS = 5
_MAX_MEAN_SHIFT = 1.0  # standard deviations by which a hypothesis shifts a linear sensor's samples
_MAX_POISSON_RATE = 1e18  # near NumPy's limit; the standard deviation is then 1e-9 of the mean
_MAX_SIGMA = 1e300  # so that no sample overflows


class _Sensor(FrozenStruct, frozen=True, kw_only=True):
    """With a `scale` a sensor reports only that scale's values; without one it is continuous.

    `column` names the input that it reads, where that is not the sensor's own name.
    `span` is the lowest and the highest reading seen in training, which the hardware's input then covers.
    With `clip`, readings are clamped to that range.
    `intercept` holds a constant for each hypothesis, which is added to the log-likelihood of every reading.
    """

    scale: Scale | None = None
    column: str | None = None
    span: tuple[float, float] | None = None
    clip: tuple[float, float] | None = None
    intercept: np.ndarray | None = None

    def _check_intercept(self, hypothesis_count: int) -> None:
        if self.intercept is not None:
            intercept = validate_floats(self.intercept, "intercept", 1)
            if len(intercept) != hypothesis_count or not np.isfinite(intercept.max()):
                raise InputError(f"intercept must be {hypothesis_count} finite numbers, got {intercept.tolist()}")
            self._set_field("intercept", intercept)

    def _add_intercept(self, logs: np.ndarray) -> np.ndarray:
        return logs if self.intercept is None else logs + self.intercept

    def _check_numeric_fields(self, hypothesis_count: int) -> None:
        """Validate the shared fields of a sensor whose readings are numbers."""
        if self.scale is not None:
            if not isinstance(self.scale, Levels):
                raise InputError("its scale must be Levels; use a Table for bins or categories")
            check_limit("levels", self.scale.count)
        for field in ("span", "clip"):
            if getattr(self, field) is not None:
                bounds = validate_finite(getattr(self, field), field, 1).tolist()
                if len(bounds) != 2 or bounds[0] > bounds[1]:
                    raise InputError(f"{field} must be [minimum, maximum], not {bounds}")
                self._set_field(field, tuple(bounds))
        self._check_intercept(hypothesis_count)

    def describe(self, scale: Scale) -> str:
        """Return a description of how a reading x is encoded on `scale`."""
        clamp_text = "" if self.clip is None else f"hold x to {self.clip[0]!r}..{self.clip[1]!r}, then: "
        return clamp_text + scale.describe()

    def log_likelihood(self, readings: np.ndarray) -> np.ndarray:
        """Return log-likelihoods of shape (readings, hypotheses); zero for a missing reading."""
        if self.scale is None:
            values = to_float_readings(readings)
            logs = self._add_intercept(self.compute_log_density(np.nan_to_num(values)))
            return np.where(np.isnan(values)[:, None], 0.0, logs)
        unique_codes, index = np.unique(self.scale.encode(readings)[0], return_inverse=True)
        table = self.compute_log_table(self.scale, unique_codes.clip(max=self.scale.count - 1))
        table[unique_codes == self.scale.count] = 0.0
        return table[index]

    def compute_log_table(self, scale: Scale, codes: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return the log-likelihoods at the values of `scale`, shape (codes, hypotheses)."""
        return self._add_intercept(self.compute_log_density(scale.values[codes].astype(np.float64)))

    def compute_log_density(self, values: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _quantize(self, values: np.ndarray) -> np.ndarray:
        return values if self.scale is None else self.scale.values[self.scale.encode(values)[0]]


class Table(_Sensor, frozen=True, tag="table"):
    """Any likelihoods, shape (hypotheses, readings). Without a `scale` the readings are 0, 1, 2...

    `logs`, which `from_logs` sets, holds their logarithms where some are too small for a float.
    """

    name: str
    likelihood: np.ndarray
    logs: np.ndarray | None = None

    @staticmethod
    def from_logs(name: str, logs: ArrayLike, **keys: Any) -> Table:
        """Build a table from natural logarithms. Only -inf gives a zero likelihood; finite values never underflow."""
        with add_error_context(f"sensor {name!r}"):
            logs = validate_floats(logs, "log_likelihoods", 2)
            if not (logs <= np.log(_FLOAT.max)).all():
                raise InputError(f"log_likelihoods must be at most 709, not {logs.max():g}")
        likelihood = np.exp(logs)
        too_small = np.isfinite(logs) & (likelihood < _FLOAT.tiny)
        return Table(name, np.where(too_small, _FLOAT.tiny, likelihood), logs if too_small.any() else None, **keys)

    def __post_init__(self) -> None:
        with add_error_context(f"sensor {self.name!r}"):
            table = validate_weights(self.likelihood, "likelihood", dimensions=2)
            check_limit("levels", table.shape[1])
            check_limit("table entries", table.size)
            self._set_field("likelihood", table)
            self._check_intercept(len(table))
            if self.logs is not None:
                self._set_field("logs", validate_floats(self.logs, "logs", 2))
                if self.logs.shape != table.shape:
                    raise InputError(f"logs must have the shape of the likelihoods, {table.shape}")
            if self.scale is None:
                self._set_field("scale", Categories(tuple(range(table.shape[1]))))
            elif self.scale.count != table.shape[1]:
                raise InputError(f"there are {self.scale.count} readings, but {table.shape[1]} likelihoods a row")

    @property
    def hypothesis_count(self) -> int:
        return len(self.likelihood)

    def compute_log_table(self, scale: Scale, codes: np.ndarray | slice = slice(None)) -> np.ndarray:
        if self.logs is not None:
            return self._add_intercept(self.logs.T[codes].copy())
        with np.errstate(divide="ignore"):
            return self._add_intercept(np.log(self.likelihood.T[codes]))

    def sample(self, truth: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        assert self.scale is not None
        return self.scale.values[draw_from_rows(self.likelihood, truth, rng)]

    def widen_tails(self) -> Table:
        """Return a sensor whose samples are more often extreme, for stress tests."""
        return replace(self, likelihood=self.likelihood**0.25)


class Gaussian(_Sensor, frozen=True, tag="gaussian"):
    """A reading of `mean` plus normal noise; with a `period`, the difference wraps, as an angle's does.

    The fraction `outliers` of readings is instead uniform over `outlier_range`. That is by default the period, the
    levels, the `clip` or the `span`, or else the range within five standard deviations of a mean.
    """

    name: str
    mean: np.ndarray
    sigma: np.ndarray
    period: float | None = None
    outliers: float = 0.0
    outlier_range: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        with add_error_context(f"sensor {self.name!r}"):
            mean, sigma = validate_finite(self.mean, "mean", 1), validate_finite(np.atleast_1d(self.sigma), "sigma", 1)
            if len(sigma) not in (1, len(mean)):
                raise InputError(f"sigma has {len(sigma)} values, but mean has {len(mean)}")
            if (sigma <= 0).any():
                raise InputError(f"sigma must be above 0, not {sigma.min():g}")
            if self.period is not None and not 0 < self.period < np.inf:
                raise InputError(f"period must be above 0, not {self.period:g}")
            self._check_numeric_fields(len(mean))
            self._set_field("mean", mean)
            self._set_field("sigma", np.broadcast_to(sigma, mean.shape).copy())
            self._check_outliers()

    def _check_outliers(self) -> None:
        if not 0 <= self.outliers < 1:
            raise InputError(f"outliers must be a fraction in [0, 1), not {self.outliers!r}")
        self._set_field("outliers", float(self.outliers))
        if self.outliers or self.outlier_range is not None:
            # Fixed here, since the compiler widens `span`, which must not change the likelihoods.
            outlier_range = self._get_default_outlier_range() if self.outlier_range is None else self.outlier_range
            bounds = validate_finite(outlier_range, "outlier_range", 1)
            if len(bounds) != 2 or not 0 < float(bounds[1]) - float(bounds[0]) < np.inf:
                raise InputError(f"outlier_range must be [minimum, maximum], not {bounds.tolist()}")
            self._set_field("outlier_range", tuple(bounds.tolist()))

    def _get_default_outlier_range(self) -> tuple[float, float]:
        if self.period is not None:
            return -self.period / 2, self.period / 2
        if isinstance(self.scale, Levels):
            return self.scale.first - self.scale.step / 2, self.scale.values[-1] + self.scale.step / 2
        extent = _OUTLIER_SIGMAS * self.sigma
        return self.clip or self.span or ((self.mean - extent).min(), (self.mean + extent).max())

    @property
    def log_floor(self) -> float:
        """The outliers' log density. It also applies outside `outlier_range`, which bounds any reading's evidence."""
        if not self.outliers or self.outlier_range is None:
            return -np.inf
        return float(np.log(self.outliers) - np.log(self.outlier_range[1] - self.outlier_range[0]))

    @property
    def hypothesis_count(self) -> int:
        return len(self.mean)

    @property
    def is_informative(self) -> bool:
        """Whether the likelihood differs between hypotheses."""
        return bool((self.mean != self.mean[0]).any() or (self.sigma != self.sigma[0]).any())

    def compute_log_density(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):  # a log density that overflows means a density of zero
            z = values[:, None] - self.mean
            if self.period is not None:
                z -= self.period * np.rint(z / self.period)
            z /= self.sigma
            normal = -0.5 * z * z - (np.log(self.sigma) + 0.5 * np.log(2 * np.pi))
        return np.logaddexp(normal + np.log1p(-self.outliers), self.log_floor) if self.outliers else normal

    def sample(self, truth: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        sigma = self.sigma.clip(max=_UNIFORM_PERIODS * (self.period or np.inf))
        values = rng.normal(self.mean[truth], sigma[truth]).clip(-_FLOAT.max, _FLOAT.max)
        if self.outliers and self.outlier_range is not None:
            is_outlier = rng.random(len(values)) < self.outliers
            values[is_outlier] = rng.uniform(*self.outlier_range, np.count_nonzero(is_outlier))
        if self.period is not None:
            values -= self.period * np.rint(values / self.period)
        return self._quantize(values)

    def widen_tails(self) -> Gaussian:
        return replace(self, sigma=2.5 * np.minimum(self.sigma, _MAX_SIGMA))


class Count(_Sensor, frozen=True, tag="count"):
    """A count whose log-likelihood is the reading times `weight`, as in multinomial naive Bayes.

    `rate` is the mean count under each hypothesis. It sets samples and the input range, not the posterior.
    """

    name: str
    weight: np.ndarray
    rate: np.ndarray

    def __post_init__(self) -> None:
        with add_error_context(f"sensor {self.name!r}"):
            weight, rate = validate_floats(self.weight, "weight", 1), validate_finite(self.rate, "rate", 1)
            if not (weight < np.sqrt(_FLOAT.max)).all():
                raise InputError("weight must be finite and below 1e154, or -inf where a count is impossible")
            if rate.shape != weight.shape or (rate < 0).any():
                raise InputError(f"rate must have {len(weight)} non-negative values, one for each weight")
            self._check_numeric_fields(len(weight))
            self._set_field("weight", weight)
            self._set_field("rate", rate)

    @property
    def hypothesis_count(self) -> int:
        return len(self.weight)

    def compute_log_density(self, values: np.ndarray) -> np.ndarray:
        counts = values.clip(min=0)[:, None]
        return np.where(counts > 0, self.weight, 0.0) * counts

    def sample(self, truth: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        rate = self.rate[truth]
        return self._quantize(np.where(rate > _MAX_POISSON_RATE, rate, rng.poisson(rate.clip(max=_MAX_POISSON_RATE))))

    def widen_tails(self) -> Count:
        return replace(self, rate=2 * self.rate + 0.1)


class Linear(_Sensor, frozen=True, tag="linear"):
    """A reading that adds `weight * (reading - centre)` to the log posterior, as in logistic regression.

    `mean` and `sigma` describe the typical readings. They set samples and the input range, not the posterior.
    Such a model cannot marginalize a reading, so a missing one counts as `centre`, and a design flags it.
    """

    name: str
    weight: np.ndarray
    mean: float = 0.0
    sigma: float = 1.0
    centre: float = 0.0

    def __post_init__(self) -> None:
        with add_error_context(f"sensor {self.name!r}"):
            self._set_field("weight", validate_finite(self.weight, "weight", 1))
            values = validate_finite([self.mean, self.sigma, self.centre], "each of mean, sigma and centre", 1).tolist()
            for field, value in zip(("mean", "sigma", "centre"), values, strict=True):
                self._set_field(field, value)
            if self.sigma <= 0:
                raise InputError(f"sigma must be above 0, not {self.sigma:g}")
            if self.scale is not None:
                raise InputError("the compiler chooses a linear sensor's levels; give a span instead")
            self._check_numeric_fields(len(self.weight))

    @property
    def hypothesis_count(self) -> int:
        return len(self.weight)

    @property
    def min_reading(self) -> float:
        """The lower bound on readings: 0 if the training readings start at 0, as counts and pixels do."""
        return 0.0 if self.span is not None and self.span[0] == 0 == self.centre else -np.inf

    def compute_log_density(self, values: np.ndarray) -> np.ndarray:
        return (values[:, None] - self.centre) * self.weight

    @property
    def means(self) -> np.ndarray:
        """The sample mean under each hypothesis. Equal-variance Gaussians with these means give these weights."""
        shift = (self.sigma * (self.weight - self.weight.mean())).clip(-_MAX_MEAN_SHIFT, _MAX_MEAN_SHIFT)
        return self.mean + self.sigma * shift

    def sample(self, truth: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.normal(self.means[truth], self.sigma).clip(min=self.min_reading)

    def widen_tails(self) -> Linear:
        return replace(self, sigma=2.5 * min(self.sigma, _MAX_SIGMA))


class Control(_Sensor, frozen=True, tag="control"):
    """A control input of the motion model, which carries no evidence. The model appends these to its sensors."""

    name: str
    hypothesis_count: int

    def compute_log_density(self, values: np.ndarray) -> np.ndarray:
        return np.zeros((len(values), self.hypothesis_count))

    def sample(self, truth: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return zeros (no motion). A trajectory's controls are sampled together with its states."""
        return np.zeros(len(truth))

    def widen_tails(self) -> Control:
        return self


Sensor = Table | Gaussian | Count | Linear | Control


def validate_floats(values: object, field_name: str, dimensions: int) -> np.ndarray:
    shape = "a list of numbers" if dimensions == 1 else "rows of numbers, all of one length"
    try:
        array = np.array(values, dtype=np.float64, order="C")
    except TypeError, ValueError:
        raise InputError(f"{field_name} must be {shape}") from None
    if array.ndim != dimensions or array.size == 0:
        raise InputError(f"{field_name} must be {shape}, not of shape {array.shape}")
    return array


def validate_finite(values: object, field_name: str, dimensions: int) -> np.ndarray:
    array = validate_floats(values, field_name, dimensions)
    if not np.isfinite(array).all():
        raise InputError(f"{field_name} must be finite, but holds {array[~np.isfinite(array)][0]}")
    return array


def validate_weights(values: object, field_name: str, dimensions: int) -> np.ndarray:
    """Return `values` as unnormalised probabilities: finite, non-negative, and with no all-zero row."""
    array = validate_finite(values, field_name, dimensions)
    if (array < 0).any():
        raise InputError(f"{field_name} must not be negative, but holds {array.min():g}")
    if (empty := ~array.any(axis=-1)).any():
        raise InputError(f"{field_name} is all zero" + (f" in row {empty.argmax() + 1}" if dimensions == 2 else ""))
    return array


def rescale_for_summation(rows: np.ndarray) -> np.ndarray:
    """Return `rows`, scaled down if their sums could overflow."""
    return rows if rows.max() < _FLOAT.max / rows.size else rows / rows.max(axis=-1, keepdims=True)


def draw_from_rows(table: np.ndarray, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return, for each index in `rows`, a column index drawn in proportion to that row of `table`."""
    cumulative = rescale_for_summation(table).cumsum(axis=1)
    # Row r spans r..r+1, so that one sorted search serves every row.
    edges = (cumulative / cumulative[:, -1:] + np.arange(len(table))[:, None]).ravel()
    return np.searchsorted(edges, rows + rng.random(len(rows)), side="right") - rows * table.shape[1]
