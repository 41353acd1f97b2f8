"""Building blocks of a pipeline that advances every clock; wrap it in an `EnableInserter` to stall it."""

from collections.abc import Callable, Sequence
from typing import Any

from amaranth.hdl import Cat, Const, Module, Signal, Value

from bm1gen.blocks.packing import count_tree_levels, to_signed_digits
from bm1gen.blocks.resources import MULTIPLIER_BITS

Part = tuple[Value, int, int]  # a partial product: value, bit offset and sign

FLOORPLAN_ATTRIBUTE = "bm1gen_spread"  # a register attribute that requests a floorplan in bm1gen's own builds


def delay_signal(m: Module, value: Any, cycles: int, name: str, reset_less: bool = True) -> Any:
    """Return `value` delayed by `cycles`, through the register `name_q`, or `name_q1`, `name_q2` and so on."""
    for stage in range(1, cycles + 1):
        suffix = f"_q{stage}" if cycles > 1 else "_q"
        register = Signal(Value.cast(value).shape(), name=name + suffix, reset_less=reset_less)
        m.d.sync += register.eq(value)
        value = register
    return value


def make_register_copies(m: Module, value: Any, count: int, name: str) -> list[Any]:
    """Return `count` registered copies of `value`, to drive distant loads.

    `keep` asks synthesis not to merge them. Yosys 0.71 honours it only on a cell, where Amaranth cannot put it.
    """
    if count == 1:
        return [delay_signal(m, value, 1, name)]
    shape, attrs = Value.cast(value).shape(), {"keep": 1}
    registers = [Signal(shape, name=f"{name}_copy{index}", reset_less=True, attrs=attrs) for index in range(count)]
    m.d.sync += [register.eq(value) for register in registers]
    return registers


def reduce_or(m: Module, bits: Any, name: str) -> tuple[Any, int]:
    """Return the OR of `bits`, from a tree of registered 4-input gates, and the tree's latency."""
    latency = 0
    while len(bits) > 1:
        gate_count = -(-len(bits) // 4)
        gates = Cat(bits[4 * gate : 4 * gate + 4].any() for gate in range(gate_count))
        bits = delay_signal(m, gates, 1, f"{name}_level{latency}")
        latency += 1
    return bits, latency


def register(m: Module, value: Value, name: str, clocks: int = 1) -> Value:
    """Return `value` delayed by `clocks`. The registers have no reset, so a separate valid flag is needed."""
    return value if isinstance(value, Const) else delay_signal(m, value, clocks, name)


def multiply(m: Module, a: Value, b: Value, name: str = "product") -> Value:
    """Return the unsigned product, one clock later. The partial products are registered, and their sum is not."""
    total: Value | None = None
    for i in range(0, len(a), MULTIPLIER_BITS):
        for j in range(0, len(b), MULTIPLIER_BITS):
            part = register(m, a[i : i + MULTIPLIER_BITS] * b[j : j + MULTIPLIER_BITS], name)
            total = part if total is None else total + part.shift_left(i + j)
    assert total is not None
    return total[: len(a) + len(b)]


def reduce_tree[T](items: Sequence[T], join: Callable[[T, T], T], carry: Callable[[T], T]) -> T:
    """Reduce `items` pairwise with `join`, level by level. An unpaired item passes through `carry`."""
    while len(items) > 1:
        add_parts = [join(items[index], items[index + 1]) for index in range(0, len(items) - 1, 2)]
        items = add_parts + [carry(items[-1]) for _ in range(len(items) % 2)]
    return items[0]


def compare_ge(value: Value, bound: int) -> Value:
    """Return `value >= bound` as gates, since synthesis gives `>=` a carry chain even for a constant bound."""
    if bound >> len(value) > 0:
        return Const(0)
    result: Value = Const(1)
    for bit in range(len(value)):
        result = value[bit] & result if bound >> bit & 1 else value[bit] | result
    return result


def multiply_by_shifts(value: Value, factor: int) -> Value:
    """Return `value * factor` as shifts and additions, so that synthesis uses no multiplier."""
    parts = [value.shift_left(bit) for bit in range(factor.bit_length()) if factor >> bit & 1]
    return sum(parts[1:], parts[0]) if parts else Const(0)


def multiply_constant(m: Module, value: Value, factor: int, width: int, offset: int = 0, clocks: int = 0) -> Value:
    """Return the low `width` bits of `value * factor + offset`, from an adder tree over the factor's signed digits.

    The latency is the greater of the tree's depth and `clocks`.
    """

    def add_parts(a: Part, b: Part) -> Part:
        low = min(a[1], b[1])
        plus, other = (number.shift_left(bit - low) for number, bit, _ in sorted((a, b), key=lambda part: -part[2]))
        total = plus + other if a[2] == b[2] else plus - other
        return register(m, total, "scaled"), low, max(a[2], b[2])

    parts: list[Part] = [(value, bit, sign) for bit, sign in to_signed_digits(factor)]
    if offset:
        parts.append((Const(offset), 0, 1))
    number, bit, _ = reduce_tree(parts, add_parts, lambda a: (register(m, a[0], "scaled"), a[1], a[2]))
    product = Signal(width, name="product")
    m.d.comb += product.eq(number.shift_left(bit))
    return register(m, product, "product", clocks - count_tree_levels(len(parts)))
