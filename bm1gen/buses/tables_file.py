"""TOP_tables.bin: a reloadable design's tables, for firmware that was built against another design of its shape."""

import json
import struct
import zlib

from bm1gen.blocks.spec import Spec
from bm1gen.model.model import Model

MAGIC = int.from_bytes(b"BM1T", "little")
FORMAT_VERSION = 1


def encode_tables_file(spec: Spec, model: Model) -> bytes:
    """Return little-endian words: a header of four, the values of `spec.upload_writes()`, and a CRC-32 of them all."""
    words = [MAGIC, FORMAT_VERSION, _compute_interface_key(spec, model), spec.tables_id]
    words += [value for _, value in spec.upload_writes()]
    content = struct.pack(f"<{len(words)}I", *words)
    return content + struct.pack("<I", zlib.crc32(content))


def _compute_interface_key(spec: Spec, model: Model) -> int:
    """Hash what the shape key omits but firmware depends on: the logic around the tables, sensor names and labels."""
    names = [[sensor.name for sensor in model.sensors], [] if model.grid else list(map(str, model.classes_.tolist()))]
    return zlib.crc32(spec.board_hash + json.dumps(names).encode())
