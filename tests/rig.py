"""Designs, virtual boards and noisy lines for the board tests."""

import threading
import time
from contextlib import contextmanager
from functools import cache
from queue import Queue

import numpy as np
import pytest
import serial

import bm1gen
from bm1gen.link import rates, session
from bm1gen.link.protocol import FLAG
from bm1gen.link.virtual import serve

_RECIPES = {
    "log": ("weather", None, {"engine": "log"}),
    "lanes": ("boat", 5, {"engine": "log", "lanes": 3}),
    "squares": ("boat", 16, {"engine": "log"}),
    "bm1": ("boat", 4, {"engine": "bm1"}),
    "paper": ("boat", 2, {"engine": "paper", "cycles": 4, "accuracy": 0.99}),  # so short that some rows have no counts
    "filter": ("sticky", None, {"flip_rates": 0.02, "accuracy": 0.99}),
}
DESIGNS = list(_RECIPES)
_IDLE_WAIT_SECONDS = 0.2  # two polls of an idle virtual board
_HANG_SECONDS = 600


@cache
def get_board_design(kind):
    model, grid, options = _RECIPES[kind]
    return bm1gen.compile(bm1gen.load(model, grid=grid), **options)


def sample_readings(design, count, seed=3):
    """Return samples from the model, with 10% of the readings missing."""
    X, _ = design.model.sample(count, seed=seed)
    X[np.random.default_rng(seed).random(X.shape) < 0.1] = np.nan
    return X


def assert_same_run(actual, expected):
    for field, actual_field, expected_field in zip(
        expected.answers._fields, actual.answers, expected.answers, strict=True
    ):
        np.testing.assert_array_equal(actual_field, expected_field, err_msg=field)


class HostClock:
    """The host's time, independent of machine load: its own CPU time, plus the waits of reads that returned nothing."""

    def __init__(self):
        self.waited_seconds = 0.0

    def monotonic(self):
        return time.thread_time() + self.waited_seconds


_HOST_CLOCK = HostClock()
_read_serial = serial.Serial.read


@contextmanager
def use_host_clock(get_idle_count=None):
    """Run the link's timeouts on `HostClock`.

    `get_idle_count` returns how often a virtual board has polled its port while idle. With it, a read returns nothing
    only once the board has stayed idle for a whole poll, however long the simulator takes to get there.
    """

    def read(port, size=1):
        is_idle = False
        start_time, start_count = time.monotonic(), get_idle_count() if get_idle_count else 0
        while not (data := _read_serial(port, size)) and get_idle_count and not is_idle:
            is_idle = get_idle_count() >= start_count + 2
            assert time.monotonic() < start_time + _HANG_SECONDS, "the virtual board has hung"
        if not data:
            _HOST_CLOCK.waited_seconds += _IDLE_WAIT_SECONDS if get_idle_count else port.timeout
        return data

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(serial.Serial, "read", read)
        patch.setattr(session, "time", _HOST_CLOCK)
        patch.setattr(rates, "time", _HOST_CLOCK)
        yield


@pytest.fixture(autouse=True)
def host_clock():
    """It applies to every test of a module that imports it."""
    with use_host_clock():
        yield


@contextmanager
def serve_on_pseudo_terminal(line):
    """Serve `line` on a port, and yield the port's name. Time that the simulator takes counts towards no timeout."""
    names, stop, idle_count, was_idle = Queue(), threading.Event(), 0, False

    def should_stop():
        nonlocal idle_count, was_idle
        idle_count += was_idle and line.idle
        was_idle = line.idle
        return stop.is_set()

    server = threading.Thread(target=serve, args=(line, names.put, should_stop))
    server.start()
    try:
        with use_host_clock(lambda: idle_count):
            yield names.get(timeout=_HANG_SECONDS)
    finally:
        stop.set()
        server.join()


class Cable:
    """A proxy between a host and a line, which may modify each complete frame in either direction."""

    in_waiting = 0

    def __init__(self, line, to_board=lambda frame: frame, to_host=lambda frame: frame):
        self.line, self.to_board, self.to_host, self._buffer = line, to_board, to_host, b""

    @property
    def idle(self):
        return self.line.idle

    def write(self, frame):
        self.line.write(self.to_board(frame))

    def step(self):
        self._buffer += self.line.step()
        forwarded = b""
        while (end := self._buffer.find(FLAG, 1)) > 0:
            frame, self._buffer = self._buffer[: end + 1], self._buffer[end + 1 :]
            forwarded += self.to_host(frame)
        return forwarded

    def read(self, size):
        while not (forwarded := self.step()) and not self.idle:
            pass
        return forwarded


class FrameCorruptor:
    """Corrupts a `fraction` of the frames, and counts them."""

    def __init__(self, fraction, seed):
        self.fraction, self.rng, self.count = fraction, np.random.default_rng(seed), 0

    def __call__(self, frame):
        if self.rng.random() > self.fraction:
            return frame
        self.count += 1
        offset, noise = self.rng.integers(len(frame)), self.rng.bytes(self.rng.integers(1, 9))
        corruptions = [
            frame[:offset] + bytes([frame[offset] ^ 1 << self.rng.integers(8)]) + frame[offset + 1 :],
            frame[:offset] + noise + frame[offset + len(noise) :],
            frame[:offset] + noise + frame[offset:],
            frame[:offset] + frame[offset + 1 :],
            frame[:offset],
            frame[offset + 1 :],
            b"",
            frame * 2,
            frame * 3,
        ]
        return corruptions[self.rng.integers(len(corruptions))]
