"""Seeds for hardware generators."""

import numpy as np


def generate_column_seeds(columns: int, seed: int) -> tuple[int, ...]:
    """Return `columns` independent 32-bit seeds, which are the same in every NumPy release."""
    return tuple(np.random.SeedSequence(seed).generate_state(columns).tolist())
