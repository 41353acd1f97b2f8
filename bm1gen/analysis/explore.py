"""Design-space exploration, and the Pareto front of accuracy, size and latency."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import product
from pathlib import Path

import msgspec
import numpy as np
from joblib import Parallel, delayed
from msgspec.structs import replace

from bm1gen.compiler.search import Search, find_supported_engines
from bm1gen.engines.options import Options
from bm1gen.engines.registry import get_engine
from bm1gen.engines.validation import ValidationSuite
from bm1gen.errors import InputError
from bm1gen.files import compute_digest, get_cache_directory, write_file
from bm1gen.fpga.board import Board, load_board
from bm1gen.fpga.estimate import compute_size, estimate_core, find_capacity_violation
from bm1gen.fpga.measure import measure_core
from bm1gen.model.model import Model
from bm1gen.model.readings import ReadingsLike
from bm1gen.report import log_info, track_progress
from bm1gen.structs import to_builtins

_REFERENCE_BOARD = "ulx3s-85f"  # has the FPGA that `measure_core` routes on


class Point(msgspec.Struct, frozen=True):
    """Metrics of one design's bare core: estimated for the target FPGA, or measured on an ECP5 if `fmax_mhz` is set."""

    options: Options
    mean_tv: float
    meets_goal: bool
    fits: bool
    size: int
    cycles: float
    luts: int = 0
    flip_flops: int = 0
    block_rams: int = 0
    multipliers: int = 0
    fmax_mhz: float | None = None

    @property
    def time(self) -> float:
        """Mean latency: in microseconds if `fmax_mhz` is set, otherwise in cycles."""
        return self.cycles / (self.fmax_mhz or 1)

    @property
    def cost(self) -> float:
        return self.size * self.time


def explore(
    model: Model,
    X: ReadingsLike | None,
    user_options: Options,
    board: Board | None = None,
    synthesize: bool = False,
    jobs: int = -1,
) -> list[Point]:
    """Return a point for every design tried or, if `synthesize`, the routed points of the estimated Pareto front.

    Options that are set in `user_options` are not swept.
    """
    search = Search(model, X, user_options)
    # Points are cached on disk, keyed by all of their inputs.
    inputs = [_hash_source(), model, repr(board), user_options.accuracy, _hash_data(search.suite)]
    cache_key = compute_digest(msgspec.json.encode(to_builtins(inputs)))

    def evaluate_all(description: str, choices: Sequence[Options], synthesize: bool) -> list[Point]:
        tasks = (delayed(_evaluate_cached)(cache_key, search, options, board, synthesize) for options in choices)
        results = list(
            track_progress(Parallel(jobs, return_as="generator")(tasks), description, "design", len(choices))
        )
        if not (points := [result for result in results if isinstance(result, Point)]):
            raise InputError(results[0] if results else "cannot synthesize: no design fits the board")
        return points

    points = evaluate_all("exploring", list(dict.fromkeys(_iter_options(search))), synthesize=False)
    if synthesize:
        front = find_pareto_front(points)
        log_info(f"placing and routing the {len(front)} designs of the estimated front; finished ones are kept")
        return evaluate_all("synthesizing", [point.options for point in front], synthesize=True)
    return points


def find_pareto_front(points: Sequence[Point]) -> list[Point]:
    """Return the points that fit and are not dominated in TV, size, latency and `meets_goal`, in order of cost."""

    def get_objectives(point: Point) -> tuple[float, ...]:
        return round(point.mean_tv, 3), point.size, point.time, not point.meets_goal

    front: list[Point] = []
    for point in sorted((point for point in points if point.fits), key=get_objectives):
        if not any(np.less_equal(get_objectives(other), get_objectives(point)).all() for other in front):
            front.append(point)
    return sorted(front, key=lambda point: point.cost)


def find_best_point(points: Sequence[Point]) -> Point | None:
    """Return the lowest-cost point that fits and meets the accuracy goal, if any."""
    return next((point for point in find_pareto_front(points) if point.meets_goal), None)


def _select_feasible_engines(search: Search) -> list[str]:
    """Return the feasible engines, or all suitable ones if none is feasible.

    Tuning an infeasible engine would run every design to its cycle limit.
    """
    engines = find_supported_engines(search.suite.model, search.user_options)
    reasons = {
        engine: search.get_infeasibility_reason(replace(search.user_options, engine=engine)) for engine in engines
    }
    if all(reasons.values()):
        return engines
    for engine in filter(reasons.get, engines):
        log_info(f"leaving out {engine}: {reasons[engine]}")
    return [engine for engine in engines if not reasons[engine]]


def _iter_options(search: Search) -> Iterator[Options]:
    user_options = search.user_options
    for engine in _select_feasible_engines(search):
        for axes in get_engine(engine).list_sweeps(search.suite.model, user_options):
            free_axes = {name: values for name, values in axes.items() if name not in user_options.engine_specific}
            for values in product(*free_axes.values()):
                yield replace(user_options, engine=engine, **dict(zip(free_axes, values, strict=True)))


def _evaluate_cached(
    cache_key: str, search: Search, options: Options, board: Board | None, synthesize: bool
) -> Point | str:
    """Return the point for `options`, or the error message if they give no design."""
    path = get_cache_directory("explore") / compute_digest(msgspec.json.encode([cache_key, options, synthesize]))
    if not path.exists():
        try:
            result = _evaluate_point(search, options, board, synthesize)
        except InputError as error:
            result = str(error)
        write_file(path, msgspec.json.encode(result))
    return msgspec.json.decode(path.read_bytes(), type=Point | str)


def _evaluate_point(search: Search, options: Options, board: Board | None, synthesize: bool) -> Point:
    candidate = search.build_candidate(options, board)
    chip = board or load_board(_REFERENCE_BOARD)
    spec, accuracy = candidate.spec, candidate.design.accuracy
    routed = measure_core(spec) if synthesize else None
    inputs = candidate.wrapping.to_raw_readings(search.suite.check).get_inputs(spec)
    utilization = routed or estimate_core(spec.estimate_resources(), chip.family_traits)
    return Point(
        options,
        accuracy.mean_tv,
        meets_goal=accuracy.accuracy_violation(search.user_options.accuracy) is None,
        fits=find_capacity_violation(spec, chip) is None,
        size=round(compute_size(routed) if routed else candidate.size),
        cycles=float(spec.simulate(inputs).cycles.mean()),
        luts=utilization.luts,
        flip_flops=utilization.flip_flops,
        block_rams=utilization.block_rams,
        multipliers=utilization.multipliers,
        fmax_mhz=routed.fmax_mhz if routed else None,
    )


def _hash_data(suite: ValidationSuite) -> list[str]:
    columns = *suite.tuning.columns, *suite.check.columns
    return [compute_digest(repr(column.tolist()).encode()) for column in columns]


@cache
def _hash_source() -> str:
    return compute_digest(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.parent.rglob("*.py"))))
