"""Allocation of energy to the stored word's magnitude bits, to minimize the decision error.

Energies have shape (block steps, magnitude bits), LSB first. A budget is per step.
"""

import math
from typing import cast

import numpy as np
from scipy.optimize import brentq, minimize

from bm1gen.analysis.filter_energy import EnergyLaw, over_bits
from bm1gen.analysis.filter_markov import WordChain
from bm1gen.errors import InputError, make_unknown_name_error
from bm1gen.limits import check_limit

ALLOCATIONS = "uniform", "water-filling", "optimised"

_MAX_LOG_REDUCTION = 40.0  # nats below the idle rate at which flips become negligible
_SLSQP_OPTIONS = {"maxiter": 80, "ftol": 1e-8}
_MARGIN = 1e-6  # relative slack in the constraint, so that rounding cannot violate it


class Allocator:
    """Computes allocations. "optimised" is a local search from the other two, so it is never worse than either."""

    def __init__(self, chain: WordChain, law: EnergyLaw, block: int = 1) -> None:
        if block < 1:
            raise InputError(f"block must be at least 1 step, got {block}")
        check_limit("steps in a block", block)
        self.chain, self.law, self.shape = chain, law, (block, chain.spec.bits - 1)

    def compute_error(self, energies: np.ndarray) -> float:
        return self.chain.error(self.law.rate(energies))

    def allocate_budget(self, name: str, budget: float) -> np.ndarray:
        """Return the energies that allocation `name` assigns for `budget`."""
        if name not in ALLOCATIONS:
            raise make_unknown_name_error("allocation", name, ALLOCATIONS)
        if not 0 <= budget < math.inf:
            raise InputError(f"energy budget must be finite and at least 0, got {budget:g}")
        if name == "uniform" or not budget:
            return np.full(self.shape, budget / self.shape[1])
        if name == "water-filling":
            return over_bits(budget, self.shape[1], self.law, self.shape[0])
        starts = [self.allocate_budget(other, budget) for other in ALLOCATIONS[:2]]
        optimized = [self._optimize(start, None) for start in starts]
        rescaled = [energies * budget / compute_mean_energy(energies) for energies in optimized if energies.any()]
        return min(starts + rescaled, key=self.compute_error)

    def meet(self, name: str, error: float) -> np.ndarray:
        """Return the energies of allocation `name` at the smallest budget whose decision error is at most `error`."""
        if not 0 < error < 1:
            raise InputError(f"decision error must be between 0 and 1 (exclusive), got {error:g}")
        if name == "optimised":
            starts = [self.meet(other, error) for other in ALLOCATIONS[:2]]
            optimized = [self._optimize(start, error) for start in starts if start.any()]
            feasible = [energies for energies in optimized if self.compute_error(energies) <= error]
            return min(starts + feasible, key=compute_mean_energy)

        def compute_excess_error(budget: float) -> float:
            return self.compute_error(self.allocate_budget(name, budget)) - error

        if compute_excess_error(0) <= 0:
            return np.zeros(self.shape)
        low, high = 0.0, float(self.law.compute_energy(1.0))
        while compute_excess_error(high) > 0:
            if self.law.compute_log_reduction(high / self.shape[1]) > _MAX_LOG_REDUCTION:
                min_error = self.chain.error(np.zeros(self.shape))
                raise InputError(f"decision error {error:g} is unreachable: the fault-free error is {min_error:.6g}")
            low, high = high, 2 * high
        tolerance = 1e-6 * high
        budget = cast(float, brentq(compute_excess_error, low, high, xtol=tolerance / 2))
        candidates = budget, budget + tolerance, high
        return self.allocate_budget(name, next(value for value in candidates if compute_excess_error(value) <= 0))

    def _optimize(self, start: np.ndarray, error: float | None) -> np.ndarray:
        """Search from `start`: minimize energy subject to `error` or, if that is None, error at constant energy."""
        law, unit = self.law, float(start.mean())
        # For exponent < 1 the rate has an infinite derivative at zero energy, so optimize over a root of the energy.
        root = max(1.0, 1 / law.exponent)
        scale = error or self.compute_error(start) or 1.0
        error_cache: dict[bytes, tuple[float, np.ndarray]] = {}

        def to_energies(point: np.ndarray) -> np.ndarray:
            return unit * point.clip(min=0).reshape(self.shape) ** root

        def evaluate_energy(point: np.ndarray) -> tuple[float, np.ndarray]:
            return float(to_energies(point).mean()) / unit, root * point.clip(min=0) ** (root - 1) / len(point)

        def evaluate_error(point: np.ndarray) -> tuple[float, np.ndarray]:
            if point.tobytes() not in error_cache:
                rates, power = law.rate(to_energies(point)), max(1.0, law.exponent)
                value, gradient = self.chain.compute_error_gradient(rates)
                steepness = law.compute_log_reduction(unit) * power * point.clip(min=0) ** (power - 1)
                error_cache[point.tobytes()] = value / scale, -(gradient * rates).ravel() * steepness / scale
            return error_cache[point.tobytes()]

        objective, limited = (evaluate_energy, evaluate_error) if error else (evaluate_error, evaluate_energy)
        constraint = {"type": "ineq", "fun": lambda x: 1 - _MARGIN - limited(x)[0], "jac": lambda x: -limited(x)[1]}
        x0 = (start.ravel() / unit) ** (1 / root)
        bounds = [(0, start.size ** (1 / root))] * start.size
        result = minimize(
            objective, x0, jac=True, method="SLSQP", bounds=bounds, constraints=constraint, options=_SLSQP_OPTIONS
        )
        return to_energies(result.x)


def compute_mean_energy(energies: np.ndarray) -> float:
    """Return the mean energy per step."""
    return float(energies.sum() / len(energies))
