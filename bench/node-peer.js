// The benchmark's work, done with Microsoft's JavaScript SDK. README.md lists the commands.
const { createInterface } = require("node:readline");
const sdk = require(require.resolve("@azure/event-hubs", { paths: [`${__dirname}/../tests/peers`] }));

const CONNECTION_STRING = process.env.EVENTHUB_CONNECTION_STRING;
const PREFETCH = 3000;
const BATCH_BYTES = 250_000;

/** Hands over `count` events, or else the whole backlog. */
async function receive(handle, count, singly) {
  const client = new sdk.EventHubConsumerClient("$Default", CONNECTION_STRING);
  const ids = await client.getPartitionIds();
  const ends = count ? [] : await Promise.all(ids.map((id) => client.getPartitionProperties(id)));
  let left = count ?? ends.reduce((sum, end) => sum + end.lastEnqueuedSequenceNumber + 1, 0);
  const options = {
    startPosition: sdk.earliestEventPosition,
    maxBatchSize: singly ? 1 : 1000,
    prefetchCount: PREFETCH,
    skipParsingBodyAsJson: true,
  };
  await new Promise((resolve, reject) => {
    const handlers = {
      async processEvents(events, { partitionId }) {
        handle(partitionId, events);
        left -= events.length;
        if (left <= 0) resolve();
      },
      processError: async (error) => reject(error),
    };
    ids.forEach((id) => client.subscribe(id, handlers, options));
  });
}

function writeEnvelopes(partitionId, events) {
  const lines = events.map(({ sequenceNumber, offset, enqueuedTimeUtc: enqueuedTime, properties, body }) => {
    const text = body.toString();
    JSON.parse(text);
    const head = JSON.stringify({ partitionId, sequenceNumber, offset, enqueuedTime, properties, bodyFormat: "json" });
    return `${head.slice(0, -1)},"body":${text.replaceAll("\n", "")}}\n`;
  });
  process.stdout.write(lines.join(""));
}

async function read() {
  let [count, bytes] = [0, 0];
  await receive((_, events) => {
    count += events.length;
    for (const event of events) bytes += event.body.length;
  });
  console.log(`${count} ${bytes}`);
}

/** Sends one event per line of stdin. `render` gives its key and body. */
async function send(render) {
  const producer = new sdk.EventHubProducerClient(CONNECTION_STRING);
  const batches = new Map();
  for await (const line of createInterface({ input: process.stdin })) {
    const [partitionKey, text] = render(line);
    const event = { body: Buffer.from(text), properties: { plant: "chicago", line: "assembly-4" } };
    const open = batches.get(partitionKey);
    if (open?.tryAdd(event)) continue;
    if (open) await producer.sendBatch(open);
    const maxSizeInBytes = event.body.length < BATCH_BYTES / 3 ? BATCH_BYTES : undefined;
    const batch = await producer.createBatch({ partitionKey, maxSizeInBytes });
    if (!batch.tryAdd(event)) throw new Error("an event fits no batch");
    batches.set(partitionKey, batch);
  }
  for (const batch of batches.values()) await producer.sendBatch(batch);
}

const template = (keyed) => (line) => {
  const { id, machineId, temperature, note } = JSON.parse(line);
  return [keyed ? machineId : undefined, JSON.stringify({ id, machineId, temperature, note })];
};

const commands = {
  consume: (count) => receive(writeEnvelopes, count && Number(count)),
  follow: (count) => receive(writeEnvelopes, Number(count), true),
  read,
  send: () => send((line) => [undefined, line]),
  template: () => send(template(false)),
  "template-keyed": () => send(template(true)),
};
commands[process.argv[2]](process.argv[3]).then(() => process.stdout.write("", () => process.exit()));
