"""A memory cell's flip rate as a function of its energy, and the allocations that minimize the gap bound."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import cast

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq
from scipy.special import logsumexp

from bm1gen.errors import InputError


@dataclass(frozen=True)
class EnergyLaw:
    """A cell with energy e flips with probability `idle_rate * exp(-decay * e ** exponent)` per step."""

    idle_rate: float = 0.5
    decay: float = 1.0
    exponent: float = 1.0

    def __post_init__(self) -> None:
        if not 0 < self.idle_rate <= 1:
            raise InputError(f"idle rate must be in (0, 1], got {self.idle_rate}")
        if not 0 < self.decay < math.inf:
            raise InputError(f"decay must be finite and above 0, got {self.decay}")
        if not 0 < self.exponent <= 16:
            raise InputError(f"exponent must be in (0, 16], got {self.exponent}")

    def rate(self, energy: ArrayLike) -> np.ndarray:
        return self.idle_rate * np.exp(-self.compute_log_reduction(energy))

    def compute_log_reduction(self, energy: ArrayLike) -> np.ndarray:
        """Return log(`idle_rate` / rate) at `energy`, in nats."""
        return self.decay * np.asarray(energy, dtype=np.float64) ** self.exponent

    def compute_energy(self, log_reduction: ArrayLike) -> np.ndarray:
        """Invert `compute_log_reduction`."""
        return (np.asarray(log_reduction, dtype=np.float64) / self.decay) ** (1 / self.exponent)


def over_bits(budget: float, bits: int, law: EnergyLaw, block: int = 1) -> np.ndarray:
    """Return the water-filling allocation of a per-step `budget`, shape (`block`, `bits`), LSB first.

    The steps of a block differ only if `law.exponent` > 1.
    """
    return allocate_energy(np.tile(2.0 ** np.arange(bits), block), budget * block, law).reshape(block, bits)


def over_time(budget: float, steps: int, law: EnergyLaw) -> np.ndarray:
    """Return the allocation of `budget` to a block of `steps`. It is uniform if `law.exponent` <= 1."""
    return allocate_energy(np.ones(steps), budget, law)


def allocate_energy(weights: np.ndarray, budget: float, law: EnergyLaw) -> np.ndarray:
    """Return the energies, summing to `budget`, that minimize the weighted sum of flip rates.

    The problem is not convex if `law.exponent` > 1. But energy is monotonic in weight, and all powered cells have equal
    marginal gain, so the global minimum is one of a few stationary points.
    """
    if not 0 <= budget < math.inf or not len(weights):
        raise InputError(f"need a finite budget >= 0 and at least 1 cell, got budget={budget}, {len(weights)} cells")
    order = np.argsort(-weights, kind="stable")
    log_weights = np.log(weights[order])
    best, min_cost = np.zeros(len(weights)), math.inf
    for powered_count in range(1, len(weights) + 1 if budget else 0):
        for powered_energies in _iter_stationary_points(log_weights[:powered_count], budget, law):
            energies = np.r_[powered_energies, np.zeros(len(weights) - powered_count)]
            cost = cast(float, logsumexp(log_weights - law.compute_log_reduction(energies)))
            if cost <= min_cost:
                best[order], min_cost = energies, cost
    return best


def _iter_stationary_points(log_weights: np.ndarray, budget: float, law: EnergyLaw) -> Iterator[np.ndarray]:
    """Yield each allocation of `budget` that gives all cells equal marginal gain. `log_weights` is descending."""
    power, decay = law.exponent, law.decay
    # Only the cell of minimum weight can be below the energy at which the gain peaks.
    peak = float(law.compute_energy(max(0.0, 1 - 1 / power)))
    log_ratios, index = np.unique(log_weights[:-1] - log_weights[-1], return_inverse=True)

    def compute_log_gain(energy: float) -> float:
        return (power - 1) * math.log(energy) - decay * energy**power

    def solve_energy(min_energy: float, log_ratio: float) -> float:
        low, high, level = max(peak, min_energy), 2 * budget, compute_log_gain(min_energy) - log_ratio
        if low >= high or compute_log_gain(low) <= level:
            return low
        if compute_log_gain(high) >= level:
            return high
        return cast(float, brentq(lambda energy: compute_log_gain(energy) - level, low, high, xtol=1e-15 * budget))

    def compute_energies(min_energy: float) -> np.ndarray:
        return np.r_[np.array([solve_energy(min_energy, log_ratio) for log_ratio in log_ratios])[index], min_energy]

    def compute_excess(min_energy: float) -> float:
        return compute_energies(min_energy).sum() - budget

    probes = np.linspace(1e-14, 1.01, 2 if power <= 1 else 48) * budget / len(log_weights)
    exceeds_budget = np.array([compute_excess(min_energy) > 0 for min_energy in probes])
    for left in np.flatnonzero(exceeds_budget[:-1] != exceeds_budget[1:]):
        # The other energies depend on the leading digits of `min_energy`, however small it is.
        tolerance = max(1e-15 * probes[0], math.ulp(0))
        root = brentq(compute_excess, *probes[left : left + 2], xtol=tolerance, maxiter=400)
        yield compute_energies(cast(float, root))
