"""Lowering of a stochastic filter: its motion tables, stop rule, and flagging after a track loss."""

import dataclasses
import math

import numpy as np
from msgspec.structs import replace

from bm1gen.blocks.spec import Status
from bm1gen.engines.accuracy import MAX_WRONG_FRACTION, WRONG_TV
from bm1gen.engines.stochastic.cells import CELLS
from bm1gen.engines.stochastic.lower import Lowering
from bm1gen.engines.stochastic.machine import StochasticMachine
from bm1gen.engines.stochastic.regeneration import AxisMotion, Filtering
from bm1gen.engines.stochastic.stop import BLOCK, StopRule
from bm1gen.engines.stochastic.tables import quantize_probabilities
from bm1gen.engines.stochastic.tuning import MIN_RATE_LSBS, NEAR_MISS_TV, StopRuleFamily
from bm1gen.engines.validation import EvaluationSet, simulate_sets
from bm1gen.limits import check_limit
from bm1gen.model.model import Model
from bm1gen.model.scales import Levels

_DEFAULT_BITS = 14  # the prior lowers firing rates below those of the sensors alone
_CONTROL_LEVELS_PER_CELL = 16
_MAX_CONTROL_LEVELS = 126  # on each side of zero
_MIN_MOVE_PROBABILITY = 1e-4  # a rarer move contributes less than one count to a row
_TUNING_STEPS, _INITIAL_BUDGET, _MIN_EVIDENCE = 1000, 8192, 16
_TARGET_FRACTION = 0.7  # of the goal: successive errors are correlated, so the effective sample size is small
_SURPRISE_LIMITS = ((3, 8), (3, 5), (2, 10), (2, 6), (1, 4), (0, 1))  # (surprise_allowance, max_surprise)
_MIN_HOLD_STEPS, _MAX_HOLD_STEPS = 2, 255


