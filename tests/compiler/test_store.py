"""Design directories load intact, and writing one never loses the user's files."""

import errno
import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, run_cli

import bm1gen
from bm1gen.errors import Bm1genWarning, InputError
from bm1gen.files import write_directory, write_file

FORMAT_1 = ROOT / "tests" / "fixtures" / "format1"


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if not path.name.startswith(".")}


def test_format_1_model_file_keeps_posterior():
    expected = json.loads((FORMAT_1 / "expected.json").read_text())["model"]
    assert bm1gen.load(FORMAT_1 / "model.toml").predict_proba(expected["X"]) == pytest.approx(
        np.array(expected["proba"])
    )


@pytest.mark.parametrize("engine", ["paper", "bm1", "log", "filter"])
def test_format_1_design_keeps_answers(engine):
    expected = json.loads((FORMAT_1 / "expected.json").read_text())[engine]
    design = bm1gen.load_design(FORMAT_1 / engine)
    assert np.column_stack(design.run(expected["X"]).answers).tolist() == expected["answers"]
    design.check(expected["X"][:2])


@pytest.fixture
def directory(tmp_path):
    return bm1gen.compile("weather", engine="log").write(tmp_path / "weather")


def test_checksum_ignores_line_endings(directory):
    before = bm1gen.load_design(directory).fingerprint
    (directory / "design.json").write_bytes((directory / "design.json").read_bytes().replace(b"\n", b"\r\n"))
    assert bm1gen.load_design(directory).fingerprint == before


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text[: len(text) // 2], "damaged"),
        (lambda text: "", "damaged"),
        (lambda text: "[]", "damaged"),
        (lambda text: text.replace('"count": 31', '"count": 30'), "checksum"),
        (lambda text: text.replace('"format": 3', '"format": 4'), "format 4 is newer"),
    ],
)
def test_damaged_directory_is_rejected(directory, damage, cause):
    (directory / "design.json").write_text(damage((directory / "design.json").read_text()))
    message = run_cli("simulate", directory, ok=False).stderr
    assert "design.json" in message
    assert cause in message


def test_stored_design_rejects_compile_options(directory):
    assert "compiled already, so --bits cannot apply" in run_cli("simulate", directory, "--bits", 6, ok=False).stderr


def test_write_replaces_generated_files_and_keeps_user_files(tmp_path):
    (tmp_path / "notes.txt").write_bytes(b"mine")
    write_directory(tmp_path, {"a.v": b"1", "b.v": b"2"})
    write_directory(tmp_path, {"a.v": b"3", "c.v": b"4"})
    assert read_files(tmp_path) == {"notes.txt": b"mine", "a.v": b"3", "c.v": b"4"}


@pytest.mark.parametrize("name", ["a.v", "other.v"])
def test_edited_or_foreign_file_is_never_overwritten(name, tmp_path):
    write_directory(tmp_path, {"a.v": b"1"})
    (tmp_path / name).write_bytes(b"mine")
    before = read_files(tmp_path)
    with pytest.raises(InputError, match=f"{name}, edited or not written by bm1gen"):
        write_directory(tmp_path, {"a.v": b"2", "other.v": b"2"})
    assert read_files(tmp_path) == before


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
@pytest.mark.parametrize("step", ["write", "sync"])
def test_interrupted_write_changes_nothing(failure, step, tmp_path, monkeypatch):
    write_directory(tmp_path, {"a.v": b"1", "b.v": b"1"})
    write_file(tmp_path / "c.csv", b"1")
    write, sync = Path.write_bytes, os.fsync

    def fail_write(path, content):
        write(path, content[:1] if content == b"bad" else content)
        if content == b"bad":
            raise failure

    def fail_sync(descriptor):  # where a network file system reports a full disk
        if os.pread(descriptor, 9, 0) == b"bad":
            raise failure
        sync(descriptor)

    monkeypatch.setattr(*((Path, "write_bytes", fail_write) if step == "write" else (os, "fsync", fail_sync)))
    with pytest.raises(type(failure)):
        write_directory(tmp_path, {"a.v": b"2", "b.v": b"bad"})
    with pytest.raises(type(failure)):
        write_file(tmp_path / "c.csv", b"bad")
    assert read_files(tmp_path) == {"a.v": b"1", "b.v": b"1", "c.csv": b"1"}
    assert [path.name for path in tmp_path.glob(".*")] == [".bm1gen.json"]


def test_concurrent_writes_leave_one_complete_version(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda turn: write_directory(tmp_path, dict.fromkeys("abc", b"%d" % turn)), range(12)))
    assert len(read_files(tmp_path)) == 3
    assert len(set(read_files(tmp_path).values())) == 1


def test_replaced_file_keeps_permissions(tmp_path):
    (tmp_path / "private.csv").touch(0o600)
    write_file(tmp_path / "private.csv", b"new")
    assert (tmp_path / "private.csv").stat().st_mode & 0o777 == 0o600


def test_reloadable_design_is_backed_up_on_hardware_change(tmp_path):
    def compile_chain(*offsets):
        moves = np.mean([np.roll(np.eye(8), offset, 1) for offset in offsets], axis=0)
        table = bm1gen.Table("level", np.random.default_rng(0).dirichlet(np.ones(4), 8))
        model = bm1gen.Model(range(8), [table], transition=0.9 * np.eye(8) + 0.1 * moves)
        return bm1gen.compile(model, reloadable=True)

    flashed = (compile_chain(1).write(tmp_path) / "design.json").read_bytes()
    with pytest.warns(Bm1genWarning, match="had other .*reloadable hardware, so .*replaced.json"):
        compile_chain(1, 2).write(tmp_path)
    assert (tmp_path / "replaced.json").read_bytes() == flashed


@pytest.mark.filterwarnings("ignore:this replaces")
def test_no_sequence_of_writes_deletes_a_design(tmp_path):
    def compile_gauge(mean, **options):
        return bm1gen.compile(bm1gen.Model(("a", "b"), [bm1gen.Gaussian("x", [0, mean], 1)]), engine="log", **options)

    first, second, third = map(compile_gauge, (1, 5, 20))
    retrained = bm1gen.compile(compile_gauge(1.1).model, like=first)
    written = set()
    for design in (first, retrained, second, second, third, third, first, first):
        written.add((design.write(tmp_path) / "design.json").read_bytes())
        assert written <= set(read_files(tmp_path).values())
    assert len(list(tmp_path.glob("replaced*.json"))) <= len(written) == 4
    backup = next(tmp_path.glob("replaced-*.json"))
    with pytest.raises(InputError, match="design's own"):
        write_file(backup, b"")


def test_user_symlink_is_preserved(tmp_path):
    (tmp_path / "a.v").symlink_to("elsewhere.v")
    with pytest.raises(InputError, match="a.v, edited or not written"):
        write_directory(tmp_path, {"a.v": b"1"})
