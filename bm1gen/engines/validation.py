"""Readings with their exact posteriors, for tuning and validating specs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from msgspec.structs import replace

from bm1gen.blocks.flags.clipping import HeldClipFlags, derive_clip_hold
from bm1gen.blocks.flags.hold import MAX_ROUNDS, MAX_WITNESS_COUNT, FlagHold
from bm1gen.blocks.flags.recovery import derive_flag_hold
from bm1gen.blocks.spec import Answers, Inputs, Spec, Status, mark_clipped
from bm1gen.engines.accuracy import Accuracy, Errors, Recall
from bm1gen.engines.bias import derive_bias_tolerance
from bm1gen.errors import add_error_context
from bm1gen.model.headroom import with_headroom
from bm1gen.model.input_scales import Resolution, choose_input_scale
from bm1gen.model.model import Model, make_restart_mask
from bm1gen.model.readings import ReadingsLike
from bm1gen.model.scales import Levels, Scale
from bm1gen.model.sensors import Sensor
from bm1gen.report import split_range

_CACHED_ENTRIES = 1 << 16
_HOLD_HEADROOM, _MIN_HEADROOM_ROUNDS = 4, 128


@dataclass(eq=False)
class EvaluationSet:
    """One set of readings. Given `truth`, each row's true hypothesis, it also measures recall.

    With `estimates_recall`, for unlabelled rows, the exact posterior substitutes for `truth`.
    """

    model: Model
    X: ReadingsLike
    name: str = ""
    ordinary: bool = True
    truth: np.ndarray | None = None
    lengths: Sequence[int] | None = None
    estimates_recall: bool = False
    _encoded: tuple[tuple[Scale, ...], Inputs, np.ndarray] | None = field(default=None, init=False)

    @cached_property
    def columns(self) -> Sequence[np.ndarray]:
        return self.model.columns(self.X)

    @cached_property
    def exact(self) -> np.ndarray:
        return self.model.predict_proba(self.X, self.lengths)

    def part(self, rows: slice | np.ndarray) -> EvaluationSet:
        """Return the subset `rows`. The model must be stateless."""
        truth = None if self.truth is None else self.truth[rows]
        readings = self.model.get_readings_by_input(self.columns, rows)
        return EvaluationSet(self.model, readings, self.name, self.ordinary, truth)

    def encode(self, spec: Spec) -> tuple[Inputs, np.ndarray]:
        """Return the encoded inputs and a mask of clipped rows, cached for the last `spec.scales`."""
        if self._encoded is None or self._encoded[0] is not spec.scales:
            codes, clipped = spec.encode(self.columns, self.model.sensor_inputs)
            inputs = Inputs(codes, make_restart_mask(len(codes), self.lengths))
            if spec.keeps_state and clipped.any():
                hold = derive_clip_hold(self.model, spec.bare.scales)
                clipped = HeldClipFlags(hold, spec.scales)(self.X, inputs, clipped)
            self._encoded = spec.scales, inputs, clipped
        return self._encoded[1:]

    def get_inputs(self, spec: Spec) -> Inputs:
        return self.encode(spec)[0]

    def compute_errors(self, spec: Spec, answers: Answers) -> Errors:
        """Return the per-row errors of `answers`, computed in batches that fit the CPU cache."""
        status, parts = mark_clipped(answers.status, self.encode(spec)[1]), []
        for rows in split_range(len(status), _CACHED_ENTRIES // self.model.hypothesis_count):
            part = Answers(*(field[rows] for field in answers))
            parts.append(Errors.from_posterior(spec.compute_posterior(part), part.best, status[rows], self.exact[rows]))
        return Errors.concatenate(parts)

    def measure(self, spec: Spec, answers: Answers | None = None) -> Accuracy:
        answers = spec.simulate(self.get_inputs(spec)) if answers is None else answers
        errors = self.compute_errors(spec, answers)
        accuracy, recall = errors.summarize(self.model.grid is None), self._compute_recall(answers.best, errors)
        return replace(accuracy, name=self.name, ordinary=self.ordinary, recall=recall)

    def _compute_recall(self, best: np.ndarray, errors: Errors) -> tuple[Recall, ...]:
        if self.model.grid or (self.truth is None and not self.estimates_recall):
            return ()
        exact_best = self.exact.argmax(axis=1)
        hardware_best = np.where(errors.agrees, exact_best, best)
        row_counts = np.nansum(self.exact, axis=0) if self.truth is None else np.bincount(self.truth)
        hardware_hits = self._count_hits(hardware_best, errors.status == Status.OK)
        exact_hits = self._count_hits(exact_best, np.ones(len(best), bool))
        rows = zip(self.model.classes_, row_counts.tolist(), hardware_hits.tolist(), exact_hits.tolist(), strict=False)
        return tuple(
            Recall(str(label), round(count), hardware / count, exact / count)
            for label, count, hardware, exact in rows
            if count >= 1
        )

    def _count_hits(self, best: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """Return the number of rows of each class that `best` labels correctly; without `truth`, its expectation."""
        is_correct = np.nan_to_num(self.exact[np.arange(len(best)), best]) if self.truth is None else best == self.truth
        return np.bincount(best, is_correct * mask, self.model.hypothesis_count)


def simulate_sets(spec: Spec, evaluation_sets: Sequence[EvaluationSet]) -> list[Answers]:
    """Return the answers to each set, from one simulator call, since setup can dominate the run time."""
    parts = [evaluation_set.get_inputs(spec) for evaluation_set in evaluation_sets]
    answers = spec.simulate(Inputs.concatenate(parts))
    ends = np.cumsum([len(part.restart) for part in parts[:-1]], dtype=int)
    return [Answers(*fields) for fields in zip(*(np.split(array, ends) for array in answers), strict=True)]


def measure_all(spec: Spec, evaluation_sets: Sequence[EvaluationSet]) -> Accuracy:
    """Return the accuracy on the first of `evaluation_sets`, with the others as its `hard_sets`."""
    pairs = zip(evaluation_sets, simulate_sets(spec, evaluation_sets), strict=True)
    first, *others = (evaluation_set.measure(spec, answers) for evaluation_set, answers in pairs)
    return replace(first, hard_sets=tuple(others))


@dataclass(eq=False)
class ValidationSuite:
    """The evaluation sets of one model. An engine tunes on `tuning`, and validates with `measure`."""

    model: Model  # with its continuous sensors' spans widened to the user's readings
    integer_inputs: frozenset[str]  # the inputs whose readings are known to be integers
    tuning: EvaluationSet
    check: EvaluationSet
    hard_sets: list[EvaluationSet]
    draw_hard_sets: Callable[[int], list[EvaluationSet]]  # returns independent draws, scaled in size by its argument
    long_runs: Sequence[EvaluationSet] = ()  # hard sets on which errors accumulate; too long to tune on
    headroom: bool = False  # whether the input codes must also cover a retrained model
    converters: dict[str, Levels] = field(default_factory=dict)  # by name, for each input read directly from an ADC
    _measured: dict[str, Accuracy] = field(default_factory=dict, init=False)

    @cached_property
    def coded_sensors(self) -> Sequence[Sensor]:
        """The sensors from which the input scales are derived."""
        return with_headroom(self.model.sensors) if self.headroom else self.model.sensors

    @property
    def flag_hold(self) -> FlagHold:
        """The time that the model needs to recover from a wrong belief."""
        return self._add_headroom(derive_flag_hold(self.check.model) if self.model.sequential else FlagHold(0))

    def get_clip_hold(self, spec: Spec) -> FlagHold:
        return self._add_headroom(derive_clip_hold(self.check.model, spec.bare.scales))

    def _add_headroom(self, hold: FlagHold) -> FlagHold:
        """Lengthen `hold`, which is fixed in hardware and firmware, for a retrained model that recovers more slowly."""
        if not (self.headroom and hold.rounds):
            return hold
        rounds = np.clip(_HOLD_HEADROOM * hold.rounds, _MIN_HEADROOM_ROUNDS, MAX_ROUNDS)
        return FlagHold(int(rounds), min(len(self.model.evidence), MAX_WITNESS_COUNT))

    @cached_property
    def bias_tolerance(self) -> float:
        return derive_bias_tolerance(self.check.model)

    @property
    def evaluation_sets(self) -> list[EvaluationSet]:
        """All sets on which a design is validated, the ordinary readings first."""
        return [self.check, *self.hard_sets, *self.long_runs]

    def choose_scales(self, resolution: Callable[[Sensor], Resolution]) -> tuple[Scale, ...]:
        scales = []
        for name, sensor in zip(self.model.sensor_inputs, self.coded_sensors, strict=True):
            with add_error_context(f"sensor {sensor.name!r}"):
                is_integer, converter = name in self.integer_inputs, self.converters.get(name)
                scales.append(choose_input_scale(sensor, resolution(sensor), is_integer, converter))
        return tuple(scales)

    def measure(self, spec: Spec) -> Accuracy:
        if spec.fingerprint not in self._measured:
            self._measured[spec.fingerprint] = measure_all(spec, self.evaluation_sets)
        return self._measured[spec.fingerprint]
