"""Atomic writes that never overwrite an input or a file that bm1gen did not write."""

import hashlib
import json
import os
import re
import secrets
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from bm1gen.errors import InputError, format_list
from bm1gen.transaction import commit_files, finish_transaction, sync_file

MANIFEST = ".bm1gen.json"
_DESIGN_FILE = "design.json"
_MAX_NAME_LENGTH = 48  # characters of a name that its temporary file repeats, to stay below NAME_MAX
_DIGEST_COMMENT = b"# bm1gen replaces this file only while it is unedited, which it tells by this digest: "
_MODEL_SUFFIXES = {".toml", ".bif", ".xmlbif", ".xml", ".pmml", ".pkl", ".pickle", ".joblib"}
# A TOML model file can have any suffix, and a design.json any name.
_MODEL_CONTENT = re.compile(rb'(?m)^\W*(hypotheses\s*=|grid\s*[].=]|sensor\s*]])|\A\{\s*"format":')


def get_cache_directory(kind: str) -> Path:
    directory = user_cache_path("bm1gen") / kind
    directory.mkdir(parents=True, exist_ok=True)
    return directory


def compute_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that is renamed to `path` if the block raises no exception."""
    _protect_designs(path)
    if path.exists() and not path.is_file() and not path.is_dir():
        yield path  # A pipe or a device cannot be replaced, only written to.
        return
    real_path = _resolve_path(path)
    if real_path.is_dir():
        raise InputError(f"{path} is a directory; name a file")
    if not next(parent for parent in real_path.parents if parent.exists()).is_dir():
        raise InputError(f"{path} cannot be written, since one of its parents is not a directory")
    temporary_path = real_path.with_name(f".draft-{secrets.token_hex(4)}-{real_path.name[-_MAX_NAME_LENGTH:]}")
    try:
        real_path.parent.mkdir(parents=True, exist_ok=True)
        if real_path.exists():
            temporary_path.touch()
            shutil.copymode(real_path, temporary_path)
        yield temporary_path
        sync_file(temporary_path)
        temporary_path.replace(real_path)
    except OSError as error:
        if error.strerror and (error.filename is None or temporary_path.is_relative_to(error.filename)):
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise
    finally:
        with suppress(OSError):
            temporary_path.unlink()


def write_file(path: Path, content: bytes) -> None:
    with replace_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def append_digest(content: bytes) -> bytes:
    """Return `content` with a final comment line, by which `has_user_content` detects edits."""
    return content + b"\n" + _DIGEST_COMMENT + compute_digest(content)[:16].encode() + b"\n"


def has_user_content(path: Path, content: bytes) -> bool:
    """Return whether `path` holds anything other than `content` or an unedited result of `append_digest`."""
    if not _resolve_path(path).is_file():
        return False
    actual = _resolve_path(path).read_bytes().replace(b"\r\n", b"\n")  # Git may have converted the line endings.
    return actual not in (b"", content, append_digest(actual.rpartition(b"\n" + _DIGEST_COMMENT)[0]))


def protect_inputs(outputs: Iterable[str | Path | None], inputs: Iterable[str | Path | None]) -> None:
    """Raise InputError if an output resolves to an input, a file of a design, or another output."""
    sources = [Path(source) for source in inputs if source is not None and Path(source).exists()]
    sources += [source / name for source in sources if source.is_dir() for name in _read_manifest(source)]
    targets = [Path(output) for output in outputs if output is not None]
    for index, target in enumerate(targets):
        real_path = _resolve_path(target)
        if real_path.is_file() and any(source.exists() and real_path.samefile(source) for source in sources):
            raise InputError(f"{target} is an input of this command; write to another file")
        _protect_designs(target)
        if real_path in map(_resolve_path, targets[:index]):
            raise InputError(f"{target} is named for two outputs; give each its own file")


def protect_model_file(output: Path) -> None:
    """Raise InputError if `output` is an existing model file, judged by its suffix or its first 64 KiB."""
    real_path = _resolve_path(output)
    if not real_path.is_file():
        return
    with real_path.open("rb") as file:
        head = file.read(1 << 16)
    if head and (real_path.suffix.lower() in _MODEL_SUFFIXES or _MODEL_CONTENT.search(head)):
        raise InputError(f"{output} looks like a model file; write to another file, or delete it first")


def _protect_designs(path: Path) -> None:
    """Raise InputError if `write_directory` wrote `path`, or if it is part of a design that lacks its manifest."""
    real_path = _resolve_path(path)
    if not real_path.is_file():
        return
    directory = real_path.parent
    protected = [directory / MANIFEST]
    protected += [parent / name for parent in real_path.parents for name in _read_manifest(parent)]
    if (directory / _DESIGN_FILE).exists():
        for pattern in (_DESIGN_FILE, "replaced*.json", "datasheet.md", "*.v"):
            protected += directory.glob(pattern)
    if any(file.exists() and real_path.samefile(file) for file in protected):
        raise InputError(f"{path} is one of a design's own files; write to another file")


def _resolve_path(path: Path) -> Path:
    """Resolve symlinks, and `..` after a directory that does not exist yet."""
    return Path(os.path.realpath(path))


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Create `directory`, exclude other writers, and finish the transaction of a killed one. Reentrant."""
    if directory.is_file():
        raise InputError(f"{directory} is a file; name a directory")
    directory.mkdir(parents=True, exist_ok=True)
    with FileLock(get_cache_directory("locks") / compute_digest(bytes(directory.resolve())), is_singleton=True):
        finish_transaction(directory)
        yield


def write_directory(directory: Path, files: Mapping[str, bytes], backups: Mapping[str, bytes] = {}) -> None:
    """Atomically replace the files that the previous call wrote in `directory` with `files`.

    A manifest of digests distinguishes those from the user's files and edits, which are never touched.
    `backups` are written in the same transaction but stay out of the manifest, so no later call deletes them.
    """
    with lock_directory(directory):
        manifest = _read_manifest(directory)
        if _DESIGN_FILE in manifest and _DESIGN_FILE not in files:
            raise InputError(f"{directory} holds a generated design; write to a directory of its own")
        contents = {**files, **backups}
        unedited = {name for name, digests in manifest.items() if _has_digest(directory / name, digests)}
        conflicts = [
            name
            for name, content in contents.items()
            if name not in unedited
            and os.path.lexists(directory / name)
            and not _has_digest(directory / name, [compute_digest(content)])
        ]
        if conflicts:
            raise InputError(
                f"{directory} holds {format_list(conflicts)}, edited or not written by bm1gen; "
                "move that away or write to another directory"
            )
        manifest = {name: [compute_digest(content)] for name, content in files.items()}
        contents[MANIFEST] = (json.dumps(manifest, indent=1, sort_keys=True) + "\n").encode()
        commit_files(directory, contents, obsolete_names=unedited - contents.keys())


def _has_digest(path: Path, digests: list[str]) -> bool:
    """Return whether `path` is a regular file, not a symlink, whose content has one of `digests`."""
    return path.is_file(follow_symlinks=False) and compute_digest(path.read_bytes()) in digests


def _read_manifest(directory: Path) -> dict[str, list[str]]:
    """Return the digests of each file written in `directory`. A missing or corrupted manifest lists none."""
    try:
        entries = json.loads((directory / MANIFEST).read_bytes()).items()
        root = directory.resolve()
        return {name: list(digests) for name, digests in entries if (root / name).resolve().is_relative_to(root)}
    except OSError, ValueError, AttributeError, TypeError:
        return {}
