"use strict";
const $ = (id) => document.getElementById(id);
const DATA = JSON.parse($("data").textContent);

// Makes an element from "tag#id.class", its properties and its children.
// Strings are appended as text nodes, so nothing from a run is ever parsed as markup.
function make(selector, ...children) {
  const [tag, ...names] = selector.split(/(?=[.#])/);
  const element = document.createElement(tag);
  for (const name of names) name[0] === "#" ? (element.id = name.slice(1)) : element.classList.add(name.slice(1));
  if (children[0]?.constructor === Object) {
    const { state, ...properties } = children.shift();
    Object.assign(element, properties);
    if (state) element.dataset.state = state;
  }
  return fill(element, children);
}

// Replaces an element's children. Lists are flattened, and a child that is false, null or 0 is left out.
function fill(element, ...children) {
  const fragment = new DocumentFragment();
  for (const child of children.flat(Infinity)) if (child) fragment.append(child);
  element.replaceChildren(fragment);
  return element;
}

const button = (selector, onclick, ...children) => make(`button${selector}`, { type: "button", onclick }, ...children);
const count = (number, noun) => `${number.toLocaleString("en")}${noun ? ` ${noun}${number === 1 ? "" : "s"}` : ""}`;

function duration(seconds) {
  if (seconds < 0.9995) return `${(seconds * 1000).toFixed(seconds < 0.01 ? 1 : 0)} ms`;
  if (seconds < 120) return `${seconds.toFixed(seconds < 10 ? 2 : 1)} s`;
  return `${(seconds / 60).toFixed(seconds < 6000 ? 1 : 0)} min`;
}

const TOKENS = ["cached", "uncached", "forced", "decoded"];
const key = (entries) => make("div.key", entries.map(([kind, label]) => make("span", make(`i.${kind}`), label)));

function tokenBar(counts) {
  if (!counts.some(Boolean)) return null;
  const parts = TOKENS.map((kind) => make(`span.${kind}`));
  parts.forEach((part, n) => (part.style.flexGrow = counts[n]));
  const labels = ["prompt tokens cached", "computed", "output tokens forced", "decoded"];
  return make("div", make("div.bar", parts), key(TOKENS.map((kind, n) => [kind, `${count(counts[n])} ${labels[n]}`])));
}
