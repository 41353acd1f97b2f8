"""Bounds on the gap E|noisy LLR - exact LLR| of a two-state filter (Dupraz and Varshney, corrected).

`noise` is always the mean absolute error added per step, in nats.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from bm1gen.errors import InputError
from bm1gen.model.chain import compute_contraction, get_switch_probabilities, propagate_llrs
from bm1gen.model.model import Model


@dataclass(frozen=True)
class Chain:
    """A two-state Markov chain: `alpha` is the transition probability from state 0 to 1, and `beta` from 1 to 0."""

    alpha: float
    beta: float

    def __post_init__(self) -> None:
        if not (0 <= self.alpha <= 1 and 0 <= self.beta <= 1):
            raise InputError(f"alpha and beta must be between 0 and 1, got {self.alpha} and {self.beta}")

    @classmethod
    def of(cls, model: Model) -> Self:
        if not model.sequential:
            raise InputError(f"model {model.name!r} has no transitions, which a filter requires; try 'sticky'")
        return cls(*get_switch_probabilities(model.transition))

    def propagate(self, llr: ArrayLike) -> np.ndarray:
        """Return h(`llr`), the LLR after one transition."""
        llrs = np.asarray(llr, dtype=np.float64)
        return propagate_llrs(llrs.ravel(), float(self.alpha), float(self.beta)).reshape(llrs.shape)

    @property
    def contraction(self) -> float:
        """Lambda, the maximum slope of h. At 1, an error may never decay."""
        return compute_contraction(self.alpha, self.beta)

    def spread(self, gap: float) -> float:
        """Return S(`gap`), the maximum gap that remains after one transition."""
        if self.contraction == 1:
            return gap
        return 4 * math.atanh(self.contraction * math.tanh(gap / 4))

    def step_bounds(self, noise: ArrayLike) -> np.ndarray:
        """Return A_k, the upper bound after each step, for the per-step `noise`."""
        bounds, bound = [], 0.0
        for step_noise in _validate_noise(noise):
            bound = self.spread(bound) + step_noise
            bounds.append(bound)
        return np.array(bounds)

    def upper_bound(self, noise: float) -> float:
        """Return A*, the limit of A_k."""
        if self.contraction == 1 or not 0 < noise < _SINH_LIMIT:
            return noise + self.spread(math.inf) if _validate_noise(noise).any() else 0.0
        gain = (1 + self.contraction) / (1 - self.contraction)
        return noise / 2 + 2 * math.asinh(gain * math.sinh(noise / 4))

    def linear_bound(self, noise: float) -> float:
        """Return `noise` / (1 - lambda), which is at least A*."""
        return float(self.block_bounds([noise])[0])

    def block_bounds(self, noise: ArrayLike) -> np.ndarray:
        """Return the linear bound at each step of a block, for `noise` that is periodic with that block."""
        step_noise = _validate_noise(noise)
        if self.contraction == 1:
            return np.full(len(step_noise), math.inf if step_noise.any() else 0.0)
        ages = np.arange(len(step_noise))
        decay_weights = self.contraction**ages / (1 - self.contraction ** len(step_noise))
        return np.array([decay_weights @ step_noise[step - ages] for step in ages])

    def lower_bound(self, noise: float, centred: bool = False) -> float:
        """Return the minimum steady-state gap.

        The paper's bound, `noise` itself, requires `centred` noise, whose median is zero at every LLR. Rounding,
        saturation and bit flips are not centred.
        """
        return noise if centred else noise / (1 + self.contraction)


_SINH_LIMIT = 2000.0


def compute_word_noise(step: float, rates: ArrayLike, rounding: float = 1.0) -> float:
    """Return the maximum noise, in nats, of a stored word whose magnitude bits flip at `rates`, LSB first.

    `rounding` is the maximum rounding error per step, in units of `step`.
    """
    probabilities = np.asarray(rates, dtype=np.float64)
    return step * (rounding + float(probabilities @ 2.0 ** np.arange(len(probabilities))))


def _validate_noise(noise: ArrayLike) -> np.ndarray:
    values = np.atleast_1d(np.asarray(noise, dtype=np.float64))
    if not (values >= 0).all():
        raise InputError(f"noise must be at least 0, got {values[~(values >= 0)][0]}")
    return values
