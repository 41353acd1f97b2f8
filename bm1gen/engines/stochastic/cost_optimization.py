"""Selection of stream sharing and readout lanes to minimize the area-time product."""

import math
from collections.abc import Callable

from msgspec.structs import replace

from bm1gen.engines.accuracy import Accuracy
from bm1gen.engines.stochastic.count_codes import get_counter_width
from bm1gen.engines.stochastic.machine import StochasticMachine
from bm1gen.engines.stochastic.sharing import StreamSharing
from bm1gen.engines.stochastic.tuning import ERROR_EXPONENT, GOAL_MARGIN
from bm1gen.fpga.estimate import estimate_size

_MEAN_STREAM_COUNTS = (18, 27, 36, 54, 72, 90, 108, 126, 144, 180, 216, 288, 432, 576)
_BRAM_BITS, _MAX_BRAM_WIDTH = 18 << 10, 36
_LANE_COUNTS = (1, 2, 4, 8, 16, 32)
_MAX_COST_RATIO = 0.95  # required gain from doubling the lanes, since lanes also add routing congestion


def optimize_sharing(
    sharing: StreamSharing, goal: float, measure_quantization: Callable[[StochasticMachine], Accuracy]
) -> StochasticMachine:
    """Return the machine whose stream counts minimize the estimated cost at accuracy `goal`.

    Fewer streams need less memory, but leave less error budget for sampling, which then needs longer runs. The two
    errors add in quadrature, and the sampling error falls as a power of the run length.
    """

    def estimate_cost(spec: StochasticMachine) -> float:
        accuracy = measure_quantization(spec)
        sampling_budget = 1 - (accuracy.mean_tv / (GOAL_MARGIN * goal)) ** 2
        if sampling_budget <= 0 or accuracy.p99_tv > 4 * goal:
            return math.inf
        if get_counter_width("lfsr", spec.stop.max_count):  # binary counters are replaced once the stop rule is tuned
            spec = replace(spec, counter="lfsr")
        return estimate_size(spec.estimate_resources()) * sampling_budget ** (-1 / (2 * ERROR_EXPONENT))

    exact = best = sharing.build_machine()
    best_cost, previous_cost = estimate_cost(exact), math.inf
    if math.isinf(best_cost):
        return exact
    # All the streams that fit in one block RAM cost the same as a single stream.
    address_bits = (max(len(table) for table in exact.tables) * exact.bits - 1).bit_length()
    step = min(max(_BRAM_BITS >> address_bits, 1), _MAX_BRAM_WIDTH)
    visited = {tuple(sensor.unique_count for sensor in sharing.sensors)}
    for mean_count in _MEAN_STREAM_COUNTS:
        if (streams := sharing.allocate_streams(mean_count, step)) in visited:
            continue
        visited.add(streams)
        spec = sharing.build_machine(streams)
        cost = estimate_cost(spec)
        if cost > previous_cost:
            break
        previous_cost = cost
        if cost < best_cost:
            best, best_cost = spec, cost
    return best


def optimize_lanes(spec: StochasticMachine, mean_length: float) -> StochasticMachine:
    """Return `spec` with the lane count of minimum cost for runs of `mean_length` cycles."""

    def estimate_cost(spec: StochasticMachine) -> float:
        return estimate_size(spec.estimate_resources()) * (mean_length + spec.overhead_cycles)

    best, best_cost = spec, estimate_cost(spec)
    for lanes in _LANE_COUNTS[1:]:
        if lanes > spec.hypothesis_count:
            break
        wider = replace(spec, lanes=lanes)
        if (cost := estimate_cost(wider)) > _MAX_COST_RATIO * best_cost:
            break
        best, best_cost = wider, cost
    return best
