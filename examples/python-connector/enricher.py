"""A Hubcap connector that adds the result of an HTTP look-up to each event."""

import json
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any
from urllib.parse import quote

import lookup
from componentize_py_types import Err
from wit_world import exports
from wit_world.exports import consuming, lifecycle
from wit_world.imports import checkpoints
from wit_world.imports import hubcap_connector_types as types

SETTINGS_VERSION = 1
OPTIONS = ("url", "key", "into")
SOURCE_KEYS = {
    "type",
    "connection",
    "description",
    "event_hubs",
    "consumer_group",
    "start_position",
    "options",
}
ABSENT = types.Span(0, 0)

options_by_pipeline: dict[str, dict[str, str]] = {}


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


def read_body(data: bytes, event: consuming.Event) -> dict[str, Any]:
    content = data[event.body.start : event.body.start + event.body.length]
    if event.body_kind == consuming.BodyKind.UNREADABLE:
        raise ValueError(content.decode())
    body = json.loads(content)
    if not isinstance(body, dict):
        raise ValueError("the body is not a JSON object")
    return body


def problems(settings: lifecycle.Settings, functions: dict[str, Any]) -> Iterator[lifecycle.Diagnostic]:
    """Refuses what it would otherwise ignore, so that a swap cannot silently drop a filter or a route."""

    def unsupported(*path: str) -> lifecycle.Diagnostic:
        return lifecycle.Diagnostic(list(path), "the enricher does not support this", "remove it")

    if settings.version != SETTINGS_VERSION:
        yield lifecycle.Diagnostic(
            [], "the enricher does not know this version of the settings", "upgrade it"
        )
    for pipeline in settings.pipelines:
        if pipeline.targets or not pipeline.takes_all:
            message = "the enricher does not support routes, templates, transforms or send functions"
            yield lifecycle.Diagnostic(["pipelines", pipeline.name], message, "use only `to`")
        source = functions.get(pipeline.function, {})
        yield from (unsupported("functions", pipeline.function, key) for key in source.keys() - SOURCE_KEYS)
        for option in OPTIONS:
            if not isinstance(source.get("options", {}).get(option), str):
                path = ["functions", pipeline.function, "options"]
                yield lifecycle.Diagnostic(path, f"`{option}` is missing", "add it, as text")


class Lifecycle(exports.Lifecycle):
    """componentize-py finds each exported interface by the name of its class."""

    def describe(self) -> lifecycle.Description:
        return lifecycle.Description("enricher", "0.2.0", ["consume"])

    def configure(self, settings: lifecycle.Settings) -> lifecycle.Configured:
        functions = {function.name: json.loads(function.json) for function in settings.functions}
        if found := list(problems(settings, functions)):
            raise Err(found)
        options_by_pipeline.update(
            {each.name: functions[each.function]["options"] for each in settings.pipelines}
        )
        return lifecycle.Configured([], [])


class Consuming(exports.Consuming):
    def consume(
        self,
        source: types.Source,
        event_hub: str,
        partition_id: str,
        data: bytes,
        events: list[consuming.Event],
        needs_bodies: bool,
        only_records: list[int],
    ) -> consuming.Shaped:
        if not isinstance(source, types.Source_Pipeline):
            raise Err(types.Error_Invalid("the enricher only runs pipelines"))
        options, find = options_by_pipeline[source.value], cache(look_up)
        shaped, out = consuming.Shaped([], [], b"", [], [], 0, 0), bytearray()
        for index, event in enumerate(events):
            try:
                body = enrich(read_body(data, event), options, find)
                text = json.dumps(body, separators=(",", ":"), allow_nan=False).encode()
            except ValueError as error:
                shaped.verdicts.append(consuming.Verdict.REJECTED)
                shaped.rejections.append(
                    types.Rejection(index, None, None, "it cannot be enriched", str(error))
                )
            else:
                span = types.Span(len(out), len(text))
                out += text
                shaped.verdicts.append(consuming.Verdict.EMITTED)
                shaped.records.append(
                    consuming.ShapedRecord(index, span, ABSENT, 0, consuming.BodyFormat.JSON, True, False)
                )
        checkpoints.commit(events[-1].sequence_number)
        shaped.data = bytes(out)
        return shaped
