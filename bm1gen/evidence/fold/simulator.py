"""Vectorized simulation of a fold's costs."""

from typing import NamedTuple

import numpy as np

from bm1gen.blocks.beats import Beats
from bm1gen.evidence.fold.bank import StoredBank
from bm1gen.evidence.fold.spec import Fold


class Costs(NamedTuple):
    values: np.ndarray  # (observations, hypotheses), int64; `fold.impossible_cost` where impossible
    flagged: np.ndarray  # (observations,): the values are invalid


class FoldAccumulator:
    """A bit-exact model of `FoldUnit`, unless a repeated sensor overflows a sum and then brings it back in range."""

    def __init__(self, fold: Fold) -> None:
        self.fold, self._adders, self._exclusion_counters = fold, [], []
        # One entry for every sensor index that the port can represent.
        padding = (0, (1 << len(fold.counts).bit_length()) - len(fold.counts))
        directory = {name: np.pad(column, padding, constant_values=-1) for name, column in fold.directory.items()}
        for index, bank in enumerate(fold.banks):
            bank_directory = directory | {"row": np.where(directory["bank"] == index, directory["row"], -1)}
            self._adders.append(bank.make_simulator(bank_directory, fold.shift))
            if isinstance(bank, StoredBank) and bank.excludes:
                self._exclusion_counters.append(bank.get_exclusion_counter().make_simulator(bank_directory, 0))

    def compute_costs(self, codes: np.ndarray | Beats) -> Costs:
        fold = self.fold
        beats = Beats.from_codes(codes, fold.default_codes)
        sums, flagged = np.tile(fold.start, (len(beats), 1)), np.zeros(len(beats), dtype=bool)
        for add_costs in self._adders:
            if (bank_flags := add_costs(sums, beats)) is not None:
                flagged |= bank_flags
        sums >>= fold.shift
        if sums.min(initial=0) < 0 or sums.max(initial=0) > fold.impossible_cost:
            flagged |= (sums >> fold.width).any(axis=1)
            sums &= fold.impossible_cost
        if fold.excludes:
            exclusion_counts = np.tile(fold.zero_probability_mask.astype(np.int64), (len(beats), 1))
            for count_exclusions in self._exclusion_counters:
                count_exclusions(exclusion_counts, beats)
            sums[exclusion_counts != 0] = fold.impossible_cost
        return Costs(sums, flagged)
