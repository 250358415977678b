"""A run counts only if its output passes one of these."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from .data import PROPERTIES, Dataset

# A microsecond, and the rounding of a double that holds Unix seconds.
TIME_TOLERANCE_SECS = 1.25e-6


class BenchError(Exception):
    """A client failed, or did other work than was asked."""


def require(condition: bool, problem: str) -> None:
    if not condition:
        raise BenchError(problem)


def lines(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from file


def each_once(numbers: Iterable[int], wanted: Iterable[int]) -> None:
    found, expected = sorted(numbers), list(wanted)
    require(found == expected, f"{len(found)} events, {len(set(found))} distinct; expected {len(expected)}")


def envelopes(output: Iterable[bytes], data: Dataset) -> None:
    """Every event is there once with its body and properties, in order per partition and per key."""
    next_sequence: dict[str, int] = {}
    last_of_key: dict[str, tuple[str, int]] = {}
    numbers = []
    for line in output:
        head, number = _envelope(line, data)
        partition, key = head["partitionId"], head.get("partitionKey")
        if head["sequenceNumber"] != next_sequence.get(partition, 0):
            raise BenchError(f"out of order: {head}")
        next_sequence[partition] = head["sequenceNumber"] + 1
        if key != (data.machine(number) if data.keys else None):
            raise BenchError(f"event {number} has the key {key}")
        if key:
            home, last = last_of_key.get(key, (partition, -1))
            require(home == partition and last < number, f"{key} moved or is out of order")
            last_of_key[key] = (partition, number)
        numbers.append(number)
    each_once(numbers, range(data.count))


def _envelope(line: bytes, data: Dataset) -> tuple[dict[str, Any], int]:
    """Parses the body only when its bytes differ from those sent, which keeps checking quick."""
    start, _, rest = line.partition(b',"body":')
    head, body = json.loads(start + b"}"), rest.removesuffix(b"}\n")
    number = int(body[body.index(b":") + 1 : body.index(b",")])
    sent = data.body(number)
    if body != sent and json.loads(body) != json.loads(sent):
        raise BenchError(f"the body of event {number} changed: {body[:200]!r}")
    is_whole = head["offset"] and head["enqueuedTime"].endswith("Z") and head["bodyFormat"] == "json"
    if not is_whole or head["properties"] != PROPERTIES:
        raise BenchError(f"wrong metadata: {head}")
    return head, number


def records(found: Iterable[dict[str, Any]], expected: Iterable[dict[str, Any]]) -> None:
    """Each expected record arrived once, with at least its own members."""
    wanted = {record["id"]: record for record in expected}
    numbers = []
    for record in found:
        numbers.append(int(record["id"]))
        if not wanted.get(numbers[-1], {}).items() <= record.items():
            raise BenchError(f"a record changed: {record}")
    each_once(numbers, wanted)


def shaped(found: Iterable[dict[str, Any]], expected: Iterable[dict[str, Any]], key: str) -> None:
    """Each expected record arrived once, with a `_time` and nothing more. `key` tells records apart."""
    wanted = {record[key]: record for record in expected}
    for record in found:
        if (model := wanted.pop(record.get(key), None)) is None:
            raise BenchError(f"a record is repeated or not wanted: {record}")
        time = record.get("_time")
        is_timed = (
            isinstance(time, int | float) and abs(time - model.get("_time", time)) < TIME_TOLERANCE_SECS
        )
        if not is_timed or record != model | {"_time": time}:
            raise BenchError(f"got {record}; expected {model}")
    require(not wanted, f"{len(wanted)} records are missing")


def totals(output: Path, data: Dataset) -> None:
    found, expected = output.read_text().split(), [str(data.count), str(sum(map(len, data.bodies())))]
    require(found == expected, f"read {found} events and bytes; expected {expected}")
