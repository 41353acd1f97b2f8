"""The bit-exact simulator of the ADC wrapper."""

import numpy as np

from bm1gen.blocks.beats import Beats
from bm1gen.blocks.converters.spec import ConvertedSpec
from bm1gen.blocks.flags.hold import FlagHoldSimulator, find_present
from bm1gen.blocks.spec import Answers, Inputs, mark_clipped
from bm1gen.report import split_range

_MAX_TABLE_CODES = 1 << 12  # per sensor, for the precomputed table of words
_MAX_TOTAL_TABLE_CODES = 1 << 22
_BLOCK_CODES = 1 << 16


class Translator:
    """Translates ADC codes to the inner core's codes."""

    def __init__(self, spec: ConvertedSpec) -> None:
        self.spec, self.counts = spec, np.array([scale.count for scale in spec.scales], dtype=np.int32)
        self.table = None
        if self.counts.max() <= _MAX_TABLE_CODES and self.counts.sum() <= _MAX_TOTAL_TABLE_CODES:
            self.offsets = np.r_[0, (self.counts + 1).cumsum()[:-1]].astype(np.int32)
            sensors = np.arange(len(self.counts)).repeat(self.counts + 1)
            self.table = self._compute_words(sensors, np.arange(len(sensors)) - self.offsets[sensors]).astype(np.int32)

    def __call__(self, codes: np.ndarray | Beats) -> tuple[np.ndarray | Beats, np.ndarray]:
        """Return the inner codes, and a mask of the clipped observations."""
        spec = self.spec
        if spec.default_codes is None:
            return self._translate_dense(np.asarray(codes))
        beats = Beats.from_codes(codes, spec.default_codes)
        words, clipped = self._lookup_words(beats.sensors, beats.codes), np.zeros(len(beats), dtype=bool)
        clipped[beats.starts.searchsorted(np.flatnonzero(words & 1), "right") - 1] = True
        inner = Beats(beats.starts, beats.sensors, (words >> 1).astype(np.int32), spec.inner.default_codes)
        return inner if spec.inner.reads_sparse else np.asarray(inner), clipped

    def _translate_dense(self, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        inner, clipped = np.empty(codes.shape, dtype=np.int32), np.empty(len(codes), dtype=bool)
        sensors = np.arange(codes.shape[1])[:, None]
        for rows in split_range(len(codes), _BLOCK_CODES // codes.shape[1]):
            words = self._lookup_words(sensors, np.ascontiguousarray(codes[rows].T))
            inner[rows], clipped[rows] = (words >> 1).T, np.bitwise_or.reduce(words) & 1
        return inner, clipped

    def _lookup_words(self, sensors: np.ndarray, codes: np.ndarray) -> np.ndarray:
        if self.table is None:
            return self._compute_words(sensors, codes)
        return self.table.take(self.offsets[sensors] + np.minimum(codes, self.counts[sensors]))

    def _compute_words(self, sensors: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """`sensors` must be sorted along the first axis, unless the core takes beats."""
        if self.spec.defaults:
            return self.spec.recoders[0].recode(sensors, codes)
        words = codes.astype(np.int64) << 1
        for recoder in self.spec.recoders:
            rows = slice(*sensors.ravel().searchsorted(recoder.sensors[0] + [0, 1]))
            words[rows] = recoder.recode(0, codes[rows])
        return words


class ConvertedSimulator:
    """A stateful simulator that starts from reset."""

    def __init__(self, translator: Translator) -> None:
        self._translator, self._spec = translator, translator.spec
        self._step, self._hold = self._spec.inner.create_simulator(), FlagHoldSimulator(self._spec.flag_hold)

    def __call__(self, inputs: Inputs) -> Answers:
        codes, flagged = self._translator(inputs.codes)
        if self._spec.keeps_state:
            present = find_present(inputs.codes, self._translator.counts[: self._spec.witness_count].tolist())
            flagged = self._hold(flagged, inputs.restart, present.all(axis=1, keepdims=True))
        values, best, status, cycles = self._step(Inputs(codes, inputs.restart))
        return Answers(values, best, mark_clipped(status, flagged), cycles + self._spec.latency)
