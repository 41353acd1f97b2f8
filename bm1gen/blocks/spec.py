"""The interface of an engine's integer description, used by the simulator, the RTL tools and the board link."""

from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

import numpy as np

from bm1gen.blocks.beats import Beats
from bm1gen.blocks.encoding import Encoder
from bm1gen.blocks.interface import Interface
from bm1gen.blocks.resources import Resources
from bm1gen.model.grid import Grid
from bm1gen.model.model import Model
from bm1gen.model.scales import Scale
from bm1gen.structs import FrozenStruct, compute_content_hash

if TYPE_CHECKING:
    from bm1gen.blocks.core import Core


class Status(IntEnum):
    OK = 0
    CLIPPED = 1  # set by the host, which sees the physical reading, or by a core that takes ADC codes
    UNRESOLVED = 2
    IMPOSSIBLE = 3


def mark_clipped(status: np.ndarray, clipped: np.ndarray) -> np.ndarray:
    """Return `status`, with OK replaced by CLIPPED in the rows of the mask `clipped`."""
    return np.where(clipped & (status == Status.OK), np.uint8(Status.CLIPPED), status)


class Inputs(NamedTuple):
    """Observations in the hardware's input format."""

    codes: Any  # (observations, sensors): an int32 array, or `Beats`; a code past a sensor's last means missing
    restart: np.ndarray  # (observations,), bool; read only by a core that keeps state

    def part(self, rows: slice | np.ndarray) -> Inputs:
        return Inputs(self.codes[rows], self.restart[rows])

    @staticmethod
    def concatenate(parts: Sequence[Inputs]) -> Inputs:
        codes, restart = zip(*parts, strict=True)
        if sparse_parts := [part for part in codes if isinstance(part, Beats)]:
            beats = [Beats.from_codes(part, sparse_parts[0].defaults) for part in codes]
            return Inputs(Beats.concatenate(beats), np.concatenate(restart))
        return Inputs(np.concatenate(codes), np.concatenate(restart))


class Answers(NamedTuple):
    """Results in the hardware's output format."""

    values: np.ndarray  # (observations, spec.value_count), integers
    best: np.ndarray  # (observations,)
    status: np.ndarray  # (observations,), Status
    cycles: np.ndarray  # clock edges from accepting the whole observation to the last result beat, without stalls

    @staticmethod
    def concatenate(parts: Sequence[Answers]) -> Answers:
        return parts[0] if len(parts) == 1 else Answers(*map(np.concatenate, zip(*parts, strict=True)))


class ValueLaw(NamedTuple):
    """How an answer's values map to probabilities, for code that cannot call `Spec.compute_posterior`."""

    # The probability is proportional to the value for "counts", and to exp(-step * value) for "costs". For "llr" there
    # is one value: the second hypothesis's log-odds in units of `step`.
    kind: Literal["counts", "costs", "llr"]
    step: float = 0.0
    infinite: int | None = None  # a value of at least this magnitude represents infinity


