// Charts of events, bytes and lag over the last minutes.

import { byId, element } from "./page.js";

/** @typedef {Record<string, number>} Point */

const SHORTEST_WINDOW_MS = 20_000;

/** @param {number} number @returns {string} */
const compact = (number) => number.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number} number @returns {string} */
function bytes(number) {
  const power = Math.min(3, Math.floor(Math.log10(Math.max(number, 1)) / 3));
  return `${Number((number / 1000 ** power).toPrecision(3))} ${["B", "kB", "MB", "GB"][power]}`;
}

const CHARTS = [
  { id: "events-chart", title: "Events per second", format: compact, isRate: true, series: { read: "eventsIn", delivered: "eventsDone" } },
  { id: "bytes-chart", title: "Bytes per second", format: bytes, isRate: true, series: { in: "bytesIn", out: "bytesOut" } },
  { id: "lag-chart", title: "Lag in events", format: compact, isRate: false, series: { behind: "lagEvents" } },
];

/** @param {Point[]} points */
export function drawCharts(points) {
  const later = points.slice(1);
  const end = points.at(-1)?.time ?? 0;
  const window = Math.max(SHORTEST_WINDOW_MS, end - (later[0]?.time ?? end));
  for (const { id, title, format, isRate, series } of CHARTS) {
    const values = Object.values(series).map((key) =>
      later.map((point, at) => (isRate ? (1000 * (point[key] - points[at][key])) / Math.max(1, point.time - points[at].time) : point[key])),
    );
    const top = roundUp(Math.max(...values.flat(), 1));
    const plot = svg("svg", { class: "plot", viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": title });
    plot.append(svg("path", { class: "grid", d: "M0 0H100M0 50H100M0 100H100" }));
    values.forEach((line, index) => {
      const places = line.map((value, at) => [100 - (100 * (end - later[at].time)) / window, 100 - (100 * value) / top]);
      if (places.length === 0) return;
      const d = `M${places.map((place) => place.map((number) => number.toFixed(2)).join(" ")).join("L")}`;
      plot.append(svg("path", { class: `area series-${index}`, d: `${d}V100H${places[0][0].toFixed(2)}Z` }));
      plot.append(svg("path", { class: `line series-${index}`, d }));
    });
    const figures = Object.keys(series).map((name, index) =>
      element("span", "muted", element("b", `series-${index}`, format(values[index].at(-1) ?? 0)), name),
    );
    byId(id).replaceChildren(
      element("h2", "", title),
      element("div", "figures", ...figures),
      element("div", "axis", format(top)),
      plot,
      element("div", "axis", element("span", "", `${Math.round(window / 1000)} s ago`), element("span", "", "now")),
    );
  }
}

/** To 1, 2 or 5 times a power of ten. @param {number} number @returns {number} */
function roundUp(number) {
  const power = 10 ** Math.floor(Math.log10(number));
  return power * ([1, 2, 5].find((step) => step * power >= number) ?? 10);
}

/** @param {string} tag @param {Record<string, string>} attributes @returns {SVGElement} */
function svg(tag, attributes) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  Object.entries(attributes).forEach(([name, value]) => made.setAttribute(name, value));
  return made;
}
