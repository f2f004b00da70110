"use strict";
const $ = (id) => document.getElementById(id);
const run = JSON.parse($("data").textContent);
const text = (number) => run.texts[number];
const PAGE = 100;
const TOKENS = ["cached", "uncached", "forced", "decoded"];

// Strings are appended as text nodes, so nothing from a run is ever parsed as markup.
function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

function button(className, action, ...children) {
  return Object.assign(make("button", className, ...children), { onclick: action });
}

const spans = [];
function prepare(node, parent) {
  node.parent = parent;
  for (const key of ["children", "outputs", "remarks", "before", "changed", "stack"]) node[key] ??= [];
  node.children.forEach((child) => prepare(child, node));
  node.tokens = TOKENS.map((_, n) => [...node.outputs, ...node.children].reduce((sum, part) => sum + part.tokens[n], 0));
  node.troubled = node.error || node.retries || node.children.some((child) => child.troubled);
  const [start, end] = node.time;
  if (node.written) spans.push({ node, start, end: node.written, kind: "model" });
  if (parent && !node.children.length) {
    const asked = node.outputs.length > 0 && (!node.written || !node.outputs.at(-1).path.match(/w(@\d+)?$/));
    const kind = node.error || node.retries ? "bad" : node.tool ? "tool" : asked ? "model" : "code";
    spans.push({ node, start: node.written ?? start, end, kind });
  }
}

function tokenBar(counts) {
  const parts = TOKENS.map((kind, n) => {
    const part = make("span", kind);
    part.style.flexGrow = counts[n];
    return part;
  });
  const key = TOKENS.flatMap((kind, n) => [make("i", kind), `${counts[n].toLocaleString("en")} ${kind}`]);
  return make("div", "", make("div", "bar", ...parts), make("div", "key", ...key, " tokens"));
}

// Rows are made only when they come into view: a level opens on a click, and shows a page of its children at a time.
function branch(node) {
  const holder = make("div", "children");
  const twist = button("twist", () => node.open(!holder.childElementCount), node.children.length ? "▸" : "");
  twist.disabled = !node.children.length;
  node.open = (opening, target) => {
    holder.replaceChildren();
    if (opening) fill(holder, node, target);
    if (node.children.length) twist.textContent = opening ? "▾" : "▸";
    twist.setAttribute("aria-expanded", opening);
  };
  const label = button(
    "label",
    () => choose(node),
    make("span", "path", node.path),
    make("span", "", text(node.heading)),
    node.retries ? make("span", "error", `↻${node.retries}`) : "",
    make("span", node.error ? "error" : "outcome", text(node.outcome) && `→ ${text(node.outcome)}`),
  );
  node.row = make("div", "row", twist, label);
  return make("div", "", node.row, holder);
}

function fill(holder, parent, target) {
  const nodes = parent.children.filter((node) => node.troubled || node === target || !$("troubled").checked);
  function page(start, label) {
    const more = button("more", () => more.replaceWith(...rows(start, label)), label(start));
    return more;
  }
  const earlier = (start) => `${start + PAGE} earlier…`;
  const later = (start) => `${nodes.length - start} more…`;
  function rows(start, direction) {
    return [
      direction !== later && start > 0 ? page(start - PAGE, earlier) : "",
      ...nodes.slice(start, start + PAGE).map(branch),
      direction !== earlier && start + PAGE < nodes.length ? page(start + PAGE, later) : "",
    ];
  }
  holder.append(...rows(Math.floor(Math.max(nodes.indexOf(target), 0) / PAGE) * PAGE));
}

function reveal(node) {
  if (!node.parent || node.row?.isConnected) return;
  reveal(node.parent);
  node.parent.open(true, node);
}

// The words that two texts start and end with stay plain, and what lies between is shown as removed and added.
function difference(before, after) {
  const [old, now] = [before, after].map((side) => side.match(/[\p{L}\p{N}]+|[^]/gu) ?? []);
  const [head, tail] = [[], []];
  while (old.length && old[0] === now[0]) head.push(old.shift()) && now.shift();
  while (old.length && old.at(-1) === now.at(-1)) tail.unshift(old.pop()) && now.pop();
  return [head.join(""), make("del", "", old.join("")), make("ins", "", now.join("")), tail.join("")];
}

function variables(node) {
  const before = new Map(node.before);
  const changed = new Map(node.changed);
  const rows = [...new Set([...before.keys(), ...changed.keys()])].map((name) => {
    const old = before.has(name) ? text(before.get(name)) : "";
    const cell = changed.has(name) ? difference(old, text(changed.get(name))) : [old];
    return make("tr", "", make("td", "", name), make("td", "", ...cell));
  });
  return rows.length ? [make("h3", "", `${node.instruction ? "Variables" : "State"}, with what changed here`), make("table", "", ...rows)] : [];
}

