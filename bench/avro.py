"""Writes Avro container files of one schema, uncompressed and in one block."""

import struct
from collections.abc import Callable, Sequence
from typing import Any

from .data import compact

SYNC = b"hubcap-benchmark"


def _long(value: int) -> bytes:
    rest, encoded = (value << 1) ^ (value >> 63), bytearray()
    while rest > 0x7F:
        encoded.append(rest & 0x7F | 0x80)
        rest >>= 7
    return bytes([*encoded, rest])


def _bytes(value: bytes) -> bytes:
    return _long(len(value)) + value


ENCODERS: dict[str, Callable[[Any], bytes]] = {
    "long": _long,
    "double": struct.Struct("<d").pack,
    "string": lambda text: _bytes(text.encode()),
}
FIELDS = {"id": "long", "machineId": "string", "temperature": "double", "note": "string"}
SCHEMA = {
    "type": "record",
    "name": "Reading",
    "fields": [{"name": name, "type": kind} for name, kind in FIELDS.items()],
}
METADATA = [b"avro.schema", compact(SCHEMA), b"avro.codec", b"null"]
HEADER = b"Obj\x01" + _long(len(METADATA) // 2) + b"".join(map(_bytes, METADATA)) + _long(0) + SYNC


def container(records: Sequence[dict[str, Any]]) -> bytes:
    block = b"".join(ENCODERS[kind](record[name]) for record in records for name, kind in FIELDS.items())
    return HEADER + _long(len(records)) + _bytes(block) + SYNC
