"use strict";
// The data, what is selected, and ways to make elements. Strings only ever become text nodes.

const data = JSON.parse(document.getElementById("data").textContent);

const state = {
  kernel: data.kernels[0],
  origins: new Set(), // numbers in data.origins
  position: 0, // the string of a place in a Triton kernel, which is finer than an origin
  onlySelected: false,
};

/** Called after each selection, with whatever made it. The page keeps these up to date. */
const selectionListeners = [];

function select(origins, { position = 0, from = null } = {}) {
  state.origins = new Set(origins);
  state.position = position;
  for (const listener of selectionListeners) listener(from);
}

/** For each of data.originSets, whether it holds a selected origin. */
function selectedSets() {
  return data.originSets.map((set) => set.some((origin) => state.origins.has(origin)));
}

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else element.setAttribute(name, value);
  }
  for (const child of children.flat()) if (child) element.append(child);
  return element;
}

function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

const faint = (text) => html("span", { class: "faint" }, text);
const card = (title, ...body) => html("section", { class: "card" }, html("h2", {}, title), ...body);
const number = (count) => count.toLocaleString("en-US");
const largest = (values, least = 0) => values.reduce((a, b) => Math.max(a, b), least);
const themeColor = (name) => getComputedStyle(document.body).getPropertyValue(name);

function bytes(size) {
  const power = Math.min(Math.floor(Math.log2(Math.max(size, 1)) / 10), 3);
  return `${+(size / 1024 ** power).toFixed(1)} ${["B", "KiB", "MiB", "GiB"][power]}`;
}

function showStatus(note, originSet = 0) {
  const names = data.originSets[originSet].map((origin) => data.origins[origin]);
  const more = names.length > 3 ? ` and ${names.length - 3} more` : "";
  document.getElementById("status-note").textContent = note;
  document.getElementById("status-origin").textContent = names.length
    ? `from ${names.slice(0, 3).join(", ")}${more}`
    : "";
}

const WIDEN = [
  "\u2194",
  "Wider or narrower",
  ({ target }) => target.closest(".pane").classList.toggle("wide"),
];

function paneHead(title, caption, buttons) {
  const controls = buttons.map(([text, label, click]) =>
    html("button", { title: label, "aria-label": label, click }, text),
  );
  return html("div", { class: "pane-head" }, html("h2", {}, title), caption, controls);
}
