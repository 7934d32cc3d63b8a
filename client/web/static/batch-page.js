// The page of a batch, or of one run of a DAG.

import { get } from "./api.js";
import { stateOf } from "./batch-list.js";
import { failedNodesCard, graphCard, nodesCard } from "./dag-cards.js";
import { h } from "./dom.js";
import { ago, counted, duration, moment, number, sentence, terminalText } from "./format.js";
import { grid } from "./grid.js";
import { imagesCard } from "./images.js";
import { jobActions, jobBadge } from "./job-page.js";
import { measureCards } from "./measures.js";
import {
  badge, card, choices, empty, failure, heading, legend, link, muted, note, numberedPager, progress, table, total,
} from "./parts.js";

const TABS = ["running", "idle", "suspended", "held", "succeeded", "failed", "removed"];

export async function batch(route) {
  const path = `batches/${encodeURIComponent(route.id.replace(/\.0$/, ""))}`;
  const { state, page, from, size } = route.options;
  const [record, rows, images] = await Promise.all([
    get(path).then((answer) => withDag(route, answer)),
    get(`${path}/jobs`, { state, page, from, size }),
    get(`${path}/images`).then(imagesCard),
  ]);
  if (record.problem) return [heading(`Batch ${route.id}`), failure(record)];
  const { dag } = record;
  const summary = [
    card(dag ? "Its jobs" : "Progress", legend(record.counts), h("div.padded", progress(record.counts)), !rows.problem && grid(route, rows)),
    causesCard(record),
    images,
    measureCards(record),
  ];
  if (!dag) return [batchHeading(path, record), ...summary, jobsCard(route, rows)];
  // The record covers the whole DAG as it is now, and so says nothing of an earlier run or of a sub-DAG alone.
  const whole = dag.isLatest && total(record.counts) > 0;
  return [
    dagHeading(record), failedNodesCard(dag), graphCard(route, dag), ...(whole ? summary : []), nodesCard(route, dag),
    whole && jobsCard(route, rows),
  ];
}

async function withDag(route, record) {
  if (!record.run) return record;
  const { box, search, nodes } = route.options;
  const dag = await get(`batches/${record.run.manager}/dag`, { box, search, nodes });
  return dag.problem ? dag : { ...record, dag: { ...dag, isLatest: record.run.manager === record.manager } };
}

const isActive = (counts) => counts.idle || counts.running || counts.suspended;
const lifetime = ({ submitted, ended }) => (ended ? `submitted ${moment(submitted)} · took ${duration(ended - submitted)}` : `submitted ${ago(submitted)}`);

function batchHeading(path, record) {
  const { counts, newest, clusters, reruns } = record;
  const can = { hold: isActive(counts), release: counts.held, remove: newest, rerun: counts.failed };
  const about = [
    `Batch ${record.id}`, record.owner, lifetime(record), counted(total(counts), "job"),
    clusters > 1 && counted(clusters, "cluster"), reruns && counted(reruns, "rerun"),
  ];
  return heading([record.name, badge(stateOf(record))], about.filter(Boolean).join(" · "),
    jobActions(path, can, "Rerun failed", { newest }));
}

function dagHeading({ dag, run, ...record }) {
  const can = dag.is_queued && dag.state !== "removed"
    ? { hold: dag.state !== "held" || isActive(dag.counts), release: dag.state === "held" || dag.counts.held, remove: true }
    : {};
  const relative = run.parent
    ? [" · part of ", link("dags", `${run.parent}.0`, `DAG ${run.parent}`)]
    : !dag.isLatest && [" · resumed as ", link("dags", `${record.manager}.0`, `DAG ${record.manager}`)];
  return heading([dag.title, badge(dag.state || stateOf(record))],
    [`${record.owner} · submitted ${moment(dag.submitted || record.submitted)} · managed by job `, link("jobs", `${run.manager}.0`), relative],
    jobActions(`batches/${run.manager}`, can));
}

function causesCard({ causes, other_causes: others, dag }) {
  // A failed node's cause says more than the exit code of its job.
  const shown = causes.filter(({ state }) => !dag?.causes.length || state === "held");
  const columns = [
    ["Jobs", ({ count, state }) => h("span.dotted", { "data-state": state }, h("b", number(count)), ` ${state}`)],
    ["Cause", ({ cause, last_error: error }) => [sentence(cause), error && h("small", h("code", terminalText(error)))], "name cause"],
    ["For example", ({ job, host }) => [link("jobs", job), h("small.wide", host)], "number"],
  ];
  return shown.length > 0 && card("Causes", null, table(columns, shown, ({ state, cause }) => `${state} ${cause}`),
    others > 0 && note(`${counted(others, "rarer cause")} left out.`));
}

function jobsCard(route, rows) {
  if (rows.problem) return card("Jobs", null, failure(rows));
  const { counts, state, jobs } = rows;
  const tabs = TABS.filter((each) => counts[each] || each === state || each === "failed");
  const label = (text, count) => [text, " ", muted(number(count))];
  const labels = { "": label("All", rows.size), ...Object.fromEntries(tabs.map((each) => [each, label(sentence(each), counts[each])])) };
  const columns = [
    ["Job", (job) => (job.is_dropped ? job.id : [link("jobs", job.id), job.row !== job.id && h("small", `rerun of ${job.row}`)])],
    ["State", jobBadge],
    ["Command", (job) => [
      job.node && h("b", `${job.node} `), h("code", job.command),
      job.parallel_nodes > 0 && h("span.tag", counted(job.parallel_nodes, "node")), h("small", job.remark),
    ], "name"],
    ["Since", (job) => job.since > 0 && ago(job.since), "number wide"],
  ];
  const isPart = rows.next_part || route.options.from;
  return card("Jobs", choices(route, "state", state, labels, { page: "" }),
    jobs.length ? table(columns, jobs, (job) => job.row) : empty(`No job ${isPart ? "of this part " : ""}is ${state || "here"}`),
    numberedPager(route, "page", rows), isPart && note("These are the jobs of the part that the grid shows."));
}
