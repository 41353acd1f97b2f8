"""Error metrics against the exact posterior, and the limits that an accuracy goal sets on them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bm1gen.blocks.spec import Status
from bm1gen.structs import FrozenStruct

# The promise: at most MAX_WRONG_FRACTION of `ok` answers have a total variation (TV) above WRONG_TV.
MAX_WRONG_FRACTION, WRONG_TV = 1e-3, 0.5

# Limits on the tail, as multiples of the goal for mean TV.
_P99_TV_FACTOR = 6.0
UNRESOLVED_FACTOR = 0.2
_DISAGREEMENT_FACTOR = 0.1
_MIN_RECALL_TOLERANCE = 0.01  # the tolerance is also at least the limit on unresolved answers
_TOLERATED_MISMATCHES = 2.5  # two mismatched labels in a small sample are not significant


class Recall(FrozenStruct, frozen=True, eq=True):
    """The fraction of a class's rows that get its label. For the hardware, a flagged answer is a miss."""

    label: str
    draws: int
    hardware: float
    exact: float


class Accuracy(FrozenStruct, frozen=True, eq=True, omit_defaults=True):
    """Distances from the exact posterior on one set of readings, and on each of `hard_sets`.

    `agreement` is None on a grid, which has no labels. The promise applies to every set. The limits on mean TV, tail,
    labels and unresolved answers apply only if `ordinary` is set.
    """

    observations: int
    mean_tv: float
    p99_tv: float
    unresolved: float
    agreement: float | None
    name: str = ""
    ordinary: bool = True
    confidently_wrong: float = 0.0  # as a fraction of the `ok` answers
    worst_ok_tv: float = 0.0
    recall: tuple[Recall, ...] = ()
    hard_sets: tuple[Accuracy, ...] = ()
    known_violation: str = ""  # of the promise, which the sets may be too small to show

    @property
    def worst_set(self) -> Accuracy:
        return max((self, *self.hard_sets), key=lambda result: (result.confidently_wrong, result.worst_ok_tv))

    @property
    def recalls(self) -> list[Recall]:
        """Per-class recall on the user's rows if there are any, otherwise on draws of every class."""
        return list(self.recall or (recall for hard_set in self.hard_sets for recall in hard_set.recall))

    @property
    def keeps_promise(self) -> bool:
        return self.promise_violation is None

    @property
    def promise_violation(self) -> str | None:
        worst = self.worst_set
        if worst.confidently_wrong <= MAX_WRONG_FRACTION:
            return self.known_violation or None
        limit = f"where {MAX_WRONG_FRACTION:.1%} may"
        return f"{worst.confidently_wrong:.2%} of ok answers have TV above {WRONG_TV}, {limit}, with {worst.name}"

    def accuracy_violation(self, goal: float, recall_margin: float = 1.0) -> str | None:
        """Describe the first violation of `goal`, or return None. `recall_margin` scales the tolerance on recall."""
        if violation := self.promise_violation:
            return violation
        for result in (self, *self.hard_sets):
            if violation := next(result._iter_violations(goal, recall_margin), None):
                return violation if result is self else f"{violation}, with {result.name}"
        return None

    def _iter_violations(self, goal: float, recall_margin: float) -> Iterator[str]:
        if self.ordinary:
            yield from self._iter_ordinary_violations(goal)
        tolerance = recall_margin * max(_MIN_RECALL_TOLERANCE, UNRESOLVED_FACTOR * goal)
        for recall in self.recall:
            if recall.exact - recall.hardware > max(tolerance, _TOLERATED_MISMATCHES / recall.draws):
                yield f"{recall.hardware:.1%} of class {recall.label} are found, not {recall.exact:.1%}"

    def _iter_ordinary_violations(self, goal: float) -> Iterator[str]:
        if self.mean_tv > goal:
            yield f"mean TV is {self.mean_tv:.3g}, {self.mean_tv / goal:.2f} times the goal of {goal:g}"
        if self.p99_tv > _P99_TV_FACTOR * goal:
            yield f"the worst 1% have TV above {self.p99_tv:.2g}, where {_P99_TV_FACTOR * goal:.2g} is allowed"
        if self.unresolved > UNRESOLVED_FACTOR * goal:
            yield f"{self.unresolved:.2%} are unresolved, where {UNRESOLVED_FACTOR * goal:.2%} may be"
        tolerance = max(_DISAGREEMENT_FACTOR * goal, _TOLERATED_MISMATCHES / self.observations)
        if self.agreement is not None and 1 - self.agreement > tolerance:
            yield f"{1 - self.agreement:.2%} of labels differ, where {_DISAGREEMENT_FACTOR * goal:.2%} may"

    def __str__(self) -> str:
        text = f"mean TV {self.mean_tv:.3g}, 99th percentile {self.p99_tv:.2g}"
        if self.agreement is not None:
            text += f", {self.agreement:.1%} of labels agree"
        if self.hard_sets:
            text += f"; worst ok answer {self.worst_set.worst_ok_tv:.2g}, with {self.worst_set.name}"
        if recalls := self.recalls:
            loss = max(0, *(recall.exact - recall.hardware for recall in recalls))
            text += f"; recall at most {100 * loss:.1f} points below exact"
        return text


