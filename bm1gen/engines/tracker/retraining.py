"""Tracker specs for retraining: reloadable specs with headroom, and specs compatible with an earlier one."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from msgspec.structs import replace

from bm1gen.blocks.flags.hold import FlagHold
from bm1gen.engines.tracker import lower
from bm1gen.engines.tracker.chain import ChainMoves
from bm1gen.engines.tracker.dead_band import derive_dropout_limit
from bm1gen.engines.tracker.grid import GridMoves
from bm1gen.engines.tracker.lower import Precision, Units
from bm1gen.engines.tracker.machine import TrackerMachine
from bm1gen.engines.tracker.spec import MAX_COST_WIDTH, MAX_DROPOUT_LIMIT
from bm1gen.engines.validation import ValidationSuite
from bm1gen.errors import InputError, add_error_context
from bm1gen.evidence.fold.lower import fill_fold, reserve_fold_widths
from bm1gen.evidence.headroom import check_reserved_width, collapse_headings
from bm1gen.evidence.lower import fill_terms, reserve_term_widths
from bm1gen.fpga.board import Board
from bm1gen.model.model import Model
from bm1gen.model.scales import Scale

_DRIFT_HEADROOM = 1.5
_MAX_NARROWING_BITS = 6


def make_reloadable(
    spec: TrackerMachine, suite: ValidationSuite, bits: int | None, board: Board | None
) -> TrackerMachine:
    """Return `spec` with headroom. A chain is guarded, to hold any probabilities. `bits` is the user's option."""
    model, is_chain = suite.model, isinstance(spec.moves, ChainMoves)
    precision = _get_precision(spec, suite, spec.guarded, spec.scales)._replace(
        bits=bits if is_chain else bits or spec.bits + 1
    )
    base = lower.try_lower(suite, precision, spec.moves.lanes, board, is_chain or spec.guarded)
    assert base is not None
    term_bits = lower.get_term_bits(model, base.bits, base.guarded)
    sources = list(zip(model.sensors, base.table_scales, strict=True))
    term_arguments = sources, base.step * base.steps_per_unit, term_bits, term_bits
    terms = reserve_term_widths(base.terms, *term_arguments)
    fold = base.fold and reserve_fold_widths(base.fold, *term_arguments, max_width=MAX_COST_WIDTH - 1 - base.guarded)
    max_term_width = fold.max_term_width if fold else max(term.width for term in terms)
    shape = replace(
        base,
        terms=terms,
        fold=fold,
        prior=replace(base.prior, width=base.bits, reservation=(base.bits, 0)),
        moves=_reserve_moves(base, model),
        dropout_limit=MAX_DROPOUT_LIMIT,
        ceiling_bits=term_bits - 1 + base.guarded if max_term_width >= term_bits else None,
    )
    return _fill_tables(shape, suite)


