// The partitions of the rhea hub: what is stored, and how it is written out again.
import { EventEmitter } from "node:events";
import rhea from "rhea";

const { types } = rhea;
const [HEADER, ANNOTATIONS, PROPERTIES, APPLICATION_PROPERTIES] = [0x70, 0x72, 0x73, 0x74];
export const DATA = 0x75;

/** An error that the client is told about, with its HTTP-style status for request nodes. */
export class Refusal extends Error {
  constructor(status, condition, description) {
    super(description);
    Object.assign(this, { status, condition, description });
  }
}

/** The sections of an encoded message, each with its code, typed value and bytes. */
export function sections(bytes) {
  const [reader, found] = [new types.Reader(bytes), []];
  while (reader.remaining()) {
    const start = reader.position;
    const value = reader.read();
    found.push({ code: value.descriptor.value, value, bytes: bytes.subarray(start, reader.position) });
  }
  return found;
}

function entries(message, code) {
  const items = message.find((section) => section.code === code)?.value.value ?? [];
  return Object.fromEntries(items.flatMap((key, i) => (i % 2 ? [] : [[key.value, items[i + 1]]])));
}

export const partitionKey = (message) => entries(message, ANNOTATIONS)["x-opt-partition-key"]?.value;

/** `[type, value]`, where all the encodings of a type have one name. */
function describe({ type, value }) {
  const name = type.name.toLowerCase().replace(/^small|(0|8|32)$/g, "");
  const names = { str: "string", sym: "symbol", vbin: "binary", true: "boolean", false: "boolean" };
  const shown = Buffer.isBuffer(value) ? value.toString("hex") : value instanceof Date ? value.getTime() : value;
  return [names[name] ?? name, names[name] === "boolean" ? Boolean(value) : shown];
}

export class Partition extends EventEmitter {
  events = [];
  #size = 0;

  constructor(id) {
    super();
    this.id = id;
  }

  append(message) {
    this.events.push({ message, sequence: this.events.length, offset: this.#size, time: Date.now() });
    this.#size += message.reduce((sum, section) => sum + section.bytes.length, 1);
    this.emit("append");
  }

  /** The index of the first event that a selector admits. */
  seek(selector = "amqp.annotation.x-opt-offset > '-1'") {
    const parts = /^amqp\.annotation\.x-opt-(offset|sequence-number|enqueued-time) *(>=?) *'(@latest|-?\d+)'$/;
    const [, name, operator, text] = parts.exec(selector) ?? [];
    if (!name) throw new Refusal(400, "amqp:not-allowed", `Cannot read the selector ${selector}`);
    if (text === "@latest") return this.events.length;
    const field = { offset: "offset", "sequence-number": "sequence", "enqueued-time": "time" }[name];
    const [bound, last] = [Number(text), this.events.at(-1)?.[field] ?? -1];
    if (field !== "time" && bound > last) {
      const what = name.replace("-", " ");
      const description = `The supplied ${what} '${text}' is invalid. The last ${what} in the system is '${last}'`;
      throw new Refusal(400, "com.microsoft:argument-error", description);
    }
    const index = this.events.findIndex((event) => event[field] >= bound + (operator === ">" ? 1 : 0));
    return index < 0 ? this.events.length : index;
  }

  /** The event as it is delivered: the sender's own bytes under the hub's annotations. */
  encode(index) {
    const { message, sequence, offset, time } = this.events[index];
    const annotations = types.wrap_symbolic_map({
      ...entries(message, ANNOTATIONS),
      "x-opt-enqueued-time": new Date(time),
      "x-opt-offset": String(offset),
      "x-opt-sequence-number": types.wrap_long(sequence),
    });
    const writer = new types.Writer();
    writer.write(types.described(types.wrap_ulong(ANNOTATIONS), annotations));
    const kept = (wanted) => message.filter(({ code }) => wanted(code)).map(({ bytes }) => bytes);
    return Buffer.concat([...kept((code) => code === HEADER), writer.toBuffer(), ...kept((code) => code >= PROPERTIES)]);
  }

  /** The body of a `$management` reply. */
  properties() {
    const last = this.events.at(-1);
    return {
      partition: this.id,
      begin_sequence_number: types.wrap_long(last ? 0 : -1),
      last_enqueued_sequence_number: types.wrap_long(last?.sequence ?? -1),
      begin_sequence_number_epoch: types.wrap_int(-1),
      last_enqueued_sequence_number_epoch: types.wrap_int(-1),
      last_enqueued_offset: String(last?.offset ?? -1),
      last_enqueued_time_utc: new Date(last?.time ?? -62135596800000),
      is_partition_empty: !last,
    };
  }

  list() {
    return this.events.map(({ message, sequence }) => ({
      partitionId: this.id,
      sequenceNumber: sequence,
      partitionKey: partitionKey(message),
      properties: Object.fromEntries(
        Object.entries(entries(message, APPLICATION_PROPERTIES)).map(([name, value]) => [name, describe(value)]),
      ),
      body: Buffer.concat(message.filter(({ code }) => code === DATA).map(({ value }) => value.value)).toString(),
    }));
  }
}
