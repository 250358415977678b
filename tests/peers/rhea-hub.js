// A small Event Hubs server on rhea. README.md describes its options and requests.
import { createHash, createHmac } from "node:crypto";
import { createInterface } from "node:readline";
import rhea from "rhea";
import { fromJson } from "./properties.js";
import { DATA, Partition, Refusal, partitionKey, sections } from "./rhea-log.js";

const { types } = rhea;
const [HUB, KEY_NAME, KEY] = ["readings", "rhea", "cmhlYS1odWIta2V5"];
const BATCH_FORMAT = 0x80013700;
const NODES = ["$cbs", "$management"];

const defaults = { partitions: 2, maxMessageSize: 1 << 20, maxFrameSize: 65536, firstChannel: 0, firstHandle: 0 };
const options = { ...defaults, ...JSON.parse(process.argv[2] ?? "{}") };
const partitions = Array.from({ length: options.partitions }, (_, id) => new Partition(String(id)));
const stats = { delivered: 0, settled: 0, batches: 0, mostFramesSent: 0, mostFramesReceived: 0, errors: [] };
const createdAt = new Date();
let turn = 0;

// rhea hands over a plain message decoded, which loses the widths of its numbers.
const decode = rhea.message.decode;
rhea.message.decode = (bytes) => Object.assign(decode(bytes), { bytes });

/** The lower-case path of an address in any of the forms that clients use. */
const pathOf = (address) => address.toLowerCase().replace(/^(\w+:\/\/[^/]*)?\/?|\/$/g, "");
const covers = (scope, path) => scope === "" || `${path}/`.startsWith(`${scope}/`);

function checkToken(token, path) {
  const pairs = String(token).replace(/^SharedAccessSignature /, "").split("&");
  const { sr = "", sig = "", se, skn } = Object.fromEntries(pairs.map((pair) => pair.split("=")));
  const signature = createHmac("sha256", KEY).update(`${sr}\n${se}`).digest("base64");
  const isSigned = skn === KEY_NAME && decodeURIComponent(sig) === signature;
  if (!isSigned || !(se * 1000 > Date.now()) || !covers(pathOf(decodeURIComponent(sr)), path)) {
    throw new Refusal(401, "com.microsoft:auth-failed", "InvalidSignature: The token has an invalid signature.");
  }
}

function checkHub(name) {
  if (name === HUB) return;
  throw new Refusal(404, "amqp:not-found", `The messaging entity '${name}' could not be found.`);
}

function partition(id) {
  const found = partitions.find((candidate) => candidate.id === id);
  if (!found) throw new Refusal(400, "com.microsoft:argument-out-of-range", `There is no partition ${id}.`);
  return found;
}

/** Runs `action`, and gives a refusal to `refuse`. */
function attempt(action, refuse) {
  try {
    action();
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    refuse({ condition: error.condition, description: error.description }, error.status);
  }
}

function putToken(connection, { body, application_properties: { operation, type, name } }) {
  if (operation !== "put-token" || type !== "servicebus.windows.net:sastoken" || typeof body !== "string") {
    throw new Refusal(400, "amqp:not-allowed", "Not a put-token request.");
  }
  checkToken(body, pathOf(name));
  connection.audiences.push(pathOf(name));
  return [202];
}

function readProperties(_connection, { application_properties: request, body }) {
  // Microsoft's mock hub reads a member of the body.
  if (body == null) throw new Refusal(400, "amqp:not-allowed", "The request has no body.");
  const { operation, type, name } = request;
  if (operation !== "READ") throw new Refusal(400, "amqp:not-allowed", `Unknown operation ${operation}.`);
  checkToken(request.security_token, `${name.toLowerCase()}/$management`);
  checkHub(name);
  if (type === "com.microsoft:partition") return [200, { name, type, ...partition(request.partition).properties() }];
  const ids = types.wrap_array(partitions.map(({ id }) => id), 0xa1);
  const count = types.wrap_int(partitions.length);
  return [200, { name, type, created_at: createdAt, partition_count: count, partition_ids: ids }];
}

function answer(node, { connection, session, message, delivery }) {
  const replyTo = message.reply_to;
  const link =
    connection.find_sender((sender) => replyTo && (sender.target?.address === replyTo || sender.name === replyTo)) ??
    session.find_sender((sender) => sender.source?.address === node);
  const [id] = sections(message.bytes).find(({ code }) => code === 0x73).value.value;
  const reply = (status, properties, body) => {
    const application_properties = { "status-code": types.wrap_int(status), ...properties };
    // Waits for rhea to write the link's attach, which it would otherwise put after this transfer.
    setImmediate(() => link.send({ correlation_id: id, application_properties, body }));
  };
  delivery.accept();
  attempt(
    () => {
      const [status, body] = (node === "$cbs" ? putToken : readProperties)(connection, message);
      reply(status, { "status-description": "OK" }, body);
    },
    ({ condition, description }, status) =>
      reply(status, { "status-description": description, "error-condition": types.wrap_symbol(condition) }),
  );
}

function store(target, { message, delivery, format }) {
  const bytes = format ? message : message.bytes;
  if (bytes.length > options.maxMessageSize) {
    const description = `The message is ${bytes.length} bytes, over the limit of ${options.maxMessageSize}.`;
    return delivery.reject({ condition: "amqp:link:message-size-exceeded", description });
  }
  if (format && format !== BATCH_FORMAT) return delivery.reject({ condition: "amqp:not-implemented" });
  const envelope = sections(bytes);
  const key = partitionKey(envelope);
  const slot = key === undefined ? turn++ : createHash("sha256").update(key).digest().readUInt32BE();
  const events = format
    ? envelope.filter(({ code }) => code === DATA).map(({ value }) => sections(value.value))
    : [envelope];
  events.forEach((event) => (target ?? partitions[slot % partitions.length]).append(event));
  if (format) stats.batches++;
  delivery.accept();
}

