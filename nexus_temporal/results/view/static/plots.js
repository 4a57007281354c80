// The summary's two plots.

import { compact, duration, h, plural, reward, svg } from "./dom.js";

const [WIDTH, HEIGHT, LEFT, TOP, BASE] = [560, 132, 36, 8, 112];
const SPAN = WIDTH - LEFT - 4;

const label = (x, y, anchor, text) => svg("text", { x, y, "text-anchor": anchor }, text);

function plot(title, note, most, marks) {
  const y = (value) => BASE - (value / most) * (BASE - TOP);
  const grid = [...new Set([0, Math.round(most / 2), most])].map((value) => [
    svg("line", { x1: LEFT, x2: WIDTH, y1: y(value), y2: y(value) }),
    label(LEFT - 6, y(value) + 4, "end", compact(value)),
  ]);
  const frame = { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": title };
  return h("section.card", h("h2", title, h("small", note)), svg("svg", frame, grid, marks(y)));
}

export function rewardPlot({ rewards }) {
  if (!rewards.length) return null;
  const slot = SPAN / rewards.length;
  return plot("Reward", "of the runs that succeeded", Math.max(...rewards.map(([, runs]) => runs)), (y) =>
    rewards.map(([value, runs], index) => [
      svg(
        "rect",
        { x: LEFT + index * slot + 4, width: slot - 8, y: y(runs), height: BASE - y(runs), rx: 2 },
        svg("title", {}, `${plural(runs, "run")} near ${reward(value)}`),
      ),
      label(LEFT + (index + 0.5) * slot, HEIGHT - 4, "middle", compact(value)),
    ]),
  );
}

export function progressPlot({ progress, seconds, runs }) {
  if (!progress.length) return null;
  const area = (y, column, status) => {
    let total = 0;
    const steps = progress.map((point) => `H${LEFT + point[0] * SPAN}V${y((total += point[column]))}`);
    return svg("path", { class: status, d: `M${LEFT} ${BASE}${steps.join("")}H${WIDTH}V${BASE}Z` });
  };
  const legend = [h("span.key.success", "succeeded"), h("span.key.failed", "ended otherwise")];
  return plot("Progress", legend, runs, (y) => [
    area(y, 2, "failed"),
    area(y, 1, "success"),
    label(LEFT, HEIGHT - 4, "start", "0"),
    label(LEFT + SPAN / 2, HEIGHT - 4, "middle", duration(seconds / 2)),
    label(WIDTH, HEIGHT - 4, "end", duration(seconds)),
  ]);
}
