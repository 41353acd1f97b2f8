"""The stationary behaviour of the quantized filter under bit flips, computed without simulation.

The hidden state, the stored word and the step index in the injector's block form a finite Markov chain. Arrays over its
states have shape (block steps, hidden states, words, 1); the last axis is reserved for the float LLR.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any, cast

import numpy as np
from numba import njit
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, gcrotmk
from threadpoolctl import ThreadpoolController

from bm1gen.analysis.filter_bounds import Chain
from bm1gen.analysis.filter_readings import compute_evidence_distribution, enumerate_reading_distribution
from bm1gen.engines.filter.machine import FilterMachine
from bm1gen.engines.filter.simulator import decode_all_words
from bm1gen.engines.filter.word_range import compute_max_llr
from bm1gen.errors import LimitError
from bm1gen.model.chain import compute_initial_llr
from bm1gen.model.model import Model

_MAX_TRANSITIONS = 1 << 22  # pairs of a state of the chain and a distinct observation
_GRID_POINTS_PER_STEP = 4

_LinearMap = Callable[[np.ndarray], np.ndarray]


class WordChain:
    """The Markov chain of the hidden state and the stored word.

    `rates` are flip rates of shape (block steps, bits), LSB first and the sign last. Omitted high bits do not flip.
    """

    def __init__(self, model: Model, spec: FilterMachine) -> None:
        spec = spec.remove_dither()
        self.model, self.spec, self.word_count = model, spec, 1 << spec.bits
        observations, probabilities = compute_evidence_distribution(model, spec)
        _check_size(self.word_count * len(observations))
        successors = self._get_successors(observations)
        self._transitions, self._initial = self._build_joint_chain(
            successors[:, :-1, None], np.ones(1), successors[:, -1:], 1, probabilities
        )
        positive = decode_all_words(spec.bits) > 0
        self._error_mask = np.array([positive, ~positive], dtype=np.float64)[..., None]

    def error(self, rates: np.ndarray) -> float:
        """Return the stationary probability that the decision differs from the hidden state."""
        return float((self._solve_stationary(self._transitions, self._initial, rates) * self._error_mask).sum())

    def compute_error_gradient(self, rates: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the decision error and its gradient with respect to `rates`."""
        distribution = self._solve_stationary(self._transitions, self._initial, rates)
        error_mask = np.broadcast_to(self._error_mask, distribution.shape).copy()
        transposed = self._transitions.T.tocsr()

        def step_back(costs: np.ndarray) -> np.ndarray:
            return _apply_transitions(transposed, _apply_flips(costs, rates), -1)

        # Each state's expected total of future errors, in excess of the stationary rate.
        relative_values = _solve_fixed_point(step_back, error_mask - _compute_cesaro_limit(step_back, error_mask))
        before_flips, gradient = _apply_transitions(self._transitions, distribution, 1), np.empty(rates.shape)
        for bit in range(rates.shape[1]):
            other_bits_flipped = _apply_flips(before_flips, np.where(np.arange(rates.shape[1]) == bit, 0, rates))
            change = other_bits_flipped[:, :, np.arange(self.word_count) ^ 1 << bit] - other_bits_flipped
            gradient[:, bit] = (relative_values * change).sum(axis=(1, 2, 3))
        return float((distribution * error_mask).sum()), gradient

    def compute_gap(self, rates: np.ndarray) -> float:
        """Return the mean absolute difference from the float filter's LLR, which is discretized finer than the word."""
        grid, transitions, initial = self._augmented_chain
        _check_size(4 * len(rates) * len(initial))
        distribution = self._solve_stationary(transitions, initial, rates, tolerance=1e-5)
        return float((distribution * np.abs(decode_all_words(self.spec.bits)[:, None] * self.spec.step - grid)).sum())

    @cached_property
    def _augmented_chain(self) -> tuple[np.ndarray, sparse.csr_array, np.ndarray]:
        """The chain with the float LLR added to its state: LLR grid, transition matrix and initial distribution."""
        spec, model = self.spec, self.model
        if spec.certainty or compute_max_llr(model, spec.scales) > spec.top * spec.step * (1 + 1e-9):
            raise LimitError("the exact gap needs a word that covers the model's LLR range; increase --bits")
        grid = np.linspace(-1, 1, 2 * spec.top * _GRID_POINTS_PER_STEP + 1) * spec.top * spec.step
        observations, probabilities = enumerate_reading_distribution(model, spec)
        _check_size(self.word_count * len(grid) * len(observations))
        llrs = observations[:, 2:] + np.r_[Chain.of(model).propagate(grid), compute_initial_llr(model.prior)]
        # An LLR between two grid points is split between them linearly.
        position = np.interp(llrs, grid, np.arange(len(grid)))
        lower_index = np.minimum(position.astype(np.int32), len(grid) - 2)
        points = np.stack([lower_index, lower_index + 1], axis=-1)
        branch_weights = np.stack([lower_index + 1 - position, position - lower_index], axis=-1)
        targets = self._get_successors(observations)[:, :, None, None] * len(grid) + points[:, None]
        branch_weights = np.broadcast_to(branch_weights[:, None], targets.shape)
        next_targets, next_weights = (
            array[:, :-1, :-1].reshape(len(observations), -1, 2) for array in (targets, branch_weights)
        )
        return grid, *self._build_joint_chain(
            next_targets, next_weights, targets[:, -1, -1], branch_weights[:, -1, -1], probabilities
        )

    def _get_successors(self, observations: np.ndarray) -> np.ndarray:
        return self.spec.successors(observations[:, 0].astype(np.int32), observations[:, 1].astype(np.uint8))

    def _build_joint_chain(
        self,
        targets: np.ndarray,
        branch_weights: np.ndarray,
        initial_targets: np.ndarray,
        initial_weights: np.ndarray | float,
        probabilities: np.ndarray,
    ) -> tuple[sparse.csr_array, np.ndarray]:
        """Return the transition matrix of the filter and hidden state, and the distribution after one observation.

        `targets` and `branch_weights` are the filter's successor states and their weights, of shape (observations,
        filter states, branches).
        """
        size = targets.shape[1]
        sources = np.broadcast_to(np.arange(size, dtype=np.int32)[:, None], targets.shape).ravel()
        blocks, initial = [], []
        for state in range(2):
            probability = probabilities[:, state, None]
            weights = np.broadcast_to(branch_weights * probability[..., None], targets.shape).ravel()
            observation_matrix = sparse.csr_array((weights, (targets.ravel(), sources)), shape=(size, size))
            blocks.append([observation_matrix * weight for weight in self.model.transition[:, state]])
            histogram = np.bincount(initial_targets.ravel(), (initial_weights * probability).ravel(), size)
            initial.append(self.model.prior[state] * histogram)
        return sparse.csr_array(sparse.block_array(blocks, format="csr")), np.concatenate(initial)

    def _solve_stationary(
        self, transitions: sparse.csr_array, initial: np.ndarray, rates: np.ndarray, tolerance: float = 1e-11
    ) -> np.ndarray:
        start = np.zeros((len(rates), 2, self.word_count, len(initial) // (2 * self.word_count)))
        start[0] = initial.reshape(start.shape[1:])
        return _compute_cesaro_limit(
            lambda distribution: _apply_flips(_apply_transitions(transitions, distribution, 1), rates),
            _apply_flips(start, rates),
            tolerance,
        )


def _check_size(transition_count: int) -> None:
    if transition_count > _MAX_TRANSITIONS:
        raise LimitError(
            f"the filter's Markov chain has {transition_count:,} transitions, past the limit of {_MAX_TRANSITIONS:,}; "
            "use fewer bits"
        )


def _apply_transitions(transitions: sparse.csr_array, array: np.ndarray, shift: int) -> np.ndarray:
    products = [transitions @ array[(index - shift) % len(array)].ravel() for index in range(len(array))]
    return np.array(products).reshape(array.shape)


def _compute_cesaro_limit(step: _LinearMap, start: np.ndarray, tolerance: float = 1e-11) -> np.ndarray:
    """Return the limiting average of `start`, `step(start)`, `step(step(start))` and so on.

    A Krylov method stays in the span of their differences, so it finds this limit even if the chain is periodic or has
    several closed classes.
    """
    return start + _solve_fixed_point(step, step(start) - start, tolerance)


# The vectors are too short to benefit from threads, and synchronization is slow under load.
@ThreadpoolController().wrap(limits=1, user_api="blas")
def _solve_fixed_point(step: _LinearMap, source: np.ndarray, tolerance: float = 1e-8) -> np.ndarray:
    """Solve x = step(x) + source for x."""

    def apply_operator(x: np.ndarray) -> np.ndarray:
        return x.ravel() - step(x.reshape(source.shape)).ravel()

    operator = cast(Any, LinearOperator)((source.size, source.size), apply_operator, dtype=np.float64)
    solution, failed = gcrotmk(operator, source.ravel(), rtol=tolerance, atol=tolerance * 1e-2, maxiter=200)
    if failed:
        raise LimitError("the filter's Markov chain mixes too slowly for the solver to converge; simulate it instead")
    return solution.reshape(source.shape)


@njit(cache=True)
def _apply_flips(array: np.ndarray, rates: np.ndarray) -> np.ndarray:
    result = array.copy()
    for step in range(len(rates)):
        flat = result[step].reshape(-1)
        for bit, rate in enumerate(rates[step]):
            stride = result.shape[3] << bit
            for block in range(0, len(flat), 2 * stride):
                bit_clear, bit_set = flat[block : block + stride], flat[block + stride : block + 2 * stride]
                for index in range(stride):
                    flow = rate * (bit_set[index] - bit_clear[index])
                    bit_clear[index] += flow
                    bit_set[index] -= flow
    return result
