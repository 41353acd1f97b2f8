"""Writing a design directory without losing the design that it replaces."""

from pathlib import Path

from bm1gen.compiler.differences import diff_interfaces
from bm1gen.compiler.store import DESIGN_FILE, DesignData, read_design
from bm1gen.errors import InputError, format_list
from bm1gen.files import compute_digest, lock_directory, write_directory
from bm1gen.report import log_info, warn

_REPLACED_FILE = "replaced.json"


def write_design_directory(design: DesignData, directory: Path, files: dict[str, bytes]) -> None:
    """Write `files`, and keep the previous design.json unless `design` can drive a board that was flashed with it.

    The last design with another interface is replaced.json; each of the others is replaced-DIGEST.json.
    """
    current_path, replaced_path = directory / DESIGN_FILE, directory / _REPLACED_FILE
    with lock_directory(directory):
        current, replaced = _read_if_valid(current_path), _read_if_valid(replaced_path)
        changes = _get_interface_changes(current, design) if current else []
        is_superseded = current is not None and not changes and current.spec.board_hash == design.spec.board_hash
        restores_replaced = replaced is not None and not _get_interface_changes(replaced, design)
        breaks_interface = bool(changes) and not restores_replaced

        replaced_source = current_path if breaks_interface else replaced_path
        backup_source = replaced_path if breaks_interface else current_path
        backups = {}
        if replaced_source.is_file():
            files = files | {_REPLACED_FILE: replaced_source.read_bytes()}
        if backup_source.is_file() and not is_superseded:
            content = backup_source.read_bytes()
            backups[f"replaced-{compute_digest(content)[:12]}.json"] = content
        write_directory(directory, files, backups)
    for name in backups:
        backup = directory / name
        log_info(f"kept the previous {backup_source.name} as {backup}; delete it if no board holds that design")
    if breaks_interface:
        warn(
            f"this replaces a design in {directory} that had other {format_list(changes)}, so whatever feeds or "
            f"reads the core must change with it; to keep them, generate with --like {replaced_path}"
        )


def _read_if_valid(path: Path) -> DesignData | None:
    try:
        return read_design(path)
    except InputError, OSError:
        return None


def _get_interface_changes(old: DesignData, new: DesignData) -> list[str]:
    """Return what prevents `new` from replacing `old` in a system, including by `upload`."""
    changes = diff_interfaces(old, new)
    if old.spec.reloadable and old.spec.board_hash != new.spec.board_hash:
        changes.append("reloadable hardware")
    return changes
