"""The summary's back end in gateware: long division and CORDIC, on the fewest units that sustain the answer rate."""

from collections.abc import Callable, Sequence
from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value, signed

from bm1gen.blocks.summary.spec import GUARD_BITS, SummarySpec, partition_steps

Strobes = Sequence[Value]  # item n is high n clocks after an answer's operands were valid
State = dict[str, Any]


def delay_on_strobe(m: Module, value: Value, strobes: Strobes, clocks: int, interval: int) -> Value:
    """Return `value`, sampled at `strobes[0]`, `clocks` later. Strobes are at least `interval` clocks apart."""
    for start in range(0, clocks, interval):
        stage = Signal(len(value), name="delayed", reset_less=True)
        with m.If(strobes[start] if interval > 1 else 1):
            m.d.sync += stage.eq(value)
        value = stage
    return value


def add_iteration(
    m: Module, state: State, step: Callable[[State, Value | int], State], steps: int, strobes: Strobes, interval: int
) -> State:
    """Return `state` after `steps` iterations. `step(state, index)` returns the changed entries; widths are fixed."""

    def make_registers() -> State:
        return {name: Signal(value.shape(), name=name, reset_less=True) for name, value in state.items()}

    units, first_step = partition_steps(steps, interval), 0
    for index in range(0 if units else steps):
        next_state = make_registers()
        m.d.sync += [next_state[name].eq(value) for name, value in (state | step(state, index)).items()]
        state = next_state
    for unit, length in enumerate(units):
        unit_state = make_registers()
        index = Signal(range(steps + 1), reset_less=True)
        changes = step(unit_state, index)
        with m.If(strobes[first_step + unit]):
            m.d.sync += [index.eq(first_step), *(unit_state[name].eq(value) for name, value in state.items())]
        with m.Else():
            m.d.sync += [index.eq(index + 1), *(unit_state[name].eq(value) for name, value in changes.items())]
        state, first_step = unit_state, first_step + length
    return state


def add_divider(
    m: Module,
    numerators: list[tuple[Value, int]],
    divisor: Value,
    tag: Value,
    width: int,
    strobes: Strobes,
    interval: int,
) -> tuple[list[Value], Value]:
    """Return `width`-bit quotients, and `tag` delayed to match. Each numerator is (value, quotient's integer bits)."""
    state: State = {"divisor": divisor, "tag": tag}
    for index, (value, integer_bits) in enumerate(numerators):
        padded = Cat(Const(0, width - integer_bits), value, Const(0, len(divisor) + integer_bits))
        state |= {f"quotient{index}": padded[:width], f"remainder{index}": padded[width : width + len(divisor)]}

    def step(current: State, _: object) -> State:
        changes = {}
        for index in range(len(numerators)):
            quotient = current[f"quotient{index}"]  # its bits shift in as the numerator's shift out
            doubled = Cat(quotient[-1], current[f"remainder{index}"])
            difference = doubled - current["divisor"]
            changes[f"quotient{index}"] = Cat(~difference[-1], quotient)
            changes[f"remainder{index}"] = Mux(difference[-1], doubled, difference)
        return changes

    state = add_iteration(m, state, step, width, strobes, interval)
    return [state[f"quotient{index}"] for index in range(len(numerators))], state["tag"]


def add_cordic(
    m: Module, spec: SummarySpec, cosine: Value, sine: Value, tag: Value, strobes: Strobes
) -> tuple[Value, Value]:
    """Return the heading as a fraction of a turn, and `tag` delayed to match. `cosine` and `sine` are offset by 1."""
    width, rotations = spec.value_width + GUARD_BITS, spec.rotations
    x, y = (Signal(signed(spec.value_width + 1), name=f"mean_{name}") for name in ("cosine", "sine"))
    m.d.comb += [x.eq(cosine - (1 << len(cosine) - 2)), y.eq(sine - (1 << len(sine) - 2))]
    is_left_half = x[-1]  # rotated by half a turn, into the CORDIC's range
    state = {name: Mux(is_left_half, ~value, value).shift_left(GUARD_BITS) for name, value in (("x", x), ("y", y))}
    table = Cat(Const(rotation, width) for rotation in rotations)

    def step(current: State, index: Value | int) -> State:
        is_negative = current["y"][-1]

        def add_or_subtract(value: Value, change: Value, subtract: Value) -> Value:
            return (Cat(1, value) + Cat(subtract, change ^ subtract.replicate(len(change))))[1:]

        return {
            "x": add_or_subtract(current["x"], current["y"] >> index, is_negative),
            "y": add_or_subtract(current["y"], current["x"] >> index, ~is_negative),
            "angle": add_or_subtract(current["angle"], table.word_select(index, width), is_negative),
        }

    state |= {"angle": Cat(Const(0, width - 1), is_left_half), "tag": tag}
    state = add_iteration(m, state, step, len(rotations), strobes, spec.answer_interval)
    return state["angle"][GUARD_BITS:], state["tag"]
