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
    measureCard("Run time", run, runTime, null, run?.total > 0 && `${runTime(run.total)} in all.`),
    measureCard("Peak memory", peak, memory, memoryRequest, memoryAdvice),
    measureCard("CPU", cpus, cores, cpusRequest, enough.cpus > 0 && `A request of ${cores(enough.cpus)} would have done.`));
}

function measureCard(title, measure, show, request, advice) {
  if (!measure) return null;
  const top = Math.max(measure.most, request?.most ?? 0) || 1;
  // The values have two significant digits, and some are whole. A bin of another width would leave false gaps.
  const isWhole = measure.histogram.every(([value]) => Number.isInteger(value));
  const unit = Math.max(10 ** (Math.floor(Math.log10(measure.most || 1)) - 1), isWhole ? 1 : 0);
  const width = unit * Math.ceil(top / BINS / unit);
  const binOf = (value) => Math.floor(Math.min(Math.max(value, 0), top) / width + 1e-9);
  const bins = Array(binOf(top) + 1).fill(0);
  for (const [value, jobs] of measure.histogram) bins[binOf(value)] += jobs;
  const highest = Math.max(...bins);
  const requested = request && `${request.least < request.most ? "up to " : ""}${show(request.most)} requested`;
  const summary = measure.most ? `median ${show(measure.median)}, highest ${show(measure.most)}` : `all under ${show(1)}`;
  const bar = (jobs, index) => h("i", {
    title: `${show(width * index)} to ${show(width * (index + 1))}: ${counted(jobs, "job")}`,
    style: `height: ${jobs && Math.max((100 * jobs) / highest, 3)}%`,
  });
  return card(title, h("small", summary),
    h("div.padded",
      h("div.histogram", { role: "img", "aria-label": `${title}: lowest ${show(measure.least)}, ${summary}` },
        bins.map(bar), request && h("span", { style: `left: ${(100 * (binOf(request.most) + 0.5)) / bins.length}%`, title: requested })),
      h("small.axis", h("span", "0"), h("span", request?.most === top ? requested : [requested && `${requested} · `, show(top)]))),
    advice && note(advice));
}
