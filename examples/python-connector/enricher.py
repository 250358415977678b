"""A Hubcap connector that adds the result of an HTTP look-up to each event."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Any, NoReturn
from urllib.parse import quote

import lookup
from componentize_py_types import Err
from wit_world import exports
from wit_world.exports import functions
from wit_world.imports import checkpoints
from wit_world.imports import hubcap_connector_types as types

NUMBERS_PER_EVENT = 19
PLAIN_BYTES = 0
EMITTED, REJECTED = 1, 3
UNIX_EPOCH = datetime.fromtimestamp(0, UTC)
OPTIONS = ("url", "key", "into")
SOURCE_KEYS = {"type", "connection", "description", "consumer_group", "start_position", "options"}

config: dict[str, Any] = {}


@dataclass
class Event:
    """One row of a batch's table. `consume` in wit/world.wit gives the layout."""

    data: bytes
    row: list[int]

    def span(self, column: int) -> bytes:
        start, length = self.row[column : column + 2]
        return self.data[start : start + length]

    def number(self, column: int) -> int:
        return self.row[column] | self.row[column + 1] << 32

    @property
    def sequence_number(self) -> int:
        return self.number(15)

    def body(self) -> dict[str, Any]:
        body = json.loads(self.span(2)) if self.row[14] == PLAIN_BYTES else None
        if not isinstance(body, dict):
            raise ValueError("the body is not a JSON object")
        return body

    def envelope(self, partition_id: str, body: dict[str, Any]) -> bytes:
        enqueued = UNIX_EPOCH + timedelta(milliseconds=self.number(17))
        record = {
            "partitionId": partition_id,
            "sequenceNumber": self.sequence_number,
            "offset": self.span(4).decode(),
            "enqueuedTime": enqueued.isoformat(timespec="milliseconds").replace("+00:00", "Z"),
            "partitionKey": self.span(6).decode() or None,
            "bodyFormat": "json",
            "body": body,
        }
        return json.dumps(record, separators=(",", ":"), allow_nan=False).encode() + b"\n"


def look_up(url: str) -> object:
    """A failure here is not the event's fault, so it is an error, which holds the partition."""
    try:
        status, content = lookup.get(url)
        if status not in (200, 404):
            raise lookup.RequestError(f"the look-up answered {status}")
        return json.loads(content) if status == 200 else None
    except lookup.DeniedError as error:
        raise Err(types.Error_Denied(str(error))) from None
    except (lookup.RequestError, ValueError) as error:
        raise Err(types.Error_Retry(str(error))) from None


def enrich(body: dict[str, Any], options: dict[str, str], find: Callable[[str], object]) -> dict[str, Any]:
    key = str(body.get(options["key"], ""))
    # Dots alone would move up the URL's path, however they are escaped.
    if not key.strip("."):
        raise ValueError(f"the body has no usable {options['key']}")
    return body | {options["into"]: find(options["url"] + quote(key, safe=""))}


def targets(pipeline: dict[str, Any]) -> list[str]:
    to = pipeline.get("to", [])
    return list(dict.fromkeys([to] if isinstance(to, str) else to))


def problems(settings: dict[str, Any]) -> Iterator[functions.Diagnostic]:
    """Refuses what it would otherwise ignore, so that a swap cannot silently drop a filter or a route."""

    def unsupported(*path: str) -> functions.Diagnostic:
        return functions.Diagnostic(list(path), "the enricher does not support this", "remove it")

    for name, pipeline in settings.get("pipelines", {}).items():
        yield from (unsupported("pipelines", name, key) for key in pipeline.keys() - {"source", "to"})
        for target in targets(pipeline):
            destination = settings.get("destinations", {}).get(target, {})
            if destination.get("type") != "file" or destination.get("format", "envelope") != "envelope":
                path = ["pipelines", name, "to"]
                yield functions.Diagnostic(path, f"{target} is not a file of envelopes", "name one")
        source_name = pipeline.get("source", "")
        source = settings.get("functions", {}).get(source_name, {})
        yield from (unsupported("functions", source_name, key) for key in source.keys() - SOURCE_KEYS)
        for option in OPTIONS:
            if not isinstance(source.get("options", {}).get(option), str):
                path = ["functions", source_name, "options"]
                yield functions.Diagnostic(path, f"`{option}` is missing", "add it, as text")


def refuse() -> NoReturn:
    raise Err(types.Error_Invalid("the enricher only runs pipelines"))


class Functions(exports.Functions):
    """The component's exports. componentize-py finds this class by its name."""

    def describe(self) -> functions.Description:
        return functions.Description("enricher", "0.1.0", ["consume"])

    def validate(self, settings: functions.Settings) -> list[functions.Diagnostic]:
        return list(problems(json.loads(settings.json)))

    def configure(self, settings: functions.Settings) -> list[functions.FunctionInfo]:
        if found := self.validate(settings):
            raise Err(found)
        config.update(json.loads(settings.json))
        return []

    def consume(
        self, source: functions.Source, partition_id: str, data: bytes, table: list[int]
    ) -> functions.Shaped:
        if not isinstance(source, functions.Source_Pipeline):
            refuse()
        pipeline = config["pipelines"][source.value]
        options, find = config["functions"][pipeline["source"]]["options"], cache(look_up)
        starts = range(0, len(table), NUMBERS_PER_EVENT)
        events = [Event(data, table[start : start + NUMBERS_PER_EVENT]) for start in starts]

        verdicts, records = bytearray(), bytearray()
        rejections: list[types.Rejection] = []
        ends: list[int] = []
        for index, event in enumerate(events):
            try:
                records += event.envelope(partition_id, enrich(event.body(), options, find))
            except ValueError as error:
                verdicts.append(REJECTED)
                rejections.append(types.Rejection(index, str(error)))
            else:
                verdicts.append(EMITTED)
                ends += [index, len(records)]
        checkpoints.commit(events[-1].sequence_number)
        lanes = [types.Lane(target, bytes(records), ends) for target in targets(pipeline)]
        return functions.Shaped(bytes(verdicts), rejections, lanes, 0)

    def send_event(self, function: str, calls: functions.Calls) -> list[types.Rejection]:
        refuse()

    def send_batch(self, function: str, calls: functions.Calls) -> list[types.Rejection]:
        refuse()

    def get_partitions(self, function: str) -> str:
        refuse()

    def list_consumer_groups(self, function: str) -> str:
        refuse()
