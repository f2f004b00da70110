// The call tree. Only open levels have rows, a page of them at a time, and they stay as they are while the run goes on.
const PAGE = 100;
const OPEN_AT_FIRST = 60;
const ORDERS = { "in order": null, "slowest first": "seconds", "most tokens first": "computed" };

class Steps {
  opened = new Map();
  pages = new Map();

  constructor(choose, link) {
    Object.assign(this, { choose, link });
    const onchange = () => {
      this.pages.clear();
      this.draw();
      this.tree.scrollTop = 0;
    };
    this.troubled = make("input#troubled", { type: "checkbox", onchange });
    this.order = make("select#order.dim", { onchange, ariaLabel: "Order" }, Object.keys(ORDERS).map((name) => make("option", name)));
    this.tree = make("div#tree", { onkeydown: (event) => this.press(event) });
    const head = make("div.line", make("h2", "Steps"), make("label.dim.push", this.troubled, "errors and retries only"), this.order);
    this.element = make("section#steps.card", head, this.tree);
  }

  listed(parent) {
    const nodes = parent.children.filter((node) => !this.troubled.checked || node.troubled);
    const by = ORDERS[this.order.value];
    return by ? nodes.sort((a, b) => b[by] - a[by]) : nodes;
  }

  // Opens the levels and the pages on the way to a node.
  reveal(node) {
    if (!node.troubled) this.troubled.checked = false;
    for (; node.parent; node = node.parent) {
      const index = this.listed(node.parent).indexOf(node);
      const [from, to] = this.pages.get(node.parent.path) ?? [0, PAGE];
      if (index < from || index >= to) this.pages.set(node.parent.path, [index - (index % PAGE), index - (index % PAGE) + PAGE]);
      this.opened.set(node.parent.path, true);
    }
  }

  draw(run = this.run, chosen = this.chosen) {
    const focused = this.tree.contains(document.activeElement) && document.activeElement;
    Object.assign(this, { run, chosen, rows: new Map(), room: OPEN_AT_FIRST });
    const tokens = make("span.cost.computed", { title: "Prompt tokens that were computed, and output tokens that were decoded" }, "tokens");
    const rows = this.level(run.root);
    const none = run.status === "running" ? "Starting…" : this.troubled.checked ? "No step failed or was retried." : "No step has begun.";
    fill(this.tree, this.rows.size ? [make("div.columns", make("span.cost", "time"), tokens), rows] : make("p.more.dim", none));
    this.tree.classList.toggle("tokenless", !run.root.computed);
    for (const spinner of this.tree.getAnimations({ subtree: true })) spinner.startTime = 0;
    if (focused) this.rows.get(focused.parentElement.title)?.querySelector(`.${focused.className}`).focus({ preventScroll: true });
  }

  level(parent) {
    const nodes = this.listed(parent);
    const [from, to] = this.pages.get(parent.path) ?? [0, PAGE];
    const more = (range, label) => button(".more.plain", () => (this.pages.set(parent.path, range), this.draw()), label);
    this.room -= Math.min(nodes.length, PAGE);
    return [
      from > 0 && more([from - PAGE, to], `${count(from)} earlier…`),
      nodes.slice(from, to).map((node) => this.branch(node)),
      to < nodes.length && more([from, to + PAGE], `${count(nodes.length - to)} more…`),
    ];
  }

  branch(node) {
    const { shelf, root } = this.run;
    const isOfInterest = this.run.status !== "failed" || node.troubled;
    const isOpen = node.children.length > 0 && (this.opened.get(node.path) ?? (isOfInterest && this.room > 0));
    const twist = button(".twist", () => (this.opened.set(node.path, !isOpen), this.draw()), node.children.length && (isOpen ? "▾" : "▸"));
    Object.assign(twist, { disabled: !node.children.length, ariaExpanded: isOpen, ariaLabel: `The steps within ${node.path}` });
    const onclick = (event) => event.ctrlKey || event.metaKey || (event.preventDefault(), this.choose(node));
    const label = make(
      "a.label",
      { href: this.link(node.path), onclick },
      make("span.path", node.path),
      make("span.heading", shelf[node.heading]),
      node.retries && make("span.error", `↻${node.retries}`),
      make("span.outcome", node.state === "done" && shelf[node.outcome] && "→ ", shelf[node.outcome]),
    );
    const cost = (measure, text) => {
      const cell = make(`span.cost.${measure}${node.costly[measure] ? ".costly" : ""}`, text);
      const share = node[measure] / (root[measure] || 1);
      if (share >= 0.05) cell.style.setProperty("--share", `${100 * share}%`);
      return cell;
    };
    const waited = node.waited && make("span.waited", `waited ${duration(node.waited)}`);
    const costs = [cost("seconds", duration(node.seconds)), cost("computed", node.computed && count(node.computed))];
    const row = make(node === this.chosen ? "div.row.chosen" : "div.row", { state: node.state, title: node.path }, twist, label, waited, costs);
    this.rows.set(node.path, row);
    return [row, isOpen && make("div.children", this.level(node))];
  }

  press(event) {
    const paths = [...this.rows.keys()];
    const path = paths[paths.indexOf(this.chosen?.path) + { ArrowUp: -1, ArrowDown: 1 }[event.key]];
    if (!path) return;
    event.preventDefault();
    this.rows.get(path).querySelector(".label").click();
    this.rows.get(path).querySelector(".label").focus();
  }

  // Scrolls the tree, and not the page, until the chosen row is in its middle.
  centre() {
    const [row, tree] = [this.rows.get(this.chosen?.path), this.tree].map((element) => element?.getBoundingClientRect());
    if (row && (row.top < tree.top + 24 || row.bottom > tree.bottom)) this.tree.scrollTop += row.top - tree.top - Math.min(tree.height / 2, 120);
  }
}
