// One run. Its `host` gives the `link` to a step and says where the `rest` of a cut value is, and may add `actions` and `decide`.
class Viewer {
  constructor(host) {
    this.host = host;
    this.timeline = new Timeline((node) => this.choose(node));
    this.steps = new Steps((node) => this.choose(node), host.link);
    this.parts = { head: make("header"), outcome: make("div#outcome"), usage: make("div#usage"), detail: make("section#detail.card") };
    const { head, outcome, usage, detail } = this.parts;
    const legend = key(Object.entries(SPANS));
    legend.classList.add("push");
    const time = make("section.card", make("div.line", make("h2", "Timeline"), legend), this.timeline.canvas, usage);
    this.element = make("article.run", head, outcome, time, make("div.panes", this.steps.element, detail));
  }

  // Shows the run, or a later state of it.
  show(run) {
    const isNew = run.status !== this.run?.status || run.status !== "running";
    const { usage, root } = (this.run = run);
    this.nodes = new Map();
    this.prepare(root, null);
    markCostly(root, root);
    document.title = `${run.name} · ${run.status} · Treadle`;
    if (isNew) {
      const state = make("div.line", make("span#status.tag", { state: run.status }, run.status), make("code.dim", run.name));
      state.append(make("span#totals.dim"), make("span.line.push", this.host.actions?.(run)));
      fill(this.parts.head, state, make("h1#title", run.title));
      fill(this.parts.outcome, outcome(run, this.host));
    }
    const totals = [duration(root.end), count(usage.instructions, "instruction"), count(usage.model_requests, "model request")];
    this.parts.head.querySelector("#totals").textContent = totals.join(" · ");
    fill(this.parts.usage, tokenBar([usage.cached_tokens, usage.prompt_tokens - usage.cached_tokens, usage.forced_tokens, usage.decoded_tokens]));
    this.timeline.show([...new Set(this.nodes.values())], root.end);
    const picked = this.nodes.get(this.picked);
    const node = picked ?? this.nodes.get(run.stoppedAt) ?? root.children.at(run.status === "done" ? 0 : -1);
    if (node && !picked && isNew) this.steps.reveal(node);
    this.draw(node);
    if (!picked && isNew) this.steps.centre();
  }

  prepare(node, parent) {
    for (const name of ["children", "outputs", "remarks", "before", "changed", "changes", "stack", "spans", "row", "result"]) node[name] ??= [];
    node.parent = parent;
    if (parent) for (const { path } of [...node.outputs, node]) this.nodes.set(path, node);
    for (const child of node.children) this.prepare(child, node);
    node.tokens = TOKENS.map((_, n) => [...node.outputs, ...node.children].reduce((sum, part) => sum + part.tokens[n], 0));
    node.computed = node.tokens[1] + node.tokens[3];
    node.troubled = node.state === "failed" || node.retries || node.children.some((child) => child.troubled);
  }

  draw(node) {
    const { detail: pane } = this.parts;
    this.steps.draw(this.run, node ?? null);
    this.timeline.draw(node);
    pane.hidden = !node;
    if (!node) return;
    // What a reader has opened or selected stays, unless there is something new to show.
    const content = [node.path, node.state, node.outputs.length, node.remarks.length, this.run.shelf[node.heading], this.run.status].join();
    if (content !== this.content) {
      fill(pane, detail(node, this.run.shelf, this.host, () => this.element.classList.remove("docked")));
      if (node.path !== this.shownPath) pane.scrollTop = 0;
    }
    pane.querySelector("#time").textContent = timeOf(node);
    Object.assign(this, { content, shownPath: node.path });
  }

  choose(node) {
    this.picked = node.path;
    history.replaceState(null, "", this.host.link(node.path));
    this.element.classList.add("docked");
    this.steps.reveal(node);
    this.draw(node);
    this.steps.centre();
    const isDocked = getComputedStyle(this.parts.detail).position === "fixed";
    const [row, pane] = [this.steps.rows.get(node.path), this.parts.detail].map((part) => part.getBoundingClientRect());
    const isInView = row.top > 50 && (isDocked ? row.bottom < pane.top : row.bottom < innerHeight && pane.top < innerHeight - 200);
    if (!isInView) this.steps.element.parentElement.scrollIntoView();
  }

  // Goes to the step that a link names.
  go(path) {
    if (this.nodes?.has(path)) this.choose(this.nodes.get(path));
  }
}

// A step stands out if it took a tenth of the run's time or tokens, and twice as much as the steps beside it do on average.
function markCostly(parent, root) {
  const { children } = parent;
  for (const node of children) node.costly = {};
  for (const [measure, least] of [["seconds", 0.05], ["computed", 1]]) {
    const sum = children.reduce((sum, node) => sum + node[measure], 0);
    for (const node of children) {
      const isAbove = children.length > 1 ? node[measure] >= (2 * (sum - node[measure])) / (children.length - 1) : parent.costly?.[measure] ?? true;
      node.costly[measure] = isAbove && node[measure] >= Math.max(root[measure] / 10, least);
    }
  }
  for (const node of children) markCostly(node, root);
}
