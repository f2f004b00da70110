// How a run has ended, or what it waits for.
const ENDINGS = { failed: "Failed", limit: "Stopped at a limit", cancelled: "Cancelled", unconverged: "Did not converge" };
const REASONS = {
  approval: "needs approval",
  interrupted: "was begun, and may have taken effect",
  repeat: "may repeat an earlier effect",
  budget: "is a plan over the token budget",
};

function outcome(run, host) {
  const stepLink = (path) => make("a", { href: host.link(path) }, `step ${path}`);
  const verdict = (...parts) => make("section.card.verdict", { state: run.status }, parts);
  const notes = run.notes.length && make("ul.notes", run.notes.map((note) => make("li", note)));
  if (run.status === "running") return notes;
  if (run.status === "done") return [verdict(answer(run, host), notes), evidence(run)];
  const effect = ([path, tool, given, result]) =>
    make("tr", make("th", stepLink(path)), make("td", `${tool}: ${result}\n`, value(run.shelf[given], () => host.rest(path))));
  const effects = () => make("table.fields", run.effects.map(effect));
  return verdict(
    run.pending.length ? waiting(run, host, stepLink) : failure(run, stepLink),
    run.effects.length && folded("#effects", `Already made: ${count(run.effects.length, "call")} with effects`, effects),
    notes,
  );
}

function answer(run, host) {
  const source = ([place, quote]) => make("tr", make("th", place), make("td", quote));
  return [
    make("h2", run.notFound ? "Not found: the inputs do not answer this" : "Answer"),
    !(run.notFound && run.answer.text === "null") && make("div#answer", content(run.answer, host.rest)),
    run.skipped && make("p.dim", `Skipped by an assert: ${count(run.skipped, "item")}.`),
    run.sources.length && folded("#sources", count(run.sources.length, "source"), () => make("table.fields", run.sources.map(source))),
  ];
}

function evidence({ documents }) {
  const piece = ([text, names]) => (names.length ? make("mark", { title: names.join(", ") }, text) : text);
  const shown = documents.map(({ title, pieces }) => [make("h3", title), make("pre.scroll", pieces.map(piece))]);
  return shown.length && make("section#evidence.card", make("h2", "Evidence"), shown);
}

function failure(run, stepLink) {
  return [
    make("h2", ENDINGS[run.status] ?? run.status, run.stoppedAt && [" at ", stepLink(run.stoppedAt)]),
    make("p#failure", run.error),
    run.failedRows.map(([path, row]) => [make("h3", `The row of item ${path}`), make("div.scroll.failing", fields(row))]),
  ];
}

// Every call that waits. A host that can `decide` adds its controls to each call, and to the list.
function waiting(run, host, stepLink) {
  const controls = host.decide?.(run.pending);
  const call = (call, n) => {
    const name = make("label.line", controls?.boxes[n], make("strong", call.tool));
    const head = make("div.line", name, make("span.dim", REASONS[call.reason]), make("span.dim.push", stepLink(call.step)));
    return make("div.call", head, fields(call.arguments), controls?.extras[n]);
  };
  const title = `${count(run.pending.length, "call")} ${run.pending.length === 1 ? "waits" : "wait"} for your decision`;
  return [
    make("h2", title),
    make("div#waiting", run.pending.map(call)),
    controls?.bar ?? make("p.dim", "Decide with ", make("code", `treadle approve ${run.name}`), "."),
  ];
}
