// All that is known of one step.
const timeOf = (node) => `${duration(node.seconds)}${node.waited ? `, and ${duration(node.waited)} of waiting for its turn` : ""}`;

function detail(node, shelf, host, close) {
  const shown = (number) => value(shelf[number], () => host.rest(node.path));
  const section = (title, ...parts) => parts.flat().length && [make("h3", title), parts];
  const single = (numbers) => numbers.map((number) => make("table.fields", make("tr", make("td", shown(number)))));
  const remark = ([words, number]) => make("tr", make("td", shelf[words], number !== undefined && [" ", shown(number)]));
  const output = (entry) => [
    make("h3", `Model output ${entry.path}`),
    make("pre.scroll", shelf[entry.text]),
    entry.discarded && make("p.error", `Discarded: ${entry.discarded}`),
    folded(".prompt", "The exact prompt", () => make("pre", entry.prompt.map((piece) => shelf[piece]).join(""))),
  ];
  const link = make("a", { href: host.link(node.path), title: "A link to this step" }, node.path);
  return [
    make("div.line", make("h2", link, ` ${shelf[node.heading]}`), button("#close.plain.push", close, "Close")),
    make("div.line", make("span.tag", { state: node.state }, node.state), make("span#time.dim", timeOf(node))),
    node.state !== "done" && node.state !== "running" && make(node.state === "failed" ? "p.error" : "p", shelf[node.outcome]),
    node.stack.length > 1 && make("p.dim", node.stack.map((number) => shelf[number]).join(" › ")),
    tokenBar(node.tokens),
    section("Row", single(node.row)),
    section("Result", single(node.result)),
    section(node.instruction ? "Variables, with what changed here" : "State, with what changed here", variables(node, shown)),
    node.remarks.length && section("What happened", make("table.fields", node.remarks.map(remark))),
    node.outputs.map(output),
    section("Instruction", single(node.instruction ?? [])),
  ];
}

function variables(node, shown) {
  const [before, changed, changes] = [node.before, node.changed, node.changes].map((entries) => new Map(entries));
  const rows = [...new Set([...changed.keys(), ...before.keys()])].map((name) => {
    const now = shown(changed.get(name) ?? before.get(name));
    const differences = changes.get(name) ?? [];
    const more = differences.includes(null) && make("div.dim", "There are more changes than these.");
    const cell = before.has(name) ? [differences.map((found) => found && change(name, found)), more, now] : make("ins", now);
    return make("tr", make("th", name), make("td", cell));
  });
  return rows.length ? make("table#variables.fields", rows) : [];
}
