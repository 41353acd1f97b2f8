"""Interface differences between two designs, which a surrounding system would have to adapt to."""

from bm1gen.compiler.alignment import get_text_settings
from bm1gen.compiler.store import DesignData
from bm1gen.rtl.legend import describe_hypothesis_order, describe_input_codes


def diff_interfaces(old: DesignData, new: DesignData) -> list[str]:
    before, after = _describe_interface(old), _describe_interface(new)
    return [name for name in before if before[name] != after[name]]


def _describe_interface(design: DesignData) -> dict[str, object]:
    model, spec = design.model, design.spec
    positions = {name: index for index, name in enumerate(model.encoder_order)}
    return {
        "ports": ([(port.name, port.width) for port in spec.interface.ports], spec.values_per_beat, spec.beats),
        "input codes": (describe_input_codes(model, spec), set(model.preparations), get_text_settings(model)),
        "positions of readings in C": [positions[name] for name in model.sensor_inputs],
        "clips within the core": [clip for s in sorted(spec.converted_sensors) if (clip := model.sensors[s].clip)],
        "hypothesis numbers": describe_hypothesis_order(model),
        "units of its values": (spec.value_law.kind, spec.value_law.step) if spec.value_law else None,
    }
