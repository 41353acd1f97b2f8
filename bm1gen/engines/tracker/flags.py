"""The status of each of the tracker's answers, as the gateware gives it."""

import numpy as np

from bm1gen.blocks.flags.hold import FlagHoldSimulator, find_present
from bm1gen.blocks.spec import Status
from bm1gen.engines.tracker.spec import TrackerSpec


class StatusSimulator:
    """Each call continues from the last."""

    def __init__(self, spec: TrackerSpec) -> None:
        self._spec = spec
        self._hold = FlagHoldSimulator(spec.flag_hold)
        self._dropout_hold = FlagHoldSimulator(spec.dropout_hold)
        self._empty_steps = 0

    def __call__(
        self, min_cost: np.ndarray, codes: np.ndarray, table_codes: np.ndarray, restart: np.ndarray, errors: np.ndarray
    ) -> np.ndarray:
        """Return each step's status. `errors` marks the steps whose folded sums overflowed."""
        spec, control_missing = self._spec, np.zeros(len(min_cost), bool)
        if spec.guarded:
            errors |= min_cost & 1 > 0
        if spec.ceiling_bits is not None:
            errors |= (min_cost & spec.excluded - 1) >> spec.ceiling_bits > 0
        for control, count in spec.controls.items():
            rows = table_codes[:, control]
            errors |= ~restart & ((rows == 0) | (rows == count - 1))
            control_missing |= ~restart & (rows >= count)
        present = find_present(codes, spec.monitored_code_counts)
        unresolved = self._hold(errors, restart, present) | control_missing
        if spec.dropout_limit:
            any_present = present.any(axis=1, keepdims=True)
            unresolved |= self._dropout_hold(self._find_long_dropouts(any_present[:, 0], restart), restart, any_present)
        status = unresolved * np.uint8(Status.UNRESOLVED)
        status[min_cost >= spec.excluded] = Status.IMPOSSIBLE
        return status

    def _find_long_dropouts(self, any_present: np.ndarray, restart: np.ndarray) -> np.ndarray:
        """Return a mask of the steps that are more than `dropout_limit` past the last reading or restart."""
        steps = np.arange(len(restart))
        empty_steps = steps - np.maximum.accumulate(np.where(any_present | restart, steps, -1 - self._empty_steps))
        self._empty_steps = int(empty_steps[-1]) if len(steps) else self._empty_steps
        return empty_steps > self._spec.dropout_limit
