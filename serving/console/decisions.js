// The controls with which a person approves or refuses waiting calls.
// A decision names its steps, so that it never covers a call that was not on the page.
function decisions(pending, decide) {
  const ticked = () => pending.filter((_, n) => boxes[n].checked).map((call) => call.step);
  const update = () => {
    const { length } = ticked();
    const which = pending.length === 1 ? "" : length === pending.length ? ` all ${count(length)}` : ` ${count(length)}`;
    Object.assign(approve, { textContent: `Approve${which}`, disabled: !length });
    Object.assign(refuse, { textContent: `Refuse${which}`, disabled: !length });
    Object.assign(all, { checked: length === pending.length, indeterminate: length > 0 && length < pending.length });
  };
  const tickAll = () => {
    for (const box of boxes) box.checked = all.checked;
    update();
  };
  const boxes = pending.map(() => make("input", { type: "checkbox", checked: true, hidden: pending.length === 1, onchange: update }));
  const all = make("input#all", { type: "checkbox", onchange: tickAll });
  const reason = make("input#reason", { type: "text", placeholder: "Why you refuse (optional)", ariaLabel: "Why you refuse" });
  const approve = action("#approve.primary", "", () => decide({ at: ticked() }));
  const refuse = action("#refuse", "", () => decide({ at: ticked(), refuse: reason.value.trim() || true }));
  const known = ({ step, reason: why }) => {
    if (why !== "interrupted" && why !== "repeat") return null;
    const result = make("input", { placeholder: "What it gave, as JSON", ariaLabel: "What it gave, as JSON" });
    const record = async () => decide({ at: step }, { result: checkedJson("The result", result.value || "null") });
    return make("div.line.known", make("span.dim", "Approving makes the call again. Or:"), result, action("", "It took effect", record));
  };
  update();
  const bar = make("div.line.decide", pending.length > 1 && make("label.line", all, "All"), approve, refuse, reason);
  return { boxes, extras: pending.map(known), bar };
}