/** Checks a link's address against `shape` and the connection's tokens, and returns the partition it names. */
function resolve(link, address, shape) {
  const path = pathOf(address);
  if (!link.connection.audiences.some((audience) => covers(audience, path))) {
    throw new Refusal(401, "amqp:unauthorized-access", `No token covers ${address}.`);
  }
  const [, hub = path, id] = shape.exec(path) ?? [];
  checkHub(hub);
  return id && partition(id);
}

function accept(link) {
  link.local.attach.source = link.source?.described();
  link.local.attach.target = link.target?.described();
}

function openReceiver({ receiver }) {
  const { address } = receiver.target;
  if (NODES.includes(address)) {
    receiver.on("message", (context) => answer(address, context));
  } else {
    const target = resolve(receiver, address, /^([^/]+)(?:\/partitions\/([^/]+))?$/);
    receiver.local.attach.max_message_size = options.maxMessageSize;
    receiver.on("message", (context) => store(target, context));
  }
  accept(receiver);
}

function openSender({ sender, session }) {
  const { address, filter } = sender.source;
  const isNode = NODES.includes(address);
  sender.local.attach.snd_settle_mode = options.unsettled && !isNode ? 0 : 1;
  if (isNode) return accept(sender);

  const source = resolve(sender, address, /^([^/]+)\/consumergroups\/[^/]+\/partitions\/([^/]+)$/);
  const first = source.seek(filter?.["apache.org:selector-filter:string"]?.value);
  let next = first;
  function pump() {
    // rhea spends credit when it writes a delivery, not when it queues one.
    const hasCredit = () => sender.credit > next - first - sender.delivery_count;
    while (sender.is_open() && sender.sendable() && hasCredit() && next < source.events.length) {
      const delivery = sender.send(source.encode(next++), undefined, 0);
      stats.delivered++;
      stats.mostFramesSent = Math.max(stats.mostFramesSent, delivery.data.length);
    }
  }
  const pumpSoon = () => setImmediate(pump);
  if (options.transferSize) session.outgoing.compute_max_payload = () => options.transferSize;
  source.on("append", pumpSoon);
  sender.on("sendable", pumpSoon);
  sender.on("settled", () => stats.settled++);
  sender.on("sender_close", () => {
    source.off("append", pumpSoon);
    sender.credit = 0;
  });
  accept(sender);
}

/** Makes rhea, which takes the lowest free number, skip the first `count` while `create` runs. */
function skipping(count, taken, create) {
  for (let i = 0; i < count; i++) taken[i] = true;
  const created = create();
  for (let i = 0; i < count; i++) delete taken[i];
  return created;
}

function openConnection({ connection }) {
  const createSession = connection.create_session.bind(connection);
  connection.audiences = [];
  connection.create_session = () => skipping(options.firstChannel, connection.local_channel_map, createSession);
}

function openSession({ session, connection }) {
  const createLink = session.create_link.bind(session);
  session.create_link = (...args) => skipping(options.firstHandle, session.local.handles, () => createLink(...args));

  const onTransfer = session.on_transfer.bind(session);
  let frames = 0;
  session.on_transfer = (frame) => {
    if (frame.size > options.maxFrameSize) {
      stats.errors.push(`a frame of ${frame.size} bytes`);
      return connection.close({ condition: "amqp:connection:framing-error" });
    }
    stats.mostFramesReceived = Math.max(stats.mostFramesReceived, ++frames);
    if (!frame.performative.more) frames = 0;
    onTransfer(frame);
  };
}

// A refused link is attached with no source and no target, then detached with the reason.
const orRefuse = (open) => (context) =>
  attempt(() => open(context), (error) => (context.sender ?? context.receiver).close(error));

const container = rhea.create_container({ autoaccept: false });
container.on("connection_open", openConnection);
container.on("session_open", openSession);
container.on("receiver_open", orRefuse(openReceiver));
container.on("sender_open", orRefuse(openSender));
container.on("disconnected", () => {});
for (const name of ["error", "protocol_error"]) {
  container.on(name, (error) => {
    console.error(error);
    stats.errors.push(String(error));
  });
}

const server = container.listen({ host: "127.0.0.1", port: 0, max_frame_size: options.maxFrameSize, tcp_no_delay: true });
server.on("listening", () => {
  const endpoint = `sb://127.0.0.1:${server.address().port}/`;
  const key = `SharedAccessKeyName=${KEY_NAME};SharedAccessKey=${KEY}`;
  console.log(`Endpoint=${endpoint};${key};EntityPath=${HUB};UseDevelopmentEmulator=true`);
});

const requests = {
  put({ partitionId, events }) {
    for (const event of events) {
      const bytes = rhea.message.encode({
        message_annotations: event.partitionKey && { "x-opt-partition-key": event.partitionKey },
        application_properties: fromJson(event.properties),
        body: rhea.message.data_section(Buffer.from(event.body)),
      });
      partition(partitionId).append(sections(bytes));
    }
    return { stored: events.length };
  },
  events: () => partitions.flatMap((each) => each.list()),
  stats: () => stats,
};
for await (const line of createInterface({ input: process.stdin })) {
  const request = JSON.parse(line);
  console.log(JSON.stringify(requests[request.op](request)));
}
process.exit();
