// What every part of the console shares: the API, and a way to build elements in which text stays text.

/** @typedef {Node | string | null | undefined} Child */

const TOKEN = "hubcap-token";

export class Unauthorized extends Error {}

/** @param {string} token */
export function useToken(token) {
  sessionStorage.setItem(TOKEN, token);
}

/**
 * @param {string} path
 * @param {RequestInit} [options]
 * @returns {Promise<Response>}
 */
export async function api(path, options = {}) {
  const headers = { Authorization: `Bearer ${sessionStorage.getItem(TOKEN) ?? ""}`, "Content-Type": "application/json" };
  const response = await fetch(`api/${path}`, { ...options, headers });
  if (response.status === 401) throw new Unauthorized();
  if (!response.ok) throw new Error(await response.text());
  return response;
}

/** @param {string} path @returns {Promise<any>} */
export async function read(path) {
  return (await api(path)).json();
}

/** @param {string} id @returns {any} */
export function byId(id) {
  return document.getElementById(id);
}

/**
 * @param {string} tag
 * @param {string} className
 * @param {...Child} children
 * @returns {any}
 */
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children.filter((child) => child != null));
  return made;
}

/** A caption above a block of text. @param {string} caption @param {string} [text] @returns {HTMLElement} */
export function entry(caption, text) {
  return element("li", "", element("span", "muted", caption), text == null ? null : element("pre", "", text));
}

/** @param {unknown} error @returns {HTMLElement} */
export function failure(error) {
  return element("li", "failure", error instanceof Error ? error.message : String(error));
}

/** Leaves the page alone when nothing has changed, so that a selection survives. @param {Element} parent @param {Element[]} children */
export function show(parent, children) {
  const isSame = children.length === parent.children.length && children.every((child, at) => child.isEqualNode(parent.children[at]));
  if (!isSame) parent.replaceChildren(...children);
}

/** @param {HTMLSelectElement} select @param {string[]} names */
export function offer(select, names) {
  if (names.join("\n") !== [...select.options].map((option) => option.value).join("\n")) {
    select.replaceChildren(...names.map((name) => new Option(name, name)));
  }
}

/** @param {number | null | undefined} number @returns {string} */
export function count(number) {
  return number == null ? "–" : number.toLocaleString("en", { maximumFractionDigits: number < 10 ? 1 : 0 });
}

/** @param {string} time @returns {string} */
export function clock(time) {
  return new Date(time).toLocaleTimeString("en-GB");
}
