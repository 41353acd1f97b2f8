"""Random bit flips."""

import numpy as np

from bm1gen.errors import InputError, make_unknown_name_error


def check_fault(site: str, sites: tuple[str, ...], rate: float) -> None:
    if site not in sites:
        raise make_unknown_name_error("fault site", site, sites)
    if not 0 <= rate <= 1:
        raise InputError(f"a flip rate is a probability from 0 to 1, not {rate}")


def flip_bits(values: np.ndarray, width: int, rate: float, rng: np.random.Generator) -> np.ndarray:
    """Return a copy of `values` with each of the low `width` bits flipped with probability `rate`."""
    result = values.astype(np.uint64, order="C")
    bit_count = values.size * width
    flips = rng.choice(bit_count, rng.binomial(bit_count, rate), replace=False, shuffle=False)
    indices, shifts = np.divmod(flips, width)
    np.bitwise_xor.at(result.reshape(-1), indices, np.uint64(1) << shifts.astype(np.uint64))
    return result.astype(values.dtype)
