"""Replacing several files of a directory in one atomic step.

The directory itself cannot be renamed: it may hold the user's files, or be a shell's working directory. So both
versions are staged in a hidden subdirectory, each file becomes a symlink through `current`, and one rename switches
`current` from `old` to `new`. Every program therefore reads one complete version, even after SIGKILL.
"""

import os
import shutil
from collections.abc import Collection, Mapping
from pathlib import Path

_STAGING_DIRECTORY = ".bm1gen-transaction"


def commit_files(directory: Path, contents: Mapping[str, bytes], obsolete_names: Collection[str]) -> None:
    """Write `contents` and delete `obsolete_names`, atomically. The caller holds the lock on `directory`."""
    names = [*contents, *obsolete_names]
    try:
        for name in names:
            _stage_file(directory, name, contents.get(name))
        _switch_version(directory, names)
        finish_transaction(directory)
    except BaseException as error:
        finish_transaction(directory)
        if isinstance(error, OSError) and error.strerror:  # Report the user's path, not a staged one.
            raise OSError(error.errno, error.strerror, str(directory)) from None
        raise


def finish_transaction(directory: Path) -> None:
    """Turn the current version back into regular files, and delete the staging directory. Idempotent."""
    staging = directory / _STAGING_DIRECTORY
    if not staging.is_dir(follow_symlinks=False):
        return
    source = staging / "current" if (staging / "current").exists() else staging / "old"
    versions = staging / "old", staging / "new", source
    names = {path.relative_to(version) for version in versions for path in version.rglob("*") if path.is_file()}
    for name in names:
        path = directory / name
        if path.is_file(follow_symlinks=False):
            continue
        if (source / name).exists():
            (source / name).replace(path)
        elif path.is_symlink():
            path.unlink()
    # `old` goes first: without `current`, another call would restore its obsolete files.
    shutil.rmtree(staging / "old", ignore_errors=True)
    shutil.rmtree(staging)


def sync_file(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def _stage_file(directory: Path, name: str, content: bytes | None) -> None:
    path = directory / name
    old_path, new_path = (directory / _STAGING_DIRECTORY / version / name for version in ("old", "new"))
    for parent in (path.parent, old_path.parent, new_path.parent):
        parent.mkdir(parents=True, exist_ok=True)
    if content is not None:
        new_path.write_bytes(content)
        sync_file(new_path)
    if path.exists():
        shutil.copyfile(path, old_path)
        sync_file(old_path)
        shutil.copystat(path, old_path)
        if content is not None:
            shutil.copymode(path, new_path)


def _switch_version(directory: Path, names: list[str]) -> None:
    staging = directory.resolve() / _STAGING_DIRECTORY

    def replace_with_symlink(path: Path, target: Path) -> None:
        (staging / "link").symlink_to(os.path.relpath(target, path.parent.resolve()))
        (staging / "link").replace(path)

    if _create_current_symlink(staging):
        for name in names:
            replace_with_symlink(directory / name, staging / "current" / name)
        replace_with_symlink(staging / "current", staging / "new")
    else:
        # A kill from here on leaves files missing, until `finish_transaction` restores one version.
        for name in names:
            (directory / name).unlink(missing_ok=True)
        (staging / "new").rename(staging / "current")


def _create_current_symlink(staging: Path) -> bool:
    """Return False on FAT, which has no symlinks, and on Windows, which cannot rename over one to a directory."""
    if os.name == "nt":
        return False
    try:
        (staging / "current").symlink_to("old")
    except OSError:
        return False
    return True
