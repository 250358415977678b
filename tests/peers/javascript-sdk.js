// Drives Microsoft's JavaScript SDK. README.md describes the requests.
import { once } from "node:events";
import { createInterface } from "node:readline";
import { EventHubConsumerClient, EventHubProducerClient, earliestEventPosition } from "@azure/event-hubs";
import { BlobCheckpointStore } from "@azure/eventhubs-checkpointstore-blob";
import { ContainerClient } from "@azure/storage-blob";
import { fromJson, toJson } from "./properties.js";

const input = createInterface({ input: process.stdin });
const inputClosed = once(input, "close");
const request = JSON.parse((await once(input, "line"))[0]);
const group = request.consumerGroup ?? EventHubConsumerClient.defaultConsumerGroupName;
const reading = { startPosition: earliestEventPosition, maxBatchSize: 100, skipParsingBodyAsJson: true };

const print = (value) => console.log(JSON.stringify(value));

function printEvent(event, partitionId) {
  const { sequenceNumber, offset, partitionKey, messageId, contentType } = event;
  const [body, properties] = [event.body.toString(), toJson(event.properties)];
  print({ partitionId, sequenceNumber, offset, partitionKey, messageId, contentType, properties, body });
}

async function send() {
  const producer = new EventHubProducerClient(request.connectionString);
  let sent = 0;
  for (const { events, ...routing } of request.batches) {
    const batch = await producer.createBatch(routing);
    for (const event of events) {
      const fits = batch.tryAdd({ ...event, body: Buffer.from(event.body), properties: fromJson(event.properties) });
      if (!fits) throw new Error("the batch is over the link's limit");
    }
    await producer.sendBatch(batch);
    sent += batch.count;
  }
  await producer.close();
  print({ sent });
}

async function read() {
  const consumer = new EventHubConsumerClient(group, request.connectionString);
  const partitions = await consumer.getPartitionIds();
  let left = request.count;
  await new Promise((resolve, reject) => {
    const handlers = {
      async processEvents(events, { partitionId }) {
        events.forEach((event) => printEvent(event, partitionId));
        left -= events.length;
        if (left <= 0) resolve();
      },
      processError: async (error) => reject(error),
    };
    partitions.forEach((id) => consumer.subscribe(id, handlers, reading));
  });
  await consumer.close();
}

async function partitions() {
  const producer = new EventHubProducerClient(request.connectionString);
  for (const id of (await producer.getEventHubProperties()).partitionIds) {
    const found = await producer.getPartitionProperties(id);
    const { isEmpty, beginningSequenceNumber, lastEnqueuedSequenceNumber, lastEnqueuedOffset } = found;
    print({ id, isEmpty, beginningSequenceNumber, lastEnqueuedSequenceNumber, lastEnqueuedOffset });
  }
  await producer.close();
}

async function runProcessor() {
  const store = new BlobCheckpointStore(new ContainerClient(request.storage, request.container));
  const consumer = new EventHubConsumerClient(group, request.connectionString, store, {
    loadBalancingOptions: {
      updateIntervalInMs: request.balanceSecs * 1000,
      partitionOwnershipExpirationIntervalInMs: request.expirySecs * 1000,
    },
  });
  const handlers = {
    async processEvents(events, context) {
      if (events.length === 0) return;
      await context.updateCheckpoint(events.at(-1));
      events.forEach((event) => printEvent(event, context.partitionId));
    },
    // Losing a partition to another processor arrives here, and is routine.
    processError: async (error) => console.error(error.message),
  };
  consumer.subscribe(handlers, reading);
  await inputClosed;
  await consumer.close();
}

await { send, read, partitions, process: runProcessor }[request.op]();
// The SDK leaves timers behind.
process.stdout.write("", () => process.exit());
