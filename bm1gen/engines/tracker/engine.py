"""The tracker engine."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from bm1gen.engines.engine import Engine
from bm1gen.engines.options import Options
from bm1gen.engines.tracker import retraining
from bm1gen.engines.tracker.lower import Precision, lower
from bm1gen.engines.tracker.machine import TrackerMachine
from bm1gen.engines.tracker.precision import derive_precision, generate_coarser_precisions, generate_refined_precisions
from bm1gen.engines.validation import ValidationSuite
from bm1gen.errors import InputError, LimitError
from bm1gen.fpga.board import Board
from bm1gen.fpga.estimate import find_capacity_violation
from bm1gen.limits import LIMITS
from bm1gen.model.model import Model
from bm1gen.model.scales import Scale

_TUNING_MARGIN = 0.5  # of the goal, on the tuning set
_MAX_LANES = 64


class TrackerEngine(Engine):
    machine = TrackerMachine
    options = frozenset({"bits", "lanes", "flip_rates", "fold", "reloadable"})

    def tune(self, suite: ValidationSuite, options: Options) -> TrackerMachine:
        if options.reloadable and options.flip_rates is not None:
            raise InputError("a reloadable design cannot have a fault injector; leave out the flip rates")
        fold = bool(options.fold) or len(suite.model.sensors) > LIMITS["sensors that are not folded"]
        return _search_precision(suite, options, None, derive_precision(suite, options, fold))

    def generate_variants(
        self, tuned: Any, suite: ValidationSuite, options: Options, board: Board | None
    ) -> Iterable[TrackerMachine]:
        """Yield the spec with the terms that are smallest on `board`, then coarser precisions, then folded ones."""
        precision = derive_precision(suite, options, tuned.fold is not None)
        spec = tuned if board is None or tuned.fold else _search_precision(suite, options, board, precision)
        yield spec
        if board is None or not (options.reloadable or find_capacity_violation(spec, board)):
            return
        for fold in (True,) if tuned.fold else (False, True):
            *intermediate, coarsest = generate_coarser_precisions(options, precision._replace(fold=fold))
            for coarser in intermediate:
                with suppress(InputError):
                    spec = _add_injector(lower(suite, coarser, options.lanes or 1, board), options)
                    if not find_capacity_violation(spec, board):
                        yield spec
            with suppress(InputError):
                yield _search_precision(suite, options, board, coarsest, aim=1)

    def make_reloadable(
        self, spec: TrackerMachine, suite: ValidationSuite, options: Options, board: Board | None
    ) -> TrackerMachine:
        return retraining.make_reloadable(spec, suite, options.bits, board)

    def generate_matching_specs(
        self, old: TrackerMachine, suite: ValidationSuite, scales: tuple[Scale, ...]
    ) -> Iterable[TrackerMachine]:
        return retraining.generate_compatible_specs(old, suite, scales)

    def list_sweeps(self, model: Model, options: Options) -> Iterable[dict[str, Iterable[Any]]]:
        if model.grid and model.motion:
            return [{"lanes": [lanes for lanes in range(1, _MAX_LANES + 1) if not model.grid.shape[-1] % lanes]}]
        max_lanes = min(_MAX_LANES, int(np.count_nonzero(model.transition, axis=0).max()))
        return [{"lanes": [*(1 << power for power in range((max_lanes - 1).bit_length())), max_lanes]}]

    def list_cost_optimizations(self, spec: TrackerMachine) -> Iterable[dict[str, Any]]:
        return [{"lanes": None}, {"flip_rates": None}]

    def describe_error_bound(self, model: Model, spec: TrackerMachine) -> str:
        flagged = "is flagged if it comes to be the best" if spec.guarded else "is too small to change a moved one"
        return (
            f"Each transition's cost is within {spec.step * spec.steps_per_unit / 2:.3g} nat of exact, "
            f"and a saturated belief {flagged}"
        )


def _add_injector(spec: TrackerMachine, options: Options) -> TrackerMachine:
    return spec if options.flip_rates is None else spec.with_injector(options.flip_rates, options.seed)


def _search_precision(
    suite: ValidationSuite, options: Options, board: Board | None, start: Precision, aim: float = _TUNING_MARGIN
) -> TrackerMachine:
    """Return the first spec from precision `start` that meets the goal, or else the most accurate.

    Tuning runs without faults, so that they affect only the stored bits.
    """
    aim *= options.accuracy
    candidates: list[tuple[float, TrackerMachine]] = []
    failure: InputError | None = None
    for precision in generate_refined_precisions(start, bool(options.reloadable) and not suite.model.grid):
        try:
            spec = lower(suite, precision, options.lanes or 1, board)
        except InputError as error:
            failure = error if failure is None or options.bits else failure
            if isinstance(error, LimitError) and options.bits is None:
                break
            continue
        accuracy = suite.tuning.measure(spec)
        if (
            accuracy.accuracy_violation(aim) is None
            and suite.measure(spec).accuracy_violation(options.accuracy) is None
        ):
            return _add_injector(spec, options)
        candidates.append((accuracy.mean_tv + accuracy.unresolved, spec))
    if not candidates:
        raise failure or AssertionError
    candidates = [(error, spec) for error, spec in candidates if suite.measure(spec).keeps_promise] or candidates
    tolerated_error = max(aim, 1.25 * min(error for error, _ in candidates))
    return _add_injector(next(spec for error, spec in candidates if error <= tolerated_error), options)


TRACKER = TrackerEngine()
