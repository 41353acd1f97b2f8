"""The range of LLRs that the stored word must hold."""

import math
from collections.abc import Sequence

import numpy as np

from bm1gen.engines.filter.spec import ONLY_ONE, ONLY_ZERO
from bm1gen.model.chain import compute_initial_llr, compute_llr, get_switch_probabilities, propagate_llrs
from bm1gen.model.model import Model
from bm1gen.model.scales import Scale

_INFINITIES = np.array([-np.inf, np.inf])
_ITERATIONS = 400
# Under the model, a state that is this many nats behind is never the true one in any run of practical length.
_MAX_RANGE = 32.0
_KNEE_MARGIN = 7.0  # nats


def compute_max_llr(model: Model, scales: Sequence[Scale]) -> float:
    """Return an upper bound, in nats, on the exact filter's finite LLRs for any codes of `scales`."""
    evidence = np.zeros(2)
    initial_llrs = [compute_initial_llr(model.prior)]
    certain = math.isinf(initial_llrs[0])
    for sensor, scale in zip(model.sensors, scales, strict=True):
        llrs = compute_llr(sensor.compute_log_table(scale))
        finite = llrs[np.isfinite(llrs)]
        evidence += finite.min(initial=0), finite.max(initial=0)  # 0 is a missing reading
        certain |= np.isinf(llrs).any()
    alpha, beta = get_switch_probabilities(model.transition)
    if certain:
        initial_llrs += propagate_llrs(_INFINITIES, alpha, beta).tolist()
    initial_llrs = [llr for llr in initial_llrs if math.isfinite(llr)]
    # The interval shrinks from outside, so it covers everything after any number of rounds.
    interval = _INFINITIES
    for _ in range(_ITERATIONS):
        predicted = propagate_llrs(interval, alpha, beta).tolist() + initial_llrs
        interval = evidence + (min(predicted), max(predicted))
    return float(np.abs(interval).max())


def compute_saturation_loss(model: Model, limits: np.ndarray) -> np.ndarray:
    """Return the change in h beyond each of `limits`, on the negative side (row 0) and the positive (row 1)."""
    alpha, beta = get_switch_probabilities(model.transition)
    inside = propagate_llrs(np.r_[-limits, limits], alpha, beta).reshape(2, -1)
    ends = propagate_llrs(_INFINITIES, alpha, beta)[:, None]
    return np.abs(np.subtract(ends, inside, out=np.zeros_like(inside), where=ends != inside))


def compute_useful_range(model: Model, max_magnitude: int) -> float:
    """Return the LLR beyond which both h and the posterior change by less than the rounding error."""
    limits = np.geomspace(1, _MAX_RANGE, 512)
    loss, steps = compute_saturation_loss(model, limits), limits / max_magnitude
    # Where h never flattens, saturation misleads badly about once in exp(limit) steps, so it weighs far more.
    loss = np.where(np.isinf(loss), max_magnitude**2 * np.exp(-limits), loss).max(axis=0)
    is_sufficient = np.maximum(loss, 2 * np.exp(-limits)) <= steps / 2
    return float(limits[is_sufficient].min(initial=_MAX_RANGE))


def compute_linear_threshold(model: Model) -> float:
    """Return the LLR beyond which h is linear and the posterior is saturated."""
    with np.errstate(divide="ignore", invalid="ignore"):
        knees = np.abs(np.diff(np.log(model.transition), axis=0))
    return float(knees.max(initial=0, where=np.isfinite(knees))) + _KNEE_MARGIN


def find_uncapped_states(model: Model) -> tuple[int, bool]:
    """Return the mask of states whose successor is certain, and whether a transition negates the LLR."""
    alpha, beta = get_switch_probabilities(model.transition)
    if alpha + beta > 1:
        return ONLY_ZERO * (alpha == 1) | ONLY_ONE * (beta == 1), True
    return ONLY_ZERO * (alpha == 0 and beta < 1) | ONLY_ONE * (beta == 0 and alpha < 1), False
