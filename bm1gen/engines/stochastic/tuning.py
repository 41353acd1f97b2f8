"""Stop rule tuning: the shortest runs that meet an accuracy goal, and a minimum rate that bounds wrong answers.

Quantization changes each stored probability by up to half an LSB, and rounds small ones to zero. That corrupts an
answer only if even the best row's firing rate is within a few LSBs of zero. A run is therefore resolved only at a rate
of `MIN_RATE_LSBS` or more, which ties the maximum run length to the width of the stored values.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache
from itertools import count
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from bm1gen.blocks.spec import Answers, Status
from bm1gen.engines.accuracy import MAX_WRONG_FRACTION, Accuracy
from bm1gen.engines.stochastic.machine import StochasticMachine
from bm1gen.engines.stochastic.stop import BLOCK, StopRule
from bm1gen.engines.validation import EvaluationSet, measure_all, simulate_sets
from bm1gen.model.model import Model
from bm1gen.report import create_progress_bar

MIN_RATE_LSBS = 2
GOAL_MARGIN = 0.9  # tune to this fraction of the goal, so that unseen observations meet it too
ERROR_EXPONENT = 0.4  # the sampling error falls approximately as this power of the budget
_SEARCH_TOLERANCE = 0.98
NEAR_MISS_TV = 0.45  # a TV threshold with margin, since wrong answers are too rare to count reliably


def compute_min_evidence(model: Model, goal: float) -> int:
    """Return the evidence below which even a maximum-length run is unresolved.

    With fewer than about two counts per hypothesis, sampling noise alone can cause a TV distance of 0.5. The points of
    a grid fire together, so there one cycle gives many counts.
    """
    sampling_minimum = 0 if model.grid else min(12 + 2 * model.hypothesis_count, 64)
    return max(math.ceil(0.4 / goal), sampling_minimum)


class StopRuleFamily(NamedTuple):
    """A family of stop rules, in which a larger `budget` gives longer runs."""

    max_cycles: int
    min_evidence: int
    early_stopping: bool
    min_budget: int = 0  # a smaller budget resolves too few answers

    def build_rule(self, budget: int, bits: int) -> StopRule:
        if self.early_stopping:
            return StopRule.from_evidence_budget(budget, self.min_evidence, self.max_cycles)
        return StopRule(budget, min_count=max(self.min_evidence, math.ceil(MIN_RATE_LSBS * budget / (1 << bits))))


def tune_budget(
    spec: StochasticMachine,
    family: StopRuleFamily,
    goal: float,
    eval_sets: Sequence[EvaluationSet],
    initial_budget: int = 2048,
) -> int:
    """Return the minimum budget that meets `goal`, or else its mean TV alone, or else the maximum budget."""
    max_budget = family.max_cycles**2 // BLOCK if family.early_stopping else family.max_cycles

    @cache
    def measure_accuracy(budget: int) -> Accuracy:
        progress_bar.update()
        measured = measure_all(replace(spec, stop=family.build_rule(budget, spec.bits)), eval_sets)
        # Wrong answers are bounded later, by `min_evidence`. A larger evidence budget resolves no more answers.
        results = [replace(result, confidently_wrong=0.0) for result in (measured, *measured.hard_sets)]
        unresolved = 0.0 if family.early_stopping else measured.unresolved
        return replace(results[0], unresolved=unresolved, hard_sets=tuple(results[1:]))

    def measure_mean_tv(budget: int) -> float:
        return measure_accuracy(budget).mean_tv

    with create_progress_bar("tuning the length", None, "trial") as progress_bar:
        target = GOAL_MARGIN * goal
        budget = family.min_budget
        if not (0 < budget <= max_budget and measure_mean_tv(budget) <= target):
            budget = _search_power_law(measure_mean_tv, target, min(initial_budget, max_budget), max_budget)
        if budget is None:
            return max_budget

        def meets_target(budget: int) -> bool:
            return measure_accuracy(budget).accuracy_violation(target, recall_margin=0.7) is None

        return _find_min_budget(budget, max_budget, meets_target) or budget


def _search_power_law(measure_error: Callable[[int], float], target: float, budget: int, max_budget: int) -> int | None:
    """Return a budget whose error is just below `target`, or None. A power-law model needs few evaluations."""
    low, high = 0, max_budget + 1
    while high - low > max(1, high // 32):
        error = measure_error(budget)
        if _SEARCH_TOLERANCE * target < error <= target:
            return budget
        low, high = (low, budget) if error <= target else (budget, high)
        estimate = budget * min(max(error / (target * (1 + _SEARCH_TOLERANCE) / 2), 0.2), 5) ** (1 / ERROR_EXPONENT)
        # Bisect where the estimate would barely narrow the bracket.
        if not low * 1.03 < estimate < high / 1.03 and high <= max_budget:
            estimate = math.sqrt(max(low, 1) * high)
        budget = min(max(round(estimate), low + 1), high - 1)
    return high if high <= max_budget else None


def find_near_misses(spec: StochasticMachine, eval_sets: Sequence[EvaluationSet]) -> list[tuple[EvaluationSet, int]]:
    """Return, for each set with too many, its wrong or nearly wrong `ok` rows and the number allowed."""
    results = []
    for eval_set, answers in zip(eval_sets, simulate_sets(spec, eval_sets), strict=True):
        ok = answers.status == Status.OK
        allowed = int(MAX_WRONG_FRACTION / 2 * np.count_nonzero(ok))
        if len(rows := _find_near_wrong_rows(spec, eval_set, answers)) > allowed:
            results.append((eval_set.part(rows), allowed))
    return results


def is_safe(spec: StochasticMachine, near_miss_sets: Sequence[tuple[EvaluationSet, int]]) -> bool:
    """Return whether `spec` leaves few enough of the near misses found under an earlier stop rule."""
    eval_sets = [eval_set for eval_set, _ in near_miss_sets]
    pairs = zip(near_miss_sets, simulate_sets(spec, eval_sets) if eval_sets else [], strict=True)
    return all(len(_find_near_wrong_rows(spec, eval_set, answers)) <= allowed for (eval_set, allowed), answers in pairs)


def _find_near_wrong_rows(spec: StochasticMachine, eval_set: EvaluationSet, answers: Answers) -> np.ndarray:
    errors = eval_set.compute_errors(spec, answers)
    return np.flatnonzero((errors.status == Status.OK) & (errors.distance > NEAR_MISS_TV))


def _find_min_budget(low: int, max_budget: int, is_sufficient: Callable[[int], bool]) -> int | None:
    """Return the minimum sufficient budget from `low` upwards, to within an eighth, or None."""
    high = low
    for factor in count(2):
        if is_sufficient(high):
            break
        if high == max_budget:
            return None
        low, high = high, min(max_budget, high * factor)
    while high - low > max(1, high // 8):
        middle = (low + high) // 2
        low, high = (low, middle) if is_sufficient(middle) else (middle, high)
    return high