function output(entry) {
  return [
    make("h3", "", `Model output ${entry.path}`),
    make("pre", "", text(entry.text)),
    entry.discarded ? make("p", "error", `Discarded: ${entry.discarded}`) : "",
    make("details", "", make("summary", "", "The exact prompt"), make("pre", "", entry.prompt.map(text).join(""))),
  ];
}

let chosen = null;
function choose(node) {
  chosen?.row.classList.remove("chosen");
  reveal(node);
  (chosen = node).row.classList.add("chosen");
  node.row.scrollIntoView({ block: "nearest" });
  const milliseconds = ((node.time[1] - node.time[0]) * 1000).toFixed(1);
  $("detail").replaceChildren(
    make("h2", "", `${node.path}  ${text(node.heading)}`, make("span", "key", `${milliseconds}\u00a0ms`)),
    make("p", "key", node.stack.map(text).join(" › ")),
    make("p", node.error ? "error" : "", text(node.outcome)),
    node.tokens.some(Boolean) ? tokenBar(node.tokens) : "",
    ...variables(node),
    ...(node.remarks.length ? [make("h3", "", "What happened"), make("pre", "", node.remarks.map(text).join("\n"))] : []),
    ...node.outputs.flatMap(output),
    ...(node.instruction ? [make("h3", "", "Instruction"), make("pre", "", text(node.instruction[0]))] : []),
  );
  draw();
}

let lanes = 1;
function layOut() {
  const ends = [];
  for (const span of spans.sort((a, b) => a.start - b.start)) {
    const free = ends.findIndex((end) => end <= span.start);
    span.lane = free < 0 ? ends.length : free;
    ends[span.lane] = span.end;
  }
  lanes = Math.max(ends.length, 1);
}

function draw() {
  const canvas = $("timeline");
  const pen = canvas.getContext("2d");
  const { clientWidth: width, clientHeight: height } = canvas;
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  pen.scale(devicePixelRatio, devicePixelRatio);
  const style = getComputedStyle(canvas);
  const colours = Object.fromEntries(["model", "tool", "code", "bad"].map((kind) => [kind, style.getPropertyValue(`--${kind}`)]));
  const seconds = run.root.time[1] || 1;
  const lane = Math.min((height - 20) / lanes, 16);
  for (const span of spans) {
    pen.fillStyle = colours[span.kind];
    const wide = Math.max(((span.end - span.start) / seconds) * width - 1, 1.5);
    span.box = [(span.start / seconds) * (width - 2), 2 + span.lane * lane, wide, Math.max(lane * 0.85, 0.6)];
    pen.fillRect(...span.box);
  }
  pen.fillStyle = pen.strokeStyle = style.color;
  for (const span of spans) if (span.node === chosen) pen.strokeRect(...span.box);
  pen.font = "11px sans-serif";
  for (let tick = 0; tick < 5; tick++) pen.fillText(`${+((seconds * tick) / 5).toPrecision(3)} s`, (width * tick) / 5 + 3, height - 4);
}

$("timeline").onclick = ({ offsetX, offsetY }) => {
  const distance = ({ box: [x, y, w, h] }) =>
    Math.hypot(Math.max(x - offsetX, offsetX - x - w, 0), Math.max(y - offsetY, offsetY - y - h, 0));
  if (spans.length) choose(spans.reduce((best, span) => (distance(span) < distance(best) ? span : best)).node);
};

function openAll(parent, room) {
  for (const node of parent.children) {
    if (node.row?.isConnected && node.children.length && $("tree").querySelectorAll(".row").length < room) {
      node.open(true);
      openAll(node, room);
    }
  }
}

run.root.open = (_, target) => {
  $("tree").replaceChildren();
  fill($("tree"), run.root, target);
};
$("troubled").onchange = () => {
  run.root.open();
  openAll(run.root, 40);
};
prepare(run.root, null);
layOut();
document.title = `${run.name} · Treadle`;
Object.assign($("status"), { textContent: run.status, className: run.status });
$("title").textContent = run.title;
$("ending").textContent = run.ending;
for (const { title, pieces } of run.documents) {
  const marked = pieces.map(([piece, fields]) => (fields.length ? Object.assign(make("mark", "", piece), { title: fields.join(", ") }) : piece));
  $("evidence").append(make("h3", "", title), make("pre", "", ...marked));
  $("evidence").hidden = false;
}
const { usage } = run;
$("usage").append(
  make("div", "key", `${run.name} · ${usage.instructions} instructions · ${usage.model_requests} model requests · ${usage.seconds} s`),
  tokenBar([usage.cached_tokens, usage.prompt_tokens - usage.cached_tokens, usage.forced_tokens, usage.decoded_tokens]),
);
$("troubled").onchange();
addEventListener("resize", draw);
if (run.root.children.length) choose(run.root.children.findLast((node) => node.error) ?? run.root.children[0]);
