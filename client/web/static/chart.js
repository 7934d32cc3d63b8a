// A chart over time. The plot stretches with the page, and its labels do not.

import { h, svg } from "./dom.js";
import { clock, compact, number } from "./format.js";

const SIZE = 1000;
const TIME_TICKS = 4;

// A series is {field, label, state, isFilled}.
export function chart({ start, end, step, points }, series) {
  const top = roundUp(Math.max(...points.flatMap((point) => series.map(({ field }) => point[field] ?? 0))));
  const x = (time) => ((SIZE * (time - start)) / (end - start)).toFixed(1);
  const y = (value) => (SIZE * (1 - value / top)).toFixed(1);
  const draw = ({ field, state, isFilled }) =>
    svg("g", { "data-state": state, "data-key": field }, stretches(points, field, step).map((run) => {
      const line = `M${run.map((point) => `${x(point.time)},${y(point[field])}`).join("L")}h0`;
      const area = `${line}V${SIZE}H${x(run[0].time)}Z`;
      return [isFilled && svg("path.area", { d: area }), svg("path.line", { d: line })];
    }));
  const reading = (point) =>
    svg("rect.reading", { x: x(point.time - step / 2), width: (SIZE * step) / (end - start), height: SIZE },
      svg("title", `${clock(point.time, true)}\n${describe(point, series)}`));
  const summary = points.length ? `Latest: ${describe(points.at(-1), series)}` : "Nothing recorded yet";
  const tick = (_, index) => h("span", clock(start + ((end - start) * index) / (TIME_TICKS - 1), end - start < 600));
  return h("div.chart",
    h("div.amounts", [top, top / 2, 0].map((value) => h("span", compact(value)))),
    svg("svg", { viewBox: `0 0 ${SIZE} ${SIZE}`, preserveAspectRatio: "none", role: "img", "aria-label": summary },
      svg("path.grid", { d: [0, SIZE / 2, SIZE].map((level) => `M0,${level}H${SIZE}`).join("") }),
      series.map(draw),
      points.map(reading)),
    h("div.times", Array.from({ length: TIME_TICKS }, tick)));
}

export const chartLegend = (series) => h("ul.legend", series.map(({ state, label }) => h("li", { "data-state": state }, label)));

function describe(point, series) {
  const known = series.filter(({ field }) => point[field] != null);
  return known.map(({ field, label }) => `${number(point[field], 1)} ${label}`).join(", ");
}

// The line breaks where nothing was recorded.
function stretches(points, field, step) {
  const runs = [];
  for (const point of points.filter((each) => each[field] != null)) {
    const last = runs.at(-1);
    if (last && point.time - last.at(-1).time < 2.5 * step) last.push(point);
    else runs.push([point]);
  }
  return runs;
}

// Rounds up to a round number whose half is a whole number.
function roundUp(value) {
  if (!(value > 2)) return 2;
  const unit = Math.max(2, 10 ** Math.floor(Math.log10(value) - 0.3));
  return Math.ceil(value / (2 * unit)) * 2 * unit;
}
