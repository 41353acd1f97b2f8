"""The host's flags on the steps after a clipped reading, which leaves a wrong belief in a model in time."""

from collections.abc import Sequence

import numpy as np

from bm1gen.blocks.flags.hold import FlagHold, FlagHoldSimulator, find_present
from bm1gen.blocks.flags.recovery import TV_THRESHOLD, derive_outlier_hold
from bm1gen.blocks.spec import Inputs
from bm1gen.model.model import Model
from bm1gen.model.readings import ReadingsLike
from bm1gen.model.scales import Levels, Scale, to_float_readings
from bm1gen.model.sensors import Gaussian, Sensor

_BATCH_VALUES = 1 << 18
_MAX_PENDING_READINGS = 1 << 20
_FLAT_TOLERANCE = 0.01  # nats


def derive_clip_hold(model: Model, scales: Sequence[Scale]) -> FlagHold:
    """Return how long a clipped reading flags later steps: not at all, if clamping to `scales` changes no belief."""
    pairs = zip(model.evidence, scales, strict=False)
    if model.sequential and not all(_is_clamping_harmless(sensor, scale) for sensor, scale in pairs):
        return derive_outlier_hold(model)
    return FlagHold(0)


def _is_clamping_harmless(sensor: Sensor, scale: Scale) -> bool:
    """Exact inference clamps to a sensor's own scale too, and past both end codes an outlier floor is flat."""
    if sensor.scale is not None:
        return True
    if not (isinstance(sensor, Gaussian) and type(scale) is Levels):
        return False
    end_logs = sensor.compute_log_density(scale.first + scale.step * np.array([0, scale.count - 1]))
    return scale.wrap or bool(sensor.outliers and np.ptp(end_logs, axis=1).max() < _FLAT_TOLERANCE)


class HeldClipFlags:
    """Applies a design's `FlagHold`, as its C header does. Each call continues from the last."""

    def __init__(self, hold: FlagHold, scales: Sequence[Scale]) -> None:
        self._simulator = FlagHoldSimulator(hold)
        self._code_counts = [scale.count for scale in scales[: hold.witness_count]]

    def __call__(self, readings: ReadingsLike, inputs: Inputs, clipped: np.ndarray) -> np.ndarray:
        return self._simulator(clipped, inputs.restart, find_present(inputs.codes, self._code_counts))


class ExactClipFlags:
    """For a stored design that has no `FlagHold`, whose statuses must stay as they were.

    Flags the steps where clamping the readings to `scales` changes the exact posterior by more than `TV_THRESHOLD`.
    Each call continues from the last. The two exact filters are slow, so they catch up only when they must.
    """

    def __init__(self, model: Model, scales: Sequence[Scale]) -> None:
        self._model, self._scales = model, scales
        self._filters = model.create_exact_filter(), model.create_exact_filter()
        self._pending: list[tuple[list[np.ndarray], np.ndarray]] = []
        self._pending_readings = 0
        self._has_clipped = False

    def __call__(self, readings: ReadingsLike, inputs: Inputs, clipped: np.ndarray) -> np.ndarray:
        self._has_clipped |= bool(clipped.any())
        self._pending.append(([column.copy() for column in self._model.columns(readings)], inputs.restart))
        if not self._has_clipped and self._pending_readings < _MAX_PENDING_READINGS:
            self._pending_readings += len(clipped) * len(self._scales)
            return clipped
        affected = [self._find_affected_steps(*call) for call in self._pending]
        self._pending, self._pending_readings = [], 0
        return clipped | affected[-1]

    def _find_affected_steps(self, columns: list[np.ndarray], restart: np.ndarray) -> np.ndarray:
        model, affected = self._model, np.zeros(len(restart), bool)
        clamped = list(map(_clamp_readings, model.sensors, self._scales, columns, strict=True))
        batch_size = max(1, _BATCH_VALUES // model.hypothesis_count)
        for start in range(0, len(restart), batch_size):
            rows, posteriors = slice(start, start + batch_size), []
            for exact_filter, source in zip(self._filters, (columns, clamped), strict=True):
                log_likelihood = model.log_likelihood([column[rows] for column in source])
                posteriors.append(
                    np.exp(
                        exact_filter.run_forward(
                            log_likelihood, restart[rows], model.get_readings_by_input(source, rows)
                        )
                    )
                )
            affected[rows] = abs(posteriors[0] - posteriors[1]).sum(axis=1) / 2 > TV_THRESHOLD
        return affected


def _clamp_readings(sensor: Sensor, scale: Scale, readings: np.ndarray) -> np.ndarray:
    codes, clipped = scale.encode(readings)
    if sensor.scale is not None or not clipped.any():
        return readings
    clamped, codes = to_float_readings(readings).copy(), codes[clipped]
    clamped[clipped] = scale.first + scale.step * codes if isinstance(scale, Levels) else scale.values[codes]
    return clamped
