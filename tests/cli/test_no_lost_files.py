"""No alias of an output path overwrites an input, a generated design's file, or a user-written model file."""

import errno
import shutil
from pathlib import Path

import pytest
from support import ROOT, run_cli

import bm1gen
from bm1gen.errors import InputError
from bm1gen.files import MANIFEST, replace_atomically, write_directory
from bm1gen.model.file import BUILT_IN_MODELS

TRAINING_CSV = "x,y\n1.5,a\n2.5,a\n7.5,b\n8.25,b\n"
FIT = ("fit", "train.csv", "--target", "y", "-o")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("train.csv").write_text(TRAINING_CSV)


def make_path_aliases(name):
    Path("soft").symlink_to(name)
    Path("hard").hardlink_to(name)
    Path("here").symlink_to(".")
    return [name, f"absent/../{name}", "soft", "absent/../soft", "hard", f"here/{name}", Path(name).absolute()]


def test_no_path_alias_overwrites_input():
    run_cli(*FIT, "m.toml")
    for output in make_path_aliases("train.csv"):
        for command in (FIT, ("simulate", "m.toml", "train.csv", "-o"), ("infer", "m.toml", "train.csv", "-o")):
            assert "is an input" in run_cli(*command, output, ok=False).stderr
    assert Path("train.csv").read_text() == TRAINING_CSV


def test_built_in_model_and_board_file_are_protected(monkeypatch):
    monkeypatch.setitem(BUILT_IN_MODELS, "weather", Path(shutil.copy(BUILT_IN_MODELS["weather"], "w.toml")))
    assert "is an input" in run_cli("simulate", "weather", "-o", "w.toml", ok=False).stderr
    shutil.copy(next((ROOT / "boards").glob("*.toml")), "b.toml")
    assert (
        "is an input" in run_cli("infer", "weather", "train.csv", "--board", "b.toml", "-o", "b.toml", ok=False).stderr
    )


@pytest.mark.parametrize("name", ["design.json", "top.v", "datasheet.md", MANIFEST])
@pytest.mark.parametrize("manifest", [True, False])
def test_no_command_overwrites_design_file(name, manifest):
    write_directory(Path("design"), dict.fromkeys(["design.json", "top.v", "datasheet.md"], b"own"))
    if not manifest:
        Path("design", MANIFEST).write_text("damaged")
    before = Path("design", name).read_bytes()
    for output in make_path_aliases(f"design/{name}"):
        if output != "hard":  # The hard link is replaced, and the design keeps its file.
            assert "design's own" in run_cli("simulate", "weather", "-o", output, ok=False).stderr
            with pytest.raises(InputError, match="design's own"):
                bm1gen.save(bm1gen.load("weather"), output)
        run_cli(*FIT, output, "--force", ok=output == "hard")
    assert Path("design", name).read_bytes() == before
    run_cli(*FIT, "design/model.toml")


def test_build_does_not_delete_design():
    write_directory(Path("design"), {"design.json": b"own"})
    with pytest.raises(InputError, match="holds a generated design"):
        write_directory(Path("absent/../design"), {"top.bit": b""})
    assert Path("design/design.json").read_bytes() == b"own"


def test_fit_overwrites_only_unedited_fit_output():
    model = Path("m.toml")
    run_cli(*FIT, model)
    original = model.read_bytes()
    Path("train.csv").write_text(TRAINING_CSV + "9.5,c\n10.5,c\n")
    for unedited in (original, original.replace(b"\n", b"\r\n"), b""):
        model.write_bytes(unedited)
        run_cli(*FIT, model)
        assert bm1gen.load(model).hypotheses == ("a", "b", "c")
    for edited in (
        b"# typed\n",
        original.replace(b"2.0", b"2.1"),
        original + b"# a note\n",
        original.rpartition(b"\n#")[0],
    ):
        model.write_bytes(edited)
        assert "--force" in run_cli(*FIT, "absent/../m.toml", ok=False).stderr
        assert model.read_bytes() == edited
    run_cli(*FIT, model, "--force")
    model.write_bytes(model.read_bytes().rpartition(b"\n#")[0])  # no digest, but the content is what `fit` writes
    run_cli(*FIT, model)


def test_errors_name_path_as_given():
    assert "train.csv/m.toml cannot be written" in run_cli(*FIT, "train.csv/m.toml", ok=False).stderr
    run_cli(*FIT, "m" * 250)
    with pytest.raises(PermissionError) as error_info, replace_atomically(Path("out.csv")) as temporary_path:
        raise OSError(errno.EACCES, "Permission denied", str(temporary_path))
    assert error_info.value.filename == "out.csv"


@pytest.mark.parametrize("name", ["other.toml", "other.model", "other.bif", "other.json"])
def test_no_output_option_overwrites_model_file(name):
    source = ROOT / "tests/fixtures/format1/log/design.json" if name == "other.json" else BUILT_IN_MODELS["boat"]
    content = b"network unknown {}\n" if name == "other.bif" else source.read_bytes()
    Path(name).write_bytes(content)
    Path("plot.png").symlink_to(name)
    for arguments in (
        ("simulate", "weather", "-o", name),
        ("simulate", "weather", "--vcd", name),
        ("infer", "weather", "train.csv", "-o", name),
        *((command, "sticky", "--plot", "plot.png") for command in ("simulate", "explore", "faults", "energy")),
    ):
        assert "looks like a model file" in run_cli(*arguments, ok=False).stderr
    assert Path(name).read_bytes() == content


def test_previous_result_is_overwritten():
    Path("answers.csv").write_text("best,probability\nsensor,1\n")
    run_cli("simulate", "weather", "-o", "answers.csv")
    assert "cycles" in Path("answers.csv").read_text()
