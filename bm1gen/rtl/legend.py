"""Descriptions of a core's input codes and hypothesis indices, for the Verilog header and the datasheet."""

import math
from typing import NamedTuple

from bm1gen.blocks.spec import Spec
from bm1gen.model.model import Model

BEAT_RULES = (
    "Send a beat for each sensor whose code is not its usual one, in any order, with in_last set on the last. "
    "A beat for an index past the last sensor adds nothing: send one alone where every reading is usual. "
    "A sensor that is sent twice counts twice, and should that take a sum out of range, the answer is unresolved."
)


class InputCode(NamedTuple):
    sensor: str
    position: str  # its bits of `in_codes`, as in Verilog; or its value of `in_sensor`
    missing: int
    rule: str  # from a reading x to its code


def describe_input_codes(model: Model, spec: Spec) -> list[InputCode]:
    interface, model = spec.interface, spec.get_host_model(model)
    prefixes = {preparation.name: preparation.describe() for preparation in model.preparations}
    input_names, converted, codes = model.sensor_inputs, spec.converted_sensors, []
    for index, (sensor, scale, bits) in enumerate(zip(model.sensors, spec.scales, interface.code_bits, strict=True)):
        position = str(index) if interface.takes_beats else f"{bits.stop - 1}:{bits.start}"
        rule = prefixes.get(input_names[index], "") + sensor.describe(scale)
        if index in converted:
            rule = f"the converter's own code: {rule}"
            if scale.count.bit_count() == 1:
                rule += (
                    f". Wire its {scale.count.bit_length() - 1} bits to the low ones; the bit above them says missing"
                )
        if interface.takes_beats:
            default = interface.default_codes[index]
            rule += f"; usually {default}" if default <= scale.count else "; it has no usual code, so always send it"
        codes.append(InputCode(sensor.name, position, scale.count, rule))
    return codes


def describe_hypothesis_order(model: Model) -> str:
    if (grid := model.grid) is None:
        return "The hypotheses are " + ", ".join(f"{index} = {label}" for index, label in enumerate(model.classes_))
    strides = [math.prod(grid.shape[axis + 1 :]) for axis in range(len(grid.shape))]
    terms = [f"i{name} * {stride}".removesuffix(" * 1") for name, stride in zip(grid.axes, strides, strict=True)]
    point = ", ".join(f"{axis.first:g} + {axis.step:g} * i{name}" for name, axis in grid.axes.items())
    return f"Hypothesis {' + '.join(terms)} is the point ({point})"
