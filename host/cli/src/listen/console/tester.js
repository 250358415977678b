// A form made from a function's parameters, and the event that it would send.

import { api, byId, element, entry, failure, offer, read } from "./page.js";

/** @typedef {{name: string, type: string | null, required: boolean, default: string | null, description: string | null}} Parameter */

/** @type {{name: string, parameters: Parameter[]}[]} */
let functions = [];
let latestPreview = 0;

export async function loadFunctions() {
  const found = await read("functions");
  if (JSON.stringify(found) === JSON.stringify(functions) && found.length > 0) return;
  functions = found;
  offer(byId("function"), functions.map(({ name }) => name));
  byId("function").hidden = functions.length === 0;
  await buildForm();
}

export async function buildForm() {
  const chosen = functions.find(({ name }) => name === byId("function").value);
  const fields = chosen?.parameters.map(field) ?? [];
  const none = chosen && fields.length === 0 ? [element("span", "muted", "It takes no parameters.")] : [];
  byId("parameters").replaceChildren(...fields, ...none);
  if (chosen) await preview();
}

/** @param {Parameter} parameter @returns {HTMLElement} */
function field(parameter) {
  const isFlag = parameter.type === "boolean";
  const input = isFlag ? element("select", "", new Option(""), new Option("true"), new Option("false")) : element("input", "");
  Object.assign(input, { name: parameter.name, required: parameter.required, placeholder: parameter.default ?? "" });
  const kind = [parameter.type, parameter.required ? null : "optional"].filter(Boolean).join(", ");
  const caption = element("span", "", element("b", "", parameter.name), " ", element("span", "muted", kind));
  return element("label", "", caption, input, parameter.description && element("span", "muted", parameter.description));
}

export async function preview() {
  const turn = ++latestPreview;
  const form = byId("parameters");
  const given = [...new FormData(form)].filter(([, value]) => value !== "");
  let shown = [entry("Fill in the parameters to see the event. Nothing is sent.")];
  if (given.length > 0 || form.checkValidity()) {
    const body = JSON.stringify({ function: byId("function").value, parameters: Object.fromEntries(given) });
    shown = await api("preview", { method: "POST", body })
      .then(async (response) => (await response.text()).split("\n").filter(Boolean).map(event))
      .catch((error) => [failure(error)]);
  }
  if (turn === latestPreview) byId("preview").replaceChildren(...shown);
}

/** @param {string} line @returns {HTMLElement} */
function event(line) {
  const { body, bodyBase64, ...metadata } = JSON.parse(line);
  const present = Object.entries(metadata).filter(([, value]) => value !== null);
  return entry(present.map(([name, value]) => `${name} ${JSON.stringify(value)}`).join(" · "), body ?? `base64: ${bodyBase64}`);
}
