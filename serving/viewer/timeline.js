// The steps over time, with concurrent ones below each other.
const SPANS = { model: "model", tool: "tool", code: "runtime", wait: "waiting for its turn", failed: "error or retry" };

class Timeline {
  constructor(choose) {
    const onclick = ({ offsetX, offsetY }) => {
      const distance = ({ box: [x, y, w, h] }) => Math.hypot(Math.max(x - offsetX, offsetX - x - w, 0), Math.max(y - offsetY, offsetY - y - h, 0));
      if (this.spans.length) choose(this.spans.reduce((best, span) => (distance(span) < distance(best) ? span : best)).node);
    };
    this.canvas = make("canvas#timeline", { onclick, role: "img", ariaLabel: "The steps over time, concurrent ones below each other" });
    this.spans = [];
    new ResizeObserver(() => this.draw(this.chosen)).observe(this.canvas);
  }

  show(nodes, seconds) {
    this.seconds = seconds || 1;
    this.spans = nodes.flatMap((node) => {
      const isBad = (node.state === "failed" && !node.children.length) || node.retries;
      return node.spans.map(([start, end, kind]) => ({ node, start, end, kind: isBad && kind !== "wait" ? "failed" : kind }));
    });
    const [ends, lanes] = [[], new Map()];
    for (const span of this.spans.sort((a, b) => a.start - b.start)) {
      const own = lanes.get(span.node);
      const free = ends[own] <= span.start ? own : ends.findIndex((end) => end <= span.start);
      lanes.set(span.node, (span.lane = free < 0 ? ends.length : free));
      ends[span.lane] = span.end;
    }
    this.lane = Math.min(110 / ends.length, 16);
    this.canvas.style.height = `${Math.max(ends.length, 1) * this.lane + 22}px`;
  }

  draw(chosen) {
    const { canvas, seconds, lane } = this;
    const { clientWidth: width, clientHeight: height } = canvas;
    const pen = Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio }).getContext("2d");
    const style = getComputedStyle(canvas);
    const colours = Object.fromEntries(Object.keys(SPANS).map((kind) => [kind, style.getPropertyValue(`--${kind}`)]));
    this.chosen = chosen;
    pen.scale(devicePixelRatio, devicePixelRatio);
    for (const span of this.spans) {
      const wide = Math.max(((span.end - span.start) / seconds) * (width - 3) - 1, 1.5);
      span.box = [1 + (span.start / seconds) * (width - 3), 2 + span.lane * lane, wide, Math.max(lane * 0.85, 0.6)];
      pen.fillStyle = colours[span.kind];
      pen.fillRect(...span.box);
    }
    pen.fillStyle = pen.strokeStyle = style.color;
    for (const span of this.spans) if (span.node === chosen) pen.strokeRect(...span.box);
    Object.assign(pen, { font: "11px system-ui, sans-serif", globalAlpha: 0.65 });
    const rough = seconds / Math.max(width / 130, 2);
    const step = [1, 2, 5, 10].map((factor) => factor * 10 ** Math.floor(Math.log10(rough))).find((size) => size >= rough);
    for (let at = 0; (at / seconds) * width < width - 40; at += step) {
      pen.fillRect((at / seconds) * width, height - 14, 1, 12);
      pen.fillText(`${+at.toPrecision(3)} s`, (at / seconds) * width + 5, height - 4);
    }
  }
}
