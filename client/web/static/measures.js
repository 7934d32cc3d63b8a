// Histograms of what a batch's ended jobs used, beside what they requested.

import { h } from "./dom.js";
import { counted, memory, number, runTime } from "./format.js";
import { card, note } from "./parts.js";

const BINS = 24;

export function measureCards({ measures, enough, ran_out_of_memory: ranOut }) {
  const { run_s: run, memory_mb: peak, cpus, request_memory_mb: memoryRequest, request_cpus: cpusRequest } = measures;
  const cores = (value) => `${number(value, 2)} ${value === 1 ? "core" : "cores"}`;
  const memoryAdvice = ranOut
    ? `A job ran out of memory. Try ${memory(enough.memory_mb)}.`
    : enough.memory_mb > 0 && `A request of ${memory(enough.memory_mb)} would have done.`;
  return (run || peak || cpus) && h("div.measures", { "data-key": "measures" },
    measureCard("Run time", run, runTime, null, run && `${runTime(run.total)} in all.`),
    measureCard("Peak memory", peak, memory, memoryRequest, memoryAdvice),
    measureCard("CPU", cpus, cores, cpusRequest, enough.cpus > 0 && `A request of ${cores(enough.cpus)} would have done.`));
}

function measureCard(title, measure, show, request, advice) {
  if (!measure) return null;
  const top = Math.max(measure.most, request?.most ?? 0) || 1;
  const bins = Array(BINS).fill(0);
  for (const [value, jobs] of measure.histogram) bins[Math.min(Math.max(Math.floor((BINS * value) / top), 0), BINS - 1)] += jobs;
  const highest = Math.max(...bins);
  const requested = request && `${request.least < request.most ? "up to " : ""}${show(request.most)} requested`;
  const summary = `median ${show(measure.median)}, highest ${show(measure.most)}`;
  const bar = (jobs, index) => h("i", {
    title: `${show((top * index) / BINS)} to ${show((top * (index + 1)) / BINS)}: ${counted(jobs, "job")}`,
    style: `height: ${jobs && Math.max((100 * jobs) / highest, 3)}%`,
  });
  return card(title, h("small", summary),
    h("div.padded",
      h("div.histogram", { role: "img", "aria-label": `${title}: lowest ${show(measure.least)}, ${summary}` },
        bins.map(bar), request && h("span", { style: `right: ${100 - (100 * request.most) / top}%`, title: requested })),
      h("small.axis", h("span", "0"), h("span", request?.most === top ? requested : [requested && `${requested} · `, show(top)]))),
    advice && note(advice));
}