def _reserve_moves(spec: TrackerMachine, model: Model) -> ChainMoves | GridMoves:
    """Return moves with capacity for twice the transitions into each state, or for the taps of a wider drift."""
    lanes = spec.moves.lanes
    if (motion := model.motion) is None:
        in_degrees = np.minimum(2 * np.count_nonzero(model.transition, axis=0) + 2, model.hypothesis_count)
        moves, _ = lower.build_chain_moves(model.transition, _get_units(spec), lanes, -(-in_degrees // lanes))
    else:
        wider = replace(
            motion, sigma=_DRIFT_HEADROOM * motion.sigma, turn_sigma=min(_DRIFT_HEADROOM * motion.turn_sigma, 3599)
        )
        moves, _ = lower.build_grid_moves(replace(model, motion=wider), spec.table_scales, _get_units(spec), lanes)
    return lower.saturate_moves(moves, spec.saturated)


def generate_compatible_specs(
    old: TrackerMachine, suite: ValidationSuite, scales: tuple[Scale, ...]
) -> Iterator[TrackerMachine]:
    """Yield `old` with new tables if it is reloadable; else new specs of decreasing width, guarded and unguarded."""
    if old.flips:
        raise InputError("a design with a fault injector cannot be matched; compile the model without --like")
    if old.reloadable:
        yield _fill_tables(old, suite)
        return
    first_spec, has_match = None, False
    for dropped_bits in range(_MAX_NARROWING_BITS):
        for guarded in (old.guarded, not old.guarded):
            for bits in (None, old.bits):
                term_bits = old.cost_width - guarded - dropped_bits if dropped_bits else MAX_COST_WIDTH
                precision = _get_precision(old, suite, guarded, scales)._replace(bits=bits, term_bits=term_bits)
                with suppress(InputError):
                    if spec := lower.try_lower(suite, precision, old.moves.lanes, None, guarded):
                        first_spec = first_spec or spec
                        if spec.value_width <= old.value_width:
                            has_match = True
                            min_width = old.value_width if spec.value_width < old.value_width else 0
                            yield replace(spec, min_value_width=min_width)
    if not has_match:
        required = (
            first_spec or lower.lower(suite, _get_precision(old, suite, old.guarded, scales), old.moves.lanes)
        ).value_width
        raise InputError(
            f"its costs need {required} bits, and the design's have {old.value_width}; "
            "one that is compiled with --reloadable has bits to spare"
        )


def _get_precision(spec: TrackerMachine, suite: ValidationSuite, guarded: bool, scales: tuple[Scale, ...]) -> Precision:
    """Return the precision that reproduces `spec.step`, given whether the new spec is `guarded`."""
    return Precision(
        octave_bits=spec.octave_bits - guarded,
        table_bits=spec.octave_bits - spec.log_sum.shift,
        extra_input_bits=1,
        fold=spec.fold is not None,
        bias=max(suite.bias_tolerance, spec.step),
        scales=scales,
        control_requantizers=tuple(item for item in spec.requantizers if item.sensor in spec.controls),
        table_options=spec.fold.table_options if spec.fold else (False, None),
    )


def _get_units(spec: TrackerMachine) -> Units:
    return Units(spec.step, spec.steps_per_unit, spec.log_sum)


def _fill_tables(shape: TrackerMachine, suite: ValidationSuite) -> TrackerMachine:
    model, units, lanes = suite.model, _get_units(shape), shape.moves.lanes
    is_current = shape.dropout_limit > 0  # a core from before format 3 has fewer flags, and its hardware cannot change
    with add_error_context("the prior"):
        prior = collapse_headings(units.to_costs(model.prior / model.prior.max())[None], shape.prior.hypothesis_count)
    if isinstance(shape.moves, ChainMoves):
        moves, _ = lower.build_chain_moves(model.transition, units, lanes, shape.moves.rounds)
    else:
        taps = [axis.offsets for axis in shape.moves.axes]
        max_guard_floor = lower.MAX_GUARD_FLOOR if is_current else lower.MIN_GUARD_FLOOR
        moves, required = lower.build_grid_moves(model, shape.table_scales, units, lanes, taps, max_guard_floor)
        if not shape.guarded and not lower.is_positive(model):
            raise InputError("its prior or its jump is zero or all but zero, and the design has no room for that")
        check_reserved_width("belief", max(required, 0 if shape.guarded else int(prior.max())).bit_length(), shape.bits)
    required_hold = suite.flag_hold if is_current or suite.flag_hold.rounds is None else FlagHold(0)
    if not shape.flag_hold.is_at_least(required_hold):
        raise InputError("it needs a longer flag hold after an unresolved step than the design has")
    dropout_limit = derive_dropout_limit(model, shape.step * shape.steps_per_unit, units.spacing) or MAX_DROPOUT_LIMIT
    term_bits = lower.get_term_bits(model, shape.bits, shape.guarded)
    sources = list(zip(model.sensors, shape.table_scales, strict=True))
    term_arguments = sources, shape.step * shape.steps_per_unit, term_bits
    return replace(
        shape,
        terms=fill_terms(shape.terms, *term_arguments),
        fold=shape.fold and fill_fold(shape.fold, *term_arguments, np.zeros(model.hypothesis_count)),
        prior=replace(shape.prior, cost=prior.clip(max=shape.saturated).astype(np.uint32)),
        moves=lower.saturate_moves(moves, shape.saturated),
        dropout_limit=dropout_limit if is_current else 0,
    )
