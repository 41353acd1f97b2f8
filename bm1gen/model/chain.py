"""The two-state Markov chain of a model with transitions: exact filtering and sampling."""

import math

import numpy as np

from bm1gen.jit import force_compilation, kernel, register_helper

_EXP_LIMIT = 500.0  # above this magnitude, exp() of an LLR nears underflow


@kernel(lambda log_likelihood, *_: 4 * len(log_likelihood))
def run_forward_pass(
    log_likelihood: np.ndarray, prior: np.ndarray, transition: np.ndarray, restart: np.ndarray
) -> np.ndarray:
    """Return the normalised log posterior after each step, shape (steps, 2).

    A step with zero likelihood in both states gives NaN, and filtering continues as if its readings were missing.
    """
    result = np.empty_like(log_likelihood)
    predicted = initial_llr = np.log(prior[1]) - np.log(prior[0])
    for step in range(len(result)):
        if restart[step]:
            predicted = initial_llr
        llr = predicted + (log_likelihood[step, 1] - log_likelihood[step, 0])
        if np.isnan(llr):
            result[step], llr = np.nan, predicted
        else:
            max_log_posterior = -np.log1p(np.exp(-abs(llr)))
            result[step, 0], result[step, 1] = max_log_posterior - max(llr, 0.0), max_log_posterior + min(llr, 0.0)
        predicted = propagate_llr(llr, transition[0, 1], transition[1, 0])
    return result


@kernel()
def sample_states(uniform: np.ndarray, prior: np.ndarray, transition: np.ndarray) -> np.ndarray:
    """Return a state sequence, with one state for each draw in `uniform`."""
    states = np.empty(len(uniform), np.int64)
    probability_of_one = prior[1]
    for step in range(len(uniform)):
        states[step] = uniform[step] < probability_of_one
        probability_of_one = transition[states[step], 1]
    return states


@register_helper
def propagate_llr(llr: float, alpha: float, beta: float) -> float:
    """Return h(llr), the LLR after one transition, where `alpha` is P(0 to 1) and `beta` is P(1 to 0)."""
    if _EXP_LIMIT < abs(llr) < np.inf:
        one = np.logaddexp(np.log(alpha), llr + np.log1p(-beta))
        return one - np.logaddexp(np.log1p(-alpha), llr + np.log(beta))
    odds = np.exp(-abs(llr))
    zero, one = (odds, 1.0) if llr > 0 else (1.0, odds)
    return np.log((zero * alpha + one * (1 - beta)) / (zero * (1 - alpha) + one * beta))


@kernel(force_compilation)  # its last bit can affect a design's hash
def propagate_llrs(llrs: np.ndarray, alpha: float, beta: float) -> np.ndarray:
    propagated = np.empty(len(llrs))
    for index in range(len(llrs)):
        propagated[index] = propagate_llr(llrs[index], alpha, beta)
    return propagated


def get_switch_probabilities(transition: np.ndarray) -> tuple[float, float]:
    """Return alpha = P(0 to 1) and beta = P(1 to 0)."""
    return float(transition[0, 1]), float(transition[1, 0])


def compute_llr(log_weights: np.ndarray) -> np.ndarray:
    """Return the LLR of state 1 to state 0, indexed by the last axis; NaN where both weights are zero."""
    with np.errstate(invalid="ignore"):
        return log_weights[..., 1] - log_weights[..., 0]


def compute_initial_llr(prior: np.ndarray) -> float:
    with np.errstate(divide="ignore"):
        return float(compute_llr(np.log(prior)))


def compute_contraction(alpha: float, beta: float) -> float:
    """Return the maximum slope of h. At 1, an error in the filter's state may never decay."""
    stay, switch = math.sqrt((1 - alpha) * (1 - beta)), math.sqrt(alpha * beta)
    return abs(stay - switch) / (stay + switch) if stay + switch else 0.0
