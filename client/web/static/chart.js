// A chart over time. The plot stretches with the page, and its labels do not.

import { h, svg } from "./dom.js";
import { clock, compact, moment, number } from "./format.js";

const SIZE = 1000;
const TIME_TICKS = 4;
const DAY_S = 86400;
const MOVES = { ArrowLeft: -1, ArrowRight: 1, PageUp: -10, PageDown: 10, Home: -Infinity, End: Infinity };
// For each chart by its name, the time of the reading that was chosen by key or by pointer.
const chosenTimes = new Map();

// A series is {field, label, unit, state, isFilled}.
export function chart(name, { start, end, step, points }, series) {
  const top = roundUp(Math.max(...points.flatMap((point) => series.map(({ field }) => point[field] ?? 0))));
  const x = (time) => ((SIZE * (time - start)) / (end - start)).toFixed(1);
  const y = (value) => (SIZE * (1 - value / top)).toFixed(1);
  const draw = ({ field, state, isFilled }) =>
    svg("g", { "data-state": state, "data-key": field }, stretches(points, field, step).map((run) => {
      const line = `M${run.map((point) => `${x(point.time)},${y(point[field])}`).join("L")}h0`;
      const area = `${line}V${SIZE}H${x(run[0].time)}Z`;
      return [isFilled && svg("path.area", { d: area }), svg("path.line", { d: line })];
    }));
  const known = points.filter((point) => describe(point, series));
  const chosen = known.find((point) => point.time >= chosenTimes.get(name) - step / 2);
  const textOf = (point) => `${moment(point.time)}: ${describe(point, series)}`;
  const reading = (point) => svg("rect.reading", {
    x: x(point.time - step / 2), width: (SIZE * step) / (end - start), height: SIZE,
    "data-time": point.time, "data-text": textOf(point), "data-chosen": point === chosen,
  });
  const text = known.length ? textOf(chosen ?? known.at(-1)) : "Nothing recorded in this time";
  const tick = (_, index) => h("span", timeLabel(start + ((end - start) * index) / (TIME_TICKS - 1), end - start));
  return h("div.chart", { "data-key": name, tabindex: 0, role: "group", "aria-label": `${name}. The arrow keys choose a reading.` },
    h("div.amounts", [top, top / 2, 0].map((value) => h("span", compact(value)))),
    svg("svg", { viewBox: `0 0 ${SIZE} ${SIZE}`, preserveAspectRatio: "none", "aria-hidden": true },
      svg("path.grid", { d: [0, SIZE / 2, SIZE].map((level) => `M0,${level}H${SIZE}`).join("") }),
      series.map(draw),
      known.map(reading)),
    h("div.times", Array.from({ length: TIME_TICKS }, tick)),
    h("output", { "aria-live": chosen ? "polite" : "off" }, text));
}

export const chartLegend = (series) => h("ul.legend", series.map(({ state, label }) => h("li", { "data-state": state }, label)));

// Shows a reading, or the latest again if none is given.
function choose(plot, reading) {
  const readings = [...plot.querySelectorAll(".reading")];
  if (!readings.length) return;
  chosenTimes.set(plot.dataset.key, reading && Number(reading.dataset.time));
  for (const each of readings) each.toggleAttribute("data-chosen", each === reading);
  const output = plot.querySelector("output");
  output.ariaLive = reading ? "polite" : "off";
  output.textContent = (reading ?? readings.at(-1)).dataset.text;
}

addEventListener("keydown", (event) => {
  if (!(event.key in MOVES && event.target.matches(".chart")) || event.altKey) return;
  event.preventDefault();
  const readings = [...event.target.querySelectorAll(".reading")];
  const chosen = readings.findIndex((each) => each.hasAttribute("data-chosen"));
  const wanted = (chosen < 0 ? readings.length - 1 : chosen) + MOVES[event.key];
  choose(event.target, readings[Math.min(Math.max(wanted, 0), readings.length - 1)]);
});
addEventListener("pointerover", ({ target }) => target.matches(".reading") && choose(target.closest(".chart"), target));
addEventListener("focusout", ({ target }) => target.matches?.(".chart") && choose(target));
addEventListener("pointerout", ({ target, relatedTarget }) => {
  const plot = target.closest(".chart");
  if (plot && plot !== document.activeElement && !plot.contains(relatedTarget)) choose(plot);
});

function timeLabel(time, span) {
  const date = new Date(time * 1000).toLocaleDateString("en", { month: "short", day: "numeric" });
  if (span < DAY_S) return clock(time, span < 600);
  return span < 3 * DAY_S ? [clock(time), h("small", date)] : date;
}

function describe(point, series) {
  const known = series.filter(({ field }) => point[field] != null);
  return known.map(({ field, label, unit = "" }) => `${number(point[field], 1)} ${unit}${label}`).join(", ");
}

// The line breaks where nothing was recorded.
function stretches(points, field, step) {
  const runs = [];
  for (const point of points.filter((each) => each[field] != null)) {
    const last = runs.at(-1);
    if (last && point.time - last.at(-1).time < 1.9 * step) last.push(point);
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
