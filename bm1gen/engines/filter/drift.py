"""Bounds on the rounding error of the filter's LLR.

Each step adds a rounding error, and each transition contracts the accumulated error. The total is therefore at most one
step's error times the chain's memory length. A repeated reading rounds identically and can attain that bound.
"""

import numpy as np

from bm1gen.engines.filter.spec import FilterSpec
from bm1gen.model.chain import compute_contraction, get_switch_probabilities, propagate_llrs
from bm1gen.model.model import Model

MAX_MEMORY_STEPS = 1 << 20  # the horizon of the bound for a chain that does not contract
_CURVE_SAMPLES = 1 << 15


def compute_memory_steps(model: Model) -> float:
    """Return the chain's memory length in steps, at most `MAX_MEMORY_STEPS`."""
    return 1 / max(1 - compute_contraction(*get_switch_probabilities(model.transition)), 1 / MAX_MEMORY_STEPS)


def compute_curve_error(model: Model, spec: FilterSpec) -> float:
    """Return the curve's maximum error in steps: over all words, or over the segment ends if the word is wide."""
    magnitudes = np.arange(spec.top + 1) if spec.top < _CURVE_SAMPLES else spec.curve.corners(spec.top)
    stored = np.r_[spec.curve.evaluate(False, magnitudes), spec.curve.evaluate(True, magnitudes)]
    exact = (
        propagate_llrs(np.r_[magnitudes, -magnitudes] * spec.step, *get_switch_probabilities(model.transition))
        / spec.step
    )
    return float(np.abs(stored - exact).max(initial=0.5, where=np.isfinite(exact)))


def compute_evidence_error(model: Model, spec: FilterSpec) -> float:
    """Return the maximum error of an observation's LLR, in steps, from rounding each term and their sum."""
    sources, term_step = list(zip(model.sensors, spec.table_scales, strict=True)), spec.step / (1 << spec.guard)
    nats = 2 * spec.fold.bound_error(sources, term_step) if spec.fold else 0
    for term, source in zip(spec.terms, sources, strict=False):
        nats += term.bound_error(*source, term_step) * (1 if term.is_normalized else 2)
    return nats / spec.step + 0.5 * (spec.guard > 0)


def compute_max_drift(model: Model, spec: FilterSpec) -> float:
    """Return a bound on the LLR error in nats, for quantized readings with no bit flips and no saturation."""
    if spec.curve.has_unit_slopes:
        return spec.step * (
            (compute_evidence_error(model, spec) + 0.5) * compute_memory_steps(model) + (1 << spec.curve.offset_bits)
        )
    return (
        spec.step
        * (compute_evidence_error(model, spec) + compute_curve_error(model, spec))
        * compute_memory_steps(model)
    )
