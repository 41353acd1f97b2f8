"""The stochastic spec with its simulator and gateware. The gateware is imported lazily, for fast startup."""

from collections.abc import Callable

import numpy as np

from bm1gen.blocks.core import Core
from bm1gen.blocks.resources import Resources
from bm1gen.blocks.spec import Answers, Inputs
from bm1gen.engines.stochastic.cells import CELLS
from bm1gen.engines.stochastic.datasheet import describe_machine
from bm1gen.engines.stochastic.filter_simulator import FilterSimulator
from bm1gen.engines.stochastic.simulator import FaultHooks, simulate
from bm1gen.engines.stochastic.sliced_simulator import simulate_sliced
from bm1gen.engines.stochastic.spec import StochasticSpec

_NO_FAULTS = FaultHooks()


class StochasticMachine(StochasticSpec, frozen=True):
    def compute_firing_rates(self, inputs: Inputs) -> np.ndarray:
        """Return each row's probability of a 1 per cycle, shape (observations, rows), for an unsliced machine."""
        probabilities = CELLS[self.cell].get_probabilities(self.bits)
        stacked = self.concatenate_by_row(
            [np.pad(probabilities[table], [(0, 1), (0, 0)], constant_values=1) for table in self.tables]
        )
        rates = np.ones((len(inputs.codes), self.hypothesis_count))
        for indices in self.get_table_indices(inputs.codes).T:
            rates *= stacked.take(indices, axis=0)
        return rates

    def simulate(self, inputs: Inputs) -> Answers:
        return self.create_simulator()(inputs)

    def create_simulator(self, faults: FaultHooks = _NO_FAULTS) -> Callable[[Inputs], Answers]:
        if self.filtering:
            return FilterSimulator(self, faults)
        simulate_codes = simulate_sliced if self.slicing else simulate
        return lambda inputs: simulate_codes(self, inputs.codes, faults)

    def describe(self) -> dict[str, str]:
        return describe_machine(self)

    def gateware(self) -> Core:
        from bm1gen.engines.stochastic.gateware import StochasticCore
        from bm1gen.engines.stochastic.sliced_gateware import SlicedCore

        return SlicedCore(self) if self.slicing else StochasticCore(self)

    def estimate_resources(self) -> Resources:
        from bm1gen.engines.stochastic.resources import estimate_stochastic_resources

        return estimate_stochastic_resources(self)
