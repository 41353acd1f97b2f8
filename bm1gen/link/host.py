"""The host driver: a design on a board, with the same `predict`, `predict_proba` and `run`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from typing import Self

import numpy as np

from bm1gen.blocks.predictor import Predictor, Run, warn_if_unanswered
from bm1gen.blocks.spec import Answers, Inputs, Spec, Status
from bm1gen.errors import InputError
from bm1gen.link.ports import find_port, open_port
from bm1gen.link.protocol import Command, WireFormat
from bm1gen.link.rates import find_rate
from bm1gen.link.session import ByteChannel, LinkError, Session
from bm1gen.model.readings import ReadingsLike
from bm1gen.report import create_progress_bar

TIMEOUT = 10.0


def _find_known_answered(spec: Spec, answers: Answers) -> np.ndarray:
    """Return a mask of the answers known to have a best hypothesis, without reading their values."""
    return spec.get_answered_mask(answers) if spec.answered_by_status else answers.status <= Status.CLIPPED


class _BestOnlyRun(Run):
    @cached_property
    def answered(self) -> np.ndarray:
        return _find_known_answered(self.spec, self.answers)

    @cached_property
    def proba(self) -> np.ndarray:
        return self._map_batches(self.spec.compute_posterior)

    def _map_batches(self, compute: Callable[[Answers], np.ndarray]) -> np.ndarray:
        raise InputError("`predict` fetches no posterior; use `predict_proba` or `run`")


class Connection(Predictor):
    """A design on a board. After an error or an interrupt, `received()` returns the rows that were answered.

    Each run of a stateful core starts by writing `spec.settings`, so `spec` may be replaced between runs by one with
    the same `board_hash`.
    """

    def __init__(self, design: Predictor, port: ByteChannel, timeout: float = TIMEOUT) -> None:
        self.model, self.spec, self.clip_hold = design.model, design.spec, design.clip_hold
        self.session = Session(port, WireFormat(self.spec.interface), self.spec.board_hash, timeout)
        self.session.tables_id = self.spec.tables_id
        self.cleanup = ExitStack()
        self._command, self._payloads, self._clipped = Command.POSTERIOR, [], np.zeros(0, bool)
        self._resumable = False

    @classmethod
    def open(
        cls,
        design: Predictor,
        port: str | None = None,
        baud: int | None = None,
        timeout: float = TIMEOUT,
        upload: bool = False,
    ) -> Self:
        """Connect through a serial port, detecting `port` and `baud` if they are None."""
        if not 0 < timeout < 1e6 or (baud is not None and not 0 < baud < 1 << 31):
            raise InputError(
                f"timeout and baud must be positive, and below 1e6 and 2**31; got timeout={timeout}, baud={baud}"
            )
        if upload:
            _check_reloadable(design)
        name = find_port() if port is None else str(port)
        with ExitStack() as cleanup, translate_port_errors():
            serial_port = cleanup.enter_context(open_port(name, timeout))
            connection = cls(design, serial_port, timeout)
            if upload:
                connection.session.tables_id = None
            find_rate(serial_port, connection.session, baud)
            if upload:
                connection.upload(design)
            connection.cleanup = cleanup.pop_all()
        return connection

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self.cleanup.close()

    def upload(self, design: Predictor) -> None:
        """Replace the board's tables with those of `design`, compiled `like` this one, and switch to that design."""
        _check_reloadable(design)
        if design.spec.board_hash != self.session.board_hash:
            raise InputError("that design has other hardware than the board; compile it like the one that was flashed")
        writes = design.spec.upload_writes()
        self.model, self.spec = design.model, design.spec
        self.host_model, self.clip_hold = design.host_model, design.clip_hold
        self._resumable = False
        self._payloads = []
        with translate_port_errors(), create_progress_bar("uploading", len(writes), "word") as bar:
            self.session.upload(writes, self.spec.tables_id, bar.update)

    def predict(self, X: ReadingsLike, lengths: Sequence[int] | None = None) -> np.ndarray:
        """Return the board's best label for each row; None where it has no answer. The posterior is not sent."""
        if self.spec.keeps_state and not self.spec.answered_by_status:
            return self.run(X, lengths).labels  # the values may be needed, and no observation can be resent
        inputs, _ = self._encode_and_flag(X, lengths)
        answers = self._send_inputs(Command.BEST, inputs)
        answered = _find_known_answered(self.spec, answers)
        # An unresolved row may have no counts at all, which only its values show.
        if (unresolved := np.flatnonzero(~answered & (answers.status == Status.UNRESOLVED))).size:
            full_answers = self._send_inputs(Command.POSTERIOR, inputs.part(unresolved), record=False)
            answered[unresolved] = self.spec.get_answered_mask(full_answers)
        warn_if_unanswered(answered)
        return self.model.get_labels(answers.best, answered)

    def resume(self, X: ReadingsLike) -> Run:
        """Like `run`, but a filter continues from the last row that it received."""
        return self._run(partial(self._send_inputs, Command.POSTERIOR, resume=True), X, None, resume=True)

    def received(self) -> Run:
        """Return the answers received so far in the latest call. After `predict` they have no values."""
        answers = self.session.wire.decode_answers(self._command, b"".join(self._payloads))
        run_class = _BestOnlyRun if self._command == Command.BEST else Run
        return run_class(self.model, self.spec, answers, self._clipped[: len(answers.best)])

    def encode(self, X: ReadingsLike, lengths: Sequence[int] | None = None) -> tuple[Inputs, np.ndarray]:
        inputs, self._clipped = super().encode(X, lengths)
        self._payloads = []
        return inputs, self._clipped

    def _compute_answers(self, inputs: Inputs) -> Answers:
        return self._send_inputs(Command.POSTERIOR, inputs)

    def _send_inputs(self, command: Command, inputs: Inputs, resume: bool = False, record: bool = True) -> Answers:
        session, wire, payloads = self.session, self.session.wire, []
        if record:
            self._command, self._payloads = command, payloads
        if resume and self.spec.keeps_state and not self._resumable:
            raise InputError("there is no finished run to resume; start with `run` or `predict`")
        observations = wire.encode_observations(inputs)
        self._resumable = False
        with translate_port_errors(), create_progress_bar("inferring", len(inputs.codes), "obs") as bar:
            session.open()
            if wire.counts_records and not (resume and self.spec.keeps_state):
                session.restart(self.spec.settings)
            for payload in session.stream_answers(command, observations):
                payloads.append(payload)
                bar.update(len(payload) // wire.count_answer_bytes(command))
        self._resumable = resume or len(inputs.codes) > 0
        return wire.decode_answers(command, b"".join(payloads))


def _check_reloadable(design: Predictor) -> None:
    if not design.spec.reloadable:
        raise InputError(
            "this design's tables are fixed; compile the first model with --reloadable and flash it, "
            "then compile each later one --like it"
        )


@contextmanager
def translate_port_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:  # pyserial's errors too
        raise LinkError(f"the serial port failed ({error}); was the board unplugged?") from None
