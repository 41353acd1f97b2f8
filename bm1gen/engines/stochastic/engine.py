"""The stochastic engines: two presets of one machine."""

from collections.abc import Iterable

from msgspec.structs import replace

from bm1gen.blocks.generators import GENERATORS
from bm1gen.engines.accuracy import UNRESOLVED_FACTOR
from bm1gen.engines.engine import Engine
from bm1gen.engines.options import Options
from bm1gen.engines.stochastic import faults
from bm1gen.engines.stochastic.datasheet import describe_error_bound
from bm1gen.engines.stochastic.filtering import FilterLowering
from bm1gen.engines.stochastic.lower import Lowering, Preset
from bm1gen.engines.stochastic.machine import StochasticMachine
from bm1gen.engines.stochastic.slicing import SlicedLowering
from bm1gen.engines.stochastic.spec import CELL_KINDS, COUNTER_KINDS, MAX_LANES, MAX_VALUE_BITS
from bm1gen.engines.validation import ValidationSuite
from bm1gen.errors import InputError, make_unknown_name_error
from bm1gen.fpga.board import Board
from bm1gen.fpga.estimate import find_capacity_violation
from bm1gen.limits import check_limit
from bm1gen.model.model import Model

_DEFAULT_CYCLES = 1 << 16


class StochasticEngine(Engine[StochasticMachine]):
    machine = StochasticMachine
    options = frozenset({"rng", "cell", "counter", "bits", "cycles", "random_bits", "streams", "lanes", "slice"})
    fault_sites = faults.SITES
    long_run_slowdown = 16

    def __init__(self, preset: Preset) -> None:
        self.preset = preset

    def get_unsupported_reason(self, model: Model) -> str | None:
        if not model.sequential:
            return None
        if not self.preset.extended:
            return "keeps no state, but this model has transitions or motion"
        if model.motion is None or (model.grid and model.grid.heading):
            feature = "a heading" if model.motion else "transitions"
            return f"follows only motion in the plane, but this model has {feature}"
        return None

    def estimate_slowdown(self, options: Options) -> float:
        return max(1, (options.cycles or 0) / _DEFAULT_CYCLES)

    def get_infeasibility_reason(self, suite: ValidationSuite, options: Options) -> str | None:
        lowering = self._create_lowering(suite, options)
        if suite.model.motion and suite.model.motion.jump:
            return "its counts cannot follow a jump"
        return None if options.slice else lowering.get_dilution_reason()

    def tune(self, suite: ValidationSuite, options: Options) -> StochasticMachine:
        lowering = self._create_lowering(suite, options)
        if suite.model.sequential:
            return FilterLowering(suite, options, self.preset).lower()
        has_fixed_shape = options.cycles or options.streams or options.lanes
        can_slice = self.preset.extended and not has_fixed_shape and len(suite.model.sensors) > 1
        if options.slice or (can_slice and lowering.get_dilution_reason()):
            return SlicedLowering(suite, options, self.preset).lower()
        unsliced, max_unresolved = lowering.lower(), UNRESOLVED_FACTOR * options.accuracy
        # The user's data may give too few counts even if samples from the model do not.
        is_diluted = can_slice and not suite.model.grid and suite.measure(unsliced).unresolved > max_unresolved
        return SlicedLowering(suite, options, self.preset).lower() if is_diluted else unsliced

    def generate_variants(
        self, tuned: StochasticMachine, suite: ValidationSuite, options: Options, board: Board | None
    ) -> Iterable[StochasticMachine]:
        """Yield `tuned`, then halve its lane count until it fits `board`."""
        yield tuned
        while options.lanes is None and tuned.lanes > 1 and board and find_capacity_violation(tuned, board):
            tuned = replace(tuned, lanes=tuned.lanes // 2)
            yield tuned

    def _create_lowering(self, suite: ValidationSuite, options: Options) -> Lowering:
        for option, choices in (("rng", GENERATORS), ("cell", CELL_KINDS), ("counter", COUNTER_KINDS)):
            if getattr(options, option) not in (None, *choices):
                raise make_unknown_name_error(option, getattr(options, option), choices)
        if options.bits is not None and options.bits > MAX_VALUE_BITS:
            raise InputError(f"the stochastic engine stores values of 2 to {MAX_VALUE_BITS} bits, not {options.bits}")
        if options.lanes is not None and options.lanes > MAX_LANES:
            raise InputError(f"the stochastic engine reads 1 to {MAX_LANES} counts at once, not {options.lanes}")
        if options.slice and suite.model.sequential:
            raise InputError("the stochastic filter takes all its sensors at once, so --slice cannot apply")
        if options.slice and (options.streams or (options.lanes or 1) > 1):
            raise InputError(
                "a sliced machine has a cell for each row and one lane, so it takes no --streams or --lanes"
            )
        if options.random_bits is not None and options.rng != "external":
            raise InputError(f"random_bits requires --rng external, got rng={options.rng}")
        check_limit("sensors in a stochastic product", len(suite.model.sensors))
        return Lowering(suite, options, self.preset)

    def list_sweeps(self, model: Model, options: Options) -> Iterable[dict[str, Iterable[object]]]:
        if model.sequential:  # each variation is slow to tune
            return [{}]
        return [
            {"cell": CELL_KINDS, "rng": ["sobol", "xsadd", "lfsr", "mt19937"]},
            {"bits": [8, 14]},
            {"accuracy": [options.accuracy / 2, min(options.accuracy * 2, 0.5)]},
        ]

    def list_cost_optimizations(self, spec: StochasticMachine) -> Iterable[dict[str, object]]:
        return [{"cell": "bitplane", "counter": "lfsr", "rng": "sobol"}]

    def describe_error_bound(self, model: Model, spec: StochasticMachine) -> str:
        return describe_error_bound(spec)

    simulate_faulty = staticmethod(faults.simulate_faulty)  # pyright: ignore[reportAssignmentType]


PAPER = StochasticEngine(Preset("xsadd", "comparator", value_bits=(8, 12, 16), seed_count=1, extended=False))
BM1 = StochasticEngine(Preset("sobol", "bitplane", value_bits=(6, 8, 10, 12, 14, 16), seed_count=8, extended=True))
