// The run that is open. While it is in progress it is read again and again, a large one less often.
const runLink = (id, path) => `#/runs/${encodeURIComponent(id)}${path ? `/${path}` : ""}`;
const LEAST_PAUSE = 400;

// A click is lost if its element is replaced between the press and the release.
let pressedAt = 0;
addEventListener("pointerdown", () => (pressedAt = Date.now()));

class Watch {
  turn = 0;

  constructor(id) {
    this.id = id;
    const decide = (fields, written) => this.change("/approve", { ...fields, background: true }, written);
    this.viewer = new Viewer({
      link: (path) => runLink(id, path),
      rest: (path) => action(".plain", "Download all of it", () => download(runUrl(id, path ? `/steps/${path}` : ""), `${id}.json`)),
      actions: (run) => this.actions(run),
      decide: (pending) => decisions(pending, decide),
    });
    fill($("run"), make("p.dim", "Loading…"));
  }

  get status() {
    return this.viewer.run?.status;
  }

  actions({ status }) {
    const { id } = this;
    if (status === "running") return action("#cancel", "Cancel", () => this.change("/cancel"));
    const remove = async () => {
      if (!confirm(`Delete the run ${id}, with its inputs and its answer?`)) return;
      await send(runUrl(id), { method: "DELETE" });
      location.hash = "#/";
      await list();
    };
    return [
      status !== "done" && status !== "paused" && action("#resume", "Resume", () => this.change("/resume", { background: true })),
      action("#result", "Save result", () => download(runUrl(id), `${id}.json`)),
      action("#page", "Save page", () => download(runUrl(id, "/html"), `${id}.html`)),
      action("#delete", "Delete", remove),
    ];
  }

  async change(route, fields, written) {
    try {
      await post(runUrl(this.id, route), fields, written);
    } finally {
      await this.read();
      await list();
    }
  }

  // Shows the run as it is now. A later call takes over from an earlier one.
  async read() {
    const [turn, began] = [++this.turn, performance.now()];
    const isWanted = () => turn === this.turn && watch === this;
    try {
      const run = await get(runUrl(this.id, "/view"));
      if (run.status === "running") await sleep(pressedAt + 300 - Date.now());
      if (!isWanted()) return;
      if (!this.viewer.element.isConnected) fill($("run"), this.viewer.element);
      this.viewer.show(run);
      if (!run.live) return;
    } catch (error) {
      if (!isWanted()) return;
      if (error.code === 404) return void fill($("run"), make("p.dim", `There is no run ${this.id}.`));
      report(error);
      await sleep(2000);
    }
    setTimeout(async () => {
      await visible();
      if (isWanted()) this.read();
    }, Math.max(LEAST_PAUSE, Math.min(4 * (performance.now() - began), 15_000)));
  }
}

const visible = () => document.hidden && new Promise((wake) => document.addEventListener("visibilitychange", wake, { once: true }));
