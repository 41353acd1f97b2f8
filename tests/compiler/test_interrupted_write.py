"""A signal at any point of a write leaves the complete old directory or the complete new one."""

import errno
import os
import signal
import subprocess
import sys
from itertools import count, cycle
from pathlib import Path

import pytest

COMMON_NAMES = ["design.json", "datasheet.md", "top.v", "top_tb.v", "top.core"]
OLD_FILES = dict.fromkeys([*COMMON_NAMES, "top_spi.v", "top_spi_tb.v"], b"old")
NEW_FILES = dict.fromkeys([*COMMON_NAMES, "driver/top.h"], b"new")
BACKUPS = {"replaced-1.json": b"old"}
USER_FILES = {"notes.txt": b"user", "driver/main.c": b"user"}
SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGKILL


def read_visible_files():
    paths = [*Path().glob("[!.]*"), *Path("driver").iterdir()]
    return {str(path): path.read_bytes() for path in paths if path.is_file()}


def write_until_signal(files, signal_number, point):
    """Write in a child process that signals itself before its file operation number `point`; return its exit code."""
    if pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    operations = count()

    def send_signal(event, _):
        if event.startswith(("open", "os.", "shutil.")) and event != "os.kill" and next(operations) == point:
            os.kill(os.getpid(), signal_number)

    try:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        sys.addaudithook(send_signal)
        files.write_directory(Path(), NEW_FILES, BACKUPS)
        os._exit(0)
    except KeyboardInterrupt:
        os._exit(2)
    finally:
        os._exit(1)


def check_every_point(has_symlinks):
    """Signal before each file operation in turn, in the working directory. Print the number of points."""
    from bm1gen import files, transaction

    def reject_symlink(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    if not has_symlinks:
        Path.symlink_to = reject_symlink
    os.fsync = lambda descriptor: None  # Only a power failure would show the difference.
    old, new = OLD_FILES | USER_FILES, NEW_FILES | BACKUPS | USER_FILES
    Path("driver").mkdir()
    for name, content in USER_FILES.items():
        Path(name).write_bytes(content)
    outcomes = []
    for point, signal_number in enumerate(cycle(SIGNALS)):
        files.write_directory(Path(), OLD_FILES)
        Path(*BACKUPS).unlink(missing_ok=True)
        assert read_visible_files() == old
        assert not Path(".bm1gen-transaction").exists() and not any(map(Path.is_symlink, Path().rglob("*")))
        exit_code = write_until_signal(files, signal_number, point)
        if exit_code == 0:
            break
        assert exit_code == (2 if signal_number == signal.SIGINT else -signal_number)
        if not has_symlinks and signal_number != signal.SIGINT:
            transaction.finish_transaction(Path())  # as the next write does
        assert read_visible_files() in (old, new), (point, read_visible_files())
        outcomes.append(read_visible_files() == new)
    assert read_visible_files() == new
    assert outcomes == sorted(outcomes) and set(outcomes) == {False, True}
    print(len(outcomes))


@pytest.mark.parametrize(("has_symlinks", "min_point_count"), [(True, 200), (False, 100)])
def test_signal_at_any_point_leaves_one_complete_version(has_symlinks, min_point_count, tmp_path):
    """In a new process, since one with threads cannot fork safely."""
    command = [sys.executable, __file__, str(has_symlinks)]
    assert int(subprocess.check_output(command, cwd=tmp_path)) >= min_point_count


if __name__ == "__main__":
    check_every_point(sys.argv[1] == "True")
