"""Log specs for retraining: reloadable specs with headroom, and specs that are compatible with an earlier one."""

import numpy as np
from msgspec.structs import replace

from bm1gen.engines.log.folding import build_folded_spec
from bm1gen.engines.log.machine import FoldedLogMachine, Machine
from bm1gen.engines.log.spec import Window
from bm1gen.engines.log.variants import compute_ceiling, generate_parallel_variants
from bm1gen.engines.validation import ValidationSuite
from bm1gen.errors import add_error_context
from bm1gen.evidence.fold.lower import fill_fold, reserve_fold_widths
from bm1gen.evidence.headroom import HEADROOM_BITS
from bm1gen.evidence.lower import fill_terms, reserve_term_widths
from bm1gen.evidence.quantization import MAX_TERM_WIDTH, Quantization, count_cost_bits
from bm1gen.model.model import Model
from bm1gen.model.scales import Scale

_MIN_SATURATION_NATS = 1 << 10
_MAX_PRIOR_NATS = 745  # -log of the smallest positive float


def make_reloadable(spec: Machine, model: Model) -> Machine:
    """Return `spec` with reserved widths. A term that `saturates` does so only above the sum of all other costs."""
    step, sources = spec.step, list(zip(model.sensors, spec.scales, strict=True))
    min_bits = count_cost_bits(_MIN_SATURATION_NATS, step)
    if isinstance(spec, FoldedLogMachine):
        widths = [bank.max_term_width for bank in spec.fold.banks if bank.saturates]
        max_start = int(spec.fold.start.max()) >> spec.fold.shift
        bits = min(MAX_TERM_WIDTH, max(min_bits, *widths, max_start.bit_length() + 1 + HEADROOM_BITS))
        template = replace(spec, fold=reserve_fold_widths(spec.fold, sources, step, None, bits))
    else:
        widths = [term.width for term in spec.terms if term.saturates]
        terms = reserve_term_widths(spec.terms, sources, step, MAX_TERM_WIDTH, min_bits)
        max_other_sum = sum(term.max_cost for term in terms if not term.saturates)
        bits = min(MAX_TERM_WIDTH, max(min_bits, *widths, max_other_sum.bit_length() + 1))
        prior_width = count_cost_bits(_MAX_PRIOR_NATS, step)
        prior = replace(spec.prior, width=prior_width, reservation=(prior_width, int(spec.excludes)))
        template = replace(
            spec, terms=reserve_term_widths(spec.terms, sources, step, MAX_TERM_WIDTH, bits), prior=prior
        )
    ceiling = None
    if widths or template.max_term_width == MAX_TERM_WIDTH:
        ceiling = compute_ceiling(model, step, bits if widths else MAX_TERM_WIDTH)
    return _fill_template(replace(template, ceiling=ceiling), model)


def build_compatible_spec(reference: Machine, suite: ValidationSuite, scales: tuple[Scale, ...]) -> Machine:
    """Fill `reference` if it is reloadable; otherwise build a new spec with the same score width."""
    model, step, width = suite.model, reference.step, reference.value_width
    if reference.reloadable:
        return _fill_template(reference, model)
    bits = None if reference.ceiling is None or reference.window else reference.max_term_width
    if isinstance(reference, FoldedLogMachine):
        fold = reference.fold
        spec = build_folded_spec(model, scales, step, reference.lanes, bits, fold.shift, *fold.table_options)
    else:
        spec = next(generate_parallel_variants(model, scales, Quantization(step, bits), reference.lanes))
    if spec.value_width <= width:
        return spec if spec.value_width == width else replace(spec, window=Window(0, width))
    # The sum's width covers the worst case of every reading, so typical sums fit well within a narrower window.
    median_best_score = np.median(spec.simulate(suite.tuning.get_inputs(spec)).values.min(axis=1))
    low = max(0, int(median_best_score) - (1 << width - 1))
    ceiling = compute_ceiling(model, step, width) - 2
    if spec.ceiling is not None:
        ceiling = min(ceiling, spec.ceiling - low)
    return replace(spec, window=Window(low, width), ceiling=max(0, ceiling))


def _fill_template(template: Machine, model: Model) -> Machine:
    with np.errstate(divide="ignore"):
        log_prior = np.log(model.prior)
    arguments = list(zip(model.sensors, template.scales, strict=True)), template.step
    if isinstance(template, FoldedLogMachine):
        return replace(template, fold=fill_fold(template.fold, *arguments, None, log_prior))
    with add_error_context("the prior"):
        prior = template.prior.fill_logs(log_prior[None], template.step)
    return replace(template, terms=fill_terms(template.terms, *arguments, MAX_TERM_WIDTH), prior=prior)
