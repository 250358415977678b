// A live sample of records.

import { api, byId, entry, failure } from "./page.js";

const RECORDS = 20;

/** @type {AbortController | null} */
let capturing = null;

export async function toggleCapture() {
  if (capturing) return capturing.abort();
  const { signal } = (capturing = new AbortController());
  const list = byId("captured");
  list.replaceChildren();
  byId("capture").textContent = "Stop";
  try {
    const query = new URLSearchParams({ pipeline: byId("pipeline").value, before: byId("capture-stage").value, maxEvents: `${RECORDS}` });
    for await (const line of lines(await api(`tap?${query}`, { signal }))) list.append(record(line));
  } catch (error) {
    if (!signal.aborted) list.append(failure(error));
  }
  capturing = null;
  byId("capture").textContent = "Capture";
}

/** Shows the line itself, since parsing it would round long numbers. @param {string} line @returns {HTMLElement} */
function record(line) {
  try {
    const { partitionId, sequenceNumber } = JSON.parse(line);
    return entry(`Partition ${partitionId}, event ${sequenceNumber}`, line);
  } catch {
    return entry("Record", line);
  }
}

/** @param {Response} response @returns {AsyncGenerator<string>} */
async function* lines(response) {
  const reader = /** @type {ReadableStream} */ (response.body).pipeThrough(new TextDecoderStream()).getReader();
  let partial = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const whole = (partial + chunk.value).split("\n");
    partial = whole.pop() ?? "";
    yield* whole;
  }
}
