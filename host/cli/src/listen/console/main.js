// Polls the process, and shows its state.

import { toggleCapture } from "./capture.js";
import { drawCharts } from "./charts.js";
import { Unauthorized, api, byId, clock, count, element, entry, failure, offer, read, show, useToken } from "./page.js";
import { buildForm, loadFunctions, preview } from "./tester.js";

const POLL_MS = 1000;

/** What the dead letters and the functions were last loaded for. */
const loaded = { letters: "", functions: "" };

async function refresh() {
  try {
    const [status, history, logs] = await Promise.all(["status", "history", "logs"].map(read));
    byId("sign-in").hidden = true;
    byId("console").hidden = byId("pipeline-choice").hidden = false;
    offer(byId("pipeline"), status.pipelines.map((/** @type {any} */ { id }) => id));
    const pipeline = status.pipelines[byId("pipeline").selectedIndex];
    showHealth(status.healthy ? "Healthy" : "Not healthy", status.healthy, pipeline.error);
    byId("about").textContent = `Hub ${pipeline.eventHub} · group ${pipeline.consumerGroup} · process ${status.pid}`;
    drawCharts(history[pipeline.id] ?? []);
    showPartitions(pipeline);
    showVersions(status.versions);
    show(byId("logs"), logs.reverse().map(logLine));
    // Listing letters costs storage requests, so only the first one and the button do it.
    await onChange("letters", `${pipeline.id} ${pipeline.totals.deadLetters > 0}`, loadLetters);
    await onChange("functions", JSON.stringify([status.pid, status.versions.changes.at(-1)]), loadFunctions);
  } catch (error) {
    const needsToken = error instanceof Unauthorized;
    byId("sign-in").hidden = !needsToken;
    byId("console").hidden ||= needsToken;
    showHealth(needsToken ? "Signed out" : "Not reachable", false, "The process does not answer. This is the last that it said.");
  }
}

/** @param {"letters" | "functions"} part @param {string} state @param {() => Promise<void>} load */
async function onChange(part, state, load) {
  if (loaded[part] === state) return;
  await load();
  loaded[part] = state;
}

/** @param {string} text @param {boolean} isGood @param {string | null} error */
function showHealth(text, isGood, error) {
  Object.assign(byId("health"), { textContent: text, className: `pill ${isGood ? "healthy" : "unhealthy"}` });
  Object.assign(byId("error"), { textContent: error ?? "", hidden: !error });
}

/** @param {any} pipeline */
function showPartitions({ partitions, totals, ownerId }) {
  const { eventsDone, dropped, deadLetters, retries } = totals;
  byId("totals").textContent =
    `Events ${count(eventsDone)} · dropped ${count(dropped)} · dead letters ${count(deadLetters)} · retries ${count(retries)}`;
  const row = (/** @type {any} */ partition) =>
    element(
      "tr",
      "",
      element("td", "", partition.id),
      element("td", "", element("span", `pill ${partition.state}`, partition.state)),
      element("td", "", partition.owner === ownerId ? "This process" : (partition.owner ?? "–")),
      ...["eventsPerSecond", "lagEvents", "lagSeconds", "checkpoint"].map((key) => element("td", "number", count(partition[key]))),
      element("td", "", partition.lastError ?? "–"),
    );
  show(byId("partitions"), partitions.map(row));
}

/** @param {any} versions */
function showVersions({ current, previous, changes }) {
  const describe = (/** @type {string} */ role, /** @type {any} */ version) => [
    element("dt", "", role),
    element("dd", "", ...(version ? [`${version.name} ${version.version} `, element("code", "muted", version.digest.slice(0, 12))] : ["–"])),
  ];
  show(byId("versions"), [...describe("Running", current), ...describe("Previous", previous)]);
  show(byId("changes"), changes.reverse().map((/** @type {any} */ change) => entry(`${clock(change.time)} · ${change.digest.slice(0, 12)} · ${change.note}`)));
  byId("rollback").disabled = !previous;
}

/** @param {any} line @returns {HTMLElement} */
function logLine({ timestamp, level, message, ...fields }) {
  const details = Object.entries(fields).map(([name, value]) => `${name}=${value}`).join(" ");
  return element("li", "", element("span", "muted", clock(timestamp)), element("span", level, level), element("span", "", message), element("span", "muted", details));
}

async function loadLetters() {
  const letter = (/** @type {any} */ { partitionId, sequenceNumber, reason, body, bodyBase64 }) =>
    entry(`Partition ${partitionId}, event ${sequenceNumber}: ${reason}`, body ?? `base64: ${bodyBase64}`);
  const letters = await read(`dead-letters?${new URLSearchParams({ pipeline: byId("pipeline").value })}`).then(
    (found) => found.map(letter),
    (error) => [failure(error)],
  );
  show(byId("letters"), letters);
}

async function rollBack() {
  if (!confirm("Go back to the previous version?")) return;
  await api("rollback", { method: "POST" }).catch((error) => alert(error.message));
  await refresh();
}

/** Moves the token out of the address, so that it is in no history entry or screenshot. */
function takeTokenFromLink() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!token) return;
  useToken(token);
  history.replaceState(null, "", location.pathname);
}

byId("sign-in").addEventListener("submit", (/** @type {Event} */ event) => {
  event.preventDefault();
  useToken(byId("token").value.trim());
  refresh();
});
byId("pipeline").addEventListener("change", refresh);
byId("capture").addEventListener("click", toggleCapture);
byId("function").addEventListener("change", buildForm);
byId("parameters").addEventListener("input", preview);
byId("parameters").addEventListener("submit", (/** @type {Event} */ event) => event.preventDefault());
byId("rollback").addEventListener("click", rollBack);
byId("refresh-letters").addEventListener("click", loadLetters);
addEventListener("hashchange", takeTokenFromLink);

takeTokenFromLink();
for (;;) {
  await refresh();
  await new Promise((resolve) => setTimeout(resolve, POLL_MS));
}
