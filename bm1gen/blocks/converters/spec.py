"""The integer description of the ADC wrapper."""
# pyright: reportIncompatibleMethodOverride=false, reportIncompatibleVariableOverride=false

from collections import Counter
from functools import cached_property

import numpy as np
from msgspec import field
from msgspec.structs import replace

from bm1gen.blocks.converters.banks import Recoder
from bm1gen.blocks.flags.hold import FlagHold
from bm1gen.blocks.wrapper import Wrapper
from bm1gen.errors import InputError
from bm1gen.model.model import Model


class ConvertedSpec(Wrapper, frozen=True, tag="converted"):
    """`scales` are the ADCs' scales, for the sensors that a recoder assigns to a bank.

    A core that takes beats has one recoder, and a default code for each sensor in `defaults`. If no code maps to the
    inner core's default, it is a code that the host never sends, so that sensor always has a beat.

    In a stateful core, a clipped reading also flags later answers: until `hold_rounds` steps have had a reading from
    each of the first `witness_count` sensors, or if it is None, until a restart.
    """

    recoders: tuple[Recoder, ...]
    defaults: tuple[int, ...] = field(default=(), name="usual")
    hold_rounds: int | None = field(default=0, name="patience")
    witness_count: int = field(default=0, name="witnesses")

    overrides_scales = True

    def __post_init__(self) -> None:
        if len(self.scales) != len(self.inner.scales) or not self.recoders:
            raise InputError(
                f"converters need {len(self.inner.scales)} scales and at least one recoder, "
                f"got {len(self.scales)} and {len(self.recoders)}"
            )
        expected_count = 0 if self.inner.default_codes is None else len(self.scales)
        if len(self.defaults) != expected_count:
            raise InputError(f"converters need {expected_count} default codes, got {len(self.defaults)}")
        for recoder in self.recoders:
            counts = [self.scales[sensor].count for sensor in recoder.sensors if 0 <= sensor < len(self.scales)]
            if counts != recoder.count.tolist():
                raise InputError(f"Recoder.count={recoder.count.tolist()} must equal its scales' counts, {counts}")

    @cached_property
    def converted_sensors(self) -> frozenset[int]:
        converted = [recoder.sensors[recoder.bank < len(recoder.banks)] for recoder in self.recoders]
        return frozenset(np.concatenate(converted).tolist())

    @cached_property
    def default_codes(self) -> np.ndarray | None:
        return np.array(self.defaults, dtype=np.int32) if self.defaults else None

    @cached_property
    def latency(self) -> int:
        """Clocks from accepting a payload until the inner core accepts it."""
        return 1 + max(recoder.latency for recoder in self.recoders)

    @property
    def max_latency_cycles(self) -> int:
        return self.inner.max_latency_cycles + self.latency

    @property
    def in_flight(self) -> int:
        """The maximum number of observations in the inner core."""
        return 1 if self.interval is None else self.inner.max_latency_cycles // self.interval + 1

    @property
    def flag_hold(self) -> FlagHold:
        """Its single witness represents a reading from all `witness_count` in the same step."""
        return FlagHold(self.hold_rounds, min(1, self.witness_count))

    @cached_property
    def witness_needs_beat(self) -> list[int]:
        """For each witness, 1 if its default code means missing."""
        pairs = zip(self.defaults[: self.witness_count], self.scales, strict=False)
        return [int(code >= scale.count) for code, scale in pairs]

    def get_host_model(self, model: Model) -> Model:
        names = {model.sensor_inputs[sensor] for sensor in self.converted_sensors}
        sensors = [
            replace(sensor, clip=None) if sensor.clip and name in names else sensor
            for name, sensor in model.input_sensor_pairs
        ]
        preparations = tuple(preparation for preparation in model.preparations if preparation.name not in names)
        return replace(model, sensors=tuple(sensors), preparations=preparations, example=())

    def describe(self) -> dict[str, str]:
        method_counts = Counter()
        for recoder in self.recoders:
            for index, bank in enumerate(recoder.banks):
                method_counts[bank.describe()] += int(np.count_nonzero(recoder.bank == index))
        held_answers = "all later answers of its sequence"
        if self.hold_rounds is not None:
            held_answers = f"the next {self.hold_rounds} of its sequence"
            if self.witness_count:
                held_answers += ", not counting steps at which a sensor has no reading"
        entries = dict(self.inner.describe())
        methods = ", ".join(f"{count:,} by {method}" for method, count in method_counts.items())
        entries["Converters"] = (
            f"the core recodes {methods}. Each code becomes exactly the one that the engine would be sent for its "
            "reading"
        )
        entries["Clipped"] = (
            "an answer where a converter's reading is outside the engine's range, is an end code that may stand "
            "for anything beyond, or straddles a bin edge or a constant"
        )
        if self.hold_rounds != 0:
            entries["Clipped"] += f"; and {held_answers}"
        entries["Latency"] += f". Recoding adds {self.latency}, making {self.max_latency_cycles:,} at most"
        if self.interval is None:
            entries["Throughput"] += f". Recoding adds {self.latency} clocks to each input beat"
        return entries
