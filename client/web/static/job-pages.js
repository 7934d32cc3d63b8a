// The pages of a batch and of a job.

import { get } from "./api.js";
import { h } from "./dom.js";
import { ago, counted, duration, memory, moment, number, sentence } from "./format.js";
import {
  actionButtons, badge, card, choices, empty, facts, failure, heading, legend, link, muted, note, preformatted,
  progress, table, unlessFailed, withOptions,
} from "./parts.js";

const ENDED_FILTERS = { finished: "Finished", failed: "Failed" };
const JOB_FILTERS = { "": "Queued", running: "Running", idle: "Idle", held: "Held", ...ENDED_FILTERS };
const MOST_CLUSTERS_NAMED = 5;

export function batchTable(batches) {
  if (!batches.length) return empty("The queue is empty", "Submit a job with `pysubmit`, and it shows here.");
  const count = (state) => (batch) => (batch.counts[state] ? number(batch.counts[state]) : muted("–"));
  const name = (batch) => [
    batch.is_dag ? link("dags", `${batch.id}.0`, batch.name) : link("batches", batch.id, batch.name),
    batch.is_dag && h("span.tag", batch.is_paused ? "DAG, held" : "DAG"),
    h("small", `${batch.owner} · ${ago(batch.submitted)}`),
  ];
  const done = ({ counts, size }) =>
    h("div.gauge",
      h("span", number(counts.done ?? 0), muted(` / ${number(size)}`), counts.failed > 0 && `, ${number(counts.failed)} failed`),
      progress(counts));
  return table([
    ["Batch", name, "name"],
    ["Succeeded", done, "progress"],
    ["Running", count("running"), "number wide"],
    ["Idle", count("idle"), "number wide"],
    ["Held", count("held"), "number wide"],
  ], batches, (batch) => batch.id);
}

export function jobTable(jobs) {
  return table([
    ["Job", (job) => link("jobs", job.id)],
    ["State", (job) => badge(job.state)],
    ["Command", (job) => [h("code", job.command), h("small", job.remark)], "name"],
    ["Since", (job) => ago(job.since), "number wide"],
  ], jobs, (job) => job.id);
}

export async function batch(route) {
  const answer = await get(`batches/${encodeURIComponent(route.id)}`, route.options);
  if (answer.problem) return [heading(`Batch ${route.id}`), failure(answer)];
  const { jobs, next, counts, has_ended: hasEnded } = answer;
  const filters = hasEnded ? ENDED_FILTERS : JOB_FILTERS;
  const subtitle = `${answer.owner} · submitted ${ago(answer.submitted)}`;
  const pager = h("div.buttons.pager",
    route.options.cursor && h("a.button", { href: withOptions(route, { cursor: "" }) }, "First page"),
    next && h("a.button", { href: withOptions(route, { cursor: next }) }, jobs.length ? "Next page" : "Search on"));
  return [
    heading(answer.name, subtitle,
      !hasEnded && actionButtons(`batches/${answer.id}`, queuedJobsOf(answer), counts, Math.max(...answer.clusters))),
    card("Progress", legend(counts), h("div.padded", progress(counts)), hasEnded && note("All of its jobs have left the queue.")),
    card("Jobs", choices(route, "state", answer.state || (hasEnded ? "finished" : ""), filters, { cursor: "" }),
      jobs.length ? jobTable(jobs) : empty(next ? "No such job so far" : "No such job"), pager),
  ];
}

function queuedJobsOf({ name, counts, clusters }) {
  const jobs = ["idle", "running", "suspended", "held"].reduce((sum, state) => sum + (counts[state] ?? 0), 0);
  const ids = clusters.toSorted((a, b) => a - b);
  const named = ids.length > MOST_CLUSTERS_NAMED ? `${ids[0]} to ${ids.at(-1)}` : ids.join(", ");
  return `${counted(jobs, "queued job")} of ${name} (${ids.length > 1 ? "clusters" : "cluster"} ${named})`;
}

export async function job(route) {
  const path = `jobs/${encodeURIComponent(route.id)}`;
  const stream = route.options.stream ?? "stdout";
  const [answer, reason, output] = await Promise.all([get(path), get(`${path}/reason`), get(`${path}/output`, { stream })]);
  if (answer.problem) return [heading(`Job ${route.id}`), failure(answer)];
  return [
    heading([`Job ${answer.id}`, badge(answer.state)], h("code", answer.command),
      answer.is_dag && h("a.button", { href: `#/dags/${answer.id}` }, "Graph"),
      actionButtons(path, `job ${answer.id}`, { [answer.state]: 1 })),
    h("section.card.reason", { "data-key": "reason", "data-state": answer.state, "aria-label": "Reason" },
      reason.problem ? [h("strong", answer.remark), muted(reason.problem)] : explanation(reason, answer)),
    h("div.pair", { "data-key": "story" },
      card("Timeline", null, timeline(answer.timeline)),
      card("Details", null, details(answer))),
    card("Output", choices(route, "stream", stream, { stdout: "stdout", stderr: "stderr" }),
      unlessFailed(output, ({ text }) => (text
        ? [preformatted(stream, stream, text, true), output.note && note(output.note)]
        : empty("Nothing to show", output.note || "The job has written nothing here.")))),
  ];
}

function explanation({ brief, story, fixes }, job) {
  return [
    h("strong", sentence(brief || job.state)),
    story.map((line) => (line.startsWith(" ") ? h("code.line", line) : h("p", line))),
    fixes.length > 0 && h("div.fixes", fixes.map((fix) => h("code.line", fix))),
  ];
}

function timeline(moments) {
  return h("ol.timeline", moments.map(({ time, title, state, detail }, index) =>
    h("li", { "data-state": state },
      h("div", h("strong", title), h("small", detail)),
      h("time", moment(time), time > moments[index - 1]?.time && h("small", `after ${duration(time - moments[index - 1].time)}`)))));
}

function details(job) {
  const resources = [counted(job.cpus, "core"), memory(job.memory), job.gpus && counted(job.gpus, "GPU")];
  return facts([
    ["Owner", job.owner],
    ["Batch", job.dag ? link("dags", `${job.dag}.0`, job.batch) : link("batches", job.id.split(".")[0], job.batch)],
    ["DAG node", job.node],
    ["Machine", job.machine && link("machines", job.machine)],
    ["Requests", resources.filter(Boolean).join(", ")],
    ["Peak memory", job.memory_used && memory(job.memory_used)],
    ["CPU time", job.starts && duration(job.cpu_s)],
    ["Starts", number(job.starts)],
    ["Folder", h("code", job.folder)],
  ]);
}
