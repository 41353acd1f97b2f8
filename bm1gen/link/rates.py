"""Baud rate detection."""

import sys
import time
from collections.abc import Iterable
from contextlib import suppress

import serial

from bm1gen.link.session import LinkError, LinkTimeoutError, Session

# The built-in boards' rates, those that version 0.1.0 flashed, and the one that every adapter supports.
BAUD_RATES = (3_000_000, 921_600, 4_000_000, 6_000_000, 12_000_000, 1_000_000, 115_200)

_RATE_ERRORS: tuple[type[Exception], ...] = (ValueError, OSError, NotImplementedError)
if sys.platform != "win32":
    import termios

    _RATE_ERRORS += (termios.error,)  # from pyserial 3.5 with glibc 2.42, for a rate that has no constant

_LOWER_BAUD_ADVICE = "give a lower `baud` in a board file, and run `bm1gen flash` with that"


def find_rate(port: serial.Serial, session: Session, baud: int | None) -> None:
    """Set `port` to the rate at which the board answers: `baud`, or if it is None, one of `BAUD_RATES`."""
    rates, rejected = list(BAUD_RATES if baud is None else [baud]), []
    timeout = session.timeout
    attempt_timeout = 0.1
    deadline = time.monotonic() + timeout
    while rates and time.monotonic() < deadline:
        for rate in tuple(rates):
            session.timeout = min(attempt_timeout, timeout / len(rates))
            try:
                port.baudrate = rate
            except _RATE_ERRORS:
                rates.remove(rate)
                rejected.append(rate)
                continue
            with suppress(LinkTimeoutError):
                session.open()
                session.timeout = timeout
                return
        attempt_timeout *= 2
    if not rates:
        raise LinkError(f"{port.name} or its driver refuses {_format_rates(rejected)} baud; {_LOWER_BAUD_ADVICE}")
    message = f"nothing on {port.name} answers at {_format_rates(rates)} baud"
    if rejected:
        raise LinkTimeoutError(
            f"{message}, and the port or its driver refuses {_format_rates(rejected)}. If the board was flashed for "
            "such a rate, run `bm1gen flash` again, which now takes one that every driver has; otherwise check --port"
        )
    raise LinkTimeoutError(f"{message}; run `bm1gen flash` first, and check --port and --baud")


def _format_rates(rates: Iterable[int]) -> str:
    return " or ".join(f"{rate:,}" for rate in rates)
