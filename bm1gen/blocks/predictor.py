"""The prediction API of designs and boards: readings in physical units in, labels and probabilities out."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bm1gen.blocks.flags.clipping import ExactClipFlags, HeldClipFlags
from bm1gen.blocks.flags.hold import FlagHold
from bm1gen.blocks.spec import Answers, Inputs, Spec, Status, mark_clipped
from bm1gen.blocks.summary.spec import NO_POSTERIOR
from bm1gen.errors import InputError
from bm1gen.model.model import Model, make_restart_mask
from bm1gen.model.readings import ReadingsLike, get_lengths
from bm1gen.report import iter_batches, split_range, warn

_BATCH_VALUES = 1 << 21
_CODES_PER_VALUE = 16  # if sparse codes must be made dense, a batch holds this many times as many
_STATUS_NAMES = np.array([status.name.lower() for status in Status], dtype=object)


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """The hardware's answers. The integer outputs are `values`, also named `counts`, `scores` or `llr`."""

    model: Model
    spec: Spec
    answers: Answers
    clipped: np.ndarray

    @property
    def values(self) -> np.ndarray:
        return self.answers.values

    @property
    def best(self) -> np.ndarray:
        """The index of the best hypothesis, -1 where there is no answer."""
        return np.where(self.answered, self.answers.best.astype(np.int64), -1)

    @property
    def cycles(self) -> np.ndarray:
        """The latency from accepting the observation to the last result beat, without stalls."""
        return self.answers.cycles

    @cached_property
    def status(self) -> np.ndarray:
        """Each is "ok", "clipped", "unresolved" or "impossible"."""
        return _STATUS_NAMES[mark_clipped(self.answers.status, self.clipped)]

    @cached_property
    def answered(self) -> np.ndarray:
        return self.spec.get_answered_mask(self.answers)

    @cached_property
    def labels(self) -> np.ndarray:
        return self.model.get_labels(self.answers.best, self.answered)

    @cached_property
    def proba(self) -> np.ndarray:
        return self.spec.compute_posterior(self.answers)

    @cached_property
    def mean(self) -> np.ndarray:
        """The posterior's mean on each axis of a grid, shape (rows, axes). A heading's is circular."""
        if (grid := self.model.grid) is None:
            raise InputError("a mean needs a model on a grid; this one's hypotheses are labels")
        return self._map_batches(lambda answers: self.spec.compute_mean(answers, grid))

    @cached_property
    def probability(self) -> np.ndarray:
        """The probability of the best hypothesis; NaN where there is no answer."""
        return self._map_batches(self.spec.compute_probability)

    def _map_batches(self, compute: Callable[[Answers], np.ndarray]) -> np.ndarray:
        """Apply `compute` in batches, so that a long run's posteriors are never all in memory."""
        batches = split_range(len(self), _BATCH_VALUES // self.spec.value_count)
        return np.concatenate([compute(self.part(rows).answers) for rows in batches])

    def part(self, rows: slice) -> Run:
        """Return a run with only `rows`."""
        return Run(self.model, self.spec, Answers(*(field[rows] for field in self.answers)), self.clipped[rows])

    def __getattr__(self, name: str) -> np.ndarray:
        if "spec" in vars(self) and name == self.spec.value_name:
            return self.values
        raise AttributeError(f"this run has no {name!r}")

    def __len__(self) -> int:
        return len(self.clipped)

    def __repr__(self) -> str:
        return f"<Run: {self.spec.value_name} for {len(self)} observations>"


class Predictor:
    """For a model with transitions, the rows of `X` are time steps, and `lengths` splits them into sequences."""

    model: Model
    spec: Spec
    clip_hold: FlagHold | None = None

    @property
    def classes_(self) -> np.ndarray:
        return self.model.classes_

    @cached_property
    def host_model(self) -> Model:
        return self.spec.get_host_model(self.model)

    def run(self, X: ReadingsLike, lengths: Sequence[int] | None = None) -> Run:
        """Return the hardware's full answer for each row."""
        return self._run(self._compute_answers, X, lengths)

    def predict(self, X: ReadingsLike, lengths: Sequence[int] | None = None) -> np.ndarray:
        """Return the hardware's best label for each row; None where it has no answer."""
        inputs, clipped = self._encode_and_flag(X, lengths)
        best, answered = np.zeros(len(clipped), dtype=np.intp), np.zeros(len(clipped), dtype=bool)
        step = self._create_simulator()
        for rows in self._iter_batches(len(clipped)):  # only one batch of values is in memory at a time
            answers = step(inputs.part(rows))
            best[rows], answered[rows] = answers.best, self.spec.get_answered_mask(answers)
        warn_if_unanswered(answered)
        return self.model.get_labels(best, answered)

    def predict_proba(self, X: ReadingsLike, lengths: Sequence[int] | None = None) -> np.ndarray:
        """Return the hardware's posterior, shape (samples, hypotheses); NaN where it has no answer."""
        if not self.spec.has_posterior:  # checked before a board or a filter changes state
            raise InputError(NO_POSTERIOR)
        return self.run(X, lengths).proba

    def encode(self, X: ReadingsLike, lengths: Sequence[int] | None = None) -> tuple[Inputs, np.ndarray]:
        """Return the core's inputs, and a mask of the rows with an out-of-range reading."""
        codes, clipped = self.spec.encode(self.host_model.columns(X), self.model.sensor_inputs)
        return Inputs(codes, make_restart_mask(len(codes), get_lengths(X, lengths))), clipped

    def _compute_answers(self, inputs: Inputs) -> Answers:
        step = self._create_simulator()
        if self.spec.keeps_state:  # a stateful simulator needs no more memory than its answers
            return step(inputs)
        return Answers.concatenate([step(inputs.part(rows)) for rows in self._iter_batches(len(inputs.codes))])

    def _create_simulator(self) -> Callable[[Inputs], Answers]:
        return self.spec.create_simulator()

    def _iter_batches(self, row_count: int) -> Iterator[slice]:
        values_per_row = max(self.spec.hypothesis_count, len(self.spec.scales) // _CODES_PER_VALUE)
        return iter_batches("answering", row_count, _BATCH_VALUES // values_per_row)

    def _encode_and_flag(
        self, X: ReadingsLike, lengths: Sequence[int] | None, resume: bool = False
    ) -> tuple[Inputs, np.ndarray]:
        """Encode `X`; for a stateful core, also flag the steps after a clipped reading. `resume` disables restarts."""
        inputs, clipped = self.encode(X, lengths)
        if not self.spec.keeps_state:
            return inputs, clipped
        if resume:
            inputs = inputs._replace(restart=np.zeros_like(inputs.restart))
        else:
            vars(self).pop("_clip_flags", None)
        clipped |= self._clip_flags(X, inputs, clipped)
        return inputs, clipped

    @cached_property
    def _clip_flags(self) -> HeldClipFlags | ExactClipFlags:
        if self.clip_hold is None and self.spec.clipping_persists:
            prepared_scales = (self.spec.bare if self.model.preparations else self.spec).scales
            return ExactClipFlags(self.model, prepared_scales)
        return HeldClipFlags(self.clip_hold or FlagHold(0), self.spec.scales)

    def _run(
        self, compute: Callable[[Inputs], Answers], X: ReadingsLike, lengths: Sequence[int] | None, resume: bool = False
    ) -> Run:
        inputs, clipped = self._encode_and_flag(X, lengths, resume)
        run = Run(self.model, self.spec, compute(inputs), clipped)
        warn_if_unanswered(run.answered)
        return run


def warn_if_unanswered(answered: np.ndarray) -> None:
    if count := len(answered) - np.count_nonzero(answered):
        warn(f"{count} of {len(answered)} rows have no answer: their probabilities are NaN; see their status")
