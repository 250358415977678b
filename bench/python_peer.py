"""The benchmark's work, done with Microsoft's Python SDK. README.md lists the commands."""

import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from threading import Event, Lock, Thread

from azure.eventhub import (
    EventData,
    EventDataBatch,
    EventHubConsumerClient,
    EventHubProducerClient,
    PartitionContext,
)

CONNECTION_STRING = os.environ["EVENTHUB_CONNECTION_STRING"]
PREFETCH = 3000
BATCH_BYTES = 250_000
COMPACT = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False)


def body_of(event: EventData) -> bytes:
    return b"".join(event.raw_amqp_message.body)


def receive(
    handle: Callable[[str, list[EventData]], None], count: int | None = None, singly: bool = False
) -> None:
    """Hands over `count` events, or else the whole backlog."""
    client = EventHubConsumerClient.from_connection_string(CONNECTION_STRING, "$Default")
    ends = (client.get_partition_properties(each) for each in client.get_partition_ids()) if not count else ()
    left = count or sum(end["last_enqueued_sequence_number"] + 1 for end in ends)
    lock, done = Lock(), Event()

    def on_batch(context: PartitionContext, events: list[EventData]) -> None:
        nonlocal left
        with lock:
            handle(context.partition_id, events)
            left -= len(events)
            if left <= 0:
                done.set()

    options = {"starting_position": "-1", "prefetch": PREFETCH, "max_batch_size": 1 if singly else 300}
    Thread(target=client.receive_batch, args=[on_batch], kwargs=options, daemon=True).start()
    done.wait()


def write_envelopes(partition: str, events: list[EventData]) -> None:
    for event in events:
        body = body_of(event)
        json.loads(body)
        assert event.enqueued_time
        head = {
            "partitionId": partition,
            "sequenceNumber": event.sequence_number,
            "offset": event.offset,
            "enqueuedTime": event.enqueued_time.isoformat(timespec="milliseconds").replace("+00:00", "Z"),
            "properties": {os.fsdecode(name): value.decode() for name, value in event.properties.items()},
            "bodyFormat": "json",
        }
        sys.stdout.buffer.write(
            b'%s,"body":%s}\n' % (COMPACT.encode(head)[:-1].encode(), body.replace(b"\n", b""))
        )
    sys.stdout.buffer.flush()


def read() -> None:
    totals = [0, 0]

    def add(_: str, events: list[EventData]) -> None:
        totals[0] += len(events)
        totals[1] += sum(len(body_of(event)) for event in events)

    receive(add)
    print(*totals)


def send(events: Iterable[tuple[str | None, bytes]]) -> None:
    batches: dict[str | None, EventDataBatch] = {}
    with EventHubProducerClient.from_connection_string(CONNECTION_STRING) as producer:
        for key, body in events:
            event = EventData(body)
            event.properties = {"plant": "chicago", "line": "assembly-4"}
            if key in batches:
                try:
                    batches[key].add(event)
                    continue
                except ValueError:
                    producer.send_batch(batches[key])
            limit = BATCH_BYTES if len(body) < BATCH_BYTES / 3 else None
            batches[key] = producer.create_batch(partition_key=key, max_size_in_bytes=limit)
            batches[key].add(event)
        for batch in batches.values():
            producer.send_batch(batch)


def rendered(keyed: bool) -> Iterator[tuple[str | None, bytes]]:
    for parameters in map(json.loads, sys.stdin.buffer):
        body = {name: parameters[name] for name in ("id", "machineId", "temperature", "note")}
        yield body["machineId"] if keyed else None, COMPACT.encode(body).encode()


def main() -> None:
    match sys.argv[1:]:
        case ["consume"]:
            receive(write_envelopes)
        case ["consume" | "follow" as work, count]:
            receive(write_envelopes, int(count), singly=work == "follow")
        case ["read"]:
            read()
        case ["send"]:
            send((None, line.rstrip()) for line in sys.stdin.buffer)
        case ["template" | "template-keyed" as work]:
            send(rendered(keyed=work == "template-keyed"))
        case _:
            sys.exit("unknown command")
    # The SDK's receiving threads would hold the process open.
    sys.stdout.flush()
    os._exit(0)


if __name__ == "__main__":
    main()
