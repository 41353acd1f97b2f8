"""The filter engine."""

import math
from collections.abc import Iterable
from typing import Any

from bm1gen.engines.engine import Engine
from bm1gen.engines.filter.drift import MAX_MEMORY_STEPS, compute_max_drift, compute_memory_steps
from bm1gen.engines.filter.lower import lower
from bm1gen.engines.filter.machine import FilterMachine
from bm1gen.engines.filter.spec import MAX_BITS, MIN_BITS
from bm1gen.engines.options import Options
from bm1gen.engines.validation import ValidationSuite
from bm1gen.errors import InputError
from bm1gen.model.model import Model
from bm1gen.report import format_upper_bound


class FilterEngine(Engine):
    machine = FilterMachine
    options = frozenset({"bits", "flip_rates", "flip_sign"})
    fallback_options = frozenset({"fold"})  # by default the tracker folds a chain, and can also reload it

    def get_unsupported_reason(self, model: Model) -> str | None:
        if model.sequential and not model.is_two_state_chain:
            return f"needs a chain of two states, but this model has {model.hypothesis_count}"
        return super().get_unsupported_reason(model)

    def tune(self, suite: ValidationSuite, options: Options) -> FilterMachine:
        """Tune without faults and then add the injector, so that faults affect only the stored bits."""
        if options.flip_sign and options.flip_rates is None:
            raise InputError("flip_sign needs the fault injector; give flip_rates too")
        spec = lower(suite, options.accuracy, _get_requested_bits(options), bool(options.fold))
        if options.flip_rates is None:
            return spec
        return spec.with_injector(options.flip_rates, bool(options.flip_sign), options.seed)

    def list_sweeps(self, model: Model, options: Options) -> Iterable[dict[str, Iterable[Any]]]:
        return [{"bits": [None, *range(MIN_BITS, 17)]}]

    def list_cost_optimizations(self, spec: FilterMachine) -> Iterable[dict[str, Any]]:
        return [{"flip_rates": None, "flip_sign": None}, {"bits": None}]

    def describe_error_bound(self, model: Model, spec: FilterMachine) -> str:
        drift = compute_max_drift(model, spec)
        span = f" within {MAX_MEMORY_STEPS:,} steps" if compute_memory_steps(model) >= MAX_MEMORY_STEPS else ""
        if spec.uncapped_states:
            span += " before the word saturates"
        return (
            f"For the readings that the codes stand for, rounding cannot move the LLR by more than "
            f"{format_upper_bound(drift)} nat{span}, which is a TV of {format_upper_bound(math.tanh(drift / 4))}"
        )


def _get_requested_bits(options: Options) -> int | None:
    """Return the word width that `options.bits` or a per-bit list of flip rates implies, or None."""
    rate_count = len(options.flip_rates[0]) if options.flip_rates else 1
    bits = options.bits or (rate_count + (not options.flip_sign) if rate_count > 1 else None)
    if bits is not None and not MIN_BITS <= bits <= MAX_BITS:
        cause = "" if options.bits else f", which {rate_count} flip rates would need"
        raise InputError(f"the filter's word takes {MIN_BITS} to {MAX_BITS} bits, not {bits}{cause}")
    return bits


FILTER = FilterEngine()
