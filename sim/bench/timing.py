"""Timing calls and whole commands."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path


def measure_min_time(
    call: Callable[[], object], repeats: int = 3, clock: Callable[[], float] = time.perf_counter
) -> float:
    """Return the minimum time of `call` in seconds, after one warm-up call."""
    call()
    times = []
    for _ in range(repeats):
        start = clock()
        call()
        times.append(clock() - start)
    return min(times)


def measure_process(command: Sequence[object], directory: Path, repeats: int = 1) -> tuple[float, float]:
    """Return the minimum wall time in seconds of `command`, and the peak memory in MB of it or any child."""
    costs = []
    for _ in range(repeats):
        with tempfile.TemporaryFile() as stderr_file:
            # Started by a bare interpreter, since a child inherits its parent's peak.
            start = time.perf_counter()
            launcher = [sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)]
            process = subprocess.run(launcher, cwd=directory, stdout=subprocess.PIPE, stderr=stderr_file, check=False)
            seconds = time.perf_counter() - start
            if process.returncode:
                stderr_file.seek(0)
                raise RuntimeError(f"{command} failed: {stderr_file.read().decode()[-2000:]}")
        costs.append((seconds, int(process.stdout) / 1024))
    return min(costs)


def measure_command(arguments: Sequence[object], directory: Path, repeats: int = 1) -> tuple[float, float]:
    """Return `measure_process` of the bm1gen command with `arguments`."""
    return measure_process([sys.executable, "-m", "bm1gen", *arguments], directory, repeats)


_LAUNCHER = f"""
import os, sys
quiet = [(os.POSIX_SPAWN_OPEN, 1, {os.devnull!r}, os.O_WRONLY, 0)]
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet), 0)
print(usage.ru_maxrss)
sys.exit(status != 0)
"""