class Errors(NamedTuple):
    """Per-observation TV, label agreement and status."""

    distance: np.ndarray
    agrees: np.ndarray
    status: np.ndarray

    @classmethod
    def from_posterior(cls, posterior: np.ndarray, best: np.ndarray, status: np.ndarray, exact: np.ndarray) -> Errors:
        return cls(compute_total_variation(posterior, exact), _find_agreements(posterior[:, 0], best, exact), status)

    @classmethod
    def from_best(cls, probability: np.ndarray, best: np.ndarray, status: np.ndarray, exact: np.ndarray) -> Errors:
        """Compare only the best hypothesis's `probability`: the TV is that of this hypothesis against all others."""
        binary = (np.column_stack([p, 1 - p]) for p in (probability, exact[np.arange(len(exact)), best]))
        return cls(compute_total_variation(*binary), _find_agreements(probability, best, exact), status)

    @classmethod
    def concatenate(cls, parts: Sequence[Errors]) -> Errors:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def summarize(self, labelled: bool) -> Accuracy:
        ok_distances = self.distance[self.status == Status.OK]
        return Accuracy(
            observations=len(self.distance),
            mean_tv=round(float(self.distance.mean()), 9),
            p99_tv=round(float(np.quantile(self.distance, 0.99)), 9),
            unresolved=float(np.mean(self.status == Status.UNRESOLVED)),
            agreement=float(self.agrees.mean()) if labelled else None,
            confidently_wrong=float(np.count_nonzero(ok_distances > WRONG_TV) / max(1, len(ok_distances))),
            worst_ok_tv=round(float(ok_distances.max(initial=0)), 9),
        )


def _find_agreements(probability: np.ndarray, best: np.ndarray, exact: np.ndarray) -> np.ndarray:
    """Return a mask of the rows where `best` is tied for the maximum of `exact`, or where neither has an answer."""
    exact_probability = exact[np.arange(len(exact)), best]
    is_maximum = exact_probability >= exact.max(axis=1) * (1 - 1e-9)
    return np.where(np.isnan(probability), np.isnan(exact_probability), is_maximum)


def compute_total_variation(hardware: np.ndarray, exact: np.ndarray) -> np.ndarray:
    """Return each row's TV. A NaN row is at distance 1 from any posterior, and 0 from another NaN row."""
    differences = hardware - exact
    distance = 0.5 * np.abs(differences, out=differences).sum(axis=1)
    return np.where(np.isnan(distance), np.isnan(hardware[:, 0]) != np.isnan(exact[:, 0]), distance)


def compute_kl_divergence(hardware: np.ndarray, exact: np.ndarray) -> np.ndarray:
    """Return KL(hardware ‖ exact) for each row, in nats."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(hardware == 0, 0.0, hardware * np.log(hardware / exact)).sum(axis=1)
