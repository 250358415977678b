"""Drives Microsoft's Python SDK. README.md describes the requests."""

import json
import sys
import threading
import uuid

from azure.eventhub import EventData, EventHubConsumerClient, EventHubProducerClient
from azure.eventhub.extensions.checkpointstoreblob import BlobCheckpointStore

TYPED = {
    "long": lambda number: {"TYPE": "LONG", "VALUE": number},
    "timestamp": lambda milliseconds: {"TYPE": "TIMESTAMP", "VALUE": milliseconds},
    "uuid": uuid.UUID,
    "hex": bytes.fromhex,
}
PRINTING = threading.Lock()


def from_json(value):
    # The SDK writes a plain integer in 32 bits, or fails.
    if isinstance(value, int) and abs(value) >= 1 << 31:
        return TYPED["long"](value)
    if not isinstance(value, dict):
        return value
    [(kind, content)] = value.items()
    return TYPED[kind](content)


def to_json(value):
    if isinstance(value, uuid.UUID):
        return {"uuid": str(value)}
    if not isinstance(value, bytes):
        return value
    try:
        return value.decode()
    except UnicodeDecodeError:
        return {"hex": value.hex()}


def emit(value):
    with PRINTING:
        print(json.dumps(value), flush=True)


def emit_event(event, partition_id):
    members = {
        "partitionId": partition_id,
        "sequenceNumber": event.sequence_number,
        "offset": event.offset,
        "partitionKey": to_json(event.partition_key),
        "messageId": event.message_id,
        "contentType": event.content_type,
        "properties": {name.decode(): to_json(value) for name, value in (event.properties or {}).items()},
        "body": b"".join(event.body).decode(),
    }
    emit({name: value for name, value in members.items() if value is not None})


def send(request):
    with EventHubProducerClient.from_connection_string(request["connectionString"]) as producer:
        for wanted in request["batches"]:
            batch = producer.create_batch(
                partition_key=wanted.get("partitionKey"), partition_id=wanted.get("partitionId")
            )
            for fields in wanted["events"]:
                event = EventData(fields["body"])
                event.properties = {k: from_json(v) for k, v in fields.get("properties", {}).items()}
                event.message_id = fields.get("messageId")
                event.content_type = fields.get("contentType")
                batch.add(event)
            producer.send_batch(batch)
    emit({"sent": sum(len(batch["events"]) for batch in request["batches"])})


def partitions(request):
    with EventHubProducerClient.from_connection_string(request["connectionString"]) as producer:
        for partition_id in producer.get_eventhub_properties()["partition_ids"]:
            found = producer.get_partition_properties(partition_id)
            emit(
                {
                    "id": found["id"],
                    "isEmpty": found["is_empty"],
                    "beginningSequenceNumber": found["beginning_sequence_number"],
                    "lastEnqueuedSequenceNumber": found["last_enqueued_sequence_number"],
                    "lastEnqueuedOffset": found["last_enqueued_offset"],
                }
            )


def consume(request, on_batch, wait, **options):
    """Feeds `on_batch` from every partition until `wait` returns."""
    group = request.get("consumerGroup", "$Default")
    consumer = EventHubConsumerClient.from_connection_string(request["connectionString"], group, **options)
    settings = {"starting_position": "-1", "on_error": lambda _, error: print(error, file=sys.stderr)}
    thread = threading.Thread(target=consumer.receive_batch, args=[on_batch], kwargs=settings, daemon=True)
    thread.start()
    wait()
    consumer.close()
    thread.join()


def read(request):
    arrived = threading.Semaphore(0)

    def on_batch(context, events):
        for event in events:
            emit_event(event, context.partition_id)
            arrived.release()

    def wait():
        for _ in range(request["count"]):
            arrived.acquire()

    consume(request, on_batch, wait, load_balancing_interval=1)


class StoreWithoutPort:
    """Names blobs as the SDK does in Azure. With an emulator it would put the hub's port in them."""

    def __init__(self, store):
        self.store = store

    @staticmethod
    def host(namespace):
        return namespace.partition(":")[0]

    def rename(self, record):
        return record | {"fully_qualified_namespace": self.host(record["fully_qualified_namespace"])}

    def list_ownership(self, namespace, hub, group):
        return self.store.list_ownership(self.host(namespace), hub, group)

    def list_checkpoints(self, namespace, hub, group):
        return self.store.list_checkpoints(self.host(namespace), hub, group)

    def claim_ownership(self, records):
        return self.store.claim_ownership([self.rename(record) for record in records])

    def update_checkpoint(self, record):
        return self.store.update_checkpoint(self.rename(record))


def process(request):
    def on_batch(context, events):
        context.update_checkpoint(events[-1])
        for event in events:
            emit_event(event, context.partition_id)

    store = BlobCheckpointStore.from_connection_string(request["storage"], request["container"])
    consume(
        request,
        on_batch,
        sys.stdin.read,
        checkpoint_store=StoreWithoutPort(store),
        load_balancing_interval=request["balanceSecs"],
        partition_ownership_expiration_interval=request["expirySecs"],
    )


if __name__ == "__main__":
    asked = json.loads(sys.stdin.readline())
    {"send": send, "read": read, "partitions": partitions, "process": process}[asked["op"]](asked)