class Spec(FrozenStruct, frozen=True):
    """Tables, widths and seeds: everything that the gateware and the fast simulator read.

    An engine's spec is pure data. Its *machine* is a subclass with no extra fields, which implements `simulate`,
    `gateware` and `estimate_resources`.
    """

    scales: tuple[Scale, ...]

    value_name: ClassVar[str]  # "counts", "scores" or "llr"
    signed: ClassVar[bool] = False  # whether values are two's complement
    keeps_state: ClassVar[bool] = False  # whether an answer depends on earlier observations
    reads_sparse: ClassVar[bool] = False  # whether `simulate` takes codes as `Beats` too
    has_posterior: ClassVar[bool] = True  # whether an answer gives every hypothesis's probability

    @property
    def hypothesis_count(self) -> int:
        raise NotImplementedError

    @property
    def value_width(self) -> int:
        raise NotImplementedError

    @property
    def value_count(self) -> int:
        """The number of values in an answer."""
        return self.hypothesis_count

    @property
    def values_per_beat(self) -> int:
        return 1

    @property
    def beats(self) -> int:
        """The number of result beats in an answer. Unused lanes of the last beat are undefined."""
        return -(-self.value_count // self.values_per_beat)

    @property
    def max_latency_cycles(self) -> int:
        """The maximum latency of an answer, in cycles."""
        raise NotImplementedError

    @property
    def interval(self) -> int | None:
        """A pipeline's initiation interval in clocks; None for a core that holds one observation at a time.

        A pipeline's latency is always `max_latency_cycles`. It stalls unless `Core.get_pipeline_enable`.
        """
        return None

    @property
    def bare(self) -> Spec:
        """The engine's spec, without any wrappers."""
        return self

    def with_bare(self, bare: Spec) -> Spec:
        """Return the same wrappers around `bare`, a spec of the same shape."""
        return bare

    @property
    def converted_sensors(self) -> frozenset[int]:
        """The indices of the sensors whose inputs are raw ADC codes, which the core recodes."""
        return frozenset()

    def get_host_model(self, model: Model) -> Model:
        """Return the model whose `columns` feed `encode`: without the fills, curves and clips that the core applies."""
        return model

    @property
    def clipping_persists(self) -> bool:
        """For a stored design with no `clip_hold`: whether the host flags the steps that a clipped reading changed."""
        return self.keeps_state

    @property
    def settings(self) -> tuple[int, ...]:
        """The reset values of the 32-bit registers that the core's `settings` stream writes."""
        return ()

    @property
    def default_codes(self) -> np.ndarray | None:
        """The default code of each sensor that has no beat; None unless the core takes beats."""
        return None

    @property
    def random_width(self) -> int:
        """The width of the core's `random_words` port; 0 where it has none."""
        return 0

    def get_random_words(self) -> list[int]:
        """Return the value that simulation drives on `random_words` in each cycle of a run."""
        return []

    @cached_property
    def fingerprint(self) -> str:
        """A hash that changes whenever the hardware does."""
        return compute_content_hash(self)

    @property
    def board_hash(self) -> bytes:
        """The identity that a board with this design reports. It excludes whatever the host writes to `settings`."""
        return bytes.fromhex(self._shape_hash if self.reloadable else self.fingerprint)[:8]

    @cached_property
    def _shape_hash(self) -> str:
        return compute_content_hash(self, shape_only=True)

    @property
    def reloadable(self) -> bool:
        """Whether the hardware depends only on the spec's shape, so that an upload can replace its `contents`."""
        return False

    @property
    def tables_id(self) -> int:
        """The value of the `tables_id` port while a core holds these tables; 0 if not reloadable."""
        if not self.reloadable:
            return 0
        return int(self.fingerprint[:8], 16) or 1

    def upload_writes(self) -> list[tuple[int, int]]:
        """Return the (address, value) writes to `settings`, in order, that load these tables into this shape."""
        return self.gateware().upload_writes() if self.reloadable else []

    @property
    def code_widths(self) -> list[int]:
        """The width of each sensor's field, including the code for a missing reading."""
        return [scale.count.bit_length() for scale in self.scales]

    @cached_property
    def interface(self) -> Interface:
        return Interface(
            code_widths=tuple(self.code_widths),
            keeps_state=self.keeps_state,
            hypothesis_count=self.hypothesis_count,
            value_width=self.value_width,
            signed=self.signed,
            value_count=self.value_count,
            values_per_beat=self.values_per_beat,
            beats=self.beats,
            max_latency_cycles=self.max_latency_cycles,
            has_settings=bool(self.settings) or self.reloadable,
            random_width=self.random_width,
            default_codes=() if self.default_codes is None else tuple(self.default_codes.tolist()),
            flags_clipping=bool(self.converted_sensors),
            reloadable=self.reloadable,
        )

    def simulate(self, inputs: Inputs) -> Answers:
        """Return the gateware's answers after a reset, bit-exact and cycle-exact."""
        raise NotImplementedError

    def create_simulator(self) -> Callable[[Inputs], Answers]:
        """Return a function like `simulate` that preserves the core's state between calls."""
        return self.simulate

    def gateware(self) -> Core:
        raise NotImplementedError

    def compute_posterior(self, answers: Answers) -> np.ndarray:
        """Return probabilities, shape (observations, hypotheses); NaN where there is no answer."""
        raise NotImplementedError

    @property
    def value_law(self) -> ValueLaw | None:
        """`compute_posterior` as data; None if no `ValueLaw` describes it."""
        return None

    def compute_probability(self, answers: Answers) -> np.ndarray:
        """Return the probability of each answer's best hypothesis."""
        return self.compute_posterior(answers)[np.arange(len(answers.best)), answers.best]

    def compute_mean(self, answers: Answers, grid: Grid) -> np.ndarray:
        return grid.mean(self.compute_posterior(answers))

    def get_answered_mask(self, answers: Answers) -> np.ndarray:
        """Return a mask of the answers whose `best` is valid."""
        return answers.status != Status.IMPOSSIBLE

    @property
    def answered_by_status(self) -> bool:
        """Whether `get_answered_mask` depends only on the status. An engine's override may also read the values."""
        return type(self).get_answered_mask is Spec.get_answered_mask

    def estimate_resources(self) -> Resources:
        raise NotImplementedError

    def describe(self) -> dict[str, str]:
        """Return datasheet entries by heading: the meaning of the values, latency, throughput and widths."""
        raise NotImplementedError

    def encode(self, columns: Sequence[np.ndarray], names: Sequence[str]) -> tuple[np.ndarray | Beats, np.ndarray]:
        """Return each sensor's readings as codes, and a mask of the rows with an out-of-range reading."""
        codes, clipped = self._encoder(columns, names)
        return codes if self.reads_sparse else np.asarray(codes), clipped

    @cached_property
    def _encoder(self) -> Encoder:
        return Encoder(self.scales)

    def pack(self, inputs: Inputs) -> list[int]:
        """Return the core's input payloads: one per observation, or one per beat if it takes beats."""
        return self.interface.pack(inputs.codes, inputs.restart)
