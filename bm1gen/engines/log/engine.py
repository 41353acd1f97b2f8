"""The log engine."""

import math
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from bm1gen.blocks.spec import Answers, Inputs
from bm1gen.engines.engine import Engine
from bm1gen.engines.log import faults, folding, retraining
from bm1gen.engines.log.lower import lower_parallel
from bm1gen.engines.log.machine import FoldedLogMachine, LogMachine, Machine
from bm1gen.engines.log.variants import generate_parallel_variants
from bm1gen.engines.options import Options
from bm1gen.engines.validation import ValidationSuite
from bm1gen.errors import InputError, LimitError
from bm1gen.evidence.quantization import MAX_TERM_WIDTH, Quantization
from bm1gen.fpga.board import Board
from bm1gen.fpga.estimate import estimate_size, find_capacity_violation
from bm1gen.limits import LIMITS
from bm1gen.model.model import Model
from bm1gen.model.scales import Scale
from bm1gen.report import format_upper_bound

_MAX_LANES = 64
_MAX_RELATIVE_SIZE = 8  # in multiples of the board's LUT count; a full FPGA has a size of 4
_MIN_FOLDING_GAIN = 8  # the size ratio from which folding is suggested
_NARROW_BITS = (6, 7, 8, 10, 12)


class LogEngine(Engine):
    machine = LogMachine
    options = frozenset({"bits", "lanes", "fold", "reloadable"})
    fault_sites = faults.SITES

    @property
    def stored_type(self) -> Any:
        return Machine

    def tune(self, suite: ValidationSuite, options: Options) -> Machine:
        if (options.lanes or 1) > suite.model.hypothesis_count:
            raise InputError(
                f"lanes must be at most the {suite.model.hypothesis_count} hypotheses, not {options.lanes}"
            )
        if (options.bits or 0) > MAX_TERM_WIDTH:
            raise InputError(f"bits must be at most {MAX_TERM_WIDTH} for the log engine, not {options.bits}")
        if options.reloadable and options.bits:
            raise InputError("a reloadable log design chooses its own widths, with headroom; leave out bits")
        if options.fold or len(suite.model.sensors) > LIMITS["sensors that are not folded"]:
            return folding.lower_folded(suite, options)
        return lower_parallel(suite, options)

    def generate_variants(
        self, tuned: Machine, suite: ValidationSuite, options: Options, board: Board | None
    ) -> Iterable[Machine]:
        if board is None:
            yield tuned
        elif isinstance(tuned, FoldedLogMachine):
            yield from folding.generate_folded_variants(tuned, suite.model, options)
        else:
            quantization = Quantization(tuned.step, None if tuned.ceiling is None else options.bits, suite.headroom)
            fits = False
            for spec in generate_parallel_variants(suite.model, tuned.scales, quantization, tuned.lanes, board):
                if not fits and not options.reloadable:
                    fits = find_capacity_violation(spec, board) is None
                yield spec
                if estimate_size(spec.estimate_resources(), board) > _MAX_RELATIVE_SIZE * board.capacity.luts:
                    break
            if not fits:
                with suppress(LimitError):
                    yield from folding.generate_folded_variants(
                        folding.lower_folded(suite, options), suite.model, options
                    )

    def make_reloadable(self, spec: Machine, suite: ValidationSuite, options: Options, board: Board | None) -> Machine:
        return retraining.make_reloadable(spec, suite.model)

    def generate_matching_specs(
        self, old: Machine, suite: ValidationSuite, scales: tuple[Scale, ...]
    ) -> Iterable[Machine]:
        return [retraining.build_compatible_spec(old, suite, scales)]

    def get_hint(self, spec: Machine, suite: ValidationSuite, options: Options) -> str | None:
        if isinstance(spec, LogMachine) and len(spec.terms) >= _MIN_FOLDING_GAIN:
            with suppress(LimitError):
                bits = None if spec.ceiling is None else options.bits
                folded_spec = folding.build_folded_spec(suite.model, spec.scales, spec.step, spec.lanes, bits)
                if (
                    gain := estimate_size(spec.estimate_resources()) / estimate_size(folded_spec.estimate_resources())
                ) >= _MIN_FOLDING_GAIN:
                    return (
                        f"with --fold it would be about {gain:.0f} times smaller, and take the readings one at a time"
                    )
        return None

    def list_sweeps(self, model: Model, options: Options) -> Iterable[dict[str, Iterable[Any]]]:
        count = model.hypothesis_count
        lanes = [*(1 << power for power in range(_MAX_LANES.bit_length()) if 1 << power < count), count]
        return [{"bits": [None, *_NARROW_BITS[:3]], "lanes": lanes}]

    def list_cost_optimizations(self, spec: Machine) -> Iterable[dict[str, Any]]:
        fewer_lanes = [{"lanes": 1}] if spec.lanes > 1 else []
        return fewer_lanes + [{"bits": bits} for bits in reversed(_NARROW_BITS) if bits < spec.max_term_width]

    def describe_error_bound(self, model: Model, spec: Machine) -> str:
        sources = list(zip(model.sensors, spec.scales, strict=True))
        if isinstance(spec, FoldedLogMachine):
            nats = spec.fold.bound_error(sources, spec.step)
        else:
            errors = (term.bound_error(*source, spec.step) for term, source in zip(spec.terms, sources, strict=True))
            nats = spec.step / 2 + sum(errors)
        subject = "score" if spec.ceiling is None else "score without a saturated cost"
        error = format_upper_bound(nats)
        bound = f"For the readings that the codes stand for, no {subject} is off by more than {error} nat"
        if spec.ceiling is None and math.tanh(nats / 2) < 0.99:
            return f"{bound}, so no TV is above {format_upper_bound(math.tanh(nats / 2))}"
        return f"{bound}, which only the furthest readings come near"

    def simulate_faulty(
        self, spec: Machine, inputs: Inputs, site: str, rate: float, rng: np.random.Generator
    ) -> Answers:
        return faults.simulate_faulty(spec, inputs, site, rate, rng)


LOG = LogEngine()
