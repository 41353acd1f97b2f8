"""`FlagHold` in gateware."""

from amaranth.hdl import Const, Module, Mux, Signal, Value

from bm1gen.blocks.flags.hold import FlagHold


def add_flag_hold(
    m: Module, hold: FlagHold, name: str, *, advance: Value, trigger: Value, restart: Value, present: Value
) -> Value:
    """Return whether an earlier trigger flags the current step, which ends in a clock with `advance` set.

    `present` has a bit for each witness.
    """
    if hold.rounds == 0:
        return Const(0)
    is_active = Signal(name=f"{name}_active")
    is_held = is_active & ~restart
    expires: Value = Const(0)
    if hold.rounds is not None:
        remaining = Signal(range(hold.rounds + 1), name=f"{name}_remaining", reset_less=True)
        ends_round: Value = Const(1)
        if hold.witness_count:  # Yosys writes a reduction of no bits as 0
            seen = Signal(hold.witness_count, name=f"{name}_seen", reset_less=True)
            now_seen = seen | present[: hold.witness_count]
            ends_round = now_seen.all()
            with m.If(advance):
                m.d.sync += seen.eq(Mux(trigger | ends_round, 0, now_seen))
        expires = ends_round & (remaining == 1)
        with m.If(advance):
            m.d.sync += remaining.eq(Mux(trigger, hold.rounds, Mux(ends_round, remaining - 1, remaining)))
    with m.If(advance):
        m.d.sync += is_active.eq(trigger | is_held & ~expires)
    return is_held
