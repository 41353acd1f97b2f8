"""The interface between an engine and the compiler and fault campaigns."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from bm1gen.blocks.spec import Answers, Inputs, Spec
from bm1gen.engines.options import Options
from bm1gen.engines.validation import ValidationSuite
from bm1gen.fpga.board import Board
from bm1gen.limits import LIMITS
from bm1gen.model.model import Model
from bm1gen.model.scales import Scale


class Engine[S: Spec]:
    """Lowers models to hardware specs. Subclasses must define `machine`, `tune` and `describe_error_bound`."""

    machine: type[Spec]
    options: frozenset[str] = frozenset()  # the supported options, besides engine, accuracy and seed
    fallback_options: frozenset[str] = frozenset()  # supported, but any other engine that supports them is preferred
    fault_sites: tuple[str, ...] = ()
    long_run_slowdown: float = 1  # divides the length of the long validation runs, for a slow simulator

    @property
    def stored_type(self) -> Any:
        """The type to deserialize a stored spec as: a union if the engine has several machines."""
        return self.machine

    def get_unsupported_reason(self, model: Model) -> str | None:
        """Return why `model` is unsupported, as a phrase to follow the engine's name, or None."""
        if len(model.sensors) > (max_sensors := LIMITS["sensors that are not folded"]) and "fold" not in self.options:
            return f"takes {max_sensors:,} sensors at most, not {len(model.sensors):,}"
        if model.sequential and not self.machine.keeps_state:
            return "keeps no state, but this model has transitions or motion"
        if self.machine.keeps_state and not model.sequential:
            return "needs a model with transitions or motion"
        return None

    def estimate_slowdown(self, options: Options) -> float:
        """Return the relative time to simulate one answer. Validation sets shrink by this factor."""
        return 1

    def get_infeasibility_reason(self, suite: ValidationSuite, options: Options, /) -> str | None:
        """Return why the accuracy goal is infeasible, if that is known without tuning."""
        return None

    def tune(self, suite: ValidationSuite, options: Options, /) -> Spec:
        """Return the smallest spec that meets the accuracy goal, or the most accurate if none does."""
        raise NotImplementedError

    def generate_variants(
        self, tuned: S, suite: ValidationSuite, options: Options, board: Board | None, /
    ) -> Iterable[Spec]:
        """Return variants of `tuned`, the smallest on `board` first. Later ones trade one resource for another."""
        return [tuned]

    def make_reloadable(self, spec: S, suite: ValidationSuite, options: Options, board: Board | None, /) -> Spec:
        """Return `spec` with every parameter in a writable table with headroom. Required by option `reloadable`."""
        raise NotImplementedError

    def generate_matching_specs(self, old: S, suite: ValidationSuite, scales: tuple[Scale, ...], /) -> Iterable[Spec]:
        """Return specs with the ports, answer format and any table shapes of `old`, best first, or raise InputError.

        `scales` are those of `old`, except where a converter hides them. Required by option `reloadable`.
        """
        raise NotImplementedError

    def list_sweeps(self, model: Model, options: Options) -> Iterable[dict[str, Iterable[object]]]:
        """Return the sweeps for `explore`. Each maps option names to values, of which every combination is tried."""
        return [{}]

    def list_cost_optimizations(self, spec: S) -> Iterable[dict[str, object]]:
        """Return option changes that may reduce `spec` enough to fit a board."""
        return []

    def get_hint(self, spec: S, suite: ValidationSuite, options: Options, /) -> str | None:
        """Return a message for the user if another option would give a much better design."""
        return None

    def describe_error_bound(self, model: Model, spec: S) -> str:
        """Return the datasheet's statement of the analytic error bound of `spec`."""
        raise NotImplementedError

    def simulate_faulty(self, spec: S, inputs: Inputs, site: str, rate: float, rng: np.random.Generator) -> Answers:
        """Simulate `inputs`, flipping each bit at `site`, one of `fault_sites`, with probability `rate`."""
        raise NotImplementedError
