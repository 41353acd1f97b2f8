"""Predicted and simulated comparison of energy allocations."""

import dataclasses
from collections.abc import Callable
from contextlib import suppress

import numpy as np
from msgspec.structs import replace

from bm1gen.analysis.filter_allocation import ALLOCATIONS, Allocator, compute_mean_energy
from bm1gen.analysis.filter_energy import EnergyLaw
from bm1gen.analysis.filter_faults import EvaluationStream, gap_bound, get_filter_spec, to_finite_or_none
from bm1gen.analysis.filter_markov import WordChain
from bm1gen.blocks.injector.rates import RatesLike
from bm1gen.compiler.design import Design
from bm1gen.compiler.validation import build_validation_suite
from bm1gen.errors import InputError, LimitError
from bm1gen.model.readings import ReadingsLike
from bm1gen.report import track_progress


class Comparison:
    """Builds tables with a row per allocation. `energy` is per step; `saving` is relative to the uniform row."""

    def __init__(self, design: Design, law: EnergyLaw, block: int = 1, steps: int | None = None) -> None:
        self.design, self.spec, self.law = design, get_filter_spec(design), law
        if self.spec.flips_sign:
            raise InputError("energy is allocated to magnitude bits only; compile without --flip-sign")
        self.chain = WordChain(design.model, self.spec)
        self.allocator = Allocator(self.chain, law, block)
        self.stream = EvaluationStream(design, steps=steps)

    @property
    def fault_free_error(self) -> float:
        return self.chain.error(np.zeros((1, 1)))

    def compare_at_energy(self, energy_per_bit: float) -> list[dict]:
        return self._build_table(self.allocator.allocate_budget, energy_per_bit * (self.spec.bits - 1))

    def compare_at_error(self, error: float) -> list[dict]:
        return self._build_table(self.allocator.meet, error)

    def _build_table(self, allocate: Callable[[str, float], np.ndarray], target: float) -> list[dict]:
        rows = [self._build_row(name, allocate(name, target)) for name in track_progress(ALLOCATIONS, "allocating")]
        for row in rows:
            row["saving"] = round(1 - row["energy"] / rows[0]["energy"], 9) + 0.0 if rows[0]["energy"] else 0.0
        return rows

    def _build_row(self, name: str, energies: np.ndarray) -> dict:
        rates = self.law.rate(energies)
        spec = self.spec.with_injector(rates, seed=self.design.options.seed)
        measured = self.stream.measure(spec)
        assert measured.error is not None
        gap = None
        with suppress(LimitError):
            gap = self.chain.compute_gap(rates[:1] if np.allclose(rates, rates[0], rtol=1e-9, atol=0) else rates)
        return {
            "allocation": name,
            "energy": compute_mean_energy(energies),
            "predicted_error": self.chain.error(rates),
            **measured.error.to_columns("error"),
            "predicted_gap": gap,
            **measured.gap.to_columns("gap"),
            "gap_bound": to_finite_or_none(gap_bound(self.design.model, spec)),
            "energies": energies.tolist(),
            "rates": rates.tolist(),
        }


def add_fault_injector(design: Design, rates: RatesLike, X: ReadingsLike | None = None) -> Design:
    """Return `design` with a fault injector at `rates`, and its accuracy measured again, on `X` if given."""
    spec = get_filter_spec(design).with_injector(rates, seed=design.options.seed)
    options = replace(design.options, bits=spec.bits, flip_rates=rates, flip_sign=None)
    accuracy = build_validation_suite(design.model, X, design.options.seed).measure(spec)
    return dataclasses.replace(design, spec=spec, options=options, accuracy=accuracy)