class FilterLowering(Lowering):
    def lower(self) -> StochasticMachine:
        spec = self._build_untuned()
        assert spec.filtering is not None
        filtering = spec.filtering
        tuning_set = self.suite.tuning.part(slice(_TUNING_STEPS))
        spec = self.finalize(replace(spec, stop=self._tune_thresholds(spec, tuning_set)))

        # A step is wrong if the track has diverged or has not yet converged. Lower surprise limits flag the first case
        # and a longer hold flags the second: choose the pair that flags the fewest steps of the tuning set.
        eval_sets = [tuning_set, *self.suite.draw_hard_sets(1), *self.suite.hard_sets, self.suite.check]
        best, min_flagged = None, math.inf
        for allowance, limit in _SURPRISE_LIMITS:
            candidate = replace(spec, filtering=replace(filtering, surprise_allowance=allowance, max_surprise=limit))
            lost_fraction = np.mean(candidate.simulate(tuning_set.get_inputs(candidate)).status != Status.OK)
            if lost_fraction * _MIN_HOLD_STEPS >= min_flagged:
                break
            tuned, flagged = _tune_hold_steps(candidate, eval_sets)
            if flagged < min_flagged:
                best, min_flagged = tuned, flagged
            if min_flagged <= self.goal:
                break
        # If no candidate bounds the rate of wrong `ok` answers, flag every step with an unreachable evidence threshold.
        unreachable = StopRuleFamily(spec.stop.max_cycles, spec.stop.max_cycles + 1, self.early_stopping)
        return best or self.finalize(replace(spec, stop=unreachable.build_rule(spec.stop.max_cycles, spec.bits)))

    def _tune_thresholds(self, spec: StochasticMachine, tuning_set: EvaluationSet) -> StopRule:
        """Return the shortest stop rule that meets the goal, or beyond which longer runs no longer reduce the error."""
        family = StopRuleFamily(spec.stop.max_cycles, max(self.min_evidence, _MIN_EVIDENCE), self.early_stopping)
        if self.options.cycles:
            return family.build_rule(self.options.cycles, spec.bits)
        budget, best, min_error = _INITIAL_BUDGET, spec.stop, math.inf
        while min_error > _TARGET_FRACTION * self.goal:
            # The last thresholds fall faster, so that a larger budget causes no more track losses.
            thresholds = family.build_rule(budget, spec.bits).thresholds
            limits = [family.min_evidence << 2 * octave for octave in reversed(range(len(thresholds)))]
            rule = StopRule(family.max_cycles, tuple(map(min, thresholds, limits, strict=True)))
            error = tuning_set.measure(replace(spec, stop=rule)).mean_tv
            if error > 0.97 * min_error:
                break
            budget, best, min_error = 2 * budget, rule, error
        return best

    def _build_untuned(self) -> StochasticMachine:
        """Return the static model's matrix, extended with control columns, the stored prior and the motion tables."""
        model, options, motion = self.model, self.options, self.model.motion
        assert model.grid is not None and motion is not None
        static_model = replace(model, motion=None, prior=np.ones(model.hypothesis_count))
        static_set = EvaluationSet(static_model, model.get_readings_by_input(self.suite.tuning.columns))
        # Table quantization errors repeat at every step, so they accumulate.
        static_options = replace(options, accuracy=self.goal / 2, bits=options.bits or _DEFAULT_BITS)
        static_suite = dataclasses.replace(self.suite, model=static_model, tuning=static_set, hard_sets=[])
        matrix = Lowering(static_suite, static_options, self.preset).build_matrices()[0]

        bits, rows = matrix.bits, model.hypothesis_count
        controls = {name: _build_control_scale(model, key) for key, name in motion.controls.items()}
        control_tables = [np.full((scale.count, 1), (1 << bits) - 1, np.uint16) for scale in controls.values()]
        tables = [*matrix.tables, *control_tables]
        taps = [*(matrix.taps or [np.arange(rows)] * len(matrix.tables)), *[np.zeros(rows)] * len(controls)]
        if np.ptp(model.prior):
            values = quantize_probabilities(model.prior / model.prior.max(), CELLS[matrix.cell].get_probabilities(bits))
            distinct, tap = np.unique(values, return_inverse=True)
            tables, taps = [*tables, distinct[None]], [*taps, tap]
        precision_limit = max(BLOCK, (_MIN_EVIDENCE << bits) // (2 * MIN_RATE_LSBS))
        generator, max_cycles = self.create_generator(len(tables) + 3, bits, options.cycles or precision_limit)
        x, y = (_build_axis_motion(model, axis, controls, bits) for axis in range(2))
        return replace(
            matrix,
            scales=(*matrix.scales, *controls.values()),
            tables=tuple(tables),
            taps=tuple(tap.astype(np.uint16) for tap in taps),
            generator=generator,
            stop=StopRule(max_cycles),
            filtering=Filtering((x, y), 0, *_SURPRISE_LIMITS[0]),
        )


def _tune_hold_steps(spec: StochasticMachine, eval_sets: list[EvaluationSet]) -> tuple[StochasticMachine | None, float]:
    """Return `spec` with the minimum safe `flag_hold_steps`, or None, and the flagged fraction of `eval_sets[0]`.

    The hold changes only statuses, so one simulation with no hold is enough to evaluate every length.
    """
    assert spec.filtering is not None
    results = []
    for eval_set, answers in zip(eval_sets, simulate_sets(spec, eval_sets), strict=True):
        errors = eval_set.compute_errors(spec, answers)
        ages = _count_steps_since_loss(answers.status != Status.OK, eval_set.get_inputs(spec).restart)
        results.append((ages, errors.status == Status.OK, errors.distance))
    for hold_steps in range(_MIN_HOLD_STEPS, _MAX_HOLD_STEPS + 1):
        accepted = [distance[ok & (ages > hold_steps)] for ages, ok, distance in results]
        # Each set alone is too small to show a margin, so the margin is required of their union.
        if _meets_tail_bound(np.concatenate(accepted), NEAR_MISS_TV, MAX_WRONG_FRACTION / 2):
            if all(_meets_tail_bound(distances, WRONG_TV, MAX_WRONG_FRACTION) for distances in accepted):
                tuned = replace(spec, filtering=replace(spec.filtering, flag_hold_steps=hold_steps))
                return tuned, float(np.mean(results[0][0] <= hold_steps))
    return None, math.inf


def _meets_tail_bound(distances: np.ndarray, limit: float, max_fraction: float) -> bool:
    return int(np.count_nonzero(distances > limit)) <= max_fraction * len(distances)


def _count_steps_since_loss(lost: np.ndarray, restart: np.ndarray) -> np.ndarray:
    """Return the steps since the last track loss; infinity if the current sequence has had none."""
    steps = np.arange(len(lost))
    last_loss, last_start = (np.maximum.accumulate(np.where(mask, steps, -1)) for mask in (lost, restart))
    return np.where(last_loss >= last_start, steps - last_loss, np.inf)


def _build_control_scale(model: Model, key: str) -> Levels:
    """Return uniform levels that span the control's reach, plus one saturation level at each end."""
    assert model.grid is not None and model.motion is not None
    reach, cell_size = model.motion.get_reach(key, model.grid), min(model.grid.x.step, model.grid.y.step)
    levels_per_side = min(math.ceil(_CONTROL_LEVELS_PER_CELL * reach / cell_size), _MAX_CONTROL_LEVELS)
    return Levels(-reach / levels_per_side * (levels_per_side + 1), reach / levels_per_side, 2 * levels_per_side + 3)


def _build_axis_motion(model: Model, axis: int, controls: dict[str, Levels], bits: int) -> AxisMotion:
    assert model.grid is not None and model.motion is not None
    column, gain = model.motion.get_control_gains(model.grid)[axis]
    shifts = [0.0] if column is None else [*(np.pad(controls[column].values[1:-1], 1, mode="edge") * gain[0]), 0.0]
    kernels = [model.motion.kernel(model.grid, axis, shift, _MIN_MOVE_PROBABILITY) for shift in shifts]
    offsets = np.concatenate([kernel.offsets for kernel in kernels])
    check_limit("taps along an axis", move_count := int(np.ptp(offsets)) + 1)
    pmf = np.array([np.bincount(moves - offsets.min(), probabilities, move_count) for moves, probabilities in kernels])
    cdf = pmf.cumsum(axis=1) / pmf.sum(axis=1, keepdims=True)
    bounds = quantize_probabilities(cdf, CELLS["comparator"].get_probabilities(bits))
    control = None if column is None else model.sensor_inputs.index(column)
    return AxisMotion(model.grid.shape[axis], int(offsets.min()), bounds, control)
