"""Uploads to a virtual board."""

import numpy as np
import pytest
from msgspec.structs import replace
from retrained import compile_version, make_table_model
from rig import Cable, FrameCorruptor, assert_same_run, sample_readings, serve_on_pseudo_terminal
from rig import host_clock as host_clock
from support import requires_verilator, run_cli, run_cli_json

import bm1gen
from bm1gen.errors import InputError
from bm1gen.link import virtual
from bm1gen.link.host import Connection
from bm1gen.link.protocol import Command
from bm1gen.link.session import LinkError, TablesMismatchError
from bm1gen.link.virtual import simulated_line

pytestmark = [pytest.mark.filterwarnings("ignore::bm1gen.errors.Bm1genWarning"), requires_verilator]

KIND = "chain"


@pytest.fixture(scope="module")
def line():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(virtual, "BUFFER_BYTES", 64)  # so that an upload takes many frames
        with simulated_line(compile_version(KIND, 0).spec) as line:
            yield line


def test_upload_survives_corrupted_and_repeated_frames(line):
    corruptor = FrameCorruptor(0.1, seed=1)
    board, X = (
        Connection(compile_version(KIND, 0), Cable(line, corruptor, corruptor), timeout=60),
        sample_readings(compile_version(KIND, 0), 8),
    )
    for iteration in range(1, 16):
        board.upload(design := compile_version(KIND, iteration % 3))
        with pytest.raises(InputError, match="no finished run"):
            board.resume(X)
        assert_same_run(board.run(X), design.run(X))
    assert corruptor.count > 30
    assert not np.array_equal(compile_version(KIND, 1).run(X).values, compile_version(KIND, 2).run(X).values)


def test_upload_switches_to_new_input_order(line):
    first, model = compile_version(KIND, 0), compile_version(KIND, 1).model
    second = bm1gen.compile(replace(model, sensors=model.sensors[::-1], inputs=()), like=first)
    board, X = Connection(first, Cable(line), timeout=60), np.array([[0, 1], [1, 0], [0, 1]])
    for design in first, second:
        board.upload(design)
        assert_same_run(board.run(X), design.run(X))
    assert not np.array_equal(first.encode(X)[0].codes, second.encode(X)[0].codes)


def test_interrupted_upload_invalidates_answers(line):
    frames, (first, second) = iter(range(3)), (compile_version(KIND, seed) for seed in (1, 2))

    def drop_later_uploads(frame):
        return frame if frame[1] != Command.UPLOAD or next(frames, None) is not None else b""

    board, X = Connection(first, line), sample_readings(first, 8)
    board.upload(first)
    with pytest.raises(LinkError, match="50 tries"):
        Connection(first, Cable(line, drop_later_uploads)).upload(second)
    with pytest.raises(TablesMismatchError, match="an unfinished upload; run `bm1gen upload`"):
        board.run(X)
    board.session.tables_id = None  # as a host that checks nothing
    assert set(board.run(X).status) == {"impossible"}
    board.upload(second)
    assert_same_run(board.run(X), second.run(X))


def test_design_of_other_shape_is_rejected(line):
    board = Connection(compile_version(KIND, 0), line)
    with pytest.raises(InputError, match="other hardware"):
        board.upload(compile_version("tables", 0))
    with pytest.raises(InputError, match="--reloadable"):
        board.upload(bm1gen.compile(make_table_model(0)))


def test_upload_and_infer_commands(line, tmp_path):
    bm1gen.save(compile_version(KIND, 1).model, tmp_path / "new.toml")
    (data := tmp_path / "data.csv").write_text("t0,t1\n0,1\n1,2\n1,0\n")
    old, new = compile_version(KIND, 0).write(tmp_path / "old"), tmp_path / "new"
    run_cli("generate", tmp_path / "new.toml", "--like", old, "-o", new)
    with serve_on_pseudo_terminal(line) as port:
        run_cli("upload", old, "--port", port)
        assert "run `bm1gen upload`" in run_cli("infer", new, data, "--port", port, ok=False).stderr
        assert (
            run_cli_json("upload", new, "--port", port)["tables_id"] == f"{bm1gen.load_design(new).spec.tables_id:08x}"
        )
        run_cli("infer", tmp_path / "new.toml", data, "--like", old, "--port", port, "-o", tmp_path / "board.csv")
        with pytest.raises(TablesMismatchError):
            bm1gen.connect(compile_version(KIND, 0), port)
    run_cli("simulate", new, data, "-o", tmp_path / "simulated.csv")
    assert (tmp_path / "board.csv").read_bytes() == (tmp_path / "simulated.csv").read_bytes()
