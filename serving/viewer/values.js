const ROWS_AT_ONCE = 200;

// A list of objects as a table, which grows as it is scrolled.
function grid({ columns, rows }) {
  const body = make("tbody");
  const grow = () => {
    const first = body.childElementCount;
    const row = (cells, n) => make("tr", [`${first + n}`, ...cells].map((cell) => make("td", cell)));
    body.append(...rows.slice(first, first + ROWS_AT_ONCE).map(row));
  };
  grow();
  const onscroll = ({ target }) => target.scrollHeight - target.scrollTop < 3 * target.clientHeight && grow();
  const head = make("thead", make("tr", ["#", ...columns].map((name) => make("th", name))));
  return make("div.scroll", { onscroll, tabIndex: 0 }, make("table.grid", head, body));
}

// All that the page holds of a large value. `rest` says how to get what was cut off.
function content(entry, rest) {
  return [
    entry.rows ? grid(entry) : make(entry.isText ? "pre.scroll.prose" : "pre.scroll", entry.text),
    entry.cut && make("p.dim", `These are ${entry.cut}. `, rest()),
  ];
}

// Makes its content only when it is first opened.
function folded(selector, summary, makeContent) {
  const holder = make("div");
  const ontoggle = () => holder.childElementCount || fill(holder, makeContent());
  return make(`details${selector}`, { ontoggle }, make("summary", summary), holder);
}

const value = (entry, rest) => (typeof entry === "string" ? entry : folded(".value", entry.preview, () => content(entry, rest)));

function fields(entries) {
  const row = ([name, size, text]) => make("tr", name && make("th", name, size && make("div.dim", size)), make("td", text));
  return make("table.fields", entries.map(row));
}

function change(name, [place, [removed, added], head, tail]) {
  const where = place && make("div.path", `${name}${place}`);
  const arrow = removed && added && !head && !tail && " → ";
  return make("div.change", where, head, removed && make("del", removed), arrow, added && make("ins", added), tail);
}
