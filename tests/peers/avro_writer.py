"""Prints one record as JSON, written as Avro in each of the ways that producers frame it."""

import base64
import io
import json
from datetime import UTC, date, datetime, time
from decimal import Decimal
from types import SimpleNamespace
from typing import Any
from uuid import UUID

import fastavro
from azure.schemaregistry.encoder.avroencoder import AvroEncoder

AZURE_ID = "0123456789abcdef0123456789abcdef"


def logical(kind: str, name: str, **more: Any) -> dict[str, Any]:
    return {"type": kind, "logicalType": name, **more}


NODE = {"type": "record", "name": "Node", "fields": [{"name": "next", "type": ["null", "plant.Node"]}]}
FIELDS: dict[str, tuple[Any, Any]] = {
    "nothing": ("null", None),
    "flag": ("boolean", True),
    "small": ("int", -(2**31)),
    "longs": ({"type": "array", "items": "long"}, [2**63 - 1, -(2**63), 2**53 + 1]),
    "single": ("float", 0.1),
    "double": ("double", 1 / 3),
    "bytes": ("bytes", b"\x00\xff"),
    "text": ("string", 'é "\n😀'),
    "state": ({"type": "enum", "name": "State", "symbols": ["ON", "OFF"]}, "OFF"),
    "fixed": ({"type": "fixed", "name": "Pair", "size": 2}, b"ab"),
    "map": ({"type": "map", "values": ["null", "string"]}, {"a": None, "b": "c"}),
    "list": (NODE, {"next": {"next": None}}),
    "price": (logical("bytes", "decimal", precision=30, scale=4), Decimal("-12345678901234567890123.4500")),
    "fee": (logical("fixed", "decimal", precision=6, scale=3, size=4) | {"name": "Fee"}, Decimal("0.005")),
    "id": (logical("string", "uuid"), UUID(int=1)),
    "day": (logical("int", "date"), date(9999, 12, 31)),
    "clock": (logical("long", "time-micros"), time(23, 59, 59, 999999)),
    "before": (logical("long", "timestamp-millis"), datetime(1969, 12, 31, 23, 59, 59, 500000, UTC)),
    "at": (logical("long", "timestamp-micros"), datetime(2027, 1, 2, 10, 5, 0, 123456, UTC)),
}
SCHEMA = {
    "type": "record",
    "name": "Reading",
    "namespace": "plant",
    "fields": [{"name": name, "type": kind} for name, (kind, _) in FIELDS.items()],
}
RECORD = {name: value for name, (_, value) in FIELDS.items()}


class Registry:
    """What Microsoft's encoder asks of its client."""

    def get_schema_properties(self, *_: Any, **__: Any) -> SimpleNamespace:
        return SimpleNamespace(id=AZURE_ID)


def container(codec: str) -> bytes:
    out = io.BytesIO()
    # A block for each record.
    fastavro.writer(out, SCHEMA, [RECORD, RECORD], codec=codec, sync_interval=1)
    return out.getvalue()


def main() -> None:
    single = io.BytesIO()
    fastavro.schemaless_writer(single, SCHEMA, RECORD)
    client: Any = Registry()
    # That encoder's Avro library takes a UUID as text.
    message = AvroEncoder(client=client, group_name="plant").encode(
        RECORD | {"id": str(RECORD["id"])}, schema=json.dumps(SCHEMA)
    )
    bodies = {codec: container(codec) for codec in ("null", "deflate", "snappy", "zstandard")}
    bodies |= {"single": single.getvalue(), "azure": message["content"]}
    encoded = {name: base64.b64encode(body).decode() for name, body in bodies.items()}
    print(json.dumps({"schema": SCHEMA, "contentType": message["content_type"], **encoded}))


if __name__ == "__main__":
    main()
