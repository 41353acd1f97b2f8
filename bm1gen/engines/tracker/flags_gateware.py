"""The status of the tracker's answers, in gateware."""

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value

from bm1gen.blocks.core import split_codes
from bm1gen.blocks.flags.gateware import add_flag_hold
from bm1gen.blocks.memories import read_number
from bm1gen.blocks.pipeline import register
from bm1gen.blocks.spec import Status
from bm1gen.blocks.table_ids import TableId
from bm1gen.engines.tracker.spec import TrackerSpec


def add_status(
    m: Module,
    spec: TrackerSpec,
    *,
    min_cost: Value,
    table_codes: Value,
    present: Value,
    restart: Value,
    fold_error: Value | None,
    advance: Value,
) -> Value:
    """Return the status of the step that ends in a clock with `advance` set.

    `table_codes`, `present` and `restart` are stable for a full step, so logic on them alone is registered.
    """
    errors = [] if fold_error is None else [fold_error]
    control_missing: Value = Const(0)
    if spec.controls:
        fields = split_codes(spec, table_codes)
        rows = [(fields[index], count) for index, count in spec.controls.items()]
        beyond_reach = Cat((row == 0) | (row == count - 1) for row, count in rows).any()
        errors.append(register(m, beyond_reach & ~restart, "beyond_reach"))
        control_missing = Cat(row >= count for row, count in rows).any() & ~restart
    if spec.guarded:
        errors.append(min_cost[0])
    if spec.ceiling_bits is not None:
        errors.append(min_cost[spec.ceiling_bits : spec.cost_width].any())

    error, flags = Cat(errors).any(), [control_missing]
    if errors:
        flags.append(
            add_flag_hold(m, spec.flag_hold, "error", advance=advance, trigger=error, restart=restart, present=present)
        )
    if spec.dropout_limit:
        flags.append(_add_dropout_flag(m, spec, register(m, present.any(), "any_present"), restart, advance))
    status = Mux(error | register(m, Cat(flags).any(), "held"), Status.UNRESOLVED, Status.OK)
    return Mux(min_cost[-1], Status.IMPOSSIBLE, status) if spec.excludes else status


def _add_dropout_flag(m: Module, spec: TrackerSpec, any_present: Value, restart: Value, advance: Value) -> Value:
    empty_steps = Signal(spec.dropout_width, reset_less=True)
    limit = (
        read_number(m, spec.dropout_limit, spec.dropout_width, TableId.DROPOUT_LIMIT)
        if spec.reloadable
        else spec.dropout_limit
    )
    is_empty = ~any_present & ~restart
    is_too_long = register(m, is_empty & (empty_steps == limit), "long_dropout")
    with m.If(advance & ~is_too_long):
        m.d.sync += empty_steps.eq(Mux(is_empty, empty_steps + 1, 0))
    return is_too_long | add_flag_hold(
        m, spec.dropout_hold, "dropout", advance=advance, trigger=is_too_long, restart=restart, present=any_present
    )
