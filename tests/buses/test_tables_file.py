"""Field updates: firmware that was built for one design uploads the tables file of a retrained one."""

import ctypes
import struct
import zlib

import pytest
from bus_designs import get_design, make_inputs
from c_header import CompiledHeader, open_driver, simulate_answers
from msgspec.structs import replace
from retrained import compile_version, make_table_model
from support import requires_icarus, requires_tool, run_cli_json

import bm1gen
from bm1gen.buses.tables_file import encode_tables_file

pytestmark = [requires_tool("gcc"), requires_icarus, pytest.mark.filterwarnings("ignore::bm1gen.errors.Bm1genWarning")]
OTHER_DESIGN, OTHER_TABLES, BAD_FILE = -4, -5, -11


def encode(design):
    return encode_tables_file(design.spec, design.model)


def append_crc(content):
    return content + struct.pack("<I", zlib.crc32(content))


def upload(driver, content):
    unaligned = ctypes.byref(ctypes.create_string_buffer(b"\0" + content), 1)
    return driver.c.upload_buffer(driver.device, unaligned, ctypes.c_size_t(len(content)))


def test_old_firmware_uploads_a_retrained_file_and_gets_its_answers(tmp_path):
    old, new = get_design("reloadable"), compile_version("tables", 1)
    summary = run_cli_json("generate", new.write(tmp_path / "new", "top"), "--bus", "wishbone", "-o", tmp_path / "new")
    assert "top_tables.bin" in summary["files"]
    content, inputs = (tmp_path / "new/top_tables.bin").read_bytes(), make_inputs(old.spec, 6)
    values = [value for _, value in new.spec.upload_writes()]
    assert content[:8] == b"BM1T\1\0\0\0"
    assert content == append_crc(content[:12] + struct.pack(f"<{1 + len(values)}I", new.spec.tables_id, *values))
    assert simulate_answers(old.spec, inputs) != simulate_answers(new.spec, inputs)

    with open_driver("reloadable", "wishbone", tmp_path) as driver:
        assert (driver.open(), upload(driver, content)) == (0, 0)
        driver.spec = new.spec
        driver.assert_answers(inputs)
        assert (driver.open(), upload(driver, content)) == (OTHER_TABLES, 0)  # as after a reboot of the processor
        driver.assert_answers(inputs)
        assert driver.c.upload(driver.device) == 0
        driver.spec = old.spec
        driver.assert_answers(inputs)


def test_a_bad_file_is_refused_before_any_bus_access(tmp_path):
    content, old = encode(compile_version("tables", 1)), get_design("reloadable")
    corrupted = [(int.from_bytes(content) ^ 1 << bit).to_bytes(len(content)) for bit in range(8 * len(content))]
    truncated = [content[:size] for size in range(len(content))]
    wrong_lengths = [content + bytes(4), append_crc(content), append_crc(content[:-8])]
    newer_format = append_crc(content[:4] + b"\2" + content[5:-4])
    other_shape_key = append_crc(content[:16] + bytes(4) + content[20:-4])
    other_labels = encode_tables_file(old.spec, make_table_model(0, "ba"))
    with open_driver("reloadable", "wishbone", tmp_path) as driver:
        assert driver.open() == 0
        accesses = []
        driver.hardware.on_access = lambda *access: accesses.append(access) or 0
        assert {upload(driver, bad) for bad in [*corrupted, *truncated, *wrong_lengths, newer_format]} == {BAD_FILE}
        assert driver.c.check_tables(None, ctypes.c_size_t(len(content))) == BAD_FILE
        for other in encode(compile_version("tables, folded", 0)), other_shape_key, other_labels:
            assert upload(driver, other) == OTHER_DESIGN
        assert not accesses
        driver.hardware.on_access = None
        driver.assert_answers(make_inputs(old.spec, 4))


def test_a_model_with_reordered_sensors_and_labels_is_accepted(tmp_path):
    old, model = get_design("reloadable"), make_table_model(2, "ba")
    content = encode(bm1gen.compile(replace(model, sensors=model.sensors[::-1], inputs=()), like=old))
    assert CompiledHeader(tmp_path, old.spec, old.model).check_tables(content, ctypes.c_size_t(len(content))) == 0
