"""Quantization of sensors to a fold, and reloadable folds."""

import math
from collections import defaultdict

import numpy as np
from msgspec.structs import replace

from bm1gen.errors import LimitError, add_error_context
from bm1gen.evidence.fold.bank import Reservation, Sources
from bm1gen.evidence.fold.product_bank import ProductBank
from bm1gen.evidence.fold.spec import MAX_SUM_WIDTH, Fold
from bm1gen.evidence.fold.table_bank import TableBank
from bm1gen.evidence.fold.term_bank import TermBank
from bm1gen.evidence.headroom import HEADROOM_BITS, Headroom, check_reserved_width
from bm1gen.evidence.linear import get_origin_code
from bm1gen.evidence.lower import lower_computed_terms
from bm1gen.evidence.quantization import MAX_TERM_WIDTH, Quantization, to_min_int
from bm1gen.limits import check_limit
from bm1gen.model.sensors import Control

type _Banks = list[TableBank | TermBank | ProductBank]


def lower_fold(
    sources: Sources,
    quantization: Quantization,
    log_prior: np.ndarray | None = None,
    shift: int | None = None,
    lean: bool = False,
    from_zero: bool | None = None,
) -> Fold:
    """Return a fold of `sources`. Products never saturate.

    Slopes have `shift` fractional bits; by default, enough to keep each reading's error within half a step.
    `from_zero` makes 0 the default code of the tables; if None, it is set where 0 is the most likely code.
    With `lean`, such tables store no row for a missing reading.
    """
    step, quantization = quantization.step, quantization._replace(is_shared=True)
    hypothesis_count = sources[0][0].hypothesis_count
    counts = np.array([scale.count for _, scale in sources], dtype=np.int64)
    origins, terms_by_kind, tabulated = {}, defaultdict(dict), []
    for index, (sensor, scale) in enumerate(sources):
        if (origin := get_origin_code(sensor, scale)) is not None:
            origins[index] = origin
        elif terms := [term for term in lower_computed_terms(sensor, scale, quantization) if not term.excludes]:
            terms_by_kind[type(terms[0])][index] = terms[0]
        elif not isinstance(sensor, Control):
            tabulated.append(index)
    merged = [group for kind, terms in terms_by_kind.items() for group in kind.merge(terms)]
    banks: _Banks = [TermBank(term, sensors=to_min_int(indices)) for indices, term in merged]
    log_start = np.zeros(hypothesis_count) if log_prior is None else log_prior
    if tabulated:
        check_limit("table entries", hypothesis_count * int(counts[tabulated].sum()))
        table_bank, default_log_likelihood = TableBank.lower(
            to_min_int(tabulated), [sources[index] for index in tabulated], step, quantization.bits, lean, from_zero
        )
        banks.append(table_bank)
        log_start = log_start + default_log_likelihood
    if not origins:
        return _assemble_fold(counts, banks, log_start, step, 0)
    if shift is None:
        shift = int(counts[list(origins)].max()).bit_length()
    indices, origin_codes = to_min_int(list(origins)), to_min_int(list(origins.values()))
    banks.append(ProductBank.lower(indices, [sources[index] for index in origins], origin_codes, step / 2**shift))
    return _assemble_fold(counts, banks, log_start, step, shift)


def reserve_fold_widths(
    fold: Fold, sources: Sources, step: float, bits: int | None, saturation_bits: int, max_width: int = MAX_SUM_WIDTH
) -> Fold:
    """Return `fold`, which was lowered with `bits`, with `HEADROOM_BITS` added to each bank's field widths."""
    limits = step, bits or MAX_TERM_WIDTH, saturation_bits, fold.excludes
    banks = [bank.reserve_widths(Headroom([sources[index] for index in bank.sensors], *limits)) for bank in fold.banks]
    uniform_fold = _assemble_fold(
        fold.counts.astype(np.int64), banks, np.zeros(fold.hypothesis_count), step, fold.shift
    )
    headroom_bits = 1 if all(bank.saturates for bank in banks) else HEADROOM_BITS
    width = min(max(fold.width, uniform_fold.width) + headroom_bits, max_width, MAX_SUM_WIDTH - fold.shift)
    reservation = Reservation(fold.shift + width, False, fold.excludes)
    return replace(fold, banks=tuple(banks), width=width, reservation=reservation)


def fill_fold(template: Fold, sources: Sources, step: float, bits: int | None, log_prior: np.ndarray) -> Fold:
    """Return `template` with the coefficients of `sources` and `log_prior`. Raise `InputError` if one overflows."""
    banks, log_start = [], log_prior
    for bank in template.banks:
        filled, default_log_likelihood = bank.fill([sources[i] for i in bank.sensors], step, bits, template.shift)
        banks.append(filled)
        log_start = log_start + default_log_likelihood
    fold = _assemble_fold(template.counts.astype(np.int64), banks, log_start, step, template.shift)
    check_reserved_width("sum", fold.width, template.width)
    with add_error_context("the prior"):
        return replace(template, banks=fold.banks, start=fold.start, zero_probability_mask=fold.zero_probability_mask)


def _assemble_fold(counts: np.ndarray, banks: _Banks, log_start: np.ndarray, step: float, shift: int) -> Fold:
    """Return a fold of `banks` whose `start` is quantized from `log_start`, and biased so that no sum is negative."""
    impossible = np.isneginf(log_start)
    start = np.rint(np.where(impossible, 0, log_start.max() - log_start) / step * 2.0**shift) + (1 << shift >> 1)
    min_sum, max_sum = start.copy(), start.copy()
    for bank in banks:
        min_addend, max_addend = bank.get_addend_range(counts[bank.sensors], shift)
        min_sum, max_sum = min_sum + min_addend, max_sum + max_addend
    bias = max(0.0, -min_sum.min())
    width = (math.floor((max_sum.max() + bias) * (1 + 1e-12) / 2**shift) + 1).bit_length()
    if width + shift > MAX_SUM_WIDTH:
        raise LimitError(f"folded sums would need {width + shift} bits, past the limit of {MAX_SUM_WIDTH}; give --bits")
    return Fold(to_min_int(counts), tuple(banks), start.astype(np.int64) + math.ceil(bias), impossible, shift, width)
