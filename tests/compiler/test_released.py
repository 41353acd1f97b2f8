"""What a release stored opens with the answers and the hashes that it had. The expected values are that release's."""

import hashlib
import json

import msgspec
import numpy as np
import pytest
from msgspec.structs import astuple
from support import ROOT

import bm1gen
from bm1gen.compiler.store import serialize_design
from bm1gen.engines.log.machine import LogMachine

FIXTURES = ROOT / "tests" / "fixtures"
FORMAT_1 = FIXTURES / "format1"
RELEASED = {
    f"{path.parent.name}/{name}": expected
    for path in sorted(FIXTURES.glob("format*/answers.json"))
    for name, expected in json.loads(path.read_text()).items()
}

pytestmark = pytest.mark.filterwarnings("ignore::bm1gen.errors.Bm1genWarning")


def approx_floats(values):
    return pytest.approx(np.array(values, dtype=float), nan_ok=True)


@pytest.mark.parametrize("name", RELEASED)
def test_stored_design_is_unchanged(name):
    design, expected = bm1gen.load_design(FIXTURES / name), RELEASED[name]
    run = design.run(expected["X"])
    assert np.column_stack(run.answers).tolist() == expected["answers"]
    assert (run.labels.tolist(), run.status.tolist()) == (expected["labels"], expected["statuses"])
    if "proba" in expected:  # a summary has none
        assert run.proba[:, 0] == approx_floats(expected["proba"])
    assert design.model.predict_proba(expected["X"])[:, 0] == approx_floats(expected["exact"])
    assert (design.fingerprint, design.spec.board_hash.hex()) == (expected["fingerprint"], expected["board_hash"])
    assert design.meets_goal == expected["meets_goal"]


@pytest.mark.parametrize("name", RELEASED)
def test_stored_design_gateware_matches_simulator(name):
    bm1gen.load_design(FIXTURES / name).check(RELEASED[name]["X"][4:7])


@pytest.mark.parametrize("name", [name for name in RELEASED if "upload" in RELEASED[name]])
def test_stored_design_keeps_upload_writes(name):
    spec, expected = bm1gen.load_design(FIXTURES / name).spec, RELEASED[name]
    writes = spec.upload_writes()
    sha256 = hashlib.sha256(json.dumps(writes).encode()).hexdigest()
    assert {"key": writes[0][1], "write_count": len(writes), "sha256": sha256} == expected["upload"]
    assert spec.tables_id == expected["tables_id"]


@pytest.mark.parametrize("name", RELEASED)
def test_stored_design_keeps_hash_when_serialized_again(name, tmp_path):
    (tmp_path / "design.json").write_bytes(serialize_design(bm1gen.load_design(FIXTURES / name), "copy"))
    assert bm1gen.load_design(tmp_path).fingerprint == RELEASED[name]["fingerprint"]


@pytest.mark.parametrize("name", [name for name in RELEASED if (FIXTURES / name / "model.toml").exists()])
def test_stored_model_file_keeps_posterior(name):
    model, expected = bm1gen.load(FIXTURES / name / "model.toml"), RELEASED[name]
    assert model.predict_proba(expected["X"])[:, 0] == approx_floats(expected["exact"])


def test_new_field_at_default_keeps_hash():
    class Later(LogMachine, frozen=True, tag="log"):
        added: int = 0

    spec = bm1gen.load_design(FORMAT_1 / "square").spec
    assert Later(*astuple(spec)).fingerprint == RELEASED["format1/square"]["fingerprint"]
    assert Later(*astuple(spec), added=1).fingerprint != RELEASED["format1/square"]["fingerprint"]


@pytest.mark.parametrize(
    ("name", "path", "value"),
    [
        ("square", "lanes", 99),
        ("square", "terms.0.shift", -1),
        ("square", "terms.1.period", 7),
        ("linear", "terms.0.shift", 90),
        ("log", "terms.0.width", 1),
        ("log", "terms.0.cost.shape", [5]),
        ("bm1", "cell", "other"),
        ("bm1", "stop.cap", 100),
        ("bm1", "generator.bits", 3),
        ("bm1", "generator.columns", 9),
        ("bm1", "scales.1.count", 30),
        ("paper", "generator.seeds", [1]),
        ("mt19937", "generator.seeds", [-1, 2, 3]),
        ("lfsr", "generator.states.shape", [3, 1]),
        ("external", "generator.recording.dtype", "float16"),
        ("barred", "barred.0.shape", [9]),
        ("certainty", "start.possible", 7),
        ("segments", "curve.fine", 1),
    ],
)
def test_invalid_spec_is_rejected_despite_valid_checksum(name, path, value, tmp_path):
    document = json.loads((FORMAT_1 / name / "design.json").read_text())
    del document["checksum"]
    *parents, last = path.split(".")
    parent = document["spec"]
    for key in parents:
        parent = parent[int(key) if isinstance(parent, list) else key]
    parent[last] = value
    document["checksum"] = hashlib.sha256(msgspec.json.encode(document)).hexdigest()
    (tmp_path / "design.json").write_text(json.dumps(document))
    with pytest.raises(bm1gen.Bm1genError, match="design.json: it is damaged"):
        bm1gen.load_design(tmp_path)


def test_design_like_undithered_tracker_misses_goal_and_warns_on_load(tmp_path):
    design = bm1gen.load_design(FIXTURES / "format2" / "tracker_chain")
    for _ in range(2):  # the second design inherits the first one's codes
        design = bm1gen.compile(design.model, like=design)
        assert not design.meets_goal
    design.write(tmp_path)
    with pytest.warns(bm1gen.Bm1genWarning, match="predate dithering"):
        bm1gen.load_design(tmp_path)
